"""Matrices of plain numbers, dense or sparse, which are checked as a whole and never copied."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gputrees.core.arrays import Array
from gputrees.tables.blocks import Matrix, MatrixTable
from gputrees.tables.categories import completed
from gputrees.tables.columns import FLOAT32_WHOLE, FLOAT64_WHOLE, number_column
from gputrees.tables.containers import is_sparse
from gputrees.tables.conversion import check_kind, infinity_error, learn_encoding, to_cells
from gputrees.tables.dense import DenseMatrix
from gputrees.tables.encoding import EMPTY, FLOAT
from gputrees.tables.numeric import float_type
from gputrees.tables.schema import Schema
from gputrees.tables.sparse import SparseMatrix
from gputrees.tables.unseen import LEAST_UNSEEN_ROWS, prediction_doubt, warm_start_doubt

_REVIEWED_ROWS = 1024


def plain_matrix(data: Any) -> Matrix | None:
    """View `data` as a matrix, if its every cell is a boolean, an integer or an ordinary float."""
    if isinstance(data, list | np.ma.MaskedArray):
        return None
    if not isinstance(data, np.ndarray) and is_sparse(data):
        return SparseMatrix.of(data)
    return DenseMatrix(data) if data.dtype.kind in "biuf" and data.dtype.itemsize <= 8 else None


def learn_matrix(matrix: Matrix, schema: Schema, declared: set[int]) -> MatrixTable:
    """Return the training table of `matrix`. `schema` brings only the labels."""
    dtype, wide = _scan(matrix, schema)
    empty = matrix.empty_columns().tolist() if matrix.dtype.kind == "f" else []
    encodings = dict.fromkeys(empty, EMPTY)
    for column, values in _each(matrix, declared | wide):
        title = schema.title(column)
        encodings[column] = learn_encoding(number_column(values), title, column in declared)
    pairs = tuple(pair for pair in sorted(encodings.items()) if pair[1] != FLOAT)
    schema = replace(schema, encodings=pairs, with_missing=_with_missing(matrix))
    return MatrixTable(schema, matrix, dtype, declared | wide)


def _with_missing(matrix: Matrix) -> tuple[int, ...]:
    return tuple(matrix.columns_with_missing().tolist()) if matrix.dtype.kind == "f" else ()


def match_matrix(matrix: Matrix, schema: Schema, is_warm: bool) -> MatrixTable:
    """The table of `matrix`, encoded as in training."""
    dtype, wide = _scan(matrix, schema)
    encoded = schema.encoded_columns
    others = [column for column in encoded if schema.encoding(column).kind != "number"]
    for column, values in _each(matrix, others):
        check_kind(number_column(values), schema.encoding(column), schema.title(column))
    if is_warm:
        encodings = dict(schema.encodings)
        for column, values in _each(matrix, (at for at in encodings if encodings[at].is_partial)):
            encodings[column] = completed(
                encodings[column], number_column(values), schema.title(column)
            )
        schema = replace(schema, encodings=tuple(encodings.items()))
        schema, encoded = schema.also_missing(_with_missing(matrix)), schema.encoded_columns
    table = MatrixTable(schema, matrix, dtype, wide.union(encoded))
    if schema.encodings and (is_warm or matrix.n_rows >= LEAST_UNSEEN_ROWS):
        table.doubts = tuple(filter(None, _review(matrix, schema, is_warm)))
    return table


def _review(matrix: Matrix, schema: Schema, is_warm: bool) -> Iterator[str | None]:
    if is_warm:
        review, stride = warm_start_doubt, 1
        columns = [column for column, encoding in schema.encodings if encoding.step is None]
    else:
        # Evenly spaced rows show as well as all of them whether many are unseen.
        review, stride = prediction_doubt, matrix.n_rows // _REVIEWED_ROWS + 1
        columns = [at for at in schema.encoded_columns if schema.encoding(at).rare_share < 1]
    for index, values in _each(matrix, columns):
        column, encoding = number_column(values[::stride]), schema.encoding(index)
        yield review(column, to_cells(column, encoding), encoding, schema.title(index))


def _each(matrix: Matrix, columns: Iterable[int]) -> Iterator[tuple[int, Array]]:
    if ordered := sorted(columns):
        blocks = matrix.select(np.array(ordered)).columns(pairwise(range(len(ordered) + 1)))
        for column, block in zip(ordered, blocks, strict=True):
            yield column, block[0]


def _scan(matrix: Matrix, schema: Schema) -> tuple[type, set[int]]:
    """Refuse inf. Return the type of the float cells, and the columns too wide for float64."""
    if matrix.dtype.kind == "f" and (found := matrix.first_infinity()):
        row, column, value = found
        raise infinity_error(schema.title(column), value, row)
    if (dtype := float_type(matrix.dtype)) is not None:
        # Only a sparse matrix brings long doubles here.
        is_long = matrix.dtype.itemsize > 8
        return dtype, set(matrix.stored_columns().tolist() if is_long else ())
    largest = matrix.magnitude()
    if largest <= FLOAT64_WHOLE:
        return np.float32 if largest <= FLOAT32_WHOLE else np.float64, set()
    return np.float64, set(matrix.columns_beyond(FLOAT64_WHOLE).tolist())
