"""Searches a small node exactly, with a feature in each of four vector lanes.

Most nodes of a deep tree are tiny, and there a sort or a histogram is mostly overhead and
mispredicted branches. So each row's code is tried as a cut against every other row. That takes more
arithmetic, but no branch depends on the data.
"""

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import SMALL_NODE
from gputrees.engines.cpu.buckets import PAIRS
from gputrees.engines.cpu.gains import gain_of, offer, pair_gains, rank_of, squared_gap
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
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.vectors import Quad, load, quad, store, where

# `Scratch.lanes` holds each row's four codes, then the sums of each cut and channel.
_SUMS = 4 * SMALL_NODE
LANE_FLOATS = _SUMS * (SMALL_NODE + 2)


@inline
def fill_lane(codes: Pointer, size: int, lanes: Pointer, lane: int) -> tuple[bool, bool]:
    """Put a feature's codes in a lane. Return whether they differ, and whether any is missing."""
    keep_loops_plain()
    differences, highest = np.int32(0), codes[0]
    first = highest
    for i in range(size):
        code = codes[i]
        lanes[4 * i + lane] = code
        differences = np.int32(differences | (code ^ first))
        highest = select(code > highest, code, highest)
    return differences != 0, highest == MISSING_CODE


@inline
def _sum_classes(search: Record, rows: Rows, lanes: Pointer) -> None:
    keep_loops_plain()
    length = 4 * rows.size
    for at in range(0, length * search.n_channels, 4):
        store(lanes, _SUMS + at, quad(0.0))
    for row in range(rows.size):
        code, weight = load(lanes, 4 * row), quad(rows.amounts[2 * row])
        sums = ahead(lanes, _SUMS + length * np.int64(rows.amounts[2 * row + 1]))
        for at in range(0, length, 4):
            store(sums, at, load(sums, at) + where(code > load(lanes, at), quad(0.0), weight))


@inline
def _gain_of_classes(
    search: Record, sums: Pointer, length: int, totals: Pointer
) -> tuple[Quad, Quad]:
    """Return the left weight and the gain of one cut in each lane."""
    keep_loops_plain()
    left_weight = squares = quad(0.0)
    for channel in range(search.n_channels):
        left_weight = left_weight + load(sums, channel * length)
    right_weight = quad(search.weight) - left_weight
    for channel in range(search.n_channels):
        left, total = load(sums, channel * length), quad(totals[channel])
        squares = squares + squared_gap(left, total, left_weight, right_weight)
    return left_weight, gain_of(squares, left_weight, right_weight)


@inline
def _sum_pairs(rows: Rows, lanes: Pointer) -> None:
    """Sum the weight and the total to the right of each cut, for two cuts at a time."""
    keep_loops_plain()
    for at in range(0, 4 * rows.size, 8):
        cut, other_cut = load(lanes, at), load(lanes, at + 4)
        weight = total = other_weight = other_total = zero = quad(0.0)
        for row in range(rows.size):
            code = load(lanes, 4 * row)
            own_weight, own_total = quad(rows.amounts[2 * row]), quad(rows.amounts[2 * row + 1])
            weight = weight + where(code > cut, own_weight, zero)
            total = total + where(code > cut, own_total, zero)
            other_weight = other_weight + where(code > other_cut, own_weight, zero)
            other_total = other_total + where(code > other_cut, own_total, zero)
        sums = ahead(lanes, _SUMS + 2 * at)
        store(sums, 0, weight)
        store(sums, 4, total)
        store(sums, 8, other_weight)
        store(sums, 12, other_total)


@routine
def search_lanes(
    search: Record,
    rows: Rows,
    lanes: Pointer,
    totals: Pointer,
    features: Pointer,
    positions: Pointer,
    n_lanes: int,
) -> None:
    """Offer the best cut of the features in the lanes.

    This serves only SQUARES with no missing value, monotone constraint or limit on leaves.
    """
    compile_apart()
    keep_loops_plain()
    if search.kind == PAIRS:
        _sum_pairs(rows, lanes)
    else:
        _sum_classes(search, rows, lanes)
    top, top_balance, top_cut, top_weight = quad(-1.0), quad(0.0), quad(0.0), quad(0.0)
    for at in range(0, 4 * rows.size, 4):
        cut = load(lanes, at)
        if search.kind == PAIRS:
            weight = quad(search.weight) - load(lanes, _SUMS + 2 * at)
            gain = pair_gains(search, quad(search.total) - load(lanes, _SUMS + 2 * at + 4), weight)
        else:
            weight, gain = _gain_of_classes(search, ahead(lanes, _SUMS + at), 4 * rows.size, totals)
        other = quad(search.weight) - weight
        balance = where(weight > other, other, weight)
        wins_tie = (balance > top_balance) | ((balance == top_balance) & (top_cut > cut))
        wins = ((gain > top) | ((gain == top) & wins_tie)) & (other > quad(0.0))
        top, top_balance = where(wins, gain, top), where(wins, balance, top_balance)
        top_cut, top_weight = where(wins, cut, top_cut), where(wins, weight, top_weight)
    found = ahead(lanes, _SUMS)
    store(found, 0, top)
    store(found, 4, top_balance)
    store(found, 8, top_cut)
    store(found, 12, top_weight)
    best = 0
    for lane in range(1, n_lanes):
        is_earlier = (found[4 + lane] == found[4 + best]) & (positions[lane] < positions[best])
        wins_tie = (found[lane] == found[best]) & ((found[4 + lane] > found[4 + best]) | is_earlier)
        best = select((found[lane] > found[best]) | wins_tie, lane, best)
    search.rank, search.missing_rows = rank_of(positions[best]), 0
    gain, cut_code = found[best], found[8 + best]
    if gain >= search.gain and offer(search, gain, gain, found[12 + best], 0, 0):
        total = 0.0
        for row in range(rows.size):
            total += rows.amounts[2 * row + 1] * (lanes[4 * row + best] <= cut_code)
        search.feature, search.by_bin = features[best], 0
        search.cut, search.left_total = np.int64(cut_code), total
