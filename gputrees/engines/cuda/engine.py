"""Implements the engines' contract with fused kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.sparse_block import SparseBlock
from gputrees.core.table import MAX_ROWS
from gputrees.core.trees import Trees
from gputrees.engines.array import ArrayEngine, ranking
from gputrees.engines.contract import (
    BINARY_LOSS,
    BINNED,
    EXACT,
    MISSING_BIN,
    N_NODE_FIELDS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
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
from gputrees.engines.cuda import explaining, layout, programs, traversal
from gputrees.engines.cuda.exact import chunk_size_for, sorting_bytes
from gputrees.engines.cuda.growth import CudaGrowth
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.replay import needs_host
from gputrees.engines.cuda.rows import amount_bytes, table_struct, targets_struct
from gputrees.engines.cuda.runtime import Runtime
from gputrees.engines.cuda.shard_growth import ShardGrowth
from gputrees.engines.cuda.sizing import Problem, Sizing, padded_sizes, size_up

_NODE_BYTES = 8 * (N_NODE_FIELDS + layout.NOTE_WORDS) + 4 * layout.N_LISTS
_LOSSES = (SQUARED_LOSS, POISSON_LOSS, BINARY_LOSS, SOFTMAX_LOSS)  # those in `boosting.cu`
_HISTOGRAM_SHARE = 8  # histograms take at most one part in this many of the free memory
_PAIRS_AT_ONCE = 2**21  # A ranker's pairs have no kernel, and take about 100 bytes each.


class DeviceArrayEngine(ArrayEngine):
    """Runs the array engine on a GPU."""

    def __init__(self, runtime: Runtime, options: Options) -> None:
        chunk_size = chunk_size_for(options, runtime.free_bytes())
        super().__init__(runtime.xp, runtime.device, runtime.name, 1, chunk_size)
        self.runtime = runtime

    def scope(self) -> AbstractContextManager[Any]:
        return self.runtime.scope()

    def asarray(self, array: Array) -> Array:
        return self.runtime.asarray(array)

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def start(self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch) -> Growth:
        needs_host(batch.roots)
        return super().start(table, targets, rule, batch)


class CudaEngine:
    """Runs fused kernels on one device. Their results are the array engine's, bit for bit."""

    n_threads = 1
    sector_bytes = layout.SECTOR_BYTES

    def __init__(self, runtime: Runtime, options: Options) -> None:
        options.check()
        self.runtime, self.options = runtime, options
        self.xp, self.name = runtime.xp, runtime.name
        self.launcher = Launcher(runtime)
        self._last_fit: object = None
        self._spare_bytes = 0
        self._is_shard_fused = False

    def scope(self) -> AbstractContextManager[Any]:
        return self.runtime.scope()

    def asarray(self, array: Array) -> Array:
        return self.runtime.asarray(array)

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def _array_engine(self) -> DeviceArrayEngine:
        """Return the engine for work that has no kernels, such as all that reads a sparse table."""
        return DeviceArrayEngine(self.runtime, self.options)

    def batch_draws(self) -> int:
        return self.options.batch_draws

    def work_bytes(self, table: EncodedTable, targets: Targets, rule: Rule, n_draws: int) -> int:
        if table.sparse is not None:
            return self._array_engine().work_bytes(table, targets, rule, n_draws)
        n_trees = 2 * blocks_for(n_draws, table.bins.shape[1])
        # Two frontiers are alive at once, and none in a real tree has a node for every other row.
        n_nodes = min(n_draws, 2 * n_trees << min(rule.max_depth, 31))
        free = self.free_bytes()
        spare_bytes = free // _HISTOGRAM_SHARE
        sizing = self._widest_sizing((table, targets, rule), n_trees, n_draws, spare_bytes)
        needed = 8 * n_draws + _NODE_BYTES * n_nodes + sizing.global_bytes + amount_bytes(targets)
        if rule.search == EXACT or (rule.search == BINNED and table.codes.shape[1]):
            # An exact search is rare where bins come first. It is fused, or left to array code.
            n_exact = n_draws if rule.search == EXACT else min(n_draws, table.bins.shape[1])
            array_engine = ArrayEngine(chunk_size=chunk_size_for(self.options, free))
            needed += max(
                sorting_bytes(self.options, rule, n_exact, spare_bytes),
                array_engine.work_bytes(table, targets, rule, n_exact),
            )
        return needed

    def alone(self) -> Engine:
        return self

    def assign_bins(self, keys: Array, cuts: Array) -> Array:
        (n_columns, n_rows), threads = keys.shape, self.options.threads
        if cuts.shape != (n_columns, MISSING_BIN):
            raise ValueError(f"Each of {n_columns} columns needs {MISSING_BIN} cuts: {cuts.shape}.")
        bins = self.runtime.empty(keys.shape, np.uint8)
        n_shares = self.launcher.shares(n_columns, n_rows, threads)
        self.launcher.launch(
            programs.PREPARATION,
            "bin_codes" if keys.dtype == np.int32 else "bin_keys",
            n_columns * n_shares,
            threads,
            *(self.asarray(keys), self.asarray(cuts), n_rows, n_shares, bins),
        )
        return bins

    def count_draws(self, seeds: Array, n_rows: int, n_draws: int) -> Array:
        n_seeds, threads = seeds.shape[0], self.options.threads
        counts = self.runtime.zeros((n_seeds, n_rows), np.int32)
        # As if for one tree: then few trees are under way at once, and their counts stay in cache.
        n_shares = self.launcher.shares(1, n_draws, threads)
        self.launcher.launch(
            programs.PREPARATION,
            "count_draws",
            n_seeds * n_shares,
            threads,
            *(self.asarray(seeds), n_rows, n_draws, n_shares, counts),
        )
        return counts

    def level_sums(self, table: EncodedTable, targets: Targets, batch: Batch) -> Array:
        launcher, threads = self.launcher, self.options.threads
        n_trees, n_levels = batch.places.shape
        n_sums = 1 + targets.n_classes if targets.n_classes else targets.sums.shape[2]
        sums = self.runtime.zeros((n_trees, n_levels, n_sums), np.float64)
        copy_bytes = 8 * max(n_levels * n_sums, 1)
        room = min(self.options.search_shared_bytes, launcher.max_shared_bytes)
        n_copies = min(room // copy_bytes, layout.WARP)
        n_shares = launcher.shares(n_trees, batch.draws.shape[0] // n_trees, threads)
        launcher.launch(
            programs.PREPARATION,
            "level_sums",
            n_trees * n_shares,
            threads,
            *(table_struct(launcher, table), targets_struct(launcher, targets, threads)),
            *(batch.draws, batch.roots, n_shares, n_levels, n_copies, sums),
            shared_bytes=n_copies * copy_bytes,
        )
        return sums

    def _widest_sizing(
        self, problem: Problem, n_trees: int, n_draws: int, spare_bytes: int
    ) -> Sizing:
        """Size the work for 64-bit sums, which take the most room. Boosting always has them."""
        variant = programs.Variant.of(problem[1], problem[2], True, True)
        return size_up(self.launcher, self.options, problem, variant, n_trees, n_draws, spare_bytes)

    def _agree_to_fuse(self, problem: Problem, batch: Batch) -> bool:
        """Find whether every worker would store all histograms, in frontiers of equal shapes."""
        n_trees = batch.roots.shape[0]
        sizing = self._widest_sizing(problem, n_trees, batch.draws.shape[0], self._spare_bytes)
        with_many_rows = padded_sizes(problem[2], self.options, n_trees, MAX_ROWS)
        can_fuse = sizing.subtracts and sizing.frontier_sizes == with_many_rows
        return bool(batch.shard.least(int(can_fuse)))

    def start(self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch) -> Growth:
        problem = table, targets, rule
        if table.sparse is not None:
            return self._array_engine().start(*problem, batch)
        fit = id(table), id(rule), batch.draws.shape
        # Asking the driver is slow, so the rounds of one boosting fit share an answer.
        if not rule.boosting or fit != self._last_fit:
            self._last_fit, self._spare_bytes = fit, self.free_bytes() // _HISTOGRAM_SHARE
            self._is_shard_fused = not batch.shard.is_whole and self._agree_to_fuse(problem, batch)
        if batch.shard.is_whole:
            return CudaGrowth(self.launcher, self.options, problem, batch, self._spare_bytes)
        if self._is_shard_fused:
            return ShardGrowth(self.launcher, self.options, problem, batch, self._spare_bytes)
        return self._array_engine().start(*problem, batch)

    def derivatives(
        self,
        loss: int,
        raw_predictions: Array,
        y: Array,
        weights: Array,
        define: Callable[[], Derivatives],
        shard: Shard = WHOLE,
    ) -> Derivatives:
        if loss not in _LOSSES:
            return define()
        (n_outputs, n_rows), threads = raw_predictions.shape, self.options.threads
        sums = self.runtime.empty((n_outputs, n_rows, 2), np.float64)
        zeros = self.runtime.zeros(6, np.float64)
        largest, scales = zeros[:3], zeros[3:]
        n_blocks = self.launcher.shares(1, n_rows, threads)
        losses = self.runtime.empty(n_rows, np.float64)
        self.launcher.launch(
            programs.BOOSTING,
            "measure_derivatives",
            n_blocks,
            threads,
            *(loss, self.asarray(raw_predictions), n_outputs, n_rows),
            *(self.asarray(y), self.asarray(weights), sums, losses, largest),
        )
        self.launcher.launch(
            programs.BOOSTING,
            "round_derivatives",
            n_blocks,
            threads,
            *(n_outputs, n_rows, n_rows + shard.n_others),
            *(losses, shard.max(largest), sums, scales),
        )
        if not shard.is_whole:
            scales[2:] = shard.sum(scales[2:])
        return Derivatives(sums, scales)

    def pair_sums(self, queries: Queries, raw_predictions: Array) -> Array:
        return ranking.pair_sums(queries, raw_predictions, _PAIRS_AT_ONCE)

    def add_steps(self, raw_predictions: Array, draws: Array, nodes: Array, steps: Array) -> None:
        threads, n_tiles = self.options.threads, blocks_for(draws.shape[0], layout.STEP_TILE)
        owners = self.runtime.empty(n_tiles, np.int64)
        for kernel, n_warps in (("add_first_steps", nodes.shape[0]), ("add_other_steps", n_tiles)):
            self.launcher.launch(
                programs.BOOSTING,
                kernel,
                blocks_for(n_warps * layout.WARP, threads),
                threads,
                *(raw_predictions, raw_predictions.shape[1], draws, nodes, n_warps, steps, owners),
            )

    def find_leaves(self, trees: Trees, cells: Array) -> Array:
        if isinstance(cells, SparseBlock):
            return self._array_engine().find_leaves(trees, cells)
        return traversal.find_leaves(self.launcher, self.options, trees, cells)

    def add_leaves(
        self, trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None = None
    ) -> None:
        if isinstance(cells, SparseBlock):
            self._array_engine().add_leaves(trees, cells, totals, mode, skip)
        else:
            traversal.add_leaves(self.launcher, self.options, trees, cells, totals, mode, skip)

    def shap_sums(self, game: Game, pairs: Array, cells: Array) -> Array:
        return explaining.shap_sums(self.launcher, self.options, game, pairs, cells)

    def error_rises(self, trial: Trial, rows: Array, shift: int) -> Array:
        return explaining.error_rises(self.launcher, self.options, trial, rows, shift)
