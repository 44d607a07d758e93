// The histogram search: fill, prefix sums and argmax, fused in one block for each node.
// SPILLS is set if the histogram of even one feature may be too large for shared memory.
#include "buckets.cuh"
#include "frontier.cuh"
#include "gains.cuh"

// Numbers the classes that a node holds, so that its histograms can leave out the others.
struct Channels {
  unsigned* present;  // a bit for each class; null if none is left out
  unsigned* before;   // for each word of those, the bits in earlier words
  int count;

  __device__ __forceinline__ int operator()(int label) const {
    if (!present) return label;
    return before[label / 32] + __popc(present[label / 32] & ((1u << label % 32) - 1));
  }
};

__device__ __forceinline__ int class_words(const Targets& targets) {
  return ONE_CHANNEL ? 0 : (targets.n_classes + 31) / 32;
}

__device__ __forceinline__ Channels number_classes(const Targets& targets, unsigned* words,
                                                   const int64* draws, int size) {
  const int n_words = class_words(targets);
  Channels channels{words, words + n_words, 0};
  for (int word = threadIdx.x; word < n_words; word += blockDim.x) words[word] = 0;
  __syncthreads();
  for (int64 first = 0; first < size; first += blockDim.x) {
    const int label = class_of(targets, draws[lesser(first + threadIdx.x, size - 1LL)]);
    // One lane for each class, as a node may have few.
    if (!(__match_any_sync(ALL_LANES, label) & lanes_before()))
      atomicOr(words + label / 32, 1u << label % 32);
  }
  __syncthreads();
  for (int first = 0; first < n_words; first += blockDim.x) {
    const int word = first + threadIdx.x;
    int n_here;
    const int before = block_sum_before(word < n_words ? __popc(words[word]) : 0, n_here);
    if (word < n_words) channels.before[word] = channels.count + before;
    channels.count += n_here;
  }
  return channels;
}

__device__ __forceinline__ void subtract(int64* __restrict__ parent,
                                         const int64* __restrict__ sibling, int64 n_words) {
#pragma unroll 8
  for (int64 word = threadIdx.x; word < n_words; word += blockDim.x) parent[word] -= sibling[word];
}

// How a feature uses its column. One of few values fills several copies of its buckets, so that
// the lanes of a warp do not queue at one address.
struct Usage {
  int n_buckets, n_copies;
  int feature;
  int64 threshold;  // if it was drawn
};

// One warp turns one sum of one column into running sums from bucket 1 on.
__device__ __forceinline__ void accumulate(const Histogram& histogram, int sum, int column,
                                           const Usage& usage) {
  if (usage.n_copies > 1) {
    for (int bucket = lane_number(); bucket < usage.n_buckets; bucket += WARP) {
      int64 total = 0;
      for (int copy = 0; copy < usage.n_copies; ++copy)
        total += histogram.get(sum, copy * usage.n_buckets + bucket, column);
      histogram.set(sum, bucket, column, total);
    }
    __syncwarp();
  }
  // With an odd run and an odd pitch, the lanes fall in different banks.
  const int run = (usage.n_buckets + WARP - 2) / WARP | 1;
  const int start = 1 + lane_number() * run, stop = lesser(start + run, usage.n_buckets);
  int64 own = 0;
  for (int bucket = start; bucket < stop; ++bucket) own += histogram.get(sum, bucket, column);
  int64 running = warp_running_sum(own) - own;
  for (int bucket = start; bucket < stop; ++bucket) {
    running += histogram.get(sum, bucket, column);
    histogram.set(sum, bucket, column, running);
  }
}

// What a block knows of its node.
struct Searched {
  const int64* draws;
  const double* limits;
  int64 seed;
  int size, tree, slot;
  Side all;
  Channels channels;
};

__device__ __forceinline__ bool wins_in_warp(const Rank& rank) {
  return rank.wins([](double key) { return warp_reduce(key, Greatest{}); });
}

// The next bucket that holds any weight is the first with a higher running sum.
__device__ __forceinline__ int next_filled_bucket(const Histogram& histogram, int column,
                                                  int bucket, int last) {
  const int64 weight = histogram.get(WEIGHT_SUM, bucket, column);
  while (last - bucket > 1) {
    const int middle = (bucket + last) / 2;
    if (histogram.get(WEIGHT_SUM, middle, column) > weight) {
      last = middle;
    } else {
      bucket = middle;
    }
  }
  return last;
}

