"""Grows one batch of trees, a depth at a time, in fused kernels.

Each frontier's nodes are listed by size on the device, and blocks loop over those lists, so the
host need not know their lengths. A forest reads one small record at each depth, to size the next
frontier. Boosting pads its frontiers instead, and reads nothing.
"""

from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.table import MAX_ROWS
from gputrees.engines.contract import N_NODE_FIELDS, RANDOM, Batch
from gputrees.engines.cuda import layout, programs
from gputrees.engines.cuda.best_first import BestSplits
from gputrees.engines.cuda.exact import ExactSearch
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.rows import table_struct, targets_struct
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sizing import MOST_LEAVES, Blocks, Problem, padded_sizes, size_up

_COUNTERS_AT_ONCE = 2**14


class Frontier(NamedTuple):
    """A frontier, and the work space that goes with it."""

    nodes: Array
    lists: Array
    counters: Array
    n_chunks: int
    struct: Struct


class CudaGrowth:
    """The contract's `Growth`: it launches the kernels that search and partition each frontier."""

    def __init__(
        self,
        launcher: Launcher,
        options: Options,
        problem: Problem,
        batch: Batch,
        spare_bytes: int,
    ) -> None:
        self.launcher, self.runtime, self.options = launcher, launcher.runtime, options
        self.problem, self.batch = problem, batch
        table, targets, self.rule = problem
        self.table = table_struct(launcher, table)
        self.has_labels = targets.labels.shape[1] > 0
        self.n_draws = batch.draws.shape[0]
        self.most_blocks = self.runtime.limits.n_processors * options.blocks_per_processor
        self.zeros = self.runtime.zeros(_COUNTERS_AT_ONCE, np.int64)
        self.spare_bytes = spare_bytes
        self.own_draws, self.spare_draws = batch.draws, self.runtime.empty(self.n_draws, np.int64)
        self.is_batch_stale = False  # whether `batch.draws` must be rewritten from `own_draws`
        sizes = padded_sizes(self.rule, options, batch.roots.shape[0], self.n_draws)
        self.limits_leaves = bool(sizes) and 0 < self.rule.max_leaves <= MOST_LEAVES
        if self.limits_leaves:
            self.best = BestSplits(launcher, batch.roots, sizes, self.rule.max_leaves)

    def _counters(self, count: int) -> Array:
        """Return zeros that are cut from a larger array, to save a launch for each frontier."""
        if count > self.zeros.shape[0]:
            self.zeros = self.runtime.zeros(max(count, _COUNTERS_AT_ONCE), np.int64)
        counters, self.zeros = self.zeros[:count], self.zeros[count:]
        return counters

    def _total_roots(self, roots: Array) -> programs.Variant:
        """Set the roots' sums, and find how wide sums can be and if draws can carry labels."""
        n_trees, threads = roots.shape[0], self.options.threads
        n_shares = self.launcher.shares(n_trees, self.n_draws // n_trees, threads)
        findings, targets = self._counters(3 * n_trees), self.problem[1]
        sums, labels = map(self.runtime.asarray, (targets.sums, targets.labels))
        n_sets, n_rows, width = sums.shape
        self.launcher.launch(
            programs.GROWTH,
            "total_roots",
            n_trees * n_shares,
            threads,
            *(sums, n_rows * width if n_sets > 1 else 0, width, self.batch.draws, roots, n_shares),
            *(labels.shape[1] == 1 and width <= 2, labels, self.spare_draws, findings),
        )
        if self.rule.boosting:
            return programs.Variant.of(targets, self.rule, True, True)
        weight, total, n_unlabelled = self.runtime.read(findings).reshape(-1, 3).max(0).tolist()
        variant = programs.Variant.of(targets, self.rule, weight >= 2**31, total >= 2**31)
        return variant._replace(carries_labels=not n_unlabelled)

    def _begin(self, roots: Array) -> None:
        (table, targets, rule), batch, runtime = self.problem, self.batch, self.runtime
        n_trees, variant = roots.shape[0], self._total_roots(roots)
        self.targets = targets_struct(
            self.launcher, targets, self.options.threads, rule.signs, variant.carries_labels
        )
        if variant.carries_labels:
            self.own_draws, self.spare_draws = self.spare_draws, self.own_draws
        sizing = self.sizing = size_up(
            self.launcher,
            self.options,
            self.problem,
            variant,
            n_trees,
            self.n_draws,
            self.spare_bytes,
        )
        self.programs = programs.searches(variant, sizing.fill_pitch, sizing.n_spills > 0)
        self.spills = runtime.empty(sizing.n_spills * sizing.spill_words, np.uint32)
        self.offers = runtime.empty((sizing.n_offers, layout.OFFER_WORDS), np.int64)
        self.histograms = runtime.zeros(sizing.n_slots * sizing.slot_words, np.int64)
        self.growth = self.launcher.struct(
            "Growth",
            feature_orders=runtime.asarray(rule.feature_orders),
            limits=runtime.asarray(batch.limits),
            places=runtime.asarray(batch.places),
            draws=self.own_draws,
            spare_draws=self.spare_draws,
            histograms=self.histograms,
            n_levels=batch.places.shape[1],
            n_orders=rule.feature_orders.shape[0],
            order_length=rule.feature_orders.shape[1],
            search=rule.search,
            max_features=min(rule.max_features, table.bins.shape[0]),
            least_rows=min(rule.least_rows, MAX_ROWS),
            min_rows_leaf=min(rule.min_rows_leaf, MAX_ROWS),
            **sizing.for_kernels(),
        )
        self.exact = ExactSearch(self.launcher, self.options, self.problem, batch, self.spare_bytes)
        # Once a frontier has no node of some size or more, nor has any below it.
        self.has_medium, self.has_large = sizing.medium_rows > sizing.small_rows, True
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

    def _most_nodes_over(self, n_rows: int) -> int:
        return min(self.frontier.nodes.shape[0], self.n_draws // (n_rows + 1))

    def _most_large_nodes(self) -> int:
        return self._most_nodes_over(self.sizing.medium_rows)

    def _most_medium_nodes(self) -> int:
        return self._most_nodes_over(self.sizing.small_rows)

    def _most_tiles(self, n_nodes: int) -> int:
        return n_nodes + self.n_draws // self.sizing.tile_rows

    def _tile_blocks(self) -> int:
        return min(self._most_tiles(self._most_large_nodes()), self.most_blocks)

    def _fill_histograms(self) -> None:
        sizing, frontier, threads = self.sizing, self.frontier.struct, self.options.fill_threads
        n_runs = blocks_for(sizing.n_stored, sizing.fill_width)
        n_tiles = self._most_tiles(min(self._most_large_nodes(), sizing.n_slots))
        n_shares = min(sizing.fill_shares, n_tiles)
        program, n_blocks = self.programs.histograms, n_runs * n_shares
        pieces = self.growth, frontier, n_runs, n_shares
        if self.rule.search == RANDOM:
            self.launcher.launch(program, "find_ranges", n_blocks, threads, self.table, *pieces)
        self.launcher.launch(
            program,
            "fill_histograms",
            n_blocks,
            threads,
            *(self.table, self.targets, *pieces),
            shared_bytes=sizing.fill_bytes,
        )

    def _search_large(self) -> None:
        sizing, options, frontier = self.sizing, self.options, self.frontier.struct
        if self.has_labels:
            self.launcher.launch(
                programs.GROWTH,
                "find_mixed",
                self._tile_blocks(),
                options.tile_threads,
                *(self.targets, self.growth, frontier),
            )
        if self.has_stored:
            self._fill_histograms()
        if sizing.subtracts:
            self._search_stored()
        else:
            self._search_in_blocks(layout.LARGE_NODES, self._most_large_nodes(), sizing.large)

    def _search_stored(self) -> None:
        n_nodes, threads = self._most_large_nodes(), self.options.boosting_search_threads
        program, frontier = self.programs.stored, self.frontier.struct
        blocks_per_node = blocks_for(self.sizing.n_stored * layout.WARP, threads)
        self.launcher.launch(
            program,
            "search_stored",
            n_nodes * blocks_per_node,
            threads,
            *(self.targets, self.growth, frontier, blocks_per_node, self.offers),
        )
        self.launcher.launch(
            program,
            "pick_stored",
            n_nodes,
            layout.WARP,
            *(self.table, self.targets, self.growth, frontier, self.offers),
        )

    def _search_in_blocks(self, nodes_list: int, most_nodes: int, blocks: Blocks) -> None:
        self.launcher.launch(
            self.programs.large,
            "search_large",
            min(most_nodes, self.sizing.n_spills or self.most_blocks),
            blocks.threads,
            *(self.table, self.targets, self.growth, self.frontier.struct, nodes_list),
            *(blocks.histogram_bytes, self.spills, self.sizing.spill_words),
            shared_bytes=blocks.shared_bytes,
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

    def best_splits(self, nodes: Array, depth: int) -> int:
        """Record each split beside its node, and return the size of the next frontier.

        Small nodes move their rows at once, while they hold them.
        """
        if depth == 0:
            self._begin(nodes)
        self.is_batch_stale = self.own_draws is not self.batch.draws
        if self.has_large:
            self._search_large()
        if self.has_medium:
            self._search_in_blocks(
                layout.MEDIUM_NODES, self._most_medium_nodes(), self.sizing.medium
            )
        if self.sizing.small_rows:
            self._search_small()
        if self.sizing.frontier_sizes:
            return self.sizing.frontier_sizes[depth + 1]
        counts = self.runtime.read(self.frontier.counters)
        self.has_large = bool(counts[layout.LARGE_NODES])
        self.has_medium &= self.has_large or bool(counts[layout.MEDIUM_NODES])
        self.has_stored = bool(counts[layout.SLOTS])
        n_splits, frontier = int(counts[layout.CHUNK_SPLITS :].sum()), self.frontier
        if n_sorted := int(counts[layout.SORTED_NODES]):
            structs = self.table, self.targets, self.growth, frontier.struct
            self.exact.fused(
                self.programs.sorted, structs, n_sorted, int(counts[layout.SORTED_STARTS])
            )
            # Rather than wait to hear which of them split, make room for all, and pad the rest.
            n_splits += n_sorted
        if n_handed_over := int(counts[layout.HANDED_OVER]):
            indices = frontier.lists[layout.HANDED_OVER, :n_handed_over]
            self.draws()  # Array code reads the batch's own.
            n_splits += self.exact.in_array_code(frontier.struct, frontier.nodes, indices)
        return 2 * n_splits

    def _move_rows(self) -> None:
        options, launch, frontier = self.options, self.launcher.launch, self.frontier.struct
        if self.has_large:
            n_blocks = self._tile_blocks()
            threads = (
                options.boosting_tile_threads if self.sizing.subtracts else options.tile_threads
            )
            structs = self.table, self.growth, frontier
            launch(programs.PARTITION, "split_tiles", n_blocks, threads, *structs)
            launch(programs.PARTITION, "move_tiles", n_blocks, threads, self.growth, frontier)
        if self.has_medium:
            n_warps = options.tile_threads // layout.WARP
            launch(
                programs.PARTITION,
                "split_medium",
                min(blocks_for(self._most_medium_nodes(), n_warps), self.most_blocks),
                options.tile_threads,
                *(self.table, self.growth, frontier),
                shared_bytes=8 * n_warps * self.sizing.medium_rows,
            )

    def partition(self, nodes: Array, splits: int, depth: int) -> Array:
        self.is_batch_stale = self.own_draws is not self.batch.draws
        if self.limits_leaves:
            children = self.best.keep(
                self.growth, self.frontier.struct, splits, self.options.threads
            )
        else:
            children = self.runtime.empty((splits, N_NODE_FIELDS), np.int64)
        if not splits:
            return children
        self._move_rows()
        parents, self.frontier = self.frontier, self._frontier_of(children)
        if self.sizing.subtracts:
            self.next_slot += splits // 2
        self._make_children(parents, is_last=depth + 1 == self.rule.max_depth)
        return children

    def _make_children(self, parents: Frontier, is_last: bool) -> None:
        self.launcher.launch(
            programs.GROWTH,
            "make_children",
            parents.n_chunks,
            self.options.threads,
            *(self.table, self.targets, self.growth),
            *(parents.struct, self.frontier.struct, is_last),
        )

    def draws(self) -> Array:
        """Return the batch's array, which is spare room while the draws carry their labels."""
        if self.is_batch_stale:
            threads = self.options.threads
            self.launcher.launch(
                programs.GROWTH,
                "drop_labels",
                self.launcher.shares(1, self.n_draws, threads),
                threads,
                *(self.own_draws, self.n_draws, self.batch.draws),
            )
            self.is_batch_stale = False
        return self.batch.draws
