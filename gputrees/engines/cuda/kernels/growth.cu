// Makes the records of each frontier, and sorts its nodes by the kernel that suits their size.
#include "frontier.cuh"
#include "rows.cuh"

// Lists a node for the kernels that will search it. All lanes call this together; one with no node
// gives a size of 0. `slot` and `subtracts` matter only where every node has a stored histogram.
__device__ __forceinline__ void plan_node(const Targets& targets, const Growth& growth,
                                          const Frontier& frontier, int index, int start, int size,
                                          int slot, bool subtracts) {
  // A node too small to split may still hold the histogram that its sibling needs.
  bool is_open = size >= (growth.subtracts ? 1 : growth.least_rows);
  bool looks_pure = false;
  if (size && targets.n_labels) {
    // A few rows settle most nodes. Where more rows look pure, `find_mixed` reads on in a large
    // node, and `search_large` in a medium one.
    const Draw* draws = draws_from(growth, start);
    const int n_read = lesser(size, SMALL_NODE);
    int at = 1;
    while (at < n_read && !labels_differ(targets, draws[at], draws[0])) ++at;
    looks_pure = at == n_read && (n_read == size || is_open);
    if (looks_pure) node_at(frontier, index)[TEST] = PURE;
    if (at == size) is_open = false;
  }
  const bool is_large = is_open && size > growth.medium_rows;
  const int list = !is_open                   ? -1
                   : is_large                 ? LARGE_NODES
                   : size > growth.small_rows ? MEDIUM_NODES
                                              : 31 - __clz(size - 1);
  const int entry = take_number(frontier, list);
  if (is_open) list_of(frontier, list)[entry] = index;
  if (!__any_sync(ALL_LANES, is_large)) return;

  const bool fills = is_large && (growth.subtracts ? !subtracts : size > growth.stored_rows);
  const int n_tiles = is_large ? (size - 1) / growth.tile_rows + 1 : 0;
  const int first_tile = take_numbers(frontier, TILES, n_tiles);
  const int first_fill = take_numbers(frontier, FILL_TILES, fills ? n_tiles : 0);
  if (!growth.subtracts) slot = take_numbers(frontier, SLOTS, fills);
  if (!is_large) return;
  Note& note = note_at(frontier, index);
  note.first_tile = first_tile;
  note.slot = growth.subtracts || fills ? slot : -1;
  note.subtracts = growth.subtracts && subtracts;
  note.looks_pure = looks_pure;
  for (int tile = 0; tile < n_tiles; ++tile) {
    list_of(frontier, TILES)[first_tile + tile] = index;
    if (fills) list_of(frontier, FILL_TILES)[first_fill + tile] = first_tile + tile;
  }
}

// One thread owns some of the contract's `sums`, and writes them as the `amounts` of `Targets`.
// With classes, `labels` has `n_labels` for each row, and the sums are weights alone.
extern "C" __global__ void make_amounts(const double* sums, int64 n_sums, bool has_classes,
                                        const int64* labels, int n_rows, int n_labels,
                                        int64* amounts) {
  for (int64 at = thread_in_grid(); at < n_sums; at += threads_in_grid()) {
    amounts[at << has_classes] = (int64)sums[at];
    if (has_classes) amounts[2 * at + 1] = labels[at % n_rows * n_labels];
  }
}

