"""Keeps finished trees where there is room."""

import numpy as np

from gputrees.core.arrays import to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.memory import require
from gputrees.core.trees import Trees, join
from gputrees.engines.contract import Engine
from gputrees.training.memory import SMALLER_TREES

_SPARE = 1.02  # Later trees may be a little larger than the first.


def _resize(array: np.ndarray, length: int) -> None:
    """In place, a large array is remapped, so the model never exists twice."""
    array.resize((length, *array.shape[1:]), refcheck=False)


class TreeStore:
    """Collects finished trees in order: on a GPU while it has room, and else on the host."""

    def __init__(self, engine: Engine, n_trees: int, are_alike: bool = True) -> None:
        """If the trees `are_alike`, the first of them tell whether all `n_trees` will fit."""
        self.engine, self.n_trees, self.are_alike = engine, n_trees, are_alike
        self.on_device: list[Trees] = []
        self.on_host: Trees | None = None
        self._lengths: dict[str, int] = {}  # of what is filled of each of its arrays
        self.n_added = self.n_bytes = 0
        self.free = free_host_bytes()

    def add(self, trees: Trees) -> None:
        self.n_added += trees.n_trees
        self.n_bytes += trees.nbytes
        n_trees = self.n_trees if self.are_alike else self.n_added
        expected = self.n_bytes * n_trees // self.n_added
        self.on_device.append(trees)
        # Joining them doubles them for a moment, and batches need room too.
        if self.engine.name == "cpu" or self.on_host or 4 * expected > self.engine.free_bytes():
            what, advice = f"A model of {n_trees:,} trees", f"Use fewer, or {SMALLER_TREES}."
            require(what, expected, advice, self.free)
            self.move_to_host()

    def move_to_host(self) -> None:
        while self.on_device:
            self._append(self.on_device.pop(0).moved(to_host))

    def _append(self, trees: Trees) -> None:
        if self.on_host is None:
            # Room for all at once gets huge pages, where growing would fault in each small one.
            times = _SPARE * self.n_trees / trees.n_trees if self.are_alike else 1
            room = trees._replace(level_starts=trees.level_starts[:0]).moved(
                lambda array: np.empty((int(times * len(array)), *array.shape[1:]), array.dtype)
            )
            self.on_host = room._replace(level_starts=trees.level_starts.copy())
        for name, kept, added in zip(Trees._fields, self.on_host, trees, strict=True):
            if name == "level_starts":  # All the trees share them.
                continue
            start = self._lengths.get(name, 0)
            if start and name.endswith("_starts"):
                added = added[1:] + kept[start - 1]
            stop = self._lengths[name] = start + len(added)
            if stop > len(kept):
                _resize(kept, stop)
            kept[start:stop] = added

    def trees(self) -> Trees:
        if self.on_host is None:
            return join(self.on_device)
        for name, length in self._lengths.items():
            _resize(getattr(self.on_host, name), length)
        return self.on_host
