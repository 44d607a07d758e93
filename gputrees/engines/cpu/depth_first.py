"""Grows whole trees depth first, on one thread.

A frontier takes in all the rows of a tree, so on a large table each depth reads them from memory
again. Depth first, a subtree's rows stay in the cache from the moment that they fit there. On a
large table, such a subtree also copies its bins side by side, so that they fill whole cache lines.
A node's split depends only on its rows and its seed, so none of this changes a result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.core.trees import LEAF, LOW_WORD
from gputrees.engines.contract import (
    CHILD,
    N_NODE_FIELDS,
    SIZE,
    START,
    TEST,
    THRESHOLD,
    WEIGHT,
    GrownTrees,
    Rule,
)
from gputrees.engines.cpu.buckets import TARGETS
from gputrees.engines.cpu.frontier import fetch_rows, rows_of, split_node
from gputrees.engines.cpu.growth import NodeGrowth
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    copy_bytes,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    prefetch,
    select,
)
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS, write_children
from gputrees.engines.cpu.search import LOOKAHEAD
from gputrees.engines.cpu.work_space import WorkSpace, scratch_in

_DEPTH = CHILD  # A node on the stack needs no CHILD, and keeps its depth there.
# A finished node. Its word is the threshold of a split, or the weight of a leaf.
_RECORD = np.dtype([*((name, "i4") for name in ("depth", "test", "start", "size")), ("word", "i8")])
_COPIED_BYTES = 2**20  # the most bins that a subtree copies
_FETCHED_ROWS = 256  # A subtree of up to this many rows prefetches them all, once.
_CELLS_PER_CALL = 2**25  # under a second of work, after which Ctrl-C gets its turn


@inline
def _copy_bins(
    draws: Pointer, size: int, bins: np.ndarray, copied: Pointer, saved: Pointer
) -> None:
    """Copy the bins of these draws. Save each draw, and put its new row in its high word."""
    width = bins.shape[1]
    for i in range(size):
        coming = ahead(pointer(bins), (draws[min(i + LOOKAHEAD, size - 1)] & LOW_WORD) * width)
        prefetch(coming)
        prefetch(ahead(coming, width - 1))
        saved[i], row = draws[i], draws[i] & LOW_WORD
        copy_bytes(ahead(pointer(bins), row * width), ahead(copied, i * width), width)
        draws[i] = i << 32 | row


@inline
def _restore(draws: Pointer, start: int, end: int, saved: Pointer) -> None:
    """Undo what `_copy_bins` did to these draws, which keep their new order."""
    for i in range(start, end):
        draws[i] = saved[draws[i] >> 32]


@kernel
def _grow_some(
    work: WorkSpace,
    stack: np.ndarray,
    n_stacked: int,
    spare: tuple[np.ndarray, ...],
    records: np.ndarray,
    limits: tuple[int, int],
    fit: tuple[Any, ...],
) -> tuple[int, int]:
    """Take nodes off the stack, record them, and put their children on it, the left one on top.

    It stops once it has searched some rows, or filled the stack. Returns how many nodes are then
    on the stack, and how many it has recorded.
    """
    keep_loops_plain()
    (max_depth, rows_left), (split, copied, saved) = limits, spare
    (_, bins, _, _, _), batch, (_, _, least_rows, _, _) = fit
    draws, copied_start, copied_end = pointer(batch[0]), 0, 0
    search, scratch, n_recorded, fetched_end = work.search[0], scratch_in(work), 0, 0
    while 0 < n_stacked < len(stack) and rows_left > 0:
        n_stacked -= 1
        node = ahead(pointer(stack), n_stacked * N_NODE_FIELDS)
        start, size, depth = node[START], node[SIZE], node[_DEPTH]
        if size >= least_rows and depth < max_depth:
            if start >= copied_end and size <= len(saved):
                _restore(draws, copied_start, copied_end, pointer(saved))
                _copy_bins(ahead(draws, start), size, bins, pointer(copied), pointer(saved))
                copied_start, copied_end = start, start + size
            if start >= fetched_end and size <= _FETCHED_ROWS:
                fetch_rows(node, size, fit, start >= copied_end, True)
                fetched_end = start + size
            search.is_cached = start < fetched_end
            rows = rows_of(node, fit, pointer(copied), start < copied_end)
            split_node(search, scratch, node, rows, pointer(split), fit)
            rows_left -= size
        record = records[n_recorded]
        record.depth, record.test, record.start, record.size = depth, node[TEST], start, size
        record.word = select(node[TEST] >= 0, node[THRESHOLD], node[WEIGHT])
        n_recorded += 1
        if node[TEST] >= 0:
            left = ahead(node, N_NODE_FIELDS)
            write_children(node, pointer(split), left, node)
            left[_DEPTH] = node[_DEPTH] = depth + 1
            n_stacked += 2
    _restore(draws, copied_start, copied_end, pointer(saved))
    return n_stacked, n_recorded


@kernel
def _sort_by_depth(records: np.ndarray, counts: np.ndarray, grown: GrownTrees) -> None:
    """List each tree's nodes breadth first. Those of one depth are already in their order.

    `counts` is work space, with a row of two zeros for each depth.
    """
    keep_loops_plain()
    first = n_splits = n_leaves = 0
    for tree in range(len(grown.tree_sizes)):
        end, n_depths = first, 0
        while end == first or (end < len(records) and records[end].depth):
            counts[records[end].depth, np.int64(records[end].test < 0)] += 1
            n_depths = max(n_depths, records[end].depth + 1)
            end += 1
        for depth in range(n_depths):
            counts[depth, 0], n_splits = n_splits, n_splits + counts[depth, 0]
            counts[depth, 1], n_leaves = n_leaves, n_leaves + counts[depth, 1]
        for index in range(first, end):
            record = records[index]
            split, leaf = counts[record.depth, 0], counts[record.depth, 1]
            grown.tests[split + leaf] = max(record.test, LEAF)
            counts[record.depth, np.int64(record.test < 0)] += 1
            if record.test >= 0:
                grown.thresholds[split] = record.word
            else:
                grown.leaf_starts[leaf], grown.leaf_rows[leaf] = record.start, record.size
                grown.leaf_weights[leaf] = record.word
                grown.may_be_mixed[leaf] = record.test == LEAF
        for depth in range(n_depths):
            counts[depth, 0] = counts[depth, 1] = 0
        grown.tree_sizes[tree], first = end - first, end


class DepthFirstGrowth(NodeGrowth):
    """A `WholeGrowth`. A caller that has to see each frontier can still grow it depth by depth."""

    def _spare(self, rule: Rule) -> tuple[np.ndarray, ...]:
        """Return room for a split, and for the bins and draws of a subtree if copies will pay."""
        n_rows, width = self.fit[0][1].shape
        n_copied = _COPIED_BYTES // width
        pays = n_rows >= 8 * n_copied and width <= 64 * rule.max_features
        # With several targets, a search reads the high words of the draws.
        if not pays or self.search["kind"] == TARGETS:
            n_copied = 0
        copied, saved = np.empty((n_copied, width), np.uint8), np.empty(n_copied, np.int64)
        return np.empty(N_SPLIT_FIELDS, np.int64), copied, saved

    def grow_trees(self, rule: Rule, tick: Callable[[], None]) -> GrownTrees:
        roots, n_draws = self.batch.roots, len(self.batch.draws)
        n_trees, spare = len(roots), self._spare(rule)
        records = np.empty(n_trees + 2 * min(n_draws, n_trees << min(rule.max_depth, 31)), _RECORD)
        limits = rule.max_depth, _CELLS_PER_CALL // rule.max_features + 1
        stack, n_stacked, n_nodes = roots[::-1], n_trees, 0
        while n_stacked:
            if n_stacked == len(stack):
                stack = np.resize(stack, (2 * n_stacked + 32, N_NODE_FIELDS))
            n_stacked, n_more = _grow_some(
                self._work(0), stack, n_stacked, spare, records[n_nodes:], limits, self.fit
            )
            n_nodes += n_more
            tick()
        self.work.clear()
        n_leaves = (n_nodes + n_trees) // 2
        grown = GrownTrees(
            tree_sizes=np.empty(n_trees, np.int64),
            tests=np.empty(n_nodes, np.int32),
            thresholds=np.empty(n_nodes - n_leaves, np.int64),
            leaf_starts=np.empty(n_leaves, np.int32),
            leaf_rows=np.empty(n_leaves, np.int32),
            leaf_weights=np.empty(n_leaves),
            may_be_mixed=np.empty(n_leaves, bool),
        )
        counts = np.zeros((records["depth"][:n_nodes].max() + 1, 2), np.int64)
        _sort_by_depth(records[:n_nodes], counts, grown)
        return grown
