"""The CPU engine, which computes the array engine's results with Numba kernels on many cores.

Forests, and any exact search, grow in `growth.py`, or on a single thread in `depth_first.py`.
Boosting on bins grows in `round_growth.py`, and all trees on a sparse table in `sparse_growth.py`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, Namespace, to_host
from gputrees.core.host_memory import free_host_bytes, keep_freed_blocks
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.trees import Trees
from gputrees.engines.contract import (
    BINS_ONLY,
    LEVEL_START,
    Batch,
    Derivatives,
    EncodedTable,
    Engine,
    Game,
    Growth,
    Queries,
    Rule,
    Targets,
    Trial,
)
from gputrees.engines.cpu import (
    counting,
    gradients,
    permutation,
    ranking,
    shap,
    sparse_growth,
    traversal,
)
from gputrees.engines.cpu.buckets import STRIDE
from gputrees.engines.cpu.depth_first import DepthFirstGrowth
from gputrees.engines.cpu.growth import NodeGrowth
from gputrees.engines.cpu.round_growth import RoundGrowth
from gputrees.engines.cpu.rounds import RoundSpace, space_bytes
from gputrees.engines.cpu.search import BUNDLE
from gputrees.engines.cpu.shard_rounds import ShardGrowth, ShardSpace
from gputrees.engines.cpu.sparse_growth import SparseNodeGrowth, SparseRoundGrowth, SparseSpace
from gputrees.engines.cpu.thread_pool import ThreadPool


class CpuEngine:
    """An `Engine` for the CPU. It keeps work space, so it serves one caller at a time."""

    xp: Namespace = np
    name = "cpu"
    sector_bytes = 1

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self.threads = ThreadPool(n_threads)
        self._space: tuple[Rule, RoundSpace] | None = None
        self._sparse_space: tuple[Rule, SparseSpace] | None = None

    def scope(self) -> AbstractContextManager[Any]:
        return self.threads

    def asarray(self, array: Array) -> Array:
        return np.ascontiguousarray(to_host(array))

    def free_bytes(self) -> int:
        return free_host_bytes()

    def batch_draws(self) -> int:
        return 2**16

    def work_bytes(self, table: EncodedTable, targets: Targets, rule: Rule, n_draws: int) -> int:
        if table.sparse is not None:
            return sparse_growth.space_bytes(table, rule, n_draws)
        if rule.search == BINS_ONLY:
            return space_bytes(table, rule, n_draws, self.n_threads, self.free_bytes())
        histograms = 8 * BUNDLE * STRIDE * (targets.n_classes + targets.sums.shape[2])
        return 64 * n_draws + histograms

    def alone(self) -> Engine:
        return CpuEngine()

    def assign_bins(self, keys: Array, cuts: Array) -> Array:
        bins = np.empty(keys.shape, np.uint8)
        counting.assign_bins(np.require(keys, requirements=["C", "W"]), cuts, bins)
        return bins

    def count_draws(self, seeds: Array, n_rows: int, n_draws: int) -> Array:
        # Unlike `zeros`, this gets huge pages, in which random counting is three times as fast.
        counts = np.full((len(seeds), n_rows), 0, np.int32)
        counting.count_draws(seeds, n_draws, counts)
        return counts

    def level_sums(self, table: EncodedTable, targets: Targets, batch: Batch) -> Array:
        features = np.flatnonzero(table.columns[:, LEVEL_START] >= 0)
        sums = np.zeros((*batch.places.shape, targets.n_classes + targets.sums.shape[2]))
        arguments = (
            features,
            (table.bins, table.codes, table.columns),
            (batch.roots, batch.draws, targets.sums, targets.labels),
            targets.n_classes,
            sums,
        )
        self.threads.run(
            lambda board, _: counting.sum_levels(board, *arguments),
            2 * len(batch.draws) * len(features),
            len(batch.roots) * len(features),
        )
        return sums

    def _space_for_sparse(self, table: EncodedTable, rule: Rule, batch: Batch) -> SparseSpace:
        """A booster's rounds share one. A forest's batches may come from several threads."""
        last = self._sparse_space
        if last and last[0] is rule and last[1].table is table:
            return last[1]
        self._sparse_space = last = None
        space = SparseSpace(table, rule, len(batch.roots), self.n_threads, self.free_bytes())
        self._sparse_space = (rule, space) if rule.boosting else None
        return space

    def start(self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch) -> Growth:
        keep_freed_blocks()
        if table.sparse is not None:
            space = self._space_for_sparse(table, rule, batch)
            growth = SparseRoundGrowth if rule.search == BINS_ONLY else SparseNodeGrowth
            return growth(self.threads, space, targets, rule, batch)
        if rule.search != BINS_ONLY:
            kind = DepthFirstGrowth if self.n_threads == 1 else NodeGrowth
            return kind(self.threads, table, targets, rule, batch)
        # The rounds of one fit come with the same rule and table.
        if not self._space or self._space[0] is not rule or self._space[1].table is not table:
            problem = table, rule, batch, self.free_bytes()
            is_whole = batch.shard.is_whole
            self._space = (
                rule,
                RoundSpace(*problem) if is_whole else ShardSpace(*problem, self.n_threads),
            )
        if isinstance(self._space[1], ShardSpace):
            return ShardGrowth(self.threads, self._space[1], targets, rule, batch)
        return RoundGrowth(self.threads, self._space[1], targets, rule, batch)

    def derivatives(
        self,
        loss: int,
        raw_predictions: Array,
        y: Array,
        weights: Array,
        define: Callable[[], Derivatives],
        shard: Shard = WHOLE,
    ) -> Derivatives:
        if loss not in gradients.LOSSES:
            return define()
        return gradients.derivatives(self.threads, loss, raw_predictions, y, weights, shard)

    def pair_sums(self, queries: Queries, raw_predictions: Array) -> Array:
        return ranking.pair_sums(self.threads, queries, raw_predictions)

    def add_steps(self, raw_predictions: Array, draws: Array, nodes: Array, steps: Array) -> None:
        gradients.add_steps(self.threads, raw_predictions, draws, nodes, steps)

    def find_leaves(self, trees: Trees, cells: Array) -> Array:
        return traversal.find_leaves(self.threads, trees, cells)

    def add_leaves(
        self, trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None = None
    ) -> None:
        traversal.add_leaves(self.threads, trees, cells, totals, mode, skip)

    def shap_sums(self, game: Game, pairs: Array, cells: Array) -> Array:
        return shap.shap_sums(self.threads, game, pairs, cells)

    def error_rises(self, trial: Trial, rows: Array, shift: int) -> Array:
        return permutation.error_rises(trial, rows, shift)
