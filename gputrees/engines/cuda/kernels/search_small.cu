// The exact search and the partition of nodes of up to a warp's worth of rows.
#include "frontier.cuh"
#include "rows.cuh"
#include "gains.cuh"

// The 2, 4, 8, 16 or 32 lanes that own one node. All the teams of a warp move in step.
struct Team {
  int width;

  __device__ __forceinline__ int member() const { return lane_number() & (width - 1); }
  __device__ __forceinline__ int first_thread() const { return threadIdx.x - member(); }

  // A bit for each member that votes.
  __device__ __forceinline__ unsigned ballot(bool vote) const {
    return __ballot_sync(ALL_LANES, vote) >> (lane_number() - member()) &
           ALL_LANES >> (WARP - width);
  }

  template <class T>
  __device__ __forceinline__ T highest(T value) const {
    for (int flip = width / 2; flip; flip /= 2)
      value = greater(value, __shfl_xor_sync(ALL_LANES, value, flip));
    return value;
  }

  template <class T>
  __device__ __forceinline__ T from(int member, T value) const {
    return __shfl_sync(ALL_LANES, value, member, width);
  }
};

// A row, where the rest of its team can read it. Rows are seated in order of class.
struct __align__(16) Seat {
  double weight;
  union {
    double total;  // with ONE_CHANNEL
    int64 draw;    // with several targets
    int64 label;   // with classes
  };
};

// Feeds `gain` with each channel's sums over the seats in `left`, and over the others.
__device__ __forceinline__ void add_channels(Gain& gain, const Targets& targets, int tree,
                                             const Seat* seats, int size, unsigned left) {
  double on_left = 0, on_right = 0;
  const auto add = [&](int seat, double amount) {
    on_left += left >> seat & 1 ? amount : 0.0;
    on_right += left >> seat & 1 ? 0.0 : amount;
  };
  const auto end_channel = [&] {
    gain.add(on_left, on_right);
    on_left = on_right = 0;
  };
  if (targets.n_classes) {
    for (int seat = 0; seat < size; ++seat) {
      add(seat, seats[seat].weight);
      if (seat + 1 == size || seats[seat + 1].label != seats[seat].label) end_channel();
    }
  } else {
    for (int channel = 1; channel < targets.width; ++channel) {
      for (int seat = 0; seat < size; ++seat)
        add(seat, amount_of(targets, tree, seats[seat].draw, channel));
      end_channel();
    }
  }
}

