"""Moves the rows of a boosting node to its two sides, a stretch of them at a time."""

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    CODE_COLUMN,
    LEVEL_START,
    MISSING_BIN,
    N_COLUMN_FIELDS,
    START,
)
from gputrees.engines.cpu.native import Pointer, ahead, inline, pointer, routine, select
from gputrees.engines.cpu.partition import LEFT_SIZE
from gputrees.engines.cpu.round_plan import FIRST_MOVE, FIRST_ROW, N_MOVES, N_ROWS, NODE, RESULT


@routine
def sort_stretch(
    draws: Pointer,
    lefts: Pointer,
    spare: Pointer,
    size: int,
    test: int,
    cut: int,
    table: tuple[np.ndarray, ...],
    places: Pointer,
) -> np.int64:
    """Sort a stretch of rows by side, and return how many go left.

    The left rows fill `lefts` from its front, and the right ones fill `spare` from its back.
    """
    bins, codes, columns, _ = table
    column, missing_left = ahead(pointer(columns), (test >> 1) * N_COLUMN_FIELDS), test & 1 == 0
    own_bins, n_left = ahead(pointer(bins), (test >> 1) * bins.shape[1]), np.int64(0)
    level_start, coded = column[LEVEL_START], column[CODE_COLUMN]
    # If missing values go left, `turn` is 1, and wraps their bin from 255 round to 0.
    turn, back = np.int64(missing_left), ahead(spare, size - 1)
    for i in range(size):
        draw = draws[i]
        found = np.int64(own_bins[draw & LOW_WORD])
        if level_start >= 0:
            is_missing = found == MISSING_BIN
            if coded >= 0:
                found = np.int64(pointer(codes)[(draw & LOW_WORD) * codes.shape[1] + coded])
                is_missing = found == MISSING_CODE
            found = np.int64(places[level_start + select(is_missing, 0, found)] >> 8)
            found = select(is_missing, MISSING_BIN, found)
        lefts[n_left] = back[n_left - i] = draw
        n_left += (found + turn) & 255 <= cut + turn
    return n_left


@inline
def return_stretch(
    move: int, frontier: tuple[np.ndarray, ...], draws: Pointer, spare: Pointer
) -> None:
    """Copy the rows that `sort_stretch` set aside to their final positions in the draws."""
    nodes, splits, plans, _, moves = frontier
    index, start = moves[move, NODE], moves[move, FIRST_ROW]
    size, n_left, node_start = moves[move, N_ROWS], moves[move, RESULT], nodes[index, START]
    first, n_parts = plans[index, FIRST_MOVE], plans[index, N_MOVES]
    left_before = all_left = 0
    for other in range(first, first + n_parts):
        left_before += moves[other, RESULT] * (other < move)
        all_left += moves[other, RESULT]
    if move == first:
        splits[index, LEFT_SIZE] = all_left
    left, right = (
        ahead(draws, node_start + left_before),
        ahead(draws, start + all_left - left_before),
    )
    for i in range(n_left * (n_parts > 1)):
        left[i] = spare[start + i]
    for i in range(size - n_left):
        right[i] = spare[start + size - 1 - i]
