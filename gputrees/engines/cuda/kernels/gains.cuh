// How good a split is, and which of two is better, as in the array engine's gains.py and search.py.
#include "frontier.cuh"
#include "screen.cuh"

__device__ __forceinline__ double x_log_x(double x) { return x * portable_log(x); }

__device__ __forceinline__ double poisson_term(double total, double weight) {
  return total * portable_log(total / weight);
}

__device__ __forceinline__ Total shrunk(Total total, Total l1) {
  return HAS_L1 ? total - lesser(greater(total, -l1), l1) : total;
}

// These criteria have gains of either sign, and a part of the decrease that no split changes.
constexpr bool HAS_LOGS = CRITERION == ENTROPY || CRITERION == POISSON;

// Builds up a split's gain, one channel at a time.
struct Gain {
  bool needs_decrease;
  double left_weight, right_weight;
  Total l1;
  double sum = -0.0;   // Adding to this zero costs nothing, and changes no gain.
  double of_node = 0;  // the part of the decrease that no split changes
  Total left_most = 0, right_most = 0, node_most = 0;
  double gap = 0;        // of the last channel
  double from_l1 = 0;    // Shrunk, the sides' totals no longer add up to the node's.
  bool is_valid = true;  // POISSON takes no side whose total is zero.

  __device__ __forceinline__ void add(Total left_sum, Total all) {
    const double left = (double)shrunk(left_sum, l1), right = (double)shrunk(all - left_sum, l1);
    gap = left * right_weight - right * left_weight;
    if (CRITERION == ENTROPY) {
      sum += x_log_x(left) + x_log_x(right);
      if (needs_decrease) of_node += x_log_x(left + right);
      return;
    }
    if (CRITERION == POISSON) {
      is_valid &= left_sum > 0 && left_sum < all;
      sum += poisson_term(left, left_weight) + poisson_term(right, right_weight);
      if (needs_decrease) of_node += poisson_term(left + right, left_weight + right_weight);
      return;
    }
    sum += gap * gap;
    const double apart = left + right, together = (double)shrunk(all, l1);
    from_l1 = (apart - together) * (apart + together);
    left_most = greater(left_most, left_sum);
    right_most = greater(right_most, all - left_sum);
    node_most = greater(node_most, all);
  }

  __device__ __forceinline__ double value() const {
    if (CRITERION == ENTROPY) return sum - (x_log_x(left_weight) + x_log_x(right_weight));
    if (CRITERION == POISSON) return sum;
    const double squares = sum / (left_weight * right_weight);
    return HAS_L1 ? greater(squares + from_l1, 0.0) : squares;
  }
};

// A rank holds what makes one split of a node better than another, in integers.
struct Rank {
  // With ERRORS, this is the weight that the two sides classify correctly. It counts first.
  Total correct = 0;
  int64 gain = LOWEST_KEY;  // as a key
  Weight balance = 0;
  // This is the last tie-break, where lower is better: the feature's position in the node's order,
  // the cut, and whether missing values go left.
  int64 order = -1;

  __device__ __forceinline__ bool exists() const { return balance > 0; }
  __device__ __forceinline__ int position() const { return (int)(order >> 33); }
  __device__ __forceinline__ int cut() const { return (int)((unsigned)(order >> 1) ^ 1u << 31); }
  __device__ __forceinline__ bool missing_left() const { return order & 1; }

  __device__ __forceinline__ static int64 order_of(int position, int cut, bool missing_left) {
    return join_halves((unsigned)cut ^ 1u << 31, position) << 1 | missing_left;
  }

  __device__ __forceinline__ bool beats(const Rank& other) const {
    const bool by_gain =
        gain > other.gain ||
        (gain == other.gain &&
         (balance > other.balance || (balance == other.balance && order < other.order)));
    return CRITERION == ERRORS && correct != other.correct ? correct > other.correct : by_gain;
  }

