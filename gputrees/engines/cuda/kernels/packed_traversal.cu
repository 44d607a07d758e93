// Sends many rows down fitted trees. The trees are first packed for the cells at hand, so that a
// split takes two loads and a comparison, and a leaf needs no further load and no division.
// HAS_CODES is set for float32 cells, whose keys are their 32-bit codes.
#include "trees.cuh"

typedef Whole<!HAS_CODES>::Type Key;
constexpr Key MISSING = (Key)(HAS_CODES ? MISSING_CODE : MISSING_KEY);

// This is a split, or one of the numbers that a leaf adds. The packed trees are a copy of each
// root, then every node with a leaf as its first number, and then the leaves' other numbers.
struct __align__(16) Packed {
  // A leaf has its number here, and a split its threshold, plus 1 if missing values go left. That 1
  // is also added to the row's key, so that the missing key alone wraps round to the lowest. A code
  // leaves room for it in `high`, and a key puts it in the lowest bit of `link`.
  unsigned low, high;
  unsigned link;  // in bytes: the left child, or the leaf's next number, or 0 if it has none
  int offset;     // in bytes: the feature after a row's keys, or the column before its totals' end

  __device__ __forceinline__ static Packed of(int64 word, int64 slot, int wraps, int offset) {
    return {(unsigned)word, (unsigned)(word >> 32), (unsigned)(slot * sizeof(Packed)) + wraps,
            offset};
  }

  __device__ __forceinline__ unsigned child(Key key) const {
    const unsigned wraps = HAS_CODES ? high : link & 1;
    const bool goes_right =
        (Key)((uint64)key + wraps) > (Key)(HAS_CODES ? (int)low : join_halves(low, high));
    return (HAS_CODES ? link : link - wraps) + (goes_right ? (unsigned)sizeof(Packed) : 0);
  }
};

// A warp's keys in shared memory are (feature, lane).
constexpr int FEATURE_BYTES = WARP * sizeof(Key);

// Returns the highest code whose key is at most this one, or a code beyond all others.
__device__ __forceinline__ int code_up_to(int64 key) {
  constexpr int64 BIAS = (1023LL - 127) << 52, BEYOND = 0x7F800001;
  const int64 magnitude = key < 0 ? -greater(key, LOWEST_KEY + 1) : key;
  const int truncated = magnitude >= BIAS + (1LL << 52)
                            ? (int)lesser((magnitude - BIAS) >> 29, BEYOND)
                            : (int)(float_of(magnitude) * 0x1p149);
  const int code = key < 0 ? -truncated : truncated;
  return code - (key_of_code(code) > key);
}

// Trees whose nodes interleave all count their entries from one start, so any of them will do.
__device__ __forceinline__ int tree_of(const Traversal& traversal, int64 node) {
  int tree = 0;
  for (int end = traversal.n_trees; end - tree > 1;) {
    const int middle = tree + (end - tree) / 2;
    (traversal.tree_starts[middle] <= node ? tree : end) = middle;
  }
  return tree;
}

