// The exact search of medium and large nodes: a warp sorts a node's rows by one feature, and then
// tries every boundary between two codes.
#include "picks.cuh"

// An item is a row of a node, with its code.
struct __align__(8) Item {
  int code, at;  // `at` counts from the node's first draw
};

// One warp sorts codes from `lowest` to `highest` stably, a byte at a time. `spare` is as long as
// `items`. Returns the one that holds the result.
__device__ __forceinline__ Item* sort_items(Item* items, Item* spare, int count, int lowest,
                                            int highest) {
  constexpr int N_DIGITS = 256, RUN = N_DIGITS / WARP;
  __shared__ int starts[N_DIGITS];
  const unsigned span = (unsigned)highest - lowest;
#pragma unroll 1
  for (int shift = 0; shift < 32 && span >> shift; shift += 8) {
    const auto digit_of = [&](Item item) { return ((unsigned)item.code - lowest) >> shift & 255; };
    // Calls `take(item, place)` with the start of the item's digit, which then moves on by one.
    const auto sweep = [&](auto take) {
      Item next = items[lesser(lane_number(), count - 1)];
#pragma unroll 1
      for (int at = lane_number(); at - lane_number() < count; at += WARP) {
        const Item item = next;
        next = items[lesser(at + WARP, count - 1)];
        const int digit = at < count ? (int)digit_of(item) : -1;
        const unsigned peers = __match_any_sync(ALL_LANES, digit);
        const int place = digit < 0 ? 0 : starts[digit] + __popc(peers & lanes_before());
        __syncwarp();  // The starts are read.
        if (digit >= 0) take(item, place);
        if (digit >= 0 && peers >> lane_number() == 1) starts[digit] = place + 1;
        __syncwarp();
      }
    };
    for (int digit = lane_number(); digit < N_DIGITS; digit += WARP) starts[digit] = 0;
    __syncwarp();
    sweep([](Item, int) {});

    int* own = starts + lane_number() * RUN;
    int in_run = 0;
    for (int digit = 0; digit < RUN; ++digit) in_run += own[digit];
    int start = warp_running_sum(in_run);
    for (int digit = RUN - 1; digit >= 0; --digit) own[digit] = start -= own[digit];
    __syncwarp();

    sweep([&](Item item, int place) { spare[place] = item; });
    Item* const sorted = spare;
    spare = items;
    items = sorted;
  }
  return items;
}

// Each of several classes or targets has its sum over a node, over the rows that lack the feature,
// and over the sorted rows that the warp has passed.
struct ChannelSums {
  int64 all, missing, passed;
};

// This holds the state of one warp's search of one node.
struct SortedSearch {
  const Table& table;
  const Draw* draws;
  int size;
  Amounts amounts;
  Item* items;  // room for twice the node's rows
  ChannelSums* sums;
  int n_channels;  // of those; none with ONE_CHANNEL
  Judge judge;

  __device__ __forceinline__ void search(const Column& column, int position) {
    for (int channel = lane_number(); channel < n_channels; channel += WARP) sums[channel] = {};
    __syncwarp();

    // Rows of no weight give no cut, so they are left out with the missing ones.
    Sums missing{};
    int count = 0, lowest = MISSING_CODE, highest = -MISSING_CODE;
#pragma unroll 1
    for (int at = lane_number(); at - lane_number() < size; at += WARP) {
      const Draw draw = draws[lesser(at, size - 1)];
      const Row row = amounts.of(draw);
      const int code = column.code(table, draw.row);
      const bool counts = at < size && row.sums.weight, is_kept = counts && code != MISSING_CODE;
      const unsigned kept = __ballot_sync(ALL_LANES, is_kept);
      if (is_kept) {
        items[count + __popc(kept & lanes_before())] = {code, at};
        lowest = lesser(lowest, code);
        highest = greater(highest, code);
      }
      count += __popc(kept);
      if (!counts) continue;
      if (!is_kept) missing = missing + row.sums;
      amounts.spread(draw, row, [&](int channel, Total amount) {
        atomic_add(&sums[channel].all, amount);
        if (!is_kept) atomic_add(&sums[channel].missing, amount);
      });
    }
    missing = missing.each([](auto sum) { return warp_reduce(sum, Add{}); });
    lowest = warp_reduce(lowest, Least{});
    highest = warp_reduce(highest, Greatest{});
    __syncwarp();  // The items and the sums are written.
    if (!count || (lowest == highest && !missing.weight)) return;
    judge.all.n_rows = COUNTS_ROWS ? count + missing.n_rows : 0;
    scan(sort_items(items, items + size, count, lowest, highest), count, missing, position);
  }

