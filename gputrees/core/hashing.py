"""Randomness as a hash of a seed and a counter, so that no draw depends on the order of work."""

import numpy as np

from gputrees.core.arrays import Array, beside, namespace

# The increment and multipliers of SplitMix64 (Steele, Lea and Flood, 2014).
GOLDEN, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB

# A node's seed is hashed with these counters. Its children's seeds take 0 (left) and 1 (right).
BAG = 2
# A random threshold takes this plus its feature. Boosting draws a round's features with the same.
FIRST_THRESHOLD = 3

# A fit's seed is hashed with a counter for each purpose.
_TREES, _FEATURES, _HELD_OUT, _FOLDS, _MIXES, _PERMUTATIONS = 0, 1, 2, 3, 4, 5


def derive(seeds: Array, counters: Array | int) -> Array:
    """A new 63-bit seed for each int64 seed and counter, broadcast together."""
    xp = namespace(seeds)
    if isinstance(counters, int):
        offset = (counters + 1) * GOLDEN % 2**64
    else:
        offset = xp.astype(counters + 1, xp.uint64) * GOLDEN
    mixed = xp.astype(seeds, xp.uint64) + offset
    mixed ^= mixed >> 30
    mixed *= MIX_1
    mixed ^= mixed >> 27
    mixed *= MIX_2
    mixed ^= mixed >> 31
    return xp.astype(mixed >> 1, xp.int64)


def below(seeds: Array, n: int) -> Array:
    """Turn each seed into a uniform integer in [0, n), for n < 2**31.

    This is `seed * n >> 63`, multiplied in two halves so that nothing overflows.
    """
    return ((seeds >> 32) * n + (((seeds & 0xFFFFFFFF) * n) >> 32)) >> 31


def fraction(seeds: Array) -> Array:
    """A uniform float64 in [0, 1) from each seed."""
    xp = namespace(seeds)
    return xp.astype(seeds >> 10, xp.float64) * 2.0**-53


def _stream(seed: int, purpose: int, start: int, stop: int) -> np.ndarray:
    return derive(derive(np.array([seed], np.int64), purpose), np.arange(start, stop))


def root_seeds(seed: int, start: int, stop: int) -> np.ndarray:
    """The seeds of the roots of trees `start` to `stop`."""
    return _stream(seed, _TREES, start, stop)


def row_lots(seed: int, rows: Array) -> Array:
    """A seed for each of these row numbers, by which validation rows are drawn."""
    return derive(beside(rows, derive(np.array([seed], np.int64), _HELD_OUT)), rows)


def row_folds(seed: int, n_rows: int, n_folds: int) -> np.ndarray:
    """Assign each row to a fold, by a hash of its number. The result is uint8."""
    return below(_stream(seed, _FOLDS, 0, n_rows), n_folds).astype(np.uint8)


def permutation_lots(seed: int, count: int) -> np.ndarray:
    """Seeds by which permutation importances shuffle the rows."""
    return _stream(seed, _PERMUTATIONS, 0, count)


def mixes(n_mixes: int, n_terms: int) -> np.ndarray:
    """Return (n_mixes, n_terms) random factors between -1 and 1, the same in every fit."""
    return 2 * fraction(_stream(0, _MIXES, 0, n_mixes * n_terms)).reshape(n_mixes, n_terms) - 1


def feature_orders(seed: int, n_features: int) -> np.ndarray:
    """Return (n_orders, n_features) int32 shuffles. A node reads one, from its own start."""
    n_orders = min(max(2**15 // n_features, 4), 256)
    lots = _stream(seed, _FEATURES, 0, n_orders * n_features).reshape(n_orders, n_features)
    return np.argsort(lots, axis=1, kind="stable").astype(np.int32)
