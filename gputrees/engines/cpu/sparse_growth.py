"""Grows one batch of trees on a sparse table. `array/sparse.py` defines the result."""

from collections import defaultdict
from functools import partial

import numpy as np

from gputrees.engines.array.sparse import cells_per_row
from gputrees.engines.contract import (
    BINS_ONLY,
    CHILD,
    CODE_COLUMN,
    N_BINS,
    N_NODE_FIELDS,
    SIZE,
    START,
    TEST,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)
from gputrees.engines.cpu import sparse_histograms, sparse_search
from gputrees.engines.cpu.growth import NodeGrowth, children_of
from gputrees.engines.cpu.native import aligned_zeros
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS
from gputrees.engines.cpu.sparse_cells import Lists, invert_orders, make_lists
from gputrees.engines.cpu.sparse_histograms import BUCKET_FLOATS
from gputrees.engines.cpu.sparse_layout import WORD_BITS, lay_out
from gputrees.engines.cpu.thread_pool import ThreadPool

_HELD_BYTES_PER_CELL = 48  # the most that the histograms which trees hold may take
_MOST_LEAVES = 256  # Each turn ranks all the leaves, so more are left to `Pruning`.
_LEAST_PART_CELLS = 4  # in a row: with fewer, going to the row costs more than adding them


def space_bytes(table: EncodedTable, rule: Rule, n_draws: int) -> int:
    """Estimate the least that a batch takes. Trees hold histograms only in memory that is spare."""
    assert table.sparse is not None
    n_cells, needed = len(table.sparse.rows), 64 * n_draws
    if rule.search != BINS_ONLY:
        return needed + 5 * n_cells
    can_split = np.diff(table.sparse.starts) >= rule.min_rows_leaf
    n_buckets = int(table.host_columns[can_split, N_BINS].sum())
    return needed + 16 * n_cells + 8 * BUCKET_FLOATS * n_buckets


