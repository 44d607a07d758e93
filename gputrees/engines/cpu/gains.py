"""Computes the gains of one feature's cuts in one node, and keeps the best split so far.

A cut is *offered* to the node's search, which keeps it if it beats the best so far.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import (
    GAIN_FLOOR,
    L1,
    L2,
    MIN_DECREASE,
    MIN_WEIGHT,
    N_LIMITS,
    POISSON,
    SEED,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import log
from gputrees.engines.cpu.vectors import Quad, lane_max, lane_numbers, load, quad, store, where

# The state of one node's search. It starts with the node's sums, limits and order of features.
NODE_SEARCH = np.dtype(
    [
        *((name, "f8") for name in ("weight", "total", "l2", "min_weight", "min_decrease")),
        *(
            (name, "i8")
            for name in ("n_rows", "min_rows", "criterion", "kind", "n_channels", "width")
        ),
        *((name, "i8") for name in ("seed", "order_start", "order_shift")),
        # In a forest: the node's START, and whether its rows are known to be in the cache.
        *((name, "i8") for name in ("start", "is_cached")),
        # The feature being searched. If it has over 255 values, "passed" sums its earlier scans.
        *((name, "f8") for name in ("missing_weight", "missing_total")),
        *((name, "f8") for name in ("passed_weight", "passed_total")),
        *((name, "i8") for name in ("missing_rows", "passed_rows", "rank")),
        # The best split so far. Of equal ones, that of the lowest rank wins: see `rank_of`.
        *((name, "f8") for name in ("gain", "tie_gain", "balance", "left_weight", "left_total")),
        *((name, "i8") for name in ("best_rank", "feature", "by_bin", "cut", "next_cut")),
        *((name, "i8") for name in ("missing_left", "threshold")),
        # Options. They revise the gains in a second pass, which costs nothing where none is on.
        ("l1", "f8"),
        ("has_own_gain", "i8"),  # set under L1 or POISSON
        ("sign", "i8"),  # the monotone constraint of the feature being searched
    ],
    align=True,
)
PREFIX_LENGTH = 264  # every bin, and the vector lanes past the last


class Prefixes(NamedTuple):
    """The running sums of a histogram: for each bin that holds weight, those up to and with it."""

    bins: Any
    rows: Any
    weights: Any
    totals: Any
    gains: Any


@inline
def prefixes_in(floats: np.ndarray, integers: np.ndarray) -> Prefixes:
    """Lay out `Prefixes` in two arrays whose rows are PREFIX_LENGTH long.

    `integers` has two rows. `floats` has two, and one more for each float of a bucket.
    """
    first, whole = pointer(floats), pointer(integers)
    second, third = ahead(first, PREFIX_LENGTH), ahead(first, 2 * PREFIX_LENGTH)
    return Prefixes(whole, ahead(whole, PREFIX_LENGTH), first, third, second)


@inline
def rank_of(position: int) -> int:
    """Return the rank of the first cut of the feature at this position in the node's order.

    Ranks break ties, and the lowest wins. Each later bin adds 2, and sending missing values left 1.
    """
    return position << 34


@inline
def squared_gap(left: Any, total: Any, left_weight: Any, right_weight: Any) -> Any:
    """Compute one channel's term of `array.gains.squares`, for floats or for quads alike."""
    gap = left * right_weight - (total - left) * left_weight
    return gap * gap


@inline
def gain_of(squared_gaps: Any, left_weight: Any, right_weight: Any) -> Any:
    return squared_gaps / (left_weight * right_weight)


@inline
def pair_gains(search: Record, left: Quad, left_weight: Quad) -> Quad:
    """Compute the gains of four cuts at once, where there is one channel."""
    l2 = quad(search.l2)
    left_weight, right_weight = left_weight + l2, (quad(search.weight) - left_weight) + l2
    gaps = squared_gap(left, quad(search.total), left_weight, right_weight)
    return gain_of(gaps, left_weight, right_weight)


@inline
def poisson_term(total: float, weight: float) -> float:
    """Compute one side's part of a POISSON gain, which is -inf unless its total is positive."""
    return select(total > 0.0, total * log(total / weight), -np.inf)


@inline
def _shrunk(total: float, l1: float) -> float:
    return total - select(total < -l1, -l1, select(total > l1, l1, total))


@inline
def _gap(search: Record, left: float, total: float, weight: float) -> float:
    """Compute `array.gains.gaps` for a cut whose left side has this sum and weight."""
    l1, l2 = search.l1, search.l2
    of_left = _shrunk(left, l1) * ((search.weight - weight) + l2)
    return of_left - _shrunk(total - left, l1) * (weight + l2)


@inline
def is_in_order(search: Record, left: float, total: float, weight: float) -> bool:
    """Whether a cut keeps the monotone constraint of the feature that is being searched."""
    return _gap(search, left, total, weight) * search.sign <= 0.0


@inline
def gain_with_l1(search: Record, left: float, weight: float) -> float:
    l1, l2, gap = search.l1, search.l2, _gap(search, left, search.total, weight)
    gain = gain_of(gap * gap, weight + l2, (search.weight - weight) + l2)
    apart = _shrunk(left, l1) + _shrunk(search.total - left, l1)
    together = _shrunk(search.total, l1)
    gain += (apart - together) * (apart + together)
    return select(gain > 0.0, gain, 0.0)


