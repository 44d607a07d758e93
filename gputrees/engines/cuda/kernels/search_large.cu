// The histogram search of medium and large nodes: fill, prefix sums and argmax, in one block.
// SPILLS is set if the histogram of even one feature may be too large for shared memory.
#include "scans.cuh"
#include "stored.cuh"

// Numbers the classes that a node holds, so that its histograms can leave out the others.
struct Channels {
  unsigned* present;  // a bit for each class; null if none is left out
  unsigned* before;   // for each word of those, the bits in earlier words
  int count;

  __device__ __forceinline__ int operator()(unsigned label) const {
    if (!HAS_CLASSES || !present) return label;
    return before[label / 32] + __popc(present[label / 32] & ((1u << label % 32) - 1));
  }
};

__device__ __forceinline__ Channels number_classes(const Targets& targets, unsigned* words,
                                                   const Draw* draws, unsigned size) {
  const int n_words = (targets.n_classes + 31) / 32;
  Channels channels{words, words + n_words, 0};
#pragma unroll 1
  for (int word = threadIdx.x; word < n_words; word += blockDim.x) words[word] = 0;
  __syncthreads();
#pragma unroll 1
  for (unsigned first = 0; first < size; first += blockDim.x) {
    const unsigned label = class_of(targets, draws[lesser(first + threadIdx.x, size - 1)]);
    // One lane for each class, as a node may have few.
    if (!(__match_any_sync(ALL_LANES, (int)label) & lanes_before()))
      atomicOr(words + label / 32, 1u << label % 32);
  }
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < n_words; first += WARP) {
    const int word = first + lane_number(), n_here = word < n_words ? __popc(words[word]) : 0;
    const int running = channels.count + warp_running_sum(n_here);
    if (word < n_words && warp_number() == 0) channels.before[word] = running - n_here;
    channels.count = __shfl_sync(ALL_LANES, running, WARP - 1);
  }
  return channels;
}

// Counts the rows that matter to `min_rows_leaf`. Only boosting has rows of no weight.
__device__ __forceinline__ int weighty_rows(const Amounts& amounts, const Draw* draws,
                                            unsigned size) {
  if (!IS_BOOSTING) return size;
  int n_rows = 0;
  for (unsigned at = threadIdx.x; at < size; at += blockDim.x)
    n_rows += amounts.of(draws[at]).sums.n_rows;
  return block_reduce(n_rows, Add{});
}

// Moves one feature out of a slot, which the next frontier then finds empty.
__device__ __forceinline__ void take_stored(const Histogram& histogram, const Strip& strip,
                                            const Stored& stored, int n_buckets, int position) {
#pragma unroll 1
  for (int index = threadIdx.x; index < stored.n_indices(); index += blockDim.x) {
    const int bin = stored.bucket_at(index);
    const int bucket = bin == n_buckets - 1 ? strip.missing() : strip.start + (bin << strip.shift);
    int64* sums = stored.at(position, index);
    for_each_field(histogram.n_channels, [&](auto field) {
      int64& sum = sums[field.number * stored.n_indices()];
      if (!sum) return;
      const Bucket target = histogram[bucket];
      target.set(field, (decltype(target.get(field)))sum);
      sum = 0;
    });
  }
}

// This holds the state of a block's search of one node.
struct Search {
  const Table& table;
  const Growth& growth;
  const Draw* draws;
  unsigned size;
  int tree, slot;
  int64 seed;
  FeatureOrder order;
  Amounts amounts;
  Channels channels;
  Scan scan;
  int64 threshold = 0;  // with IS_RANDOM, that of this lane's best

