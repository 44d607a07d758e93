// Sends rows down fitted trees.
#include "arguments.cuh"
#include "keys.cuh"

struct __align__(16) Node {
  int64 word, link;
};

__device__ __forceinline__ int64 key_of_cell(const Traversal& traversal, int64 cell) {
  if (traversal.cell_type == FLOAT32_CELLS) return key_of_code(float32_code(traversal.cells[cell]));
  const int64 bits = ((const int64*)traversal.cells)[cell];
  return traversal.cell_type == KEY_CELLS ? bits : key_of_bits(bits);
}

// The leaf at which a row ends. `key_at` gives the row's key for a feature.
template <class KeyAt>
__device__ __forceinline__ const Node* walk(const Traversal& traversal, int tree, KeyAt key_at) {
  const Node* at = (const Node*)traversal.nodes + traversal.tree_starts[tree];
  for (Node node = *at; node.link >= 0; node = *at) {
    const int test = (int)(node.link >> 32);
    int64 key = key_at(test >> 1);
    if (traversal.n_levels && key != MISSING_KEY && traversal.level_starts[test >> 1] >= 0) {
      const int64 level = traversal.level_starts[test >> 1] + (int64)float_of(key);
      const int place = traversal.places[tree * traversal.n_levels + level];
      key = place == MISSING_PLACE ? MISSING_KEY : place;
    }
    at += (node.link & LOW_WORD) + (key == MISSING_KEY ? test & 1 : key > node.word);
  }
  return at;
}

// Adds a leaf to one row's totals, which lie `step` apart.
__device__ __forceinline__ void add_leaf(const Traversal& traversal, int tree, const Node* leaf,
                                         int mode, double* totals, int step) {
  const int64 first = traversal.entry_starts[tree] + (leaf->word & LOW_WORD);
  const int n_entries = (int)(leaf->word >> 32);
  const uint16* columns = traversal.entry_columns + first;
  const double* values = traversal.entry_values + first;
  if (mode == VOTES) {
    int largest = 0;
    for (int entry = 1; entry < n_entries; ++entry) {
      if (values[entry] > values[largest]) largest = entry;
    }
    totals[columns[largest] * step] += 1.0;
    return;
  }
  double sum = 0;
  for (int entry = 0; mode == SHARES && entry < n_entries; ++entry) sum += values[entry];
  for (int entry = 0; entry < n_entries; ++entry) {
    totals[columns[entry] * step] += mode == SHARES ? values[entry] / sum : values[entry];
  }
}

// One thread owns one row in one tree, and one warp 32 rows in the same tree.
extern "C" __global__ void find_leaves(Traversal traversal, int* leaves) {
  const int64 warp = thread_in_grid() / WARP;
  const int64 row = warp / traversal.n_trees * WARP + lane_number();
  const int tree = (int)(warp % traversal.n_trees);
  if (row >= traversal.n_rows) return;
  const Node* leaf = walk(traversal, tree, [&](int feature) {
    return key_of_cell(traversal, row * traversal.n_features + feature);
  });
  leaves[row * traversal.n_trees + tree] =
      (int)(leaf - (const Node*)traversal.nodes - traversal.tree_starts[tree]);
}

// One thread owns one row, and takes the trees in order. With `has_leaves`, `find_leaves` has done
// the walks. The block's keys and totals may be held in shared memory, with a column for each row.
extern "C" __global__ void add_leaves(Traversal traversal, double* totals, int n_outputs, int mode,
                                      bool has_skip, const bool* skip, bool has_leaves,
                                      const int* leaves, bool holds_keys, bool holds_totals) {
  extern __shared__ int64 held[];
  const int64 row = thread_in_grid();
  if (row >= traversal.n_rows) return;
  int64* keys = held + threadIdx.x;
  const int64 first_cell = row * traversal.n_features;
  for (int feature = 0; holds_keys && feature < traversal.n_features; ++feature) {
    keys[feature * blockDim.x] = key_of_cell(traversal, first_cell + feature);
  }
  const auto key_at = [&](int feature) {
    return holds_keys ? keys[feature * blockDim.x] : key_of_cell(traversal, first_cell + feature);
  };
  totals += row * n_outputs;
  double* sums =
      holds_totals ? (double*)keys + (holds_keys ? traversal.n_features * blockDim.x : 0) : totals;
  const int step = holds_totals ? blockDim.x : 1;
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    sums[output * step] = totals[output];

  for (int tree = 0; tree < traversal.n_trees; ++tree) {
    if (has_skip && skip[tree * traversal.n_rows + row]) continue;
    const Node* root = (const Node*)traversal.nodes + traversal.tree_starts[tree];
    const Node* leaf =
        has_leaves ? root + leaves[row * traversal.n_trees + tree] : walk(traversal, tree, key_at);
    add_leaf(traversal, tree, leaf, mode, sums, step);
  }
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    totals[output] = sums[output * step];
}