@routine
def _revise_gains(
    search: Record, prefixes: Prefixes, start: int, stop: int, more_weight: float, more_total: float
) -> float:
    """Apply POISSON, L1 and monotone constraints to these cuts. Return the top gain, or -inf."""
    compile_apart()
    top = -np.inf
    for at in range(start, stop):
        left, weight = prefixes.totals[at] + more_total, prefixes.weights[at] + more_weight
        gain = prefixes.gains[at]
        if search.criterion == POISSON:
            right = poisson_term(search.total - left, search.weight - weight)
            gain = poisson_term(left, weight) + right
        elif search.has_own_gain:
            gain = gain_with_l1(search, left, weight)
        is_exempt = prefixes.weights[at] + search.missing_weight == search.weight
        gain = select(is_exempt | is_in_order(search, left, search.total, weight), gain, -np.inf)
        prefixes.gains[at], top = gain, select(gain > top, gain, top)
    return top


@inline
def open_node(search: Record, node: Pointer, limits: Pointer, orders: np.ndarray) -> None:
    """Start the search of a node: load its sums, its tree's limits and its order of features."""
    search.weight, search.total = node[WEIGHT], node[TOTAL]
    limits = ahead(limits, N_LIMITS * node[TREE])
    search.l2, search.min_weight, search.min_decrease = (
        limits[L2],
        limits[MIN_WEIGHT],
        limits[MIN_DECREASE],
    )
    search.l1, search.has_own_gain = limits[L1], (limits[L1] > 0.0) | (search.criterion == POISSON)
    n_orders, n_features = orders.shape
    search.order_start = np.int64(np.uint32(node[SEED]) % np.uint32(n_orders)) * n_features
    search.order_shift = np.uint32(node[SEED] >> 32) % np.uint32(n_features)
    search.seed, search.gain, search.best_rank = node[SEED], -np.inf, -1


@inline
def feature_at(search: Record, orders: Pointer, n_features: int, position: int) -> np.int64:
    at = search.order_shift + position
    return np.int64(orders[search.order_start + select(at < n_features, at, at - n_features)])


@inline
def offer(
    search: Record, gain: float, tie_gain: float, weight: float, cut: int, with_missing: int
) -> bool:
    """Keep a cut as the best unless it loses a tie, and return whether it was kept.

    The caller has checked that its gain is at least that of the best so far.
    """
    balance = select(weight + weight < search.weight, weight, search.weight - weight)
    rank = search.rank + 2 * cut + with_missing
    if gain == search.gain:
        if tie_gain != search.tie_gain:
            if tie_gain < search.tie_gain:
                return False
        elif balance < search.balance or (balance == search.balance and rank > search.best_rank):
            return False
    search.gain, search.tie_gain, search.balance = gain, tie_gain, balance
    search.best_rank, search.left_weight = rank, weight
    search.cut, search.next_cut = cut, MISSING_CODE
    is_heavier = np.int64(weight + weight > search.weight)
    search.missing_left = select(search.missing_rows > 0, with_missing, is_heavier)
    return True


@inline
def is_allowed(search: Record, n_rows: int, weight: float) -> bool:
    """Whether one side of a split, with these rows and this weight, is large enough for a leaf."""
    return (n_rows >= search.min_rows) & (weight >= search.min_weight)


@inline
def allowed_prefixes(
    search: Record, prefixes: Prefixes, n_prefixes: int, more_rows: int, more_weight: float
) -> tuple[int, int]:
    """Return the range of prefixes that leave both sides large enough.

    `more_rows` and `more_weight` are those of the missing values if they go left, and otherwise 0.
    """
    rows, weights = prefixes.rows, prefixes.weights
    start, stop = 0, n_prefixes - (weights[n_prefixes - 1] + more_weight == search.weight)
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
    return start, stop


@inline
def offer_prefixes(search: Record, prefixes: Prefixes, n_prefixes: int) -> None:
    """Offer the best cut of a feature, where there is one channel."""
    keep_loops_plain()
    bins, _, weights, totals, gains = prefixes
    more_rows, more_weight, more_total = 0, 0.0, 0.0
    for with_missing in range(1 + (search.missing_rows > 0)):
        start, stop = allowed_prefixes(search, prefixes, n_prefixes, more_rows, more_weight)
        tops, n_left = quad(-1.0), quad(stop - start) - lane_numbers()
        for at in range(start, stop, 4):
            left = load(totals, at) + quad(more_total)
            found = pair_gains(search, left, load(weights, at) + quad(more_weight))
            store(gains, at, found)
            tops, n_left = (
                where((found > tops) & (n_left > quad(0.0)), found, tops),
                n_left - quad(4.0),
            )
        top = lane_max(tops)
        if search.has_own_gain | search.sign:
            top = _revise_gains(search, prefixes, start, stop, more_weight, more_total)
            stop = select(top > -np.inf, stop, start)
        if top >= search.gain:
            for at in range(start, stop):
                if gains[at] == top and offer(
                    search, top, top, weights[at] + more_weight, bins[at], with_missing
                ):
                    search.left_total = totals[at] + more_total
                    if at + 1 < n_prefixes:
                        search.next_cut = bins[at + 1]
        more_rows, more_weight = search.missing_rows, search.missing_weight
        more_total = search.missing_total


@inline
def has_newton_gain(search: Record) -> bool:
    """Whether the best split of a boosting node passes `array.gains.is_worthwhile`."""
    share = search.l2 / (search.weight + search.l2) + GAIN_FLOOR
    least = search.min_decrease * (search.weight + 2.0 * search.l2)
    total = _shrunk(search.total, search.l1)
    return search.gain > (total * total) * share + least


@inline
def newton_decrease(search: Record) -> float:
    """Compute `decreases.newton_gains` for the best split of a boosting node."""
    total = _shrunk(search.total, search.l1)
    unsplit = (total * total) * (search.l2 / (search.weight + search.l2))
    return (search.gain - unsplit) / (search.weight + 2.0 * search.l2)
