"""Finds the best split in a boosting node's histogram.

In most nodes a feature has few cuts, and the end of each short loop is a mispredicted branch. So
the cuts of many features are listed first, and their gains are computed together.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import HAS_MISSING, LEVEL_START, MISSING_BIN, N_COLUMN_FIELDS
from gputrees.engines.cpu.gains import (
    feature_at,
    gain_with_l1,
    is_in_order,
    offer,
    pair_gains,
    rank_of,
)
from gputrees.engines.cpu.histograms import Bucket, Sums
from gputrees.engines.cpu.layout import TOTAL_BUCKET
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    aligned_zeros,
    compile_apart,
    highest_bit,
    inline,
    keep_loops_plain,
    lowest_bit,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.vectors import (
    add_to_bucket,
    any_lane,
    lane_max,
    load,
    marked_mask,
    quad,
    read_bucket,
    store,
    weighted_mask,
    where,
)

_ENOUGH_CUTS = 256
_MOST_CUTS = _ENOUGH_CUTS + 2 * 256 + 8
# The left sums and the gain of cut i lie in `CutList.floats`, at i plus these offsets.
_WEIGHT, _TOTAL, _ROWS, _GAIN = (field * _MOST_CUTS for field in range(4))
# A cut's name is `position << 10 | side << 8 | bin`, for its feature's position in the node's
# order, the side that missing values take, and the last bin on its left.
_MISSING_RIGHT, _MISSING_LEFT = 2, 3  # The side is 0 if the node has no missing values.


class CutList(NamedTuple):
    names: Any
    floats: Any
    folded: Any  # a category's buckets, once its levels are gathered into bins
    positions: Any  # the position of each feature in the node's order


def make_cut_list(n_features: int, empty: Bucket) -> CutList:
    floats, folded = aligned_zeros(4 * _MOST_CUTS), aligned_zeros(256 * len(empty))
    return CutList(np.zeros(_MOST_CUTS, np.int64), floats, folded, np.empty(n_features, np.int64))


@inline
def _sums_in(bucket: Pointer, empty: Bucket) -> Sums:
    return bucket[0], bucket[1], bucket[2] if len(empty) > 2 else 0.0


@inline
def _plus(a: Sums, b: Sums) -> Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def _minus(a: Sums, b: Sums) -> Sums:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def _list_cut(cuts: CutList, at: int, name: int, left: Sums, empty: Bucket) -> None:
    own = ahead(pointer(cuts.floats), at)
    pointer(cuts.names)[at], own[_WEIGHT], own[_TOTAL] = name, left[0], left[1]
    if len(empty) > 2:
        own[_ROWS] = left[2]


@inline
def _filled(
    bins: Pointer, marks: Pointer, is_marked: bool, first: int, stop: int, empty: Bucket
) -> int:
    """Return a bit for each of up to 64 bins from `first` on, set if the bin holds weight."""
    keep_loops_plain()
    n_bins, mask = select(stop - first < 64, stop - first, 64), 0
    if is_marked:
        mask = marked_mask(ahead(marks, first))
    else:
        for at in range(0, n_bins, 8):
            mask |= weighted_mask(ahead(bins, (first + at) * len(empty)), empty) << at
    return mask & select(n_bins < 64, (1 << (n_bins & 63)) - 1, -1)


@inline
def _fold_levels(
    levels: Pointer, n_levels: int, places: Pointer, bins: Pointer, empty: Bucket
) -> int:
    """Add the buckets of a category's levels to the bins of their places. Count those bins."""
    keep_loops_plain()
    width, n_bins = len(empty), select(n_levels < MISSING_BIN, n_levels, MISSING_BIN)
    for at in range(n_bins * width):
        bins[at] = 0.0
    for level in range(n_levels):
        added = read_bucket(ahead(levels, level * width), empty)
        add_to_bucket(ahead(bins, (places[level] >> 8) * width), added)
    return n_bins


