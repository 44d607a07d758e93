"""Fitted trees as a few flat arrays: the form in which every engine traverses them.

A node is two int64 words. The second, its *link*, is `test << 32 | jump`.

- A split has `test = 2 * feature + (1 if missing values go right else 0)`, and its threshold key
  in the first word. Its left child lies `jump` nodes further on, and its right child after that.
- A leaf has `test = -1` and `jump = 0`, so a walk that reaches it stays there. Its first word is
  `n_entries << 32 | first_entry`, counted from its tree's first entry.

An *entry* is one number of a leaf, with the output column that it belongs to: a class and its
weight, a regression target and its mean, or a boosted output and its step.

Each tree lists its nodes breadth first, so the left child of its k-th split is node 2k + 1.

A tree gives each level of a category column a *place*, and splits on `place <= threshold`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import (
    Array,
    arange,
    full,
    lookup,
    namespace,
    put,
    spread,
    starts_of,
    where_true,
)

LEAF = -1
LOW_WORD = 0xFFFFFFFF
MISSING_PLACE = 2**16 - 1  # a level that the tree never saw counts as missing
MAX_TREE_NODES = 2**31 - 1
# For the fused traversals, the only code outside this file that reads a link.
TEST_SHIFT, FEATURE_SHIFT = 32, 33


class Nodes(NamedTuple):
    """A view of (n, 2) packed nodes, which gives their fields by name."""

    words: Array

    @staticmethod
    def packed(tests: Array, thresholds: Array, jumps: Array, entries: Array) -> "Nodes":
        """Pack nodes from int64 fields. A leaf, whose test is negative, gets one entry.

        `entries` gives the position of that entry.
        """
        xp, is_split = namespace(tests), tests >= 0
        first = xp.where(is_split, thresholds, entries + 2**32)
        links = xp.where(is_split, tests * 2**TEST_SHIFT + jumps, LEAF * 2**TEST_SHIFT)
        return Nodes(xp.stack([first, links], axis=1))

    @property
    def is_split(self) -> Array:
        return self.words[:, 1] >= 0

    @property
    def tests(self) -> Array:
        return self.words[:, 1] >> TEST_SHIFT

    @property
    def features(self) -> Array:
        """The feature that each node splits on, or -1 at a leaf."""
        return self.words[:, 1] >> FEATURE_SHIFT

    @property
    def missing_go_left(self) -> Array:
        return self.tests & 1 == 0

    @property
    def jumps(self) -> Array:
        """How many nodes further on each left child lies, or 0 at a leaf."""
        return self.words[:, 1] & LOW_WORD

    @property
    def thresholds(self) -> Array:
        """The highest key that each split sends left. It is unspecified at a leaf."""
        return self.words[:, 0]

    @property
    def first_entries(self) -> Array:
        """Each leaf's first entry, counted from its tree's. It is unspecified at a split."""
        return self.words[:, 0] & LOW_WORD

    @property
    def n_entries(self) -> Array:
        """The number of entries in each leaf. It is unspecified at a split."""
        return self.words[:, 0] >> 32


def _item_bytes(array: Array) -> int:
    xp = namespace(array)
    return 8 if array.dtype == xp.float64 else xp.iinfo(array.dtype).bits // 8


class Trees(NamedTuple):
    """Any number of trees, on one device."""

    nodes: Array  # (n_nodes, 2) int64
    tree_starts: Array  # (n_trees + 1,) int64: each root
    entry_starts: Array  # (n_trees + 1,) int64: each tree's first entry
    entry_columns: Array  # (n_entries,) uint16, ascending within a leaf
    entry_values: Array  # (n_entries,) float64
    level_starts: Array  # (n_features,) int64: a column's first level in `places`, or -1
    places: Array  # (n_trees, n_levels) uint16
    leaf_rows: Array  # (n_leaves,) int32: distinct training rows
    leaf_weights: Array  # (n_leaves,) float64; empty if the entries are class weights
    leaf_impurities: Array  # (n_leaves,) float64; empty but for regression trees
    weight_units: Array  # (n_trees,) float64: what a leaf's or class's weight of 1 stands for

    @property
    def n_trees(self) -> int:
        return self.tree_starts.shape[0] - 1

    @property
    def nbytes(self) -> int:
        return sum(array.size * _item_bytes(array) for array in self)

    def moved(self, move: Callable[[Array], Array]) -> "Trees":
        """The same trees, with every array passed through `move`."""
        return Trees(*(move(array) for array in self))

    def between(self, start: int, stop: int) -> "Trees":
        """Return trees `start` up to `stop`, which share the large arrays with these."""
        first_node, end_node = int(self.tree_starts[start]), int(self.tree_starts[stop])
        first_entry, end_entry = int(self.entry_starts[start]), int(self.entry_starts[stop])
        # A tree of n nodes has (n + 1) / 2 leaves.
        first_leaf, end_leaf = (first_node + start) // 2, (end_node + stop) // 2
        rows, weights, impurities = (
            array[first_leaf:end_leaf] if array.shape[0] else array
            for array in (self.leaf_rows, self.leaf_weights, self.leaf_impurities)
        )
        return Trees(
            self.nodes[first_node:end_node, :],
            self.tree_starts[start : stop + 1] - first_node,
            self.entry_starts[start : stop + 1] - first_entry,
            self.entry_columns[first_entry:end_entry],
            self.entry_values[first_entry:end_entry],
            self.level_starts,
            self.places[start:stop, :],
            rows,
            weights,
            impurities,
            self.weight_units[start:stop],
        )


def renumbered(trees: Trees, numbers: np.ndarray, level_starts: np.ndarray, n_levels: int) -> Trees:
    """Return host trees in which feature f has become `numbers[f]`.

    `level_starts` and `n_levels` describe the category levels of the new features.
    """
    nodes, before = trees.nodes.copy(), Nodes(trees.nodes)
    features = before.features[before.is_split]
    nodes[before.is_split, 1] += (numbers[features] - features) << FEATURE_SHIFT
    categories = np.flatnonzero(trees.level_starts >= 0)
    sizes = np.diff(trees.level_starts[categories], append=trees.places.shape[1])
    places = np.full((trees.n_trees, n_levels), MISSING_PLACE, np.uint16)
    places[:, spread(level_starts[numbers[categories]], sizes)[1]] = trees.places
    return trees._replace(nodes=nodes, level_starts=level_starts, places=places)


def no_trees(level_starts: np.ndarray, n_levels: int) -> Trees:
    """A model of no trees, on the host."""
    return Trees(
        np.empty((0, 2), np.int64),
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
        np.empty(0, np.uint16),
        np.empty(0),
        level_starts,
        np.empty((0, n_levels), np.uint16),
        np.empty(0, np.int32),
        np.empty(0),
        np.empty(0),
        np.empty(0),
    )


class Outline(NamedTuple):
    """The nodes of `Trees` as files hold them: with no index, so that none can be wrong."""

    tree_sizes: Array  # (n_trees,) int64
    tests: Array  # (n_nodes,) int32
    thresholds: Array  # (n_splits,) int64
    leaf_sizes: Array  # (n_leaves,) uint16: entries in each leaf


def link_nodes(outline: Outline) -> tuple[Array, Array, Array]:
    """Compute the `nodes`, `tree_starts` and `entry_starts` of the outlined trees."""
    xp = namespace(outline.tests)
    tree_starts = starts_of(outline.tree_sizes)
    tree_numbers = arange(tree_starts, outline.tree_sizes.shape[0])
    n_splits = outline.tree_sizes // 2
    words = full(tree_starts, 2 * outline.tests.shape[0], 0, xp.int64)

    splits = where_true(outline.tests >= 0)
    # Before the left child of split k come one root for each tree so far, and 2k children.
    jumps = xp.repeat(tree_numbers + 1, n_splits)
    jumps += 2 * arange(splits, splits.shape[0])
    jumps -= splits
    splits *= 2
    put(words, splits, outline.thresholds)
    splits += 1
    put(words, splits, jumps)
    del splits, jumps

    firsts = starts_of(outline.leaf_sizes)
    entry_starts = lookup(firsts, starts_of(n_splits + 1))
    firsts = firsts[:-1] - xp.repeat(entry_starts[:-1], n_splits + 1)
    firsts += xp.astype(outline.leaf_sizes, xp.int64) << 32
    put(words, 2 * where_true(outline.tests < 0), firsts)
    del firsts
    nodes, tests = xp.reshape(words, (-1, 2)), xp.astype(outline.tests, xp.int64)
    tests *= 2**TEST_SHIFT
    nodes[:, 1] += tests
    return nodes, tree_starts, entry_starts


def outline_of(trees: Trees) -> Outline:
    """Return the `Outline` of trees on the host. This is the inverse of `link_nodes`."""
    nodes = Nodes(trees.nodes)
    tests = nodes.tests.astype(np.int32)
    leaf_sizes = nodes.n_entries[tests < 0].astype(np.uint16)
    return Outline(np.diff(trees.tree_starts), tests, nodes.thresholds[tests >= 0], leaf_sizes)


def join(parts: Sequence[Trees]) -> Trees:
    """All the trees of `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].nodes)
    joined = {"level_starts": parts[0].level_starts}
    for name in set(Trees._fields) - set(joined):
        arrays = [getattr(part, name) for part in parts]
        if name.endswith("_starts"):
            joined[name] = starts_of(xp.concat([starts[1:] - starts[:-1] for starts in arrays]))
        else:
            joined[name] = xp.concat(arrays)
    return Trees(**joined)
