"""Bags that draw heavy rows more often than light ones.

A leaf of one row, or of one class, predicts the same whatever its rows weigh. So weights alone
barely move a forest of full-grown trees. They do once the light rows are missing from most bags.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exact_sum, exp
from gputrees.core.arrays import Array, arange, beside, lookup, namespace, starts_of
from gputrees.core.trees import LOW_WORD

# No class is drawn at less than about this share of its uniform rate, however light it is.
_LEAST_CLASS_RATE = 1 / 16
# This many of a class's heaviest rows share one rate, so that a few cannot fill the bags.
_CAPPED_ROWS = 10
_LEAST_RATIO = 2.0**-20  # of a row's rate to theirs


def classes_of(labels: np.ndarray) -> np.ndarray:
    """Number the rows' classes. With several label columns, each combination is a class."""
    if labels.ndim == 1:
        return labels
    return np.unique(labels, axis=0, return_inverse=True)[1].ravel()


def differ_by_class(labels: np.ndarray, weights: np.ndarray) -> bool:
    """Whether all the rows of some class weigh less than all those of another."""
    columns = labels.reshape(len(labels), -1)
    least, most = np.full(labels.max() + 1, np.inf), np.zeros(labels.max() + 1)
    np.minimum.at(least, columns, weights[:, None])
    np.maximum.at(most, columns, weights[:, None])
    return bool(most[most > 0].min() < least[most > 0].max())


def _narrow_order(numbers: np.ndarray) -> np.ndarray:
    """Return a stable order of small numbers, which NumPy finds by radix in a narrow type."""
    return numbers.astype(np.min_scalar_type(numbers.max())).argsort(kind="stable")


def _heavy_weights(classes: np.ndarray, weights: np.ndarray, rank: int) -> np.ndarray:
    """Give each row its class's weight of this rank from the top, but at least the median."""
    sizes = np.bincount(classes)
    parts = np.split(weights[_narrow_order(classes)], starts_of(sizes)[1:-1])
    ranks = zip(parts, np.maximum(sizes - rank, sizes // 2), strict=True)
    return np.array([np.partition(own, at)[at] if len(own) else 0 for own, at in ranks])[classes]


def class_means(classes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Give each row the mean rate of its class."""
    return (np.bincount(classes, rates) / np.bincount(classes).clip(1))[classes]


def _rounded(ratios: np.ndarray) -> np.ndarray:
    """Round numbers to three bits, so that few rates occur."""
    fractions, exponents = np.frexp(np.maximum(ratios, _LEAST_RATIO))
    return np.ldexp(np.round(8 * fractions) / 8, exponents)


def _with_mean_1(rates: np.ndarray) -> np.ndarray:
    return rates * (len(rates) / exact_sum(rates)[0])


def draw_rates(classes: np.ndarray, weights: np.ndarray, bootstrap: bool) -> np.ndarray | None:
    """Find how often to draw each row, against a uniform bag. Return None if all are alike.

    A bootstrap follows each row's weight. Without one, a class's rows share their median weight.
    """
    rank = _CAPPED_ROWS if bootstrap else len(weights)
    rates, of_rows = _heavy_weights(classes, weights, rank), 1.0
    if bootstrap:
        # The floor below holds for a class's mean rate, and single rows may lie far under it.
        ratios = _rounded(np.minimum(weights, rates) / rates)
        means = class_means(classes, ratios)
        rates, of_rows = rates * means, ratios / means
    rates = _with_mean_1(np.maximum(_with_mean_1(rates / rates.max()), _LEAST_CLASS_RATE)) * of_rows
    if not bootstrap:
        # No row comes twice, so the lighter classes are thinned, about as a bootstrap thins them.
        rates = rates / (1 + rates)
        rates /= rates.max()
    return None if rates.min() == rates.max() else rates


class Strata(NamedTuple):
    """The rows, in groups that share a rate. A tree draws from a stretch of each group."""

    rows: np.ndarray  # int32: stratum after stratum, and shuffled within each
    sizes: np.ndarray
    rates: np.ndarray  # ascending

    @staticmethod
    def of(seed: int, rates: np.ndarray) -> "Strata":
        """Group the rows by their rates of being drawn."""
        distinct, rows = np.unique(rates), np.arange(len(rates))
        numbers = distinct.searchsorted(rates)
        rows = np.sort(hashing.row_lots(seed, rows) & ~LOW_WORD | rows) & LOW_WORD
        rows, sizes = rows[_narrow_order(numbers[rows])], np.bincount(numbers)
        return Strata(rows.astype(np.int32), sizes, distinct)

    @property
    def numbers(self) -> np.ndarray:
        """Each row's stratum."""
        numbers = np.empty(len(self.rows), np.int64)
        numbers[self.rows] = np.arange(len(self.sizes)).repeat(self.sizes)
        return numbers

    @property
    def _spared(self) -> np.ndarray:
        """The share of each stratum's rows that one tree's bootstrap may not draw.

        Otherwise a heavy row would be in every bag, with no tree to score it. Light strata spare
        more, so that the strata's distinct rows keep the ratio that a plain bootstrap gives.
        """
        return 1 / 8 + np.maximum(1 - self.rates, 0) / 2

    def chances_out(self, n_draws: int | None) -> np.ndarray:
        """For each stratum, the chance that a tree does not draw one of its rows."""
        if n_draws is None:
            return 1 - self.rates
        times = self.rates * (n_draws / len(self.rows)) / (1 - self._spared)
        return self._spared + (1 - self._spared) * exp(-times)

    def typical_size(self, n_draws: int | None) -> int:
        """About how many distinct rows a tree sees."""
        return max(math.ceil(self.sizes @ (1 - self.chances_out(n_draws))), 1)

    def drawn(self, seed: np.ndarray, n_draws: int | None, rows: Array) -> Array:
        """The rows of the bag with this (1,) seed. `rows` is `self.rows`, on any device."""
        sizes, due = self.sizes, self.rates * self.sizes
        lots = hashing.derive(hashing.derive(seed, 0), np.arange(3 * len(sizes))).reshape(3, -1)
        shifts, roundings = lots[0] % sizes, hashing.fraction(lots[1:])
        if n_draws is None:
            ends = np.ceil(due).astype(np.int64).cumsum()
        else:
            # A stratum of one row is sometimes spared whole, and the others then take its draws.
            among = sizes - (sizes * self._spared + roundings[1]).astype(np.int64)
            among = among if among.any() else sizes
            ends = (due * (among > 0)).cumsum()
            ends = np.minimum(ends / ends[-1] * n_draws + roundings[0, 0], n_draws).astype(np.int64)
        xp, numbers = namespace(rows), arange(rows, int(ends[-1]))
        strata = xp.searchsorted(beside(rows, ends), numbers, side="right")

        def of_draws(values: np.ndarray) -> Array:
            return lookup(beside(rows, values), strata)

        if n_draws is not None:
            seeds = hashing.derive(beside(rows, hashing.derive(seed, 1)), numbers)
            numbers = seeds % of_draws(among)
        at = (numbers + of_draws(shifts)) % of_draws(sizes) + of_draws(sizes.cumsum() - sizes)
        return xp.astype(lookup(rows, at), xp.int64)
