// How good a split is, and which of two is better, as in the array engine's gains.py and
// search.py. ONE_CHANNEL is set for targets of one weighted number, where the criterion is always
// SQUARES.
#include "arguments.cuh"
#include "arithmetic.cuh"

constexpr double WORST = -0x1p1023;

// The sums over some rows. `total` is known only with ONE_CHANNEL.
struct Side {
  double weight, total;
  int n_rows;  // those of positive weight, if `min_rows_leaf` needs them
};

__device__ __forceinline__ Side operator+(const Side& a, const Side& b) {
  return {a.weight + b.weight, a.total + b.total, a.n_rows + b.n_rows};
}

__device__ __forceinline__ double x_log_x(double x) { return x * portable_log(x); }

// A split's gain, built up one channel at a time.
struct Gain {
  bool needs_gain;
  double left_weight, right_weight;
  double sum = 0, left_most = 0, right_most = 0;
  double of_node = 0;  // the part of the decrease that no split changes

  __device__ __forceinline__ void add(double left, double right) {
    if (CRITERION == ENTROPY) {
      sum += x_log_x(left) + x_log_x(right);
      if (needs_gain) of_node += x_log_x(left + right);
      return;
    }
    const double difference = left * right_weight - right * left_weight;
    sum += difference * difference;
    if (CRITERION == ERRORS) {
      left_most = greater(left_most, left);
      right_most = greater(right_most, right);
      of_node = greater(of_node, left + right);
    }
  }

  __device__ __forceinline__ double tie_gain() const {
    if (CRITERION == ENTROPY) return sum - (x_log_x(left_weight) + x_log_x(right_weight));
    return sum / (left_weight * right_weight);
  }
};

// What makes one split of a node better than another.
struct Rank {
  double gain, tie_gain, balance;
  int64 order;  // the last tie-break: lower is better

  __device__ __forceinline__ bool beats(const Rank& other) const {
    if (gain != other.gain) return gain > other.gain;
    if (CRITERION == ERRORS && tie_gain != other.tie_gain) return tie_gain > other.tie_gain;
    return balance != other.balance ? balance > other.balance : order < other.order;
  }

  // Whether this is the best of a team's. `highest` gives the team's highest of a number.
  template <class Highest>
  __device__ __forceinline__ bool wins(Highest highest) const {
    bool is_in = balance > 0;
    const auto narrow = [&](double key) { is_in = (key == highest(is_in ? key : WORST)) && is_in; };
    narrow(gain);
    if (CRITERION == ERRORS) narrow(tie_gain);
    narrow(balance);
    narrow(-(double)order);
    return is_in;
  }
};

// The best split so far among some of a node's.
struct Best {
  Rank rank;
  double left_weight, left_total, of_node;
  int64 threshold;
  int feature, cut, next_cut;
  bool missing_left, takes_all;

  __device__ __forceinline__ void clear() { rank = {WORST, WORST, 0, 0}; }
  __device__ __forceinline__ bool exists() const { return rank.balance > 0; }

  // Considers the splits at one cut: with missing values on the right, then on the left. Returns
  // whether either is the best so far. `add_channels(gain, with_missing)` feeds a `Gain`.
  template <class AddChannels>
  __device__ __forceinline__ bool consider(const Growth& growth, const double* limits,
                                           const Side& below_cut, const Side& missing,
                                           const Side& node, int64 cut_order,
                                           AddChannels add_channels) {
    const bool has_missing = missing.weight > 0;
    const bool is_last = below_cut.weight + missing.weight == node.weight;
    const int n_splits = has_missing + !is_last;
    bool improved = false;
#pragma unroll 1
    for (int with_missing = 0; with_missing < n_splits; ++with_missing) {
      const Side left = with_missing ? below_cut + missing : below_cut;
      const double right_weight = node.weight - left.weight;
      const double lighter = lesser(left.weight, right_weight);
      if (lighter < limits[MIN_WEIGHT]) continue;
      if (growth.min_rows_leaf > 1 &&
          lesser(left.n_rows, node.n_rows - left.n_rows) < growth.min_rows_leaf)
        continue;

      const double l2 = growth.boosting ? limits[L2] : 0.0;
      Gain parts{limits[MIN_DECREASE] != 0, left.weight + l2, right_weight + l2};
      if (ONE_CHANNEL) {
        parts.add(left.total, node.total - left.total);
      } else {
        add_channels(parts, with_missing);
      }
      const double tie_gain = parts.tie_gain();
      const double gain = CRITERION == ERRORS ? parts.left_most + parts.right_most : tie_gain;
      const Rank candidate{gain, tie_gain, lighter, 2 * cut_order + with_missing};
      if (!candidate.beats(rank)) continue;
      rank = candidate;
      left_weight = left.weight;
      left_total = left.total;
      of_node = parts.of_node;
      // A node that holds no missing value sends later ones to its heavier side.
      missing_left = has_missing ? with_missing : left.weight > right_weight;
      takes_all = is_last;
      improved = true;
    }
    return improved;
  }

  __device__ __forceinline__ bool is_worthwhile(const Growth& growth, const double* limits,
                                                const Side& node) const {
    const double gain = rank.gain;
    if (growth.boosting) {
      const double l2 = limits[L2];
      return gain > (node.total * node.total) * (l2 / (node.weight + l2) + GAIN_FLOOR);
    }
    if (limits[MIN_DECREASE] == 0) return true;
    const double decrease = CRITERION == ENTROPY  ? gain + (x_log_x(node.weight) - of_node)
                            : CRITERION == ERRORS ? gain - of_node
                                                  : gain / node.weight;
    return decrease >= limits[MIN_DECREASE];
  }
};

__device__ __forceinline__ const double* limits_of(const Growth& growth, int tree) {
  return growth.limits + (int64)tree * (L2 + 1);
}
