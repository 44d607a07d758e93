"""A table as training and prediction see it, and the limits on its size."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**24
MAX_CLASSES = 2**16 - 1
MAX_LEVELS = 255 * 256


class Table(Protocol):
    """A checked table. Blocks are made on demand, on the device that holds the data."""

    @property
    def n_rows(self) -> int: ...

    @property
    def gpu(self) -> int | None:
        """The CUDA device that holds the data, or None for the host."""

    @property
    def n_levels(self) -> np.ndarray:
        """(n_columns,) int64: how many levels a category column has, and -1 for any other."""

    @property
    def is_integer(self) -> np.ndarray:
        """(n_columns,) bool: the integer columns."""

    @property
    def sparse(self) -> csr_array | None:
        """All the cells as a sparse matrix on the host, if they are floats and mostly zeros.

        The columns of each row ascend. Any other table has None, and is read by blocks.
        """

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        """All columns in order, as (columns, n_rows) blocks of cells, with any strides.

        A block is int64 if and only if its columns are integer columns, and float32 wherever
        its source type fits that.
        """

    def row_block(self, start: int, stop: int) -> Array:
        """C-contiguous (rows, n_columns) cells: keys if the table has any integer column."""

    def uploaded(self, move: Callable[[Array], Array], most_bytes: int) -> "Table":
        """Return the same table, with its blocks built on the GPU to which `move` sends arrays.

        The host takes many times as long to rearrange cells as to send them as they lie. A matrix
        of contiguous rows goes at once if it takes at most `most_bytes`, and any other data goes
        as each block needs it. A small table may stay as it is.
        """
