"""The nodes that rows pass on their way to their leaves."""

import numpy as np
from scipy.sparse import csr_matrix

from gputrees.core.trees import Nodes, Trees


def parents_of(trees: Trees) -> np.ndarray:
    """Find each node's parent among the nodes of all the trees. A root gets -1."""
    nodes = Nodes(trees.nodes)
    splits = np.flatnonzero(nodes.is_split)
    parents, lefts = np.full(len(trees.nodes), -1), splits + nodes.jumps[splits]
    parents[lefts] = parents[lefts + 1] = splits
    return parents


def paths_to(trees: Trees, leaves: np.ndarray) -> csr_matrix:
    """Mark the nodes of all the trees that rows pass to reach these (n_rows, n_trees) leaves."""
    parents = parents_of(trees)
    at, rows = (leaves + trees.tree_starts[:-1]).ravel(), np.arange(len(leaves))
    rows, passed = rows.repeat(trees.n_trees), []
    while len(at):
        passed.append((rows, at))
        rows, at = rows[parents[at] >= 0], parents[at][parents[at] >= 0]
    rows, at = map(np.concatenate, zip(*reversed(passed), strict=True))
    return csr_matrix((np.ones_like(at), (rows, at)), shape=(len(leaves), len(parents)))
