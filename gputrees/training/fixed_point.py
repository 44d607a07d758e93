"""A forest's targets and weights in fixed point, so that their sums are exact in any order."""

from typing import NamedTuple

import numpy as np

from gputrees.core.arithmetic import SUM_BITS, exact_sum, exponent_above
from gputrees.core.keys import keys_of
from gputrees.engines.contract import SQUARES, Targets

_LARGEST_COUNT = 2.0**32
_MULTIPLES = np.arange(1.0, 65.0)


class Room(NamedTuple):
    """The most that one tree can draw."""

    n_draws: int
    times: int  # of any one row

    def scale(self, magnitudes: np.ndarray) -> float:
        """The largest power of two by which every bag's sum of these can be scaled."""
        most = np.minimum(self.n_draws * magnitudes.max(), self.times * exact_sum(magnitudes))
        return float(np.ldexp(1.0, SUM_BITS - 1 - int(exponent_above(most)[0])))


class FixedPointTargets(NamedTuple):
    """`Targets` on the host, with what their units stand for."""

    targets: Targets
    weight_unit: float
    decrease_unit: float  # the impurity that an engine's gain of 1 stands for, per unit of weight
    classes: np.ndarray | None  # uint16: the output column of each label


def _are_whole(values: np.ndarray) -> np.ndarray:
    return (np.abs(values - np.rint(values)) <= values * 2.0**-50).all(axis=-1)


def _fixed_weights(weights: np.ndarray, room: Room) -> tuple[np.ndarray, float, bool]:
    """Whole weights, their unit, and whether they are exact multiples of it.

    Weights that are counts, at any scale, stay counts. They then break ties as repeated rows do.
    """
    least, most = weights.min(), weights.max()
    shares = weights / most
    scale = room.scale(shares)
    if most / _LARGEST_COUNT <= least:
        ratios = weights / least
        for multiple in _MULTIPLES[_are_whole(_MULTIPLES[:, None] * ratios[:256])]:
            if most / least * multiple <= scale and _are_whole(ratios * multiple):
                return np.rint(ratios * multiple), least / multiple, True
    return np.maximum(np.rint(shares * scale), 1.0), most / scale, False


def one_row_weight(weights: np.ndarray) -> float:
    """The weight that stands for one row: the least if all are counts of it, else the median."""
    least = weights.min()
    if weights.max() / _LARGEST_COUNT <= least and _are_whole(weights / least):
        return float(least)
    return float(np.partition(weights, len(weights) // 2)[len(weights) // 2])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The middle of the values that minimise the pinball loss, for whole weights."""
    if weights.min() == weights.max():
        ordered, running = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, running = values[order], np.cumsum(weights[order])
    low = np.searchsorted(running, share * running[-1])
    high = min(np.searchsorted(running, share * running[-1], side="right"), len(values) - 1)
    return ordered[low] * 0.5 + ordered[high] * 0.5


def _weights(weights: np.ndarray | None, n_rows: int, room: Room) -> tuple[np.ndarray, float, bool]:
    return (np.ones(n_rows), 1.0, True) if weights is None else _fixed_weights(weights, room)


def classification(
    labels: np.ndarray, weights: np.ndarray | None, criterion: int, room: Room
) -> FixedPointTargets:
    whole, unit, _ = _weights(weights, len(labels), room)
    is_present = np.bincount(labels) > 0
    classes = np.flatnonzero(is_present).astype(np.uint16)
    labels = (np.cumsum(is_present) - 1)[labels][:, None]
    if criterion == SQUARES and len(classes) <= 2:
        # The Gini impurity of two classes is twice the variance of a 0 or 1 label.
        sums = np.stack([whole, whole * labels[:, 0]], axis=1)
        return FixedPointTargets(Targets(sums[None], labels, 0), unit, 2.0, classes)
    return FixedPointTargets(
        Targets(whole[None, :, None], labels, len(classes)), unit, 1.0, classes
    )


def label_columns(
    labels: np.ndarray, weights: np.ndarray | None, criterion: int, room: Room
) -> FixedPointTargets:
    """For (n_rows, k) labels, numbered through all k columns. Each class is a channel.

    A row weighs k times as much, so that the channels sum to the weight, as entropy needs.
    """
    n_rows, k = labels.shape
    whole, unit, _ = _weights(weights, n_rows, Room(k * room.n_draws, k * room.times))
    is_present = np.bincount(labels.ravel()) > 0
    classes = np.flatnonzero(is_present).astype(np.uint16)
    labels = (np.cumsum(is_present) - 1)[labels]
    sums = np.zeros((1, n_rows, 1 + len(classes)))
    sums[0, :, 0] = k * whole
    np.put_along_axis(sums[0], 1 + labels, whole[:, None], axis=1)
    decrease_unit = float(k) if criterion == SQUARES else 1.0
    return FixedPointTargets(Targets(sums, labels, 0), unit, decrease_unit, classes)


def regression(y: np.ndarray, weights: np.ndarray | None, room: Room) -> FixedPointTargets:
    """For (n_rows, n_outputs) targets."""
    whole, unit, is_exact = _weights(weights, len(y), room)
    # Centred on the median, neither an offset nor one outlier eats the precision of the rest.
    centred = y - [weighted_quantile(column, whole, 0.5) for column in y.T]
    scale = room.scale(np.abs(centred).max(axis=1) * whole)
    sums = np.empty((1, len(y), 1 + y.shape[1]))
    sums[0, :, 0] = whole
    if is_exact:
        sums[0, :, 1:] = np.rint(centred * scale) * whole[:, None]
    else:
        sums[0, :, 1:] = np.rint(centred * scale * whole[:, None])
    decrease_unit = 1 / scale / scale / y.shape[1]
    return FixedPointTargets(
        Targets(sums, keys_of(np.ascontiguousarray(y)), 0), unit, decrease_unit, None
    )
