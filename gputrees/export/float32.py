"""Adapts thresholds to a library that rounds its input to float32, or finds that too coarse."""

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY, floats_of
from gputrees.export.ensemble import Ensemble
from gputrees.export.inputs import splits_by_column

_FLOAT32 = np.finfo(np.float32)
_DIGITS = 7  # of the decimals that float32 mostly tells apart
_SPARE_BITS = 20  # of float64, that halfway between two float32 of like size leaves at zero


def _holds_float32(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Tell whether any float32 lies between two keys: above `low`, and at most `high`."""
    bottom = np.where(low == LOWEST_KEY, -np.inf, floats_of(low))
    top = np.where(high == HIGHEST_KEY, np.inf, floats_of(high))
    nearest = top.clip(_FLOAT32.min, _FLOAT32.max).astype(np.float32)
    with np.errstate(over="ignore"):
        return np.where(nearest > top, np.nextafter(nearest, -np.inf), nearest) > bottom


def coarse_columns(ensemble: Ensemble) -> list[int]:
    """Find the columns whose splits show that float32 merges values which the model tells apart.

    Either a branch holds no float32 at all, or the thresholds are too small for float32, or they
    huddle where it skips whole numbers, as those of Unix times do, even beside a stand-in like 0.
    A lone split shows none of that, so the columns that the fit saw merge count too.
    """
    schema, keys = ensemble.fit.schema, ensemble.keys
    is_float = (schema.n_levels < 0) & ~schema.is_integer
    splits = np.flatnonzero(ensemble.is_split & is_float[ensemble.columns] & (keys != HIGHEST_KEY))
    low, high, _ = ensemble.reach(splits)
    cuts, sizes = keys[splits], np.abs(floats_of(keys[splits]))
    is_coarse = (sizes > 0) & (sizes < _FLOAT32.smallest_subnormal / np.float64(2))
    for bottom, top in ((low, cuts), (cuts, high)):
        is_coarse |= (bottom < top) & ~_holds_float32(bottom, top)
    columns = set(ensemble.columns[splits[is_coarse]].tolist())
    columns.update(
        np.intersect1d(ensemble.columns[splits], schema.finer_than_float32).astype(int).tolist()
    )
    for column, nodes in splits_by_column(ensemble.fit, is_float).items():
        sizes = np.abs(floats_of(keys[nodes]))
        if len(sizes) and _huddle(sizes):
            columns.add(column)
    return sorted(columns)


def _huddle(sizes: np.ndarray) -> bool:
    """Tell whether all lie within a factor of two, or half within a tenth of their median."""
    median = np.sort(sizes)[len(sizes) // 2]
    if not 2**24 < median < 2**63:
        return False
    n_near = np.count_nonzero(abs(sizes - median) < median / 10)
    return bool(sizes.max() / 2 < sizes.min() or 2 * n_near >= len(sizes))


def _short_decimals(values: np.ndarray) -> np.ndarray:
    """Find the positions of the values that are short decimals but for float64's rounding."""
    at = np.flatnonzero((abs(values) > _FLOAT32.tiny) & (abs(values) < _FLOAT32.max))
    scaled = values[at] * 10.0 ** (_DIGITS - 1 - np.floor(np.log10(abs(values[at]))))
    return at[abs(scaled - scaled.round()) < 1e-6]


def long_columns(ensemble: Ensemble) -> list[int]:
    """Find the columns where most thresholds have more digits than float32 data would give."""
    columns = []
    for column, nodes in splits_by_column(ensemble.fit, ensemble.fit.schema.n_levels < 0).items():
        keys = ensemble.keys[nodes]
        is_long = keys % 2**_SPARE_BITS != 0
        is_long[_short_decimals(floats_of(keys))] = False
        if 2 * is_long.sum() > len(keys):
            columns.append(column)
    return columns


def keeping_decimals(thresholds: np.ndarray) -> np.ndarray:
    """Move each threshold that is all but a short decimal, so that the decimal keeps its side.

    Halfway from 0.1 to 0.3 is 0.2, so 0.2 goes left. But as a float32 it is larger, and would not.
    """
    at = _short_decimals(thresholds)
    # Halfway between neighbouring float32s, a move would put both on one side.
    nearest = thresholds[at].astype(np.float32)
    at = at[abs(thresholds[at] - nearest) != abs(np.spacing(nearest)) / 2]
    distinct, inverse = np.unique(thresholds[at], return_inverse=True)
    decimals = np.array([float(f"{value:.{_DIGITS}g}") for value in distinct.tolist()])
    rounded = decimals.astype(np.float32).astype(np.float64)
    moved = thresholds.copy()
    moved[at] = np.where(decimals <= distinct, rounded, np.nextafter(rounded, -np.inf))[inverse]
    return moved
