"""Searches a forest's nodes for splits. One thread takes a node through all its features."""

from gputrees.core.keys import MISSING_CODE
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINNED,
    CODE_COLUMN,
    EXACT,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    RANDOM,
    SMALL_NODE,
    SQUARES,
)
from gputrees.engines.cpu import slots as slotting
from gputrees.engines.cpu.buckets import (
    RANKS_PER_SCAN,
    STRIDE,
    TARGETS,
    Scratch,
    add_row,
    scan_slots,
)
from gputrees.engines.cpu.gains import feature_at, rank_of
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    prefetch,
    routine,
    select,
)
from gputrees.engines.cpu.rows import Rows, column_of, read_codes
from gputrees.engines.cpu.small import fill_lane, search_lanes
from gputrees.engines.cpu.vectors import add_to_bucket

BUNDLE = 8  # features whose histograms fill in one pass over the rows
LOOKAHEAD = 32  # rows
# `Scratch.bundle` holds the features that wait their turn, their positions, and their offsets.
_POSITIONS, _OFFSETS = BUNDLE, 2 * BUNDLE


@inline
def _bins_of(rows: Rows, i: int, lowest: int, highest: int) -> Pointer:
    if rows.row_stride > 1:
        coming = rows.draws[select(i + LOOKAHEAD < rows.size, i + LOOKAHEAD, i)] & LOW_WORD
        prefetch(ahead(rows.bins, coming * rows.row_stride + lowest))
        prefetch(ahead(rows.bins, coming * rows.row_stride + highest))
    return ahead(rows.bins, (rows.draws[i] & LOW_WORD) * rows.row_stride)


@routine
def _fill_bundle(
    rows: Rows,
    offsets: Pointer,
    n_features: int,
    buckets: Pointer,
    counts: Pointer,
    width: int,
    is_counted: bool,
) -> None:
    """Add the rows to the histograms of several features at once: a forest's hottest loops.

    It does what `add_row` does for PAIRS or CLASSES. Unless `is_counted`, a bucket's count only
    says that it is not empty.
    """
    compile_apart()
    lowest = highest = offsets[0]
    for k in range(n_features):
        lowest, highest = min(lowest, offsets[k]), max(highest, offsets[k])
    if width == 2:
        for i in range(rows.size):
            bins, added = (
                _bins_of(rows, i, lowest, highest),
                (rows.amounts[2 * i], rows.amounts[2 * i + 1]),
            )
            for k in range(BUNDLE):  # a fixed count, so that it is unrolled
                if k == n_features:
                    break
                bucket = k * STRIDE + bins[offsets[k]]
                if is_counted:
                    counts[bucket] += added[0] > 0.0
                else:
                    counts[bucket] = 1
                add_to_bucket(ahead(buckets, 2 * bucket), added)
    else:
        for i in range(rows.size):
            bins, weight = _bins_of(rows, i, lowest, highest), rows.amounts[2 * i]
            of_class = ahead(buckets, int(rows.amounts[2 * i + 1]))
            for k in range(BUNDLE):
                if k == n_features:
                    break
                bucket = k * STRIDE + bins[offsets[k]]
                if is_counted:
                    counts[bucket] += 1
                else:
                    counts[bucket] = 1
                of_class[bucket * width] += weight


@inline
def _search_bundle(search: Record, rows: Rows, scratch: Scratch, n_features: int) -> None:
    bundle = scratch.bundle
    offsets = ahead(bundle, _OFFSETS)
    is_counted = search.min_rows > 1 or search.n_rows < rows.size
    _fill_bundle(
        rows, offsets, n_features, scratch.buckets, scratch.counts, search.width, is_counted
    )
    for k in range(n_features):
        n_bins, search.sign = column_of(rows, bundle[k])[N_BINS], rows.signs[bundle[k]]
        if scan_slots(search, scratch, k, n_bins, rank_of(bundle[_POSITIONS + k]), 1):
            search.feature, search.by_bin = bundle[k], 1


@inline
def _search_sorted(search: Record, rows: Rows, scratch: Scratch, feature: int, rank: int) -> None:
    """Search every boundary between the codes of a large node, 255 values at a time."""
    codes, size, spare, kind, width = (
        scratch.codes,
        rows.size,
        scratch.spare,
        search.kind,
        search.width,
    )
    keys, n_keys = slotting.radix_sort(codes, size, spare, ahead(spare, size), scratch.digits)
    if n_keys < size:
        for i in range(size):
            if codes[i] == MISSING_CODE:
                add_row(kind, search, rows, i, scratch, MISSING_BIN, width)
    at, is_last = 0, False
    while not is_last:
        slot = 0
        while at < n_keys and slot < MISSING_BIN:
            prefetch(ahead(rows.amounts, 2 * (keys[at + LOOKAHEAD] & LOW_WORD)))
            scratch.slot_codes[slot] = i = keys[at] & LOW_WORD
            add_row(kind, search, rows, i, scratch, slot, width)
            slot += keys[at] >> 32 != keys[at + 1] >> 32
            at += 1
        is_last = at == n_keys
        if scan_slots(search, scratch, 0, slot + 1, rank, is_last):
            search.feature, search.by_bin = feature, 0
            search.cut = codes[scratch.slot_codes[search.cut]]
        rank += RANKS_PER_SCAN


