"""Numbers and times as float cells or int64 keys, keeping their order and their differences."""

import math
import sys
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, to_host
from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY, MISSING_KEY
from gputrees.tables.columns import (
    FLOAT32_WHOLE,
    FLOAT64_WHOLE,
    NANOSECONDS,
    ONE,
    Column,
    factorize,
)
from gputrees.tables.encoding import FLOAT, Encoding
from gputrees.tables.zones import common_zone

_LARGEST_FLOAT = sys.float_info.max
# The unit depends on the values alone, so that a time has one key whatever unit it came in.
_TIME_STEPS = [NANOSECONDS[unit] for unit in ("ns", "us", "ms", "s", "D", "ps", "fs", "as")]


def float_type(dtype: np.dtype) -> type | None:
    """Return the narrowest type of cell for all of `dtype`, or None if the values decide."""
    if dtype.kind == "f":
        return np.float32 if dtype.itemsize <= 4 else np.float64
    return np.float32 if dtype.itemsize <= 2 else None


def magnitude(values: Array) -> int:
    return max(-int(values.min()), int(values.max()))


def choose_encoding(column: Column, title: str) -> Encoding:
    """Choose an encoding that keeps the distinct numbers or times of a column apart."""
    dtype = column.values.dtype
    if column.kind != "number":
        encoding = _fit_keys(column, _TIME_STEPS)
    elif dtype.kind == "O" or dtype.itemsize > 8:
        encoding = _choose_for_exact_numbers(column)
    elif dtype.kind in "bf" or magnitude(column.values) <= FLOAT64_WHOLE:
        return FLOAT
    else:
        encoding = _fit_keys(column, [ONE]) or _floats_if_distinct(column.present())
    if encoding is None:
        raise ValueError(
            f"{title} spans too wide a range, too finely, for 64 bits to keep its distinct values "
            "apart. Round it, clip its extremes, or name it in categorical_features."
        )
    return replace(encoding, zone=common_zone(column.zones)) if column.zones else encoding


def _choose_for_exact_numbers(column: Column) -> Encoding | None:
    present = column.present()
    if all(type(value) is int for value in present):
        return _fit_keys(column, [ONE]) or _floats_if_distinct(present)
    if _floats_if_distinct(present):
        return FLOAT
    denominator = math.lcm(*{value.as_integer_ratio()[1] for value in present})
    powers = (10**places for places in range(denominator.bit_length()))
    scale = next((power for power in powers if power % denominator == 0), denominator)
    return _fit_keys(column, [ONE / scale, ONE / denominator])


def _floats_if_distinct(present: Array) -> Encoding | None:
    distinct = np.array(list(set(to_host(present).tolist())), object)
    return FLOAT if len(np.unique(floats_of_objects(distinct))) == len(distinct) else None


def _exact(value: Any) -> Fraction:
    return Fraction(*value.as_integer_ratio())


def _fit_keys(column: Column, steps: list[Fraction]) -> Encoding | None:
    """Find the first lossless unit in which the keys fit. Use an origin only if none does."""
    present = column.present()
    is_native = present.dtype.kind in "iu"
    low, high = (
        _exact(int(bound) if is_native else bound) * column.tick
        for bound in (present.min(), present.max())
    )

    def is_lossless(step: Fraction) -> bool:
        ratio = column.tick / step
        if is_native:
            return ratio.denominator == 1 or int(np.gcd.reduce(present)) % ratio.denominator == 0
        return all((_exact(value) * ratio).denominator == 1 for value in set(present))

    for step in steps:
        if low / step >= LOWEST_KEY and high / step <= HIGHEST_KEY and is_lossless(step):
            return Encoding(column.kind, step=step)
    for step in steps:
        spare = HIGHEST_KEY - LOWEST_KEY - (high - low) / step
        if spare >= -1 and is_lossless(step):
            origin = int(low / step) - LOWEST_KEY - max(int(spare), 0) // 2
            encoding = Encoding(column.kind, step=step, origin=origin)
            # A full 64-bit range is one key too long. Its top saturates, so the next must be free.
            if spare >= 0 or _top_is_single(column, encoding):
                return encoding
    return None


