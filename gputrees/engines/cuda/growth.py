"""One batch of trees on its way down, in fused kernels.

Each frontier's nodes are listed by size on the device, and blocks loop over those lists, so the
host need not know their lengths. A forest reads one small record at each depth, to size the next
frontier. Boosting pads its frontiers instead, and reads nothing.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.table import MAX_ROWS
from gputrees.engines.array.search import Search
from gputrees.engines.contract import (
    EXACT,
    N_NODE_FIELDS,
    RANDOM,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)
from gputrees.engines.cuda import layout, programs
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.rows import table_struct, targets_struct
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sizing import size_up

_COUNTERS_AT_ONCE = 2**14
_BYTES_PER_CHUNK_ITEM = 1024  # generous: the array engine's search sorts twice its chunk


class Frontier(NamedTuple):
    """A frontier, and the work space that goes with it."""

    nodes: Array
    lists: Array
    counters: Array
    n_chunks: int
    struct: Struct


def chunk_size_for(options: Options, free_bytes: int) -> int:
    """The chunks in which array code can work."""
    return min(max(free_bytes // _BYTES_PER_CHUNK_ITEM, 2**12), options.chunk_size)


class CudaGrowth:
    def __init__(
        self,
        launcher: Launcher,
        options: Options,
        problem: tuple[EncodedTable, Targets, Rule],
        batch: Batch,
        spare_bytes: int,
    ) -> None:
        self.launcher, self.runtime, self.options = launcher, launcher.runtime, options
        self.problem, self.batch = problem, batch
        table, targets, self.rule = problem
        self.table, self.targets = table_struct(launcher, table), targets_struct(launcher, targets)
        self.has_labels = targets.labels.shape[1] > 0
        self.n_draws = batch.draws.shape[0]
        self.most_blocks = self.runtime.limits.n_processors * options.blocks_per_processor
        self.zeros = self.runtime.zeros(_COUNTERS_AT_ONCE, np.int64)
        self.spare_bytes = spare_bytes
        # Once a frontier has no large or no huge node, nor has any below it.
        self.has_large = self.has_stored = True

    def _counters(self, count: int) -> Array:
        """Zeros, cut from a larger array to save a launch for each frontier."""
        if count > self.zeros.shape[0]:
            self.zeros = self.runtime.zeros(max(count, _COUNTERS_AT_ONCE), np.int64)
        counters, self.zeros = self.zeros[:count], self.zeros[count:]
        return counters

    def _total_roots(self, roots: Array) -> bool:
        """Set the roots' sums, and tell whether every sum is known to fit 32 bits."""
        n_trees, threads = roots.shape[0], self.options.threads
        n_shares = self.launcher.shares(n_trees, self.n_draws // n_trees, threads)
        magnitudes = self._counters(n_trees)
        self.launcher.launch(
            programs.GROWTH,
            "total_roots",
            n_trees * n_shares,
            threads,
            *(self.targets, self.batch.draws, roots, n_shares, magnitudes),
        )
        return not self.rule.boosting and bool(self.runtime.read(magnitudes).max() < 2**31)

    def _begin(self, roots: Array) -> None:
        (table, targets, rule), batch, runtime = self.problem, self.batch, self.runtime
        n_trees, is_narrow = roots.shape[0], self._total_roots(roots)
        sizing = self.sizing = size_up(
            self.launcher,
            self.options,
            self.problem,
            n_trees,
            self.n_draws,
            is_narrow,
            self.spare_bytes,
        )
        one_channel = not targets.n_classes and targets.sums.shape[2] == 2
        self.programs = programs.searches(one_channel, rule.criterion, sizing.n_spills > 0)
        self.growth = self.launcher.struct(
            "Growth",
            feature_orders=runtime.asarray(rule.feature_orders),
            limits=runtime.asarray(batch.limits),
            places=runtime.asarray(batch.places),
            draws=batch.draws,
            spare_draws=runtime.empty(self.n_draws, np.int64),
            histograms=runtime.zeros(sizing.n_slots * sizing.slot_words, np.int64),
            spilled=runtime.empty(sizing.n_spills * sizing.spill_words, np.uint32),
            n_levels=batch.places.shape[1],
            n_orders=rule.feature_orders.shape[0],
            order_length=rule.feature_orders.shape[1],
            search=rule.search,
            max_features=min(rule.max_features, table.bins.shape[0]),
            least_rows=min(max(rule.min_rows_split, 2 * rule.min_rows_leaf), MAX_ROWS),
            min_rows_leaf=min(rule.min_rows_leaf, MAX_ROWS),
            boosting=bool(rule.boosting),
            **sizing.for_kernels(),
        )
        self.has_stored = sizing.n_slots > 0
        self.next_slot = n_trees
        self.frontier = self._frontier_of(roots)
        threads = self.options.threads
        self.launcher.launch(
            programs.GROWTH,
            "plan_roots",
            blocks_for(n_trees, threads),
            threads,
            *(self.targets, self.growth, self.frontier.struct),
        )

    def _frontier_of(self, nodes: Array) -> Frontier:
        n_nodes, threads = nodes.shape[0], self.options.threads
        chunk_nodes = threads * max(blocks_for(n_nodes, threads * self.options.most_chunks), 1)
        n_chunks = blocks_for(n_nodes, chunk_nodes)
        list_size = n_nodes + self.n_draws // self.sizing.tile_rows
        lists = self.runtime.empty((layout.N_LISTS, list_size), np.int32)
        counters = self._counters(layout.CHUNK_SPLITS + n_chunks)
        struct = self.launcher.struct(
            "Frontier",
            nodes=nodes,
            notes=self.runtime.empty((n_nodes, layout.NOTE_WORDS), np.int64),
            lists=lists,
            counters=counters,
            list_size=list_size,
            n_nodes=n_nodes,
            chunk_nodes=chunk_nodes,
            first_slot=self.next_slot,
        )
        return Frontier(nodes, lists, counters, n_chunks, struct)

    def _most_large_nodes(self) -> int:
        return min(self.frontier.nodes.shape[0], self.n_draws // (self.sizing.small_rows + 1))

    def _tile_blocks(self, n_nodes: int, per_tile: int = 1) -> int:
        """Blocks for the tiles of at most this many nodes."""
        n_tiles = n_nodes + self.n_draws // self.sizing.tile_rows
        return min(n_tiles * per_tile, self.most_blocks)

    def _fill_histograms(self) -> None:
        sizing, frontier, threads = self.sizing, self.frontier.struct, self.options.fill_threads
        n_runs = blocks_for(sizing.n_stored, sizing.fill_width)
        n_blocks = self._tile_blocks(min(self._most_large_nodes(), sizing.n_slots), n_runs)
        # Few of these large blocks run at once, so even those with no work would take their time.
        n_blocks = min(n_blocks, 4 * self.runtime.limits.n_processors)
        program = self.programs.histograms
        if self.rule.search == RANDOM:
            self.launcher.launch(
                program, "find_ranges", n_blocks, threads, self.table, self.growth, frontier
            )
        self.launcher.launch(
            program,
            "fill_histograms",
            n_blocks,
            threads,
            *(self.table, self.targets, self.growth, frontier),
            shared_bytes=sizing.fill_bytes,
        )

    def _search_large(self) -> None:
        sizing, options, frontier = self.sizing, self.options, self.frontier.struct
        if self.has_labels:
            self.launcher.launch(
                programs.GROWTH,
                "find_mixed",
                self._tile_blocks(self._most_large_nodes()),
                options.tile_threads,
                *(self.targets, self.growth, frontier),
            )
        if self.has_stored:
            self._fill_histograms()
        threads = options.boosting_search_threads if sizing.subtracts else options.search_threads
        self.launcher.launch(
            self.programs.large,
            "search_large",
            min(self._most_large_nodes(), sizing.n_spills or self.most_blocks),
            min(threads, layout.MOST_SPILL_THREADS) if sizing.n_spills else threads,
            *(self.table, self.targets, self.growth, frontier),
            shared_bytes=sizing.search_bytes,
        )

    def _search_small(self) -> None:
        threads = self.options.small_threads
        self.launcher.launch(
            self.programs.small,
            "search_small",
            min(blocks_for(self.frontier.nodes.shape[0] * layout.WARP, threads), self.most_blocks),
            threads,
            *(self.table, self.targets, self.growth, self.frontier.struct),
        )

    @cached_property
    def _exact_search(self) -> Search:
        table, targets, rule = self.problem
        chunk_size = chunk_size_for(self.options, self.runtime.free_bytes())
        return Search(table, targets, rule._replace(search=EXACT), self.batch, chunk_size)

    def _hand_over(self, n_nodes: int) -> int:
        """Have the array engine search the large nodes that need it. Returns how many split."""
        xp, frontier, threads = self.runtime.xp, self.frontier, self.options.threads
        indices = xp.sort(xp.astype(frontier.lists[layout.HANDED_OVER, :n_nodes], xp.int64))
        splits = self._exact_search.best_splits(frontier.nodes, indices)
        if splits is None:
            return 0
        n_splits = splits.node.shape[0]
        fields = (
            *(splits.node, splits.feature, splits.cut),
            *(splits.missing_left, splits.left_weight, splits.left_total),
        )
        self.launcher.launch(
            programs.GROWTH,
            "adopt_splits",
            blocks_for(n_splits, threads),
            threads,
            *(frontier.struct, n_splits, *map(self.runtime.asarray, fields)),
        )
        return n_splits

    def best_splits(self, nodes: Array, depth: int) -> int:
        """Record each split beside its node, and return the size of the next frontier.

        Small nodes move their rows at once, while they hold them.
        """
        if depth == 0:
            self._begin(nodes)
        if self.has_large:
            self._search_large()
        if self.sizing.small_rows:
            self._search_small()
        if self.sizing.frontier_sizes:
            return self.sizing.frontier_sizes[depth + 1]
        counts = self.runtime.read(self.frontier.counters)
        self.has_large = bool(counts[layout.LARGE_NODES])
        self.has_stored = bool(counts[layout.SLOTS])
        n_splits = int(counts[layout.CHUNK_SPLITS :].sum())
        if counts[layout.HANDED_OVER]:
            n_splits += self._hand_over(int(counts[layout.HANDED_OVER]))
        return 2 * n_splits

    def partition(self, nodes: Array, splits: int, depth: int) -> Array:
        options, launch, frontier = self.options, self.launcher.launch, self.frontier
        children = self.runtime.empty((splits, N_NODE_FIELDS), np.int64)
        if not splits:
            return children
        if self.has_large:
            n_blocks = self._tile_blocks(self._most_large_nodes())
            threads = (
                options.boosting_tile_threads if self.sizing.subtracts else options.tile_threads
            )
            launch(
                programs.PARTITION,
                "split_tiles",
                n_blocks,
                threads,
                self.table,
                self.growth,
                frontier.struct,
            )
            launch(
                programs.PARTITION, "move_tiles", n_blocks, threads, self.growth, frontier.struct
            )
        self.frontier = self._frontier_of(children)
        if self.sizing.subtracts:
            self.next_slot += nodes.shape[0]
        is_last = depth + 1 == self.rule.max_depth
        launch(
            programs.GROWTH,
            "make_children",
            frontier.n_chunks,
            options.threads,
            *(
                self.table,
                self.targets,
                self.growth,
                frontier.struct,
                self.frontier.struct,
                is_last,
            ),
        )
        return children

    def draws(self) -> Array:
        return self.batch.draws
