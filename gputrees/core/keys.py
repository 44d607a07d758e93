"""Table cells as integers that sort as their values do.

A block of *cells* is float32 or float64, with NaN for missing, or int64 *keys*. The key of a
float is its float64 bits in two's complement. An *integer column* (times, and whole numbers that
float64 would merge) has its own numbers as keys. A category is its level's index, as a float.
"""

import numpy as np

from gputrees.core.arrays import Array, beside, bit_cast, lookup, namespace

MISSING_KEY = 2**63 - 1
LOWEST_KEY = -(2**63)
# The highest key of a value. As a threshold, it splits present values from missing ones.
HIGHEST_KEY = MISSING_KEY - 1
MISSING_CODE = 2**31 - 1

# The worth of a float32's last mantissa bit, for each exponent field.
_FLOAT32_UNITS = np.ldexp(1.0, np.maximum(np.arange(256), 1) - 150)


def float32_codes(values: Array) -> Array:
    """Return int32 codes that sort as the float32 `values` do.

    It uses only integer operations, as a GPU may flush subnormal floats to zero.
    """
    xp = namespace(values)
    bits = bit_cast(values, "int32")
    codes, signs = bits & 0x7FFFFFFF, bits >> 31
    is_missing = codes > 0x7F800000
    codes ^= signs
    codes -= signs
    return xp.where(is_missing, MISSING_CODE, codes)


def keys_of_codes(codes: Array) -> Array:
    """The keys of the float32 values that `float32_codes` encoded."""
    xp = namespace(codes)
    magnitude = xp.abs(xp.astype(codes, xp.int64))
    exponent = magnitude >> 23
    mantissa = (magnitude & 0x7FFFFF) + (xp.astype(exponent > 0, xp.int64) << 23)
    values = xp.astype(mantissa, xp.float64) * lookup(beside(codes, _FLOAT32_UNITS), exponent)
    bits = bit_cast(values, "int64")
    return xp.where(codes == MISSING_CODE, MISSING_KEY, xp.where(codes < 0, -bits, bits))


def keys_of(cells: Array) -> Array:
    """The keys of a block of cells."""
    xp = namespace(cells)
    if cells.dtype == xp.int64:
        return cells
    if cells.dtype == xp.float32:
        return keys_of_codes(float32_codes(cells))
    bits = bit_cast(cells, "int64")
    return xp.where(xp.isnan(cells), MISSING_KEY, xp.where(bits < 0, -(bits & MISSING_KEY), bits))


def floats_of(keys: Array) -> Array:
    """The float64 that each key stands for. `HIGHEST_KEY` and `MISSING_KEY` give NaN."""
    xp = namespace(keys)
    return bit_cast(xp.where(keys < 0, -keys | LOWEST_KEY, keys), "float64")


def midpoints(low: Array, high: Array, is_integer: Array) -> Array:
    """Return the keys halfway between two: at least `low`, and below `high` if that is higher."""
    xp = namespace(low)
    # Halve first: the sum of two large values overflows.
    whole = (low >> 1) + (high >> 1) + (low & high & 1)
    halves = [floats_of(xp.where(is_integer, 0, keys)) * 0.5 for keys in (low, high)]
    middle = xp.where(is_integer, whole, keys_of(halves[0] + halves[1]))
    return xp.where((low <= middle) & (middle < high), middle, low)
