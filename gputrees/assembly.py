"""Sorts grown levels, which mix the trees of a batch, into flat trees."""

from typing import NamedTuple

from gputrees.arrays import Array, arange, full, lookup, namespace, where_true
from gputrees.engines.contract import SIZE, TEST, THRESHOLD, TREE
from gputrees.trees import LEAF, Outline, Trees, link_nodes


class Shapes(NamedTuple):
    """What shapes the trees, of each node of some levels: a third of its record."""

    trees: Array
    tests: Array
    thresholds: Array
    sizes: Array

    @staticmethod
    def of(nodes: Array, first_tree: int = 0) -> "Shapes":
        xp = namespace(nodes)
        return Shapes(
            xp.astype(nodes[:, TREE], xp.int32) + first_tree,
            xp.astype(nodes[:, TEST], xp.int32),
            xp.astype(nodes[:, THRESHOLD], xp.int64),
            xp.astype(nodes[:, SIZE], xp.int32),
        )


class Leaves(NamedTuple):
    """What the leaves hold, in the order of the finished trees. See `Trees`."""

    sizes: Array
    columns: Array
    values: Array
    weights: Array
    impurities: Array


class Skeleton:
    """Trees without the contents of their leaves."""

    def __init__(self, levels: list[Shapes], n_trees: int) -> None:
        xp = namespace(levels[0].tests)
        trees, tests, thresholds, sizes = (xp.concat(field) for field in zip(*levels, strict=True))
        levels.clear()
        order = where_true(sizes > 0)  # An engine may pad a level with empty nodes.
        if n_trees > 1:
            trees = lookup(trees, order)
            by_tree = xp.argsort(trees, stable=True)
            order, numbers = lookup(order, by_tree), xp.astype(arange(order, n_trees + 1), xp.int32)
            bounds = xp.searchsorted(lookup(trees, by_tree), numbers)
            self.tree_sizes = bounds[1:] - bounds[:-1]
        else:
            self.tree_sizes = full(order, 1, order.shape[0], xp.int64)
        tests = lookup(tests, order)
        self.thresholds = lookup(thresholds, lookup(order, where_true(tests >= 0)))
        is_leaf = where_true(tests < 0)
        self.leaves = lookup(order, is_leaf)  # where each leaf stood in the joined levels
        self.leaf_tests = lookup(tests, is_leaf)
        self.leaf_rows = lookup(sizes, self.leaves)
        self.tests = xp.maximum(tests, LEAF)

    def leaf_trees(self) -> Array:
        """The tree of each leaf."""
        xp = namespace(self.tests)
        return xp.repeat(arange(self.tests, self.tree_sizes.shape[0]), self.tree_sizes // 2 + 1)

    def filled(self, leaves: Leaves, level_starts: Array, places: Array, units: Array) -> Trees:
        return Trees(
            *link_nodes(Outline(self.tree_sizes, self.tests, self.thresholds, leaves.sizes)),
            entry_columns=leaves.columns,
            entry_values=leaves.values,
            level_starts=level_starts,
            places=places,
            leaf_rows=self.leaf_rows,
            leaf_weights=leaves.weights,
            leaf_impurities=leaves.impurities,
            weight_units=units,
        )
