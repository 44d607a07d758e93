// Sends rows down fitted trees as they are. For many rows, see packed_traversal.cu.
#include "trees.cuh"

// Returns the leaf at which a row ends.
__device__ __forceinline__ const Node* walk(const Traversal& traversal, int tree, int64 row) {
  const Node* at = (const Node*)traversal.nodes + traversal.tree_starts[tree];
  for (Node node = *at; node.link >= 0; node = *at) {
    const int test = (int)(node.link >> 32);
    int64 key = key_of_cell(traversal, row * traversal.n_features + (test >> 1));
    if (traversal.n_levels && key != MISSING_KEY && traversal.level_starts[test >> 1] >= 0) {
      const int64 level = traversal.level_starts[test >> 1] + (int64)float_of(key);
      const int place = traversal.places[tree * traversal.n_levels + level];
      key = place == MISSING_PLACE ? MISSING_KEY : place;
    }
    at += (node.link & LOW_WORD) + (key == MISSING_KEY ? test & 1 : key > node.word);
  }
  return at;
}

// One thread owns one row in one tree, and one warp 32 rows in the same tree.
extern "C" __global__ void find_leaves(Traversal traversal, int* leaves) {
  const int64 warp = thread_in_grid() / WARP;
  const int64 row = warp / traversal.n_trees * WARP + lane_number();
  const int tree = (int)(warp % traversal.n_trees);
  if (row >= traversal.n_rows) return;
  const Node* root = (const Node*)traversal.nodes + traversal.tree_starts[tree];
  leaves[row * traversal.n_trees + tree] = (int)(walk(traversal, tree, row) - root);
}

// One thread owns one row, and takes the trees in order. With `has_leaves`, `find_leaves` has done
// the walks. With `holds_totals`, the block's totals are in shared memory meanwhile.
extern "C" __global__ void add_leaves(Traversal traversal, double* totals, int n_outputs, int mode,
                                      bool has_skip, const bool* skip, bool holds_totals,
                                      bool has_leaves, const int* leaves) {
  extern __shared__ double held[];
  const int64 row = thread_in_grid();
  if (row >= traversal.n_rows) return;
  totals += row * n_outputs;
  double* sums = holds_totals ? held + threadIdx.x : totals;
  const int stride = holds_totals ? blockDim.x : 1;
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    sums[output * stride] = totals[output];

  for (int tree = 0; tree < traversal.n_trees; ++tree) {
    if (has_skip && skip[tree * traversal.n_rows + row]) continue;
    const Node* root = (const Node*)traversal.nodes + traversal.tree_starts[tree];
    const int64 word =
        (has_leaves ? root + leaves[row * traversal.n_trees + tree] : walk(traversal, tree, row))
            ->word;
    read_leaf(traversal, traversal.entry_starts[tree] + (word & LOW_WORD), (int)(word >> 32), mode,
              [&](int column, double value, bool) { sums[column * stride] += value; });
  }
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    totals[output] = sums[output * stride];
}
