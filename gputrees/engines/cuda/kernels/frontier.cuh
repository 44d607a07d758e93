// A frontier's records, and the lists by which kernels find their work.
#include "arguments.cuh"

// A note holds what the kernels tell each other about a node.
struct __align__(16) Note {
  int64 left_weight, left_total;
  int n_left;
  int cut, next_cut;  // as in the array engine's `Splits`
  int low, high;      // the highest code on the left, and the lowest on the right
  int first_tile;
  int slot;        // its stored histogram, or -1
  bool subtracts;  // the slot holds its parent's histogram, until its sibling's is taken away
  bool by_bin;
  bool looks_pure;  // the first rows of this large node share one target
};
static_assert(sizeof(Note) == NOTE_WORDS * sizeof(int64), "See layout.py.");

__device__ __forceinline__ int64* node_at(const Frontier& frontier, int index) {
  return frontier.nodes + (int64)index * N_NODE_FIELDS;
}
__device__ __forceinline__ Note& note_at(const Frontier& frontier, int index) {
  return ((Note*)frontier.notes)[index];
}
__device__ __forceinline__ int* list_of(const Frontier& frontier, int list) {
  return frontier.lists + list * frontier.list_size;
}
__device__ __forceinline__ int length_of(const Frontier& frontier, int list) {
  return (int)frontier.counters[list];
}

// Returns the number of the counter of the splits in a node's chunk.
__device__ __forceinline__ int split_counter(const Frontier& frontier, int index) {
  return CHUNK_SPLITS + index / frontier.chunk_nodes;
}

// Takes the next number from a counter, or none from counter -1. All lanes call it together, and
// those that name one counter share one atomic.
__device__ __forceinline__ int take_number(const Frontier& frontier, int counter) {
  const unsigned peers = __match_any_sync(ALL_LANES, counter);
  const int leader = __ffs(peers) - 1;
  int first = 0;
  if (counter >= 0 && lane_number() == leader) {
    first = (int)atomicAdd((uint64*)frontier.counters + counter, (uint64)__popc(peers));
  }
  return __shfl_sync(ALL_LANES, first, leader) + __popc(peers & lanes_before());
}

// Takes `count` consecutive numbers from a counter. All lanes call it together, for one counter.
__device__ __forceinline__ int take_numbers(const Frontier& frontier, int counter, int count) {
  if (!__any_sync(ALL_LANES, count > 0)) return 0;
  const int running = warp_running_sum(count);
  int first = 0;
  if (lane_number() == WARP - 1)
    first = (int)atomicAdd((uint64*)frontier.counters + counter, (uint64)running);
  return __shfl_sync(ALL_LANES, first, WARP - 1) + running - count;
}

// A tile is up to `tile_rows` consecutive rows of a large node. With a `count` over 1, this spans
// up to that many tiles, as far as the end of the node.
struct Tile {
  int index;  // of the node
  int64* node;
  int first_tile;
  int n_before;  // rows of the node
  int start, size;

  __device__ __forceinline__ Tile(const Growth& growth, const Frontier& frontier, int tile,
                                  int count = 1) {
    index = list_of(frontier, TILES)[tile];
    node = node_at(frontier, index);
    first_tile = note_at(frontier, index).first_tile;
    n_before = (tile - first_tile) * growth.tile_rows;
    start = (int)node[START] + n_before;
    size = (int)lesser(node[SIZE] - n_before, (int64)count * growth.tile_rows);
  }
};

// Makes a node a split. Its rows are still to be moved.
__device__ __forceinline__ void record_split(const Frontier& frontier, int index, int feature,
                                             bool missing_left, int64 left_weight,
                                             int64 left_total) {
  node_at(frontier, index)[TEST] = 2 * feature + !missing_left;
  Note& note = note_at(frontier, index);
  note.left_weight = left_weight;
  note.left_total = left_total;
  note.n_left = 0;
  note.low = -MISSING_CODE;
  note.high = MISSING_CODE;
}
