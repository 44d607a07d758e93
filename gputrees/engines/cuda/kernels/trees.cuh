// Fitted trees and the cells to send down them, as in trees.py.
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

// Calls `add(column, value, is_last)` for what a leaf adds, by its `count` entries from `first`.
template <class Add>
__device__ __forceinline__ void read_leaf(const Traversal& traversal, int64 first, int count,
                                          int mode, Add add) {
  const uint16* columns = traversal.entry_columns + first;
  const double* values = traversal.entry_values + first;
  if (mode == VOTES) {
    int largest = 0;
#pragma unroll 1
    for (int entry = 1; entry < count; ++entry) {
      if (values[entry] > values[largest]) largest = entry;
    }
    return add(columns[largest], 1.0, true);
  }
  double sum = 0;
#pragma unroll 1
  for (int entry = 0; mode == SHARES && entry < count; ++entry) sum += values[entry];
#pragma unroll 1
  for (int entry = 0; entry < count; ++entry)
    add(columns[entry], mode == SHARES ? values[entry] / sum : values[entry], entry + 1 == count);
}
