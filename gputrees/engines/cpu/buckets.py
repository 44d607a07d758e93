"""Adds a node's rows to the histogram of one feature, and scans its buckets for the best cut.

A scan visits only the buckets that were counted into, and leaves them empty again.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import MISSING_BIN
from gputrees.engines.cpu.channels import offer_channel_prefixes
from gputrees.engines.cpu.gains import Prefixes, offer_prefixes, rank_of
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    lowest_bit,
    routine,
)
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.vectors import add_to_bucket, counted_mask, lane_sum, load, quad, store

# `search.kind` says what the `search.width` floats of a bucket are.
PAIRS = 0  # a weight and a total
CLASSES = 1  # a weight for each class
TARGETS = 2  # a total for each target, and then the weight

# Histograms lie this many buckets apart. A power of two would put them in the same cache sets.
STRIDE = 272
RANKS_PER_SCAN = 2 * 256  # two for each bucket, as `rank_of` explains


class Scratch(NamedTuple):
    """Pointers to one thread's work space, which `work_space.py` allocates."""

    buckets: Any  # several histograms, which are empty between uses
    counts: Any  # the rows in each bucket
    totals: Any  # the node's sum for each channel
    passed: Any  # each channel's sum over the buckets that were scanned so far
    prefixes: Prefixes
    constant: Any  # for each feature, the START and end of a node in which it has a single value
    listed: Any  # the features that may vary in the node: see `search.py`
    bundle: Any  # the features that wait to be searched together: see `search.py`
    slot_codes: Any  # the code that each slot stands for: see `slots.py`
    digits: Any  # the counts of the radix sort
    lanes: Any  # the work space of `small.py`
    codes: Any  # one feature's code for each row of the node
    slots: Any  # the bucket of each row
    spare: Any  # three words for each row, for sorting and moving


@inline
def add_row(
    kind: int, search: Record, rows: Rows, i: int, scratch: Scratch, bucket: int, width: int
) -> None:
    """Add row `i` of the node to one bucket of the thread's first histogram."""
    weight, target = rows.amounts[2 * i], rows.amounts[2 * i + 1]
    if kind == PAIRS:
        scratch.counts[bucket] += weight > 0.0
        add_to_bucket(ahead(scratch.buckets, 2 * bucket), (weight, target))
    elif kind == CLASSES:
        scratch.counts[bucket] += 1
        scratch.buckets[bucket * width + np.int64(target)] += weight
    else:
        scratch.counts[bucket] += 1
        draw, n_targets = rows.draws[i], search.n_channels
        sums = ahead(rows.sums, (draw & LOW_WORD) * (n_targets + 1) + 1)
        for channel in range(n_targets):
            scratch.buckets[bucket * width + channel] += sums[channel] * (draw >> 32)
        scratch.buckets[bucket * width + n_targets] += weight


@inline
def _counted(counts: Pointer, first: int) -> int:
    """Return a bit for each of the 64 bins from `first` on, set if the bin holds any row."""
    return counted_mask(ahead(counts, first)) | counted_mask(ahead(counts, first + 32)) << 32


@inline
def _scan_pairs(
    search: Record, buckets: Pointer, counts: Pointer, n_bins: int, prefixes: Prefixes
) -> None:
    n_rows, weight, total = search.passed_rows, search.passed_weight, search.passed_total
    n_prefixes = 0
    for first in range(0, n_bins, 64):
        mask = _counted(counts, first)
        while mask:
            bucket = first + lowest_bit(mask)
            mask &= mask - 1
            n_rows += counts[bucket]
            weight += buckets[2 * bucket]
            total += buckets[2 * bucket + 1]
            counts[bucket], buckets[2 * bucket], buckets[2 * bucket + 1] = 0, 0.0, 0.0
            prefixes.bins[n_prefixes], prefixes.rows[n_prefixes] = bucket, n_rows
            prefixes.weights[n_prefixes], prefixes.totals[n_prefixes] = weight, total
            n_prefixes += 1
    search.passed_rows, search.passed_weight, search.passed_total = n_rows, weight, total
    if n_prefixes and prefixes.weights[0] < search.weight:
        offer_prefixes(search, prefixes, n_prefixes)


