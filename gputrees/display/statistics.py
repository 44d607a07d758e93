"""Quick figures about a whole model. For a large forest, they come from its first trees."""

from dataclasses import replace

import numpy as np

from gputrees.core.trees import Nodes, Trees
from gputrees.model.fitted import Fit
from gputrees.model.prediction import Model
from gputrees.model.summaries import importances
from gputrees.model.tree_view import TreeView

_GLANCE_SIZE = 2**22  # nodes × outputs


def depths(trees: Trees) -> np.ndarray:
    """Return each tree's depth, by climbing to the root from its last node, which is a deepest."""
    roots, splits = trees.tree_starts[:-1], np.flatnonzero(Nodes(trees.nodes).is_split)
    first_splits, nodes = np.searchsorted(splits, roots), np.diff(trees.tree_starts) - 1
    found = np.zeros(trees.n_trees, np.int64)
    while len(climbing := np.flatnonzero(nodes)):
        parents = splits[first_splits[climbing] + (nodes[climbing] - 1) // 2]
        nodes[climbing] = parents - roots[climbing]
        found[climbing] += 1
    return found


def _count_glanced(fit: Fit) -> int:
    """Return how many trees to read. A forest's first trees are a fair sample of it.

    A booster's are not, so all of those are read.
    """
    if fit.boosted:
        return fit.model.n_trees
    sizes = fit.model.on_host().tree_starts[1:] * fit.n_outputs
    return max(int(np.searchsorted(sizes, _GLANCE_SIZE)), 1)


def quick_importances(fit: Fit) -> tuple[np.ndarray, int]:
    """Return `feature_importances_`, estimated for a large forest, and how many trees gave it."""
    n_trees = _count_glanced(fit)
    if n_trees < fit.model.n_trees:
        fit = replace(fit, model=Model(fit.model.on_host().between(0, n_trees)))
    return importances(fit), n_trees


def impurity_by_depth(fit: Fit) -> tuple[np.ndarray, int]:
    """Return the mean impurity of the trees if cut off at each depth, and how many were read."""
    n_trees = _count_glanced(fit)
    totals = np.zeros(depths(fit.model.on_host().between(0, n_trees)).max() + 1)
    for index in range(n_trees):
        tree, nodes, in_leaves = TreeView(fit, index), np.zeros(1, np.int64), 0.0
        weights = tree.weighted_n_node_samples
        impurities = tree.impurity * (weights / weights[0])
        for depth in range(len(totals)):
            totals[depth] += in_leaves + impurities[nodes].sum()
            left = tree.children_left[nodes]
            in_leaves += impurities[nodes[left < 0]].sum()
            nodes = (left[left >= 0, None] + (0, 1)).ravel()
    return totals / n_trees, n_trees
