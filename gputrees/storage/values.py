"""Labels and parameters as JSON. What JSON lacks is `{tag: [parts]}`, for a fixed set of types."""

import base64
import datetime as dt
import importlib
import math
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from gputrees.core.table import MAX_COLUMNS
from gputrees.storage.checks import check_within, require

_PLAIN_DTYPE = re.compile(r"[<>|][biufSUMm][0-9]+(\[\w+\])?")
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Codec(NamedTuple):
    """Turns values of one type into parts that `encode` takes, and builds them from those again."""

    split: Callable[[Any], Any]
    build: Callable[..., Any]


def _array(dtype: str, data: bytes) -> np.ndarray:
    """Build an array from its bytes, so that it can never be larger than the file."""
    require(_PLAIN_DTYPE.fullmatch(dtype), f"{dtype!r:.40} is not a plain dtype.")
    array = np.frombuffer(data, dtype).copy()
    if array.dtype.kind == "U":
        check_within(array.view(f"{dtype[0]}u4"), 0, sys.maxunicode, "Characters")
    return array


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    require(state["bit_generator"] in _BIT_GENERATORS, "random_state has an unknown generator.")
    # NumPy reads at these positions without checking them.
    require(
        0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4,
        "random_state has a position outside its state.",
    )
    generator = np.random.RandomState(getattr(np.random, state["bit_generator"])(0))
    generator.set_state(state)
    return generator


def _range(*bounds: int) -> range:
    require(len(range(*bounds)) <= MAX_COLUMNS, "A range is longer than any table is wide.")
    return range(*bounds)


def _zone(moment: Any) -> str | dt.timedelta | None:
    """Return the name of a zoneinfo or pytz time zone, or the offset of any other."""
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name or moment.utcoffset()


def _tzinfo(zone: str | dt.timedelta | None) -> dt.tzinfo | None:
    if zone is None:
        return None
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _clock_codec(kind: Any) -> Codec:
    return Codec(
        lambda moment: (moment.replace(tzinfo=None).isoformat(), _zone(moment), moment.fold),
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=_tzinfo(zone), fold=fold),
    )


def _pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError("This model's labels are pandas values. pip install pandas") from error


def _timestamp(moment: np.datetime64, zone: Any) -> Any:
    stamp = _pandas().Timestamp(moment)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_tzinfo(zone))


_CODECS = {
    "float": Codec(lambda number: [repr(number)], float),
    "bytes": Codec(lambda data: [base64.b64encode(data).decode()], base64.b64decode),
    "tuple": Codec(list, lambda *items: items),
    "set": Codec(list, lambda *items: set(items)),
    "frozenset": Codec(list, lambda *items: frozenset(items)),
    "dict": Codec(lambda mapping: map(list, mapping.items()), lambda *pairs: dict(pairs)),
    "range": Codec(lambda span: (span.start, span.stop, span.step), _range),
    "array": Codec(lambda array: (array.dtype.str, array.tobytes()), _array),
    "objects": Codec(np.ndarray.tolist, lambda *items: np.fromiter(items, object, len(items))),
    "scalar": Codec(lambda scalar: [np.array([scalar])], lambda array: array[0]),
    "RandomState": Codec(lambda generator: [generator.get_state(legacy=False)], _random_state),
    "Decimal": Codec(lambda number: [str(number)], Decimal),
    "Fraction": Codec(Fraction.as_integer_ratio, lambda top, bottom: Fraction(top, int(bottom))),
    "UUID": Codec(lambda name: [str(name)], UUID),
    "date": Codec(lambda day: [day.isoformat()], dt.date.fromisoformat),
    "time": _clock_codec(dt.time),
    "datetime": _clock_codec(dt.datetime),
    "timedelta": Codec(lambda span: (span.days, span.seconds, span.microseconds), dt.timedelta),
    "Timestamp": Codec(lambda stamp: (stamp.to_datetime64(), _zone(stamp)), _timestamp),
    "Timedelta": Codec(
        lambda span: [span.to_timedelta64()], lambda span: _pandas().Timedelta(span)
    ),
    "Period": Codec(
        lambda period: (period.ordinal, period.freqstr),
        lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    ),
    "Interval": Codec(
        lambda span: (span.left, span.right, span.closed), lambda *parts: _pandas().Interval(*parts)
    ),
}
_TYPES = (
    float,
    bytes,
    tuple,
    set,
    frozenset,
    range,
    Decimal,
    Fraction,
    UUID,
    np.random.RandomState,
)
_TIME_TYPES = (dt.date, dt.time, dt.datetime, dt.timedelta)


def _tagged(value: Any) -> tuple[str, Any]:
    """Return a value's tag, and the value in the form that the tag's codec takes."""
    kind = type(value)
    is_pandas = kind.__module__.partition(".")[0] == "pandas"
    if kind in _TYPES + _TIME_TYPES or (is_pandas and kind.__name__ in _CODECS):
        return kind.__name__, value
    if isinstance(value, dict):
        return "dict", value
    if isinstance(value, np.generic):
        return "scalar", value
    if hasattr(value, "__array__") and (array := np.asarray(value)).ndim == 1:
        if array.dtype.kind in "OT":
            return "objects", array
        if _PLAIN_DTYPE.fullmatch(array.dtype.str):
            return "array", array
    raise ValueError(
        f"A model file holds no code, so it cannot hold {value!r:.80} of type {kind.__name__}. "
        "Use numbers, text or times, or pickle the model."
    )


def encode(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item) for item in value]
    tag, value = _tagged(value)
    return {tag: [encode(part) for part in _CODECS[tag].split(value)]}


def decode(data: Any) -> Any:
    """Invert `encode`. Data that it could not have written raises ValueError."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    try:
        [(tag, parts)] = data.items()
        return _CODECS[tag].build(*decode(parts))
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError) as error:
        raise ValueError(f"This is not a stored value: {data!r:.200}") from error
