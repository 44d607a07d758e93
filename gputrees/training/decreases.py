"""Measures the impurity that each split removes, which engines do not report.

The results are in the units of the fixed-point sums.
"""

from collections.abc import Callable

from gputrees.core.arrays import Array, full, namespace, runs
from gputrees.engines.array import gains
from gputrees.engines.array.gains import Side
from gputrees.engines.array.rows import Amounts, Rows
from gputrees.engines.contract import SIZE, TOTAL, WEIGHT, Growth, Targets

# A measure takes the left and the right children of some splits, and gives each a float64.
Measure = Callable[[Array, Array], Array]
_CHUNK_SIZE = 2**20


def _from_records(nodes: Array) -> Side:
    xp = namespace(nodes)
    totals = xp.astype(nodes[:, TOTAL], xp.float64)
    return Side(xp.astype(nodes[:, WEIGHT], xp.float64), totals[None, :])


def _from_rows(nodes: Array, draws: Array, targets: Targets) -> Side:
    xp, rows = namespace(nodes), Rows.of(nodes, draws)
    sums = Amounts.of(rows, targets).channel_sums(rows.owners, nodes.shape[0])
    return Side(xp.astype(nodes[:, WEIGHT], xp.float64), xp.astype(sums, xp.float64))


def _decrease(criterion: int, left: Side, right: Side) -> Array:
    node = Side(left.weight + right.weight, left.channels + right.channels)
    found = gains.decrease(criterion, gains.gain(criterion, left, right, None), node)
    return namespace(found).maximum(found, 0.0)


def impurity_decreases(criterion: int, growth: Growth, targets: Targets) -> Measure:
    """Return a measure of a forest's splits: the one that `min_impurity_decrease` limits."""
    n_channels = targets.n_classes or targets.sums.shape[2] - 1

    def measure(lefts: Array, rights: Array) -> Array:
        if n_channels == 1 and not targets.n_classes:
            return _decrease(criterion, _from_records(lefts), _from_records(rights))
        found = full(lefts, lefts.shape[0], 0.0, namespace(lefts).float64)
        costs = (lefts[:, SIZE] + rights[:, SIZE]) * targets.sums.shape[2] + n_channels
        for run in runs(costs, _CHUNK_SIZE):
            sides = (_from_rows(side[run, :], growth.draws(), targets) for side in (lefts, rights))
            found[run] = _decrease(criterion, *sides)
        return found

    return measure


def newton_gains(l2: Array, l1: Array | None) -> Measure:
    """Return a measure of boosted splits: the rise in Σ (|gradient| - l1)² / (hessian + l2).

    It needs only the nodes' records, and no rows.
    """

    def measure(lefts: Array, rights: Array) -> Array:
        left, right = _from_records(lefts), _from_records(rights)
        weight, total = left.weight + right.weight, (left.channels + right.channels)[0, :]
        total = gains.shrunk(total, l1)
        unsplit = (total * total) * (l2 / (weight + l2))
        return (gains.squares(left, right, l2, l1) - unsplit) / (weight + 2.0 * l2)

    return measure
