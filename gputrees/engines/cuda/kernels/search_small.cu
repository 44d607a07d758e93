// The exact search and the partition of nodes of up to a warp's worth of rows.
#include "gains.cuh"

// A seat holds a row's sums in shared memory, where the rest of its lane group can read them. With
// classes, rows are seated in order of class.
struct __align__(WIDE_TOTALS ? 16 : 8) Seat {
  Total weight;
  Total total;  // with classes: in the last seat of each, the weight of them all; else zero
};

// Seats are taken four at a time.
struct __align__(16) FourValues {
  int values[4];
};
constexpr int N_SUBSETS = 1 << 4;

// These hold a lane group's rows. Seats without a row have no weight, and a missing value.
struct Seats {
  Seat* seats;
  int* values;    // of one feature
  Draw* draws;    // with several targets
  Sums* subsets;  // for each four seats, the sums of every subset of them
  int count;      // a multiple of 4, and the same for all the lane groups of a warp

  // Each member adds up four of the subsets of its four seats.
  __device__ __forceinline__ void add_up_subsets(int member) const {
    const auto sums_of = [&](int which) {
      const Seat seat = seats[(member & ~3) + which];
      return Sums{(Weight)seat.weight, ONE_CHANNEL ? seat.total : 0, COUNTS_ROWS && seat.weight};
    };
    const Sums upper = (member & 1 ? sums_of(2) : Sums{}) + (member & 2 ? sums_of(3) : Sums{});
    Sums* own = subsets + 4 * member;
    own[0] = upper;
    own[1] = upper + sums_of(0);
    own[2] = upper + sums_of(1);
    own[3] = upper + sums_of(0) + sums_of(1);
  }

  __device__ __forceinline__ Sums up_to(int cut) const {
    Sums sums{};
    const FourValues* four = (const FourValues*)values;
    const Sums* table = subsets;
#pragma unroll
    for (int first = 0; first < WARP / 4; ++first) {
      const FourValues some = four[first];
      unsigned subset = 0;
#pragma unroll
      for (int next = 0; next < 4; ++next)
        subset += some.values[next] <= cut ? sizeof(Sums) << next : 0;
      sums = sums + *(const Sums*)((const char*)(table + first * N_SUBSETS) + pinned(subset));
      if (4 * first + 4 >= count) break;
    }
    return sums;
  }

  // Calls `take(seat, is_left)` for every seat.
  template <class Take>
  __device__ __forceinline__ void sweep(int cut, bool with_missing, Take take) const {
    // One more than the missing value wraps round to the lowest.
    const auto moved = [&](int value) { return (int)((unsigned)value + with_missing); };
    int first = 0;
#pragma unroll 1
    do {
      const FourValues four = *(const FourValues*)(values + first);
#pragma unroll
      for (int next = 0; next < 4; ++next)
        take(first + next, moved(four.values[next]) <= moved(cut));
    } while ((first += 4) < count);
  }

  // Calls `take(left, all)` for each of several classes or targets.
  template <class Take>
  __device__ __forceinline__ void channels(const Amounts& amounts, int cut, bool with_missing,
                                           Take take) const {
    Total left = 0;
    if (HAS_CLASSES) {
      sweep(cut, with_missing, [&](int at, bool is_left) {
        const Seat seat = seats[at];
        left += is_left ? seat.weight : 0;
        if (!seat.total) return;
        take(left, seat.total);
        left = 0;
      });
    }
#pragma unroll 1
    for (int channel = 0; channel < (HAS_CLASSES ? 0 : amounts.width - 1); ++channel) {
      Total all = left = 0;
      sweep(cut, with_missing, [&](int at, bool is_left) {
        const Total amount = amounts.target(draws[at], channel);
        left += is_left ? amount : 0;
        all += amount;
      });
      take(left, all);
    }
  }
};

