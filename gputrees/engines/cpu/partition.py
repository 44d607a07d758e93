"""Moves a forest node's rows to its two sides, and makes the next level."""

import numpy as np

from gputrees.cells import HIGHEST_KEY, MISSING_CODE
from gputrees.engines.contract import (
    CHILD,
    CODE_COLUMN,
    IS_INTEGER,
    KEY,
    MISSING_BIN,
    N_NODE_FIELDS,
    RANDOM,
    SIZE,
    START,
    TEST,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import derive, midpoint
from gputrees.engines.cpu.rows import Rows, column_of, key_of_code, read_codes
from gputrees.trees import LEAF, LOW_WORD

# What a search leaves for `make_children`: the left side of each split.
LEFT_SIZE, LEFT_WEIGHT, LEFT_TOTAL, N_SPLIT_FIELDS = 0, 1, 2, 3


@inline
def record_split(search: Record, node: Pointer, split: Pointer) -> None:
    node[TEST] = 2 * search.feature + 1 - search.missing_left
    split[LEFT_WEIGHT], split[LEFT_TOTAL] = (
        np.int64(search.left_weight),
        np.int64(search.left_total),
    )


@inline
def _move(
    rows: Rows, i: int, n_left: int, goes_left: bool, spare_draws: Pointer, spare_amounts: Pointer
) -> int:
    """Close up a left row, or set a right one aside. Returns how many have now gone left."""
    draw, weight, target = rows.draws[i], rows.amounts[2 * i], rows.amounts[2 * i + 1]
    n_right = i - n_left
    draws = select(goes_left, ahead(rows.draws, n_left), ahead(spare_draws, n_right))
    amounts = select(goes_left, ahead(rows.amounts, 2 * n_left), ahead(spare_amounts, 2 * n_right))
    draws[0], amounts[0], amounts[1] = draw, weight, target
    return n_left + goes_left


@routine
def partition(
    search: Record,
    rows: Rows,
    codes: Pointer,
    spare_draws: Pointer,
    spare_amounts: Pointer,
    method: int,
) -> tuple[int, int]:
    """Move the rows stably by the best split. Returns how many went left, and the threshold."""
    compile_apart()
    keep_loops_plain()
    feature, cut, next_cut, missing_left = (
        search.feature,
        search.cut,
        search.next_cut,
        search.missing_left != 0,
    )
    column = column_of(rows, feature)
    n_left, low, high = 0, -MISSING_CODE, MISSING_CODE
    # Passengers may lie between the two bins that the search saw.
    if search.by_bin and search.n_rows == rows.size:
        bins, is_coded = ahead(rows.bins, feature * rows.feature_step), column[CODE_COLUMN] >= 0
        n_near = 0
        for i in range(rows.size):
            row = rows.draws[i] & LOW_WORD
            found = bins[row * rows.row_step]
            goes_left = (found <= cut) | ((found == MISSING_BIN) & missing_left)
            # The two neighbouring values lie in the two neighbouring bins.
            codes[n_near] = select(goes_left, row, ~row)
            n_near += is_coded & ((found == cut) | (found == next_cut))
            n_left = _move(rows, i, n_left, goes_left, spare_draws, spare_amounts)
        if not is_coded:
            low, high = cut, next_cut
        for i in range(n_near):
            row = np.int64(codes[i])
            code = np.int64(
                rows.codes[select(row < 0, ~row, row) * rows.n_coded + column[CODE_COLUMN]]
            )
            low = select((row >= 0) & (code > low), code, low)
            high = select((row < 0) & (code < high), code, high)
    else:
        read_codes(rows, feature, codes)
        for i in range(rows.size):
            code = np.int64(codes[i])
            low = select((code <= cut) & (code > low), code, low)
            high = select((code > cut) & (code < high), code, high)
            goes_left = (code <= cut) | ((code == MISSING_CODE) & missing_left)
            n_left = _move(rows, i, n_left, goes_left, spare_draws, spare_amounts)
    for i in range(rows.size - n_left):
        at = n_left + i
        rows.draws[at] = spare_draws[i]
        rows.amounts[2 * at], rows.amounts[2 * at + 1] = (
            spare_amounts[2 * i],
            spare_amounts[2 * i + 1],
        )
    if high == MISSING_CODE:
        return n_left, HIGHEST_KEY
    if method == RANDOM:
        return n_left, search.threshold
    low, high = key_of_code(rows, feature, low), key_of_code(rows, feature, high)
    return n_left, midpoint(low, high, column[IS_INTEGER])


@kernel
def make_children(nodes: np.ndarray, splits: np.ndarray, children: np.ndarray) -> int:
    """Write the children of the split nodes, and return how many they are."""
    n_children = 0
    for index in range(len(nodes)):
        node = ahead(pointer(nodes), index * N_NODE_FIELDS)
        if node[TEST] >= 0:
            split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
            node[CHILD] = n_children
            left = ahead(pointer(children), n_children * N_NODE_FIELDS)
            right = ahead(left, N_NODE_FIELDS)
            for field in range(2 * N_NODE_FIELDS):
                left[field] = 0
            left[START], right[START] = node[START], node[START] + split[LEFT_SIZE]
            left[SIZE], right[SIZE] = split[LEFT_SIZE], node[SIZE] - split[LEFT_SIZE]
            left[WEIGHT], right[WEIGHT] = split[LEFT_WEIGHT], node[WEIGHT] - split[LEFT_WEIGHT]
            left[TOTAL], right[TOTAL] = split[LEFT_TOTAL], node[TOTAL] - split[LEFT_TOTAL]
            left[KEY], right[KEY] = derive(node[KEY], 0), derive(node[KEY], 1)
            left[TREE] = right[TREE] = node[TREE]
            left[TEST] = right[TEST] = LEAF
            n_children += 2
    return n_children