// One block owns a share of the rows of one root, and adds them to its WEIGHT and TOTAL. A row has
// `width` of the contract's `sums`, and each tree's sums start `set_size` after the last tree's.
//
// Each tree has three `findings`: its weight, a bound on every sum of its targets, and how many of
// its draws cannot carry their label. Each draw that can is written to `labelled` with it. `labels`
// is read only if `may_carry`, and then holds one label for each row.
extern "C" __global__ void total_roots(const double* sums, int64 set_size, int width,
                                       const int64* draws, int64* roots, int n_shares,
                                       bool may_carry, const int64* labels, int64* labelled,
                                       int64* findings) {
  const int tree = blockIdx.x / n_shares;
  int64* root = roots + (int64)tree * N_NODE_FIELDS;
  const int64 stop = root[START] + root[SIZE];
  int64 weight = 0, total = 0, magnitude = 0;
  int n_unlabelled = 0;
  for (int64 at = root[START] + blockIdx.x % n_shares * blockDim.x + threadIdx.x; at < stop;
       at += n_shares * blockDim.x) {
    const Draw draw = ((const Draw*)draws)[at];
    const double* row_sums = sums + tree * set_size + (int64)draw.row * width;
    const int64 row_weight = (int64)row_sums[0];
    int64 target = 0, largest = 0;
#pragma unroll 1
    for (int index = 1; index < width; ++index) {
      const int64 amount = (int64)row_sums[index];
      if (index == 1) target = amount;
      largest = greater(largest, greater(amount, -amount));
    }
    weight += row_weight * draw.times;
    total += target * draw.times;
    magnitude += largest * draw.times;

    const bool has_room = may_carry && row_weight == 1 && draw.times >> LABEL_SHIFT == 0;
    const uint64 label = has_room ? labels[draw.row] : -1;
    // Where a row has a target, its label must be that too.
    if (label >> (32 - LABEL_SHIFT) == 0 && (width == 1 || target == label)) {
      ((Draw*)labelled)[at] = {draw.row, (int)(label << LABEL_SHIFT) | draw.times};
    } else {
      ++n_unlabelled;
    }
  }
  weight = block_reduce(weight, Add{});
  total = block_reduce(total, Add{});
  magnitude = block_reduce(magnitude, Add{});
  n_unlabelled = block_reduce(n_unlabelled, Add{});
  if (threadIdx.x == 0) {
    atomic_add(root + WEIGHT, weight);
    atomic_add(root + TOTAL, total);
    atomic_add(findings + 3 * tree, weight);
    atomic_add(findings + 3 * tree + 1, magnitude);
    atomic_add(findings + 3 * tree + 2, n_unlabelled);
  }
}

// One thread owns some draws that carry their labels, and writes them to `draws` without them.
extern "C" __global__ void drop_labels(const int64* labelled, int64 n_draws, int64* draws) {
  for (int64 at = thread_in_grid(); at < n_draws; at += threads_in_grid()) {
    const Draw draw = ((const Draw*)labelled)[at];
    ((Draw*)draws)[at] = {draw.row, times_in(draw)};
  }
}

// One thread owns one root.
extern "C" __global__ void plan_roots(Targets targets, Growth growth, Frontier frontier) {
  const int index = (int)lesser(thread_in_grid(), frontier.n_nodes - 1LL);
  const int64* root = node_at(frontier, index);
  const int size = index == thread_in_grid() ? (int)root[SIZE] : 0;
  plan_node(targets, growth, frontier, index, (int)root[START], size, index, false);
}

// One block owns one tile of a large node that looked pure, and looks for a row that differs.
extern "C" __global__ void find_mixed(Targets targets, Growth growth, Frontier frontier) {
  for (int number = blockIdx.x; number < length_of(frontier, TILES); number += gridDim.x) {
    const Tile tile(growth, frontier, number);
    if (!note_at(frontier, tile.index).looks_pure) continue;
    const Draw first_draw = *draws_from(growth, tile.node[START]);
    bool differs = false;
    for (int at = threadIdx.x; at < tile.size && !differs; at += blockDim.x)
      differs = labels_differ(targets, draws_from(growth, tile.start)[at], first_draw);
    // Many warps may find such a row, so they change PURE to LEAF with an atomic.
    static_assert((uint64)LEAF > (uint64)PURE);
    if (__any_sync(ALL_LANES, differs) && lane_number() == 0)
      atomicMax((uint64*)tile.node + TEST, (uint64)LEAF);
  }
}

// One thread owns one of the splits that the array engine found.
extern "C" __global__ void adopt_splits(Frontier frontier, int n_splits, const int64* nodes,
                                        const int64* features, const int64* cuts,
                                        const bool* missing_left, const int64* left_weights,
                                        const int64* left_totals) {
  const int64 split = thread_in_grid();
  const int index = split < n_splits ? (int)nodes[split] : -1;
  take_number(frontier, index < 0 ? -1 : split_counter(frontier, index));
  if (index < 0) return;
  record_split(frontier, index, (int)features[split], missing_left[split], left_weights[split],
               left_totals[split]);
  Note& note = note_at(frontier, index);
  note.by_bin = false;
  note.cut = note.next_cut = (int)cuts[split];
}

