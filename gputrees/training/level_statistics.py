"""Turns a category column of many levels into numbers that no row's own target decides.

Levels ordered by their own rows' targets would copy the label into any column whose levels are
rare. So rows fall into folds, and each gets its level's mean target in the other folds.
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
from gputrees.tables.features import HIDES_ALL, HIDES_RARE, N_FOLDS

_FEWEST_PRIOR_ROWS, _MOST_PRIOR_ROWS = 0.1, 100.0
_TINY = 2.0**-200
_MOST_MEANS = 10  # for a column, however many classes or targets there are
# The fold of each of 50 lots. The rows of the last fold read levels as unseen.
_FOLD_OF_LOT = np.array([*np.arange(40) // 10, *9 * [HIDES_RARE], HIDES_ALL], np.uint8)


class Means(NamedTuple):
    """The means of one target over the levels of one column."""

    values: np.ndarray  # (N_FOLDS + 1, n_levels)
    f_ratio: float  # how many times as much the levels' means differ as chance would make them
    n_levels: int
    n_rows: float

    @property
    def differ(self) -> bool:
        """Whether they differ by two standard errors. If not, trees would only overfit them."""
        freedoms = self.n_levels - 1, self.n_rows - self.n_levels
        return self.f_ratio > 1 + 2 * math.sqrt(sum(2 / max(each, 1) for each in freedoms))


def draw_folds(seed: int, n_rows: int) -> np.ndarray:
    """Give each row a uint8 fold, numbered as `Features.statistics` are."""
    return _FOLD_OF_LOT[hashing.row_folds(seed, n_rows, len(_FOLD_OF_LOT))]


def deal_folds(seed: int, n_groups: int) -> np.ndarray:
    """Deal shuffled groups to the folds in turn. They may be too few for a draw to spread them."""
    turns = np.argsort(hashing.row_folds(seed, n_groups, 256), kind="stable")
    return np.resize(_FOLD_OF_LOT.reshape(N_FOLDS, -1).T, n_groups)[turns]


def count_by(groups: Array, n_groups: int) -> np.ndarray:
    """Count the rows in each group, where the rows are, and return the counts on the host."""
    if isinstance(groups, np.ndarray):
        return np.bincount(groups, minlength=n_groups)
    return to_host(sum_by(groups, namespace(groups).ones_like(groups), n_groups))


def _without_each_fold(sums: np.ndarray) -> np.ndarray:
    """Turn (N_FOLDS, n_levels) sums into those of the other folds, and add a row for all folds."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total - sums, total])


def _sums_of_other_folds(buckets: Array, values: Array, n_levels: int) -> np.ndarray:
    """Sum each level's values without each fold and with all, exactly in any order."""
    xp = namespace(values)
    unit = quantum(xp.max(xp.abs(values), keepdims=True), len(values))
    sums = to_host(sum_by(buckets, xp.round(values / unit), N_FOLDS * n_levels) * unit)
    return _without_each_fold(sums.reshape(N_FOLDS, n_levels))


def _shrunk_means(weights: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> Means:
    """Take each level's mean less the overall one, and shrink it as far as it may be noise.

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
    return Means(
        excess / (weights + prior),
        float(f_ratios[-1, 0]),
        int(n_levels[-1, 0]),
        float(n_rows[-1, 0]),
    )


class LevelStatistics:
    """Sums the training rows of a column by level and by fold.

    The means are those of `targets`. Like `y`, those are shaped as in `ForestPlan`, and may be `y`
    itself. Weights are positive.
    """

    def __init__(
        self,
        y: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        folds: np.ndarray,
    ) -> None:
        self._y, self._given_targets, self._given_weights = y, targets, weights
        self._move: Callable[[Array], Array] = np.asarray
        self.folds = folds

    @property
    def nbytes(self) -> int:
        """The memory that the targets take on the device of the levels."""
        return 8 * self._given_targets.size

    def beside(self, array: Array) -> "LevelStatistics":
        """Return the same statistics for levels that are on the device of `array`."""
        if isinstance(array, np.ndarray):
            return self
        moved = LevelStatistics(self._y, self._given_targets, self._given_weights, self.folds)
        moved._move = partial(beside, array[:0].copy())
        return moved

    @cached_property
    def _is_unusual(self) -> Array:
        """Mark the rows outside the commonest class, or off the median of a number."""
        is_unusual = np.zeros(len(self.folds), bool)
        for column in self._y.reshape(len(is_unusual), -1).T:
            has_classes = column.dtype.kind != "f"
            is_unusual |= column != (
                np.bincount(column).argmax() if has_classes else np.median(column)
            )
        return self._move(is_unusual)

    @cached_property
    def _moved_folds(self) -> Array:
        return self._move(np.minimum(self.folds, N_FOLDS - 1))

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
        is_present = np.bincount(self._given_targets.ravel()) > 0
        y = (np.cumsum(is_present) - 1)[self._given_targets.reshape(len(self._given_targets), -1).T]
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
        columns = (column - np.median(column) for column in self._given_targets.T)
        return [
            self._move(column / power_of_two(exponent_above(np.abs(column).max(keepdims=True))))
            for column in columns
        ]

    def targets(self) -> Iterator[Array]:
        """Yield what to take means of: each class or target, or if they are many, random mixes."""
        if self._given_targets.dtype.kind != "f":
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

    def count_unusual(self, levels: Array, n_levels: int) -> np.ndarray:
        """Count each level's rows that have no usual target. A rare class is learnt from those."""
        chosen = namespace(levels).where(self._is_unusual, levels, n_levels)
        return count_by(chosen, n_levels + 1)[:-1]

    def summarize(self, levels: Array, n_levels: int) -> tuple[np.ndarray, Iterator[Means]]:
        """Count each level's rows, and take its means. A missing row's level is `n_levels`.

        The counts are (N_FOLDS + 1, n_levels): those without each fold, and last those with all.
        """
        width, given = n_levels + 1, self._weights
        buckets = self._moved_folds.astype(np.int64) * width + levels
        counts = _without_each_fold(count_by(buckets, N_FOLDS * width).reshape(N_FOLDS, width))
        sums = partial(_sums_of_other_folds, buckets, n_levels=width)

        def means() -> Iterator[Means]:
            weights = counts.astype(np.float64) if given is None else sums(given)
            for target in self.targets():
                weighted = target if given is None else target * given
                found = _shrunk_means(weights, sums(weighted), sums(weighted * target))
                yield found._replace(values=found.values[:, :-1])

        return counts[:, :-1], means()

    def first_target(self) -> np.ndarray:
        """Return the first of the values that means are taken of, on the host."""
        return to_host(next(self.targets()))

    def means_by(self, partner: np.ndarray, levels: Array, n_levels: int) -> Iterator[Means]:
        """For each value of a partner, take the levels' means of the first target in its rows."""
        n_values, width, target = int(partner.max()) + 1, n_levels + 1, next(self.targets())
        buckets = (
            self._moved_folds.astype(np.int64) * n_values + self._move(partner)
        ) * width + levels
        weights = namespace(target).ones_like(target) if self._weights is None else self._weights
        sums = [
            np.split(_sums_of_other_folds(buckets, terms, n_values * width), n_values, axis=1)
            for terms in (weights, weights * target, weights * target * target)
        ]
        for own in zip(*sums, strict=True):
            found = _shrunk_means(*own)
            yield found._replace(values=found.values[:, :-1])