@inline
def _list_feature(
    cuts: CutList,
    n_cuts: int,
    name: int,
    histogram: tuple[Pointer, Pointer, bool],
    n_bins: int,
    common: int,
    present: Sums,
    empty: Bucket,
) -> tuple[int, Sums]:
    """List a cut after each filled bin. Return the list's length, and the sums below `common`.

    Rows leave out the `common` bin, so the cuts from there on are found backward from `present`.
    """
    keep_loops_plain()
    (bins, marks, is_marked), width, below = histogram, len(empty), (0.0, 0.0, 0.0)
    for first in range(0, common, 64):
        mask = _filled(bins, marks, is_marked, first, common, empty)
        while mask:
            bucket = first + lowest_bit(mask)
            mask &= mask - 1
            below = _plus(below, _sums_in(ahead(bins, bucket * width), empty))
            _list_cut(cuts, n_cuts, name + bucket, below, empty)
            n_cuts += 1
    left, stop = present, n_bins
    while stop > common + 1:
        first = select(stop - 64 > common, stop - 64, common + 1)
        mask, stop = _filled(bins, marks, is_marked, first, stop, empty), first
        while mask:
            bit = highest_bit(mask)
            mask ^= 1 << bit
            _list_cut(cuts, n_cuts, name + first + bit, left, empty)
            left = _minus(left, _sums_in(ahead(bins, (first + bit) * width), empty))
            n_cuts += 1
    _list_cut(cuts, n_cuts, name + common, left, empty)
    return n_cuts + ((common < n_bins) & (left[0] > below[0])), below


@inline
def _next_bin(names: Pointer, n_cuts: int, at: int) -> int:
    """Return the first filled bin on the right of cut `at`, or MISSING_CODE if there is none."""
    keep_loops_plain()
    found, other = MISSING_CODE, at
    while other > 0 and names[other - 1] >> 8 == names[at] >> 8:
        other -= 1
    while other < n_cuts and names[other] >> 8 == names[at] >> 8:
        is_nearer = (names[other] > names[at]) & (names[other] & 255 < found)
        found, other = select(is_nearer, names[other] & 255, found), other + 1
    return found


@routine
def _refuse_disorder(search: Record, cuts: CutList, start: int, stop: int, missing: float) -> None:
    """Rule out the cuts that break a monotone constraint, by setting their left weight to 0.

    `missing` is the weight of the feature's missing values.
    """
    compile_apart()
    names, floats = pointer(cuts.names), pointer(cuts.floats)
    for at in range(start, stop):
        weight = floats[_WEIGHT + at]
        is_exempt = (names[at] >> 8 & 3 == _MISSING_RIGHT) & (weight + missing == search.weight)
        is_allowed = is_exempt | is_in_order(search, floats[_TOTAL + at], search.total, weight)
        floats[_WEIGHT + at] = select(is_allowed, weight, 0.0)


@routine
def _apply_l1(search: Record, floats: Pointer, n_cuts: int) -> float:
    """Compute the gains of the allowed cuts again with L1, and return the highest."""
    compile_apart()
    top = -np.inf
    for at in range(n_cuts):
        gain = gain_with_l1(search, floats[_TOTAL + at], floats[_WEIGHT + at])
        gain = floats[_GAIN + at] = select(floats[_GAIN + at] > -np.inf, gain, -np.inf)
        top = select(gain > top, gain, top)
    return top


@routine
def _offer_cuts(search: Record, cuts: CutList, n_cuts: int, empty: Bucket) -> None:
    """Compute the gains of the listed cuts, and offer those that have the highest."""
    compile_apart()
    keep_loops_plain()
    names, floats = pointer(cuts.names), pointer(cuts.floats)
    store(floats, _WEIGHT + n_cuts, quad(0.0))
    # A side that holds a row weighs at least 1.
    least_weight = quad(select(search.min_weight > 1.0, search.min_weight, 1.0))
    weight, n_rows, min_rows = quad(search.weight), quad(search.n_rows), quad(search.min_rows)
    tops = quad(-np.inf)
    for at in range(0, n_cuts, 4):
        left_weight = load(floats, _WEIGHT + at)
        is_allowed = (left_weight >= least_weight) & (weight - left_weight >= least_weight)
        if len(empty) > 2:
            left_rows = load(floats, _ROWS + at)
            is_allowed = is_allowed & (left_rows >= min_rows) & (n_rows - left_rows >= min_rows)
        gains = pair_gains(search, load(floats, _TOTAL + at), left_weight)
        gains = where(is_allowed, gains, quad(-np.inf))
        store(floats, _GAIN + at, gains)
        tops = where(gains > tops, gains, tops)
    top, best = _apply_l1(search, floats, n_cuts) if search.has_own_gain else lane_max(tops), -1
    if top < search.gain or top == -np.inf:
        return
    for first in range(0, n_cuts, 4):
        if any_lane(load(floats, _GAIN + first) == quad(top)):
            for at in range(first, first + 4):
                if floats[_GAIN + at] == top:
                    name = names[at]
                    search.rank, search.missing_rows = rank_of(name >> 10), name >> 9 & 1
                    if offer(search, top, top, floats[_WEIGHT + at], name & 255, name >> 8 & 1):
                        best = at
    if best >= 0:
        search.left_total, search.next_cut = floats[_TOTAL + best], _next_bin(names, n_cuts, best)


