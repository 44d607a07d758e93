"""Checked tables, which hand out their cells a block at a time."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from itertools import groupby, pairwise
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array, beside, namespace
from gputrees.core.keys import floats_of, keys_of
from gputrees.tables.columns import number_column
from gputrees.tables.containers import on_device
from gputrees.tables.conversion import to_cells
from gputrees.tables.dense import DenseMatrix
from gputrees.tables.schema import Schema
from gputrees.tables.sparse import SparseMatrix

Matrix: TypeAlias = DenseMatrix | SparseMatrix
Move: TypeAlias = Callable[[Array], Array]

# With fewer rows, one upload of a finished block is quicker than an upload for each column.
LEAST_UPLOADED_ROWS = 2**14
_STRIP_CELLS, _LEAST_STRIP_ROWS = 2**17, 2**10


def as_cells(values: Array, dtype: np.dtype) -> Array:
    """Return cells that can be assigned to a block of `dtype` with no change of value."""
    if dtype == np.int64:
        return keys_of(values)
    if values.dtype == dtype or isinstance(values, np.ndarray):
        return values
    return floats_of(keys_of(values))  # A GPU's own cast would take tiny floats for zero.


def by_strips(build: Callable[[int, int], Array], start: int, stop: int, width: int) -> Array:
    """Join the host blocks that `build` makes of a few rows at a time, which stay in the cache."""
    height = max(_STRIP_CELLS // max(width, 1), _LEAST_STRIP_ROWS)
    if stop - start <= height:
        return build(start, stop)
    first = build(start, start + height)
    block = np.empty((stop - start, width), first.dtype)
    block[:height] = first
    for low in range(start + height, stop, height):
        block[low - start : low - start + height] = build(low, min(low + height, stop))
    return block


class InputTable(ABC):
    """A `Table` with its schema. Blocks may be views of the user's data: never write to them.

    `gpu` is the CUDA device that holds the data and the blocks, or None for the host. `doubts`
    are what its owner should be warned of.
    """

    schema: Schema
    n_rows: int
    gpu: int | None
    doubts: tuple[str, ...] = ()
    _move: Move | None = None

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
        """Yield all columns in order, as (columns, n_rows) blocks of cells, with any strides."""

    @abstractmethod
    def row_block(self, start: int, stop: int) -> Array:
        """Return C-contiguous (rows, n_columns) cells, as keys if any column is an integer one."""

    def uploaded(self, move: Move, most_bytes: int) -> "InputTable":
        """Return a view that sends its data to a GPU as it lies, and builds its blocks there."""
        if self.gpu is not None or self.n_rows < LEAST_UPLOADED_ROWS:
            return self
        table = copy(self)
        table._move = move
        return table

    @property
    def builds_on_host(self) -> bool:
        return self.gpu is None and self._move is None

    def _moved(self, values: Array) -> Array:
        return values if self._move is None else self._move(values)

    def select(self, columns: np.ndarray) -> "InputTable":
        """View these ascending columns, with a schema of their own. There may be none."""
        if len(columns) == self.n_columns:
            return self
        return self._select(columns, self.schema.select(columns))

    @abstractmethod
    def _select(self, columns: np.ndarray, schema: Schema) -> "InputTable": ...

    @abstractmethod
    def of_rows(self, rows: np.ndarray) -> "InputTable":
        """Copy these rows into a table of their own."""

    @property
    def entries(self) -> csr_array | None:
        """Return a sparse table's entries as the user gave them, and None for any other table."""
        return None

    @property
    def sparse(self) -> csr_array | None:
        return None

    def columns_in_use(self) -> np.ndarray:
        """List the columns in order, without the EMPTY ones and a sparse table's zero ones."""
        return np.setdiff1d(self._stored_columns(), self.schema.empty_columns, assume_unique=True)

    def _stored_columns(self) -> np.ndarray:
        return np.arange(self.n_columns)


