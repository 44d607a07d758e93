"""The kinds of value that a parameter may take, each as words and as a test."""

import re
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Allowed(NamedTuple):
    words: str
    holds: Callable[[Any], Any]


def _is_within(value: Any, interval: str) -> bool:
    """Whether the value lies in an interval such as "(0, 1]". NaN lies in none."""
    low, high = map(float, interval[1:-1].split(","))
    is_above = low <= value if interval[0] == "[" else low < value
    return is_above and (value <= high if interval[-1] == "]" else value < high)


def ints(interval: str) -> Allowed:
    return Allowed(
        f"int in {interval}",
        lambda value: isinstance(value, Integral) and _is_within(int(value), interval),
    )


def numbers(interval: str) -> Allowed:
    return Allowed(
        f"float in {interval}",
        lambda value: isinstance(value, Real) and _is_within(value, interval),
    )


def shares(interval: str) -> Allowed:
    """Like `numbers`, for a parameter to which an int means a count."""
    words, is_number = numbers(interval)
    return Allowed(words, lambda value: is_number(value) and not isinstance(value, Integral))


def distinct(items: Allowed) -> Allowed:
    """Allow a list, tuple or array of one or more different values, which `items` each allows."""
    return Allowed(
        f"list of distinct {items.words}",
        lambda value: (
            (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1))
            and all(map(items.holds, value))
            and 0 < len(set(value)) == len(value)
        ),
    )


def _text(choice: str) -> Allowed:
    return Allowed(f'"{choice}"', lambda value: isinstance(value, str) and value == choice)


def texts(*choices: str) -> list[Allowed]:
    return [_text(choice) for choice in choices]


def matching(words: str, pattern: str) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, str) and re.fullmatch(pattern, value))


def instances(kind: type) -> Allowed:
    return Allowed(kind.__name__, lambda value: isinstance(value, kind))


NONE = Allowed("None", lambda value: value is None)
BOOL = Allowed("bool", lambda value: isinstance(value, bool | np.bool_))
CALLABLE = Allowed("callable", callable)
ARRAY = Allowed(
    "array-like",
    lambda value: (
        (hasattr(value, "__len__") or hasattr(value, "__array__")) and not np.isscalar(value)
    ),
)
