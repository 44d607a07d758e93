"""One column's exact values, whichever container they came from."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import numpy as np

from gputrees.core.arrays import Array, namespace

Kind: TypeAlias = Literal["number", "text", "datetime", "instant", "time", "duration", "empty"]

KIND_NAMES: dict[Kind, str] = {
    "number": "numbers",
    "text": "text",
    "datetime": "dates or times without a time zone",
    "instant": "times with a time zone",
    "time": "times of day",
    "duration": "durations",
    "empty": "only missing values",
}

# Every whole number up to these magnitudes is exact in the float type.
FLOAT32_WHOLE = 2**24
FLOAT64_WHOLE = 2**53

ONE = Fraction(1)
SECOND = 10**9
DAY = 86_400 * SECOND
NANOSECONDS: dict[str, Fraction] = {
    "W": ONE * 7 * DAY,
    "D": ONE * DAY,
    "h": ONE * 3600 * SECOND,
    "m": ONE * 60 * SECOND,
    "s": ONE * SECOND,
    "ms": ONE * 10**6,
    "us": ONE * 10**3,
    "ns": ONE,
    "ps": ONE / 10**3,
    "fs": ONE / 10**6,
    "as": ONE / 10**9,
}


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `values[i] * tick`, or `values[codes[i]] * tick` where there are codes.

    Times count nanoseconds. Python objects hold what no NumPy type holds exactly. A missing row's
    code is -1. Without codes, its value is NaN among floats and 0 among anything else.
    `is_category` marks a category type. Text without one is read as categories too, but may not
    have been meant so. Instants have the `zones` that they came in, as names or tzinfo objects.
    """

    kind: Kind
    values: Array
    missing: Array
    tick: Fraction = ONE
    codes: Array | None = None
    is_category: bool = False
    zones: tuple[Any, ...] = ()

    def present(self) -> Array:
        """Return the values of the rows that are not missing."""
        rows = self.values if self.codes is None else self.codes
        rows = rows[~self.missing] if self.missing.any() else rows
        return rows if self.codes is None else self.values[rows]


def empty_column(n_rows: int) -> Column:
    return Column("empty", np.full(n_rows, np.nan, np.float32), np.ones(n_rows, bool))


def number_column(values: Array, missing: Array | None = None) -> Column:
    """Return a column of booleans, integers or floats, on the host or on a GPU."""
    xp = namespace(values)
    is_float = values.dtype.kind == "f"
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if missing is not None and missing.any():
        values = xp.where(missing, values.dtype.type(np.nan if is_float else 0), values)
    if is_float:
        missing = xp.isnan(values)
    elif missing is None:
        missing = xp.zeros(values.shape, dtype=bool)
    return Column("number", values, missing)


def text_column(distinct: np.ndarray, codes: Array) -> Column:
    """Return the column whose rows are `distinct[codes]`, with -1 for missing."""
    if not len(distinct):
        return empty_column(len(codes))
    return Column("text", distinct, codes < 0, codes=codes)


def time_column(
    values: np.ndarray, title: str, missing: np.ndarray | None = None, zone: Any = None
) -> Column:
    """Make a column of datetime64 or timedelta64 values. With a `zone`, they are given in UTC."""
    missing = np.isnat(values) if missing is None else missing | np.isnat(values)
    if missing.all():
        return empty_column(len(values))
    is_duration = values.dtype.kind == "m"
    unit, count = np.datetime_data(values.dtype)
    if unit not in NANOSECONDS:
        if is_duration:
            raise ValueError(
                f"{title} holds {values.dtype}, which has no fixed length. Convert it to days."
            )
        values, unit, count = values.astype("datetime64[D]"), "D", 1
    ticks = np.where(missing, 0, values.astype(np.int64))
    kind: Kind = "duration" if is_duration else "instant" if zone else "datetime"
    return Column(kind, ticks, missing, NANOSECONDS[unit] * count, zones=(zone,) if zone else ())


def factorize(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and the int64 index of each value among them."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biu" and len(values):
        low, high = int(values.min()), int(values.max())
        # Counting beats sorting while the range is no longer than the data.
        if high - low <= len(values) and high < 2**63:
            offsets = np.subtract(values, low, dtype=np.int64, casting="unsafe")
            seen = np.zeros(high - low + 1, bool)
            seen[offsets] = True
            distinct = (np.flatnonzero(seen) + low).astype(values.dtype)
            return distinct, offsets if seen.all() else (np.cumsum(seen) - 1)[offsets]
    xp = namespace(values)
    distinct = xp.unique(values)
    return distinct, xp.searchsorted(distinct, values).astype(np.int64, copy=False)
