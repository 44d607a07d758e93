"""Sends up to 64 rows of a sparse block down a tree together, as the bits of one word.

At most splits none of them has a stored cell, so they all go the way of zero in one move. Each
feature has a *mask* of the rows that do have one, and only those look up their keys.
"""

from typing import TypeAlias

from gputrees.core.keys import MISSING_KEY
from gputrees.core.trees import FEATURE_SHIFT, LOW_WORD, TEST_SHIFT
from gputrees.engines.cpu.native import (
    Pointer,
    compile_apart,
    inline,
    keep_loops_plain,
    lowest_bit,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import key_of

SET_ROWS = 64
# The `starts` of some rows of a `SparseBlock`, and its `features` and `values`.
StoredRows: TypeAlias = tuple[Pointer, Pointer, Pointer]


@inline
def mark_features(rows: StoredRows, n_rows: int, masks: Pointer) -> None:
    """Flip each row's bit in the masks of its features. So a second call undoes the first."""
    keep_loops_plain()
    starts, features, _ = rows
    for row in range(n_rows):
        for at in range(starts[row], starts[row + 1]):
            masks[features[at]] ^= 1 << row


@inline
def _stored_key(rows: StoredRows, row: int, feature: int) -> int:
    starts, features, values = rows
    at, size = starts[row], starts[row + 1] - starts[row]
    while size > 1:
        half = size >> 1
        at += select(features[at + half] <= feature, half, 0)
        size -= half
    return key_of(values[at])


@routine
def walk_set(
    root: Pointer, rows: StoredRows, n_rows: int, masks: Pointer, stack: Pointer, ends: Pointer
) -> None:
    """Write each row's leaf to `ends`, in words from the root.

    The rows that leave the way of zero wait on `stack`, as a node and a set. No row is in two sets.
    """
    compile_apart()
    keep_loops_plain()
    stack[0], stack[1], n_waiting = 0, (2 << (n_rows - 1)) - 1, 1
    while n_waiting:
        n_waiting -= 1
        node, members = stack[2 * n_waiting], stack[2 * n_waiting + 1]
        while members and root[node + 1] >= 0:
            threshold, link = root[node], root[node + 1]
            feature, left, zero_side = link >> FEATURE_SHIFT, 2 * (link & LOW_WORD), threshold < 0
            stored, leaving = masks[feature] & members, 0
            while stored:
                key = _stored_key(rows, lowest_bit(stored), feature)
                side = select(key == MISSING_KEY, link >> TEST_SHIFT & 1 == 1, key > threshold)
                leaving |= select(side != zero_side, stored & -stored, 0)
                stored &= stored - 1
            if leaving:
                stack[2 * n_waiting], stack[2 * n_waiting + 1] = (
                    node + left + 2 * (not zero_side),
                    leaving,
                )
                n_waiting += 1
            node, members = node + left + 2 * zero_side, members ^ leaving
        while members:
            ends[lowest_bit(members)] = node
            members &= members - 1
