"""Computes the gains of cuts where there are several channels: classes, or several targets.

The sums of one bucket or cut take `search.width` floats, which is a multiple of four.
"""

import numpy as np

from gputrees.engines.contract import ENTROPY, ERRORS, POISSON, SQUARES
from gputrees.engines.cpu.gains import (
    Prefixes,
    allowed_prefixes,
    gain_of,
    is_in_order,
    offer,
    poisson_term,
    squared_gap,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import log
from gputrees.engines.cpu.vectors import lane_sum, load, quad, store

# Squares added lane by lane differ from those added in order by far less than this share.
_SLACK = 2.0**-32


@inline
def _x_log_x(x: float) -> float:
    return x * log(x)


@inline
def _squares(search: Record, left: Pointer, totals: Pointer, weight: float) -> float:
    keep_loops_plain()
    right_weight, squares = search.weight - weight, 0.0
    for channel in range(search.n_channels):
        squares += squared_gap(left[channel], totals[channel], weight, right_weight)
    return gain_of(squares, weight, right_weight)


@inline
def _rough_squares(search: Record, left: Pointer, totals: Pointer, weight: float) -> float:
    """Compute `_squares` for four channels at a time, which may change its last bits."""
    keep_loops_plain()
    right_weight, squares = search.weight - weight, quad(0.0)
    for at in range(0, search.width, 4):
        gaps = squared_gap(load(left, at), load(totals, at), quad(weight), quad(right_weight))
        squares = squares + gaps
    return gain_of(lane_sum(squares), weight, right_weight)


@routine
def _other_gain(search: Record, left: Pointer, totals: Pointer, weight: float) -> float:
    """Compute the gain of one cut under ENTROPY, POISSON or ERRORS."""
    compile_apart()
    keep_loops_plain()
    if search.criterion == ENTROPY:
        within = 0.0
        for channel in range(search.n_channels):
            within += _x_log_x(left[channel]) + _x_log_x(totals[channel] - left[channel])
        return within - (_x_log_x(weight) + _x_log_x(search.weight - weight))
    if search.criterion == POISSON:
        gain = 0.0
        for channel in range(search.n_channels):
            right = poisson_term(totals[channel] - left[channel], search.weight - weight)
            gain += poisson_term(left[channel], weight) + right
        return gain
    most_left = most_right = 0.0
    for channel in range(search.n_channels):
        right = totals[channel] - left[channel]
        most_left = select(left[channel] > most_left, left[channel], most_left)
        most_right = select(right > most_right, right, most_right)
    return most_left + most_right


@routine
def _refuse_disorder(
    search: Record, prefixes: Prefixes, start: int, stop: int, more_weight: float, totals: Pointer
) -> float:
    """Give -inf to the cuts that break a monotone constraint, and return the highest gain."""
    compile_apart()
    keep_loops_plain()
    top, last = -np.inf, search.n_channels - 1
    for at in range(start, stop):
        left, weight = prefixes.totals[at * search.width + last], prefixes.weights[at]
        is_exempt = weight + search.missing_weight == search.weight
        if not (is_exempt or is_in_order(search, left, totals[last], weight + more_weight)):
            prefixes.gains[at] = -np.inf
        top = select(prefixes.gains[at] > top, prefixes.gains[at], top)
    return top


@inline
def offer_channel_prefixes(
    search: Record, prefixes: Prefixes, n_prefixes: int, totals: Pointer, missing: Pointer
) -> None:
    """Offer the best cut of a feature.

    A quick pass gives every cut a rough gain. Only those near the top then get their exact one.
    """
    keep_loops_plain()
    bins, _, weights, lefts, gains = prefixes
    more_rows, more_weight, width = 0, 0.0, search.width
    for with_missing in range(1 + (search.missing_rows > 0)):
        start, stop = allowed_prefixes(search, prefixes, n_prefixes, more_rows, more_weight)
        top = -np.inf
        for at in range(start, stop):
            left, weight = ahead(lefts, at * width), weights[at] + more_weight
            if with_missing:
                for channel in range(0, width, 4):
                    store(left, channel, load(left, channel) + load(missing, channel))
            if search.criterion == SQUARES:
                gains[at] = _rough_squares(search, left, totals, weight)
            else:
                gains[at] = _other_gain(search, left, totals, weight)
            top = select(gains[at] > top, gains[at], top)
        if search.sign:
            top = _refuse_disorder(search, prefixes, start, stop, more_weight, totals)
        slack = select(search.criterion == SQUARES, top * _SLACK, 0.0)
        if top + slack >= search.gain and top > -np.inf:
            for at in range(start, stop):
                if gains[at] >= top - slack:
                    weight = weights[at] + more_weight
                    squares = _squares(search, ahead(lefts, at * width), totals, weight)
                    gain = select(search.criterion == SQUARES, squares, top)
                    tie_gain = select(search.criterion == ERRORS, squares, gain)
                    if (
                        gain >= search.gain
                        and offer(search, gain, tie_gain, weight, bins[at], with_missing)
                        and at + 1 < n_prefixes
                    ):
                        search.next_cut = bins[at + 1]
        more_rows, more_weight = search.missing_rows, search.missing_weight


@routine
def decrease_of_best(search: Record, totals: Pointer) -> float:
    """Compute `array.gains.decrease` for the best split that the search has found."""
    compile_apart()
    keep_loops_plain()
    if search.criterion == SQUARES:
        return search.gain / search.weight
    within = most = 0.0
    if search.criterion == POISSON:
        for channel in range(search.n_channels):
            total = select(search.n_channels == 1, search.total, totals[channel])
            within += poisson_term(total, search.weight)
        return search.gain - within
    for channel in range(search.n_channels):
        within += _x_log_x(totals[channel])
        most = select(totals[channel] > most, totals[channel], most)
    if search.criterion == ENTROPY:
        return search.gain + (_x_log_x(search.weight) - within)
    return search.gain - most
