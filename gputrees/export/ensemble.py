"""Unpacks a fitted model's nodes into the plain arrays from which every export is made."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputrees.core import memory
from gputrees.core.arrays import spread, starts_of
from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY
from gputrees.core.trees import Nodes
from gputrees.engines.contract import VOTES
from gputrees.estimators.base import GputreesEstimator
from gputrees.model.fitted import Fit, fit_of
from gputrees.model.leaf_outputs import leaf_outputs
from gputrees.model.outputs import empty_round
from gputrees.model.paths import parents_of
from gputrees.model.prediction import Model
from gputrees.model.tree_view import TreeView


class Entries(NamedTuple):
    """Lists what each leaf adds to which outputs, in node order."""

    starts: np.ndarray  # (n_nodes + 1,)
    columns: np.ndarray
    values: np.ndarray


class Reach(NamedTuple):
    """Says which values of a split's own feature can get to that split.

    They are the keys above `low` and up to `high`, and missing values if `missing` is set.
    """

    low: np.ndarray
    high: np.ndarray
    missing: np.ndarray


def _with_empty_round(fit: Fit) -> Fit:
    """Give a model of no rounds one round that adds nothing, since the formats need a tree."""
    return replace(fit, model=Model(empty_round(fit)))


def check_memory(library: str, needed: float, advice: str = "") -> None:
    """Refuse an export of `needed` bytes before it is built, if they are not free."""
    advice = f"{advice} Fewer or smaller trees need less.".strip()
    memory.require(f"This model's export to {library}", int(needed), advice)


class Ensemble:
    """Holds the nodes of all the trees, numbered in one run. A right child follows its sibling."""

    def __init__(
        self,
        model: GputreesEstimator,
        takes_label_columns: bool = False,
        has_arithmetic: bool = False,
    ) -> None:
        """A format `has_arithmetic` if it can add a column to the trees' sums, and sort them."""
        fit = fit_of(model)
        if fit.label_columns and not takes_label_columns:
            raise ValueError(
                f"This model has {len(fit.label_columns)} label columns, which only to_sklearn "
                "exports, and only from a tree or forest. Fit one classifier for each column."
            )
        if not has_arithmetic and (fit.offset_column is not None or fit.quantiles):
            what = "sorts its several quantiles" if fit.quantiles else "adds its offset_column"
            raise ValueError(
                f"This model {what} after its trees, which a format of trees alone cannot do. Use "
                "to_onnx, or the model's own shap_values."
            )
        self.fit = fit if fit.model.n_trees else _with_empty_round(fit)
        self.mode = model._mode
        self.trees = self.fit.model.on_host()
        self._nodes = nodes = Nodes(self.trees.nodes)
        self.keys, self.n_nodes = nodes.thresholds, len(nodes.words)
        self.roots = self.trees.tree_starts[:-1]
        self.most_nodes = int(np.diff(self.trees.tree_starts).max())  # in one tree
        self.owners = np.repeat(np.arange(self.trees.n_trees), np.diff(self.trees.tree_starts))
        self.is_split = nodes.is_split
        self.features = nodes.features  # -1 at a leaf
        self.columns = np.where(self.is_split, fit.features.columns[self.features], -1)
        # An export's input has the model's columns, and then one for each calendar part.
        parts, n_columns = list(fit.features.calendar), fit.schema.n_columns
        self.n_inputs, self.feature_inputs = n_columns + len(parts), fit.features.columns.copy()
        self.feature_inputs[parts] = np.arange(n_columns, self.n_inputs)
        self.inputs = np.where(self.is_split, self.feature_inputs[self.features], -1)
        self.missing_go_left = nodes.missing_go_left
        self.left = np.arange(self.n_nodes) + nodes.jumps  # itself at a leaf
        self.on_category = self.is_split & (fit.schema.n_levels[self.columns] >= 0)

    @cached_property
    def parents(self) -> np.ndarray:
        return parents_of(self.trees)

    @cached_property
    def entries(self) -> Entries:
        """Turn class weights into shares or one vote. A forest's mean is still to be taken."""
        columns = self.trees.entry_columns.astype(np.int64)
        values = leaf_outputs(self.fit, self.trees, self.mode)
        if self.mode == VOTES:
            return Entries(starts_of(~self.is_split), columns[values > 0], values[values > 0])
        return Entries(
            starts_of(np.where(self.is_split, 0, self._nodes.n_entries)), columns, values
        )

    def each_tree(self) -> Iterator[tuple[slice, TreeView]]:
        for index, (start, stop) in enumerate(pairwise(self.trees.tree_starts.tolist())):
            yield slice(start, stop), TreeView(self.fit, index)

    def outputs(self, nodes: slice) -> np.ndarray:
        """Lay out these nodes' entries as (n_nodes, n_outputs), with zeros at splits."""
        starts = self.entries.starts[nodes.start : nodes.stop + 1]
        rows, at = spread(starts[:-1], np.diff(starts))
        outputs = np.zeros((len(starts) - 1, self.fit.n_outputs))
        outputs[rows, self.entries.columns[at]] = self.entries.values[at]
        return outputs

    def reach(self, splits: np.ndarray) -> Reach:
        """Climb from all the `splits` at once, narrowing at each ancestor on the same feature."""
        low, high = np.full(len(splits), LOWEST_KEY), np.full(len(splits), HIGHEST_KEY)
        missing, features = np.ones(len(splits), bool), self.features[splits]
        climbers, nodes = np.arange(len(splits)), splits
        while len(nodes):
            has_parent = self.parents[nodes] >= 0
            climbers, children = climbers[has_parent], nodes[has_parent]
            nodes = self.parents[children]
            same = np.flatnonzero(self.features[nodes] == features[climbers])
            at, above = climbers[same], nodes[same]
            went_left, keys = children[same] == self.left[above], self.keys[above]
            low[at] = np.maximum(low[at], np.where(went_left, LOWEST_KEY, keys))
            high[at] = np.minimum(high[at], np.where(went_left, keys, HIGHEST_KEY))
            missing[at] &= went_left == self.missing_go_left[above]
        return Reach(low, high, missing)
