"""Fills and scans a boosting node's histogram of all features. See `layout` for its buckets.

`empty` is a tuple of zeros as wide as a bucket, and kernels are compiled for that width: a weight
and a total, or those, a count of rows and one unused, where `min_rows_leaf` needs the count.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import LEVEL_START, MISSING_BIN, N_COLUMN_FIELDS
from gputrees.engines.cpu.gains import Prefixes, feature_at, offer_prefixes, rank_of
from gputrees.engines.cpu.layout import TOTAL_BUCKET, Layout
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    inline,
    lowest_bit,
    pointer,
    prefetch,
    routine,
    select,
)
from gputrees.engines.cpu.vectors import add_to_bucket, weighted_mask

Bucket = tuple[float, ...]
FOLDED_BUCKETS = 256 + 64
_LOOKAHEAD = 16  # rows


def _bucket(weight: float, total: float, n_rows: float, empty: Bucket) -> Bucket:
    raise NotImplementedError("only for compiled code")


@overload(_bucket, inline="always", strict=False)
def _bucket_of_width(weight: Any, total: Any, n_rows: Any, empty: Any) -> Any:
    if len(empty) == 2:
        return lambda weight, total, n_rows, empty: (weight, total)
    return lambda weight, total, n_rows, empty: (weight, total, n_rows, 0.0)


@routine
def fill(
    buckets: Pointer,
    n_buckets: int,
    draws: Pointer,
    size: int,
    sums: Pointer,
    layout: Layout,
    empty: Bucket,
) -> None:
    """Make `buckets` the histogram of these rows."""
    _, _, dense, dense_starts, list_starts, listed = layout
    width, n_dense, starts = len(empty), dense.shape[1], pointer(dense_starts)
    for at in range(n_buckets * width):
        buckets[at] = 0.0
    weight = total = n_rows = 0.0
    for i in range(size):
        coming = draws[select(i + _LOOKAHEAD < size, i + _LOOKAHEAD, i)] & LOW_WORD
        prefetch(ahead(sums, 2 * coming))
        prefetch(ahead(pointer(dense), coming * n_dense))
        prefetch(ahead(pointer(dense), coming * n_dense + n_dense - 1))
        row = draws[i] & LOW_WORD
        counted = select(sums[2 * row] > 0.0, 1.0, 0.0)
        added = _bucket(sums[2 * row], sums[2 * row + 1], counted, empty)
        weight, total, n_rows = weight + added[0], total + added[1], n_rows + counted
        own, at = ahead(pointer(dense), row * n_dense), 0
        while at + 4 <= n_dense:
            for k in range(4):
                add_to_bucket(ahead(buckets, (starts[at + k] + own[at + k]) * width), added)
            at += 4
        for k in range(3):
            if at + k < n_dense:
                add_to_bucket(ahead(buckets, (starts[at + k] + own[at + k]) * width), added)
        if len(list_starts):
            prefetch(ahead(pointer(list_starts), coming))
            nearer = draws[select(i + _LOOKAHEAD // 2 < size, i + _LOOKAHEAD // 2, i)] & LOW_WORD
            prefetch(ahead(pointer(listed), pointer(list_starts)[nearer]))
            for at in range(pointer(list_starts)[row], pointer(list_starts)[row + 1]):
                add_to_bucket(ahead(buckets, np.int64(pointer(listed)[at]) * width), added)
    add_to_bucket(ahead(buckets, TOTAL_BUCKET * width), _bucket(weight, total, n_rows, empty))


@inline
def _restore_common(buckets: Pointer, start: int, stop: int, common: int, empty: Bucket) -> None:
    """Give the bucket that rows leave out whatever the others lack of the node's totals."""
    width = len(empty)
    for field in range(min(width, 3)):
        even, odd, bucket = buckets[TOTAL_BUCKET * width + field], 0.0, start
        while bucket + 1 < stop:
            even -= buckets[bucket * width + field]
            odd -= buckets[(bucket + 1) * width + field]
            bucket += 2
        buckets[common * width + field] += (
            even + odd - select(bucket < stop, buckets[bucket * width + field], 0.0)
        )


@inline
def _fold_levels(
    levels: Pointer, n_levels: int, places: Pointer, bins: Pointer, empty: Bucket
) -> int:
    """Gather the buckets of a category's levels into the bins of their places. Returns how many."""
    width, n_bins = len(empty), select(n_levels < MISSING_BIN, n_levels, MISSING_BIN)
    for at in range(n_bins * width):
        bins[at] = 0.0
    for level in range(n_levels):
        own = ahead(levels, level * width)
        add_to_bucket(
            ahead(bins, (places[level] >> 8) * width), _bucket(own[0], own[1], own[2], empty)
        )
    return n_bins


@inline
def _scan_bins(
    search: Record, bins: Pointer, n_bins: int, missing: Pointer, prefixes: Prefixes, empty: Bucket
) -> None:
    width, n_prefixes, n_rows, weight, total = len(empty), 0, 0, 0.0, 0.0
    for first in range(0, n_bins, 64):
        mask, n_left = 0, n_bins - first
        for at in range(0, select(n_left < 64, n_left, 64), 8):
            mask |= weighted_mask(ahead(bins, (first + at) * width), empty) << at
        mask &= select(n_left < 64, (1 << (n_left & 63)) - 1, -1)
        while mask:
            bucket = first + lowest_bit(mask)
            mask &= mask - 1
            # Without counts, each filled bin stands for one row, which is all that a leaf needs.
            n_rows += int(bins[bucket * width + 2]) if width > 2 else 1
            weight += bins[bucket * width]
            total += bins[bucket * width + 1]
            prefixes.bins[n_prefixes], prefixes.rows[n_prefixes] = bucket, n_rows
            prefixes.weights[n_prefixes], prefixes.totals[n_prefixes] = weight, total
            n_prefixes += 1
    search.missing_weight, search.missing_total = missing[0], missing[1]
    search.missing_rows = np.int64(missing[2]) if width > 2 else np.int64(missing[0] > 0.0)
    search.n_rows = n_rows + search.missing_rows
    if n_prefixes:
        offer_prefixes(search, prefixes, n_prefixes)


@routine
def search_histogram(
    search: Record,
    buckets: Pointer,
    starts: Pointer,
    common: Pointer,
    columns: Pointer,
    places: Pointer,
    orders: Pointer,
    n_features: int,
    max_features: int,
    folded: Pointer,
    prefixes: Prefixes,
    empty: Bucket,
) -> None:
    width, group_stop = len(empty), max_features
    for position in range(n_features):
        if position == group_stop:
            if search.best_rank >= 0:
                return
            group_stop += max_features
        feature = feature_at(search, orders, n_features, position)
        start, stop = starts[feature], starts[feature + 1]
        if common[feature] >= 0:
            _restore_common(buckets, start, stop, common[feature], empty)
        bins, n_bins = ahead(buckets, start * width), stop - start - 1
        level_start = columns[feature * N_COLUMN_FIELDS + LEVEL_START]
        if level_start >= 0:
            n_bins = _fold_levels(bins, n_bins, ahead(places, level_start), folded, empty)
            bins = folded
        search.rank = rank_of(position)
        _scan_bins(search, bins, n_bins, ahead(buckets, (stop - 1) * width), prefixes, empty)
        if search.best_rank >= search.rank:
            search.feature = feature
