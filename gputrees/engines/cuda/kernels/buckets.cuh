// Puts rows into histogram buckets: by bin, or by a drawn threshold. Bucket 0 holds missing values.
#include "rows.cuh"

// A block's sums for a few features, as (sum, half, bucket, column) words. With neighbouring lanes
// on neighbouring columns, their atomics meet neither at one address nor, mostly, in one bank.
struct Histogram {
  unsigned* words;
  int n_buckets, pitch;
  bool is_narrow;  // every sum fits one word

  __device__ __forceinline__ int half_size() const { return n_buckets * pitch; }
  __device__ __forceinline__ int sum_size() const {
    return is_narrow ? half_size() : 2 * half_size();
  }
  __device__ __forceinline__ unsigned* at(int sum, int bucket, int column) const {
    return words + (sum * sum_size() + bucket * pitch + column);
  }

  __device__ __forceinline__ void add(int sum, int bucket, int column, int64 amount) const {
    if (!amount) return;
    unsigned* low = at(sum, bucket, column);
    if (is_narrow) {
      atomicAdd(low, (unsigned)amount);
    } else {
      add_in_halves(low, low + half_size(), amount);
    }
  }

  __device__ __forceinline__ int64 get(int sum, int bucket, int column) const {
    const unsigned* low = at(sum, bucket, column);
    return is_narrow ? (int)*low : join_halves(*low, low[half_size()]);
  }

  __device__ __forceinline__ void set(int sum, int bucket, int column, int64 value) const {
    unsigned* low = at(sum, bucket, column);
    *low = (unsigned)value;
    if (!is_narrow) low[half_size()] = (unsigned)(value >> 32);
  }
};

// A bucket's sums are its weight, its rows if they matter, and its channels.
constexpr int WEIGHT_SUM = 0, ROWS_SUM = 1;

__device__ __forceinline__ int first_channel(const Growth& growth) {
  return 1 + (growth.min_rows_leaf > 1);
}
__device__ __forceinline__ int channels_of(const Targets& targets) {
  return ONE_CHANNEL ? 1 : targets.n_classes ? targets.n_classes : targets.width - 1;
}

// What one thread owns of a histogram: one column, and every `step`-th row or bucket from `first`.
struct Share {
  int column;
  int feature;  // among the block's
  int first, step;
  bool is_active;

  // Each of `width` features takes `n_copies` columns.
  __device__ __forceinline__ Share(int pitch, int width, int n_copies) {
    const int n_turns = blockDim.x / pitch, turn = threadIdx.x / pitch;
    column = threadIdx.x % pitch;
    feature = column % width;
    first = turn * n_copies + column / width;
    step = n_turns * n_copies;
    is_active = column < width * n_copies && turn < n_turns;
  }
};

// The lowest and highest code among some rows, as two words that start at zero and only rise.
struct Range {
  unsigned falling, rising;

  __device__ __forceinline__ int lowest() const { return (int)(MISSING_CODE - falling); }
  __device__ __forceinline__ int highest() const { return (int)(rising - MISSING_CODE); }
};

// Widens `range` by this thread's share of the draws.
__device__ __forceinline__ void widen(Range* range, const Table& table, const Column& column,
                                      const Share& share, const int64* draws, int size) {
  Range seen{};
#pragma unroll 4
  for (int64 at = share.first; at < size; at += share.step) {
    const int code = column.code(table, row_of(draws[at]));
    seen.falling = greater(seen.falling, MISSING_CODE - (unsigned)code);
    if (code != MISSING_CODE) seen.rising = greater(seen.rising, (unsigned)code + MISSING_CODE);
  }
  if (!seen.falling) return;
  atomicMax(&range->falling, seen.falling);
  atomicMax(&range->rising, seen.rising);
}

__device__ __forceinline__ int64* stored_histogram(const Growth& growth, int slot) {
  return growth.histograms + slot * growth.slot_words;
}
__device__ __forceinline__ Range* stored_ranges(const Growth& growth, int slot) {
  return (Range*)(stored_histogram(growth, slot + 1) - growth.n_stored);
}

// Adds this thread's share of the draws to its column, from bucket `first_bucket` on.
// `channel_of` numbers the classes.
template <class ChannelOf>
__device__ __forceinline__ void add_rows(const Histogram& histogram, const Table& table,
                                         const Targets& targets, const Growth& growth,
                                         const Column& column, int64 threshold, const Share& share,
                                         int first_bucket, int tree, const int64* draws, int size,
                                         ChannelOf channel_of) {
  // Several rows at a time, each kind of load for all of them before the next, to overlap waits.
  constexpr int AT_ONCE = ONE_CHANNEL ? 4 : 2;
  const uint8* bins_of_feature = table.bins_by_row + column.feature;
  for (unsigned first = share.first; first < (unsigned)size; first += AT_ONCE * share.step) {
    int64 drawn[AT_ONCE];
    int bins[AT_ONCE], labels[AT_ONCE];
    double weights[AT_ONCE], totals[AT_ONCE];
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; ++turn)
      drawn[turn] = draws[lesser(first + turn * share.step, size - 1u)];
    if (growth.search == RANDOM || column.places) {
#pragma unroll
      for (int turn = 0; turn < AT_ONCE; ++turn)
        bins[turn] = column.code(table, row_of(drawn[turn]));
#pragma unroll
      for (int turn = 0; turn < AT_ONCE; ++turn) {
        const int code = bins[turn];
        bins[turn] = code == MISSING_CODE      ? MISSING_BIN
                     : growth.search == RANDOM ? column.key(table, code) > threshold
                                               : code >> 8;
      }
    } else {
#pragma unroll
      for (int turn = 0; turn < AT_ONCE; ++turn)
        bins[turn] = bins_of_feature[(int64)row_of(drawn[turn]) * table.n_features];
    }
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; ++turn) {
      weights[turn] = amount_of(targets, tree, drawn[turn], 0);
      totals[turn] = ONE_CHANNEL ? amount_of(targets, tree, drawn[turn], 1) : 0.0;
      labels[turn] = !ONE_CHANNEL && targets.n_classes ? class_of(targets, drawn[turn]) : 0;
    }
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; ++turn) {
      if (first + turn * share.step >= (unsigned)size) break;
      const int bucket =
          first_bucket + (uint8)(bins[turn] + 1);  // The missing bin wraps round to 0.
      const auto add = [&](int sum, int64 amount) {
        histogram.add(sum, bucket, share.column, amount);
      };
      const int64 weight = (int64)weights[turn];
      add(WEIGHT_SUM, weight);
      if (growth.min_rows_leaf > 1) add(ROWS_SUM, weight > 0);
      if (ONE_CHANNEL) {
        add(first_channel(growth), (int64)totals[turn]);
      } else if (targets.n_classes) {
        add(first_channel(growth) + channel_of(labels[turn]), weight);
      } else {
#pragma unroll 1
        for (int channel = 0; channel < targets.width - 1; ++channel) {
          add(first_channel(growth) + channel,
              (int64)amount_of(targets, tree, drawn[turn], 1 + channel));
        }
      }
    }
  }
}
