"""A node's histogram for one feature: adding rows to its cells, and scanning them.

There are two kinds, and a kernel is compiled for the one that a fit needs. Of `prefixes` and
`channels`, the other is None.

- With one channel, a cell is a weight and a total.
- With several, a cell is a weight for each class, or a total for each target and then the weight.

A scan leaves the cells empty again, and visits only those that were counted into.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.engines.contract import MISSING_BIN
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    add_cell,
    ahead,
    counted_mask,
    inline,
    lowest_bit,
    routine,
    select,
)
from gputrees.engines.cpu.scores import Prefixes, offer_channels, offer_prefixes, rank_of
from gputrees.trees import LOW_WORD

# Cells from one feature's histogram to the next: not a power of two, which would crowd cache sets.
STRIDE = 272
ROUND = 2 * 256  # the ranks that one scan takes


class Channels(NamedTuple):
    totals: Any  # of the node
    left: Any
    left_with_missing: Any
    sums: Any  # `Targets.sums`
    n_targets: int  # 0 if the channels are classes


@inline
def add_row(
    cells: Pointer,
    counts: Pointer,
    cell: int,
    draw: int,
    weight: float,
    target: float,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    if prefixes is not None:
        counts[cell] += weight > 0.0
        add_cell(ahead(cells, 2 * cell), (weight, target))
    if channels is not None:
        counts[cell] += 1
        if channels.n_targets:
            sums = ahead(channels.sums, (draw & LOW_WORD) * width + 1)
            for channel in range(channels.n_targets):
                cells[cell * width + channel] += sums[channel] * (draw >> 32)
            cells[cell * width + channels.n_targets] += weight
        else:
            cells[cell * width + np.int64(target)] += weight


@inline
def _counted(counts: Pointer, first: int, n_bins: int) -> int:
    """A bit for each of the 64 bins from `first` on that was counted into."""
    mask = counted_mask(ahead(counts, first))
    if first + 32 < n_bins:
        mask |= counted_mask(ahead(counts, first + 32)) << 32
    return mask


@inline
def _scan_pairs(
    search: Record, cells: Pointer, counts: Pointer, n_bins: int, prefixes: Prefixes
) -> None:
    n_rows, weight, total = search.passed_rows, search.passed_weight, search.passed_total
    n_prefixes = first = 0
    while first < n_bins:
        mask = _counted(counts, first, n_bins)
        while mask:
            cell = first + lowest_bit(mask)
            mask &= mask - 1
            n_rows += counts[cell]
            weight += cells[2 * cell]
            total += cells[2 * cell + 1]
            counts[cell], cells[2 * cell], cells[2 * cell + 1] = 0, 0.0, 0.0
            prefixes.bins[n_prefixes], prefixes.rows[n_prefixes] = cell, n_rows
            prefixes.weights[n_prefixes], prefixes.totals[n_prefixes] = weight, total
            n_prefixes += 1
        first += 64
    search.passed_rows, search.passed_weight, search.passed_total = n_rows, weight, total
    if n_prefixes:
        offer_prefixes(search, prefixes, n_prefixes)


@inline
def _scan_channels(
    search: Record, cells: Pointer, counts: Pointer, n_bins: int, width: int, channels: Channels
) -> None:
    left, both, totals = channels.left, channels.left_with_missing, channels.totals
    missing = ahead(cells, MISSING_BIN * width)
    n_rows, weight = search.passed_rows, search.passed_weight
    first, was_taken = 0, False
    while first < n_bins:
        mask = _counted(counts, first, n_bins)
        while mask:
            cell = first + lowest_bit(mask)
            mask &= mask - 1
            search.next_cut = select(was_taken, cell, search.next_cut)
            n_rows += counts[cell]
            counts[cell] = 0
            sums, added = ahead(cells, cell * width), 0.0
            for channel in range(width):
                left[channel] += sums[channel]
                added += sums[channel]
                sums[channel] = 0.0
            weight = left[width - 1] if channels.n_targets else weight + added
            was_taken = offer_channels(search, left, totals, n_rows, weight, cell, 0)
            if search.missing_rows:
                for channel in range(width):
                    both[channel] = left[channel] + missing[channel]
                more_rows, more_weight = (
                    n_rows + search.missing_rows,
                    weight + search.missing_weight,
                )
                was_taken |= offer_channels(search, both, totals, more_rows, more_weight, cell, 1)
        first += 64
    search.passed_rows, search.passed_weight = n_rows, weight


@routine
def scan(
    search: Record,
    cells: Pointer,
    counts: Pointer,
    n_bins: int,
    width: int,
    rank: int,
    is_last: bool,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> bool:
    """Offer the cuts in a histogram, from `rank` on. Returns whether one is now the best.

    A feature of more values than cells takes several scans, each going on from the one before.
    """
    search.rank = rank
    missing = ahead(cells, MISSING_BIN * width)
    if rank & (rank_of(1) - 1) == 0:
        search.passed_rows, search.passed_weight, search.passed_total = 0, 0.0, 0.0
        search.missing_rows, counts[MISSING_BIN] = counts[MISSING_BIN], 0
        if prefixes is not None:
            search.missing_weight, search.missing_total = missing[0], missing[1]
        if channels is not None:
            weight = 0.0
            for channel in range(width):
                channels.left[channel] = 0.0
                weight += missing[channel]
            search.missing_weight = missing[width - 1] if channels.n_targets else weight
    if prefixes is not None:
        _scan_pairs(search, cells, counts, n_bins, prefixes)
    if channels is not None:
        _scan_channels(search, cells, counts, n_bins, width, channels)
    if is_last and search.missing_rows:
        for channel in range(width):
            missing[channel] = 0.0
    return rank <= search.best_rank < rank + ROUND
