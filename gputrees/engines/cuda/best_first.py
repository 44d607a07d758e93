"""Keeps boosted trees to `Rule.max_leaves` on the device, so that the host reads nothing.

Array code would take dozens of operations at each depth, and a graph must hold every depth that a
tree could reach. So one kernel does it, between a frontier's search and the moves of its rows.
"""

import numpy as np

from gputrees.core.arrays import Array
from gputrees.engines.contract import N_NODE_FIELDS
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.layout import WARP
from gputrees.engines.cuda.signatures import Struct

_ENTRY_WORDS, _CANDIDATE_BYTES = 2, 16


class BestSplits:
    """Each tree's best splits so far, and the padded frontiers, in which it can still undo one."""

    def __init__(
        self, launcher: Launcher, roots: Array, sizes: tuple[int, ...], max_leaves: int
    ) -> None:
        self._launcher, self._roots, self._n_splits = launcher, roots, max_leaves - 1
        self._below = launcher.runtime.empty((sum(sizes[1:]), N_NODE_FIELDS), np.int64)
        shape = roots.shape[0], self._n_splits, _ENTRY_WORDS
        self._orders = [launcher.runtime.empty(shape, np.int64) for _ in range(2)]
        self._start, self._stop = -1, 0

    def keep(self, growth: Struct, frontier: Struct, n_children: int, most_threads: int) -> Array:
        """Undo the splits that are no longer among the best. Return room for the next frontier."""
        n_splits, start, stop = self._n_splits, self._start, self._stop
        between = self._below[: max(start, 0)]
        self._launcher.launch(
            programs.BEST_FIRST,
            "keep_best_splits",
            self._roots.shape[0],
            min(blocks_for(2 * n_splits, WARP) * WARP, most_threads),
            *(growth, frontier, self._roots, between, start, stop, n_splits, *self._orders),
            shared_bytes=2 * n_splits * _CANDIDATE_BYTES,
        )
        self._orders.reverse()
        self._start, self._stop = stop, stop + n_children
        return self._below[stop : stop + n_children]
