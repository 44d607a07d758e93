"""Runs tables through fitted trees, a bounded block of rows and of trees at a time."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from gputrees.core.arrays import Array, full, lookup, runs, to_host
from gputrees.core.table import Table
from gputrees.core.trees import Trees, join
from gputrees.engines.contract import Engine
from gputrees.training.sampling import Sampling

_BLOCK_BYTES = 2**26
_SMALL_BYTES = 2**20  # too little to ask how much is free
_OUT_OF_BAG_TREES = 8


class Model:
    """Fitted trees. They live on the host, where a forked process can still reach them, and are
    copied to a device on first use.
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

    def extended(self, trees: Trees | None) -> "Model":
        """This model, and after its trees these."""
        if trees is None:
            return self
        return Model(join([self._trees, trees.moved(to_host)]) if self.n_trees else trees)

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
        """(n_rows, n_trees) int32: the node at which each of a block's rows ends in each tree."""
        found = [engine.find_leaves(trees, cells) for trees in self.parts(engine)]
        return engine.xp.concat(found, axis=1)


def by_blocks(
    engine: Engine,
    table: Table,
    width: int,
    on_device: bool,
    compute: Callable[[Array, int], Array],
) -> Array:
    """`compute(cells, first_row)` for each block of rows, joined.

    `width` is about how many numbers of 8 bytes it holds for each row, which sizes the blocks.
    """
    row_bytes = 8 * (len(table.n_levels) + width)
    n_rows = step = table.n_rows
    if n_rows * row_bytes > _SMALL_BYTES:
        most = _BLOCK_BYTES if engine.name == "cpu" else 16 * _BLOCK_BYTES
        step = max(min(most, engine.free_bytes() // 8) // row_bytes, 1)
    joined, start = None, 0
    while start < n_rows:
        stop = min(start + step, n_rows)
        try:
            block = compute(engine.asarray(table.row_block(start, stop)), start)
        except MemoryError:
            if stop - start == 1:
                raise
            step = (stop - start) // 2
            continue
        block = block if on_device else to_host(block)
        if stop - start == n_rows:
            return block
        if joined is None:
            joined = full(block, (n_rows, block.shape[1]), 0, block.dtype)
        joined[start:stop, :] = block
        start = stop
    return joined


def add_up(
    engine: Engine, model: Model, table: Table, base: np.ndarray, mode: int, on_device: bool = False
) -> Array:
    """(n_rows, n_outputs): `base`, for all rows or for each, plus their leaves in tree order."""
    n_outputs = base.shape[-1]

    def compute(cells: Array, start: int) -> Array:
        totals = full(cells, (cells.shape[0], n_outputs), 0.0, engine.xp.float64)
        totals += engine.asarray(base if base.ndim == 1 else base[start : start + cells.shape[0]])
        if model.n_trees:
            for trees in model.parts(engine):
                engine.add_leaves(trees, cells, totals, mode)
        return totals

    return by_blocks(engine, table, n_outputs, on_device, compute)


def find_leaves(engine: Engine, model: Model, table: Table, on_device: bool = False) -> Array:
    """(n_rows, n_trees): the node at which each row ends in each tree."""
    xp = engine.xp

    def compute(cells: Array, _: int) -> Array:
        if not model.n_trees:
            return full(cells, (cells.shape[0], 0), 0, xp.int64)
        return xp.astype(model.leaves(engine, cells), xp.int64)

    return by_blocks(engine, table, 2 * model.n_trees, on_device, compute)


def cells_of(engine: Engine, table: Table, rows: np.ndarray) -> Array:
    """The cells of these ascending rows, on the engine's device."""
    step, blocks = max(_BLOCK_BYTES // (8 * len(table.n_levels)), 1), []
    for start in range(0, table.n_rows, step):
        stop = min(start + step, table.n_rows)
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
    """Each row's mean over the trees that did not draw it, or NaN if all did.

    `table` holds the training rows from `first_row` on.
    """
    xp = engine.xp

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
                in_bag = xp.stack(
                    [
                        lookup(sampling.counts(engine, tree, tree + 1)[0, :] > 0, rows) & in_play
                        for tree in range(first_tree + low, first_tree + high)
                    ]
                )
                engine.add_leaves(trees.between(low, high), cells, totals, mode, in_bag)
                n_votes += xp.count_nonzero(~in_bag, axis=0)
            first_tree += trees.n_trees
        return totals / xp.where(n_votes > 0, xp.astype(n_votes, xp.float64), xp.nan)[:, None]

    return by_blocks(engine, table, n_outputs + 4, False, compute)
