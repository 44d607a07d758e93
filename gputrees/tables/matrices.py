"""Matrices of plain numbers, checked in pieces so that a mapped file is never copied whole."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, to_host
from gputrees.tables.blocks import MatrixTable
from gputrees.tables.columns import FLOAT32_WHOLE, FLOAT64_WHOLE, number_column
from gputrees.tables.conversion import check_kind, infinity_error, learn_encoding
from gputrees.tables.encoding import EMPTY, FLOAT
from gputrees.tables.numeric import float_type, magnitude
from gputrees.tables.schema import Schema

# A piece fits the cache on the host. On a GPU each piece costs a wait, so they are larger.
_HOST_PIECE_CELLS = 2**18
_GPU_PIECE_CELLS = 2**26


def is_plain(data: Any) -> bool:
    """Whether `data` is an array whose every cell is a boolean, an integer or an ordinary float."""
    if isinstance(data, list | np.ma.MaskedArray):
        return False
    return data.dtype.kind in "biuf" and data.dtype.itemsize <= 8


def learn_matrix(matrix: Array, schema: Schema, declared: set[int]) -> MatrixTable:
    """The training table of `matrix`. `schema` brings only the labels."""
    dtype, wide = _scan(matrix, schema)
    encodings = dict.fromkeys(_empty_columns(matrix), EMPTY)
    for column in declared.union(wide):
        values = number_column(matrix[:, column])
        encodings[column] = learn_encoding(values, schema.title(column), column in declared)
    pairs = tuple(pair for pair in sorted(encodings.items()) if pair[1] != FLOAT)
    schema = replace(schema, encodings=pairs)
    return MatrixTable(schema, matrix, dtype, tuple({*declared, *wide}))


def match_matrix(matrix: Array, schema: Schema) -> MatrixTable:
    """The table of `matrix`, encoded as in training."""
    dtype, wide = _scan(matrix, schema)
    encoded = schema.encoded_columns
    for column in encoded:
        encoding = schema.encoding(column)
        if encoding.kind != "number":
            check_kind(number_column(matrix[:, column]), encoding, schema.title(column))
    return MatrixTable(schema, matrix, dtype, tuple({*encoded, *wide}) if wide else encoded)


def _pieces(matrix: Array) -> Iterator[tuple[int, Array]]:
    n_cells = _HOST_PIECE_CELLS if isinstance(matrix, np.ndarray) else _GPU_PIECE_CELLS
    n_rows = max(1, n_cells // matrix.shape[1])
    for start in range(0, matrix.shape[0], n_rows):
        yield start, matrix[start : start + n_rows]


def _scan(matrix: Array, schema: Schema) -> tuple[type, list[int]]:
    """Refuse inf. Return the type of the float cells, and the columns too wide for float64."""
    if matrix.dtype.kind == "f":
        _check_finite(matrix, schema)
    if (dtype := float_type(matrix.dtype)) is not None:
        return dtype, []
    largest = magnitude(matrix)
    if largest <= FLOAT64_WHOLE:
        return np.float32 if largest <= FLOAT32_WHOLE else np.float64, []
    lows, highs = to_host(matrix.min(axis=0)), to_host(matrix.max(axis=0))
    return np.float64, np.flatnonzero((lows < -FLOAT64_WHOLE) | (highs > FLOAT64_WHOLE)).tolist()


def _check_finite(matrix: Array, schema: Schema) -> None:
    xp = namespace(matrix)
    for start, piece in _pieces(matrix):
        infinite = xp.isinf(piece)
        if xp.count_nonzero(infinite):
            row, column = divmod(int(infinite.argmax()), matrix.shape[1])
            raise infinity_error(schema.title(column), piece[row, column], start + row)


def _empty_columns(matrix: Array) -> list[int]:
    if matrix.dtype.kind != "f":
        return []
    xp = namespace(matrix)
    suspects = np.flatnonzero(to_host(xp.isnan(matrix[0])))
    for _, piece in _pieces(matrix):
        if not len(suspects):
            break
        suspects = suspects[to_host(xp.isnan(piece[:, beside(piece, suspects)]).all(axis=0))]
    return suspects.tolist()
