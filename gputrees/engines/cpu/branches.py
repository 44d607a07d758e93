"""Which side of a split a key takes, for kernels that look at one split at a time."""

import numpy as np

from gputrees.core.keys import MISSING_KEY
from gputrees.core.trees import MISSING_PLACE, TEST_SHIFT
from gputrees.engines.cpu.native import Pointer, float64_of, inline, select


@inline
def placed(key: int, level_start: int, places: Pointer) -> int:
    """A level's place in a tree that has some. Any other key stays as it is."""
    is_level = (level_start >= 0) & (key != MISSING_KEY)
    place = np.int64(places[select(is_level, level_start + np.int64(float64_of(key)), 0)])
    return select(is_level, select(place == MISSING_PLACE, MISSING_KEY, place), key)


@inline
def side_of(key: int, threshold: int, link: int) -> int:
    """0 for left and 1 for right."""
    return select(key == MISSING_KEY, link >> TEST_SHIFT & 1, np.int64(key > threshold))