// Returns the number of a row's seat, and sets the seat's total.
__device__ __forceinline__ int seat_by_class(LaneGroup lane_group, int count, int label,
                                             Seat& seat) {
  int number = 0, last = 0;
  Total in_class = 0;
#pragma unroll 4
  for (int member = 0; member < count; ++member) {
    const int other = lane_group.from(member, label);
    const Total weight = lane_group.from(member, seat.weight);
    number += other < label || (other == label && member < lane_group.member());
    in_class += other == label ? weight : 0;
    last = other == label ? member : last;
  }
  seat.total = last == lane_group.member() ? in_class : 0;
  return lane_group.member() < count ? number : lane_group.member();
}

// One lane group splits the node at `index`, or only keeps pace if that is -1. One lane owns one
// row, and the cut just above that row's value.
__device__ __forceinline__ void split_small_node(const Table& table, const Targets& targets,
                                                 const Growth& growth, const Frontier& frontier,
                                                 LaneGroup lane_group, bool are_pairs, int index) {
  __shared__ Seat block_seats[MOST_SMALL_THREADS];
  __shared__ FourValues block_values[MOST_SMALL_THREADS / 4];
  __shared__ Sums block_subsets[MOST_SMALL_THREADS / 4 * N_SUBSETS];
  __shared__ Draw block_draws[ONE_CHANNEL || HAS_CLASSES ? 1 : MOST_SMALL_THREADS];

  int64* node = node_at(frontier, greater(index, 0));
  const int size = index < 0 ? 0 : (int)node[SIZE], tree = (int)node[TREE];
  const bool has_row = lane_group.member() < size;
  Draw* draws = draws_from(growth, node[START]);
  const Draw draw = has_row ? draws[lane_group.member()] : Draw{};
  const Amounts amounts(targets, tree);
  const Row row = has_row ? amounts.of(draw) : Row{{}, MISSING_CODE};

  const unsigned first_thread = pinned(threadIdx.x - lane_group.member());
  const Seats seats{block_seats + first_thread, (int*)block_values + first_thread,
                    block_draws + first_thread, block_subsets + first_thread / 4 * N_SUBSETS,
                    (warp_reduce(size, Greatest{}) + 3) & ~3};
  Seat seat{row.sums.weight, row.sums.total};
  const unsigned own_seat = pinned(
      HAS_CLASSES ? seat_by_class(lane_group, seats.count, row.label, seat) : lane_group.member());
  __syncwarp();  // The warp's last nodes may still be read.
  seats.seats[own_seat] = seat;
  if (!ONE_CHANNEL && !HAS_CLASSES) seats.draws[own_seat] = draw;
  __syncwarp();  // The rows are seated.
  seats.add_up_subsets(lane_group.member());

  Judge judge(targets, growth, node, lane_group);
  if (COUNTS_ROWS) judge.all.n_rows = __popc(lane_group.ballot(row.sums.n_rows));
  const int64 seed = node[SEED];
  const FeatureOrder order(growth, seed);
  // Two rows split one way only, so the first feature that splits them wins every tie.
  const int group = are_pairs ? 1 : growth.max_features;
  int is_searching = has_row, own_feature = 0;
  int64 threshold = 0;  // with IS_RANDOM, that of this lane's best

  for (int start = 0; start < growth.order_length && __any_sync(ALL_LANES, is_searching);
       start += group) {
    const int stop = lesser(start + group, growth.order_length);
#pragma unroll 1
    for (int position = start; position < stop; ++position) {
      // The members look up the next few features together, one each.
      const int member = position & (lane_group.width - 1);
      if (member == 0)
        own_feature = order.at(lesser(position + lane_group.member(), growth.order_length - 1));
      const Column column = column_of(table, growth, tree, lane_group.from(member, own_feature));
      int value = is_searching ? column.code(table, draw.row) : MISSING_CODE;
      if (!__any_sync(ALL_LANES,
                      (value != __shfl_sync(ALL_LANES, value, first_thread)) && is_searching))
        continue;
      int64 drawn = 0;
      if (IS_RANDOM) {
        const int lowest = lane_group.reduce(value, Least{});
        const int highest =
            lane_group.reduce(value == MISSING_CODE ? -MISSING_CODE : value, Greatest{});
        drawn = column.draw_threshold(table, seed, lowest, highest);
        if (value != MISSING_CODE) value = column.key(table, value) > drawn;
      }
      __syncwarp();  // The last feature's values may still be read.
      seats.values[own_seat] = value;
      __syncwarp();  // The values are written.

      const bool any_missing = __any_sync(ALL_LANES, is_searching && value == MISSING_CODE);
      const Sums missing = any_missing ? judge.all - seats.up_to(MISSING_CODE - 1) : Sums{};
      const auto channels = [&](bool with_missing, auto take) {
        seats.channels(amounts, value, with_missing, take);
      };
      const bool is_cut = value != MISSING_CODE && (!IS_BOOSTING || row.sums.weight);
      if (judge.consider(is_cut, position, value, seats.up_to(value), missing, any_missing,
                         channels))
        threshold = value ? HIGHEST_KEY : drawn;
    }
    if (lane_group.ballot(judge.best.rank.exists())) is_searching = false;
  }

  // Rows of equal value win together, with the same split.
  const Rank best = judge.best.rank.best_of(lane_group);
  const unsigned winners = lane_group.ballot(judge.holds(best) && judge.is_worthwhile());
  const int winner = greater(__ffs(winners) - 1, 0);
  const Column column = column_of(table, growth, tree, order.at(greater(best.position(), 0)));
  if (IS_RANDOM) threshold = lane_group.from(winner, threshold);

  const bool moves = has_row && winners;
  const int code = moves ? column.code(table, draw.row) : MISSING_CODE;
  const bool is_below = code != MISSING_CODE &&
                        (IS_RANDOM ? column.key(table, code) <= threshold : code <= best.cut());
  const bool goes_left = moves && (code == MISSING_CODE ? best.missing_left() : is_below);
  const unsigned lefts = lane_group.ballot(goes_left);
  const int lefts_before = __popc(lefts & ((1u << lane_group.member()) - 1));
  if (moves)
    draws[goes_left ? lefts_before : __popc(lefts) + lane_group.member() - lefts_before] = draw;

  const int high = IS_RANDOM ? 0 : lane_group.reduce(is_below ? MISSING_CODE : code, Least{});
  const bool records = winners && lane_group.member() == winner;
  take_number(frontier, records ? split_counter(frontier, index) : -1);
  if (records) {
    Note& note = judge.record(frontier, index, column.feature);
    if (IS_RANDOM) node[THRESHOLD] = threshold;
    note.n_left = __popc(lefts);
    note.low = best.cut();
    note.high = high;
  }
}

