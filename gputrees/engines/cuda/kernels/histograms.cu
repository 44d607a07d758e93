// Stored histograms, which many blocks fill: those of huge nodes, and those that boosting keeps
// for subtraction. The first hold a node's first group of features, and the second every feature.
#include "buckets.cuh"
#include "frontier.cuh"

// Calls `work(tile, slot, first, width, share, column)` for each of this block's pieces of work:
// one tile, and `width` of the stored features from `first` on.
template <class Work>
__device__ __forceinline__ void for_each_piece(const Table& table, const Growth& growth,
                                               const Frontier& frontier, Work work) {
  const int n_runs = (growth.n_stored + growth.fill_width - 1) / growth.fill_width;
  const int64 n_pieces = (int64)length_of(frontier, FILL_TILES) * n_runs;
  for (int64 piece = blockIdx.x; piece < n_pieces; piece += gridDim.x) {
    const Tile tile(growth, frontier, list_of(frontier, FILL_TILES)[piece / n_runs]);
    if (tile.node[TEST] == PURE) continue;
    const int first = (int)(piece % n_runs) * growth.fill_width;
    const int width = lesser(growth.fill_width, growth.n_stored - first);
    const Share share(growth.fill_pitch, width, growth.fill_pitch / width);
    int feature = first + share.feature;
    if (!growth.subtracts) feature = FeatureOrder(growth, tile.node[SEED]).at(feature);
    const Column column = column_of(table, growth, (int)tile.node[TREE], feature);
    work(tile, note_at(frontier, tile.index).slot, first, width, share, column);
  }
}

// One block owns one tile and a run of features, and widens their ranges in the node's slot.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS)
    find_ranges(Table table, Growth growth, Frontier frontier) {
  __shared__ Range ranges[WARP];
  for_each_piece(table, growth, frontier,
                 [&](const Tile& tile, int slot, int first, int width, const Share& share,
                     const Column& column) {
                   if (threadIdx.x < width) ranges[threadIdx.x] = {};
                   __syncthreads();
                   if (share.is_active)
                     widen(&ranges[share.feature], table, column, share, growth.draws + tile.start,
                           tile.size);
                   __syncthreads();
                   if (threadIdx.x < width) {
                     Range* stored = stored_ranges(growth, slot) + first + threadIdx.x;
                     atomicMax(&stored->falling, ranges[threadIdx.x].falling);
                     atomicMax(&stored->rising, ranges[threadIdx.x].rising);
                   }
                 });
}

// One block owns one tile and a run of features. It sums them in shared memory, where each lane
// has a column of its own if there is room for 32, and adds the result to the node's slot.
extern "C" __global__ void __launch_bounds__(MOST_FILL_THREADS)
    fill_histograms(Table table, Targets targets, Growth growth, Frontier frontier) {
  extern __shared__ unsigned words[];
  const Histogram histogram{words, growth.n_buckets, growth.fill_pitch, growth.is_narrow};
  const int n_sums = first_channel(growth) + channels_of(targets);
  for_each_piece(
      table, growth, frontier,
      [&](const Tile& tile, int slot, int first, int width, const Share& share,
          const Column& column) {
        for (int word = threadIdx.x; word < n_sums * histogram.sum_size(); word += blockDim.x)
          words[word] = 0;
        __syncthreads();
        if (share.is_active) {
          int64 threshold = 0;
          if (growth.search == RANDOM) {
            const Range range = stored_ranges(growth, slot)[first + share.feature];
            threshold =
                column.draw_threshold(table, tile.node[SEED], range.lowest(), range.highest());
          }
          add_rows(histogram, table, targets, growth, column, threshold, share, 0,
                   (int)tile.node[TREE], growth.draws + tile.start, tile.size,
                   [](int label) { return label; });
        }
        __syncthreads();

        const Share output(width, width, 1);
        int64* stored = stored_histogram(growth, slot) + (int64)(first + output.column) * n_sums;
        for (int bucket = output.first; output.is_active && bucket < growth.n_buckets;
             bucket += output.step) {
          for (int sum = 0; sum < n_sums; ++sum) {
            int64 total = 0;
            for (int copy = 0; copy + width <= histogram.pitch; copy += width)
              total += histogram.get(sum, bucket, copy + output.column);
            if (total) atomic_add(stored + (int64)bucket * growth.n_stored * n_sums + sum, total);
          }
        }
        __syncthreads();  // The next piece clears the words.
      });
}
