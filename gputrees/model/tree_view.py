"""What fitted trees do not store, derived from their leaves: scikit-learn's arrays, importances."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import runs, spread
from gputrees.core.impurity import CLASS_IMPURITIES
from gputrees.core.keys import HIGHEST_KEY, floats_of
from gputrees.core.trees import MISSING_PLACE, Nodes, Trees
from gputrees.model.fitted import Fit, LeafKind

_CHUNK_SIZE = 2**21
_NO_CHILD, _UNDEFINED = -1, -2  # as in scikit-learn


class Summary(NamedTuple):
    """For each node of some trees."""

    rows: np.ndarray
    weights: np.ndarray
    values: np.ndarray  # (n_nodes, k): class shares, mean targets, or a boosted tree's one step
    impurities: np.ndarray
    decreases: np.ndarray  # as shares of the tree's whole weight; 0 at a leaf


def _left_children(trees: Trees) -> np.ndarray:
    jumps = Nodes(trees.nodes).jumps
    return np.where(jumps > 0, np.arange(len(jumps)) + jumps, _NO_CHILD)


def _splits_by_depth(trees: Trees, left: np.ndarray) -> list[np.ndarray]:
    """The splits at each depth."""
    by_depth, nodes = [], trees.tree_starts[:-1]
    while len(splits := nodes[left[nodes] >= 0]):
        by_depth.append(splits)
        nodes = (left[splits, None] + (0, 1)).ravel()
    return by_depth


def summarise(fit: Fit, trees: Trees) -> Summary:
    """Fill in the leaves, then each split from its children, deepest first."""
    n_nodes, left = len(trees.nodes), _left_children(trees)
    owners = np.repeat(np.arange(trees.n_trees), np.diff(trees.tree_starts))
    leaves, splits = np.flatnonzero(left < 0), np.flatnonzero(left >= 0)
    held = Nodes(trees.nodes[leaves])
    firsts = held.first_entries + trees.entry_starts[owners[leaves]]
    holders, entries = spread(firsts, held.n_entries)
    values = np.zeros((n_nodes, fit.leaf_width))
    values[leaves[holders], trees.entry_columns[entries] % fit.leaf_width] = trees.entry_values[
        entries
    ]
    rows, weights, impurities = np.zeros(n_nodes, np.int64), np.zeros(n_nodes), np.zeros(n_nodes)
    decreases = np.zeros(n_nodes)
    has_classes = fit.leaf_kind is LeafKind.CLASS_WEIGHTS
    rows[leaves] = trees.leaf_rows
    weights[leaves] = values[leaves].sum(axis=1) if has_classes else trees.leaf_weights
    if len(trees.leaf_impurities):
        impurities[leaves] = trees.leaf_impurities

    for nodes in reversed(_splits_by_depth(trees, left)):
        low, high = left[nodes], left[nodes] + 1
        rows[nodes], weights[nodes] = rows[low] + rows[high], weights[low] + weights[high]
        if has_classes:
            values[nodes] = values[low] + values[high]
        else:
            share, gaps = weights[high] / weights[nodes], values[high] - values[low]
            values[nodes] = values[low] + gaps * share[:, None]
            if fit.boosted:  # The tree was fitted before its steps were shortened.
                gaps /= fit.boosted.learning_rate
            decreases[nodes] = share * (1 - share) * (gaps * gaps).mean(axis=1)
            within = impurities[low] * (1 - share) + impurities[high] * share
            impurities[nodes] = within + decreases[nodes]
    if has_classes:
        impurities = CLASS_IMPURITIES[fit.criterion](values)
        low, high = left[splits], left[splits] + 1
        fallen = sum(
            weights[side] * (impurities[splits] - impurities[side]) for side in (low, high)
        )
        # Where a split gains nothing, rounding must not show a gain or a loss.
        is_real = fallen > 2.0**-46 * weights[splits] * impurities[splits]
        decreases[splits] = fallen * is_real / weights[splits]
        values /= weights[:, None]

    if fit.boosted:  # The weights are hessians.
        decreases *= weights * trees.weight_units[owners] / fit.boosted.total_weight
    else:
        decreases *= weights / weights[trees.tree_starts[owners]]
    with np.errstate(over="ignore"):  # Finite sample weights need not have a finite sum.
        weights *= trees.weight_units[owners]
    return Summary(rows, weights, values, impurities, decreases)


def impurity_decrease(fit: Fit) -> np.ndarray:
    """For each feature, the mean over the trees of the impurity that its splits removed."""
    trees, totals = fit.model.on_host(), np.zeros(fit.schema.n_columns)
    for run in runs(np.diff(trees.tree_starts) * fit.n_outputs, _CHUNK_SIZE):
        some = trees.between(run.start, run.stop)
        nodes, decreases = Nodes(some.nodes), summarise(fit, some).decreases
        np.add.at(totals, nodes.features[nodes.is_split], decreases[nodes.is_split])
    return totals / max(trees.n_trees, 1)


class TreeView:
    """One tree as scikit-learn's arrays, which a fitted tree gives as `tree_`.

    Each array has an entry for each node. Nodes are numbered breadth first from the root, 0.

    Parameters
    ----------
    fit : Fit
        An estimator's fitted state.
    index : int, default=0
        Which of its trees.

    Attributes
    ----------
    node_count : int
        The number of nodes.
    n_leaves : int
        The number of leaves.
    n_features : int
        The number of columns.
    n_outputs : int
        The number of targets, which is 1 for a classifier.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes, or 1 for each target of a regressor.
    """

    def __init__(self, fit: Fit, index: int = 0) -> None:
        self._fit, self._tree = fit, fit.model.on_host().between(index, index + 1)
        self._nodes = Nodes(self._tree.nodes)
        self.node_count = len(self._tree.nodes)
        self.n_leaves = self.node_count // 2 + 1
        self.n_features = fit.schema.n_columns
        self._has_classes = fit.leaf_kind is LeafKind.CLASS_WEIGHTS
        self.n_outputs = 1 if self._has_classes else fit.leaf_width
        self.n_classes = np.full(self.n_outputs, fit.n_outputs if self._has_classes else 1)

    @cached_property
    def _summary(self) -> Summary:
        return summarise(self._fit, self._tree)

    @cached_property
    def children_left(self) -> np.ndarray:
        """Each node's left child, or -1 at a leaf."""
        return _left_children(self._tree)

    @cached_property
    def children_right(self) -> np.ndarray:
        """Each node's right child, or -1 at a leaf."""
        return np.where(self.children_left >= 0, self.children_left + 1, _NO_CHILD)

    @cached_property
    def max_depth(self) -> int:
        """The most splits from root to leaf."""
        return len(_splits_by_depth(self._tree, self.children_left))

    @cached_property
    def feature(self) -> np.ndarray:
        """The column that each node splits on, or -2 at a leaf."""
        return np.where(self.children_left >= 0, self._nodes.features, _UNDEFINED)

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        """1 where missing values go left."""
        return self._nodes.missing_go_left.astype(np.uint8)

    @property
    def threshold_key(self) -> np.ndarray:
        """Each threshold at full precision, as an int64 key: see `gputrees.core.keys`."""
        return self._nodes.thresholds

    @cached_property
    def threshold(self) -> np.ndarray:
        """`x <= threshold` goes left. It is a float64, and -2 at a leaf.

        It is in nanoseconds for times, inf for a split of present from missing, and NaN for other
        splits on categories.
        """
        schema, keys = self._fit.schema, self.threshold_key
        thresholds = floats_of(keys)
        for column in schema.encoded_columns:
            encoding, on_column = schema.encoding(column), self.feature == column
            if encoding.step is None:
                thresholds[on_column] = np.nan
            else:
                whole = keys[on_column].tolist()
                thresholds[on_column] = [
                    float((key + encoding.origin) * encoding.step) for key in whole
                ]
        thresholds[keys == HIGHEST_KEY] = np.inf
        return np.where(self.feature >= 0, thresholds, _UNDEFINED)

    def levels_go_left(self, node: int) -> np.ndarray:
        """For a split on a category column, whether each of the column's levels goes left.

        Parameters
        ----------
        node : int
            A split on a category column.

        Returns
        -------
        ndarray of shape (n_levels,)
        """
        feature = self.feature[node]
        if feature < 0 or (n_levels := self._fit.schema.n_levels[feature]) < 0:
            raise ValueError(f"Node {node} does not split on a category column.")
        places = self._tree.places[0, self._tree.level_starts[feature] :][:n_levels]
        is_missing, goes_left = places == MISSING_PLACE, places <= self.threshold_key[node]
        return np.where(is_missing, bool(self.missing_go_to_left[node]), goes_left)

    def left_levels(self, node: int) -> list[Any]:
        """The levels that a split on a category column sends left.

        Parameters
        ----------
        node : int
            A split on a category column.

        Returns
        -------
        list
        """
        goes_left = self.levels_go_left(node)
        levels = self._fit.schema.levels(self.feature[node])
        return [levels[code] for code in np.flatnonzero(goes_left)]

    @property
    def n_node_samples(self) -> np.ndarray:
        """The rows in each node."""
        return self._summary.rows

    @property
    def weighted_n_node_samples(self) -> np.ndarray:
        """The weight of the rows in each node."""
        return self._summary.weights

    @property
    def value(self) -> np.ndarray:
        """(n_nodes, 1, n_classes) class shares, or (n_nodes, n_outputs, 1) means."""
        return np.expand_dims(self._summary.values, 1 if self._has_classes else 2)

    @property
    def impurity(self) -> np.ndarray:
        """Each node's impurity."""
        return self._summary.impurities

    @property
    def impurity_decrease(self) -> np.ndarray:
        """What each split removes, weighted by its share of the tree's weight. 0 at a leaf."""
        return self._summary.decreases
