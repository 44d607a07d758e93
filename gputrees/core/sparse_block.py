"""Some rows of a sparse table, in the form in which engines send them down trees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array, Namespace, arange, full, lookup, namespace
from gputrees.core.keys import keys_of


@dataclass(frozen=True)
class SparseBlock:
    """A block of cells that lists only the stored ones. Every other cell is zero.

    It has the shape, device and namespace of the dense block, so arrays can be allocated beside it.
    """

    shape: tuple[int, int]
    starts: Array  # (n_rows + 1,) int64: each row's first stored cell
    features: Array  # int32, ascending within a row
    values: Array  # float64

    @staticmethod
    def of(rows: csr_array, move: Callable[[Array], Array]) -> "SparseBlock":
        """Take rows of floats whose columns ascend, to the device to which `move` sends arrays."""
        parts = (rows.indptr, np.int64), (rows.indices, np.int32), (rows.data, np.float64)
        return SparseBlock(rows.shape, *(move(np.asarray(*part)) for part in parts))

    @property
    def device(self) -> Any:
        return self.values.device

    def __array_namespace__(self, api_version: str | None = None) -> Namespace:
        return namespace(self.values)

    @cached_property
    def _listed(self) -> tuple[Array, Array]:
        """Each stored cell's position in the flattened block, and its key. One more ends each."""
        xp, starts, (n_rows, n_features) = namespace(self.starts), self.starts, self.shape
        positions = xp.repeat(arange(starts, n_rows) * n_features, starts[1:] - starts[:-1])
        end = full(starts, 1, n_rows * n_features, xp.int64)
        return xp.concat([positions + self.features, end]), xp.concat([keys_of(self.values), end])

    def keys_at(self, positions: Array) -> Array:
        """Return the keys of the cells at these positions of the flattened block."""
        xp, (stored, keys) = namespace(positions), self._listed
        at = xp.searchsorted(stored, positions)
        return xp.where(lookup(stored, at) == positions, lookup(keys, at), 0)