// The best of this thread's share of the cuts of its column.
__device__ __forceinline__ Best scan(const Histogram& histogram, const Growth& growth,
                                     const Searched& node, const Share& share, int n_buckets,
                                     int position) {
  const int last = n_buckets - 1, channel_0 = first_channel(growth);
  const auto get = [&](int sum, int bucket) { return histogram.get(sum, bucket, share.column); };
  const auto side = [&](int bucket) {
    return Side{(double)get(WEIGHT_SUM, bucket), ONE_CHANNEL ? (double)get(channel_0, bucket) : 0.0,
                growth.min_rows_leaf > 1 ? (int)get(ROWS_SUM, bucket) : 0};
  };
  const Side missing = side(0);
  const Side all{node.all.weight, node.all.total, missing.n_rows + side(last).n_rows};

  Best best{};
  best.clear();
  for (int bucket = 1 + share.first; share.is_active && bucket <= last; bucket += share.step) {
    if (get(WEIGHT_SUM, bucket) == (bucket > 1 ? get(WEIGHT_SUM, bucket - 1) : 0)) continue;
    const auto add_channels = [&](Gain& gain, bool with_missing) {
#pragma unroll 1
      for (int sum = channel_0; sum < channel_0 + node.channels.count; ++sum) {
        const int64 left = get(sum, bucket) + (with_missing ? get(sum, 0) : 0);
        gain.add((double)left, (double)(get(sum, last) + get(sum, 0) - left));
      }
    };
    const int64 cut_order = (int64)position * (MISSING_BIN + 1) + bucket;
    if (best.consider(growth, node.limits, side(bucket), missing, all, cut_order, add_channels)) {
      best.cut = bucket - 1;
    }
  }
  return best;
}

// Searches the `width` features from position `start` on. Each warp keeps its own best split.
__device__ __forceinline__ void search_features(Best& best_of_warp, const Histogram& histogram,
                                                const Table& table, const Targets& targets,
                                                const Growth& growth, const Searched& node,
                                                int start, int width) {
  __shared__ Usage usages[WARP];
  __shared__ Range ranges[WARP];
  const Share share(histogram.pitch, width, 1);
  const int position = start + share.feature;
  const Column column =
      column_of(table, growth, node.tree, FeatureOrder(growth, node.seed).at(position));
  const int n_sums = first_channel(growth) + node.channels.count;
  const bool is_stored = node.slot >= 0 && start < growth.n_stored;
  Usage usage{growth.search == RANDOM ? 3 : column.n_bins + 1, 1, column.feature, 0};
  if (!is_stored)
    usage.n_copies =
        lesser(histogram.n_buckets / usage.n_buckets, (WARP - 1) / histogram.pitch + 1);

  __syncthreads();  // The last features may still be scanned.
  if (threadIdx.x < width) {
    usages[share.column] = usage;
    ranges[share.column] =
        is_stored && growth.search == RANDOM ? stored_ranges(growth, node.slot)[position] : Range{};
  }
  if (share.is_active && is_stored) {
    const int64* stored = stored_histogram(growth, node.slot) +
                          (int64)(growth.subtracts ? column.feature : position) * n_sums;
    for (int sum = 0; sum < n_sums; ++sum) {
#pragma unroll 4
      for (int bucket = share.first; bucket < usage.n_buckets; bucket += share.step) {
        histogram.set(sum, bucket, share.column,
                      stored[(int64)bucket * growth.n_stored * n_sums + sum]);
      }
    }
  } else if (share.is_active) {
    for (int sum = 0; sum < n_sums; ++sum) {
      for (int bucket = share.first; bucket < usage.n_buckets * usage.n_copies;
           bucket += share.step)
        histogram.set(sum, bucket, share.column, 0);
    }
  }
  __syncthreads();

  int64 threshold = 0;
  if (growth.search == RANDOM) {
    if (share.is_active && !is_stored)
      widen(&ranges[share.feature], table, column, share, node.draws, node.size);
    __syncthreads();
    const Range range = ranges[share.feature];
    threshold = column.draw_threshold(table, node.seed, range.lowest(), range.highest());
    if (threadIdx.x < width) usages[share.column].threshold = threshold;
  }
  if (share.is_active && !is_stored) {
    add_rows(histogram, table, targets, growth, column, threshold, share,
             share.first % usage.n_copies * usage.n_buckets, node.tree, node.draws, node.size,
             node.channels);
  }
  __syncthreads();  // The histogram is full.

  for (int task = warp_number(); task < width * n_sums; task += warps_in_block()) {
    accumulate(histogram, task / width, task % width, usages[task % width]);
  }
  __syncthreads();  // The running sums are ready.

  Best best = scan(histogram, growth, node, share, usage.n_buckets, position);
  if (wins_in_warp(best.rank) && best.rank.beats(best_of_warp.rank)) {
    best.feature = usages[share.column].feature;
    best.threshold = usages[share.column].threshold;
    best.next_cut =
        best.takes_all
            ? MISSING_CODE
            : next_filled_bucket(histogram, share.column, best.cut + 1, usage.n_buckets - 1) - 1;
    best_of_warp = best;
  }
}

