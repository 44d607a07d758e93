"""The exact search of nodes that are not small: with `max_bins=None`, or where no bin can split.

One warp sorts one feature of one node. A node too long for that goes to the array engine, whose
sort takes the whole device, but whose every operation waits for the host.
"""

from functools import cached_property

import numpy as np

from gputrees.core.arrays import Array
from gputrees.engines.array.search import Search
from gputrees.engines.contract import EXACT, Batch, Rule
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.layout import OFFER_WORDS, WARP
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sizing import Problem
from gputrees.engines.cuda.sources import Program

_BYTES_PER_CHUNK_ITEM = 1024  # generous: the array engine's search sorts twice its chunk
_ITEM_WORDS = 2  # for each row: the sort goes back and forth
_CHANNEL_WORDS = 3
# Each share has its items for a row, and an offer for each node, which has at least 33 rows.
_BYTES_PER_ROW = 8 * _ITEM_WORDS + blocks_for(8 * OFFER_WORDS, WARP)


def chunk_size_for(options: Options, free_bytes: int) -> int:
    """Return the size of the chunks in which array code can work with this much memory."""
    return min(max(free_bytes // _BYTES_PER_CHUNK_ITEM, 2**12), options.chunk_size)


def _shares(options: Options, rule: Rule, n_rows: int, spare_bytes: int) -> int:
    """Return how many warps share a node's features. Each needs memory for the node's rows."""
    room = min(spare_bytes, options.histogram_bytes) // (_BYTES_PER_ROW * n_rows)
    return max(min(rule.max_features, rule.feature_orders.shape[1], room), 1)


def sorting_bytes(options: Options, rule: Rule, n_rows: int, spare_bytes: int) -> int:
    """Return the bytes that a fused search of this many rows allocates."""
    return _shares(options, rule, n_rows, spare_bytes) * _BYTES_PER_ROW * n_rows


class ExactSearch:
    """Records the splits of one batch's nodes."""

    def __init__(
        self,
        launcher: Launcher,
        options: Options,
        problem: Problem,
        batch: Batch,
        spare_bytes: int,
    ) -> None:
        self.launcher, self.runtime, self.options = launcher, launcher.runtime, options
        self.problem, self.batch, self.spare_bytes = problem, batch, spare_bytes

    def fused(
        self, program: Program, structs: tuple[Struct, ...], n_nodes: int, n_rows: int
    ) -> None:
        """Search the nodes that a frontier lists as sorted, which hold `n_rows` between them."""
        (_, targets, rule), runtime, options = self.problem, self.runtime, self.options
        n_shares = _shares(options, rule, n_rows, self.spare_bytes)
        block_words = _CHANNEL_WORDS * (targets.n_classes or targets.sums.shape[2] - 1)
        n_blocks = min(
            n_nodes * n_shares,
            runtime.limits.n_processors * options.blocks_per_processor,
            max(self.spare_bytes // (8 * block_words), 1),
        )
        items = runtime.empty((n_shares, n_rows, _ITEM_WORDS), np.int64)
        channel_sums = runtime.empty((n_blocks, block_words), np.int64)
        offers = runtime.empty((n_nodes, n_shares, OFFER_WORDS), np.int64)
        self.launcher.launch(
            program,
            "search_sorted",
            n_blocks,
            WARP,
            *structs,
            n_shares,
            items,
            channel_sums,
            offers,
        )
        self.launcher.launch(program, "pick_sorted", n_nodes, WARP, *structs, n_shares, offers)

    @cached_property
    def _array_search(self) -> Search:
        table, targets, rule = self.problem
        chunk_size = chunk_size_for(self.options, self.runtime.free_bytes())
        return Search(table, targets, rule._replace(search=EXACT), self.batch, chunk_size)

    def in_array_code(self, frontier: Struct, nodes: Array, indices: Array) -> int:
        """Search the nodes at these indices. Returns how many split."""
        xp, threads = self.runtime.xp, self.options.threads
        splits = self._array_search.best_splits(nodes, xp.sort(xp.astype(indices, xp.int64)))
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
            *(frontier, n_splits, *map(self.runtime.asarray, fields)),
        )
        return n_splits
