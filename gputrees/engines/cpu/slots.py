"""Gives each of a node's codes a histogram bucket, its *slot*, for searches that use no bins."""

from typing import Any

import numpy as np

from gputrees.core.hashing import FIRST_THRESHOLD
from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import IS_INTEGER, LEVEL_START, MISSING_BIN, VALUE_START
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    bits_of,
    compile_apart,
    inline,
    keep_loops_plain,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import derive, float_of, key_of
from gputrees.engines.cpu.rows import Rows, column_of, key_of_code
from gputrees.engines.cpu.vectors import count_below

MOST_COUNTED = 160  # rows up to which counting the lower codes beats a radix sort
CODE_PADDING = 16
N_DIGITS = 2**11


@inline
def by_counting(codes: Pointer, size: int, slots: Pointer, slot_codes: Pointer) -> None:
    """Give each code the number of codes below it as its slot. That sorts with no branch."""
    for i in range(CODE_PADDING):
        codes[size + i] = MISSING_CODE
    for i in range(size):
        code, slot, first = codes[i], count_below(codes, codes[i]), 16
        while first < size:
            slot += count_below(ahead(codes, first), code)
            first += 16
        slot = select(code == MISSING_CODE, MISSING_BIN, slot)
        slots[i], slot_codes[slot] = slot, code


@inline
def code_range(codes: Pointer, size: int) -> tuple[np.int64, np.int64]:
    """Return the lowest and the highest of the codes that are not missing."""
    low, high = np.int32(MISSING_CODE), np.int32(-MISSING_CODE)
    for i in range(size):
        code = codes[i]
        low = select(code < low, code, low)
        code = select(code == MISSING_CODE, np.int32(-MISSING_CODE), code)
        high = select(code > high, code, high)
    return np.int64(low), np.int64(high)


@routine
def radix_sort(
    codes: Pointer, size: int, keys: Pointer, spare: Pointer, starts: Pointer
) -> tuple[Pointer, int]:
    """Sort the codes that are not missing, as `(code - lowest) << 32 | index`, and count them."""
    compile_apart()
    keep_loops_plain()
    low, high = code_range(codes, size)
    n_keys = 0
    for i in range(size):
        keys[n_keys] = (codes[i] - low) << 32 | i
        n_keys += codes[i] != MISSING_CODE
    n_bits = 0
    while (high - low) >> n_bits > 0:
        n_bits += 1
    widest = 8 if size < N_DIGITS else 11
    n_passes = (n_bits + widest - 1) // widest
    for turn in range(n_passes):
        width = (n_bits + n_passes - 1) // n_passes
        shift, mask = np.uint64(32 + turn * width), np.uint64((1 << width) - 1)
        for digit in range(1 << width):
            starts[digit] = 0
        for i in range(n_keys):
            starts[(np.uint64(keys[i]) >> shift) & mask] += 1
        total = 0
        for digit in range(1 << width):
            starts[digit], total = total, total + starts[digit]
        for i in range(n_keys):
            at = ahead(starts, np.int64((np.uint64(keys[i]) >> shift) & mask))
            spare[at[0]] = keys[i]
            at[0] += 1
        keys, spare = spare, keys
    return keys, n_keys


@inline
def draw_threshold(
    rows: Rows, node_seed: int, feature: int, low: int, high: int
) -> tuple[Any, Any]:
    """Draw a key between two codes. Return it, and the highest code that is not above it."""
    column = column_of(rows, feature)
    low_key, high_key = key_of_code(rows, feature, low), key_of_code(rows, feature, high)
    share = (derive(node_seed, FIRST_THRESHOLD + feature) >> 10) * 2.0**-53
    if column[IS_INTEGER]:
        span = np.float64(np.uint64(high_key) - np.uint64(low_key))
        drawn = np.int64(np.uint64(low_key) + np.uint64(span * share))
    else:
        drawn = np.int64(key_of(float_of(low_key) * (1.0 - share) + float_of(high_key) * share))
    if not low_key <= drawn < high_key:
        return low_key, low
    if column[LEVEL_START] >= 0:
        return drawn, drawn
    if column[VALUE_START] < 0:
        nearest = np.float32(float_of(drawn))
        bits = np.int64(bits_of(nearest))
        return drawn, select(bits < 0, -(bits & MISSING_CODE), bits) - (nearest > float_of(drawn))
    values = ahead(rows.values, column[VALUE_START])
    while high - low > 1:
        middle = (low + high) >> 1
        is_above = values[middle] > drawn
        low, high = select(is_above, low, middle), select(is_above, middle, high)
    return drawn, low
