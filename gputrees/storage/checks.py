"""Checks the values that a file or a pickle holds, and raises ValueError for a wrong one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

VERSION = 3


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def check_version(version: Any) -> None:
    require(type(version) is int and version >= 1, f"{version!r:.40} is not a format version.")
    require(
        version <= VERSION,
        f"The model was saved in format {version} by a newer gputrees, and this one reads format "
        f"{VERSION}. Upgrade gputrees.",
    )


def check_within(values: np.ndarray, low: float, high: float, name: str) -> None:
    """Require that all the values lie from `low` to `high`. NaN never does."""
    is_within = not values.size or (low <= values.min() and values.max() <= high)
    require(is_within, f"{name} must lie between {low:g} and {high:g}.")


class Record:
    """Stored values by name, each checked as it is taken."""

    def __init__(self, values: Any, title: str) -> None:
        require(isinstance(values, Mapping), f"The {title} are not a mapping.")
        self._values = dict(values)

    def has(self, name: str) -> bool:
        return self._values.get(name) is not None

    def take(self, name: str, *types: type) -> Any:
        require(name in self._values, f"{name} is missing.")
        value = self._values.pop(name)
        require(not types or type(value) in types, f"{name} has the wrong type.")
        return value

    def number(self, name: str, low: float, high: float) -> Any:
        """Take a number from `low` to `high`, which must also have the type of `low`."""
        value = self.take(name, type(low))
        require(low <= value <= high, f"{name} must lie between {low:g} and {high:g}.")
        return value

    def array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """Take an array, and make it contiguous and aligned. None in `shape` allows any length."""
        array = self.take(name)
        require(
            isinstance(array, np.ndarray) and array.dtype.newbyteorder("=") == dtype,
            f"{name} is not an array of {np.dtype(dtype)}.",
        )
        require(
            array.ndim == len(shape)
            and all(want in (None, size) for want, size in zip(shape, array.shape, strict=True)),
            f"{name} has the shape {array.shape}, and should have {shape}.",
        )
        return np.require(array, dtype, ["C", "A", "E"])

    def finish(self) -> None:
        require(not self._values, f"{list(self._values)!r:.200} do not belong to this model.")
