"""Turns a category column of many levels into numbers that no row's own target decides.

Levels ordered by their own rows' targets would copy the label into any column whose levels are
rare. So rows fall into folds, and each gets its level's mean target in the other folds. A last
statistic needs no target: the level's rank by its number of rows.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exact_sum, exponent_above, power_of_two, quantum
from gputrees.core.arrays import sum_in_order
from gputrees.tables.features import N_FOLDS

_FEWEST_PRIOR_ROWS, _MOST_PRIOR_ROWS = 0.1, 100.0
_TINY = 2.0**-200
_MOST_MEANS = 10  # for a column, however many classes or targets there are
LEAST_ROWS = 2  # of a level that does not count as missing


class Means(NamedTuple):
    """For one target, and the levels of one column."""

    values: np.ndarray  # (N_FOLDS + 1, n_levels)
    f_ratio: float  # how many times as much the levels' means differ as chance would make them
    n_levels: int

    @property
    def differ(self) -> bool:
        """By two standard errors. Means that do not are noise, which trees would only overfit."""
        return self.f_ratio > 1 + 2 * math.sqrt(2 / max(self.n_levels - 1, 1))


def _as_statistic(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A level of one row counts as missing: to the other rows, it is as good as unseen."""
    return np.where(counts >= LEAST_ROWS, values, np.nan).astype(np.float32)


def ranks_by_count(counts: np.ndarray) -> np.ndarray:
    """The statistic that tells common levels from rare ones, and any two levels apart."""
    ranks = np.empty((1, len(counts)))
    ranks[0, np.argsort(counts, kind="stable")] = np.arange(len(counts))
    return _as_statistic(ranks - np.count_nonzero(counts < LEAST_ROWS), counts)


def _sums_of_other_folds(buckets: np.ndarray, values: np.ndarray, n_levels: int) -> np.ndarray:
    """(N_FOLDS + 1, n_levels): sums without each fold, and last with all. Exact in any order."""
    unit = quantum(np.abs(values).max(keepdims=True), len(values))
    sums = np.bincount(buckets, np.rint(values / unit), N_FOLDS * n_levels).reshape(N_FOLDS, -1)
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total - sums, total]) * unit


def _shrunk_means(weights: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> Means:
    """Each level's mean less the overall one, drawn toward 0 as far as it is likely to be noise.

    Takes the (n_sets, n_levels) sums of weights in rows, and of weighted targets and their squares.
    The prior is the variance within levels over that between them, by a one-way analysis.
    """

    def over_levels(terms: np.ndarray) -> np.ndarray:
        # `fsum` rounds only once, so the order of the levels changes no bit.
        return np.array([[math.fsum(each)] for each in terms.tolist()])

    n_rows, n_levels = np.maximum(over_levels(weights), 1.0), over_levels(1.0 * (weights > 0))
    overall = over_levels(totals) / n_rows
    excess = totals - weights * overall
    explained = over_levels(excess * excess / np.maximum(weights, _TINY))
    spread = over_levels(squares) - overall * overall * n_rows
    within = np.maximum(spread - explained, 0.0) / np.maximum(n_rows - n_levels, 1.0)
    between = np.maximum(explained - (n_levels - 1) * within, _TINY)
    between /= np.maximum(n_rows - over_levels(weights * weights) / n_rows, 1.0)
    prior = np.clip(within / between, _FEWEST_PRIOR_ROWS, _MOST_PRIOR_ROWS)
    f_ratios = explained / np.maximum((n_levels - 1) * within, _TINY)
    return Means(excess / (weights + prior), float(f_ratios[-1, 0]), int(n_levels[-1, 0]))


class LevelStatistics:
    """For a `y` as in `ForestPlan`, with positive weights."""

    def __init__(self, y: np.ndarray, weights: np.ndarray | None, seed: int) -> None:
        self._y, self._given_weights, self._seed = y, weights, seed

    @cached_property
    def folds(self) -> np.ndarray:
        return hashing.row_folds(self._seed, len(self._y), N_FOLDS)

    @cached_property
    def _weights(self) -> np.ndarray:
        """With a mean of 1, so that they count as rows."""
        if self._given_weights is None:
            return np.ones(len(self._y))
        shares = self._given_weights / self._given_weights.max()
        return shares * (len(shares) / exact_sum(shares))

    def _targets(self) -> Iterator[np.ndarray]:
        """What to take means of: each class or target, or if they are many, random mixes."""
        y = self._y
        if y.dtype.kind != "f":
            is_present = np.bincount(y.ravel()) > 0
            y, count = (np.cumsum(is_present) - 1)[y.reshape(len(y), -1).T], int(is_present.sum())
            # Of a column's two classes, the second says all.
            classes = [
                (labels, label)
                for labels, low, high in zip(y, y.min(axis=1), y.max(axis=1), strict=True)
                for label in range(low + (high == low + 1), high + 1)
            ]
            if len(classes) <= _MOST_MEANS:
                return (1.0 * (labels == label) for labels, label in classes)
            return (sum_in_order(mix[y]) for mix in hashing.mixes(_MOST_MEANS, count))
        # Neither an offset nor a unit may cost precision, or leave the range of float32.
        columns = [column - np.median(column) for column in y.T]
        columns = [c / power_of_two(exponent_above(np.abs(c).max(keepdims=True))) for c in columns]
        if len(columns) <= _MOST_MEANS:
            return iter(columns)
        return (
            sum(map(np.multiply, mix, columns)) for mix in hashing.mixes(_MOST_MEANS, len(columns))
        )

    def means(self, levels: np.ndarray, counts: np.ndarray) -> Iterator[Means]:
        """From each row's level, which is `len(counts)` if missing, and each level's rows."""
        width = len(counts) + 1
        buckets = self.folds.astype(np.int64) * width + levels
        sums = partial(_sums_of_other_folds, buckets, n_levels=width)
        weights = sums(self._weights)
        for target in self._targets():
            weighted = target * self._weights
            means = _shrunk_means(weights, sums(weighted), sums(weighted * target))
            yield means._replace(values=_as_statistic(means.values[:, :-1], counts))