@inline
def _scan_channels(
    search: Record,
    buckets: Pointer,
    counts: Pointer,
    n_bins: int,
    prefixes: Prefixes,
    totals: Pointer,
    passed: Pointer,
) -> None:
    keep_loops_plain()
    n_rows, width, n_prefixes, previous = search.passed_rows, search.width, 0, passed
    for first in range(0, n_bins, 64):
        mask = _counted(counts, first)
        while mask:
            bucket = first + lowest_bit(mask)
            mask &= mask - 1
            n_rows += counts[bucket]
            counts[bucket] = 0
            left, weights = ahead(prefixes.totals, n_prefixes * width), quad(0.0)
            for at in range(0, width, 4):
                sums = load(previous, at) + load(buckets, bucket * width + at)
                store(left, at, sums)
                store(buckets, bucket * width + at, quad(0.0))
                weights = weights + sums
            weight = lane_sum(weights) if search.kind == CLASSES else left[search.n_channels]
            prefixes.bins[n_prefixes], prefixes.rows[n_prefixes] = bucket, n_rows
            prefixes.weights[n_prefixes], previous = weight, left
            n_prefixes += 1
    search.passed_rows = n_rows
    for at in range(0, width, 4):
        store(passed, at, load(previous, at))
    if n_prefixes and prefixes.weights[0] < search.weight:
        missing = ahead(buckets, MISSING_BIN * width)
        offer_channel_prefixes(search, prefixes, n_prefixes, totals, missing)


@routine
def scan(
    search: Record,
    buckets: Pointer,
    counts: Pointer,
    n_bins: int,
    rank: int,
    is_last: int,
    prefixes: Prefixes,
    totals: Pointer,
    passed: Pointer,
) -> bool:
    """Offer a histogram's cuts, which are ranked from `rank` on. Return whether one is now best.

    A feature with more values than buckets takes several scans, each going on from the one before.
    """
    compile_apart()
    keep_loops_plain()
    search.rank = rank
    missing = ahead(buckets, MISSING_BIN * search.width)
    if rank & (rank_of(1) - 1) == 0:
        search.passed_rows, search.passed_weight, search.passed_total = 0, 0.0, 0.0
        search.missing_rows = counts[MISSING_BIN]
        if search.missing_rows:
            counts[MISSING_BIN] = 0
        search.missing_weight, search.missing_total = missing[0], missing[1]
        if search.kind != PAIRS:
            weights = quad(0.0)
            for at in range(0, search.width, 4):
                store(passed, at, quad(0.0))
                weights = weights + load(missing, at)
            is_sum = search.kind == CLASSES
            search.missing_weight = lane_sum(weights) if is_sum else missing[search.n_channels]
    if search.kind == PAIRS:
        _scan_pairs(search, buckets, counts, n_bins, prefixes)
    else:
        _scan_channels(search, buckets, counts, n_bins, prefixes, totals, passed)
    if is_last and search.missing_rows:
        for at in range(search.width):
            missing[at] = 0.0
    return rank <= search.best_rank < rank + RANKS_PER_SCAN


@inline
def scan_slots(
    search: Record, scratch: Scratch, index: int, n_bins: int, rank: int, is_last: int
) -> bool:
    """Call `scan` on the histogram that has this `index` in the thread's work space."""
    buckets = ahead(scratch.buckets, index * STRIDE * search.width)
    counts, totals, passed = ahead(scratch.counts, index * STRIDE), scratch.totals, scratch.passed
    return scan(
        search, buckets, counts, n_bins, rank, np.int64(is_last), scratch.prefixes, totals, passed
    )
