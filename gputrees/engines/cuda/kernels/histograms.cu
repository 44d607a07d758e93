// Fills stored histograms. FILL_PITCH is the number of columns for which a block has room: a power
// of two, and 32 unless the card has little shared memory or the buckets have many sums.
#include "frontier.cuh"
#include "stored.cuh"

// A piece is some consecutive tiles of a node, and `width` stored features from `first` on.
struct Piece {
  Tile tile;
  int slot, first, width;

  // Tells what this thread owns, where each takes one feature.
  __device__ __forceinline__ Share share() const {
    return Share(FILL_PITCH, width, FILL_PITCH / (unsigned)width);
  }

  __device__ __forceinline__ Column column(const Table& table, const Growth& growth,
                                           const Share& share) const {
    int feature = first + share.feature;
    if (!growth.subtracts) feature = FeatureOrder(growth, tile.node[SEED]).at(feature);
    return column_of(table, growth, (int)tile.node[TREE], feature);
  }
};

// A block owns one of `n_runs` runs of the stored features, and one of `n_shares` shares of the
// listed tiles. It calls `work(piece)` once for all its tiles of a node, so that it seldom has to
// write to global memory.
template <class Work>
__device__ __forceinline__ void for_each_piece(const Growth& growth, const Frontier& frontier,
                                               unsigned n_runs, unsigned n_shares, Work work) {
  const unsigned n_tiles = length_of(frontier, FILL_TILES), share = blockIdx.x / n_runs;
  const unsigned in_share = (n_tiles + n_shares - 1) / n_shares;
  const int first = (blockIdx.x - share * n_runs) * growth.fill_width;
  const int width = lesser(growth.fill_width, growth.n_stored - first);
  const unsigned stop = lesser((share + 1) * in_share, n_tiles);
  for (unsigned number = share * in_share; number < stop;) {
    const Tile tile(growth, frontier, list_of(frontier, FILL_TILES)[number], stop - number);
    if (tile.node[TEST] != PURE)
      work(Piece{tile, note_at(frontier, tile.index).slot, first, width});
    number += (tile.size - 1u) / growth.tile_rows + 1;
  }
}

// One block owns some tiles and a run of features, and widens their ranges in each node's slot.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS)
    find_ranges(Table table, Growth growth, Frontier frontier, int n_runs, int n_shares) {
  __shared__ Range ranges[WARP];
  const auto work = [&](const Piece& piece) {
    const auto& [tile, slot, first, width] = piece;
    const Share share = piece.share();
    if (threadIdx.x < width) ranges[threadIdx.x] = {};
    __syncthreads();
    if (share.is_active)
      widen(&ranges[share.feature], table, piece.column(table, growth, share), share,
            draws_from(growth, tile.start), tile.size);
    __syncthreads();
    if (threadIdx.x < width) {
      Range* stored = stored_ranges(growth, slot) + first + threadIdx.x;
      atomicMax(&stored->falling, ranges[threadIdx.x].falling);
      atomicMax(&stored->rising, ranges[threadIdx.x].rising);
    }
  };
  if (IS_RANDOM) for_each_piece(growth, frontier, n_runs, n_shares, work);
}

constexpr bool TAKES_FOURS = IS_BOOSTING && !IS_RANDOM && FILL_PITCH >= 4;

// Fills `width` neighbouring features from `first` on, where `first` and the length of a row are
// multiples of 4. A thread takes four features, and loads a row once for all four.
//
// Each copy of the features has `span` columns, a power of two. The rows of a warp take the copies
// four at a time, and each of those four starts at another of a thread's features. So with 32
// columns no two lanes meet in a bank. Spare columns are filled too, but never read.
template <class BucketAt>
__device__ __forceinline__ void add_rows_by_fours(const Table& table, const Amounts& amounts,
                                                  const Draw* draws, unsigned size, int first,
                                                  int width, unsigned span, BucketAt bucket_at) {
  const int shift = __ffs(span) - 3;  // A row takes 2^shift lanes.
  const unsigned own_first = threadIdx.x * 4 & (span - 1), stride = pinned(blockDim.x >> shift);
  const uint8* own_bins = table.bins_by_row + first + lesser<unsigned>(own_first, (width - 1) & -4);
  unsigned at = threadIdx.x >> shift, picks[4], columns[4];
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    picks[turn] = pinned(0x4440 + (at + turn) % 4);  // one byte, and zeros above it
    columns[turn] = pinned(at / 4 * span % FILL_PITCH + own_first + (at + turn) % 4);
  }
  // Each draw is loaded a turn early, to overlap the waits.
  const Draw* ahead = draws + at;
  int next_row = at < size ? ahead->row : 0;