@routine
def _search_codes(
    search: Record, rows: Rows, scratch: Scratch, feature: int, position: int, method: int
) -> None:
    """Search a single feature, by its codes, or by its bins if `method` is BINNED."""
    compile_apart()
    keep_loops_plain()
    codes, slots, slot_codes, size = scratch.codes, scratch.slots, scratch.slot_codes, rows.size
    column, n_slots, threshold = column_of(rows, feature), size, 0
    is_by_bin, search.sign = method == BINNED and column[LEVEL_START] < 0, rows.signs[feature]
    if is_by_bin:
        n_slots, bins = column[N_BINS], ahead(rows.bins, feature * rows.feature_stride)
        for i in range(size):
            slots[i] = bins[(rows.draws[i] & LOW_WORD) * rows.row_stride]
    else:
        read_codes(rows, feature, codes)
        if method == RANDOM:
            low, high = slotting.code_range(codes, size)
            cut, n_slots = high, 2
            if low < high:
                threshold, cut = slotting.draw_threshold(rows, search.seed, feature, low, high)
            slot_codes[0], slot_codes[1] = cut, high
            for i in range(size):
                slots[i] = select(codes[i] == MISSING_CODE, MISSING_BIN, codes[i] > cut)
        elif method == BINNED:
            n_slots = column[N_BINS]
            for i in range(size):
                slots[i] = select(codes[i] == MISSING_CODE, MISSING_BIN, codes[i] >> 8)
        elif size <= slotting.MOST_COUNTED:
            slotting.by_counting(codes, size, slots, slot_codes)
        else:
            _search_sorted(search, rows, scratch, feature, rank_of(position))
            return
    kind, width = search.kind, search.width
    for i in range(size):
        add_row(kind, search, rows, i, scratch, int(slots[i]), width)
    if scan_slots(search, scratch, 0, n_slots, rank_of(position), 1):
        search.feature, search.by_bin, search.threshold = feature, is_by_bin, threshold
        if not is_by_bin:
            search.cut = search.cut * 256 + 255 if method == BINNED else slot_codes[search.cut]


@inline
def _suits_lanes(search: Record, rows: Rows, method: int) -> bool:
    has_limits = search.min_rows > 1 or search.min_weight > 0.0 or search.n_rows < rows.size
    is_plain = search.criterion == SQUARES and search.kind != TARGETS and not has_limits
    return method == EXACT and rows.size <= SMALL_NODE and is_plain and not search.has_own_gain


@routine
def search_node(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    orders: Pointer,
    n_features: int,
    max_features: int,
    method: int,
) -> None:
    """Search one group of `max_features` features after another, until one splits the node."""
    compile_apart()
    keep_loops_plain()
    bundle, position, in_lanes = scratch.bundle, 0, _suits_lanes(search, rows, method)
    # Two rows split one way only, so the first feature that splits them wins every tie.
    max_features = select(rows.size == 2, 1, max_features)
    while position < n_features and search.best_rank < 0:
        stop = select(position + max_features < n_features, position + max_features, n_features)
        # Make the bundles equal in size: with a single feature, each addition waits on the last.
        n_bundles = (stop - position + BUNDLE - 1) // BUNDLE
        n_waiting, most = 0, 4 if in_lanes else (stop - position + n_bundles - 1) // n_bundles
        while position < stop:
            feature = bundle[n_waiting] = feature_at(search, orders, n_features, position)
            bundle[_POSITIONS + n_waiting] = position
            column = column_of(rows, feature)
            # If a feature has a bin for each value, searching its bins is exact.
            how = select((method == EXACT) & (column[CODE_COLUMN] < 0), BINNED, method)
            varies = True
            if in_lanes:
                read_codes(rows, feature, scratch.codes)
                varies, is_alone = fill_lane(scratch.codes, rows.size, scratch.lanes, n_waiting)
                is_alone |= rows.signs[feature] != 0
            else:
                bundle[_OFFSETS + n_waiting] = feature * rows.feature_stride
                is_alone = how != BINNED or column[LEVEL_START] >= 0 or search.kind == TARGETS
            if is_alone & varies:
                _search_codes(search, rows, scratch, feature, position, how)
            n_waiting += varies & (not is_alone)
            position += 1
            if n_waiting == most or (position == stop and n_waiting):
                if in_lanes:
                    positions = ahead(bundle, _POSITIONS)
                    search_lanes(
                        search, rows, scratch.lanes, scratch.totals, bundle, positions, n_waiting
                    )
                else:
                    _search_bundle(search, rows, scratch, n_waiting)
                n_waiting = 0
