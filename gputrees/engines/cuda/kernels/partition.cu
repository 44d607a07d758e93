// Moves the rows of medium and large nodes to their sides, keeping their order.
//
// Take the tiles `abc` and `def` of one node, with b, d and f going left. `split_tiles` writes each
// to the spare draws, left rows from its front and right rows from its back: `bca` and `dfe`.
// `move_tiles` then knows every tile's count, and copies them back as `bdf` and `ace`. Only the
// first tile's left rows, here b, skip that journey: their place is known from the start.
#include "frontier.cuh"
#include "rows.cuh"

constexpr int AT_ONCE = 4;  // rows for each thread, to overlap the waits for memory

// Sends rows to the sides of a node's split, and keeps the nearest codes to the cut that one thread
// has seen on either side.
struct Splitter {
  Column column;
  const uint8* bins;  // null unless the cut is a bin, and the column's bins are stored
  int64 threshold;
  int cut, next_cut;
  bool by_bin, missing_left;
  int low = -MISSING_CODE, high = MISSING_CODE;

  __device__ __forceinline__ Splitter(const Table& table, const Growth& growth, const int64* node,
                                      const Note& note)
      : column(column_of(table, growth, (int)node[TREE], (int)node[TEST] >> 1)),
        bins(note.by_bin && !column.places ? table.bins + (int64)column.feature * table.n_rows
                                           : nullptr),
        threshold(node[THRESHOLD]),
        cut(note.cut),
        next_cut(note.next_cut),
        by_bin(note.by_bin),
        missing_left(!(node[TEST] & 1)) {}

  // Tells for each of some rows whether it goes left.
  template <int count>
  __device__ __forceinline__ void send(const Table& table, int search, const Draw (&draws)[count],
                                       bool (&go_left)[count]) {
    if (!bins) {
#pragma unroll
      for (int turn = 0; turn < count; ++turn)
        go_left[turn] = send_by_code(table, search, column.code(table, draws[turn].row));
      return;
    }
    // Bins come from one column, so ascending rows share sectors.
    int found[count];
#pragma unroll
    for (int turn = 0; turn < count; ++turn) found[turn] = bins[draws[turn].row];
#pragma unroll
    for (int turn = 0; turn < count; ++turn) {
      const int bin = found[turn];
      go_left[turn] = bin <= cut || (bin == MISSING_BIN && missing_left);
    }
    if (search == BINS_ONLY) return;
#pragma unroll
    for (int turn = 0; turn < count; ++turn) {
      // Only the bins next to the cut can hold the codes next to it.
      if (cut <= found[turn] && found[turn] <= lesser(next_cut, MISSING_BIN - 1))
        see(column.stored_code(table, draws[turn].row), go_left[turn]);
    }
  }

  __device__ __forceinline__ bool send_by_code(const Table& table, int search, int code) {
    if (code == MISSING_CODE) return missing_left;
    if (search == RANDOM) return column.key(table, code) <= threshold;
    const bool is_below = (by_bin ? code >> 8 : code) <= cut;
    see(code, is_below);
    return is_below;
  }

  __device__ __forceinline__ void see(int code, bool is_below) {
    if (is_below) low = greater(low, code);
    if (!is_below) high = lesser(high, code);
  }

  // Gives the node what this warp has seen.
  __device__ __forceinline__ void report(int search, Note& note) const {
    if (search != EXACT && search != BINNED) return;
    const int highest = warp_reduce(low, Greatest{}), lowest = warp_reduce(high, Least{});
    if (lane_number() == 0 && highest != -MISSING_CODE) atomicMax(&note.low, highest);
    if (lane_number() == 0 && lowest != MISSING_CODE) atomicMin(&note.high, lowest);
  }
};

