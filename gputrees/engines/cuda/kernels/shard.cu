// Plans a boosting frontier whose rows are spread over workers, in place of `plan_node`.
#include "frontier.cuh"

// One thread owns one of the `parents`, and lists its children in `next`, even those with no rows
// here. `sizes` counts their rows on all the workers, so each picks the same sibling to fill.
extern "C" __global__ void plan_shard(Growth growth, Frontier parents, Frontier next,
                                      const int64* sizes) {
  const int parent = (int)lesser(thread_in_grid(), parents.n_nodes - 1LL);
  const bool is_split = parent == thread_in_grid() && node_at(parents, parent)[TEST] >= 0;
  const int left = is_split ? (int)node_at(parents, parent)[CHILD] : 0;
  const int larger = left + (sizes[left + 1] >= sizes[left]);
  const bool is_open = is_split && sizes[larger] >= growth.least_rows;
#pragma unroll 1
  for (int index = left; index < left + 2; ++index) {
    const int size = is_open ? (int)node_at(next, index)[SIZE] : 0;
    const int n_tiles = size ? (size - 1) / growth.tile_rows + 1 : 0;
    const int entry = take_number(next, is_open ? LARGE_NODES : -1);
    const int first_tile = take_numbers(next, TILES, n_tiles);
    const int first_fill = take_numbers(next, FILL_TILES, index == larger ? 0 : n_tiles);
    if (!is_open) continue;
    list_of(next, LARGE_NODES)[entry] = index;
    Note& note = note_at(next, index);
    note.first_tile = first_tile;
    note.subtracts = index == larger;
    note.slot = note.subtracts ? note_at(parents, parent).slot : next.first_slot + left / 2;
    for (int tile = 0; tile < n_tiles; ++tile) {
      list_of(next, TILES)[first_tile + tile] = index;
      if (!note.subtracts) list_of(next, FILL_TILES)[first_fill + tile] = first_tile + tile;
    }
  }
}
