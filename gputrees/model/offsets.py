"""Offsets that a booster reads from a column of X, or that its callers must bring."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.core.arrays import to_host
from gputrees.core.callers import users_stack_level
from gputrees.core.keys import floats_of
from gputrees.core.table import Table
from gputrees.model.fitted import Fit
from gputrees.tables import InputTable, Schema, read_offsets
from gputrees.tables.features import Features

_NEEDS_OFFSET = (
    "This model was fitted with an offset, and got none. Pass each row's offset, or offset=0 for "
    "the rate. A model that is fitted with offset_column finds it in X, in any search or pipeline."
)


def find_offset_column(offset_column: Any, schema: Schema) -> int:
    """The number of the column that the parameter names, by its name or its position."""
    if isinstance(offset_column, Integral):
        column = int(offset_column)
        if not -schema.n_columns <= column < schema.n_columns:
            raise ValueError(f"offset_column is {column}, but X has {schema.n_columns} columns.")
    elif offset_column in (schema.names or ()):
        column = (schema.names or ()).index(offset_column)
    else:
        reason = "no such column" if schema.names else "no column names, so give its position"
        raise ValueError(f"offset_column names {offset_column!r}, but X has {reason}.")
    column %= schema.n_columns
    if column in schema.encoded_columns:
        raise ValueError(f"{schema.title(column)} is the offset_column, so it must hold floats.")
    return column


def values_of(one_feature: Table) -> np.ndarray:
    """The cells of a table that has one feature of floats, on the host."""
    cells = to_host(one_feature.row_block(0, one_feature.n_rows))[:, 0]
    return floats_of(cells) if cells.dtype == np.int64 else cells


def read_column(table: InputTable, column: int) -> np.ndarray:
    """Bring a column of floats to the host."""
    return values_of(Features(np.array([column])).table(table))


def checked_offsets(values: np.ndarray, title: str, limit: float) -> np.ndarray:
    try:
        offsets = read_offsets(values, len(values), 1, limit)
    except ValueError as error:
        raise ValueError(f"{title} is the offset_column, and {error}") from error
    assert offsets is not None
    return offsets


def column_offsets(fit: Fit, table: InputTable) -> np.ndarray | None:
    """Read the model's `offset_column` as (n_rows, 1) values. Return None if it has none."""
    if (column := fit.offset_column) is None:
        return None
    values = read_column(table, column)
    return checked_offsets(values, fit.schema.title(column), fit.link.largest_offset)


def check_offset(fit: Fit, offset: Any, is_scoring: bool = False) -> None:
    """If the model needs an `offset` and gets none, warn of a prediction, or refuse a score."""
    if offset is None and fit.boosted and fit.boosted.needs_offset:
        if is_scoring:
            raise ValueError(_NEEDS_OFFSET)
        warnings.warn(_NEEDS_OFFSET, stacklevel=users_stack_level())
