"""Sends rows down fitted trees."""

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.trees import Trees
from gputrees.engines.cuda import layout, programs
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.signatures import Struct

_CELL_TYPES = {
    np.dtype(np.float32): layout.FLOAT32_CELLS,
    np.dtype(np.float64): layout.FLOAT64_CELLS,
    np.dtype(np.int64): layout.KEY_CELLS,
}
_MOST_LEAVES_HELD = 2**22
_PACKED_WORDS = 2
_MOST_PACKED = 2**32 // (8 * _PACKED_WORDS)  # A link is a 32-bit count of bytes.
# Packing visits every node, and holding a row's keys every cell. Each costs a few nodes of a walk.
_NODES_PER_WALK = 2
_CELLS_PER_WALK = 8


def _traversal(launcher: Launcher, trees: Trees, cells: Array) -> Struct:
    here = launcher.runtime.asarray
    return launcher.struct(
        "Traversal",
        nodes=here(trees.nodes),
        tree_starts=here(trees.tree_starts),
        entry_starts=here(trees.entry_starts),
        entry_columns=here(trees.entry_columns),
        entry_values=here(trees.entry_values),
        level_starts=here(trees.level_starts),
        places=here(trees.places),
        cells=here(cells).reshape(-1).view(np.int32),
        n_levels=trees.places.shape[1],
        n_rows=cells.shape[0],
        n_features=cells.shape[1],
        n_trees=trees.n_trees,
        cell_type=_CELL_TYPES[cells.dtype],
    )


def find_leaves(launcher: Launcher, options: Options, trees: Trees, cells: Array) -> Array:
    leaves = launcher.runtime.empty((cells.shape[0], trees.n_trees), np.int32)
    threads = options.traversal_threads
    n_warps = blocks_for(cells.shape[0], layout.WARP) * trees.n_trees
    n_blocks = blocks_for(n_warps * layout.WARP, threads)
    launcher.launch(
        programs.TRAVERSAL,
        "find_leaves",
        n_blocks,
        threads,
        _traversal(launcher, trees, cells),
        leaves,
    )
    return leaves


def _n_packed(trees: Trees) -> int:
    return trees.n_trees + trees.nodes.shape[0] + trees.entry_values.shape[0]


def _packing_pays(trees: Trees, cells: Array) -> bool:
    (n_rows, n_features), n_nodes = cells.shape, trees.nodes.shape[0]
    return (
        n_nodes <= _NODES_PER_WALK * n_rows * trees.n_trees
        and n_features <= _CELLS_PER_WALK * trees.n_trees
        and _n_packed(trees) <= _MOST_PACKED
    )


def add_leaves(
    launcher: Launcher,
    options: Options,
    trees: Trees,
    cells: Array,
    totals: Array,
    mode: int,
    skip: Array | None,
) -> None:
    runtime, threads = launcher.runtime, options.traversal_threads
    (n_rows, n_features), n_outputs = cells.shape, totals.shape[1]
    # A few rows would leave the device idle while each walks its trees in turn.
    most_trees = _MOST_LEAVES_HELD // max(n_rows, 1)
    has_leaves = n_rows < options.few_rows and 1 < trees.n_trees <= most_trees
    room = min(options.traversal_shared_bytes, launcher.max_shared_bytes) // threads
    key_bytes = n_features * cells.dtype.itemsize
    packs = not has_leaves and key_bytes <= room and _packing_pays(trees, cells)
    key_bytes *= packs
    holds_totals = key_bytes + 8 * n_outputs <= room
    shared_bytes = threads * (key_bytes + 8 * n_outputs * holds_totals)

    traversal, sums = _traversal(launcher, trees, cells), runtime.asarray(totals)
    skips = skip is not None, runtime.empty(0, np.bool_) if skip is None else runtime.asarray(skip)
    if packs:
        n_nodes = trees.nodes.shape[0]
        program = programs.packed_traversal(cells.dtype == np.float32, trees.places.shape[1] > 0)
        packed = runtime.empty((_n_packed(trees), _PACKED_WORDS), np.int64)
        launcher.launch(
            program,
            "pack_trees",
            blocks_for(trees.n_trees + n_nodes, threads),
            threads,
            *(traversal, n_nodes, mode, n_outputs, 8 * threads if holds_totals else 8, packed),
        )
        kernel = "add_packed_leaves"
        arguments: tuple[object, ...] = (packed, sums, n_outputs, *skips, holds_totals)
    else:
        program, kernel = programs.TRAVERSAL, "add_leaves"
        leaves = runtime.empty(0, np.int32)
        if has_leaves:
            leaves = find_leaves(launcher, options, trees, cells)
        arguments = (sums, n_outputs, mode, *skips, holds_totals, has_leaves, leaves)
    n_blocks = blocks_for(n_rows, threads)
    launcher.launch(
        program, kernel, n_blocks, threads, traversal, *arguments, shared_bytes=shared_bytes
    )
    if not totals.flags.c_contiguous:
        totals[...] = sums