def _top_is_single(column: Column, encoding: Encoding) -> bool:
    top = column.values[to_keys(column, encoding) == HIGHEST_KEY]
    return bool(top.min() == top.max())


def to_floats(column: Column) -> Array:
    """Convert to float cells. Wide integers round up, so `x <= threshold` keeps its truth."""
    values = column.values
    xp = namespace(values)
    if values.dtype.kind == "O" or values.dtype.itemsize > 8:
        cells = floats_of_objects(values)
    elif (dtype := float_type(values.dtype)) is not None:
        cells = values.astype(dtype, copy=False)
    elif (largest := magnitude(values)) <= FLOAT64_WHOLE:
        cells = values.astype(np.float32 if largest <= FLOAT32_WHOLE else np.float64)
    else:
        cells = values.astype(np.float64)
        fits = cells < float(np.iinfo(values.dtype).max)
        fell = fits & (xp.where(fits, cells, 0.0).astype(values.dtype) < values)
        cells = xp.where(fell, xp.nextafter(cells, np.inf), cells)
    if values.dtype.kind == "f" or not column.missing.any():
        return cells
    return xp.where(column.missing, cells.dtype.type(np.nan), cells)


def floats_of_objects(values: np.ndarray) -> np.ndarray:
    """Convert exact numbers to finite float64. Integers round up, and the rest to nearest."""
    return np.fromiter(map(_float_of, values), np.float64, len(values))


def _float_of(value: Any) -> float:
    if type(value) is float:
        return value
    if abs(value) >= _LARGEST_FLOAT:
        return _LARGEST_FLOAT if value > 0 else -_LARGEST_FLOAT
    nearest = float(value)
    return math.nextafter(nearest, math.inf) if type(value) is int and nearest < value else nearest


def to_keys(column: Column, encoding: Encoding) -> Array:
    """Convert to int64 keys. Values round up and saturate, so `x <= threshold` keeps its truth."""
    assert encoding.step is not None
    values, origin = column.values, encoding.origin
    xp = namespace(values)
    ratio = column.tick / encoding.step
    if values.dtype.kind in "biu" and ratio.denominator == 1:
        keys = _scale(values, ratio.numerator, origin)
    elif values.dtype == np.int64 and ratio.numerator == 1 and ratio.denominator < 2**63:
        keys = _scale(values // ratio.denominator + (values % ratio.denominator != 0), 1, origin)
    else:
        values = xp.where(column.missing, 0, values)
        if values.dtype.kind == "f" and values.dtype.itemsize <= 8 and ratio == 1 and origin == 0:
            keys = _ceiling(values)
        else:
            distinct, codes = factorize(values)
            exact = (math.ceil(_exact(value) * ratio) for value in to_host(distinct).tolist())
            clipped = [min(max(key - origin, LOWEST_KEY), HIGHEST_KEY) for key in exact]
            keys = beside(values, np.array(clipped, np.int64))[codes]
    return xp.where(column.missing, MISSING_KEY, keys)


def _ceiling(floats: Array) -> Array:
    xp = namespace(floats)
    whole = xp.maximum(xp.ceil(floats.astype(np.float64)), float(LOWEST_KEY))
    fits = whole < 2.0**63
    return xp.where(fits, xp.where(fits, whole, 0.0).astype(np.int64), HIGHEST_KEY)


def _scale(values: Array, factor: int, origin: int) -> Array:
    """Compute `values * factor - origin`, saturated to the range of keys."""
    xp = namespace(values)
    values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64, copy=False)
    # Unsigned arithmetic wraps on every device, and is exact wherever the result is in range.
    wrapped = values.view(np.uint64) * np.uint64(factor % 2**64) - np.uint64(origin % 2**64)
    keys = wrapped.view(np.int64)
    lowest, highest = -(-(LOWEST_KEY + origin) // factor), (HIGHEST_KEY + origin) // factor
    limits, scalar = np.iinfo(values.dtype), values.dtype.type
    if lowest > limits.max or highest < limits.min:
        return xp.full_like(keys, LOWEST_KEY if lowest > limits.max else HIGHEST_KEY)
    keys[values < scalar(max(lowest, limits.min))] = LOWEST_KEY
    keys[values > scalar(min(highest, limits.max))] = HIGHEST_KEY
    return keys
