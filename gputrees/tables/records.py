"""Reads a list of dicts, which is the form in which a service gets its rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gputrees.tables.blocks import InputTable, MatrixTable
from gputrees.tables.columns import FLOAT64_WHOLE
from gputrees.tables.dense import DenseMatrix
from gputrees.tables.encoding import EMPTY, Encoding, fold
from gputrees.tables.schema import Schema
from gputrees.tables.unseen import LEAST_UNSEEN_ROWS

ONE_ROW = "One row goes in a list, as a dict: [{'age': 31, 'city': 'Oslo'}]"
_NUMBER_TYPES = frozenset({float, int, bool, np.float64})


def are_records(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def record_columns(records: Sequence[Any]) -> tuple[list[Any], list[np.ndarray]]:
    """Return the keys, and a column of objects for each. Every record must have the same keys."""
    keys = records[0].keys()
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise ValueError(
                f"Row {row} of X is {type(record).__name__} {record!r:.40}, but row 0 is a dict. "
                "Give every row as a dict."
            )
        if record.keys() != keys:
            key = min(set(keys) ^ set(record), key=repr)
            has, lacks = (0, row) if key in keys else (row, 0)
            raise ValueError(
                f"Row {lacks} of X lacks the key {key!r:.60}, which row {has} has. Give every row "
                "the same keys, with None for a missing value."
            )
    columns = ((record[key] for record in records) for key in keys)
    return list(keys), [np.fromiter(column, object, len(records)) for column in columns]


def _cell(value: Any, encoding: Encoding) -> float | None:
    """Return the cell for a plain value, or None if the value needs a closer look."""
    if type(value) is str:
        if encoding.kind != "text":
            return math.nan if encoding == EMPTY else None
        code = encoding.level_codes.get(value)
        return math.nan if code is None and fold(value) not in encoding.folded_levels else code
    if value is None:
        return math.nan
    if type(value) not in _NUMBER_TYPES or abs(value) > FLOAT64_WHOLE:
        return None
    if encoding.kind != "number":
        return math.nan if value != value or encoding == EMPTY else None
    return value if encoding.levels is None else encoding.level_codes.get(value, math.nan)


def read_plain_records(records: Sequence[Any], schema: Schema) -> InputTable | None:
    """Encode a few records of numbers and text a cell at a time, which is quicker than by column.

    The result is None wherever reading by column might convert a value, refuse it or warn of it.
    """
    names, cells = schema.names, []
    if names is None or len(records) >= LEAST_UNSEEN_ROWS or schema.has_integers:
        return None
    for record in records:
        if type(record) is not dict or len(record) != len(names):
            return None
        try:
            cells.append([*map(_cell, map(record.__getitem__, names), schema.all_encodings)])
        except KeyError:
            return None
        if None in cells[-1]:
            return None
    return MatrixTable(schema, DenseMatrix(np.array(cells, np.float64)), np.float64, set())
