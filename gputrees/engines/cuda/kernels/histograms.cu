// Fills stored histograms. FILL_PITCH is the number of columns for which a block has room: a power
// of two, and 32 unless the card has little shared memory or the buckets have many sums.
#include "frontier.cuh"
#include "stored.cuh"

// Calls `work(tile, slot, first, width, share, column)` for each of this block's pieces of work:
// one tile, and `width` of the stored features from `first` on. There are `n_runs` of those.
template <class Work>
__device__ __forceinline__ void for_each_piece(const Table& table, const Growth& growth,
                                               const Frontier& frontier, int n_runs, Work work) {
  const int64 n_pieces = (int64)length_of(frontier, FILL_TILES) * n_runs;
  for (int64 piece = blockIdx.x; piece < n_pieces; piece += gridDim.x) {
    const int number = (int)(piece / n_runs);
    const Tile tile(growth, frontier, list_of(frontier, FILL_TILES)[number]);
    if (tile.node[TEST] == PURE) continue;
    const int first = (int)(piece - (int64)number * n_runs) * growth.fill_width;
    const int width = lesser(growth.fill_width, growth.n_stored - first);
    const Share share(FILL_PITCH, width, FILL_PITCH / (unsigned)width);
    int feature = first + share.feature;
    if (!growth.subtracts) feature = FeatureOrder(growth, tile.node[SEED]).at(feature);
    const Column column = column_of(table, growth, (int)tile.node[TREE], feature);
    work(tile, note_at(frontier, tile.index).slot, first, width, share, column);
  }
}

// One block owns one tile and a run of features, and widens their ranges in the node's slot.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS)
    find_ranges(Table table, Growth growth, Frontier frontier, int n_runs) {
  __shared__ Range ranges[WARP];
  const auto work = [&](const Tile& tile, int slot, int first, int width, const Share& share,
                        const Column& column) {
    if (threadIdx.x < width) ranges[threadIdx.x] = {};
    __syncthreads();
    if (share.is_active)
      widen(&ranges[share.feature], table, column, share, draws_from(growth, tile.start),
            tile.size);
    __syncthreads();
    if (threadIdx.x < width) {
      Range* stored = stored_ranges(growth, slot) + first + threadIdx.x;
      atomicMax(&stored->falling, ranges[threadIdx.x].falling);
      atomicMax(&stored->rising, ranges[threadIdx.x].rising);
    }
  };
  if (IS_RANDOM) for_each_piece(table, growth, frontier, n_runs, work);
}

// Reads the first `count` of four bytes at any address. Only words that hold one of them are read.
__device__ __forceinline__ unsigned four_bytes(const uint8* first, unsigned count) {
  const unsigned n_before = (unsigned)(uint64)first % 4;
  const unsigned* words = (const unsigned*)(first - n_before);
  return __byte_perm(words[0], n_before + count > 4 ? words[1] : 0, 0x3210 + 0x1111 * n_before);
}

constexpr bool TAKES_FOURS = IS_BOOSTING && !IS_RANDOM && FILL_PITCH >= 4;

// Fills `width` neighbouring features from `first` on, with no copies. A thread takes four of them,
// and loads a row once for all four. Each of a warp's rows starts at another of the four, so that
// with 32 columns no two lanes meet in a bank. Spare columns are filled too, but never read.
template <class BucketAt>
__device__ __forceinline__ void add_rows_by_fours(const Table& table, const Amounts& amounts,
                                                  const Draw* draws, unsigned size, int first,
                                                  int width, BucketAt bucket_at) {
  constexpr int N_LANES = TAKES_FOURS ? FILL_PITCH / 4 : 1;  // for each row
  const int own_first = threadIdx.x % N_LANES * 4;
  const int feature = first + lesser(own_first, width - 1);
  const unsigned count = pinned(lesser(greater(width - own_first, 1), 4));
  const unsigned stride = pinned(blockDim.x / N_LANES);
  unsigned at = threadIdx.x / N_LANES, picks[4], columns[4];
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    picks[turn] = pinned(0x4440 + (at + turn) % 4);  // one byte, and zeros above it
    columns[turn] = pinned(own_first + (at + turn) % 4);
  }
  // Each draw is loaded a turn early, to overlap the waits.
  const Draw* ahead = draws + at;
  int next_row = at < size ? ahead->row : 0;
#pragma unroll 1
  while (at < size) {
    const Draw draw{next_row, 1};
    ahead += stride;
    if ((at += stride) < size) next_row = ahead->row;
    const unsigned bins = four_bytes(bins_of_row(table, draw.row) + feature, count);
    const Sums sums = amounts.of(draw).sums;
#pragma unroll
    for (int turn = 0; turn < 4; ++turn)
      bucket_at(__byte_perm(bins, 0, picks[turn]), columns[turn]).add(sums, false);
  }
}

// One block owns one tile and a run of features. It sums them in shared memory, and adds the result
// to the node's slot.
//
// The words are (bucket, word, column). With 32 columns each lane has a bank to itself. With fewer,
// a bucket takes an odd number of words, so that the banks that the lanes meet in differ by bucket.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS, 1)
    fill_histograms(Table table, Targets targets, Growth growth, Frontier frontier, int n_runs) {
  extern __shared__ __align__(16) unsigned words[];
  const unsigned line = (words_in_bucket(channels_of(targets)) | (FILL_PITCH < WARP)) * FILL_PITCH;
  const unsigned missing_bucket = growth.n_buckets - 1;
  const auto bucket_at = [&](unsigned bin, unsigned column) {
    const unsigned offset = pinned(lesser(bin, missing_bucket) * (4 * line) + 4 * column);
    return Bucket{bytes_after(words, offset), FILL_PITCH};
  };
  const auto work = [&](const Tile& tile, int slot, int first, int width, const Share& share,
                        const Column& column) {
    clear(words, growth.n_buckets * line);
    __syncthreads();
    const Amounts amounts(targets, (int)tile.node[TREE]);
    const Draw* draws = draws_from(growth, tile.start);
    if (TAKES_FOURS && growth.subtracts && !growth.n_levels && 2 * width > FILL_PITCH) {
      add_rows_by_fours(table, amounts, draws, tile.size, first, width, bucket_at);
    } else if (share.is_active) {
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
#pragma unroll 1
    for (unsigned task = threadIdx.x; task < stored.n_indices() * FILL_PITCH; task += blockDim.x) {
      const int feature = task / 4 % FILL_PITCH, index = task / 4 / FILL_PITCH * 4 + task % 4;
      const int bucket = stored.bucket_at(index);
      if (feature >= width || bucket >= growth.n_buckets) continue;
      unsigned* copies = words + (bucket * line + feature);
      int64* sums = stored.at(first + feature, index);
      for_each_field(channels_of(targets), [&](auto field) {
        auto sum = Bucket{copies, FILL_PITCH}.get(field);
#pragma unroll 1
        for (int copy = width; copy + width <= FILL_PITCH; copy += width)
          sum += Bucket{copies + copy, FILL_PITCH}.get(field);
        if (sum) atomic_add(sums + field.number * stored.n_indices(), sum);
      });
    }
    __syncthreads();  // The next piece clears the words.
  };
  for_each_piece(table, growth, frontier, n_runs, work);
}
