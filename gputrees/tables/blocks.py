"""Checked tables, which hand out their cells a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from gputrees.core.arrays import Array, namespace
from gputrees.core.keys import keys_of
from gputrees.tables.columns import number_column
from gputrees.tables.containers import device_of, gpu_of
from gputrees.tables.conversion import to_cells
from gputrees.tables.schema import Schema


class InputTable(ABC):
    """A `cells.Table` with its schema. Blocks may be views of the user's data: never write to them.

    `gpu` is the CUDA device that holds the data and the blocks, or None for the host.
    """

    schema: Schema
    n_rows: int
    gpu: int | None

    @property
    def n_columns(self) -> int:
        return self.schema.n_columns

    @property
    def n_levels(self) -> np.ndarray:
        return self.schema.n_levels

    @property
    def is_integer(self) -> np.ndarray:
        return self.schema.is_integer

    @abstractmethod
    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        """All columns in order, as (columns, n_rows) blocks of cells, with any strides."""

    @abstractmethod
    def row_block(self, start: int, stop: int) -> Array:
        """C-contiguous (rows, n_columns) cells: keys if the table has any integer column."""


class ColumnTable(InputTable):
    """A table kept as one host array of cells for each column."""

    def __init__(self, schema: Schema, cells: list[np.ndarray]) -> None:
        self.schema, self.n_rows, self.gpu = schema, len(cells[0]), None
        self._cells = cells
        dtypes = {column.dtype for column in cells}
        self._row_type = np.int64 if schema.has_integers else np.result_type(*dtypes)

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        for _, group in groupby(self._cells, lambda column: column.dtype):
            run = list(group)
            for start in range(0, len(run), max_columns):
                yield np.stack(run[start : start + max_columns])

    def row_block(self, start: int, stop: int) -> Array:
        pieces = [column[start:stop] for column in self._cells]
        block = np.empty((len(pieces[0]), len(pieces)), self._row_type)
        for column, piece in enumerate(pieces):
            block[:, column] = keys_of(piece) if self.schema.has_integers else piece
        return block


class MatrixTable(InputTable):
    """A table kept as the user's own matrix of numbers, and converted only a block at a time.

    The `encoded` columns go through their encodings. The rest are cast to `dtype`.
    """

    def __init__(
        self, schema: Schema, matrix: Array, dtype: type, encoded: tuple[int, ...]
    ) -> None:
        self.schema, self.n_rows, self.gpu = schema, matrix.shape[0], gpu_of(matrix)
        self._matrix, self._dtype, self._encoded = matrix, dtype, encoded

    def _encode(self, values: Array, column: int) -> Array:
        return to_cells(number_column(values), self.schema.encoding(column))

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        encoded, is_integer = set(self._encoded), self.is_integer.tolist()
        runs = groupby(
            range(self.n_columns), lambda column: (column in encoded, is_integer[column])
        )
        for (is_encoded, _), group in runs:
            run = list(group)
            for start in range(0, len(run), max_columns):
                yield self._column_block(run[start : start + max_columns], is_encoded)

    def _column_block(self, columns: list[int], is_encoded: bool) -> Array:
        matrix = self._matrix
        with device_of(matrix):
            if not is_encoded:
                return matrix[:, columns[0] : columns[-1] + 1].T.astype(self._dtype, copy=False)
            cells = [self._encode(matrix[:, column], column) for column in columns]
            return namespace(matrix).stack(cells)

    def row_block(self, start: int, stop: int) -> Array:
        rows = self._matrix[start:stop]
        if self.gpu is None and not self._encoded:
            return np.ascontiguousarray(rows, self._dtype)
        with device_of(rows):
            block = rows.astype(self._dtype, order="C", copy=bool(self._encoded))
            as_keys = self.schema.has_integers
            block = keys_of(block) if as_keys else block
            for column in self._encoded:
                cells = self._encode(rows[:, column], column)
                block[:, column] = keys_of(cells) if as_keys else cells
            return block
