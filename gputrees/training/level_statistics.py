"""Turns a category column of many levels into numbers that no row's own target decides.

Levels ordered by their own rows' targets would copy the label into any column whose levels are
rare. So rows fall into folds, and each gets its level's mean target in the other folds. A last
statistic needs no target: the level's rank by its number of rows.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exact_sum, exponent_above, power_of_two, quantum
from gputrees.core.arrays import Array, beside, lookup, namespace, sum_by, sum_in_order, to_host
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


def count_by(groups: Array, n_groups: int) -> np.ndarray:
    """Count the rows in each group, where the rows are, and return the counts on the host."""
    if isinstance(groups, np.ndarray):
        return np.bincount(groups, minlength=n_groups)
    return to_host(sum_by(groups, namespace(groups).ones_like(groups), n_groups))


def _sums_of_other_folds(buckets: Array, values: Array | None, n_levels: int) -> np.ndarray:
    """Sum each level's values without each fold, and last with all, exactly in any order.

    The result is (N_FOLDS + 1, n_levels), on the host. With no values it counts the rows.
    """
    if values is None:
        sums = count_by(buckets, N_FOLDS * n_levels).astype(np.float64)
    else:
        xp = namespace(values)
        unit = quantum(xp.max(xp.abs(values), keepdims=True), len(values))
        sums = to_host(sum_by(buckets, xp.round(values / unit), N_FOLDS * n_levels) * unit)
    sums = sums.reshape(N_FOLDS, n_levels)
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total - sums, total])


def _shrunk_means(weights: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> Means:
    """Each level's mean less the overall one, drawn toward 0 as far as it is likely to be noise.

    Takes the (n_sets, n_levels) sums of weights in rows, and of weighted targets and their squares.
    The prior is the variance within levels over that between them, by a one-way analysis.
    """

    def over_levels(terms: np.ndarray) -> np.ndarray:
        # `fsum` rounds only once, so the order of the levels changes no bit.
        return np.array([[math.fsum(each.data)] for each in terms])

    # The given sums are in fixed point, so they add up with no rounding at all.
    n_rows, total, square, n_levels = (
        each.sum(axis=1, keepdims=True) for each in (weights, totals, squares, weights > 0)
    )
    n_rows = np.maximum(n_rows, 1.0)
    overall = total / n_rows
    excess = totals - weights * overall
    explained = over_levels(excess * excess / np.maximum(weights, _TINY))
    spread = square - overall * overall * n_rows
    within = np.maximum(spread - explained, 0.0) / np.maximum(n_rows - n_levels, 1.0)
    between = np.maximum(explained - (n_levels - 1) * within, _TINY)
    between /= np.maximum(n_rows - over_levels(weights * weights) / n_rows, 1.0)
    prior = np.clip(within / between, _FEWEST_PRIOR_ROWS, _MOST_PRIOR_ROWS)
    f_ratios = explained / np.maximum((n_levels - 1) * within, _TINY)
    return Means(excess / (weights + prior), float(f_ratios[-1, 0]), int(n_levels[-1, 0]))


class LevelStatistics:
    """Takes the means of a `y` as in `ForestPlan`, with positive weights, for each level.

    `move` puts an array on the device that holds the levels. The sums over rows are taken there.
    """

    def __init__(
        self,
        y: np.ndarray,
        weights: np.ndarray | None,
        seed: int,
        move: Callable[[Array], Array] = np.asarray,
    ) -> None:
        self._y, self._given_weights, self._seed, self._move = y, weights, seed, move

    @property
    def nbytes(self) -> int:
        """The memory that the targets take on the device of the levels."""
        return 8 * self._y.size

    def beside(self, array: Array) -> "LevelStatistics":
        """Return the same statistics for levels that are on the device of `array`."""
        if isinstance(array, np.ndarray):
            return self
        moved = LevelStatistics(
            self._y, self._given_weights, self._seed, partial(beside, array[:0].copy())
        )
        moved.folds = self.folds
        return moved

    @cached_property
    def folds(self) -> np.ndarray:
        return hashing.row_folds(self._seed, len(self._y), N_FOLDS)

    @cached_property
    def _moved_folds(self) -> Array:
        return self._move(self.folds)

    @cached_property
    def _weights(self) -> Array | None:
        """The weights are scaled to a mean of 1, so that they count as rows."""
        if self._given_weights is None:
            return None
        shares = self._given_weights / self._given_weights.max()
        return self._move(shares * (len(shares) / exact_sum(shares)))

    @cached_property
    def _classes(self) -> tuple[Array, list[tuple[int, int]], int]:
        """Number the classes that occur, and list each label column's with that column."""
        is_present = np.bincount(self._y.ravel()) > 0
        y = (np.cumsum(is_present) - 1)[self._y.reshape(len(self._y), -1).T]
        # Of a column's two classes, the second says all.
        classes = [
            (column, label)
            for column, (low, high) in enumerate(zip(y.min(axis=1), y.max(axis=1), strict=True))
            for label in range(low + (high == low + 1), high + 1)
        ]
        return self._move(y), classes, int(is_present.sum())

    @cached_property
    def _scaled_targets(self) -> list[Array]:
        """Neither an offset nor a unit may cost precision, or leave the range of float32."""
        columns = (column - np.median(column) for column in self._y.T)
        return [
            self._move(column / power_of_two(exponent_above(np.abs(column).max(keepdims=True))))
            for column in columns
        ]

    def _targets(self) -> Iterator[Array]:
        """Yield what to take means of: each class or target, or if they are many, random mixes."""
        if self._y.dtype.kind != "f":
            y, classes, count = self._classes
            if len(classes) <= _MOST_MEANS:
                return ((y[column] == label).astype(np.float64) for column, label in classes)
            mixes = self._move(hashing.mixes(_MOST_MEANS, count))
            return (sum_in_order(lookup(mix, y)) for mix in mixes)
        columns = self._scaled_targets
        if len(columns) <= _MOST_MEANS:
            return iter(columns)
        mixes = hashing.mixes(_MOST_MEANS, len(columns)).tolist()
        return (sum(map(operator.mul, mix, columns)) for mix in mixes)

    def means(self, levels: Array, counts: np.ndarray) -> Iterator[Means]:
        """Take each row's level, which is `len(counts)` if missing, and each level's rows."""
        width, given = len(counts) + 1, self._weights
        buckets = self._moved_folds.astype(np.int64) * width + levels
        sums = partial(_sums_of_other_folds, buckets, n_levels=width)
        weights = sums(given)
        for target in self._targets():
            weighted = target if given is None else target * given
            means = _shrunk_means(weights, sums(weighted), sums(weighted * target))
            yield means._replace(values=_as_statistic(means.values[:, :-1], counts))
