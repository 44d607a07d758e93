"""The order in which best-first growth would take splits, worked out a frontier at a time.

A node's split does not depend on when it is taken, and more splits never reorder the others. A new
split goes before the first weaker one after its parent. So if the order is 9 4 7 2, a child of the
9 that removes 5 makes it 9 5 4 7 2, and a child of the 4 that removes 5 makes it 9 4 7 5 2.
"""

import numpy as np


def _first_below(
    values: np.ndarray, starts: np.ndarray, bars: np.ndarray, reach: int
) -> np.ndarray:
    """From each start, find the first value below its bar, looking at least `reach` ahead."""
    least = [np.append(values, -np.inf)]  # least[k][i] is the least of 2**k values from i on
    for bit in range(min(reach, len(values)).bit_length() - 1):
        ahead = np.append(least[bit][1 << bit :], np.full(1 << bit, -np.inf))
        least.append(np.minimum(least[bit], ahead))
    for bit in reversed(range(len(least))):
        starts = starts + (least[bit][starts] >= bars) * (1 << bit)
    return starts


class BestFirstOrder:
    """The first `n_splits` splits of each tree so far, in order. They are kept on the host.

    Ties go to the shallower node, and then to the left.
    """

    def __init__(self, n_trees: int, n_splits: int) -> None:
        self._n_splits, self._n_nodes = n_splits, 0
        self.nodes = np.zeros(0, np.int64)  # the splits' nodes, numbered through all the frontiers
        self._trees, self._decreases = np.zeros(0, np.int64), np.zeros(0)
        # The earliest position in the order that each node of the next frontier can take.
        self._earliest = np.zeros(n_trees, np.int64)

    def add(self, is_split: np.ndarray, trees: np.ndarray, decreases: np.ndarray) -> np.ndarray:
        """Take in a frontier. Returns whether each child could still be among the best."""
        splits, n_old = np.flatnonzero(is_split), len(self.nodes)
        trees, decreases = trees[splits], decreases[splits]
        slots = _first_below(self._decreases, self._earliest[splits], decreases, self._n_splits)
        slots = np.minimum(slots, self._trees.searchsorted(trees, "right"))

        nodes = np.concatenate([self.nodes, self._n_nodes + splits])
        trees = np.concatenate([self._trees, trees])
        decreases = np.concatenate([self._decreases, decreases])
        order = np.lexsort((-decreases, np.append(2 * np.arange(n_old) + 1, 2 * slots), trees))
        ranks, positions = np.empty_like(order), np.zeros_like(order)
        ranks[order] = np.arange(len(order)) - trees[order].searchsorted(trees[order])
        order = order[ranks[order] < self._n_splits]
        positions[order] = np.arange(len(order))

        self.nodes, self._trees, self._decreases = nodes[order], trees[order], decreases[order]
        self._earliest = (positions[n_old:] + 1).repeat(2)
        self._n_nodes += len(is_split)
        return (ranks[n_old:] + 1 < self._n_splits).repeat(2)