__device__ __forceinline__ int64 threshold_between(const Table& table, const Growth& growth,
                                                   const int64* node, const Note& note) {
  if (note.high == MISSING_CODE) return HIGHEST_KEY;
  const Column column = column_of(table, growth, (int)node[TREE], (int)node[TEST] / 2);
  return midpoint(column.key(table, note.low), column.key(table, note.high), column.is_integer);
}

__device__ __forceinline__ void write_leaf(int64* leaf, int64 start, int64 size, int64 tree,
                                           int64 seed, int64 weight, int64 total) {
  leaf[START] = start;
  leaf[SIZE] = size;
  leaf[TREE] = tree;
  leaf[SEED] = seed;
  leaf[WEIGHT] = weight;
  leaf[TOTAL] = total;
  leaf[TEST] = LEAF;
  leaf[THRESHOLD] = leaf[CHILD] = 0;
}

// Two siblings' records start on a multiple of 16 bytes, so they are stored that many at a time.
struct __align__(16) Siblings {
  int64 left[N_NODE_FIELDS], right[N_NODE_FIELDS];
};

// One block owns one chunk of nodes, and in each turn one thread owns one of them. It finishes the
// node's record, and writes and plans its children. Any room left in `next` is padded.
extern "C" __global__ void make_children(Table table, Targets targets, Growth growth,
                                         Frontier frontier, Frontier next, bool is_last) {
  int n_earlier = 0, n_splits = 0;
  for (int chunk = threadIdx.x; chunk < gridDim.x; chunk += blockDim.x) {
    const int in_chunk = length_of(frontier, CHUNK_SPLITS + chunk);
    n_splits += in_chunk;
    if (chunk < blockIdx.x) n_earlier += in_chunk;
  }
  n_earlier = block_reduce(n_earlier, Add{});
  n_splits = block_reduce(n_splits, Add{});
  for (int64 unused = 2 * n_splits + thread_in_grid(); unused < next.n_nodes;
       unused += threads_in_grid()) {
    write_leaf(node_at(next, (int)unused), 0, 0, 0, 0, 0, 0);
  }

  const int64 chunk_start = (int64)blockIdx.x * frontier.chunk_nodes;
  const int64 chunk_stop = lesser(chunk_start + frontier.chunk_nodes, (int64)frontier.n_nodes);
  for (int64 first = chunk_start; first < chunk_stop; first += blockDim.x) {
    const int index = (int)lesser(first + threadIdx.x, chunk_stop - 1);
    int64* node = node_at(frontier, index);
    const bool is_split = index == first + threadIdx.x && node[TEST] >= 0;
    int in_turn;
    const int split = n_earlier + block_sum_before((int)is_split, in_turn);
    n_earlier += in_turn;

    int start = 0, n_left = 0, n_right = 0, parent_slot = -1;
    if (is_split) {
      const Note note = note_at(frontier, index);
      start = (int)node[START];
      n_left = note.n_left;
      n_right = (int)node[SIZE] - n_left;
      parent_slot = note.slot;
      const int64 tree = node[TREE], seed = node[SEED], weight = node[WEIGHT], total = node[TOTAL];
      if (growth.search == EXACT || growth.search == BINNED)
        node[THRESHOLD] = threshold_between(table, growth, node, note);
      node[CHILD] = 2 * split;
      Siblings siblings;
      write_leaf(siblings.left, start, n_left, tree, derive(seed, 0), note.left_weight,
                 note.left_total);
      write_leaf(siblings.right, start + n_left, n_right, tree, derive(seed, 1),
                 weight - note.left_weight, total - note.left_total);
      ((Siblings*)next.nodes)[split] = siblings;
    }
    if (is_last) continue;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      // The larger child takes over its parent's histogram.
      const bool is_larger = side == (n_right >= n_left);
      plan_node(targets, growth, next, 2 * split + side, start + side * n_left,
                side ? n_right : n_left, is_larger ? parent_slot : next.first_slot + split,
                is_larger);
    }
  }
}