// One thread owns the slot of one root or node. A row's totals lie `column_bytes` apart.
extern "C" __global__ void pack_trees(Traversal traversal, int64 n_nodes, int mode, int n_outputs,
                                      int column_bytes, int64* words) {
  int64 slot = thread_in_grid();
  const int n_roots = traversal.n_trees;
  if (slot >= n_roots + n_nodes) return;
  const int64 number = slot < n_roots ? traversal.tree_starts[slot] : slot - n_roots;
  const Node node = ((const Node*)traversal.nodes)[number];
  Packed* packed = (Packed*)words;
  if (node.link >= 0) {
    const int feature = (int)(node.link >> 33), wraps = !(node.link >> 32 & 1);
    const bool is_place = HAS_CATEGORIES && traversal.level_starts[feature] >= 0;
    const int64 threshold =
        wraps + (!HAS_CODES ? lesser(node.word, HIGHEST_KEY)
                 : is_place ? greater(lesser<int64>(node.word, MISSING_PLACE), -1LL)
                            : code_up_to(node.word));
    packed[slot] = Packed::of(HAS_CODES ? join_halves((unsigned)threshold, wraps) : threshold,
                              n_roots + number + (node.link & LOW_WORD), HAS_CODES ? 0 : wraps,
                              feature * FEATURE_BYTES);
    return;
  }
  const int64 first = traversal.entry_starts[tree_of(traversal, number)] + (node.word & LOW_WORD);
  int64 next_slot = n_roots + n_nodes + first;
  const auto pack = [&](int column, double value, bool is_last) {
    packed[slot] = Packed::of(__double_as_longlong(value), is_last ? 0 : next_slot, 0,
                              (column - n_outputs) * column_bytes);
    slot = next_slot++;
  };
  read_leaf(traversal, first, (int)(node.word >> 32), mode, pack);
}

// Returns the key of a cell, or for a category its level's number among those of all the columns.
__device__ __forceinline__ Key held_key(const Traversal& traversal, int64 row, int feature) {
  const int64 cell = row * traversal.n_features + feature;
  if (HAS_CATEGORIES && traversal.level_starts[feature] >= 0) {
    const int64 key = key_of_cell(traversal, cell);
    return key == MISSING_KEY ? MISSING
                              : (Key)(traversal.level_starts[feature] + (int64)float_of(key));
  }
  return HAS_CODES ? float32_code(traversal.cells[cell]) : (Key)key_of_cell(traversal, cell);
}

// Adds each tree's leaf to one row's totals.
__device__ __forceinline__ void walk_trees(const Traversal& traversal, const Packed* packed,
                                           const Key* keys, const bool* skip, double* totals_end) {
#pragma unroll 1
  for (unsigned tree = 0; tree < (unsigned)traversal.n_trees; ++tree) {
    if (skip && skip[tree * traversal.n_rows]) continue;
    Packed node = packed[tree];
    while (node.offset >= 0) {
      Key key = *bytes_after(keys, (unsigned)node.offset);
      if (HAS_CATEGORIES && key != MISSING &&
          traversal.level_starts[node.offset / FEATURE_BYTES] >= 0) {
        const int place = traversal.places[tree * traversal.n_levels + key];
        key = place == MISSING_PLACE ? MISSING : place;
      }
      node = *bytes_after(packed, node.child(key));
    }
    for (;; node = *bytes_after(packed, node.link)) {
      *bytes_after(totals_end, node.offset) +=
          __longlong_as_double(join_halves(node.low, node.high));
      if (!node.link) break;
    }
  }
}

// One thread owns one row, and takes the trees in order. Shared memory has each warp's keys, and
// with `holds_totals` the block's totals after them.
extern "C" __global__ void add_packed_leaves(Traversal traversal, const int64* words,
                                             double* totals, int n_outputs, bool has_skip,
                                             const bool* skip, bool holds_totals) {
  extern __shared__ double held[];
  const int64 row = thread_in_grid();
  if (row >= traversal.n_rows) return;
  Key* keys = (Key*)held + pinned(warp_number() * traversal.n_features * WARP + lane_number());
#pragma unroll 4
  for (int feature = 0; feature < traversal.n_features; ++feature)
    keys[feature * WARP] = held_key(traversal, row, feature);
  totals += row * n_outputs;
  double* sums = (double*)((Key*)held + blockDim.x * traversal.n_features) + threadIdx.x;
  if (!holds_totals) sums = totals;
#pragma unroll 1
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    sums[output * blockDim.x] = totals[output];
  walk_trees(traversal, (const Packed*)words, keys, has_skip ? skip + row : nullptr,
             sums + n_outputs * (holds_totals ? blockDim.x : 1));
#pragma unroll 1
  for (int output = 0; holds_totals && output < n_outputs; ++output)
    totals[output] = sums[output * blockDim.x];
}