  // Searches as many of the positions from `start` to `stop` as have room among `most_buckets`.
  // Returns their number.
  __device__ __forceinline__ int pass(const Targets& targets, unsigned* words, int most_buckets,
                                      int start, int stop) {
    __shared__ Range ranges[WARP];
    __shared__ int64 thresholds[WARP];
    // Each warp lays out the strips for itself, with a lane for each.
    const int own_feature = order.at(lesser(start + lane_number(), stop - 1));
    Strip own_strip = Strip::of(IS_RANDOM ? 2 : column_of(table, own_feature, nullptr).n_bins);
    const int end = warp_running_sum(own_strip.size());
    own_strip.start = end - own_strip.size();
    const int width = lesser(__popc(__ballot_sync(ALL_LANES, end <= most_buckets)), stop - start);
    // A warp fills about 32 / width rows at once, and needs no more copies than that.
    own_strip.shift = lesser(own_strip.shift, __clz(width) - 26);
    const Histogram histogram{words, __shfl_sync(ALL_LANES, end, width - 1),
                              ONE_CHANNEL ? 1 : channels.count};

    const Share share(width, width, 1);
    const Column column =
        column_of(table, growth, tree, __shfl_sync(ALL_LANES, own_feature, share.feature));
    const Strip strip = own_strip.of_lane(share.feature);
    const int row_in_warp = share.first - __shfl_sync(ALL_LANES, share.first, 0);
    const bool is_stored = slot >= 0 && start < growth.n_stored;

    __syncthreads();  // The last features may still be scanned.
    clear(words, histogram.n_words());
    if (IS_RANDOM && threadIdx.x < width) {
      ranges[threadIdx.x] = is_stored ? stored_ranges(growth, slot)[start + threadIdx.x] : Range{};
      if (is_stored) stored_ranges(growth, slot)[start + threadIdx.x] = {};
    }
    __syncthreads();

    int64 drawn = 0;
    if (IS_RANDOM) {
      if (share.is_active && !is_stored)
        widen(&ranges[share.feature], table, column, share, draws, size);
      __syncthreads();
      const Range range = ranges[share.feature];
      drawn = column.draw_threshold(table, seed, range.lowest(), range.highest());
      if (threadIdx.x < width) thresholds[threadIdx.x] = drawn;
    }
    if (is_stored) {
      const Stored stored(targets, growth, slot);
      for (int feature = 0; feature < width; ++feature)
        take_stored(histogram, own_strip.of_lane(feature), stored, growth.n_buckets,
                    start + feature);
    } else if (share.is_active) {
      const unsigned first = pinned(strip.start + (row_in_warp & ((1 << strip.shift) - 1)));
      const unsigned missing = pinned(strip.missing());
      const auto bucket_of = [&](unsigned bin) {
        return histogram[lesser((bin << strip.shift) + first, missing)];
      };
      add_rows(table, growth, amounts, column, drawn, share, draws, size, bucket_of, channels);
    }
    __syncthreads();  // The histogram is full.

    if (ONE_CHANNEL) scan.over_features(histogram, own_strip, start, width);
    if (!ONE_CHANNEL) scan.over_channels(histogram, own_strip, start, width);
    const Rank& rank = scan.judge.best.rank;
    if (IS_RANDOM && rank.position() >= start) threshold = thresholds[rank.position() - start];
    return width;
  }
};

__device__ __forceinline__ Rank best_in_block(const Rank& own) {
  // A shared variable cannot have a constructor.
  __shared__ int64 of_warps[MOST_SEARCH_THREADS / WARP * sizeof(Rank) / sizeof(int64)];
  Rank best = own.best_of(LaneGroup{WARP});
  if (warps_in_block() == 1) return best;
  if (lane_number() == 0) ((Rank*)of_warps)[warp_number()] = best;
  __syncthreads();  // Each warp's best is written.
#pragma unroll 1
  for (int warp = 0; warp < warps_in_block(); ++warp) {
    const Rank other = ((Rank*)of_warps)[warp];
    if (other.beats(best)) best = other;
  }
  return best;
}