__device__ __forceinline__ void record_best(const Best& best, const Table& table,
                                            const Growth& growth, const Frontier& frontier,
                                            int index) {
  record_split(frontier, index, best.feature, best.missing_left, (int64)best.left_weight,
               (int64)best.left_total);
  atomic_add(frontier.counters + split_counter(frontier, index), 1);
  int64* node = node_at(frontier, index);
  Note& note = note_at(frontier, index);
  note.by_bin = growth.search != RANDOM;
  note.cut = best.cut;
  note.next_cut = best.next_cut;
  if (best.takes_all) {
    note.cut = growth.search == BINS_ONLY ? MISSING_BIN - 1 : best.cut;
    node[THRESHOLD] = HIGHEST_KEY;
  } else if (growth.search == BINS_ONLY) {
    // The edge in the middle of the run of empty bins.
    const int cut = note.cut = (best.cut + best.next_cut - 1) / 2;
    const Column column = column_of(table, growth, (int)node[TREE], best.feature);
    node[THRESHOLD] = column.places ? cut * 256 + 255 : table.values[column.value_start + cut];
  } else {
    node[THRESHOLD] = best.threshold;
  }
}

// Returns whether any feature can split the node, worthwhile or not.
__device__ __forceinline__ bool search_node(const Table& table, const Targets& targets,
                                            const Growth& growth, const Frontier& frontier,
                                            int index) {
  extern __shared__ unsigned words[];
  // These are in shared memory to leave registers for more blocks.
  __shared__ Searched node;
  __shared__ Best bests[MOST_SEARCH_THREADS / WARP];
  const int64* record = node_at(frontier, index);
  const Note& note = note_at(frontier, index);
  __syncthreads();  // The last node's best may still be read.
  Channels channels{nullptr, nullptr, channels_of(targets)};
  if (class_words(targets) && note.slot < 0) {
    channels = number_classes(targets, words, growth.draws + record[START], (int)record[SIZE]);
  }
  if (threadIdx.x == 0) {
    const int tree = (int)record[TREE];
    const Side all{(double)record[WEIGHT], (double)record[TOTAL], 0};
    node = {growth.draws + record[START],
            limits_of(growth, tree),
            record[SEED],
            (int)record[SIZE],
            tree,
            note.slot,
            all,
            channels};
  }
  if (threadIdx.x < MOST_SEARCH_THREADS / WARP) bests[threadIdx.x].clear();
  if (note.subtracts) {
    subtract(stored_histogram(growth, note.slot),
             stored_histogram(growth, note_at(frontier, index ^ 1).slot), growth.slot_words);
  }
  __syncthreads();  // The node is ready.

  Histogram histogram{words + 2 * class_words(targets), growth.search_buckets, 1, growth.is_narrow};
  int widest = lesser(
      growth.search_words / ((first_channel(growth) + node.channels.count) * histogram.sum_size()),
      WARP);
  if (SPILLS && !widest) histogram.words = growth.spilled + blockIdx.x * growth.spill_words;
  widest = greater(widest - 1, 0) | 1;

  bool can_split = false;
  for (int start = 0; start < growth.order_length && !can_split;) {
    const int stop = lesser(start + growth.max_features, growth.order_length);
    for (int n_passes = (stop - start + widest - 1) / widest; n_passes; --n_passes) {
      const int width = (stop - start + n_passes - 1) / n_passes;
      histogram.pitch = width | 1;
      search_features(bests[warp_number()], histogram, table, targets, growth, node, start, width);
      start += width;
    }
    __syncwarp();  // The warp's best is written.
    can_split = __syncthreads_or(bests[warp_number()].exists());
  }
  if (node.slot >= 0 && !growth.subtracts) {
    // The next frontier finds the slot empty.
    int64* stored = stored_histogram(growth, node.slot);
    for (int64 word = threadIdx.x; word < growth.slot_words; word += blockDim.x) stored[word] = 0;
  }
  if (can_split && warp_number() == 0) {
    const Best& best = bests[lane_number() % (MOST_SEARCH_THREADS / WARP)];
    const bool wins = wins_in_warp(best.rank) && lane_number() < MOST_SEARCH_THREADS / WARP;
    if (wins && best.is_worthwhile(growth, node.limits, node.all))
      record_best(best, table, growth, frontier, index);
  }
  return can_split;
}

// One block owns one large node. In each pass over a few features, one thread owns one feature,
// with a share of its rows and then a share of its cuts.
extern "C" __global__ void __launch_bounds__(SPILLS ? MOST_SPILL_THREADS : MOST_SEARCH_THREADS, 1)
    search_large(Table table, Targets targets, Growth growth, Frontier frontier) {
  for (int entry = blockIdx.x; entry < length_of(frontier, LARGE_NODES); entry += gridDim.x) {
    const int index = list_of(frontier, LARGE_NODES)[entry];
    const int64* node = node_at(frontier, index);
    if (node[TEST] == PURE || node[SIZE] < growth.least_rows) continue;
    if (growth.search != EXACT && search_node(table, targets, growth, frontier, index)) continue;
    // Without codes every bin is one value, and the search was exact already.
    const bool may_split = growth.search == EXACT || (growth.search == BINNED && table.n_coded);
    if (may_split && threadIdx.x == 0) {
      list_of(frontier, HANDED_OVER)[atomicAdd((uint64*)frontier.counters + HANDED_OVER, 1ULL)] =
          index;
    }
  }
}
