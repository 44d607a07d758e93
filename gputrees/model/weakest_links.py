"""The branches that cost-complexity pruning cuts from one tree as its alpha rises."""

import numpy as np

from gputrees.model.summaries import Summary


def _cuts(
    left: np.ndarray, splits_by_depth: list[np.ndarray], decreases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the alpha of each cut in turn, and the impurity that it brings back.

    A cut takes a connected group of splits, at the alpha that is their mean decrease. From the
    deepest up, each split joins the groups below it that would otherwise outlast it.
    """
    sums, sizes, owners = np.zeros(0), np.zeros(0), np.zeros(0, np.int64)
    parents = np.zeros(len(left), np.int64)  # each node's, counted among the splits of that depth
    for splits in reversed(splits_by_depth):
        parents[left[splits]] = parents[left[splits] + 1] = np.arange(len(splits))
        above, means = parents[owners], sums / sizes
        joining = np.flatnonzero(means >= decreases[splits][above])
        while True:  # Each group that drops out raises the mean of those that are left.
            own_sums = decreases[splits] + np.bincount(above[joining], sums[joining], len(splits))
            own_sizes = 1 + np.bincount(above[joining], sizes[joining], len(splits))
            outlasts = means[joining] >= (own_sums / own_sizes)[above[joining]]
            if outlasts.all():
                break
            joining = joining[outlasts]
        sums = np.append(np.delete(sums, joining), own_sums)
        sizes = np.append(np.delete(sizes, joining), own_sizes)
        owners = np.append(splits[np.delete(above, joining)], splits)
    order = np.argsort(sums / sizes, kind="stable")
    return (sums / sizes)[order], sums[order]


def pruning_path(tree: Summary, decreases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the alphas of the cuts, after a 0, and the leaves' weighted impurity at each."""
    alphas, rises = _cuts(tree.left, tree.splits_by_depth, decreases)
    in_leaves = (tree.impurities * tree.weight_shares)[tree.left < 0].sum()
    return np.append(0.0, alphas), np.append(in_leaves, rises).cumsum()
