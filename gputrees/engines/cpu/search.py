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
from gputrees.engines.cpu.rows import Rows, bins_at, column_of, read_codes
from gputrees.engines.cpu.small import fill_lane, search_lanes
from gputrees.engines.cpu.vectors import add_to_bucket

BUNDLE = 8  # features whose histograms fill in one pass over the rows
LOOKAHEAD = 32  # rows
# `Scratch.bundle` holds the features that wait their turn, their positions, and their offsets.
_POSITIONS, _OFFSETS = BUNDLE, 2 * BUNDLE


@inline
def _bins_of(rows: Rows, i: int, lowest: int, highest: int, fetches: bool) -> Pointer:
    if fetches:
        coming = bins_at(rows, select(i + LOOKAHEAD < rows.size, i + LOOKAHEAD, i))
        prefetch(ahead(rows.bins, coming + lowest))
        prefetch(ahead(rows.bins, coming + highest))
    return ahead(rows.bins, bins_at(rows, i))


@routine
def _fill_bundle(
    rows: Rows,
    offsets: Pointer,
    n_features: int,
    buckets: Pointer,
    counts: Pointer,
    width: int,
    is_counted: bool,
    fetches: bool,
) -> None:
    """Add the rows to the histograms of several features at once: a forest's hottest loops.

    It does what `add_row` does for PAIRS or CLASSES. Unless `is_counted`, a bucket's count only
    says that it is not empty. If it `fetches`, it prefetches the bins of later rows.
    """
    compile_apart()
    lowest = highest = offsets[0]
    for k in range(n_features):
        lowest, highest = min(lowest, offsets[k]), max(highest, offsets[k])
    if width == 2:
        for i in range(rows.size):
            bins, added = (
                _bins_of(rows, i, lowest, highest, fetches),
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
            bins, weight = _bins_of(rows, i, lowest, highest, fetches), rows.amounts[2 * i]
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
def _note_constant(search: Record, rows: Rows, scratch: Scratch, feature: int, holds: bool) -> None:
    """If it `holds` that a feature has one value in this node, let the nodes below skip it."""
    known = ahead(scratch.constant, 2 * feature)
    known[0], known[1] = search.start, search.start + rows.size * holds


@inline
def _search_bundle(search: Record, rows: Rows, scratch: Scratch, n_features: int) -> None:
    bundle, buckets, counts = scratch.bundle, scratch.buckets, scratch.counts
    offsets = ahead(bundle, _OFFSETS)
    is_counted = search.min_rows > 1 or search.n_rows < rows.size
    fetches = rows.row_stride > 1 and not search.is_cached
    _fill_bundle(rows, offsets, n_features, buckets, counts, search.width, is_counted, fetches)
    for k in range(n_features):
        column, search.sign = column_of(rows, bundle[k]), rows.signs[bundle[k]]
        if scan_slots(search, scratch, k, column[N_BINS], rank_of(bundle[_POSITIONS + k]), 1):
            search.feature, search.by_bin = bundle[k], 1
        in_one_bin = (search.missing_rows == 0) & (scratch.prefixes.weights[0] == search.weight)
        _note_constant(search, rows, scratch, bundle[k], in_one_bin & (column[CODE_COLUMN] < 0))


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
            slots[i] = bins[bins_at(rows, i)]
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


@inline
def _list_features(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    orders: Pointer,
    n_features: int,
    first: int,
    stop: int,
) -> tuple[Pointer, int]:
    """List a group's features as `position << 32 | feature`, but for those known to be constant.

    Those with codes come first, which lets the processor foresee how each is read.
    """
    keep_loops_plain()
    low = high = stop - first
    for position in range(first, stop):
        feature = feature_at(search, orders, n_features, position)
        known = ahead(scratch.constant, 2 * feature)
        is_coded = column_of(rows, feature)[CODE_COLUMN] >= 0
        may_vary = (search.start < known[0]) | (search.start >= known[1])
        scratch.listed[low - 1] = scratch.listed[high] = position << 32 | feature
        low, high = low - (may_vary & is_coded), high + (may_vary & (not is_coded))
    return ahead(scratch.listed, low), high - low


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
        listed, n_listed = _list_features(search, rows, scratch, orders, n_features, position, stop)
        n_waiting, most, position = 0, 4 if in_lanes else BUNDLE, stop
        if n_listed > BUNDLE and not in_lanes:
            # Make the bundles equal: with a single feature, each addition waits on the last.
            n_bundles = (n_listed + BUNDLE - 1) // BUNDLE
            most = (n_listed + n_bundles - 1) // n_bundles
        for at in range(n_listed):
            feature = bundle[n_waiting] = listed[at] & LOW_WORD
            bundle[_POSITIONS + n_waiting] = listed[at] >> 32
            column = column_of(rows, feature)
            # If a feature has a bin for each value, searching its bins is exact.
            how = select((method == EXACT) & (column[CODE_COLUMN] < 0), BINNED, method)
            varies = True
            if in_lanes:
                read_codes(rows, feature, scratch.codes)
                varies, is_alone = fill_lane(scratch.codes, rows.size, scratch.lanes, n_waiting)
                _note_constant(search, rows, scratch, feature, not varies)
                is_alone |= rows.signs[feature] != 0
            else:
                bundle[_OFFSETS + n_waiting] = feature * rows.feature_stride
                is_alone = how != BINNED or column[LEVEL_START] >= 0 or search.kind == TARGETS
            if is_alone & varies:
                _search_codes(search, rows, scratch, feature, listed[at] >> 32, how)
            n_waiting += varies & (not is_alone)
            if n_waiting == most or (at == n_listed - 1 and n_waiting):
                if in_lanes:
                    positions = ahead(bundle, _POSITIONS)
                    search_lanes(
                        search, rows, scratch.lanes, scratch.totals, bundle, positions, n_waiting
                    )
                else:
                    _search_bundle(search, rows, scratch, n_waiting)
                n_waiting = 0
