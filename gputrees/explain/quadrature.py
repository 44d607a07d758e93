"""Gauss-Legendre points from + − × ÷ alone. NumPy's come from LAPACK, whose last bits vary."""

import math
from functools import lru_cache

import numpy as np

_COSINE_TERMS = [(-1) ** power / math.factorial(2 * power) for power in range(14, -1, -1)]
_NEWTON_ITERATIONS = 6  # Each doubles the digits, and the first guess has one or more.


def _legendre(degree: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the slope at `x` of the Legendre polynomial of this degree."""
    before, value = np.ones_like(x), x
    for n in range(2, degree + 1):
        before, value = value, ((2 * n - 1) * x * value - (n - 1) * before) / n
    return value, degree * (before - x * value) / ((1 - x) * (1 + x))


@lru_cache
def points(count: int) -> np.ndarray:
    """Return t, 1 - t and the weights of `count` points, as (3, count).

    They give the exact mean from 0 to 1 of any polynomial of degree under 2 × count.
    """
    angles = math.pi * (np.arange(count) + 0.75) / (count + 0.5)
    x = np.zeros(count)
    for term in _COSINE_TERMS:
        x = x * (angles * angles) + term
    for _ in range(_NEWTON_ITERATIONS):
        value, slope = _legendre(count, x)
        x = x - value / slope
    slope = _legendre(count, x)[1]
    return np.stack([(1 - x) / 2, (1 + x) / 2, 1 / ((1 - x) * (1 + x) * (slope * slope))])
