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
    n_warps, threads = (
        blocks_for(cells.shape[0], layout.WARP) * trees.n_trees,
        options.traversal_threads,
    )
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
    has_leaves = n_rows < options.few_rows and 1 < trees.n_trees <= _MOST_LEAVES_HELD // max(
        n_rows, 1
    )
    leaves = (
        find_leaves(launcher, options, trees, cells) if has_leaves else runtime.empty(0, np.int32)
    )

    room = min(options.traversal_shared_bytes, launcher.max_shared_bytes) // (8 * threads)
    n_keys = n_features if n_features <= room and not has_leaves else 0
    n_totals = n_outputs if n_keys + n_outputs <= room else 0
    sums = runtime.asarray(totals)
    launcher.launch(
        programs.TRAVERSAL,
        "add_leaves",
        blocks_for(n_rows, threads),
        threads,
        *(_traversal(launcher, trees, cells), sums, n_outputs, mode),
        *(skip is not None, runtime.empty(0, np.bool_) if skip is None else runtime.asarray(skip)),
        *(has_leaves, leaves, n_keys > 0, n_totals > 0),
        shared_bytes=8 * threads * (n_keys + n_totals),
    )
    if not totals.flags.c_contiguous:
        totals[...] = sums
