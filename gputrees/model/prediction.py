"""Runs tables through fitted trees, a bounded block of rows and of trees at a time."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.core.arrays import Array, full, lookup, runs, to_host
from gputrees.core.memory import SMALL_BYTES, Halving
from gputrees.core.sparse_block import SparseBlock
from gputrees.core.table import Table
from gputrees.core.trees import Trees
from gputrees.engines.contract import VALUES, Engine
from gputrees.training.sampling import Sampling

_BLOCK_BYTES = 2**26
_STORED_CELL_BYTES = 48  # of a sparse block, while array code gives its cells keys and positions
_OUT_OF_BAG_TREES = 8
_FINISH_COPIES = 6  # of a block's totals, which a link function holds at once


class Model:
    """Fitted trees, which are copied to a device on first use.

    They live on the host, where a forked process can still reach them.
    """

    def __init__(self, trees: Trees) -> None:
        self.n_trees, self.nbytes = trees.n_trees, trees.nbytes
        self._trees = trees.moved(to_host)
        self._copies: dict[str, Trees] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Model"], tuple[Trees]]:
        return Model, (self._trees,)

    def on_host(self) -> Trees:
        return self._trees

    def _on_device(self, engine: Engine) -> Trees:
        with self._lock:
            if (trees := self._copies.get(engine.name)) is None:
                trees = self._trees.moved(engine.asarray)
                to_host(trees.tree_starts[-1:])  # A wait: the next use may be on another stream.
                self._copies[engine.name] = trees
            return trees

    def leave_devices(self) -> None:
        self._copies.clear()

    def parts(self, engine: Engine) -> Iterator[Trees]:
        """The trees in order, on the engine's device: all at once, unless they do not fit."""
        if engine.xp is np and engine.name == "cpu":
            yield self.on_host()
        elif engine.name in self._copies or self.nbytes <= (room := engine.free_bytes() // 2):
            yield self._on_device(engine)
        else:
            trees = self.on_host()
            tree_bytes = np.diff(trees.tree_starts) * -(-self.nbytes // len(trees.nodes))
            for run in runs(tree_bytes, max(room // 2, 1)):
                yield trees.between(run.start, run.stop).moved(engine.asarray)

    def leaves(self, engine: Engine, cells: Array) -> Array:
        """Find the (n_rows, n_trees) int32 nodes at which a block's rows end."""
        found = [engine.find_leaves(trees, cells) for trees in self.parts(engine)]
        return engine.xp.concat(found, axis=1)


def _built_beside(engine: Engine, table: Table) -> Table:
    """Have a GPU build the blocks of a host table, from the rows that each block needs."""
    return table.uploaded(engine.asarray, 0) if is_cupy_namespace(engine.xp) else table


def by_blocks(
    engine: Engine,
    table: Table,
    width: int,
    on_device: bool,
    compute: Callable[[Array, int], Array],
    needs_dense: bool = False,
) -> Array:
    """Call `compute(cells, first_row)` for each block of rows, and join the results.

    `width` is about how many numbers of 8 bytes it holds for each row, which sizes the blocks.
    Unless it `needs_dense` cells, those of a sparse table may come as a `SparseBlock`.
    """
    row_bytes = 8 * (len(table.n_levels) + width)
    n_rows = block_rows = table.n_rows
    stored = None
    if n_rows * row_bytes > SMALL_BYTES:
        if not needs_dense and (stored := table.sparse) is not None:
            row_bytes = _STORED_CELL_BYTES * (stored.nnz // n_rows + 1) + 8 * width
        most = _BLOCK_BYTES if engine.name == "cpu" else 16 * _BLOCK_BYTES
        block_rows = max(min(most, engine.free_bytes() // 8) // row_bytes, 1)
        table = _built_beside(engine, table)

    def work(start: int, stop: int) -> Array:
        if stored is None:
            block = compute(engine.asarray(table.row_block(start, stop)), start)
        else:
            block = compute(SparseBlock.of(stored[start:stop], engine.asarray), start)
        return block if on_device else to_host(block)

    joined, start = None, 0
    for block in Halving(block_rows).run(work, 0, n_rows):
        if block.shape[0] == n_rows:
            return block
        if joined is None:
            joined = full(block, (n_rows, block.shape[1]), 0, block.dtype)
        joined[start : start + block.shape[0], :] = block
        start += block.shape[0]
    return joined


def _first_totals(engine: Engine, base: Array, cells: Array, start: int) -> Array:
    """A block's part of `base`, which is (n_outputs,) for all rows or has a row for each."""
    totals = full(cells, (cells.shape[0], base.shape[-1]), 0.0, engine.xp.float64)
    totals += engine.asarray(base if base.ndim == 1 else base[start : start + cells.shape[0], :])
    return totals


def add_up(
    engine: Engine,
    model: Model,
    table: Table,
    base: np.ndarray,
    mode: int,
    on_device: bool = False,
    finish: Callable[[Array], Array] = lambda totals: totals,
) -> Array:
    """Add each row's leaves to `base`, in tree order. The sums are (n_rows, n_outputs).

    `finish` is applied to each block of those totals before it leaves the engine's device.
    """

    def compute(cells: Array, start: int) -> Array:
        totals = _first_totals(engine, base, cells, start)
        if model.n_trees:
            for trees in model.parts(engine):
                engine.add_leaves(trees, cells, totals, mode)
        return finish(totals)

    return by_blocks(engine, table, _FINISH_COPIES * base.shape[-1], on_device, compute)


def add_rounds(
    engine: Engine,
    model: Model,
    table: Table,
    base: Array,
    trees: range,
    on_device: bool,
    finish: Callable[[Array], Array],
) -> Array:
    """Side by side: `finish` of the totals after each round of these trees, and the last totals."""
    xp, n_outputs = engine.xp, base.shape[-1]
    rounds = [model.on_host().between(at, at + n_outputs) for at in trees[::n_outputs]]

    def compute(cells: Array, start: int) -> Array:
        totals, stages = _first_totals(engine, base, cells, start), []
        for one_round in rounds:
            engine.add_leaves(one_round.moved(engine.asarray), cells, totals, VALUES)
            stages.append(xp.asarray(finish(totals), copy=True))
        return xp.concat([*stages, totals], axis=1)

    return by_blocks(engine, table, 4 * len(trees) + _FINISH_COPIES * n_outputs, on_device, compute)


def find_leaves(engine: Engine, model: Model, table: Table, on_device: bool = False) -> Array:
    """Find the (n_rows, n_trees) nodes at which the rows end."""
    xp = engine.xp

    def compute(cells: Array, _: int) -> Array:
        if not model.n_trees:
            return full(cells, (cells.shape[0], 0), 0, xp.int64)
        return xp.astype(model.leaves(engine, cells), xp.int64)

    return by_blocks(engine, table, 2 * model.n_trees, on_device, compute)


def cells_to_walk(engine: Engine, table: Table, rows: np.ndarray) -> Array:
    """Return what `cells_of` does, or a `SparseBlock` if the table is sparse."""
    if (stored := table.sparse) is None:
        return cells_of(engine, table, rows)
    return SparseBlock.of(stored[rows], engine.asarray)


def cells_of(engine: Engine, table: Table, rows: np.ndarray) -> Array:
    """The cells of these ascending rows, on the engine's device."""
    block_rows, blocks = max(_BLOCK_BYTES // (8 * len(table.n_levels)), 1), []
    table = _built_beside(engine, table)
    for start in range(0, table.n_rows, block_rows):
        stop = min(start + block_rows, table.n_rows)
        some = rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)] - start
        blocks.append(lookup(engine.asarray(table.row_block(start, stop)), engine.asarray(some)))
    return engine.xp.concat(blocks)


def out_of_bag(
    engine: Engine,
    model: Model,
    table: Table,
    sampling: Sampling,
    n_outputs: int,
    mode: int,
    first_row: int = 0,
) -> np.ndarray:
    """Average each row's leaves over the trees that did not draw it. If all did, it gets NaN.

    `table` holds the training rows from `first_row` on.
    """
    xp, sampling = engine.xp, sampling.on(engine)

    def compute(cells: Array, start: int) -> Array:
        rows = np.arange(first_row + start, first_row + start + cells.shape[0])
        in_play = np.ones(len(rows), bool)
        if sampling.kept_rows is not None:
            at = np.minimum(np.searchsorted(sampling.kept_rows, rows), sampling.n_rows - 1)
            rows, in_play = at, sampling.kept_rows[at] == rows
        rows, in_play = engine.asarray(rows), engine.asarray(in_play)
        totals = full(cells, (cells.shape[0], n_outputs), 0.0, xp.float64)
        n_votes = full(cells, cells.shape[0], 0, xp.int64)
        first_tree = 0
        for trees in model.parts(engine):
            for low, high in pairwise([*range(0, trees.n_trees, _OUT_OF_BAG_TREES), trees.n_trees]):
                numbers = range(first_tree + low, first_tree + high)
                bags = (sampling.counts(engine, tree, tree + 1) for tree in numbers)
                in_bag = xp.stack(
                    [lookup(sampling.seen(engine, bag), rows) & in_play for bag in bags]
                )
                engine.add_leaves(trees.between(low, high), cells, totals, mode, in_bag)
                n_votes += xp.count_nonzero(~in_bag, axis=0)
            first_tree += trees.n_trees
        return totals / xp.where(n_votes > 0, xp.astype(n_votes, xp.float64), xp.nan)[:, None]

    return by_blocks(engine, table, n_outputs + 4, False, compute)
