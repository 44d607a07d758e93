"""What the entries of leaves add to a prediction, for all the leaves of some trees at once."""

import numpy as np

from gputrees.core.arrays import spread, starts_of
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.contract import SHARES, VALUES
from gputrees.model.fitted import Fit


def ballots(fit: Fit, trees: Trees) -> np.ndarray:
    """Find the bounds of the ballots, each of which is one leaf's weights for one label column."""
    if fit.label_columns:  # Every leaf has entries for each column, in their order.
        owners = fit.label_columns.starts.searchsorted(trees.entry_columns, "right")
        return np.flatnonzero(np.diff(owners, prepend=0, append=0))
    nodes = Nodes(trees.nodes)
    return starts_of(nodes.n_entries[~nodes.is_split])


def winners(starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each ballot, find the first of its largest entries."""
    found, sizes = starts[:-1].copy(), np.diff(starts)
    mixed = np.flatnonzero(sizes > 1)
    owners, entries = spread(found[mixed], sizes[mixed])
    found[mixed] = entries[np.lexsort((-weights[entries], owners))[starts_of(sizes[mixed])[:-1]]]
    return found


def leaf_outputs(fit: Fit, trees: Trees, mode: int) -> np.ndarray:
    """Return `entry_values` as they count in a prediction: as they are, as shares or as votes."""
    if mode == VALUES:
        return trees.entry_values
    starts, weights = ballots(fit, trees), trees.entry_values
    if mode == SHARES:
        return weights / np.add.reduceat(weights, starts[:-1]).repeat(np.diff(starts))
    votes = np.zeros(len(weights))
    votes[winners(starts, weights)] = 1.0
    return votes