  // Every member gets the best rank in its lane group.
  __device__ __forceinline__ Rank best_of(LaneGroup lane_group) const {
    Rank best = *this;
    lane_group.exchange([&](int flip) {
      const auto theirs = [&](auto own) { return __shfl_xor_sync(ALL_LANES, own, flip); };
      const Rank other{CRITERION == ERRORS ? theirs(best.correct) : 0, theirs(best.gain),
                       theirs(best.balance), theirs(best.order)};
      if (other.beats(best)) best = other;
    });
    return best;
  }
};

struct Split {
  Rank rank;
  Weight left_weight = 0;
  Total left_total = 0;
  double of_node = 0;
};

// Finds the best of the splits of one node that one lane is shown. All the lanes of a warp call it
// together, and each is shown its splits in their order.
struct Judge {
  LaneGroup lane_group;
  const double* limits;
  Sums all;  // but for `n_rows`, which the caller sets
  Weight least_weight;
  int least_rows;
  Screen screen;
  const int64* signs;
  FeatureOrder features;
  Split best;

  __device__ __forceinline__ Judge(const Targets& targets, const Growth& growth, const int64* node,
                                   LaneGroup lane_group)
      : lane_group(lane_group),
        limits(growth.limits + node[TREE] * N_LIMITS),
        all{(Weight)node[WEIGHT], ONE_CHANNEL ? (Total)node[TOTAL] : 0, 0},
        least_weight(1),
        least_rows(growth.min_rows_leaf),
        screen(all.weight, limits[L2], channels_of(targets)),
        signs(targets.signs),
        features(growth, node[SEED]) {
    if (__double_as_longlong(limits[MIN_WEIGHT]) > 0)
      least_weight = (Weight)ceil(lesser(limits[MIN_WEIGHT], (double)all.weight));
  }

  __device__ __forceinline__ Total l1() const { return HAS_L1 ? (Total)limits[L1] : 0; }

  __device__ __forceinline__ bool allows(const Sums& left) const {
    const Sums right = all - left;
    return left.weight >= least_weight && right.weight >= least_weight &&
           (!COUNTS_ROWS || lesser(left.n_rows, right.n_rows) >= least_rows);
  }

  // Considers the splits at one cut, if `is_cut`: with missing values on the right, then on the
  // left. Returns whether either is this lane's best so far. All lanes agree on `any_missing`.
  // `channels(with_missing, take)` calls `take(left, all)` for each of several channels.
  template <class Channels>
  __device__ __forceinline__ bool consider(bool is_cut, int position, int cut, const Sums& below,
                                           const Sums& missing, bool any_missing,
                                           Channels channels) {
    const auto try_side = [&](bool is_in, const Sums& left, bool with_missing) {
      const auto each_channel = [&](auto take) {
        if (ONE_CHANNEL) take(left.total, all.total);
        if (!ONE_CHANNEL) channels(with_missing, take);
      };
      is_in &= allows(left);
      if (CRITERION == SQUARES) is_in &= screen.passes(left.weight, each_channel);
      if (!__any_sync(ALL_LANES, is_in)) return false;
      // A node that holds no missing value sends later ones to its heavier side.
      const bool missing_left =
          with_missing || (!missing.weight && left.weight > all.weight - left.weight);
      // The split of present from missing is in no order.
      const bool has_sign =
          HAS_SIGNS && left.weight != all.weight - (with_missing ? 0 : missing.weight);
      const int sign = has_sign ? (int)signs[features.at(position)] : 0;
      return weigh(is_in, Rank::order_of(position, cut, missing_left), sign, left, each_channel);
    };
    const bool improved = try_side(is_cut, below, false);
    return (any_missing && try_side(is_cut && missing.weight, below + missing, true)) || improved;
  }

  __device__ __forceinline__ bool consider(bool is_cut, int position, int cut, const Sums& left,
                                           const Sums& missing) {
    return consider(is_cut, position, cut, left, missing, missing.weight != 0, [](bool, auto) {});
  }

