"""Some rows of a sparse table, in the form in which engines send them down trees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array, Namespace, lookup, namespace
from gputrees.core.keys import keys_of


@dataclass(frozen=True)
class SparseBlock:
    """A block of cells that lists only the stored ones. Every other cell is zero.

    It has the shape, device and namespace of the dense block, so arrays can be allocated beside it.
    """

    shape: tuple[int, int]
    # Ascending int64: `row * n_features + feature` for each stored cell, and last the block's size.
    positions: Array
    keys: Array  # int64, one for each position

    @staticmethod
    def of(rows: csr_array, move: Callable[[Array], Array]) -> "SparseBlock":
        """Take rows of floats whose columns ascend, to the device to which `move` sends arrays."""
        n_rows, n_features = rows.shape
        positions = np.repeat(np.arange(n_rows) * n_features, np.diff(rows.indptr)) + rows.indices
        positions, keys = (
            np.append(positions, n_rows * n_features),
            np.append(keys_of(rows.data), 0),
        )
        return SparseBlock((n_rows, n_features), move(positions), move(keys))

    @property
    def device(self) -> Any:
        return self.keys.device

    def __array_namespace__(self, api_version: str | None = None) -> Namespace:
        return namespace(self.keys)

    def keys_at(self, positions: Array) -> Array:
        """Return the keys of the cells at these positions of the flattened block."""
        xp = namespace(positions)
        at = xp.searchsorted(self.positions, positions)
        return xp.where(lookup(self.positions, at) == positions, lookup(self.keys, at), 0)
