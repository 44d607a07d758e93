"""The array engine, written in the array API. It defines what the fused engines must compute.

Start reading at `search.py`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import (
    Array,
    Namespace,
    arange,
    flat,
    full,
    lookup,
    namespace,
    put,
    runs,
    sum_by,
    to_host,
    where_true,
)
from gputrees.core.host_memory import free_host_bytes, keep_freed_blocks
from gputrees.core.keys import MISSING_CODE
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.trees import Trees
from gputrees.engines.array import permutation, ranking, shap, sparse, traversal
from gputrees.engines.array.growth import ArrayGrowth
from gputrees.engines.array.rows import Amounts, Reader, Rows, histogram
from gputrees.engines.contract import (
    LEVEL_START,
    MISSING_BIN,
    SIZE,
    TEST,
    TREE,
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


class ArrayEngine:
    """An `Engine` for any array API library. `chunk_size` bounds its temporary arrays."""

    sector_bytes = 1

    def __init__(
        self,
        xp: Namespace = np,
        device: Any = "cpu",
        name: str = "cpu",
        n_threads: int = 1,
        chunk_size: int = 2**18,
    ) -> None:
        self.xp, self.device, self.name = xp, device, name
        self.n_threads, self.chunk_size = n_threads, chunk_size

    def scope(self) -> AbstractContextManager[Any]:
        keep_freed_blocks()
        return nullcontext()

    def asarray(self, array: Array) -> Array:
        return self.xp.asarray(np.ascontiguousarray(to_host(array)), device=self.device)

    def free_bytes(self) -> int:
        return free_host_bytes()

    def batch_draws(self) -> int:
        return 2 * self.chunk_size

    def work_bytes(self, table: EncodedTable, targets: Targets, rule: Rule, n_draws: int) -> int:
        n_sums = 2 + (targets.n_classes or targets.sums.shape[2])
        if table.sparse is not None:
            return 64 * n_draws + sparse.work_bytes(table.sparse, n_sums, n_draws, self.chunk_size)
        largest_chunk = max(
            min(2 * self.chunk_size, n_draws * rule.max_features), table.bins.shape[1]
        )
        return 64 * n_draws + largest_chunk * (96 + 16 * min(n_sums, 16))

    def alone(self) -> Engine:
        return self

    def assign_bins(self, keys: Array, cuts: Array) -> Array:
        xp = self.xp
        firsts = (arange(keys, keys.shape[0]) * cuts.shape[1])[:, None]
        at = firsts + full(keys, keys.shape, 0, xp.int64)
        padding = xp.iinfo(keys.dtype).max - 1
        most_cuts = int(xp.max(xp.count_nonzero(cuts < padding, axis=1)))
        for bit in reversed(range(most_cuts.bit_length())):
            probes = flat(cuts)[(1 << bit) - 1 :]
            at += xp.astype(lookup(probes, at) < keys, xp.uint8) << bit
        return xp.where(keys > padding, MISSING_BIN, xp.astype(at - firsts, xp.uint8))

    def count_draws(self, seeds: Array, n_rows: int, n_draws: int) -> Array:
        xp, n_seeds = self.xp, seeds.shape[0]
        rows = hashing.below(hashing.derive(seeds[:, None], arange(seeds, n_draws)), n_rows)
        rows += (arange(seeds, n_seeds) * n_rows)[:, None]
        counts = sum_by(flat(rows), full(seeds, n_seeds * n_draws, 1, xp.int32), n_seeds * n_rows)
        return xp.reshape(counts, (n_seeds, n_rows))

    def level_sums(self, table: EncodedTable, targets: Targets, batch: Batch) -> Array:
        xp, reader = self.xp, Reader(table, batch.places)
        n_trees, n_levels = batch.places.shape
        rows = Rows.of(batch.roots, batch.draws)
        amounts = Amounts.of(rows, targets)
        n_buckets = n_trees * n_levels
        sums = full(batch.draws, (1 + amounts.n_channels, n_buckets + 1), 0, xp.int64)
        categories = where_true(table.columns[:, LEVEL_START] >= 0)
        for run in runs(xp.full_like(categories, rows.draws.shape[0]), self.chunk_size):
            features = categories[run][:, None] + xp.zeros_like(batch.roots[:, TREE])
            levels = reader.stored_codes(rows, features)
            firsts = reader.field(LEVEL_START, features) + batch.roots[:, TREE] * n_levels
            buckets = xp.where(levels == MISSING_CODE, n_buckets, rows.each(firsts) + levels)
            sums[0, :] += histogram(buckets, amounts.weights, n_buckets + 1)
            sums[1:, :] += amounts.channel_sums(buckets, n_buckets + 1)
        return xp.reshape(xp.astype(sums[:, :-1], xp.float64).T, (n_trees, n_levels, -1))

    def start(self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch) -> Growth:
        return ArrayGrowth(table, targets, rule, batch, self.chunk_size)

    def derivatives(
        self,
        loss: int,
        raw_predictions: Array,
        y: Array,
        weights: Array,
        define: Callable[[], Derivatives],
        shard: Shard = WHOLE,
    ) -> Derivatives:
        return define()

    def pair_sums(self, queries: Queries, raw_predictions: Array) -> Array:
        return ranking.pair_sums(queries, raw_predictions, self.chunk_size)

    def add_steps(self, raw_predictions: Array, draws: Array, nodes: Array, steps: Array) -> None:
        xp = namespace(raw_predictions)
        leaves = where_true((nodes[:, TEST] < 0) & (nodes[:, SIZE] > 0))
        rows = Rows.of(lookup(nodes, leaves), draws)
        added = flat(xp.zeros_like(raw_predictions))
        at = rows.each(rows.nodes[:, TREE] * raw_predictions.shape[1]) + rows.numbers
        put(added, at, rows.each(lookup(steps, leaves)))
        raw_predictions += xp.reshape(added, raw_predictions.shape)

    def find_leaves(self, trees: Trees, cells: Array) -> Array:
        return traversal.find_leaves(trees, cells, self.chunk_size)

    def add_leaves(
        self, trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None = None
    ) -> None:
        traversal.add_leaves(trees, cells, totals, mode, skip, self.chunk_size)

    def shap_sums(self, game: Game, pairs: Array, cells: Array) -> Array:
        return shap.shap_sums(game, pairs, cells, self.chunk_size)

    def error_rises(self, trial: Trial, rows: Array, shift: int) -> Array:
        return permutation.error_rises(trial, rows, shift, self.chunk_size)