  template <class Channels>
  __device__ __forceinline__ bool weigh(bool is_in, int64 order, int sign, const Sums& left,
                                        Channels channels) {
    const Weight right_weight = all.weight - left.weight;
    const double l2 = IS_BOOSTING ? limits[L2] : -0.0;
    Gain parts{HAS_LOGS && limits[MIN_DECREASE] != 0, (double)left.weight + l2,
               (double)right_weight + l2, l1()};
    channels([&](Total left_sum, Total all_sum) { parts.add(left_sum, all_sum); });
    if (CRITERION == POISSON) is_in &= parts.is_valid;
    if (HAS_SIGNS) is_in &= parts.gap * sign <= 0;
    const double gain = is_in ? parts.value() : 0.0;
    if (CRITERION == SQUARES) screen.raise(lane_group, gain);
    const Rank rank{CRITERION == ERRORS ? parts.left_most + parts.right_most : 0,
                    HAS_LOGS ? key_of(gain) : __double_as_longlong(gain),
                    lesser(left.weight, right_weight), order};
    if (!is_in || !rank.beats(best.rank)) return false;
    best = {rank, left.weight, left.total,
            CRITERION == ERRORS ? (double)parts.node_most : parts.of_node};
    return true;
  }

  // Tells whether this lane holds the split of this rank.
  __device__ __forceinline__ bool holds(const Rank& rank) const {
    return best.rank.exists() && best.rank.order == rank.order;
  }

  __device__ __forceinline__ bool is_worthwhile() const {
    const double gain = float_of(best.rank.gain);
    if (IS_BOOSTING) {
      const double l2 = limits[L2], total = (double)shrunk(all.total, l1()),
                   weight = (double)all.weight;
      const double unsplit = (total * total) * (l2 / (weight + l2) + GAIN_FLOOR);
      return gain > unsplit + limits[MIN_DECREASE] * (weight + 2.0 * l2);
    }
    if (limits[MIN_DECREASE] == 0) return true;
    const double weight = (double)all.weight;
    const double decrease = CRITERION == ENTROPY   ? gain + (x_log_x(weight) - best.of_node)
                            : CRITERION == POISSON ? gain - best.of_node
                            : CRITERION == ERRORS  ? (double)best.rank.correct - best.of_node
                                                   : gain / weight;
    return decrease >= limits[MIN_DECREASE];
  }

  // Makes the node a split by this lane's best, and returns its note. The caller counts it.
  __device__ __forceinline__ Note& record(const Frontier& frontier, int index, int feature) const {
    record_split(frontier, index, feature, best.rank.missing_left(), best.left_weight,
                 best.left_total);
    return note_at(frontier, index);
  }

  // Records and counts a split whose rows are still to be moved. `next_cut` is the next bin or code
  // that holds any weight, or MISSING_CODE.
  __device__ __forceinline__ void record_cut(const Table& table, const Growth& growth,
                                             const Frontier& frontier, int index, int next_cut,
                                             bool by_bin) const {
    int64* node = node_at(frontier, index);
    const int feature = FeatureOrder(growth, node[SEED]).at(best.rank.position());
    Note& note = record(frontier, index, feature);
    atomic_add(frontier.counters + split_counter(frontier, index), 1);
    note.by_bin = by_bin;
    note.cut = best.rank.cut();
    note.next_cut = next_cut;
    if (!IS_BOOSTING || growth.search != BINS_ONLY) return;
    // The threshold is the edge in the middle of the run of empty bins.
    const bool takes_all = next_cut == MISSING_CODE;
    const int cut = note.cut = takes_all ? MISSING_BIN - 1 : (note.cut + next_cut - 1) / 2;
    const Column column = column_of(table, growth, (int)node[TREE], feature);
    node[THRESHOLD] = takes_all       ? HIGHEST_KEY
                      : column.places ? cut * 256 + 255
                                      : table.values[column.value_start + cut];
  }
};
