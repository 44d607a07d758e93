"""A forest's targets and weights in fixed point, so that their sums are exact in any order.

They are worked out on the device that holds them. Every sum here is exact too.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from gputrees.core.arithmetic import SUM_BITS, exact_sum, exponent_above
from gputrees.core.arrays import (
    Array,
    arange,
    beside,
    flat,
    full,
    lookup,
    namespace,
    put,
    sum_by,
    to_host,
)
from gputrees.core.keys import keys_of
from gputrees.engines.contract import POISSON, SQUARES, Targets

_LARGEST_COUNT = 2.0**32
_MULTIPLES = np.arange(1.0, 65.0)
_SIDES = "left", "right"


def _largest(values: Array) -> float:
    return float(namespace(values).max(values))


def _least(values: Array) -> float:
    return float(namespace(values).min(values))


class Room(NamedTuple):
    """Bounds on one tree's bag, from which follows how large its fixed-point sums can get."""

    n_draws: int  # the most draws in all
    times: int  # the most draws of any one row

    def scale(self, magnitudes: Array) -> float:
        """Return the largest power of two that keeps every bag's sum of these within SUM_BITS."""
        total = to_host(exact_sum(magnitudes))
        most = np.minimum(self.n_draws * _largest(magnitudes), self.times * total)
        return float(np.ldexp(1.0, SUM_BITS - 1 - int(exponent_above(most)[0])))


class FixedPointTargets(NamedTuple):
    """Holds `Targets` in fixed point, and the real value of each of their units."""

    targets: Targets
    weight_unit: float
    decrease_unit: float  # the impurity that an engine's gain of 1 stands for, per unit of weight
    classes: np.ndarray | None  # uint16: the output column of each label


def _fractions(values: Array) -> Array:
    """Return numbers that are positive where a value is not whole, beyond a rounding error."""
    xp = namespace(values)
    return xp.abs(values - xp.round(values)) - values * 2.0**-50


def _fixed_weights(weights: Array, room: Room) -> tuple[Array, float, bool]:
    """Round the weights to whole numbers. Also return their unit, and whether that was exact.

    Weights that are counts, at any scale, stay counts. They then break ties as repeated rows do.
    """
    xp, least, most = namespace(weights), _least(weights), _largest(weights)
    shares = weights / most
    scale = room.scale(shares)
    if most / _LARGEST_COUNT <= least:
        ratios = weights / least
        firsts = to_host(ratios[: min(256, ratios.shape[0])])
        for multiple in _MULTIPLES[_fractions(_MULTIPLES[:, None] * firsts).max(1) <= 0].tolist():
            if most / least * multiple <= scale and _largest(_fractions(ratios * multiple)) <= 0:
                return xp.round(ratios * multiple), least / multiple, True
    return xp.maximum(xp.round(shares * scale), 1.0), most / scale, False