// One team splits the node at `index`, or keeps in step if that is -1. One lane owns one row, and
// the cut just above that row's value.
__device__ __forceinline__ void split_small_node(const Table& table, const Targets& targets,
                                                 const Growth& growth, const Frontier& frontier,
                                                 Team team, int index) {
  __shared__ Seat block_seats[MOST_SMALL_THREADS];
  __shared__ int block_values[MOST_SMALL_THREADS];
  __shared__ Best block_bests[MOST_SMALL_THREADS];  // here to leave registers for more warps
  Seat* seats = block_seats + team.first_thread();
  int* values = block_values + team.first_thread();

  int64* node = node_at(frontier, greater(index, 0));
  const int size = index < 0 ? 0 : (int)node[SIZE], tree = (int)node[TREE];
  const bool has_row = team.member() < size;
  int64* draws = growth.draws + node[START];
  const int64 draw = has_row ? draws[team.member()] : 0;
  const double weight = has_row ? amount_of(targets, tree, draw, 0) : 0.0;

  int own_seat = team.member();
  Seat row{weight};
  if (ONE_CHANNEL) {
    row.total = has_row ? amount_of(targets, tree, draw, 1) : 0.0;
  } else if (targets.n_classes) {
    row.label = has_row ? class_of(targets, draw) : targets.n_classes;
    const int key = (int)row.label * WARP + team.member();
    own_seat = 0;
    for (int member = 0; member < team.width; ++member) own_seat += team.from(member, key) < key;
  } else {
    row.draw = draw;
  }
  __syncwarp();  // The warp's last nodes may still be read.
  seats[own_seat] = row;
  __syncwarp();
  unsigned weighty = 0;
  for (int seat = 0; seat < size; ++seat) weighty |= (unsigned)(seats[seat].weight > 0) << seat;

  const Side all{(double)node[WEIGHT], (double)node[TOTAL], __popc(weighty)};
  const double* limits = limits_of(growth, tree);
  const int64 node_seed = node[SEED];
  const FeatureOrder order(growth, node_seed);
  Best& best = block_bests[threadIdx.x];
  best = {};
  best.clear();
  bool is_searching = size > 0;

  for (int start = 0; start < growth.order_length && __any_sync(ALL_LANES, is_searching);
       start += growth.max_features) {
    const int stop = lesser(start + growth.max_features, growth.order_length);
    for (int position = start; position < stop; ++position) {
      const Column column = column_of(table, growth, tree, order.at(position));
      int value = has_row && is_searching ? column.code(table, row_of(draw)) : MISSING_CODE;
      int64 cut = value;  // a code, or a drawn threshold
      if (growth.search == RANDOM) {
        const int lowest = -team.highest(-value);
        const int highest = team.highest(value == MISSING_CODE ? -MISSING_CODE : value);
        cut = column.draw_threshold(table, node_seed, lowest, highest);
        if (value != MISSING_CODE) value = column.key(table, value) > cut;
      }
      __syncwarp();  // The last feature's values may still be read.
      values[own_seat] = value;
      __syncwarp();
      if (value == MISSING_CODE || weight == 0) continue;

      Side below_cut{}, missing{};
      unsigned seats_below = 0, seats_missing = 0;
      for (int seat = 0; seat < size; ++seat) {
        const int other = values[seat];
        const Seat seated = seats[seat];
        seats_missing |= (unsigned)(other == MISSING_CODE) << seat;
        if (other <= value) {
          seats_below |= 1u << seat;
          below_cut.weight += seated.weight;
          if (ONE_CHANNEL) below_cut.total += seated.total;
        }
      }
      for (unsigned rest = seats_missing; rest; rest &= rest - 1) {
        missing.weight += seats[__ffs(rest) - 1].weight;
        if (ONE_CHANNEL) missing.total += seats[__ffs(rest) - 1].total;
      }
      below_cut.n_rows = __popc(seats_below & weighty);
      missing.n_rows = __popc(seats_missing & weighty);
      const auto add_seats = [&](Gain& gain, bool with_missing) {
        add_channels(gain, targets, tree, seats, size,
                     seats_below | (with_missing ? seats_missing : 0));
      };
      const int64 cut_order = (int64)position * 2 * WARP + __popc(seats_below);
      if (best.consider(growth, limits, below_cut, missing, all, cut_order, add_seats)) {
        best.feature = column.feature;
        best.threshold = best.takes_all && growth.search == RANDOM ? HIGHEST_KEY : cut;
      }
    }
    if (team.ballot(best.exists())) is_searching = false;
  }

  // Rows of equal value win together, with the same split.
  const bool wins = best.rank.wins([&](double key) { return team.highest(key); });
  const unsigned winners = team.ballot(wins && best.is_worthwhile(growth, limits, all));
  const int winner = greater(__ffs(winners) - 1, 0);
  const Column column = column_of(table, growth, tree, team.from(winner, best.feature));
  const int64 cut = team.from(winner, best.threshold);
  const bool missing_left = team.from(winner, (int)best.missing_left);

  const bool moves = has_row && winners;
  const int code = moves ? column.code(table, row_of(draw)) : MISSING_CODE;
  const bool is_below =
      code != MISSING_CODE && (growth.search == RANDOM ? column.key(table, code) : code) <= cut;
  const bool goes_left = moves && (code == MISSING_CODE ? missing_left : is_below);
  const unsigned lefts = team.ballot(goes_left);
  const int lefts_before = __popc(lefts & ((1u << team.member()) - 1));
  if (moves) draws[goes_left ? lefts_before : __popc(lefts) + team.member() - lefts_before] = draw;

  const int low = team.highest(is_below ? code : -MISSING_CODE);
  const int high = -team.highest(is_below ? -MISSING_CODE : -code);
  const bool records = winners && team.member() == winner;
  take_number(frontier, records ? split_counter(frontier, index) : -1);
  if (records) {
    record_split(frontier, index, column.feature, missing_left, (int64)best.left_weight,
                 (int64)best.left_total);
    if (growth.search == RANDOM) node[THRESHOLD] = cut;
    Note& note = note_at(frontier, index);
    note.n_left = __popc(lefts);
    note.low = low;
    note.high = high;
  }
}

// One warp owns one node of 17 to 32 rows, or two of 9 to 16, and so on to sixteen of 2.
extern "C" __global__ void __launch_bounds__(MOST_SMALL_THREADS, ONE_CHANNEL ? 5 : 4)
    search_small(Table table, Targets targets, Growth growth, Frontier frontier) {
  int64 turn = thread_in_grid() / WARP;
  for (int list = LARGE_NODES - 1; list >= 0; --list) {
    const Team team{2 << list};
    const int n_teams = WARP / team.width, length = length_of(frontier, list);
    const int n_turns = (length + n_teams - 1) / n_teams;
    for (; turn < n_turns; turn += threads_in_grid() / WARP) {
      const int entry = (int)turn * n_teams + lane_number() / team.width;
      split_small_node(table, targets, growth, frontier, team,
                       entry < length ? list_of(frontier, list)[entry] : -1);
    }
    turn -= n_turns;
  }
}