@routine
def search_histogram(
    search: Record,
    histogram: tuple[Pointer, Pointer, bool],
    starts: Pointer,
    common: Pointer,
    columns: Pointer,
    signs: Pointer,
    places: Pointer,
    orders: Pointer,
    n_features: int,
    max_features: int,
    cuts: CutList,
    empty: Bucket,
) -> None:
    """Search a node's features, a group at a time, and leave its best split in `search`.

    `histogram` holds the buckets, their marks, and whether the marks are in use.
    """
    compile_apart()
    keep_loops_plain()
    (buckets, marks, is_marked), width, group_stop, n_cuts = histogram, len(empty), max_features, 0
    names, floats = pointer(cuts.names), pointer(cuts.floats)
    whole = _sums_in(ahead(buckets, TOTAL_BUCKET * width), empty)
    search.n_rows = np.int64(whole[2])
    # If all features are searched, that is done in the order in which they lie in memory.
    positions, is_all = (
        pointer(cuts.positions),
        min(max_features, n_features) == len(cuts.positions),
    )
    for position in range(n_features * is_all):
        positions[feature_at(search, orders, n_features, position)] = position
    for turn in range(n_features):
        feature = turn if is_all else feature_at(search, orders, n_features, turn)
        position = positions[turn] if is_all else turn
        start, n_bins = starts[feature], starts[feature + 1] - starts[feature] - 1
        own = ahead(buckets, start * width), ahead(marks, start), is_marked
        missing, left_out = (0.0, 0.0, 0.0), common[feature] - start
        column = ahead(columns, feature * N_COLUMN_FIELDS)
        is_missing_left_out = left_out == n_bins
        if column[HAS_MISSING]:
            missing = _sums_in(ahead(own[0], n_bins * width), empty)
        if column[LEVEL_START] >= 0:
            own_places, folded = ahead(places, column[LEVEL_START]), pointer(cuts.folded)
            n_bins = _fold_levels(own[0], n_bins, own_places, folded, empty)
            own = folded, marks, False
        first, left_out = n_cuts, select(left_out < 0, n_bins, left_out)
        n_cuts, below = _list_feature(
            cuts, first, position << 10, own, n_bins, left_out, _minus(whole, missing), empty
        )
        if is_missing_left_out:
            missing = _minus(whole, below)
        if missing[0] > 0.0:
            for at in range(first, n_cuts):
                left = floats[_WEIGHT + at], floats[_TOTAL + at], floats[_ROWS + at]
                name = names[at] + (_MISSING_LEFT << 8)
                _list_cut(cuts, n_cuts + at - first, name, _plus(left, missing), empty)
                names[at] += _MISSING_RIGHT << 8
            n_cuts += n_cuts - first
        if signs[feature]:
            search.sign = signs[feature]
            _refuse_disorder(search, cuts, first, n_cuts, missing[0])
        is_group_done = turn + 1 == group_stop or turn + 1 == n_features
        if n_cuts >= _ENOUGH_CUTS or is_group_done:
            _offer_cuts(search, cuts, n_cuts, empty)
            n_cuts = 0
        if is_group_done:
            if search.best_rank >= 0:
                search.feature = feature_at(
                    search, orders, n_features, search.best_rank // rank_of(1)
                )
                return
            group_stop += max_features
