"""Logarithms, exponentials and fixed point from + − × ÷ alone.

Library `log` and `exp` differ in the last bit between devices. These do not, and the fused
kernels repeat them operation for operation.
"""

import math

import numpy as np

from gputrees.core.arrays import Array, bit_cast, namespace
from gputrees.core.shard import WHOLE, Shard

# Fixed-point sums stay within 2**52, where float64 and int64 both add without rounding.
SUM_BITS = 52

LN2 = math.log(2)
LN2_HIGH = 0.693145751953125  # so few bits that its multiples are exact
LN2_LOW = 1.42860682030941723212e-6
LOG2_E = 1 / LN2
EXP_LIMIT = 700.0
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

# Highest power first, for Horner's rule.
EXP_TERMS = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
LOG_TERMS = tuple(2 / power for power in range(19, 0, -2))


def _polynomial(terms: tuple[float, ...], x: Array) -> Array:
    total = terms[0] * x + terms[1]
    for term in terms[2:]:
        total *= x
        total += term
    return total


def power_of_two(exponents: Array) -> Array:
    """Return 2**exponents, for int64 exponents from -1022 to 1023."""
    return bit_cast((exponents + 1023) << 52, "float64")


def exponent_above(magnitudes: Array) -> Array:
    """Return the least int64 e with magnitude < 2**e, but at least -900 to keep scales finite."""
    return namespace(magnitudes).maximum((bit_cast(magnitudes, "int64") >> 52) - 1022, -900)


def quantum(largest: Array, n_terms: int) -> Array:
    """Return a unit, a power of two, in whose multiples `n_terms` values add up exactly.

    No value may be larger in size than `largest`.
    """
    return power_of_two(exponent_above(largest) + (n_terms.bit_length() - SUM_BITS))


def quantum_of(largest: Array, n_rows: int, shard: Shard) -> Array:
    """Return the `quantum` for all the workers' rows, given this one's `largest` and `n_rows`."""
    return quantum(shard.max(largest), n_rows + shard.n_others)


def exact_sum(values: Array, shard: Shard = WHOLE) -> Array:
    """Sum float64 `values` to a one-element array that is the same in any order of addition."""
    xp = namespace(values)
    unit = quantum_of(xp.max(xp.abs(values), keepdims=True), values.shape[0], shard)
    return shard.sum(xp.sum(xp.round(values / unit), keepdims=True)) * unit


def exp(x: Array) -> Array:
    """Return e**x, with x clipped to ±EXP_LIMIT."""
    xp = namespace(x)
    x = xp.minimum(xp.maximum(x, -EXP_LIMIT), EXP_LIMIT)
    doublings = xp.round(x * LOG2_E)
    rest = (x - doublings * LN2_HIGH) - doublings * LN2_LOW
    return _polynomial(EXP_TERMS, rest) * power_of_two(xp.astype(doublings, xp.int64))


def log(x: Array) -> Array:
    """Return the natural logarithm of x, a positive normal float. Zero gives a finite number."""
    xp = namespace(x)
    bits = bit_cast(x, "int64")
    doublings = (bits - SQRT_HALF_BITS) >> 52
    near_one = bit_cast(bits - doublings * 2**52, "float64")
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return xp.astype(doublings, xp.float64) * LN2 + ratio * _polynomial(LOG_TERMS, ratio * ratio)
