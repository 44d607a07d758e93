"""Quantiles from the training rows around each leaf, where a leaf alone has too few.

A leaf's *pool* is the smallest subtree that holds it and at least a given number of training rows.
For a row to predict, each tree gives a few evenly spaced rows of that row's pool, and a quantile is
read from all of those. So the work is the same for pools of any size.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array, arange, lookup, namespace, starts_of
from gputrees.core.threads import run_in_order
from gputrees.core.trees import LOW_WORD, Nodes, Trees
from gputrees.model.kept_targets import N_PICKS, KeptTargets


def picks_per_tree(n_trees: int) -> int:
    return -(-N_PICKS // n_trees)


def read_off(coverage: np.ndarray, quantiles: np.ndarray, n_picks: int) -> np.ndarray:
    """The position of each quantile among a row's sorted picks. See `Calibration.coverage`."""
    return (
        np.minimum(coverage.searchsorted(quantiles), N_PICKS - 1) * (n_picks - 1) // (N_PICKS - 1)
    )


def _splits_by_depth(trees: Trees) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The splits at each depth of all the trees, with their left children."""
    jumps, nodes = Nodes(trees.nodes).jumps, trees.tree_starts[:-1]
    while len(splits := nodes[jumps[nodes] > 0]):
        yield splits, (lefts := splits + jumps[splits])
        nodes = np.column_stack([lefts, lefts + 1]).ravel()


class Pools(NamedTuple):
    """Holds each tree's training rows, in an order that makes every subtree's consecutive."""

    targets: Array  # ascending
    ranks: Array  # int32: tree after tree, each row's index in `targets`
    running: Array  # int64: whole weights summed before each of `ranks`; empty if all are equal
    firsts: Array  # (n_nodes,) int64: where the pool of a leaf starts in `ranks`
    sizes: Array  # (n_nodes,) int32: its number of rows

    def picks(self, nodes: Array) -> Array:
        """Pick (n_rows, n_picks, n_trees) ranks for rows that end at (n_rows, n_trees) nodes."""
        xp, count = namespace(nodes), picks_per_tree(nodes.shape[1])
        firsts, sizes = lookup(self.firsts, nodes), xp.astype(lookup(self.sizes, nodes), xp.int64)

        def evenly(lows: Array, widths: Array) -> Array:
            # Each leaf starts at a point of its own, so the trees do not all pick the same rows.
            shifts = lows * count + hashing.derive(nodes, 0) % widths
            return (
                shifts[:, None, :] + widths[:, None, :] * arange(nodes, count)[:, None]
            ) // count

        if not self.running.shape[0]:
            return lookup(self.ranks, evenly(firsts, sizes))
        lows, ends = lookup(self.running, firsts), firsts + sizes
        goals, at = evenly(lows, lookup(self.running, ends) - lows), firsts[:, None, :]
        # A bisection within each pool stays in the cache, as `searchsorted` would not.
        for bit in reversed(range(int(xp.max(sizes)).bit_length())):
            is_short = lookup(self.running, xp.minimum(at + 2**bit, ends[:, None, :])) <= goals
            at = at + (xp.astype(is_short, xp.int64) << bit)
        return lookup(self.ranks, at)


def pools_of(
    kept: KeptTargets, trees: Trees, output: int, pool_rows: Iterable[int], n_threads: int
) -> Iterator[Pools]:
    """Make the pools of one target, for each of these ascending least numbers of rows.

    Each overwrites the one before.
    """
    spans, depths = kept.starts, list(_splits_by_depth(trees))
    own_rows = [slice(*spans[tree : tree + 2]) for tree in range(trees.n_trees)]
    own_nodes = [slice(*trees.tree_starts[tree : tree + 2]) for tree in range(trees.n_trees)]
    sizes, firsts = np.empty(len(trees.nodes), np.int32), np.empty(len(trees.nodes), np.int64)
    for rows, nodes in zip(own_rows, own_nodes, strict=True):
        sizes[nodes] = np.bincount(kept.leaves[rows], minlength=len(sizes[nodes]))
    for splits, lefts in reversed(depths):
        sizes[splits] = sizes[lefts] + sizes[lefts + 1]
    firsts[trees.tree_starts[:-1]] = spans[:-1]
    for splits, lefts in depths:
        firsts[lefts] = first = firsts[splits]
        firsts[lefts + 1] = first + sizes[lefts]

    order = np.argsort(kept.targets[:, output], kind="stable")
    rank_of_row, ranks = order.argsort(), np.empty(spans[-1], np.int32)

    def fill(tree: int) -> None:
        starts = firsts[own_nodes[tree]][kept.leaves[own_rows[tree]]] - spans[tree]
        keys = starts << 32 | rank_of_row[slice(*kept.spans[tree])]
        ranks[own_rows[tree]] = np.sort(keys) & LOW_WORD

    run_in_order(fill, range(trees.n_trees), lambda _: None, n_threads)
    running, weights = np.zeros(0, np.int64), kept.weights[order]
    if weights.min() < weights.max():
        bits = 61 - (len(ranks) * picks_per_tree(trees.n_trees)).bit_length()
        whole = np.ceil(np.ldexp(weights / weights.max(), bits)).clip(1).astype(np.int64)
        running = starts_of(whole[ranks])

    for least in pool_rows:
        for splits, lefts in depths:
            for children in (lefts, lefts + 1):
                is_small = sizes[children] < least
                small, parents = children[is_small], splits[is_small]
                firsts[small], sizes[small] = firsts[parents], sizes[parents]
        yield Pools(kept.targets[order, output], ranks, running, firsts, sizes)