class SparseSpace:
    """What the batches of one fit share: tables that follow from its rule, and work space."""

    def __init__(self, table: EncodedTable, rule: Rule, n_trees: int, n_threads: int, free: int):
        assert table.sparse is not None
        self.table, self.stored = table, table.sparse
        self.has_codes = bool((table.host_columns[:, CODE_COLUMN] >= 0).any())
        self._orders = np.empty(0)
        self.lists = defaultdict[int, Lists](partial(make_lists, self.stored))
        if rule.search == BINS_ONLY:
            n_parts = max(min(n_threads, cells_per_row(self.stored) // _LEAST_PART_CELLS), 1)
            self.parts = lay_out(self.stored, rule.min_rows_leaf, n_parts)
            n_floats = BUCKET_FLOATS * len(self.parts.features)
            room = min(_HELD_BYTES_PER_CELL * len(self.stored.rows), free // 4)
            n_held = min(n_trees, room // (8 * n_floats + 1))
            self.held = aligned_zeros(n_held * n_floats).reshape(n_held, n_floats)
            widest = int(np.diff(self.parts.firsts).max())
            self.histograms = defaultdict[int, tuple[np.ndarray, np.ndarray]](
                lambda: (aligned_zeros(BUCKET_FLOATS * widest), np.zeros(widest // WORD_BITS, int))
            )

    def inverse_of(self, orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Invert the shuffles, unless they are the same as in the last round."""
        if not np.array_equal(orders, self._orders):
            self._orders, self._inverse = (
                orders.copy(),
                invert_orders(orders, len(self.table.columns)),
            )
        return self._inverse


class SparseNodeGrowth(NodeGrowth):
    """A `Growth` that searches node by node, for forests and for any exact search."""

    def __init__(
        self, threads: ThreadPool, space: SparseSpace, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        super().__init__(threads, space.table, targets, rule, batch)
        self.space, self.rule = space, rule
        self.cost = 2 * len(batch.draws) * cells_per_row(space.stored)
        self.inverse = space.inverse_of(rule.feature_orders)

    def _split_nodes(self, board: np.ndarray, thread: int, tasks: tuple[object, ...]) -> int:
        space = self.space
        sparse = space.stored, self.inverse, space.has_codes
        return sparse_search.split_nodes(
            board, self._work(thread), space.lists[thread], tasks, self.fit, sparse
        )


class SparseRoundGrowth(SparseNodeGrowth):
    """A `Growth` for boosting on bins. With a limit on leaves, it grows truly best first."""

    def __init__(
        self, threads: ThreadPool, space: SparseSpace, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        super().__init__(threads, space, targets, rule, batch)
        self.limits_leaves = 0 < rule.max_leaves <= _MOST_LEAVES
        self._holders = np.full((2, len(batch.roots)), -1)
        self._ahead: list[np.ndarray] = []  # the frontiers below the caller's, deepest first

    def _search(self, nodes: np.ndarray, are_roots: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's finished search, and its decrease: -inf if it takes no split."""
        space, n_parts = self.space, len(self.space.parts.row_starts)
        searches = self.search.repeat(len(nodes) * n_parts).reshape(-1, n_parts)
        shared = space.parts, space.held, self._holders, self.inverse, space.stored.zero_bins
        arguments = (nodes, searches, are_roots), self.fit, shared
        self.threads.run(
            lambda board, thread: sparse_histograms.search_parts(
                board, self._work(thread), space.histograms[thread], *arguments
            ),
            self.cost,
            (len(nodes) >> (not are_roots)) * n_parts,
        )
        self._holders[0] = self._holders[1]
        decreases, rule = np.full(len(nodes), -np.inf), self.rule
        sparse_histograms.choose_best(
            nodes, searches, (rule.max_features, rule.least_rows), decreases
        )
        return np.ascontiguousarray(searches[:, 0]), decreases

    def _split(self, nodes: np.ndarray, searches: np.ndarray, decreases: np.ndarray) -> np.ndarray:
        space, splits = self.space, np.empty((len(nodes), N_SPLIT_FIELDS), np.int64)
        arguments = (nodes, searches, decreases, splits), self.fit, space.stored
        self.threads.run(
            lambda board, thread: sparse_histograms.apply_splits(
                board, self._work(thread), space.lists[thread], *arguments
            ),
            2 * len(self.batch.draws),
            len(nodes),
        )
        return splits

    def _best_first(self, roots: np.ndarray) -> list[np.ndarray]:
        """Grow whole trees, and return their frontiers. Each turn splits every tree's best leaf."""
        shape = len(roots), 2 * self.rule.max_leaves - 1
        nodes, depths = np.zeros((*shape, N_NODE_FIELDS), np.int64), np.zeros(shape, np.int64)
        searches, decreases = np.empty(shape, self.search.dtype), np.full(shape, -np.inf)
        nodes[:, 0], (searches[:, 0], decreases[:, 0]) = roots, self._search(roots, True)
        for end in range(1, shape[1], 2):
            if not len(trees := (decreases.max(axis=1) > -np.inf).nonzero()[0]):
                break
            # Ties go to the shallower leaf, and then to the left.
            ranks = nodes[trees, :end, START], depths[trees, :end], -decreases[trees, :end]
            best, new = (trees, np.lexsort(ranks)[:, 0]), (trees, slice(end, end + 2))
            parents = nodes[best]
            children = children_of(parents, self._split(parents, searches[best], decreases[best]))
            nodes[best], decreases[best] = parents, -np.inf
            nodes[new], depths[new] = children.reshape(len(trees), 2, -1), depths[best][:, None] + 1
            if end + 2 < shape[1]:
                children[:, SIZE] *= depths[new].ravel() < self.rule.max_depth
                found = self._search(children, False)
                searches[new], decreases[new] = (each.reshape(-1, 2) for each in found)
        is_used = nodes[..., SIZE] > 0
        nodes, depths = nodes[is_used], depths[is_used]
        nodes = nodes[np.lexsort((nodes[:, START], depths))]
        frontiers = np.split(nodes, np.bincount(depths).cumsum()[:-1])
        for frontier in frontiers:
            splits = (frontier[:, TEST] >= 0).nonzero()[0]
            frontier[splits, CHILD] = 2 * np.arange(len(splits))
        return frontiers

    def best_splits(self, nodes: np.ndarray, depth: int) -> np.ndarray:
        if not self.limits_leaves:
            return self._split(nodes, *self._search(nodes, depth == 0))
        if depth == 0:
            nodes[...], *below = self._best_first(nodes)
            self._ahead = [nodes[:0], *below[::-1]]
        return nodes

    def partition(self, nodes: np.ndarray, splits: np.ndarray, depth: int) -> np.ndarray:
        return self._ahead.pop() if self.limits_leaves else children_of(nodes, splits)