class ColumnTable(InputTable):
    """A table kept as one array of cells for each column."""

    def __init__(self, schema: Schema, cells: list[Array], n_rows: int, gpu: int | None) -> None:
        self.schema, self.n_rows, self.gpu, self._cells = schema, n_rows, gpu, cells
        dtypes = {column.dtype for column in cells}
        self._row_type = np.int64 if schema.has_integers else np.result_type(np.float32, *dtypes)

    def _select(self, columns: np.ndarray, schema: Schema) -> InputTable:
        cells = [self._cells[column] for column in columns.tolist()]
        return ColumnTable(schema, cells, self.n_rows, self.gpu)

    def head(self, n_rows: int) -> InputTable:
        cells = [column[:n_rows] for column in self._cells]
        return ColumnTable(self.schema, cells, min(n_rows, self.n_rows), self.gpu)

    def of_rows(self, rows: np.ndarray) -> InputTable:
        with on_device(self.gpu):
            cells = [column[beside(column, rows)] for column in self._cells]
        return ColumnTable(self.schema, cells, len(rows), self.gpu)

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        for _, group in groupby(self._cells, lambda column: column.dtype):
            run = list(group)
            for start in range(0, len(run), max_columns):
                with on_device(self.gpu):
                    columns = list(map(self._moved, run[start : start + max_columns]))
                    block = namespace(columns[0]).stack(columns)
                    del columns
                yield block

    def row_block(self, start: int, stop: int) -> Array:
        stop = min(stop, self.n_rows)
        if self.builds_on_host:
            return by_strips(self._side_by_side, start, stop, self.n_columns)
        with on_device(self.gpu):
            return self._side_by_side(start, stop)

    def _side_by_side(self, start: int, stop: int) -> Array:
        xp = np if self.builds_on_host else sys.modules["cupy"]
        block = xp.empty((stop - start, self.n_columns), self._row_type)
        for column, cells in enumerate(self._cells):
            block[:, column] = as_cells(self._moved(cells[start:stop]), block.dtype)
        return block


class MatrixTable(InputTable):
    """A table kept as the user's own matrix of numbers, and converted only a block at a time.

    The `encoded` columns go through their encodings. The rest are cast to `dtype`.
    """

    def __init__(self, schema: Schema, matrix: Matrix, dtype: type, encoded: set[int]) -> None:
        self.schema, self.n_rows, self.gpu = schema, matrix.n_rows, matrix.gpu
        self._matrix, self._dtype, self._encoded = matrix, dtype, encoded

    def _select(self, columns: np.ndarray, schema: Schema) -> InputTable:
        encoded = set(np.flatnonzero(np.isin(columns, list(self._encoded))).tolist())
        return MatrixTable(schema, self._matrix.select(columns), self._dtype, encoded)

    def head(self, n_rows: int) -> InputTable:
        return MatrixTable(self.schema, self._matrix.head(n_rows), self._dtype, self._encoded)

    def of_rows(self, rows: np.ndarray) -> InputTable:
        with on_device(self.gpu):
            return MatrixTable(self.schema, self._matrix.of_rows(rows), self._dtype, self._encoded)

    @property
    def entries(self) -> csr_array | None:
        return self._matrix.entries if isinstance(self._matrix, SparseMatrix) else None

    @cached_property
    def sparse(self) -> csr_array | None:
        matrix = self._matrix
        if self._encoded or not (isinstance(matrix, SparseMatrix) and matrix.is_mostly_zeros):
            return None
        return matrix.entries.astype(self._dtype, copy=False)

    def uploaded(self, move: Move, most_bytes: int) -> InputTable:
        matrix = self._matrix
        if self.gpu is not None or not isinstance(matrix, DenseMatrix):
            return self
        if not matrix.array.flags.c_contiguous or matrix.array.nbytes > most_bytes:
            return super().uploaded(move, most_bytes)
        matrix = matrix._replace(array=move(matrix.array))
        return MatrixTable(self.schema, matrix, self._dtype, self._encoded)

    def _stored_columns(self) -> np.ndarray:
        return self._matrix.stored_columns()

    def _encode(self, values: Array, column: int) -> Array:
        return to_cells(number_column(values), self.schema.encoding(column))

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        # A block's columns are all plain, all encoded as floats, or all integer columns.
        kinds = self.is_integer.astype(np.int8)
        kinds[list(self._encoded)] += 1
        bounds = [0, *(np.flatnonzero(np.diff(kinds)) + 1).tolist(), self.n_columns]
        spans = [
            (start, min(start + max_columns, end))
            for first, end in pairwise(bounds)
            for start in range(first, end, max_columns)
        ]
        blocks = self._matrix.columns(spans)
        for start, stop in spans:
            with on_device(self.gpu):
                block = self._moved(next(blocks))
                if start in self._encoded:
                    cells = [self._encode(block[at - start], at) for at in range(start, stop)]
                    block = namespace(block).stack(cells)
                else:
                    block = block.astype(self._dtype, copy=False)
            yield block

    def row_block(self, start: int, stop: int) -> Array:
        if self.builds_on_host and not self._encoded:
            return np.ascontiguousarray(self._matrix.rows(start, stop), self._dtype)
        with on_device(self.gpu):
            rows = self._matrix.rows(start, stop)
            if self._move and rows.strides[0] < rows.strides[1] and len(rows) > rows.shape[1]:
                # The values of each column lie together, as they do in a pandas frame.
                columns = list(map(self._move, rows.T))
                rows = namespace(columns[0]).stack(columns, axis=1)
            rows = self._moved(rows)
            block = rows.astype(self._dtype, order="C", copy=bool(self._encoded))
            as_keys = self.schema.has_integers
            block = keys_of(block) if as_keys else block
            for column in self._encoded:
                cells = self._encode(rows[:, column], column)
                block[:, column] = keys_of(cells) if as_keys else cells
            return block
