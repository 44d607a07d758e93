"""One fitted tree as scikit-learn's arrays."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gputrees.core.keys import HIGHEST_KEY, MISSING_KEY, floats_of, keys_of
from gputrees.core.trees import MISSING_PLACE, Nodes
from gputrees.engines import choice
from gputrees.model.fitted import Fit, LeafKind
from gputrees.model.paths import paths_to
from gputrees.model.prediction import Model, find_leaves
from gputrees.model.summaries import NO_CHILD, Summary
from gputrees.model.thresholds import Thresholds
from gputrees.tables import read_table
from gputrees.tables.calendar import Part

_UNDEFINED = -2  # as in scikit-learn


def level_keys(fit: Fit, tree: int, feature: int) -> np.ndarray:
    """For a feature of a category column, the key that each level has in this tree."""
    if feature in fit.features.statistics:
        return keys_of(fit.features.statistics[feature][0])
    trees, n_levels = fit.model.on_host(), fit.schema.n_levels[fit.features.columns[feature]]
    places = trees.places[tree, trees.level_starts[feature] :][:n_levels]
    return np.where(places == MISSING_PLACE, MISSING_KEY, places.astype(np.int64))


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
        The number of targets or label columns.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes in each label column, or 1 for each target of a regressor.
    """

    def __init__(self, fit: Fit, index: int = 0) -> None:
        self._fit, self._index = fit, index
        self._tree = fit.model.on_host().between(index, index + 1)
        self._nodes, self._summary = Nodes(self._tree.nodes), Summary(fit, self._tree)
        self.node_count = len(self._tree.nodes)
        self.n_leaves = self.node_count // 2 + 1
        self.n_features = fit.schema.n_columns
        self._has_classes = fit.leaf_kind is LeafKind.CLASS_WEIGHTS
        self.n_outputs = fit.n_label_columns if self._has_classes else fit.leaf_width
        self.n_classes = np.full(self.n_outputs, fit.n_outputs if self._has_classes else 1)
        if fit.label_columns and self._has_classes:
            self.n_classes = fit.label_columns.sizes

    @cached_property
    def children_left(self) -> np.ndarray:
        """Each node's left child, or -1 at a leaf."""
        return self._summary.left

    @cached_property
    def children_right(self) -> np.ndarray:
        """Each node's right child, or -1 at a leaf."""
        return np.where(self.children_left >= 0, self.children_left + 1, NO_CHILD)

    @cached_property
    def max_depth(self) -> int:
        """The most splits from root to leaf."""
        return len(self._summary.splits_by_depth)

    @cached_property
    def feature(self) -> np.ndarray:
        """The column that each node splits on, or -2 at a leaf."""
        columns = self._fit.features.columns[self._nodes.features]
        return np.where(self._nodes.is_split, columns, _UNDEFINED)

    @cached_property
    def _parts(self) -> dict[int, Part]:
        """The calendar part of each node that splits on one."""
        calendar, features = self._fit.features.calendar, self._nodes.features
        nodes = np.flatnonzero(np.isin(features, list(calendar))).tolist()
        return {node: calendar[features[node]] for node in nodes}

    @cached_property
    def calendar_part(self) -> np.ndarray:
        """The part of its time column that each node splits on, such as "weekday", or else "".

        Such a split sends left the numbers up to its `threshold_key`. Hours and weekdays count from
        0, which is Monday, and days and months from 1.
        """
        names = np.full(self.node_count, "", object)
        names[list(self._parts)] = [part.name for part in self._parts.values()]
        return names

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
        splits on categories or on a `calendar_part`. `sklearn.tree.export_graphviz` shows the
        values that those send left.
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
        thresholds[list(self._parts)] = np.nan
        thresholds[keys == HIGHEST_KEY] = np.inf
        thresholds[self.feature < 0] = _UNDEFINED
        if not np.isnan(thresholds).any():
            return thresholds
        printable = thresholds.view(Thresholds)
        printable.left_levels = self._left_values
        return printable

    def _left_values(self, node: int) -> list[Any]:
        if part := self._parts.get(node % self.node_count):
            return part.values_up_to(int(self.threshold_key[node]))
        return self.left_levels(node)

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
        column, feature = self.feature[node], int(Nodes(self._tree.nodes[[node]]).features[0])
        if column < 0 or self._fit.schema.n_levels[column] < 0:
            raise ValueError(f"Node {node} does not split on a category column.")
        keys = level_keys(self._fit, self._index, feature)
        goes_left = keys <= self.threshold_key[node]
        return np.where(keys == MISSING_KEY, bool(self.missing_go_to_left[node]), goes_left)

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

    def apply(self, X: Any) -> np.ndarray:
        """The node at which each row ends, found on the CPU.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Any that the estimator takes.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self._fit.features.table(read_table(X, self._fit.schema, estimator_name="Tree"))
        engine = choice.make_engine("fused", None, 1)
        with engine.scope():
            return find_leaves(engine, Model(self._tree), table)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """1 for each node that a row passes.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Any that the estimator takes.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes)
        """
        return paths_to(self._tree, self.apply(X)[:, None])

    def predict(self, X: Any) -> np.ndarray:
        """The `value` of each row's leaf, without the axis of outputs if there is only one.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Any that the estimator takes.

        Returns
        -------
        ndarray
        """
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """For each column, the `impurity_decrease` of its splits.

        Parameters
        ----------
        normalize : bool, default=True
            Give them as shares of their sum.

        Returns
        -------
        ndarray of shape (n_features,)
        """
        is_split, found = self.feature >= 0, np.zeros(self.n_features)
        np.add.at(found, self.feature[is_split], self.impurity_decrease[is_split])
        return found / (found.sum() or 1.0) if normalize else found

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
        """(n_nodes, n_outputs, most classes) class shares, or (n_nodes, n_outputs, 1) means."""
        if self._fit.label_columns and self._has_classes:
            return self._fit.label_columns.padded(self._summary.values)
        return np.expand_dims(self._summary.values, 1 if self._has_classes else 2)

    @property
    def impurity(self) -> np.ndarray:
        """Each node's impurity."""
        return self._summary.impurities

    @property
    def impurity_decrease(self) -> np.ndarray:
        """What each split removes, weighted by its share of the tree's weight. 0 at a leaf."""
        return self._summary.decreases
