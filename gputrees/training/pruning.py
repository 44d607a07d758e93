"""`max_leaf_nodes` and `ccp_alpha`: splits are measured as they grow, and the weak ones are cut."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.core.arrays import (
    Array,
    arange,
    beside,
    flat,
    full,
    lookup,
    namespace,
    put,
    to_host,
    where_true,
)
from gputrees.core.trees import LEAF
from gputrees.engines.contract import CHILD, PURE, SIZE, TEST, THRESHOLD, TREE, WEIGHT, Growth
from gputrees.training.best_first import BestFirstOrder
from gputrees.training.decreases import Measure

# An alpha from the pruning path must cut its branch, however the branch's sum was rounded.
_JUST_OVER = 1 + 2.0**-40


class Pruning:
    """Wraps a `Growth` to measure its splits, and closes nodes that cannot be among the best."""

    limits_leaves = False

    def __init__(
        self, growth: Growth, measure: Measure, n_trees: int, max_leaves: int | None
    ) -> None:
        self._growth, self._measure = growth, measure
        self._order = BestFirstOrder(n_trees, max_leaves - 1) if max_leaves else None
        self._is_open: np.ndarray | None = None  # which next nodes may be split; None if all may
        self.decreases: list[Array] = []  # what each node of each frontier removes; 0 at a leaf

    def best_splits(self, nodes: Array, depth: int) -> Any:
        if self._is_open is not None:
            self._closed = beside(nodes, np.flatnonzero(~self._is_open))
            self._records = lookup(nodes, self._closed)
            self._records[:, TEST] = LEAF
            if not self._is_open.any():
                return None
            empty = namespace(nodes).asarray(self._records, copy=True)
            empty[:, SIZE], empty[:, TEST] = 0, PURE
            put(nodes, self._closed, empty)
        return self._growth.best_splits(nodes, depth)

    def partition(self, nodes: Array, splits: Any, depth: int) -> Array:
        children = nodes[:0, :]
        if self._is_open is None or self._is_open.any():
            children = self._growth.partition(nodes, splits, depth)
        if self._is_open is not None:
            put(nodes, self._closed, self._records)
        decreases = full(nodes, nodes.shape[0], 0.0, namespace(nodes).float64)
        parents = where_true(nodes[:, TEST] >= 0)
        if end := 2 * parents.shape[0]:
            put(decreases, parents, self._measure(children[:end:2, :], children[1:end:2, :]))
        self.decreases.append(decreases)
        if self._order:
            records = to_host(nodes)
            is_open = self._order.add(records[:, TEST] >= 0, records[:, TREE], to_host(decreases))
            self._is_open = None
            if not (end and is_open.all()):  # An engine may have padded the children.
                self._is_open = np.pad(is_open, (0, children.shape[0] - end))
        return children

    def draws(self) -> Array:
        return self._growth.draws()

    def _best_first(self, frontiers: list[Array]) -> list[Array]:
        """Mark, in each frontier, the splits that best-first growth takes within `max_leaves`."""
        if not self._order:
            return [nodes[:, TEST] >= 0 for nodes in frontiers]
        ends = np.cumsum([nodes.shape[0] for nodes in frontiers])
        is_kept = np.zeros(ends[-1], bool)
        is_kept[self._order.nodes] = True
        return [beside(frontiers[0], part) for part in np.split(is_kept, ends[:-1])]

    def _worth_their_leaves(
        self, frontiers: list[Array], kept: list[Array], alpha: float
    ) -> list[Array]:
        """Keep those of the `kept` splits whose best branch removes over `alpha` for each split."""
        xp = namespace(frontiers[0])
        prices = xp.astype(frontiers[0][:, WEIGHT], xp.float64) * (alpha * _JUST_OVER)
        kept, below = list(kept), self.decreases[-1] * 0.0
        for depth in reversed(range(len(frontiers) - 1)):
            nodes, lefts = frontiers[depth], frontiers[depth][:, CHILD]
            profits = self.decreases[depth] - lookup(prices, nodes[:, TREE])
            profits += lookup(below, lefts) + lookup(below, lefts + 1)
            kept[depth] = kept[depth] & (profits > 0.0)
            below = xp.where(kept[depth], profits, 0.0)
        return kept

    def pruned(self, frontiers: list[Array], alpha: float = 0.0) -> Iterator[Array]:
        """Yield the grown frontiers after pruning, and cut `decreases` down to match.

        `alpha` is what a split must remove for each unit of its tree's weight.
        """
        xp, last = namespace(frontiers[0]), frontiers[-1]
        self.decreases[len(frontiers) - 1 :] = [full(last, last.shape[0], 0.0, xp.float64)]
        kept = self._best_first(frontiers)
        if alpha:
            kept = self._worth_their_leaves(frontiers, kept, alpha)
        grown, self.decreases = self.decreases, []
        reached = arange(last, frontiers[0].shape[0])
        for frontier, is_kept, decreases in zip(frontiers, kept, grown, strict=True):
            if not reached.shape[0]:
                return
            nodes, stays = lookup(frontier, reached), lookup(is_kept, reached)
            self.decreases.append(xp.where(stays, lookup(decreases, reached), 0.0))
            reached = flat(nodes[:, CHILD][stays][:, None] + arange(nodes, 2))
            nodes[:, TEST] = xp.where(stays | (nodes[:, TEST] < 0), nodes[:, TEST], LEAF)
            nodes[:, THRESHOLD] = xp.where(stays, nodes[:, THRESHOLD], 0)
            n_splits = xp.cumulative_sum(xp.astype(stays, xp.int64))
            nodes[:, CHILD] = xp.where(stays, 2 * n_splits - 2, 0)
            yield nodes
