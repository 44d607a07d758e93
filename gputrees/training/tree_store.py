"""Gathers finished trees on the host. From a GPU, they travel while the next batch grows."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gputrees.core.arrays import Array, to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.memory import require
from gputrees.core.trees import Trees
from gputrees.engines.cuda.download import start_download
from gputrees.training.memory import SMALLER_TREES

_SPARE = 1.02  # Later trees may be a little larger than the first.


def _resize(array: np.ndarray, length: int) -> None:
    """Resize in place. A large array is then remapped, so the model never exists twice."""
    array.resize((length, *array.shape[1:]), refcheck=False)


class TreeStore:
    """Collects finished trees in order. Used in `with`, it leaves no copy running after errors."""

    def __init__(self, n_trees: int, are_alike: bool = True) -> None:
        """If the trees `are_alike`, the first of them tell whether all `n_trees` will fit."""
        self._n_trees, self._are_alike = n_trees, are_alike
        self._arrays: dict[str, np.ndarray] = {}  # the fields of `Trees`
        self._lengths: dict[str, int] = {}  # how much of each is taken
        self._n_added = self._n_bytes = 0
        self._free = free_host_bytes()
        self._download = start_download([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._download.close()

    def add(self, trees: Trees) -> None:
        """Begin to copy these trees, once those before them have arrived."""
        self._n_added += trees.n_trees
        self._n_bytes += trees.nbytes
        n_trees = self._n_trees if self._are_alike else self._n_added
        what, advice = f"A model of {n_trees:,} trees", f"Use fewer, or {SMALLER_TREES}."
        require(what, self._n_bytes * n_trees // self._n_added, advice, self._free)
        self.wait()
        if not self._arrays:
            self._reserve(trees)
        self._download = start_download(self._destinations(trees))

    def wait(self) -> None:
        """Wait until the trees so far are on the host, and hold no more of their device."""
        self._download.wait()

    def _reserve(self, trees: Trees) -> None:
        # Room for all at once gets huge pages, where growing would fault in each small one.
        times = _SPARE * self._n_trees / trees.n_trees if self._are_alike else 1
        for name, array in zip(Trees._fields, trees, strict=True):
            if name == "level_starts":  # All the trees share them.
                self._arrays[name] = to_host(array).copy()
            else:
                shape = int(times * array.shape[0]), *array.shape[1:]
                self._arrays[name] = np.empty(shape, to_host(array[:0, ...]).dtype)
                self._lengths[name] = 0

    def _destinations(self, trees: Trees) -> Iterator[tuple[Array, np.ndarray]]:
        """Pair each array of these trees with the next free part of the model's."""
        for name, start in self._lengths.items():
            kept, added = self._arrays[name], getattr(trees, name)
            if start and name.endswith("_starts"):
                added = to_host(added)[1:] + kept[start - 1]
            stop = self._lengths[name] = start + added.shape[0]
            if stop > len(kept):
                _resize(kept, stop)
            yield added, kept[start:stop]

    def trees(self) -> Trees:
        self.wait()
        for name, length in self._lengths.items():
            _resize(self._arrays[name], length)
        return Trees(**self._arrays)
