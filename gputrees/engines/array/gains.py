"""Computes how good a split is. Every engine repeats these float64 operations in this order.

A class that a node lacks adds an exact zero, so an engine may leave it out.
"""

from typing import NamedTuple

from gputrees.core.arithmetic import log
from gputrees.core.arrays import Array, namespace, sum_in_order
from gputrees.engines.contract import (
    ENTROPY,
    ERRORS,
    GAIN_FLOOR,
    L1,
    L2,
    MIN_DECREASE,
    POISSON,
    Rule,
)


class Side(NamedTuple):
    """The float64 sums on one side of each of n splits."""

    weight: Array  # (n,)
    channels: Array  # (n_channels, n)


def _x_log_x(x: Array) -> Array:
    return x * log(x)


def _poisson(side: Side) -> Array:
    return side.channels * log(side.channels / side.weight)


def shrunk(totals: Array, l1: Array | None) -> Array:
    """Move each total toward zero by `l1`, but not past it."""
    if l1 is None:
        return totals
    xp = namespace(totals)
    return totals - xp.minimum(xp.maximum(totals, -l1), l1)


def gaps(left: Side, right: Side, l2: Array | None, l1: Array | None = None) -> Array:
    """Return each channel's left mean less its right mean, multiplied by both sides' weights."""
    left_weight, right_weight = left.weight, right.weight
    if l2 is not None:
        left_weight, right_weight = left_weight + l2, right_weight + l2
    difference = shrunk(left.channels, l1) * right_weight
    difference -= shrunk(right.channels, l1) * left_weight
    return difference


def squares(left: Side, right: Side, l2: Array | None = None, l1: Array | None = None) -> Array:
    """The children's squared difference of means, times both weights.

    Over the node's weight, this is the fall in squared error or in Gini impurity. With `l2` and
    `l1` it ranks splits as the Newton gain does.
    """
    difference = gaps(left, right, l2, l1)
    difference *= difference
    weights = left.weight * right.weight if l2 is None else (left.weight + l2) * (right.weight + l2)
    found = sum_in_order(difference) / weights
    if l1 is None:
        return found
    # Shrunk, the sides' totals no longer add up to the node's.
    lefts, rights = left.channels[0, :], right.channels[0, :]
    apart, together = shrunk(lefts, l1) + shrunk(rights, l1), shrunk(lefts + rights, l1)
    return namespace(found).maximum(found + (apart - together) * (apart + together), 0.0)


def gain(
    criterion: int, left: Side, right: Side, l2: Array | None, l1: Array | None = None
) -> Array:
    """Return a number that ranks a node's splits: the higher it is, the more impurity goes."""
    xp = namespace(left.weight)
    if criterion == ENTROPY:
        within = sum_in_order(_x_log_x(left.channels) + _x_log_x(right.channels))
        return within - (_x_log_x(left.weight) + _x_log_x(right.weight))
    if criterion == ERRORS:
        return xp.max(left.channels, axis=0) + xp.max(right.channels, axis=0)
    if criterion == POISSON:
        return sum_in_order(_poisson(left) + _poisson(right))
    return squares(left, right, l2, l1)


def decrease(criterion: int, gains: Array, node: Side) -> Array:
    """The impurity that splits of these gains remove, times the weight of their nodes."""
    if criterion == ENTROPY:
        return gains + (_x_log_x(node.weight) - sum_in_order(_x_log_x(node.channels)))
    if criterion == ERRORS:
        return gains - namespace(gains).max(node.channels, axis=0)
    if criterion == POISSON:
        return gains - sum_in_order(_poisson(node))
    return gains / node.weight


def is_worthwhile(rule: Rule, gains: Array, node: Side, limits: Array) -> Array:
    """Whether each node takes a split of this gain, given its tree's limits."""
    if rule.boosting:
        total = shrunk(node.channels[0, :], limits[:, L1] if rule.has_l1 else None)
        l2 = limits[:, L2]
        # Newton's gain is the excess over `unsplit`, divided by both sides' weight and L2.
        unsplit = (total * total) * (l2 / (node.weight + l2) + GAIN_FLOOR)
        return gains > unsplit + limits[:, MIN_DECREASE] * (node.weight + 2.0 * l2)
    decreases = decrease(rule.criterion, gains, node)
    return (limits[:, MIN_DECREASE] == 0.0) | (decreases >= limits[:, MIN_DECREASE])
