"""Grows one batch of trees on a sparse table. `array/sparse.py` defines the result."""

from collections import defaultdict
from functools import partial

import numpy as np

from gputrees.engines.array.sparse import cells_per_row
from gputrees.engines.contract import (
    BINS_ONLY,
    CODE_COLUMN,
    N_BINS,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)
from gputrees.engines.cpu import sparse_histograms, sparse_search
from gputrees.engines.cpu.growth import NodeGrowth
from gputrees.engines.cpu.native import aligned_zeros
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS
from gputrees.engines.cpu.sparse_cells import Lists, make_lists
from gputrees.engines.cpu.sparse_histograms import BUCKET_FLOATS, WORD_BITS
from gputrees.engines.cpu.thread_pool import ThreadPool

_HELD_BYTES_PER_CELL = 48  # the most that the histograms which trees hold may take
_LEAST_PART_CELLS = 4  # in a row: with fewer, going to the row costs more than adding them


def space_bytes(table: EncodedTable, rule: Rule, n_draws: int) -> int:
    """Estimate the least that a batch takes. Trees hold histograms only in memory that is spare."""
    assert table.sparse is not None
    n_cells, needed = len(table.sparse.rows), 64 * n_draws
    if rule.search != BINS_ONLY:
        return needed + 5 * n_cells
    sizes = np.diff(table.sparse.starts)
    return (
        needed
        + 16 * n_cells
        + 32 * int(table.host_columns[sizes >= rule.min_rows_leaf, N_BINS].sum())
    )


class SparseSpace:
    """What the batches of one fit share: tables that follow from its rule, and work space."""

    def __init__(self, table: EncodedTable, rule: Rule, n_trees: int, n_threads: int, free: int):
        assert table.sparse is not None
        self.table, self.stored = table, table.sparse
        self.has_codes = bool((table.host_columns[:, CODE_COLUMN] >= 0).any())
        self.positions = np.empty((len(rule.feature_orders), len(table.columns)), np.int32)
        self.read_orders(rule.feature_orders)
        self.lists = defaultdict[int, Lists](partial(make_lists, self.stored))
        if rule.search == BINS_ONLY:
            n_parts = max(min(n_threads, cells_per_row(self.stored) // _LEAST_PART_CELLS), 1)
            self.parts = sparse_histograms.lay_out(self.stored, rule.min_rows_leaf, n_parts)
            n_floats = BUCKET_FLOATS * len(self.parts.features)
            room = min(_HELD_BYTES_PER_CELL * len(self.stored.rows), free // 4)
            n_held = min(n_trees, room // (8 * n_floats + 1))
            self.held = aligned_zeros(n_held * n_floats).reshape(n_held, n_floats)
            widest = int(np.diff(self.parts.firsts).max())
            self.histograms = defaultdict[int, tuple[np.ndarray, np.ndarray]](
                lambda: (aligned_zeros(BUCKET_FLOATS * widest), np.zeros(widest // WORD_BITS, int))
            )

    def read_orders(self, orders: np.ndarray) -> None:
        """Note where each feature stands in each shuffle, or a position far past its end."""
        self.positions.fill(2 * orders.shape[1])
        np.put_along_axis(self.positions, orders, np.arange(orders.shape[1], dtype=np.int32), 1)


class SparseGrowth(NodeGrowth):
    """A `Growth` that searches node by node, or for boosting on bins by histograms."""

    def __init__(
        self, threads: ThreadPool, space: SparseSpace, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        super().__init__(threads, space.table, targets, rule, batch)
        self.space, self.is_by_histograms = space, rule.search == BINS_ONLY
        self.cost = 2 * len(batch.draws) * cells_per_row(space.stored)
        self.holders = np.full((2, len(batch.roots)), -1)
        if rule.boosting and rule.feature_orders.shape != space.positions.shape:
            space.read_orders(rule.feature_orders)  # Each round draws its own features.

    def _split_nodes(self, board: np.ndarray, thread: int, tasks: tuple[object, ...]) -> int:
        space = self.space
        sparse = space.stored, space.positions, space.has_codes
        return sparse_search.split_nodes(
            board, self._work(thread), space.lists[thread], tasks, self.fit, sparse
        )

    def best_splits(self, nodes: np.ndarray, depth: int) -> np.ndarray:
        if not self.is_by_histograms:
            return super().best_splits(nodes, depth)
        space, n_parts = self.space, len(self.space.parts.row_starts)
        searches = self.search.repeat(len(nodes) * n_parts).reshape(-1, n_parts)
        shared = space.parts, space.held, self.holders, space.positions, space.stored.zero_bins
        searching = (nodes, searches, depth), self.fit, shared
        self.threads.run(
            lambda board, thread: sparse_histograms.search_parts(
                board, self._work(thread), space.histograms[thread], *searching
            ),
            self.cost,
            (len(nodes) >> (depth > 0)) * n_parts,
        )
        splits = np.empty((len(nodes), N_SPLIT_FIELDS), np.int64)
        moving = (nodes, searches, splits), self.fit, space.stored
        self.threads.run(
            lambda board, thread: sparse_histograms.apply_best(
                board, self._work(thread), space.lists[thread], *moving
            ),
            2 * len(self.batch.draws),
            len(nodes),
        )
        return splits
