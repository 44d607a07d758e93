"""Predicts a few rows with NumPy alone, so that a service need never wait for Numba to load.

With so few rows, the number of NumPy calls decides the time. So all the trees are walked at once,
with a handful of calls for each depth, and all their leaves are added with one.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from gputrees.core.arrays import spread
from gputrees.core.keys import LOWEST_KEY, MISSING_KEY, keys_of
from gputrees.core.sparse_block import SparseBlock
from gputrees.core.trees import MISSING_PLACE, Nodes, Trees
from gputrees.engines.array import ArrayEngine, traversal
from gputrees.engines.contract import SHARES, VALUES

_MOST_NUMBERS = 2**20  # in a temporary array; larger jobs are left to the array engine
_DEPTHS_BETWEEN_CHECKS = 3
_PAIR = np.dtype("V16")  # NumPy moves two keys much sooner as one item than as an axis.
_PLACES_TWICE = np.arange(MISSING_PLACE + 1).repeat(2)
_PLACES_TWICE[-2:] = LOWEST_KEY, MISSING_KEY


def _keys_by_test(trees: Trees, keys: np.ndarray) -> np.ndarray:
    """Lay out (n_trees or 1, n_rows, n_features + 1) pairs of keys, for a node's test to pick from.

    The first of a pair has a missing value as the lowest key, which goes left, and the second as
    the highest. The pair before the features serves a leaf's test of -1, and keeps the walk there.
    """
    is_missing = keys == MISSING_KEY
    twice = np.empty((1, len(keys), 2 * keys.shape[1] + 2), np.int64)
    twice[0, :, 1] = LOWEST_KEY
    twice[0, :, 2::2] = keys + is_missing  # The highest int64 wraps around to the lowest.
    twice[0, :, 3::2] = keys
    pairs = twice.view(_PAIR)
    if not trees.places.shape[1]:
        return pairs
    # Each tree has its own place for a level, which stands in for the level's key.
    categories = (trees.level_starts >= 0).nonzero()[0]
    levels = keys.take(categories, axis=1).view(np.float64)  # These keys are the floats' own bits.
    at = np.fmax(levels, 0.0).astype(np.int64) + trees.level_starts[categories]
    places = trees.places.take(at, axis=1)
    places[:, is_missing.take(categories, axis=1)] = MISSING_PLACE
    pairs = pairs.repeat(trees.n_trees, axis=0)
    pairs[:, :, categories + 1] = _PLACES_TWICE.view(_PAIR).take(places)
    return pairs


def _walk(trees: Trees, cells: np.ndarray) -> np.ndarray:
    """Return the (n_trees, n_rows) leaves in `trees.nodes` at which the rows end."""
    if isinstance(cells, SparseBlock):
        return traversal.walk(trees, cells, 0, trees.n_trees)
    keys, n_rows, n_trees = keys_of(cells), len(cells), trees.n_trees
    if 2 * keys.size * (n_trees if trees.places.shape[1] else 1) > _MOST_NUMBERS:
        return traversal.walk(trees, keys, 0, n_trees)
    pairs = _keys_by_test(trees, keys)
    by_test = pairs.ravel().view(np.int64)
    firsts = np.arange(2, len(by_test), 2 * pairs.shape[2])
    if len(pairs) < n_trees:
        firsts = firsts[None].repeat(n_trees, axis=0).ravel()
    at = trees.tree_starts[:-1].repeat(n_rows)
    nodes = trees.nodes.take(at, axis=0)
    thresholds, halves = nodes[:, 0], nodes.view(np.int32)
    jumps, tests = halves[:, 2], halves[:, 3]
    while np.count_nonzero(jumps):
        for _ in range(_DEPTHS_BETWEEN_CHECKS):
            at += jumps + (by_test[firsts + tests] > thresholds)
            trees.nodes.take(at, axis=0, out=nodes, mode="clip")
    return at.reshape(n_trees, n_rows)


def _as_shares_or_votes(values: np.ndarray, leaves: np.ndarray, mode: int) -> np.ndarray:
    """Turn the class weights of consecutive leaves into what each adds to its class."""
    if mode == SHARES:
        return values / np.bincount(leaves, values).take(leaves)
    # The sort is stable, so the first class wins a tie.
    heaviest = np.lexsort((-values, leaves))[np.diff(leaves, prepend=-1) > 0]
    return np.bincount(heaviest, minlength=len(values)).astype(np.float64)


class SmallBatchEngine(ArrayEngine):
    """The array engine on NumPy, with a traversal that gives the same bits in far fewer calls."""

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def find_leaves(self, trees: Trees, cells: np.ndarray) -> np.ndarray:
        return (_walk(trees, cells).T - trees.tree_starts[:-1]).astype(np.int32, order="C")

    def add_leaves(
        self,
        trees: Trees,
        cells: np.ndarray,
        totals: np.ndarray,
        mode: int,
        skip: np.ndarray | None = None,
    ) -> None:
        leaves = Nodes(trees.nodes.take(_walk(trees, cells).ravel(), axis=0))
        entries = leaves.first_entries + trees.entry_starts[:-1].repeat(cells.shape[0])
        n_entries, walks = leaves.n_entries, np.arange(len(entries))
        if (n_numbers := n_entries.sum()) > _MOST_NUMBERS or skip is not None:
            super().add_leaves(trees, cells, totals, mode, skip)
            return
        if n_numbers > len(entries):
            walks, entries = spread(entries, n_entries)
        values = trees.entry_values.take(entries)
        if mode != VALUES:
            values = _as_shares_or_votes(values, walks, mode)
        # This adds one number at a time, and so each row's leaves in the order of their trees.
        at = trees.entry_columns.take(entries)
        if cells.shape[0] > 1:
            at = at + walks % cells.shape[0] * totals.shape[1]
        np.add.at(totals.reshape(-1, copy=False), at, values)
