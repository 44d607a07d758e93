"""A sparse matrix, read from its stored entries. A column without any costs nothing."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array, beside, starts_of
from gputrees.tables.containers import check_real, gpu_of, namespace_on
from gputrees.tables.numeric import magnitude

_MOST_DENSITY = 0.1
_MOST_ENTRIES = 2**31 - 1  # Engines number them in 32 bits.


class SparseMatrix(NamedTuple):
    """Its `entries` are on the host, with no duplicates. Blocks are filled in on `gpu`, if any."""

    entries: csr_array
    gpu: int | None

    @classmethod
    def of(cls, matrix: Any) -> "SparseMatrix":
        """Read a matrix in any format of SciPy or cupyx, and leave it as it was."""
        check_real(matrix.dtype, "X")
        gpu = None
        if type(matrix).__module__.startswith("cupyx"):
            # On the host, duplicates add up in a fixed order, and so to the same bits.
            with matrix.data.device:
                gpu, matrix = gpu_of(matrix.data), matrix.get()
        entries = csr_array(matrix)
        if not entries.has_canonical_format:
            entries = entries.copy()
            entries.sum_duplicates()
        return cls(entries, gpu)

    @property
    def n_rows(self) -> int:
        return self.entries.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    @property
    def is_mostly_zeros(self) -> bool:
        """Whether to work from the stored entries, rather than from dense blocks."""
        n_rows, n_columns = self.entries.shape
        return self.entries.nnz <= min(_MOST_DENSITY * n_rows * n_columns, _MOST_ENTRIES)

    def select(self, columns: np.ndarray) -> "SparseMatrix":
        entries = self.entries
        # SciPy's own indexing is quicker, but fills an array as long as the matrix is wide.
        if entries.shape[1] <= entries.nnz:
            return SparseMatrix(entries[:, columns], self.gpu)
        positions = np.searchsorted(columns, entries.indices)
        is_kept = np.append(columns, -1)[positions] == entries.indices
        parts = entries.data[is_kept], positions[is_kept], starts_of(is_kept)[entries.indptr]
        return SparseMatrix(csr_array(parts, shape=(self.n_rows, len(columns))), self.gpu)

    def head(self, n_rows: int) -> "SparseMatrix":
        return SparseMatrix(self.entries[:n_rows], self.gpu)

    def of_rows(self, rows: np.ndarray) -> "SparseMatrix":
        return SparseMatrix(self.entries[rows], self.gpu)

    def rows(self, start: int, stop: int) -> Array:
        return self._filled(self.entries, start, stop, self.entries.shape[1])

    def columns(self, spans: Iterable[tuple[int, int]]) -> Iterator[Array]:
        """Yield a (columns, n_rows) block for each span."""
        by_column = self.entries.tocsc()
        for start, stop in spans:
            yield self._filled(by_column, start, stop, self.n_rows)

    def _filled(self, compressed: Any, start: int, stop: int, length: int) -> Array:
        """Make a dense block of some rows of a CSR matrix, or of some columns of a CSC one."""
        starts = compressed.indptr[start : stop + 1]
        n_lines, stored = len(starts) - 1, slice(starts[0], starts[-1])
        positions = np.repeat(np.arange(n_lines) * length, np.diff(starts))
        positions += compressed.indices[stored]
        block = namespace_on(self.gpu).zeros(n_lines * length, self.dtype)
        block[beside(block, positions)] = beside(block, compressed.data[stored])
        return block.reshape(n_lines, length)

    def first_infinity(self) -> tuple[int, int, float] | None:
        """Find the row, the column and the value of the first infinite cell."""
        entries = self.entries
        for entry in np.flatnonzero(np.isinf(entries.data))[:1]:
            row = np.searchsorted(entries.indptr, entry, side="right") - 1
            return int(row), int(entries.indices[entry]), float(entries.data[entry])
        return None

    def magnitude(self) -> int:
        return magnitude(self.entries.data) if self.entries.nnz else 0

    def columns_beyond(self, limit: int) -> np.ndarray:
        values = self.entries.data
        return np.unique(self.entries.indices[(values < -limit) | (values > limit)])

    def columns_with_missing(self) -> np.ndarray:
        return np.unique(self.entries.indices[np.isnan(self.entries.data)])

    def empty_columns(self) -> np.ndarray:
        """Return the columns that hold only NaN."""
        suspects = self.entries.indices[np.isnan(self.entries.data)]
        columns, counts = np.unique(suspects, return_counts=True)
        return columns[counts == self.n_rows]

    def stored_columns(self) -> np.ndarray:
        """Return the columns that hold anything but zeros."""
        columns = self.entries.indices[self.entries.data != 0]
        if self.entries.shape[1] <= len(columns):  # Counting is quicker, but fills a whole row.
            return np.flatnonzero(np.bincount(columns))
        return np.unique(columns).astype(np.int64)