// One warp owns one medium node. Left rows move up at once, and right rows wait in shared memory.
extern "C" __global__ void split_medium(Table table, Growth growth, Frontier frontier) {
  extern __shared__ Draw waiting[];
  Draw* rights = waiting + warp_number() * growth.medium_rows;
  for (int entry = (int)(thread_in_grid() / WARP); entry < length_of(frontier, MEDIUM_NODES);
       entry += (int)(threads_in_grid() / WARP)) {
    const int index = list_of(frontier, MEDIUM_NODES)[entry];
    const int64* node = node_at(frontier, index);
    if (node[TEST] < 0) continue;
    Note& note = note_at(frontier, index);
    Splitter splitter(table, growth, node, note);
    Draw* draws = draws_from(growth, node[START]);
    const int size = (int)node[SIZE];
    int n_left = 0;
    for (int first = 0; first < size; first += WARP) {
      const int at = first + lane_number();
      const Draw drawn[] = {draws[lesser(at, size - 1)]};
      bool go_left[1];
      splitter.send(table, growth.search, drawn, go_left);
      const unsigned lefts = __ballot_sync(ALL_LANES, go_left[0] && at < size);
      const int before = n_left + __popc(lefts & lanes_before());
      __syncwarp();  // These rows are read, and so are the last node's right rows.
      if (at < size && go_left[0]) draws[before] = drawn[0];
      if (at < size && !go_left[0]) rights[at - before] = drawn[0];
      n_left += __popc(lefts);
    }
    __syncwarp();  // The right rows are all waiting.
#pragma unroll 1
    for (int at = lane_number(); at < size - n_left; at += WARP) draws[n_left + at] = rights[at];
    splitter.report(growth.search, note);
    if (lane_number() == 0) note.n_left = n_left;
  }
}

// One block owns one tile. In each turn one warp owns AT_ONCE consecutive runs of 32 rows.
extern "C" __global__ void split_tiles(Table table, Growth growth, Frontier frontier) {
  for (int number = blockIdx.x; number < length_of(frontier, TILES); number += gridDim.x) {
    const Tile tile(growth, frontier, number);
    if (tile.node[TEST] < 0) continue;
    Note& note = note_at(frontier, tile.index);
    Splitter splitter(table, growth, tile.node, note);
    Draw* draws = draws_from(growth, tile.start);
    Draw* spare = (Draw*)growth.spare_draws + tile.start;
    Draw* left_rows = tile.n_before ? spare : draws;

    int n_left = 0;
    for (int first = 0; first < tile.size; first += AT_ONCE * blockDim.x) {
      const int own_first = first + warp_number() * AT_ONCE * WARP + lane_number();
      Draw drawn[AT_ONCE];
      bool go_left[AT_ONCE];
      int in_warp = 0;
      unsigned lefts[AT_ONCE];
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run)
        drawn[run] = draws[lesser(own_first + run * WARP, tile.size - 1)];
      splitter.send(table, growth.search, drawn, go_left);
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run) {
        lefts[run] = __ballot_sync(ALL_LANES, go_left[run] && own_first + run * WARP < tile.size);
        in_warp += __popc(lefts[run]);
      }
      int in_block;  // The sum has a barrier, so no row is overwritten before it is read.
      int before_run = n_left + sum_of_earlier_warps(in_warp, in_block);
      n_left += in_block;
#pragma unroll
      for (int run = 0; run < AT_ONCE; ++run) {
        const int at = own_first + run * WARP,
                  before = before_run + __popc(lefts[run] & lanes_before());
        Draw* side = go_left[run] ? left_rows : spare;
        if (at < tile.size)
          side[go_left[run] ? before : tile.size - 1 - (at - before)] = drawn[run];
        before_run += __popc(lefts[run]);
      }
    }

    splitter.report(growth.search, note);
    if (threadIdx.x == 0) {
      list_of(frontier, TILE_LEFTS)[number] = n_left;
      atomicAdd(&note.n_left, n_left);
    }
  }
}

__device__ __forceinline__ void copy_sides(const int64* __restrict__ spare, int first, int size,
                                           int n_left, int64* __restrict__ lefts,
                                           int64* __restrict__ rights) {
#pragma unroll 4
  for (int at = first + threadIdx.x; at < size; at += blockDim.x)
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
    const int n_left = tile_lefts[number];
    copy_sides(growth.spare_draws + tile.start, tile.n_before ? 0 : n_left, tile.size, n_left,
               draws + lefts_before,
               draws + note_at(frontier, tile.index).n_left + (tile.n_before - lefts_before));
  }
}
