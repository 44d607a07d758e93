"""Finds the side of a split that a key takes, for kernels that look at one split at a time."""

import numpy as np

from gputrees.core.keys import MISSING_KEY
from gputrees.core.trees import MISSING_PLACE, TEST_SHIFT
from gputrees.engines.cpu.native import Pointer, float64_of, inline, select


@inline
def placed(key: int, level_start: int, places: Pointer) -> int:
    """Replace a category's level by its place, and return any other key as it is.

    `places` is read in either case, so it must not be empty.
    """
    is_level = (level_start >= 0) & (key != MISSING_KEY)
    place = np.int64(places[select(is_level, level_start + np.int64(float64_of(key)), 0)])
    return select(is_level, select(place == MISSING_PLACE, MISSING_KEY, place), key)


@inline
def side_of(key: int, threshold: int, link: int) -> int:
    """Return 0 if the key goes left at this split, and 1 if it goes right."""
    return select(key == MISSING_KEY, link >> TEST_SHIFT & 1, np.int64(key > threshold))
