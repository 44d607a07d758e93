"""The split search of a forest: one thread takes one node through all its features."""

from typing import Any, NamedTuple

from gputrees.cells import MISSING_CODE
from gputrees.engines.contract import (
    BINNED,
    CODE_COLUMN,
    EXACT,
    HAS_MISSING,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    RANDOM,
)
from gputrees.engines.cpu import slots as slotting
from gputrees.engines.cpu.cells import ROUND, STRIDE, Channels, add_row, scan
from gputrees.engines.cpu.native import Pointer, Record, ahead, inline, prefetch, routine, select
from gputrees.engines.cpu.rows import Rows, column_of, read_codes
from gputrees.engines.cpu.scores import Prefixes, feature_at, rank_of
from gputrees.trees import LOW_WORD

BUNDLE = 6  # features whose histograms fill in one pass over the rows; they fit the L1 cache
LOOKAHEAD = 24  # rows


class Scratch(NamedTuple):
    """One thread's work space."""

    cells: Any  # BUNDLE + 1 histograms, empty between uses
    counts: Any
    bundle: Any  # the offsets, features and positions of up to BUNDLE features
    slot_codes: Any
    digits: Any
    # As long as a node:
    codes: Any
    slots: Any
    spare: Any  # three times as long


@routine
def _search_bundle(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    n_features: int,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    cells, counts, offsets, draws = scratch.cells, scratch.counts, scratch.bundle, rows.draws
    last = rows.size - 1
    for i in range(rows.size):
        if rows.row_step > 1:
            coming = draws[select(i + LOOKAHEAD < last, i + LOOKAHEAD, last)] & LOW_WORD
            prefetch(ahead(rows.bins, coming * rows.row_step + offsets[0]))
        draw, weight, target = draws[i], rows.amounts[2 * i], rows.amounts[2 * i + 1]
        bins = ahead(rows.bins, (draw & LOW_WORD) * rows.row_step)
        for k in range(BUNDLE):  # a fixed count, so that it is unrolled
            if k < n_features:
                cell = k * STRIDE + bins[offsets[k]]
                add_row(cells, counts, cell, draw, weight, target, width, prefixes, channels)
    for k in range(n_features):
        feature, rank = scratch.bundle[BUNDLE + k], rank_of(scratch.bundle[2 * BUNDLE + k])
        own_cells, own_counts = ahead(cells, k * STRIDE * width), ahead(counts, k * STRIDE)
        n_bins = column_of(rows, feature)[N_BINS]
        if scan(search, own_cells, own_counts, n_bins, width, rank, rank >= 0, prefixes, channels):
            search.feature, search.by_bin = feature, 1


@inline
def _add(
    rows: Rows,
    scratch: Scratch,
    i: int,
    slot: int,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    weight, target = rows.amounts[2 * i], rows.amounts[2 * i + 1]
    add_row(
        scratch.cells,
        scratch.counts,
        slot,
        rows.draws[i],
        weight,
        target,
        width,
        prefixes,
        channels,
    )


@routine
def _search_sorted(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    feature: int,
    rank: int,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    """Search every boundary between the codes of a large node, 255 values at a time."""
    codes, size, spare = scratch.codes, rows.size, scratch.spare
    keys, n_keys = slotting.radix_sort(codes, size, spare, ahead(spare, size), scratch.digits)
    if n_keys < size:
        for i in range(size):
            if codes[i] == MISSING_CODE:
                _add(rows, scratch, i, MISSING_BIN, width, prefixes, channels)
    at = 0
    while True:
        slot = 0
        while at < n_keys and slot < MISSING_BIN:
            prefetch(ahead(rows.amounts, 2 * slotting.index_of(keys[at + LOOKAHEAD])))
            i = slotting.index_of(keys[at])
            _add(rows, scratch, i, slot, width, prefixes, channels)
            scratch.slot_codes[slot] = i
            slot += keys[at] >> 32 != keys[at + 1] >> 32
            at += 1
        cells, counts, is_last = scratch.cells, scratch.counts, at == n_keys
        n_slots = select(slot < MISSING_BIN, slot + 1, slot)
        if scan(search, cells, counts, n_slots, width, rank, is_last, prefixes, channels):
            search.feature, search.by_bin = feature, 0
            search.cut = codes[scratch.slot_codes[search.cut]]
        if is_last:
            return
        rank += ROUND


@routine
def _search_codes(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    feature: int,
    rank: int,
    method: int,
    node_key: int,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    codes, slots, slot_codes, size = scratch.codes, scratch.slots, scratch.slot_codes, rows.size
    read_codes(rows, feature, codes)
    n_slots, threshold = size, 0
    if method == RANDOM:
        low, high = slotting.code_range(codes, size)
        cut, n_slots = high, 2
        if low < high:
            threshold, cut = slotting.draw_threshold(rows, node_key, feature, low, high)
        slot_codes[0], slot_codes[1] = cut, high
        for i in range(size):
            slots[i] = select(codes[i] == MISSING_CODE, MISSING_BIN, codes[i] > cut)
    elif method == BINNED:  # of a category column
        n_slots = column_of(rows, feature)[N_BINS]
        for i in range(size):
            slots[i] = select(codes[i] == MISSING_CODE, MISSING_BIN, codes[i] >> 8)
    elif size <= slotting.MOST_COUNTED:
        slotting.by_counting(codes, size, slots, slot_codes)
    else:
        _search_sorted(search, rows, scratch, feature, rank, width, prefixes, channels)
        return
    for i in range(size):
        _add(rows, scratch, i, slots[i], width, prefixes, channels)
    cells, counts = scratch.cells, scratch.counts
    if scan(search, cells, counts, n_slots, width, rank, rank >= 0, prefixes, channels):
        search.feature, search.by_bin, search.threshold = feature, 0, threshold
        search.cut = search.cut * 256 + 255 if method == BINNED else slot_codes[search.cut]


@inline
def search_node(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    orders: Pointer,
    n_features: int,
    group_size: int,
    method: int,
    node_key: int,
    width: int,
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    """Search group after group by one method, until one of them can split the node."""
    bundle, position = scratch.bundle, 0
    while position < n_features and search.best_rank < 0:
        stop, n_bundled = (
            select(position + group_size < n_features, position + group_size, n_features),
            0,
        )
        while position < stop:
            feature = feature_at(search, orders, n_features, position)
            column = column_of(rows, feature)
            bins_serve = method == BINNED or (method == EXACT and column[CODE_COLUMN] < 0)
            if not bins_serve or column[LEVEL_START] >= 0:
                # With a bin for each level, a category's bins are exact too.
                how = select(bins_serve, BINNED, method)
                rank = rank_of(position)
                _search_codes(
                    search, rows, scratch, feature, rank, how, node_key, width, prefixes, channels
                )
            elif column[N_BINS] + column[HAS_MISSING] > 1:
                bundle[n_bundled] = feature * rows.feature_step
                bundle[BUNDLE + n_bundled], bundle[2 * BUNDLE + n_bundled] = feature, position
                n_bundled += 1
            position += 1
            if n_bundled == BUNDLE or (n_bundled and position == stop):
                _search_bundle(search, rows, scratch, n_bundled, width, prefixes, channels)
                n_bundled = 0
