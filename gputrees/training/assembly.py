"""Sorts grown frontiers, which mix the trees of a batch, into flat trees."""

from typing import NamedTuple

from gputrees.core.arrays import Array, arange, full, lookup, namespace, where_true
from gputrees.core.trees import LEAF, Outline, Trees, link_nodes
from gputrees.engines.contract import SIZE, START, TEST, THRESHOLD, TREE, WEIGHT, GrownTrees


class Frontiers:
    """Collects the grown frontiers, but only the few fields that finished trees need."""

    def __init__(self, n_trees: int) -> None:
        self.n_trees = n_trees
        self._narrow = [TEST, SIZE, START, TREE] if n_trees > 1 else [TEST, SIZE, START]
        self._fields: dict[int, list[Array]] = {field: [] for field in (*self._narrow, THRESHOLD)}

    def add(self, nodes: Array) -> None:
        xp = namespace(nodes)
        for field in self._narrow:
            self._fields[field].append(xp.astype(nodes[:, field], xp.int32))
        # A leaf has no threshold, and a split's weight follows from its leaves.
        is_split = self._fields[TEST][-1] >= 0
        self._fields[THRESHOLD].append(xp.where(is_split, nodes[:, THRESHOLD], nodes[:, WEIGHT]))

    def _take(self, field: int) -> Array:
        """Return one field of all the nodes, and forget it, so that the caller can free it."""
        parts = self._fields.pop(field)
        return namespace(parts[0]).concat(parts)

    def sorted(self) -> tuple[GrownTrees, Array]:
        """Return the trees, and where each of their leaves stood among all the added nodes."""
        sizes = self._take(SIZE)
        xp = namespace(sizes)
        order = where_true(sizes > 0)  # An engine may pad a frontier with empty nodes.
        tree_sizes = full(order, 1, order.shape[0], xp.int64)
        if self.n_trees > 1:
            trees = lookup(self._take(TREE), order)
            by_tree = xp.argsort(trees, stable=True)
            numbers = xp.astype(arange(order, self.n_trees + 1), xp.int32)
            bounds = xp.searchsorted(lookup(trees, by_tree), numbers)
            order, tree_sizes = lookup(order, by_tree), bounds[1:] - bounds[:-1]
            del trees, by_tree
        tests = lookup(self._take(TEST), order)
        splits, leaves = (lookup(order, where_true(kind)) for kind in (tests >= 0, tests < 0))
        del order
        starts, sizes = lookup(self._take(START), leaves), lookup(sizes, leaves)
        # An engine may leave a pure leaf unmarked, but never marks a mixed one.
        may_be_mixed = lookup(tests, where_true(tests < 0)) == LEAF
        tests, words = xp.maximum(tests, LEAF), self._take(THRESHOLD)
        thresholds, weights = lookup(words, splits), xp.astype(lookup(words, leaves), xp.float64)
        grown = GrownTrees(tree_sizes, tests, thresholds, starts, sizes, weights, may_be_mixed)
        return grown, leaves


class Leaves(NamedTuple):
    """What the leaves hold, in the order of the finished trees. See `Trees`."""

    sizes: Array
    columns: Array
    values: Array
    weights: Array
    impurities: Array


class Skeleton:
    """Trees without the contents of their leaves."""

    def __init__(self, grown: GrownTrees) -> None:
        self.tree_sizes, self.tests, self.thresholds = grown[:3]
        self.leaf_starts, self.leaf_rows, self.leaf_weights = grown[3:6]
        self.mixed = where_true(grown.may_be_mixed & (grown.leaf_rows > 1))

    def leaf_trees(self) -> Array:
        """Return the number of each leaf's tree."""
        xp = namespace(self.tests)
        return xp.repeat(arange(self.tests, self.tree_sizes.shape[0]), self.tree_sizes // 2 + 1)

    def filled(self, leaves: Leaves, level_starts: Array, places: Array, units: Array) -> Trees:
        """Return the finished trees. The skeleton cannot be used afterwards."""
        del self.leaf_starts, self.mixed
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
