"""Reads the codes and keys of one node's rows from the table."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.core.trees import LOW_WORD, MISSING_PLACE
from gputrees.engines.contract import (
    CODE_COLUMN,
    LEVEL_START,
    MISSING_BIN,
    N_COLUMN_FIELDS,
    VALUE_START,
)
from gputrees.engines.cpu.native import Pointer, ahead, float32_of, inline, keep_loops_plain, select
from gputrees.engines.cpu.numbers import key_of


class Rows(NamedTuple):
    size: int
    draws: Any
    # Two floats for each row, which move with it: its weight, then its weighted target or class.
    amounts: Any
    # A bin is at bins[feature * feature_stride + row * row_stride]. The node picks the layout.
    bins: Any
    feature_stride: int
    row_stride: int
    codes: Any
    n_coded: int
    columns: Any
    values: Any
    places: Any  # of the node's tree
    sums: Any  # `Targets.sums`, read only where there are several targets
    signs: Any  # `Rule.signs`, or zeros
    # The draws as uint32. Element 2 * i is the row of `bins` that belongs to draw i.
    bin_rows: Any


@inline
def bins_at(rows: Rows, i: int) -> np.int64:
    """Return where the bins of the node's row `i` start."""
    return np.int64(rows.bin_rows[2 * i]) * rows.row_stride


@inline
def column_of(rows: Rows, feature: int) -> Pointer:
    return ahead(rows.columns, feature * N_COLUMN_FIELDS)


@inline
def read_codes(rows: Rows, feature: int, codes: Pointer) -> None:
    """Write each row's code for one feature to `codes`. A category's code is its place."""
    keep_loops_plain()
    column, draws = column_of(rows, feature), rows.draws
    if column[CODE_COLUMN] >= 0:
        stored = ahead(rows.codes, column[CODE_COLUMN])
        for i in range(rows.size):
            codes[i] = stored[(draws[i] & LOW_WORD) * rows.n_coded]
    else:
        bins = ahead(rows.bins, feature * rows.feature_stride)
        for i in range(rows.size):
            found = np.int32(bins[bins_at(rows, i)])
            codes[i] = select(found == MISSING_BIN, np.int32(MISSING_CODE), found)
    if column[LEVEL_START] >= 0:
        places = ahead(rows.places, column[LEVEL_START])
        for i in range(rows.size):
            is_missing = codes[i] == MISSING_CODE
            place = np.int64(places[select(is_missing, 0, codes[i])])
            codes[i] = select(is_missing | (place == MISSING_PLACE), MISSING_CODE, place)


@inline
def key_of_code(rows: Rows, feature: int, code: int) -> int:
    column = column_of(rows, feature)
    if column[LEVEL_START] >= 0:
        return code
    if column[VALUE_START] >= 0:
        return rows.values[column[VALUE_START] + code]
    key = key_of(float32_of(select(code < 0, -code, code)))
    return select(code < 0, -key, key)
