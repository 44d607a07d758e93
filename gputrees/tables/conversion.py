"""From a column to its cells: the encoding to choose in training, and to apply ever after."""

import numpy as np

from gputrees.core.arrays import Array, full, namespace
from gputrees.core.keys import MISSING_KEY
from gputrees.tables.categories import find_levels, to_codes
from gputrees.tables.columns import KIND_NAMES, Column
from gputrees.tables.disguises import odd_text
from gputrees.tables.encoding import EMPTY, Encoding
from gputrees.tables.numeric import choose_encoding, to_floats, to_keys


def infinity_error(title: str, value: object, row: int) -> ValueError:
    return ValueError(
        f"{title} holds {value} in row {row}. Replace it with a number, or with NaN for missing."
    )


def check_finite(column: Column, title: str) -> None:
    values, codes, xp = column.values, column.codes, namespace(column.values)
    if column.kind != "number" or values.dtype.kind not in "fO":
        return
    infinite = np.isin(values, [np.inf, -np.inf]) if values.dtype == object else xp.isinf(values)
    if codes is not None and infinite.any():
        values, infinite = values[codes], infinite[codes] & ~column.missing
    if infinite.any():
        row = int(infinite.argmax())
        raise infinity_error(title, values[row], row)


def learn_encoding(column: Column, title: str, is_declared_category: bool) -> Encoding:
    if column.missing.all():
        return EMPTY
    if is_declared_category or column.is_category or column.kind == "text":
        return find_levels(column, title)
    return choose_encoding(column, title)


def check_kind(column: Column, encoding: Encoding, title: str) -> None:
    """Refuse a column that holds another kind of value than it held in training."""
    became_category = column.is_category and encoding.levels is None
    if column.kind == encoding.kind and not became_category:
        return
    if encoding.kind == "empty" or column.missing.all():
        return
    found = KIND_NAMES[column.kind] if column.kind != encoding.kind else "categories"
    example = f" One of its values is {odd_text(column)!r:.40}." if column.kind == "text" else ""
    raise ValueError(
        f"{title} holds {found}, but held {KIND_NAMES[encoding.kind]} in training.{example} "
        "Convert it to the type that it had then."
    )


def to_cells(column: Column, encoding: Encoding) -> Array:
    if encoding.kind == "empty" or column.missing.all():
        value, dtype = (np.nan, np.float32) if encoding.step is None else (MISSING_KEY, np.int64)
        one = full(column.missing, 1, value, dtype)
        return namespace(one).broadcast_to(one, column.missing.shape)
    if encoding.levels is not None:
        return to_codes(column, encoding)
    return to_floats(column) if encoding.step is None else to_keys(column, encoding)