def one_row_weight(weights: np.ndarray) -> float:
    """Return the weight of an ordinary row: the least if it divides all, or else the median."""
    least, most = weights.min(), weights.max()
    if most == least or (most / _LARGEST_COUNT <= least and _fractions(weights / least).max() <= 0):
        return float(least)
    return float(np.partition(weights, len(weights) // 2)[len(weights) // 2])


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """Return the `share` quantile of values that have whole weights.

    Where a range of values minimises the pinball loss, it is the middle of that range.
    """
    xp, n_rows = namespace(values), values.shape[0]
    if _least(weights) == _largest(weights):
        ordered = xp.sort(values, stable=False)
        low, high = max(math.ceil(share * n_rows) - 1, 0), math.floor(share * n_rows)
    elif xp is not np and float(xp.sum(weights)) > 2**SUM_BITS:
        # The running sum would round, and so depend on the order of its additions.
        return weighted_quantile(to_host(values), to_host(weights), share)
    else:
        order = xp.argsort(values, stable=False)
        ordered, running = lookup(values, order), xp.cumulative_sum(lookup(weights, order))
        goal = running[-1:] * share
        low, high = (int(xp.searchsorted(running, goal, side=side)[0]) for side in _SIDES)
    return float(ordered[low]) * 0.5 + float(ordered[min(high, n_rows - 1)]) * 0.5


def _weights(weights: Array | None, y: Array, room: Room) -> tuple[Array, float, bool]:
    if weights is None:
        return full(y, y.shape[0], 1.0, namespace(y).float64), 1.0, True
    return _fixed_weights(weights, room)


def _present(labels: Array) -> tuple[np.ndarray, Array]:
    """The classes that have a row, and the labels as indices among those."""
    xp = namespace(labels)
    is_present = full(labels, int(xp.max(labels)) + 1, False, xp.bool)
    put(is_present, flat(labels), full(labels, 1, True, xp.bool))
    is_present = to_host(is_present)
    indices = lookup(beside(labels, np.cumsum(is_present) - 1), labels)
    return np.flatnonzero(is_present).astype(np.uint16), indices


def classification(
    labels: Array, weights: Array | None, criterion: int, room: Room
) -> FixedPointTargets:
    """Put class labels and their weights in fixed point."""
    xp, (whole, unit, _) = namespace(labels), _weights(weights, labels, room)
    classes, labels = _present(labels)
    if criterion == SQUARES and len(classes) <= 2:
        # The Gini impurity of two classes is twice the variance of a 0 or 1 label.
        sums = xp.stack([whole, whole * xp.astype(labels, xp.float64)], axis=1)
        return FixedPointTargets(Targets(sums[None, ...], labels[:, None], 0), unit, 2.0, classes)
    return FixedPointTargets(
        Targets(whole[None, :, None], labels[:, None], len(classes)), unit, 1.0, classes
    )


def label_columns(
    labels: Array, weights: Array | None, criterion: int, room: Room
) -> FixedPointTargets:
    """Put (n_rows, k) labels in fixed point, with a channel for each class of each column.

    The classes are numbered on through all k columns. A row weighs k times as much, so that the
    channels sum to the weight, as entropy needs.
    """
    xp, (n_rows, k) = namespace(labels), labels.shape
    whole, unit, _ = _weights(weights, labels, Room(k * room.n_draws, k * room.times))
    classes, labels = _present(labels)
    width = 1 + len(classes)
    sums = full(labels, n_rows * width, 0.0, xp.float64)
    sums[::width] = k * whole
    for column in range(k):
        put(sums, arange(labels, n_rows) * width + (1 + labels[:, column]), whole)
    sums = xp.reshape(sums, (1, n_rows, width))
    decrease_unit = float(k) if criterion == SQUARES else 1.0
    return FixedPointTargets(Targets(sums, labels, 0), unit, decrease_unit, classes)


def regression(y: Array, weights: Array | None, criterion: int, room: Room) -> FixedPointTargets:
    """Put (n_rows, n_outputs) targets and their weights in fixed point."""
    xp, (n_rows, n_outputs) = namespace(y), y.shape
    whole, unit, is_exact = _weights(weights, y, room)
    columns, is_poisson = [y[:, at] for at in range(n_outputs)], criterion == POISSON
    if not is_poisson:
        # Centre on the median, so that neither a large offset nor an outlier costs precision.
        columns = [column - weighted_quantile(column, whole, 0.5) for column in columns]
    scale = room.scale(reduce(xp.maximum, map(xp.abs, columns)) * whole)
    sums = xp.empty((1, n_rows, 1 + n_outputs), dtype=xp.float64, device=y.device)
    sums[0, :, 0] = whole
    for at, column in enumerate(columns, 1):
        scaled = column * scale
        sums[0, :, at] = xp.round(scaled) * whole if is_exact else xp.round(scaled * whole)
        if is_poisson:  # A side may not total zero, so a positive target must not round to it.
            sums[0, :, at] = xp.maximum(sums[0, :, at], xp.sign(column))
    labels = keys_of(xp.reshape(flat(y), y.shape))  # contiguous
    decrease_unit = (1 / scale if is_poisson else 1 / scale / scale) / n_outputs
    return FixedPointTargets(Targets(sums, labels, 0), unit, decrease_unit, None)


def balanced_weights(y: Array, rows: Array | slice, bag: Array) -> Array:
    """Return a factor for each row, with which every class weighs the same in one bag.

    `bag` counts how often each of `rows` was drawn. With several label columns, the factor is the
    product of theirs.
    """
    xp, factors = namespace(y), 1.0
    columns, n_classes = xp.reshape(y, (y.shape[0], -1)), int(xp.max(y)) + 1
    for labels in (columns[:, at] for at in range(columns.shape[1])):
        drawn = to_host(sum_by(labels[rows], xp.astype(bag, xp.int64), n_classes))
        each = drawn.sum() / np.count_nonzero(drawn) / np.maximum(drawn, 1)
        factors = factors * lookup(beside(y, each), labels)
    return factors
