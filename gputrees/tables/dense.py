"""A dense matrix of plain numbers, read in pieces so that a mapped file is never copied whole."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, to_host
from gputrees.tables.containers import gpu_of
from gputrees.tables.numeric import magnitude

# A piece fits the cache on the host. On a GPU each piece costs a wait, so they are larger.
_HOST_PIECE_CELLS = 2**18
_GPU_PIECE_CELLS = 2**26


def _any(mask: Array) -> bool:
    """Whether any is true, by `max`. For `any`, CuPy would take seconds to compile CUB."""
    return bool(mask.view(np.uint8).max())


class DenseMatrix(NamedTuple):
    """The `chosen` columns of the user's array, or all. Blocks may be views of it.

    The searches are for a whole array: they come before any choice of columns.
    """

    array: Array
    chosen: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.array.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def gpu(self) -> int | None:
        return gpu_of(self.array)

    def select(self, columns: np.ndarray) -> "DenseMatrix":
        return DenseMatrix(self.array, columns if self.chosen is None else self.chosen[columns])

    def head(self, n_rows: int) -> "DenseMatrix":
        return DenseMatrix(self.array[:n_rows], self.chosen)

    def of_rows(self, rows: np.ndarray) -> "DenseMatrix":
        rows = beside(self.array, rows)
        if self.chosen is None:
            return DenseMatrix(self.array[rows])
        return DenseMatrix(self.array[rows[:, None], beside(self.array, self.chosen)])

    def rows(self, start: int, stop: int) -> Array:
        rows = self.array[start:stop]
        if self.chosen is None:
            return rows
        chosen = beside(rows, self.chosen)
        # `take` is the quicker, but would first copy every column of any other layout.
        return rows.take(chosen, axis=1) if rows.flags.c_contiguous else rows[:, chosen]

    def columns(self, spans: Iterable[tuple[int, int]]) -> Iterator[Array]:
        """Yield a (columns, n_rows) block for each span."""
        for start, stop in spans:
            chosen = np.arange(start, stop) if self.chosen is None else self.chosen[start:stop]
            if chosen[-1] - chosen[0] == len(chosen) - 1:
                yield self.array[:, int(chosen[0]) : int(chosen[-1]) + 1].T
            else:
                yield self.array[:, beside(self.array, chosen)].T

    def _pieces(self) -> Iterator[tuple[int, Array]]:
        n_cells = _HOST_PIECE_CELLS if self.gpu is None else _GPU_PIECE_CELLS
        n_rows = max(1, n_cells // self.array.shape[1])
        for start in range(0, self.n_rows, n_rows):
            yield start, self.array[start : start + n_rows]

    def first_infinity(self) -> tuple[int, int, float] | None:
        """Find the row, the column and the value of the first infinite cell."""
        xp = namespace(self.array)
        for start, piece in self._pieces():
            infinite = xp.isinf(piece)
            if _any(infinite):
                row, column = divmod(int(infinite.argmax()), piece.shape[1])
                return start + row, column, float(piece[row, column])
        return None

    def magnitude(self) -> int:
        return magnitude(self.array)

    def columns_beyond(self, limit: int) -> np.ndarray:
        lows, highs = to_host(self.array.min(axis=0)), to_host(self.array.max(axis=0))
        return np.flatnonzero((lows < -limit) | (highs > limit))

    def columns_with_missing(self) -> np.ndarray:
        xp = namespace(self.array)
        found = xp.zeros(self.array.shape[1], dtype=bool)
        for _, piece in self._pieces():
            if _any(is_missing := xp.isnan(piece)):  # Far quicker than by column.
                found |= is_missing.any(axis=0)
        return np.flatnonzero(to_host(found))

    def empty_columns(self) -> np.ndarray:
        """Return the columns that hold only NaN."""
        xp = namespace(self.array)
        suspects = np.flatnonzero(to_host(xp.isnan(self.array[0])))
        for _, piece in self._pieces():
            if not len(suspects):
                break
            suspects = suspects[to_host(xp.isnan(piece[:, beside(piece, suspects)]).all(axis=0))]
        return suspects

    def stored_columns(self) -> np.ndarray:
        return np.arange(self.array.shape[1] if self.chosen is None else len(self.chosen))
