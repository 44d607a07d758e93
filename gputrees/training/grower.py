"""The one loop that grows single trees, forests and boosting rounds, on every engine."""

from collections.abc import Iterator

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.trees import LEAF
from gputrees.engines.contract import N_NODE_FIELDS, SEED, SIZE, START, TEST, TREE, Growth


def grow(growth: Growth, nodes: Array, max_depth: int) -> Iterator[Array]:
    """Grow the trees with these roots together, and yield each frontier once it is final."""
    depth = 0
    while nodes.shape[0] and depth < max_depth:
        splits = growth.best_splits(nodes, depth)
        children = growth.partition(nodes, splits, depth)
        yield nodes
        nodes, depth = children, depth + 1
    if nodes.shape[0]:
        yield nodes


def roots_of(sizes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The first frontier of trees that hold this many rows each."""
    roots = np.zeros((len(sizes), N_NODE_FIELDS), np.int64)
    roots[:, START] = np.cumsum(sizes) - sizes
    roots[:, SIZE] = sizes
    roots[:, TREE] = np.arange(len(sizes))
    roots[:, SEED] = seeds
    roots[:, TEST] = LEAF
    return roots
