"""What fitted trees do not store, worked out from their leaves upward."""

from functools import cached_property

import numpy as np
from scipy.special import entr, kl_div

from gputrees.core.arrays import runs, spread
from gputrees.core.trees import Nodes, Trees
from gputrees.model.fitted import Fit, LeafKind

NO_CHILD = -1  # as in scikit-learn
_CHUNK_SIZE = 2**19  # nodes × outputs


class Summary:
    """Figures for each node of some trees. Each is worked out when it is first needed."""

    def __init__(self, fit: Fit, trees: Trees) -> None:
        self._fit, self._trees, nodes = fit, trees, Nodes(trees.nodes)
        self.left = np.where(nodes.is_split, np.arange(len(trees.nodes)) + nodes.jumps, NO_CHILD)
        self._leaves, self._splits = np.flatnonzero(self.left < 0), np.flatnonzero(self.left >= 0)
        self._owners = np.repeat(np.arange(trees.n_trees), np.diff(trees.tree_starts))
        self._has_classes = fit.leaf_kind is LeafKind.CLASS_WEIGHTS

    @cached_property
    def splits_by_depth(self) -> list[np.ndarray]:
        by_depth, nodes = [], self._trees.tree_starts[:-1]
        while len(splits := nodes[self.left[nodes] >= 0]):
            by_depth.append(splits)
            nodes = (self.left[splits, None] + (0, 1)).ravel()
        return by_depth

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each entry's leaf, counted among the leaves, and its column and its value."""
        trees, leaves = self._trees, Nodes(self._trees.nodes[self._leaves])
        firsts = leaves.first_entries + trees.entry_starts[self._owners[self._leaves]]
        holders, at = spread(firsts, leaves.n_entries)
        return holders, trees.entry_columns[at] % self._fit.leaf_width, trees.entry_values[at]

    def _in_leaves(self, start: int, stop: int) -> np.ndarray:
        """Gather the leaves' entries in these columns, as (n_leaves, stop - start) values."""
        holders, columns, values = self._entries
        chosen = (start <= columns) & (columns < stop)
        dense = np.zeros((len(self._leaves), stop - start))
        dense[holders[chosen], columns[chosen] - start] = values[chosen]
        return dense

    def _at_nodes(self, of_leaves: np.ndarray) -> np.ndarray:
        found = np.zeros((len(self.left), *of_leaves.shape[1:]), of_leaves.dtype)
        found[self._leaves] = of_leaves
        return found

    def _summed(self, of_leaves: np.ndarray) -> np.ndarray:
        sums = self._at_nodes(of_leaves)
        for nodes in reversed(self.splits_by_depth):
            sums[nodes] = sums[self.left[nodes]] + sums[self.left[nodes] + 1]
        return sums

    @cached_property
    def rows(self) -> np.ndarray:
        return self._summed(self._trees.leaf_rows.astype(np.int64))

    @cached_property
    def _whole_weights(self) -> np.ndarray:
        if self._has_classes:
            in_leaves = np.bincount(self._entries[0], self._entries[2])
            return self._summed(in_leaves / self._fit.n_label_columns)
        return self._summed(self._trees.leaf_weights)

    @cached_property
    def weights(self) -> np.ndarray:
        with np.errstate(over="ignore"):  # Finite sample weights need not have a finite sum.
            return self._whole_weights * self._trees.weight_units[self._owners]

    @property
    def weight_shares(self) -> np.ndarray:
        """Each node's weight, as a share of its tree's."""
        return self._whole_weights / self._whole_weights[self._trees.tree_starts[self._owners]]

    def _shares(self, start: int, stop: int) -> np.ndarray:
        return self._summed(self._in_leaves(start, stop)) / self._whole_weights[:, None]

    @cached_property
    def values(self) -> np.ndarray:
        """(n_nodes, leaf_width): class shares, mean targets, or a boosted tree's one step."""
        return self._shares(0, self._fit.n_outputs) if self._has_classes else self._of_means[0]

    @cached_property
    def _of_means(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, the impurities, and the part of its impurity that each split explains."""
        fit, weights = self._fit, self._whole_weights
        values, explained = self._at_nodes(self._in_leaves(0, fit.leaf_width)), 0.0 * weights
        impurities = self._at_nodes(np.resize(self._trees.leaf_impurities, len(self._leaves)))
        for nodes in reversed(self.splits_by_depth):
            low, high = self.left[nodes], self.left[nodes] + 1
            share, gaps = weights[high] / weights[nodes], values[high] - values[low]
            values[nodes] = values[low] + gaps * share[:, None]
            if fit.boosted:  # The tree was fitted before its steps were shortened.
                gaps /= fit.boosted.learning_rate
            if fit.criterion == "poisson" and not fit.boosted:
                of_low, of_high = kl_div(values[[low, high]], values[nodes]).mean(axis=2)
                explained[nodes] = np.maximum(of_low * (1 - share) + of_high * share, 0.0)
            else:
                explained[nodes] = share * (1 - share) * (gaps * gaps).mean(axis=1)
            within = impurities[low] * (1 - share) + impurities[high] * share
            impurities[nodes] = within + explained[nodes]
        return values, impurities, explained

    @cached_property
    def impurities(self) -> np.ndarray:
        if not self._has_classes:
            return self._of_means[1]
        # A few classes at a time: all of them in every node can be a thousand times the model.
        criterion, n_classes = self._fit.criterion, self._fit.n_outputs
        found, at_once = np.zeros(len(self.left)), max(_CHUNK_SIZE // len(self.left), 2)
        for start in range(0, n_classes, at_once):
            shares = self._shares(start, min(start + at_once, n_classes))
            if criterion == "classification_error":
                found = np.maximum(found, shares.max(axis=1))
            else:
                terms = shares * (1 - shares) if criterion == "gini" else entr(shares)
                found += terms.sum(axis=1)
        found /= self._fit.n_label_columns
        return 1 - found if criterion == "classification_error" else found

    @cached_property
    def decreases(self) -> np.ndarray:
        """What each split removes, times its share of the tree's weight. 0 at a leaf."""
        fit, weights, splits = self._fit, self._whole_weights, self._splits
        if self._has_classes:
            impurities, removed = self.impurities, np.zeros(len(weights))
            sides = self.left[splits], self.left[splits] + 1
            fallen = sum(weights[side] * (impurities[splits] - impurities[side]) for side in sides)
            # Where a split gains nothing, rounding must not show a gain or a loss.
            is_real = fallen > 2.0**-46 * weights[splits] * impurities[splits]
            removed[splits] = fallen * is_real / weights[splits]
        else:
            removed = self._of_means[2]
        if fit.boosted:  # The weights are hessians.
            return removed * (self.weights / fit.boosted.total_weight)
        return removed * self.weight_shares


def impurity_decrease(fit: Fit) -> np.ndarray:
    """For each column, average over the trees the impurity that its splits removed."""
    trees, totals = fit.model.on_host(), np.zeros(fit.schema.n_columns)
    for run in runs(np.diff(trees.tree_starts) * fit.leaf_width, _CHUNK_SIZE):
        some = trees.between(run.start, run.stop)
        nodes, decreases = Nodes(some.nodes), Summary(fit, some).decreases
        columns = fit.features.columns[nodes.features[nodes.is_split]]
        np.add.at(totals, columns, decreases[nodes.is_split])
    return totals / max(trees.n_trees, 1)


def importances(fit: Fit) -> np.ndarray:
    """Return `impurity_decrease` as shares of its sum, or zeros if that is zero."""
    decrease = fit.cached("impurity_decrease", impurity_decrease)
    return decrease / (decrease.sum() or 1.0)
