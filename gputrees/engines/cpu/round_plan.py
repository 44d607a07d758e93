"""Divides the work on some boosting nodes into tasks, and gives them histograms from a pool.

A task works on a *stretch* of one node's rows. A *fill* adds them to a histogram, and a *move*
sorts them by side.
"""

import numpy as np

from gputrees.engines.contract import N_NODE_FIELDS, SIZE, START
from gputrees.engines.cpu.native import Pointer, ahead, inline, kernel, pointer, routine

LEAST_MOVED = 2**13  # A node of up to this many rows is always moved by one task.

# The fields of a node's plan: its histogram in the pool or -1, its fills, its moves, and its cut.
SLOT, FIRST_FILL, N_FILLS, FIRST_MOVE, N_MOVES, CUT = range(6)
DECREASE = 6  # the bits of the float64 that `decreases.newton_gains` gives for its split
DEPTHS_LEFT = 7  # how many more depths may grow below it; it is searched only if that is not 0
N_PLAN_FIELDS = 8
# The fields of a stretch. RESULT is a fill's histogram, or how many rows a move sent left.
NODE, FIRST_ROW, N_ROWS, RESULT, N_STRETCH_FIELDS = 0, 1, 2, 3, 4


@routine
def _cut_up(node: Pointer, index: int, n_parts: int, stretches: Pointer) -> None:
    """Divide a node's rows into `n_parts` stretches of about equal length."""
    for part in range(n_parts):
        stretch = ahead(stretches, part * N_STRETCH_FIELDS)
        start, stop = node[SIZE] * part // n_parts, node[SIZE] * (part + 1) // n_parts
        stretch[NODE], stretch[FIRST_ROW], stretch[N_ROWS] = (
            index,
            node[START] + start,
            stop - start,
        )


@inline
def release(slot: int, free: Pointer) -> None:
    """Give a histogram, or -1 for none, back to the pool.

    `free` is a stack, with its height in front. So the next one taken is likely still in the cache.
    """
    if slot >= 0:
        free[0] += 1
        free[free[0]] = slot


@routine
def plan_fills(
    frontier: tuple[np.ndarray, ...],
    first: int,
    stop: int,
    free: Pointer,
    least_kept: int,
    n_threads: int,
) -> int:
    """Give the large nodes from `first` to `stop` a histogram each, and return how many fills.

    A node that has its parent's already needs none. At most `2 * n_threads` fills are extra.
    """
    nodes, _, plans, fills, _ = frontier
    n_rows = n_fills = 0
    for index in range(first, stop):
        n_rows += nodes[index, SIZE] * (plans[index, SLOT] < 0)
    # Each further stretch costs a histogram to clear and add, so a thread gets two only if long.
    fill_rows = min(n_rows // n_threads, max(n_rows // (2 * n_threads), 64 * least_kept))
    fill_rows = max(fill_rows + 1, 8 * least_kept) if n_threads > 1 else n_rows
    for index in range(first, stop):
        node = ahead(pointer(nodes), index * N_NODE_FIELDS)
        plan = ahead(pointer(plans), index * N_PLAN_FIELDS)
        plan[FIRST_FILL], plan[N_FILLS] = n_fills, 0
        if plan[SLOT] < 0 and plan[DEPTHS_LEFT] and node[SIZE] >= least_kept and free[0]:
            plan[SLOT], plan[N_FILLS] = free[free[0]], min(-(-node[SIZE] // fill_rows), free[0])
            _cut_up(node, index, plan[N_FILLS], ahead(pointer(fills), n_fills * N_STRETCH_FIELDS))
            for _ in range(plan[N_FILLS]):
                fills[n_fills, RESULT] = free[free[0]]
                free[0] -= 1
                n_fills += 1
    return n_fills


@kernel
def plan_moves(frontier: tuple[np.ndarray, ...], chosen: np.ndarray, n_threads: int) -> int:
    """Divide the chosen nodes into moves, and count them. At most `8 * n_threads` are extra."""
    nodes, _, plans, _, moves = frontier
    n_rows = n_moves = 0
    for index in chosen:
        n_rows += nodes[index, SIZE]
    move_rows = max(n_rows // (8 * n_threads - 7) + 1, LEAST_MOVED)
    for index in chosen:
        node = ahead(pointer(nodes), index * N_NODE_FIELDS)
        n_own = (node[SIZE] - 1) // move_rows + 1
        plans[index, FIRST_MOVE], plans[index, N_MOVES] = n_moves, n_own
        _cut_up(node, index, n_own, ahead(pointer(moves), n_moves * N_STRETCH_FIELDS))
        n_moves += n_own
    return n_moves
