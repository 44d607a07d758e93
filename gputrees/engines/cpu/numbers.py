"""Scalar versions of functions in `hashing`, `keys` and `arithmetic`, with the same bits."""

import numpy as np

from gputrees.core.arithmetic import (
    EXP_LIMIT,
    EXP_TERMS,
    LN2,
    LN2_HIGH,
    LN2_LOW,
    LOG2_E,
    LOG_TERMS,
    SQRT_HALF_BITS,
)
from gputrees.core.hashing import GOLDEN, MIX_1, MIX_2
from gputrees.core.keys import LOWEST_KEY, MISSING_KEY
from gputrees.engines.cpu.native import bits_of, float64_of, inline, rounded, select

_GOLDEN, _MIX_1, _MIX_2 = (np.uint64(number) for number in (GOLDEN, MIX_1, MIX_2))
# Added to a small whole float, this leaves the number in the low bits. Unlike a conversion
# between int64 and float64, that vectorises on every processor.
_LOW_BITS = 1.5 * 2.0**52
_LOW_BITS_BITS = int(np.float64(_LOW_BITS).view(np.int64))


@inline
def derive(seed: int, counter: int) -> np.int64:
    mixed = np.uint64(seed) + np.uint64(counter + 1) * _GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _MIX_1
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _MIX_2
    return np.int64((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1))


@inline
def key_of(value: float) -> int:
    bits = bits_of(np.float64(value))
    return select(value != value, MISSING_KEY, select(bits < 0, -(bits & MISSING_KEY), bits))


@inline
def float_of(key: int) -> float:
    return float64_of(select(key < 0, -key | LOWEST_KEY, key))


@inline
def midpoint(low: int, high: int, is_integer: int) -> int:
    if is_integer:
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
    else:
        middle = key_of(float_of(low) * 0.5 + float_of(high) * 0.5)
    return middle if low <= middle < high else low


@inline
def exp(x: float) -> float:
    x = select(x < -EXP_LIMIT, -EXP_LIMIT, select(x > EXP_LIMIT, EXP_LIMIT, x))
    doublings = rounded(x * LOG2_E)
    rest = (x - doublings * LN2_HIGH) - doublings * LN2_LOW
    total = 0.0
    for term in EXP_TERMS:
        total = total * rest + term
    return total * float64_of((bits_of(doublings + _LOW_BITS) + 1023) << 52)


@inline
def log(x: float) -> float:
    bits = bits_of(x)
    doublings = (bits - SQRT_HALF_BITS) >> 52
    near_one = float64_of(bits - (doublings << 52))
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    total = 0.0
    for term in LOG_TERMS:
        total = total * square + term
    return (float64_of(doublings + _LOW_BITS_BITS) - _LOW_BITS) * LN2 + ratio * total
