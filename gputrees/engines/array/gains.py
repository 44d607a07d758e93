"""How good a split is. Every engine repeats these float64 operations in this order.

A class that a node lacks adds an exact zero, so an engine may leave it out.
"""

from typing import NamedTuple

from gputrees.core.arithmetic import log
from gputrees.core.arrays import Array, namespace, sum_in_order
from gputrees.engines.contract import ENTROPY, ERRORS, GAIN_FLOOR, L2, MIN_DECREASE, Rule


class Side(NamedTuple):
    """The float64 sums on one side of each of n splits."""

    weight: Array  # (n,)
    channels: Array  # (n_channels, n)


def _x_log_x(x: Array) -> Array:
    return x * log(x)


def squares(left: Side, right: Side, l2: Array | None = None) -> Array:
    """The children's squared difference of means, times both weights.

    Over the node's weight, this is the fall in squared error or in Gini impurity. With `l2` it
    ranks splits as the Newton gain does.
    """
    left_weight, right_weight = left.weight, right.weight
    if l2 is not None:
        left_weight, right_weight = left_weight + l2, right_weight + l2
    difference = left.channels * right_weight
    difference -= right.channels * left_weight
    difference *= difference
    return sum_in_order(difference) / (left_weight * right_weight)


def gain(criterion: int, left: Side, right: Side, l2: Array | None) -> Array:
    """A number that is highest for the best of a node's splits, and rises with their decrease."""
    xp = namespace(left.weight)
    if criterion == ENTROPY:
        within = sum_in_order(_x_log_x(left.channels) + _x_log_x(right.channels))
        return within - (_x_log_x(left.weight) + _x_log_x(right.weight))
    if criterion == ERRORS:
        return xp.max(left.channels, axis=0) + xp.max(right.channels, axis=0)
    return squares(left, right, l2)


def decrease(criterion: int, gains: Array, node: Side) -> Array:
    """The impurity that splits of these gains remove, times the weight of their nodes."""
    if criterion == ENTROPY:
        return gains + (_x_log_x(node.weight) - sum_in_order(_x_log_x(node.channels)))
    if criterion == ERRORS:
        return gains - namespace(gains).max(node.channels, axis=0)
    return gains / node.weight


def is_worthwhile(rule: Rule, gains: Array, node: Side, limits: Array) -> Array:
    """Whether each node takes a split of this gain, given its tree's (n, 3) limits."""
    if rule.boosting:
        total, l2 = node.channels[0, :], limits[:, L2]
        # Newton's gain is the excess over `unsplit`, divided by both sides' weight and L2.
        unsplit = (total * total) * (l2 / (node.weight + l2) + GAIN_FLOOR)
        return gains > unsplit + limits[:, MIN_DECREASE] * (node.weight + 2.0 * l2)
    decreases = decrease(rule.criterion, gains, node)
    return (limits[:, MIN_DECREASE] == 0.0) | (decreases >= limits[:, MIN_DECREASE])
