"""NumPy columns of any type. Python objects are read as what they hold."""

import datetime
import math
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from numbers import Complex, Real
from typing import Any
from uuid import UUID

import numpy as np

from gputrees.tables.columns import (
    FLOAT64_WHOLE,
    KIND_NAMES,
    SECOND,
    Column,
    Kind,
    empty_column,
    number_column,
    text_column,
    time_column,
)

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
# Known by name, since pandas may not be installed.
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def is_missing(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    if isinstance(value, float | np.generic):
        return bool(value != value)
    return type(value).__name__ in _MISSING_TYPES


def array_column(array: np.ndarray, title: str) -> Column:
    """Read a one-dimensional NumPy array, masked or not, as a column."""
    missing = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
    values = np.asarray(array)
    if values.ndim == 1 and values.dtype.kind in "biuf":
        return number_column(values, missing)
    if values.ndim == 1 and values.dtype.kind in "mM":
        return time_column(values, title, missing)
    return object_column(array.tolist(), title)


def object_column(objects: list[Any], title: str) -> Column:
    """Read Python objects of one kind, and missing values, as a column."""
    types = set(map(type, objects))
    if types <= {float, type(None)}:
        return number_column(np.array(objects, np.float64))
    if types <= {str, type(None)}:
        return _text_column(objects)
    if types <= {str, bool, int, float, type(None)}:
        plain = [item if item == item else None for item in objects]
        if str not in types:
            return _exact_column("number", plain)
        if set(map(type, plain)) <= {str, type(None)}:
            return _text_column(plain)
    kinds: dict[Kind, int] = {}
    values = []
    for row, item in enumerate(objects):
        kind, value = _read(item, title, row)
        kinds.setdefault(kind, row)
        values.append(value)
    kinds.pop("empty", None)
    if not kinds:
        return empty_column(len(objects))
    if len(kinds) > 1:
        first, second, *_ = (
            f"{KIND_NAMES[kind]} ({objects[row]!r:.40} in row {row})" for kind, row in kinds.items()
        )
        raise ValueError(
            f"{title} mixes {first} with {second}. Convert it to one type, with None for missing."
        )
    (kind,) = kinds
    if kind == "text":
        return _text_column(values)
    zones = [getattr(item, "tzinfo", None) for item in objects] if kind == "instant" else ()
    return _exact_column(kind, values, tuple({id(zone): zone for zone in zones if zone}.values()))


def _text_column(texts: list[Any]) -> Column:
    positions: dict[str | None, int] = {None: -1}
    codes = [positions.setdefault(text, len(positions) - 1) for text in texts]
    return text_column(np.fromiter(positions, object, len(positions))[1:], np.array(codes))


def _exact_column(kind: Kind, values: list[Any], zones: tuple[Any, ...] = ()) -> Column:
    missing = np.array([value is None for value in values])
    types = set(map(type, values)) - {type(None)}
    objects = np.array(values, object)
    objects[missing] = 0
    if types == {bool}:
        return Column(kind, objects.astype(bool), missing)
    if types <= {bool, int}:
        if objects.min() >= -(2**63) and objects.max() < 2**63:
            return Column(kind, objects.astype(np.int64), missing, zones=zones)
    elif types <= {bool, int, float} and all(
        type(value) is float or abs(value) <= FLOAT64_WHOLE for value in objects
    ):
        return number_column(objects.astype(np.float64), missing)
    return Column(kind, objects, missing, zones=zones)


def _read(item: Any, title: str, row: int) -> tuple[Kind, Any]:
    """Return an object's kind and exact value."""
    if is_missing(item):
        return "empty", None
    if isinstance(item, Enum) and not isinstance(item, int):
        return "text", item.value if isinstance(item, str) else item.name
    if isinstance(item, str | UUID) or type(item).__name__ == "Interval":
        return "text", str(item)
    if isinstance(item, bytes):
        return "text", item.decode(errors="backslashreplace")
    if isinstance(item, np.datetime64 | np.timedelta64):
        column = time_column(np.array([item]), title)
        exact = int(column.values[0]) * column.tick
        return column.kind, exact.numerator if exact.denominator == 1 else exact
    if isinstance(item, Real | Decimal | np.bool_):
        return "number", _read_number(item)
    if isinstance(item, datetime.date | datetime.time | datetime.timedelta):
        return _read_time(item, title)
    if type(item).__name__ == "Period":
        return _read_time(item.start_time, title)
    if isinstance(item, Complex):
        raise ValueError(
            f"Complex data not supported: {title} holds {item} in row {row}. "
            "Pass the real and imaginary parts separately."
        )
    raise TypeError(
        f"{title} holds {type(item).__name__} {item!r:.40} in row {row}, but each cell of the "
        "argument must be a string, a number, a time or missing. Convert or drop the column."
    )


def _read_number(item: Any) -> Any:
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, int | np.integer):
        return int(item)
    if item in (math.inf, -math.inf):
        return float(item)
    if isinstance(item, np.longdouble):
        return Fraction(*item.as_integer_ratio())
    return item if isinstance(item, Decimal | Fraction) else float(item)


def _read_time(item: Any, title: str) -> tuple[Kind, int]:
    if hasattr(item, "asm8"):
        # pandas' times have nanoseconds, and a wider range than Python's.
        kind, nanoseconds = _read(item.asm8, title, 0)
        return "instant" if getattr(item, "tzinfo", None) else kind, nanoseconds
    if isinstance(item, datetime.timedelta):
        return "duration", item // _MICROSECOND * 1000
    if isinstance(item, datetime.time):
        if item.tzinfo is not None:
            raise ValueError(
                f"{title} holds times of day with a time zone, which have no order without a "
                "date. Add the date, or drop the zone."
            )
        seconds = item.hour * 3600 + item.minute * 60 + item.second
        return "time", seconds * SECOND + item.microsecond * 1000
    if not isinstance(item, datetime.datetime):
        item = datetime.datetime(item.year, item.month, item.day)
    elapsed, offset = item.replace(tzinfo=None) - _EPOCH, item.utcoffset()
    if offset is None:
        return "datetime", elapsed // _MICROSECOND * 1000
    return "instant", (elapsed - offset) // _MICROSECOND * 1000