// Returns whether any feature can split the node, worthwhile or not.
__device__ __forceinline__ bool search_node(const Table& table, const Targets& targets,
                                            const Growth& growth, const Frontier& frontier,
                                            int index, int slot, int histogram_bytes,
                                            unsigned* spilled) {
  extern __shared__ __align__(16) unsigned shared_words[];
  int64* node = node_at(frontier, index);
  const int tree = (int)node[TREE];
  Search search{table,
                growth,
                draws_from(growth, node[START]),
                (unsigned)node[SIZE],
                tree,
                slot,
                node[SEED],
                FeatureOrder(growth, node[SEED]),
                Amounts(targets, tree),
                Channels{nullptr, nullptr, channels_of(targets)},
                Scan{Judge(targets, growth, node, LaneGroup{WARP})}};
  Judge& judge = search.scan.judge;
  if (COUNTS_ROWS) judge.all.n_rows = weighty_rows(search.amounts, search.draws, search.size);
  if (HAS_CLASSES && slot < 0) {
    search.channels =
        number_classes(targets, shared_words + histogram_bytes / 4, search.draws, search.size);
  }
  unsigned* words = shared_words;
  int most_buckets =
      (unsigned)histogram_bytes / (4 * Histogram::words_for(search.channels.count) + 1);
  const int widest = Strip::of(growth.n_buckets - 1).size();
  if (SPILLS && most_buckets < widest) {
    words = spilled;
    most_buckets = widest;
  }

  bool can_split = false;
  for (int start = 0; start < growth.order_length && !can_split;) {
    const int stop = lesser(start + growth.max_features, growth.order_length);
    while (start < stop) start += search.pass(targets, words, most_buckets, start, stop);
    can_split = __syncthreads_or(judge.best.rank.exists());
  }
  if (!can_split) return false;
  if (judge.holds(best_in_block(judge.best.rank)) && judge.is_worthwhile()) {
    const int next_bin = search.scan.next_bin;
    judge.record_cut(table, growth, frontier, index, next_bin, !IS_RANDOM);
    if (IS_RANDOM) node[THRESHOLD] = next_bin == MISSING_CODE ? HIGHEST_KEY : search.threshold;
  }
  return true;
}

// Leaves a node that no bin can split, or that must not be binned, to an exact search.
__device__ __forceinline__ void leave_to_exact_search(const Growth& growth,
                                                      const Frontier& frontier, int index) {
  const int size = (int)node_at(frontier, index)[SIZE];
  const auto take = [&](int counter, int count) {
    return (int)atomicAdd((uint64*)frontier.counters + counter, (uint64)count);
  };
  if (size > growth.sorted_rows) {
    list_of(frontier, HANDED_OVER)[take(HANDED_OVER, 1)] = index;
    return;
  }
  const int entry = take(SORTED_NODES, 1);
  list_of(frontier, SORTED_NODES)[entry] = index;
  list_of(frontier, SORTED_STARTS)[entry] = take(SORTED_STARTS, size);
}

// Tells whether a medium node whose first rows share one target is pure throughout.
__device__ __forceinline__ bool stays_pure(const Targets& targets, const Growth& growth,
                                           int64* node) {
  const Draw* draws = draws_from(growth, node[START]);
  bool differs = false;
#pragma unroll 1
  for (int at = threadIdx.x; at < (int)node[SIZE]; at += blockDim.x)
    differs |= labels_differ(targets, draws[at], draws[0]);
  differs = __syncthreads_or(differs);
  if (differs && threadIdx.x == 0) node[TEST] = LEAF;
  return !differs;
}

// One block owns one node of `list`. In each pass over a few features, one thread owns one feature
// and a share of its rows, and then a warp owns some cuts. The block has `histogram_bytes` of
// shared memory, then room to number the classes, and `spill_words` of `spills`.
extern "C" __global__ void __launch_bounds__(MOST_SEARCH_THREADS, SPILLS ? 1 : 2)
    search_large(Table table, Targets targets, Growth growth, Frontier frontier, int list,
                 int histogram_bytes, unsigned* spills, int64 spill_words) {
  for (int entry = blockIdx.x; entry < length_of(frontier, list); entry += gridDim.x) {
    const int index = list_of(frontier, list)[entry];
    int64* node = node_at(frontier, index);
    if (node[TEST] == PURE && (list == LARGE_NODES || stays_pure(targets, growth, node))) continue;
    const int slot = list == LARGE_NODES ? note_at(frontier, index).slot : -1;
    if (growth.search != EXACT && search_node(table, targets, growth, frontier, index, slot,
                                              histogram_bytes, spills + blockIdx.x * spill_words))
      continue;
    // Without codes every bin is one value, and the search was exact already.
    const bool may_split = growth.search == EXACT || (growth.search == BINNED && table.n_coded);
    if (may_split && threadIdx.x == 0) leave_to_exact_search(growth, frontier, index);
  }
}
