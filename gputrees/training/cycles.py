"""Finds the calendar parts with which the training targets rise and fall.

Rows that are close in time are alike, so they are not independent evidence of a cycle. The test
therefore takes one mean for each *period*: each hour, day or month that has rows. It removes what
the period before foretells, and asks whether the rest recurs with the part.
"""

from collections.abc import Iterable
from functools import partial
from operator import or_

import numpy as np
from scipy.special import fdtrc

from gputrees.core.arrays import to_host
from gputrees.tables import InputTable
from gputrees.tables.calendar import DAY_OF_MONTH, HOUR, MONTH, PARTS, WEEKDAY, LocalTimes, Part
from gputrees.tables.column_groups import Source, key_blocks, over_groups
from gputrees.tables.columns import factorize
from gputrees.tables.encoding import Encoding
from gputrees.training.partners import sample_rows

_SAMPLED_ROWS = 2**18
_CHANCE = 1e-4  # that one test finds a cycle in noise
_LEAST_REPEATS = 8  # the periods whose value of the part has occurred before
_LEAST_SHARE = 1e-6  # of the targets' variance, so that rounding errors make no cycle
_TINY = 2.0**-200


def _less_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract from each value the weighted mean of its group."""
    totals = np.maximum(np.bincount(groups, weights), _TINY)
    return values - (np.bincount(groups, weights * values) / totals)[groups]


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - np.average(values, weights=weights)


def _slope(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Fit y to a multiple of x by least squares."""
    return (weights * x * y).sum() / max((weights * x * x).sum(), _TINY)


def _recurs(
    y: np.ndarray, weights: np.ndarray, periods: np.ndarray, groups: np.ndarray, least: float
) -> bool:
    """Whether the periods' means differ between the groups, by an analysis of variance.

    The periods ascend, and each lies in one group. Means whose variance is near `least` or below
    count as equal, however many periods there are.
    """
    firsts = np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))
    totals = np.add.reduceat(weights, firsts)
    means, groups = np.add.reduceat(weights * y, firsts) / totals, groups[firsts[1:]]
    counts = np.bincount(groups)
    n_groups, n_repeats = np.count_nonzero(counts > 1), int((counts - 1).clip(0).sum())
    if n_groups < 2 or n_repeats < _LEAST_REPEATS:
        return False
    # More rows make a mean surer only up to a point, since they share what moved their period.
    weights = np.minimum(totals[1:] / np.median(totals), 1.0) * (counts[groups] > 1)
    before, after = (_less_means(each, weights, groups) for each in (means[:-1], means[1:]))
    carried = min(max(_slope(before, after, weights), 0.0), 1.0)
    news = _centred(means[1:] - carried * means[:-1], weights)
    rest = _less_means(news, weights, groups)
    between = (weights * (news - rest) ** 2).sum() / (n_groups - 1)
    within = max((weights * rest**2).sum() / n_repeats, least * n_repeats, _TINY)
    return bool(fdtrc(n_groups - 1, n_repeats, between / within) < _CHANCE)


def _parts_of(
    keys: np.ndarray, encoding: Encoding, targets: list[np.ndarray], weights: np.ndarray
) -> list[Part]:
    """Choose the parts of one column. All but the first sums run over hours, and not over rows."""
    times = LocalTimes(keys, encoding)
    if not len(rows := np.flatnonzero(times.is_known)):
        return []
    hours, owners = factorize(times.hours[rows])
    some_keys, weights = np.empty_like(hours), weights[rows]
    some_keys[owners] = keys[rows]
    times, totals = LocalTimes(some_keys, encoding), np.bincount(owners, weights)

    def by_hour(values: np.ndarray) -> np.ndarray:
        return _centred(np.bincount(owners, weights * values[rows]) / totals, totals)

    numbers, elapsed = {name: times.part(name) for name in PARTS}, by_hour(keys.astype(np.float64))
    tests = [
        ({HOUR}, hours, numbers[HOUR]),
        ({WEEKDAY}, times.days, numbers[WEEKDAY]),
        # A weekend may differ from other days in its shape alone.
        ({HOUR, WEEKDAY}, hours, hours % (7 * 24)),
        ({DAY_OF_MONTH}, times.days, numbers[DAY_OF_MONTH]),
        ({MONTH}, times.months, numbers[MONTH]),
    ]
    found: set[str] = set()
    for target in targets:
        y, least = by_hour(target), _LEAST_SHARE * target.var()
        y -= _slope(elapsed, y, totals) * elapsed
        for names, periods, groups in tests:
            if _recurs(y, totals, periods, groups, least):
                found |= names
                y = _less_means(y, totals, groups)
    return [Part(name, encoding) for name in PARTS if name in found and np.ptp(numbers[name])]


def _of_group(
    table: InputTable,
    first: int,
    columns: np.ndarray,
    rows: np.ndarray,
    targets: list[np.ndarray],
    weights: np.ndarray,
) -> dict[int, list[Part]]:
    own = columns[(first <= columns) & (columns < first + table.n_columns)] - first
    return {
        first + column: parts
        for chosen, block in key_blocks(table, own, rows)
        for column, keys in zip(chosen.tolist(), to_host(block), strict=True)
        if (parts := _parts_of(keys, table.schema.encoding(column), targets, weights))
    }


def find_parts(
    table: Source,
    columns: list[int],
    rows: np.ndarray | None,
    targets: Iterable[np.ndarray],
    weights: np.ndarray | None,
) -> dict[int, list[Part]]:
    """For those of these time columns that have parts worth a feature, list the parts.

    The weights and each of the float targets belong to the `rows`, or to all if that is None. The
    search reads only a sample of a large table.
    """
    chosen = sample_rows(table.n_rows if rows is None else len(rows), _SAMPLED_ROWS)
    shares = np.ones(len(chosen)) if weights is None else weights[chosen] / weights.max()
    task = partial(
        _of_group,
        columns=np.array(columns),
        rows=chosen if rows is None else rows[chosen],
        targets=[target[chosen] for target in targets],
        weights=np.maximum(shares, _TINY),
    )
    return over_groups(table, task, or_)
