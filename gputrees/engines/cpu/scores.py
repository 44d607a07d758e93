"""Scores the cuts of one feature in one node, and keeps the node's best so far."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.cells import MISSING_CODE
from gputrees.engines.contract import (
    ENTROPY,
    ERRORS,
    GAIN_FLOOR,
    KEY,
    L2,
    MIN_GAIN,
    MIN_WEIGHT,
    SQUARES,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    four_squares,
    inline,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import log

# The search of one node: what it holds, the feature in hand, and the best split so far.
NODE_SEARCH = np.dtype(
    [
        *((name, "f8") for name in ("weight", "total", "l2", "min_weight", "min_gain")),
        *((name, "i8") for name in ("n_rows", "min_rows", "n_channels", "criterion")),
        *((name, "i8") for name in ("order_start", "order_shift")),
        # The feature in hand. Its values come in rounds of up to 255, if they are too many.
        *((name, "f8") for name in ("missing_weight", "missing_total")),
        *((name, "f8") for name in ("passed_weight", "passed_total")),
        *((name, "i8") for name in ("missing_rows", "passed_rows", "rank")),
        # The best. Of equals, the one of lowest rank wins: see `rank_of`.
        *((name, "f8") for name in ("score", "tie_score", "balance", "left_weight", "left_total")),
        *((name, "i8") for name in ("best_rank", "feature", "by_bin", "cut", "next_cut")),
        *((name, "i8") for name in ("missing_left", "threshold")),
    ],
    align=True,
)
PREFIX_LENGTH = 264  # every bin, and the vector lanes past the last


class Prefixes(NamedTuple):
    """For each bin that holds any weight: its number, and the sums up to and with it."""

    bins: Any
    rows: Any
    weights: Any
    totals: Any
    scores: Any


@inline
def prefixes_in(floats: np.ndarray, integers: np.ndarray) -> Prefixes:
    """For work space of (3, PREFIX_LENGTH) floats and (2, PREFIX_LENGTH) integers."""
    first, whole = pointer(floats), pointer(integers)
    second, third = ahead(first, PREFIX_LENGTH), ahead(first, 2 * PREFIX_LENGTH)
    return Prefixes(whole, ahead(whole, PREFIX_LENGTH), first, second, third)


@inline
def rank_of(position: int) -> int:
    """The rank of the first cut at a position in the order of features. Each cut adds 2."""
    return position << 34


@inline
def open_node(search: Record, node: Pointer, limits: Pointer, orders: np.ndarray) -> None:
    search.weight, search.total = node[WEIGHT], node[TOTAL]
    limits = ahead(limits, 3 * node[TREE])
    search.l2, search.min_weight, search.min_gain = limits[L2], limits[MIN_WEIGHT], limits[MIN_GAIN]
    n_orders, n_features = orders.shape
    search.order_start = np.int64(np.uint32(node[KEY]) % np.uint32(n_orders)) * n_features
    search.order_shift = np.uint32(node[KEY] >> 32) % np.uint32(n_features)
    search.score, search.best_rank = -np.inf, -1


@inline
def feature_at(search: Record, orders: Pointer, n_features: int, position: int) -> np.int64:
    at = search.order_shift + position
    return np.int64(orders[search.order_start + select(at < n_features, at, at - n_features)])


@inline
def offer(
    search: Record, score: float, tie_score: float, weight: float, cut: int, with_missing: int
) -> bool:
    """Take a split that scores no less than the best, if it also wins any tie."""
    balance = select(weight + weight < search.weight, weight, search.weight - weight)
    rank = search.rank + 2 * cut + with_missing
    if score == search.score:
        if tie_score != search.tie_score:
            if tie_score < search.tie_score:
                return False
        elif balance < search.balance or (balance == search.balance and rank > search.best_rank):
            return False
    search.score, search.tie_score, search.balance = score, tie_score, balance
    search.best_rank, search.left_weight = rank, weight
    search.cut, search.next_cut = cut, MISSING_CODE
    is_heavier = np.int64(weight + weight > search.weight)
    search.missing_left = select(search.missing_rows > 0, with_missing, is_heavier)
    return True


@inline
def is_allowed(search: Record, n_rows: int, weight: float) -> bool:
    """Whether a side of this size is large enough."""
    return (n_rows >= search.min_rows) & (weight >= search.min_weight)


@inline
def offer_prefixes(search: Record, prefixes: Prefixes, n_prefixes: int) -> None:
    """Offer the best cut of a feature, where there is one channel."""
    bins, rows, weights, totals, scores = prefixes
    more_rows, more_weight, more_total = 0, 0.0, 0.0
    for with_missing in range(1 + (search.missing_rows > 0)):
        start, stop = 0, n_prefixes - (rows[n_prefixes - 1] + more_rows == search.n_rows)
        if search.min_rows > 1 or search.min_weight > 0.0:
            while start < stop and not is_allowed(
                search, rows[start] + more_rows, weights[start] + more_weight
            ):
                start += 1
            while start < stop and not is_allowed(
                search,
                search.n_rows - rows[stop - 1] - more_rows,
                search.weight - weights[stop - 1] - more_weight,
            ):
                stop -= 1
        sums = (more_weight, more_total, search.weight, search.total, search.l2)
        top, top_at, at = -1.0, start, start
        while at < stop:
            found = four_squares(
                ahead(scores, at), ahead(weights, at), ahead(totals, at), sums, stop - at
            )
            top_at = select(found > top, at, top_at)
            top = select(found > top, found, top)
            at += 4
        if top >= search.score:
            for at in range(top_at, stop):
                if scores[at] == top and offer(
                    search, top, top, weights[at] + more_weight, bins[at], with_missing
                ):
                    search.left_total = totals[at] + more_total
                    if at + 1 < n_prefixes:
                        search.next_cut = bins[at + 1]
        more_rows, more_weight = search.missing_rows, search.missing_weight
        more_total = search.missing_total


@inline
def _x_log_x(x: float) -> float:
    return x * log(x)


@inline
def channel_squares(search: Record, left: Pointer, totals: Pointer, weight: float) -> float:
    right_weight, squares = search.weight - weight, 0.0
    for channel in range(search.n_channels):
        difference = left[channel] * right_weight - (totals[channel] - left[channel]) * weight
        squares += difference * difference
    return squares / (weight * right_weight)


@routine
def class_score(search: Record, left: Pointer, totals: Pointer, weight: float) -> float:
    """The score under ENTROPY or ERRORS."""
    if search.criterion == ENTROPY:
        within = 0.0
        for channel in range(search.n_channels):
            within += _x_log_x(left[channel]) + _x_log_x(totals[channel] - left[channel])
        return within - (_x_log_x(weight) + _x_log_x(search.weight - weight))
    most_left = most_right = 0.0
    for channel in range(search.n_channels):
        right = totals[channel] - left[channel]
        most_left = select(left[channel] > most_left, left[channel], most_left)
        most_right = select(right > most_right, right, most_right)
    return most_left + most_right


@inline
def offer_channels(
    search: Record,
    left: Pointer,
    totals: Pointer,
    n_rows: int,
    weight: float,
    cut: int,
    with_missing: int,
) -> bool:
    """Offer one cut, where there are several channels. Returns whether it was taken."""
    if is_allowed(search, n_rows, weight) & is_allowed(
        search, search.n_rows - n_rows, search.weight - weight
    ):
        if search.criterion != SQUARES:
            score = class_score(search, left, totals, weight)
        else:
            score = channel_squares(search, left, totals, weight)
        if score >= search.score:
            tie_score = score
            if search.criterion == ERRORS:
                tie_score = channel_squares(search, left, totals, weight)
            return offer(search, score, tie_score, weight, cut, with_missing)
    return False


@inline
def has_newton_gain(search: Record) -> bool:
    share = search.l2 / (search.weight + search.l2) + GAIN_FLOOR
    return search.score > (search.total * search.total) * share


@routine
def class_gain(search: Record, totals: Pointer) -> float:
    """The gain of the best split under ENTROPY or ERRORS."""
    within = most = 0.0
    for channel in range(search.n_channels):
        within += _x_log_x(totals[channel])
        most = select(totals[channel] > most, totals[channel], most)
    if search.criterion == ENTROPY:
        return search.score + (_x_log_x(search.weight) - within)
    return search.score - most
