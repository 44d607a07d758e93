// Puts rows into the buckets of a block's histogram: by bin, or by a drawn threshold.
#include "sums.cuh"

// A field is one of a bucket's sums: its weight, its rows if they matter, or a channel.
template <class T>
struct Field {
  int number;  // in that order
  int word;    // a wide sum takes two
};
constexpr int FIRST_CHANNEL = 1 + COUNTS_ROWS;
// Narrow totals are mostly those of two classes, where a row's total is its weight or zero. So the
// first field holds the weight less the total, and such a row adds to only one of the two.
constexpr bool HOLDS_REST = ONE_CHANNEL && !WIDE_TOTALS;

__device__ __forceinline__ Field<Weight> weight_field() { return {0, 0}; }
__device__ __forceinline__ Field<int> rows_field() { return {1, 1 + WIDE_WEIGHTS}; }
__device__ __forceinline__ Field<Total> channel_field(int channel) {
  return {FIRST_CHANNEL + channel, FIRST_CHANNEL + WIDE_WEIGHTS + channel * (1 + WIDE_TOTALS)};
}
__device__ __forceinline__ int words_in_bucket(int n_channels) {
  return channel_field(n_channels).word;
}

template <class Visit>
__device__ __forceinline__ void for_each_field(int n_channels, Visit visit) {
  visit(weight_field());
  if (COUNTS_ROWS) visit(rows_field());
#pragma unroll 1
  for (int channel = 0; channel < n_channels; ++channel) visit(channel_field(channel));
}

// A bucket's words lie `stride` apart. Shared memory has only 32-bit atomics.
struct Bucket {
  unsigned* words;
  int stride;

  template <class T>
  __device__ __forceinline__ void add(Field<T> field, T amount, bool skips_zero = true) const {
    unsigned* low = words + field.word * stride;
    if (sizeof(T) == 4) atomicAdd(low, (unsigned)amount);
    if (sizeof(T) == 8) add_in_halves(low, low + stride, amount, skips_zero);
  }

  template <class T>
  __device__ __forceinline__ T get(Field<T> field) const {
    const unsigned* low = words + field.word * stride;
    return sizeof(T) == 4 ? (T)*low : (T)join_halves(*low, low[stride]);
  }

  template <class T>
  __device__ __forceinline__ void set(Field<T> field, T value) const {
    unsigned* low = words + field.word * stride;
    *low = (unsigned)value;
    if (sizeof(T) == 8) low[stride] = (unsigned)((int64)value >> 32);
  }

  __device__ __forceinline__ void add(const Sums& sums, bool skips_zero = true) const {
    if (COUNTS_ROWS) add(rows_field(), sums.n_rows);
    if (HOLDS_REST) {
      const Weight rest = sums.weight - (Weight)sums.total;
      atomicAdd(words + (sums.total ? channel_field(0).word * stride : 0),
                (unsigned)(sums.total ? sums.total : rest));
      if (sums.total && rest) add(weight_field(), rest);
    } else {
      add(weight_field(), sums.weight, skips_zero);
      if (ONE_CHANNEL) add(channel_field(0), sums.total, skips_zero);
    }
  }

  __device__ __forceinline__ Sums sums() const {
    const Total total = ONE_CHANNEL ? get(channel_field(0)) : 0;
    return {get(weight_field()) + (HOLDS_REST ? (Weight)total : 0), total,
            COUNTS_ROWS ? get(rows_field()) : 0};
  }
};

// The block clears some words, and up to three more.
__device__ __forceinline__ void clear(unsigned* words, int n_words) {
  struct __align__(16) Four {
    unsigned words[4];
  };
  const unsigned stride = pinned(blockDim.x * 16), n_bytes = pinned(n_words * 4);
#pragma unroll 1
  for (unsigned at = threadIdx.x * 16; at < n_bytes; at += stride)
    *bytes_after((Four*)words, at) = {};
}

// A share is what one thread owns while a block fills: one column, and every `stride`-th row from
// `first`. Neighbouring lanes take neighbouring features of one row, whose bins share a sector.
struct Share {
  int column;
  int feature;  // among the block's
  unsigned first, stride;
  bool is_active;

