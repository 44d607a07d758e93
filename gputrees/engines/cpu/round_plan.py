"""Divides the work of a boosting frontier into tasks, and gives nodes histograms from a pool.

A task works on a *stretch* of one node's rows. A *fill* adds them to a histogram, and a *move*
sorts them by side.
"""

import numpy as np

from gputrees.engines.contract import N_NODE_FIELDS, SIZE, START, TEST
from gputrees.engines.cpu.native import Pointer, ahead, kernel, pointer, routine

LEAST_MOVED = 2**13  # A node of up to this many rows is always moved by one task.

# The fields of a node's plan: its histogram in the pool or -1, its fills, its moves and its cut.
SLOT, FIRST_FILL, N_FILLS, FIRST_MOVE, N_MOVES, CUT, N_PLAN_FIELDS = range(7)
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


@kernel
def plan_frontier(
    above: tuple[np.ndarray, np.ndarray],
    frontier: tuple[np.ndarray, ...],
    is_free: np.ndarray,
    least_kept: int,
    n_parts: int,
) -> tuple[int, int]:
    """Give nodes their histograms and stretches. Return the numbers of fills and of moves."""
    (parents, parent_plans), (nodes, _, plans, fills, moves) = above, frontier
    for slot in range(len(is_free)):
        is_free[slot] = True
    n_free, n_rows, index = len(is_free), 0, 0
    for index in range(len(nodes)):
        plans[index, SLOT], plans[index, N_FILLS] = -1, 0
        n_rows += nodes[index, SIZE]
    # With one thread, `n_parts` is 1, and so no node is divided.
    move_rows = max(n_rows // (4 * n_parts - 3) + 1, LEAST_MOVED)
    # The larger child takes over its parent's histogram.
    index = 0
    for parent in range(len(parents)):
        if parents[parent, TEST] >= 0:
            larger = index + (nodes[index + 1, SIZE] > nodes[index, SIZE])
            if parent_plans[parent, SLOT] >= 0 and nodes[larger, SIZE] >= least_kept:
                plans[larger, SLOT] = parent_plans[parent, SLOT]
                is_free[plans[larger, SLOT]] = False
                n_free -= 1
                n_rows -= nodes[larger, SIZE]
            index += 2

    n_fills = n_moves = slot = 0
    fill_rows = max(n_rows // n_parts + 1, 8 * least_kept)
    for index in range(len(nodes)):
        node, plan = ahead(pointer(nodes), index * N_NODE_FIELDS), plans[index]
        if plan[SLOT] < 0 and node[SIZE] >= least_kept and n_free:
            more = min((node[SIZE] - 1) // fill_rows, n_free - 1)
            n_free -= 1 + more
            plan[FIRST_FILL], plan[N_FILLS] = n_fills, 1 + more
            _cut_up(node, index, 1 + more, ahead(pointer(fills), n_fills * N_STRETCH_FIELDS))
            for _ in range(1 + more):
                while not is_free[slot]:
                    slot += 1
                fills[n_fills, RESULT], is_free[slot] = slot, False
                n_fills += 1
            plan[SLOT] = fills[plan[FIRST_FILL], RESULT]
        n_own = (node[SIZE] - 1) // move_rows + 1
        plan[FIRST_MOVE], plan[N_MOVES] = n_moves, n_own
        _cut_up(node, index, n_own, ahead(pointer(moves), n_moves * N_STRETCH_FIELDS))
        n_moves += n_own
    return n_fills, n_moves