  __device__ __forceinline__ void scan(const Item* sorted, int count, const Sums& missing,
                                       int position) {
    Sums before{};
#pragma unroll 1
    for (int at = lane_number(); at - lane_number() < count; at += WARP) {
      const Item item = sorted[lesser(at, count - 1)];
      const bool is_cut = at + 1 < count ? sorted[at + 1].code != item.code : at < count;
      const Draw draw = draws[item.at];
      const Row row = at < count ? amounts.of(draw) : Row{};
      const Sums below = before + row.sums.running();
      before = below.of_last_lane();
      const auto channels = [&](bool with_missing, auto take) {
#pragma unroll 1
        for (int channel = 0; channel < n_channels; ++channel) {
          const ChannelSums known = sums[channel];
          if (HAS_CLASSES && !known.all) continue;
          const Total own = HAS_CLASSES  ? (row.label == channel ? row.sums.weight : 0)
                            : at < count ? amounts.target(draw, channel)
                                         : 0;
          const int64 earlier = known.passed + (with_missing ? known.missing : 0);
          take((Total)earlier + warp_running_sum(own), (Total)known.all);
        }
      };
      judge.consider(is_cut, position, item.code, below, missing, missing.weight != 0, channels);
      if (ONE_CHANNEL) continue;
      __syncwarp();  // The sums are read.
      if (at < count)
        amounts.spread(draw, row, [&](int channel, Total amount) {
          atomic_add(&sums[channel].passed, amount);
        });
      __syncwarp();
    }
  }
};

// A block is one warp, and owns a share of the features of one node: every `n_shares`-th of each
// group, until it finds a split. Each share has its own part of `items`, with two for each of the
// listed nodes' rows. Each block has its own `ChannelSums` in `channel_sums`.
extern "C" __global__ void __launch_bounds__(WARP, 16)
    search_sorted(Table table, Targets targets, Growth growth, Frontier frontier, int n_shares,
                  int64* items, int64* channel_sums, int64* offers) {
  const int n_channels = ONE_CHANNEL ? 0 : channels_of(targets);
  const int64 n_tasks = (int64)length_of(frontier, SORTED_NODES) * n_shares;
  for (int64 task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    const int entry = (int)(task / n_shares), share = (int)(task % n_shares);
    const int64* node = node_at(frontier, list_of(frontier, SORTED_NODES)[entry]);
    const int tree = (int)node[TREE];
    const int64 first_row =
        (int64)share * length_of(frontier, SORTED_STARTS) + list_of(frontier, SORTED_STARTS)[entry];
    SortedSearch search{table,
                        draws_from(growth, node[START]),
                        (int)node[SIZE],
                        Amounts(targets, tree),
                        (Item*)items + 2 * first_row,
                        (ChannelSums*)channel_sums + (int64)blockIdx.x * n_channels,
                        n_channels,
                        Judge(targets, growth, node, LaneGroup{WARP})};
    const FeatureOrder order(growth, node[SEED]);
    for (int start = 0; start < growth.order_length; start += growth.max_features) {
      const int stop = lesser(start + growth.max_features, growth.order_length);
      for (int position = start + share; position < stop; position += n_shares) {
        __syncwarp();  // The last feature's items and sums may still be read.
        search.search(column_of(table, growth, tree, order.at(position)), position);
      }
      if (__any_sync(ALL_LANES, search.judge.best.rank.exists())) break;
    }
    make_offer(offer_at(offers, task), growth, search.judge);
  }
}

// A block is one warp, and owns one node.
extern "C" __global__ void pick_sorted(Table table, Targets targets, Growth growth,
                                       Frontier frontier, int n_shares, int64* offers) {
  const int index = list_of(frontier, SORTED_NODES)[blockIdx.x];
  Judge judge(targets, growth, node_at(frontier, index), LaneGroup{WARP});
  if (pick_offer(judge, offers, (int64)blockIdx.x * n_shares, n_shares) && lane_number() == 0)
    judge.record_cut(table, growth, frontier, index, MISSING_CODE, false);
}