// One warp owns one node of 17 to 32 rows, or two of 9 to 16, and so on to eight of up to 4.
extern "C" __global__ void __launch_bounds__(MOST_SMALL_THREADS,
                                             ONE_CHANNEL && !HAS_LOGS && !HAS_SIGNS && !HAS_L1 ? 5
                                                                                               : 4)
    search_small(Table table, Targets targets, Growth growth, Frontier frontier) {
  // Lane k counts the turns of the list of the k-th largest nodes.
  const int own_list = MEDIUM_NODES - 1 - lane_number(), own_shift = greater(own_list + 1, 2);
  const int own_length = own_list < 0 ? 0 : length_of(frontier, own_list);
  const int own_turns = (int)((((uint64)own_length << own_shift) + WARP - 1) / WARP);
  const int end = warp_running_sum(own_turns);
  const LaneGroup warp{WARP};
  for (int turn = (int)(thread_in_grid() / WARP); turn < warp.from(WARP - 1, end);
       turn += (int)(threads_in_grid() / WARP)) {
    const int lane = __popc(__ballot_sync(ALL_LANES, end <= turn));
    const int list = MEDIUM_NODES - 1 - lane, shift = warp.from(lane, own_shift);
    const int entry =
        (turn - warp.from(lane, end - own_turns)) * (WARP >> shift) + (lane_number() >> shift);
    const bool has_node = entry < warp.from(lane, own_length);
    split_small_node(table, targets, growth, frontier, LaneGroup{pinned(1 << shift)}, list == 0,
                     has_node ? list_of(frontier, list)[entry] : -1);
  }
}