#pragma unroll 1
  while (at < size) {
    const Draw draw{next_row, 1};
    ahead += stride;
    if ((at += stride) < size) next_row = ahead->row;
    const unsigned bins = *(const unsigned*)(own_bins + row_offset(table, draw.row));
    const Sums sums = amounts.of(draw).sums;
#pragma unroll
    for (int turn = 0; turn < 4; ++turn)
      bucket_at(__byte_perm(bins, 0, picks[turn]), columns[turn]).add(sums, false);
  }
}

// One block owns some tiles and a run of features. It sums those of each node in shared memory, and
// adds the result to the node's slot, which needs no atomics if it has all the node's rows.
//
// The words are (bucket, word, column). With 32 columns each lane has a bank to itself. With fewer,
// a bucket takes an odd number of words, so that the banks that the lanes meet in differ by bucket.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS, 1)
    fill_histograms(Table table, Targets targets, Growth growth, Frontier frontier, int n_runs,
                    int n_shares) {
  extern __shared__ __align__(16) unsigned words[];
  const unsigned line = (words_in_bucket(channels_of(targets)) | (FILL_PITCH < WARP)) * FILL_PITCH;
  const unsigned missing_bucket = growth.n_buckets - 1;
  const auto bucket_at = [&](unsigned bin, unsigned column) {
    const unsigned offset = pinned(lesser(bin, missing_bucket) * (4 * line) + 4 * column);
    return Bucket{bytes_after(words, offset), FILL_PITCH};
  };
  const auto work = [&](const Piece& piece) {
    const auto& [tile, slot, first, width] = piece;
    clear(words, growth.n_buckets * line);
    __syncthreads();
    const Amounts amounts(targets, (int)tile.node[TREE]);
    const Draw* draws = draws_from(growth, tile.start);
    // The span is the least power of two, from 4 up, that holds the features.
    const unsigned span_bits = 32 - __clz((width - 1) | 3), span = 1u << span_bits;
    const bool by_fours =
        TAKES_FOURS && growth.subtracts && !growth.n_levels && table.row_bytes % 4 == 0;
    if (by_fours) {
      add_rows_by_fours(table, amounts, draws, tile.size, first, width, span, bucket_at);
    } else if (const Share share = piece.share(); share.is_active) {
      const Column column = piece.column(table, growth, share);
      int64 threshold = 0;
      if (IS_RANDOM) {
        const Range range = stored_ranges(growth, slot)[first + share.feature];
        threshold = column.draw_threshold(table, tile.node[SEED], range.lowest(), range.highest());
      }
      add_rows(
          table, growth, amounts, column, threshold, share, draws, tile.size,
          [&](unsigned bin) { return bucket_at(bin, share.column); },
          [](int channel) { return channel; });
    }
    __syncthreads();  // The tile is summed.

    // Four lanes take one sector of the slot, and the next four the same of the next feature.
    const Stored stored(targets, growth, slot);
    const bool is_alone = tile.size == tile.node[SIZE];
    const int copy_stride = by_fours ? span : width;
#pragma unroll 1
    for (unsigned task = threadIdx.x; task < stored.n_indices() << span_bits; task += blockDim.x) {
      const int feature = task / 4 & (span - 1), index = (task >> span_bits & ~3u) + task % 4;
      const int bucket = stored.bucket_at(index);
      if (feature >= width || bucket >= growth.n_buckets) continue;
      unsigned* copies = words + (bucket * line + feature);
      int64* sums = stored.at(first + feature, index);
      for_each_field(channels_of(targets), [&](auto field) {
        auto sum = Bucket{copies, FILL_PITCH}.get(field);
#pragma unroll 1
        for (int copy = copy_stride; copy + copy_stride <= FILL_PITCH; copy += copy_stride)
          sum += Bucket{copies + copy, FILL_PITCH}.get(field);
        if (is_alone) sums[field.number * stored.n_indices()] = sum;
        if (!is_alone && sum) atomic_add(sums + field.number * stored.n_indices(), sum);
      });
    }
    __syncthreads();  // The next piece clears the words.
  };
  for_each_piece(growth, frontier, n_runs, n_shares, work);
}
