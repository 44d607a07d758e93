"""Moves a forest node's rows to its two sides. Also makes the next frontier, for boosting too."""

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, MISSING_CODE
from gputrees.core.trees import LEAF, LOW_WORD
from gputrees.engines.contract import (
    CHILD,
    CODE_COLUMN,
    IS_INTEGER,
    MISSING_BIN,
    N_NODE_FIELDS,
    RANDOM,
    SEED,
    SIZE,
    START,
    TEST,
    THRESHOLD,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    as_floats,
    compile_apart,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import derive, midpoint
from gputrees.engines.cpu.rows import Rows, bins_at, column_of, key_of_code, read_codes
from gputrees.engines.cpu.vectors import copy_pair

# A search describes the left side of each split with these fields, for `make_children`.
LEFT_SIZE, LEFT_WEIGHT, LEFT_TOTAL, N_SPLIT_FIELDS = 0, 1, 2, 3


@inline
def record_split(search: Record, node: Pointer, split: Pointer) -> None:
    node[TEST] = 2 * search.feature + 1 - search.missing_left
    split[LEFT_WEIGHT], split[LEFT_TOTAL] = (
        np.int64(search.left_weight),
        np.int64(search.left_total),
    )


@inline
def _sides_by_bin(search: Record, rows: Rows, near: Pointer, sides: Pointer) -> tuple[int, int]:
    """Mark the rows that go left, and return the codes on the two sides of the cut."""
    cut, next_cut, turn = search.cut, search.next_cut, search.missing_left
    bins = ahead(rows.bins, search.feature * rows.feature_stride)
    coded, n_near = column_of(rows, search.feature)[CODE_COLUMN], 0
    low, high = (cut, next_cut) if coded < 0 else (-MISSING_CODE, MISSING_CODE)
    for i in range(rows.size):
        sides[i] = bins[bins_at(rows, i)]
    if coded >= 0:
        # The two neighbouring values lie in the two neighbouring bins, and no row lies between.
        span = np.uint64(min(next_cut, MISSING_BIN - 1) - cut)
        for i in range(rows.size):
            near[n_near] = i
            n_near += int(np.uint64(sides[i] - cut) <= span)
    for at in range(n_near):
        i = near[at]
        code = np.int64(rows.codes[(rows.draws[i] & LOW_WORD) * rows.n_coded + coded])
        low = select((sides[i] == cut) & (code > low), code, low)
        high = select((sides[i] != cut) & (code < high), code, high)
    for i in range(rows.size):
        # If missing values go left, `turn` is 1, and wraps their bin from 255 round to 0.
        sides[i] = np.uint8(sides[i] + turn) <= np.uint8(cut + turn)
    return low, high


@inline
def _sides_by_code(search: Record, rows: Rows, codes: Pointer, sides: Pointer) -> tuple[int, int]:
    """Do what `_sides_by_bin` does, by comparing each row's code with the cut."""
    keep_loops_plain()
    read_codes(rows, search.feature, codes)
    low, high, cut, missing_left = -MISSING_CODE, MISSING_CODE, search.cut, search.missing_left != 0
    for i in range(rows.size):
        code = np.int64(codes[i])
        low = select((code <= cut) & (code > low), code, low)
        high = select((code > cut) & (code < high), code, high)
        sides[i] = (code <= cut) | ((code == MISSING_CODE) & missing_left)
    return low, high


@inline
def move_rows(rows: Rows, sides: Pointer, spare_draws: Pointer) -> int:
    """Put the left rows first and the right ones after them. Return how many went left."""
    keep_loops_plain()
    draws, amounts, spare_amounts = (
        rows.draws,
        rows.amounts,
        as_floats(ahead(spare_draws, rows.size)),
    )
    n_left = 0
    for i in range(rows.size):
        is_left = sides[i] != 0
        at = select(is_left, n_left, i - n_left)
        select(is_left, draws, spare_draws)[at] = draws[i]
        copy_pair(ahead(amounts, 2 * i), ahead(select(is_left, amounts, spare_amounts), 2 * at))
        n_left += is_left
    for i in range(rows.size - n_left):
        draws[n_left + i] = spare_draws[i]
        copy_pair(ahead(spare_amounts, 2 * i), ahead(amounts, 2 * (n_left + i)))
    return n_left


@inline
def threshold_between(search: Record, rows: Rows, low: int, high: int, method: int) -> int:
    """Return the best split's threshold, given the codes on the two sides of its cut."""
    if high == MISSING_CODE:
        return HIGHEST_KEY
    if method == RANDOM:
        return search.threshold
    low, high = key_of_code(rows, search.feature, low), key_of_code(rows, search.feature, high)
    return midpoint(low, high, column_of(rows, search.feature)[IS_INTEGER])


@routine
def partition(
    search: Record, rows: Rows, codes: Pointer, sides: Pointer, spare: Pointer, method: int
) -> tuple[int, int]:
    """Move the rows stably by the best split. Return how many went left, and the threshold."""
    compile_apart()
    keep_loops_plain()
    # With passengers, codes must be compared: they may lie between the bins that the search saw.
    if search.by_bin and search.n_rows == rows.size:
        low, high = _sides_by_bin(search, rows, codes, sides)
    else:
        low, high = _sides_by_code(search, rows, codes, sides)
    return move_rows(rows, sides, spare), threshold_between(search, rows, low, high, method)


@inline
def write_children(node: Pointer, split: Pointer, left: Pointer, right: Pointer) -> None:
    """Fill in the children of a split node. Either of them may take the place of the node."""
    start, size, tree, seed = node[START], node[SIZE], node[TREE], node[SEED]
    weight, total = node[WEIGHT], node[TOTAL]
    left[START], right[START] = start, start + split[LEFT_SIZE]
    left[SIZE], right[SIZE] = split[LEFT_SIZE], size - split[LEFT_SIZE]
    left[WEIGHT], right[WEIGHT] = split[LEFT_WEIGHT], weight - split[LEFT_WEIGHT]
    left[TOTAL], right[TOTAL] = split[LEFT_TOTAL], total - split[LEFT_TOTAL]
    left[SEED], right[SEED] = derive(seed, 0), derive(seed, 1)
    left[TREE] = right[TREE] = tree
    left[TEST] = right[TEST] = LEAF
    left[THRESHOLD] = right[THRESHOLD] = left[CHILD] = right[CHILD] = 0


@kernel
def make_children(nodes: np.ndarray, splits: np.ndarray, children: np.ndarray) -> int:
    """Write the children of the nodes that were split, and return their number."""
    n_children = 0
    for index in range(len(nodes)):
        node = ahead(pointer(nodes), index * N_NODE_FIELDS)
        if node[TEST] >= 0:
            split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
            node[CHILD] = n_children
            left = ahead(pointer(children), n_children * N_NODE_FIELDS)
            write_children(node, split, left, ahead(left, N_NODE_FIELDS))
            n_children += 2
    return n_children
