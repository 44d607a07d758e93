// Moves the rows of large nodes to their sides, keeping their order.
//
// Take the tiles `abc` and `def` of one node, with b, d and f going left. `split_tiles` writes each
// to the spare draws, left rows from its front and right rows from its back: `bca` and `dfe`.
// `move_tiles` then knows every tile's count, and copies them back as `bdf` and `ace`.
#include "frontier.cuh"
#include "rows.cuh"

constexpr int AT_ONCE = 4;  // rows for each thread, to overlap the waits for memory

// A node's split, and the nearest codes to its cut that one thread has seen on either side.
struct Splitter {
  Column column;
  int64 threshold;
  int cut, next_cut;
  bool by_bin, missing_left;
  int low = -MISSING_CODE, high = MISSING_CODE;

  // A bin or a code. Bins come from one column, so ascending rows share sectors.
  __device__ __forceinline__ int read(const Table& table, int row) const {
    if (!by_bin) return column.code(table, row);
    if (column.places) return column.category_bin(table, row);
    return table.bins[(int64)column.feature * table.n_rows + row];
  }

  __device__ __forceinline__ bool goes_left(const Table& table, int search, int row, int value) {
    if (value == (by_bin ? MISSING_BIN : MISSING_CODE)) return missing_left;
    if (search == RANDOM) return column.key(table, value) <= threshold;
    const bool is_below = value <= cut;
    // Only the bins next to the cut can hold the codes next to it.
    if (search != BINS_ONLY && (!by_bin || (cut <= value && value <= next_cut))) {
      const int code = by_bin ? column.code(table, row) : value;
      if (is_below) low = greater(low, code);
      if (!is_below) high = lesser(high, code);
    }
    return is_below;
  }
};

// One block owns one tile. In each turn one warp owns AT_ONCE consecutive runs of 32 rows.
extern "C" __global__ void split_tiles(Table table, Growth growth, Frontier frontier) {
  for (int number = blockIdx.x; number < length_of(frontier, TILES); number += gridDim.x) {
    const Tile tile(growth, frontier, number);
    const int test = (int)tile.node[TEST];
    if (test < 0) continue;
    Note& note = note_at(frontier, tile.index);
    Splitter splitter{column_of(table, growth, (int)tile.node[TREE], test / 2),
                      tile.node[THRESHOLD],
                      note.cut,
                      note.next_cut,
                      note.by_bin,
                      test % 2 == 0};
    const int64* draws = growth.draws + tile.start;
    int64* spare = growth.spare_draws + tile.start;

    int n_left = 0;
    for (int first = 0; first < tile.size; first += AT_ONCE * blockDim.x) {
      const int own_first = first + warp_number() * AT_ONCE * WARP + lane_number();
      int64 drawn[AT_ONCE];
      int values[AT_ONCE], in_warp = 0;
      unsigned lefts[AT_ONCE];
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run)
        drawn[run] = draws[lesser(own_first + run * WARP, tile.size - 1)];
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run)
        values[run] = splitter.read(table, row_of(drawn[run]));
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run) {
        const bool has_row = own_first + run * WARP < tile.size;
        lefts[run] = __ballot_sync(
            ALL_LANES,
            has_row && splitter.goes_left(table, growth.search, row_of(drawn[run]), values[run]));
        in_warp += __popc(lefts[run]);
      }
      int in_block;
      int before_run = n_left + sum_of_earlier_warps(in_warp, in_block);
      n_left += in_block;
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run) {
        const int at = own_first + run * WARP,
                  before = before_run + __popc(lefts[run] & lanes_before());
        if (at < tile.size)
          spare[lefts[run] >> lane_number() & 1 ? before : tile.size - 1 - (at - before)] =
              drawn[run];
        before_run += __popc(lefts[run]);
      }
    }

    if (growth.search == EXACT || growth.search == BINNED) {
      const int low = warp_reduce(splitter.low, Greatest{}),
                high = warp_reduce(splitter.high, Least{});
      if (lane_number() == 0 && low != -MISSING_CODE) atomicMax(&note.low, low);
      if (lane_number() == 0 && high != MISSING_CODE) atomicMin(&note.high, high);
    }
    if (threadIdx.x == 0) {
      list_of(frontier, TILE_LEFTS)[number] = n_left;
      atomicAdd(&note.n_left, n_left);
    }
  }
}

__device__ __forceinline__ void copy_sides(const int64* __restrict__ spare, int size, int n_left,
                                           int64* __restrict__ lefts, int64* __restrict__ rights) {
#pragma unroll 4
  for (int at = threadIdx.x; at < size; at += blockDim.x)
    *(at < n_left ? lefts + at : rights + (size - 1 - at)) = spare[at];
}

// One block owns one tile.
extern "C" __global__ void move_tiles(Growth growth, Frontier frontier) {
  const int* tile_lefts = list_of(frontier, TILE_LEFTS);
  for (int number = blockIdx.x; number < length_of(frontier, TILES); number += gridDim.x) {
    const Tile tile(growth, frontier, number);
    if (tile.node[TEST] < 0) continue;
    int lefts_before = 0;
    if (number > tile.first_tile) {
      for (int earlier = tile.first_tile + threadIdx.x; earlier < number; earlier += blockDim.x)
        lefts_before += tile_lefts[earlier];
      lefts_before = block_reduce(lefts_before, Add{});
    }
    int64* draws = growth.draws + tile.node[START];
    copy_sides(growth.spare_draws + tile.start, tile.size, tile_lefts[number], draws + lefts_before,
               draws + note_at(frontier, tile.index).n_left + (tile.n_before - lefts_before));
  }
}