  // Each of `width` features takes `n_copies` of the `pitch` columns.
  __device__ __forceinline__ Share(unsigned pitch, unsigned width, unsigned n_copies) {
    const unsigned n_turns = blockDim.x / pitch, turn = threadIdx.x / pitch;
    column = threadIdx.x - turn * pitch;
    const unsigned copy = pitch == width ? 0 : column / width;
    feature = column - copy * width;
    first = pinned(turn * n_copies + copy);
    stride = pinned(n_turns * n_copies);
    is_active = column < width * n_copies && turn < n_turns;
  }
};

// Holds the lowest and highest code among some rows, as two words that start at zero and only rise.
struct Range {
  unsigned falling, rising;

  __device__ __forceinline__ int lowest() const { return (int)(MISSING_CODE - falling); }
  __device__ __forceinline__ int highest() const { return (int)(rising - MISSING_CODE); }
};

// Widens `range` by this thread's share of the draws.
__device__ __forceinline__ void widen(Range* range, const Table& table, const Column& column,
                                      const Share& share, const Draw* draws, unsigned size) {
  Range seen{};
#pragma unroll 4
  for (unsigned at = share.first; at < size; at += share.stride) {
    const int code = column.code(table, draws[at].row);
    seen.falling = greater(seen.falling, MISSING_CODE - (unsigned)code);
    if (code != MISSING_CODE) seen.rising = greater(seen.rising, (unsigned)code + MISSING_CODE);
  }
  if (!seen.falling) return;
  atomicMax(&range->falling, seen.falling);
  atomicMax(&range->rising, seen.rising);
}

// Adds `count` draws that lie `stride` apart. Each kind of load is made for all of them before the
// next, to overlap the waits.
template <int count, class BinOf, class BucketOf, class ChannelOf>
__device__ __forceinline__ void add_draws(const Amounts& amounts, const Draw* draws,
                                          unsigned stride, BinOf bin_of, BucketOf bucket_of,
                                          ChannelOf channel_of) {
  Draw drawn[count];
  unsigned bins[count];
  Row rows[count];
#pragma unroll
  for (int turn = 0; turn < count; ++turn) drawn[turn] = draws[turn * stride];
#pragma unroll
  for (int turn = 0; turn < count; ++turn) bins[turn] = bin_of(drawn[turn].row);
#pragma unroll
  for (int turn = 0; turn < count; ++turn) rows[turn] = amounts.of(drawn[turn]);
#pragma unroll
  for (int turn = 0; turn < count; ++turn) {
    const Bucket bucket = bucket_of(bins[turn]);
    bucket.add(rows[turn].sums);
    amounts.spread(drawn[turn], rows[turn], [&](int channel, Total amount) {
      bucket.add(channel_field(channel_of(channel)), amount);
    });
  }
}

// Adds this thread's share of the draws to the buckets of its feature. With IS_RANDOM, the bins are
// the two sides of `threshold`. `channel_of` numbers the channels afresh.
template <class BucketOf, class ChannelOf>
__device__ __forceinline__ void add_rows(const Table& table, const Growth& growth,
                                         const Amounts& amounts, const Column& column,
                                         int64 threshold, const Share& share, const Draw* draws,
                                         unsigned size, BucketOf bucket_of, ChannelOf channel_of) {
  constexpr int AT_ONCE = ONE_CHANNEL ? 4 : 2;
  const auto add_all = [&](auto bin_of) {
    // All threads leave the first loop together, so that none waits while others take the second.
    const unsigned leap = AT_ONCE * share.stride;
    unsigned at = share.first;
#pragma unroll 1
    for (unsigned rest = size; rest >= leap; rest -= leap, at += leap)
      add_draws<AT_ONCE>(amounts, draws + at, share.stride, bin_of, bucket_of, channel_of);
#pragma unroll 1
    for (; at < size; at += share.stride)
      add_draws<1>(amounts, draws + at, 0, bin_of, bucket_of, channel_of);
  };
  if (IS_RANDOM) {
    add_all([&](int row) {
      const int code = column.code(table, row);
      return code == MISSING_CODE ? MISSING_BIN : column.key(table, code) > threshold;
    });
  } else if (growth.n_levels) {
    add_all([&](int row) {
      return column.places ? column.category_bin(table, row)
                           : bins_of_row(table, row)[column.feature];
    });
  } else {
    add_all([&](int row) { return bins_of_row(table, row)[column.feature]; });
  }
}
