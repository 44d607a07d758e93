"""Bags that draw some classes more often than others.

A leaf of one class predicts that class whatever its rows weigh, so class weights alone barely move
a forest of full-grown trees. They do once the lighter classes have fewer rows in each bag.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array, arange, beside, lookup, namespace

# No class is drawn at less than about this share of its uniform rate, however light it is.
_LEAST_RATE = 1 / 16


def _differ_by_class(labels: np.ndarray, weights: np.ndarray) -> bool:
    """Whether all the rows of some class weigh less than all those of another."""
    least, most = np.full(labels.max() + 1, np.inf), np.zeros(labels.max() + 1)
    np.minimum.at(least, labels, weights)
    np.maximum.at(most, labels, weights)
    return bool(most[most > 0].min() < least[most > 0].max())


def draw_rates(
    labels: np.ndarray, weights: np.ndarray, has_class_weight: bool, bootstrap: bool
) -> np.ndarray | None:
    """Find how often to draw each row, against a uniform bag. Return None if all are alike.

    A class's rate follows its median weight, so one heavy row cannot fill the bags. Sample weights
    count only where they amount to class weights. With several label columns, each combination of
    labels is a class.
    """
    columns = labels.reshape(len(labels), -1).T
    if not (has_class_weight or any(_differ_by_class(column, weights) for column in columns)):
        return None
    order = np.lexsort([weights, *columns])
    firsts = np.flatnonzero(np.diff(columns[:, order], prepend=-1).any(axis=0))
    sizes = np.diff(firsts, append=len(order))
    rates = weights[order[firsts + sizes // 2]]
    if rates.min() == rates.max():
        return None

    def with_mean_1(rates: np.ndarray) -> np.ndarray:
        return rates * (len(order) / math.fsum(rates * sizes))

    rates = with_mean_1(np.maximum(with_mean_1(rates / rates.max()), _LEAST_RATE))
    if not bootstrap:
        # No row comes twice, so the lighter classes are thinned, about as a bootstrap thins them.
        rates = rates / (1 + rates)
        rates /= rates.max()
    by_row = np.empty(len(order))
    by_row[order] = rates.repeat(sizes)
    return by_row


class Strata(NamedTuple):
    """The rows, in groups that share a rate. A tree draws from a stretch of each group."""

    rows: np.ndarray  # int32: stratum after stratum, and shuffled within each
    sizes: np.ndarray
    rates: np.ndarray  # ascending

    @staticmethod
    def of(seed: int, rates: np.ndarray) -> "Strata":
        """Group the rows by their rates of being drawn."""
        rows = np.lexsort([hashing.row_lots(seed, np.arange(len(rates))), rates])
        distinct, sizes = np.unique(rates, return_counts=True)
        return Strata(rows.astype(np.int32), sizes, distinct)

    @property
    def row_rates(self) -> np.ndarray:
        """The inverse of `of`."""
        rates = np.empty(len(self.rows))
        rates[self.rows] = self.rates.repeat(self.sizes)
        return rates

    @property
    def _spared(self) -> np.ndarray:
        """The share of each stratum's rows that one tree's bootstrap may not draw.

        Otherwise a heavy row would be in every bag, with no tree to score it. Light strata spare
        more, so that the strata's distinct rows keep the ratio that a plain bootstrap gives.
        """
        return 1 / 8 + np.maximum(1 - self.rates, 0) / 2

    def typical_size(self, n_draws: int | None) -> int:
        """About how many distinct rows a tree sees."""
        due = self.rates * self.sizes
        if n_draws is not None:
            among = self.sizes * (1 - self._spared)
            due = -among * np.expm1(-due * (n_draws / len(self.rows)) / among)
        return math.ceil(due.sum())

    def drawn(self, seed: np.ndarray, n_draws: int | None, rows: Array) -> Array:
        """The rows of the bag with this (1,) seed. `rows` is `self.rows`, on any device."""
        sizes, due = self.sizes, self.rates * self.sizes
        lots = hashing.derive(hashing.derive(seed, 0), np.arange(3 * len(sizes))).reshape(3, -1)
        shifts, roundings = lots[0] % sizes, hashing.fraction(lots[1:])
        if n_draws is None:
            ends = np.ceil(due).astype(np.int64).cumsum()
        else:
            ends = due.cumsum()
            ends = np.minimum(ends / ends[-1] * n_draws + roundings[0, 0], n_draws).astype(np.int64)
        xp, numbers = namespace(rows), arange(rows, int(ends[-1]))
        strata = xp.searchsorted(beside(rows, ends), numbers, side="right")

        def of_draws(values: np.ndarray) -> Array:
            return lookup(beside(rows, values), strata)

        if n_draws is not None:
            among = np.maximum(sizes - (sizes * self._spared + roundings[1]).astype(np.int64), 1)
            seeds = hashing.derive(beside(rows, hashing.derive(seed, 1)), numbers)
            numbers = seeds % of_draws(among)
        at = (numbers + of_draws(shifts)) % of_draws(sizes) + of_draws(sizes.cumsum() - sizes)
        return xp.astype(lookup(rows, at), xp.int64)
