"""Decides which nodes of a boosting round are split next, between the phases of `rounds.py`.

Nodes grow in *waves*: some splits are chosen, their rows move, and their children are searched.
With no limit on leaves, a wave takes every split, and so is a frontier.

Under a limit, each tree keeps its best splits so far in the order of `training/best_first.py`, and
a wave takes the first of them that has no children yet. That split is sure to stay. To keep several
threads busy, a wave also takes the next few as *guesses*, which stronger splits may yet push out.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.trees import LEAF
from gputrees.engines.contract import CHILD, N_NODE_FIELDS, SIZE, START, TEST, THRESHOLD, TREE
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    float64_of,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    routine,
)
from gputrees.engines.cpu.partition import make_children
from gputrees.engines.cpu.round_plan import (
    DECREASE,
    DEPTHS_LEFT,
    FIRST_FILL,
    N_FILLS,
    RESULT,
    SLOT,
    plan_fills,
    plan_moves,
    release,
)
from gputrees.engines.cpu.rounds import FILL, RETURN, SEARCH, SORT

BETWEEN_WAVES, GROWN = -1, -2  # the phases in which there is no task
# With more rows for each thread, a wave is shared well as it is, and a wrong guess would be costly.
_GUESSED_ROWS = 2**12

STATE = np.dtype(
    [
        ("phase", "i8"),
        ("first_task", "i8"),  # of this phase, on the board
        ("first", "i8"),  # The nodes from `first` to `stop` are being searched,
        ("stop", "i8"),
        ("family", "i8"),  # and a task takes this many of them.
        ("n_chosen", "i8"),
        ("n_moves", "i8"),
        ("first_tree", "i8"),  # Earlier trees are finished.
        ("n_guesses", "i8"),  # that may still be made
        ("n_rows_left", "i8"),  # to move, before the kernel returns to Python
        ("n_splits", "i8"),  # the most in a tree, or 0 for any number
        ("n_threads", "i8"),
        ("least_kept", "i8"),  # as in `RoundSpace`
    ]
)


class Waves(NamedTuple):
    state: Any  # a `STATE`
    free: Any  # the stack of free histograms
    chosen: Any  # the nodes that the latest wave splits
    orders: Any  # for each tree, the length of its order, and then the nodes in it


@inline
def _comes_before(node: int, other: int, nodes: np.ndarray, plans: np.ndarray) -> bool:
    """Whether one split is stronger than another. Ties go to the shallower, then to the left."""
    if plans[node, DECREASE] != plans[other, DECREASE]:
        return float64_of(plans[node, DECREASE]) > float64_of(plans[other, DECREASE])
    if plans[node, DEPTHS_LEFT] != plans[other, DEPTHS_LEFT]:
        return plans[node, DEPTHS_LEFT] > plans[other, DEPTHS_LEFT]
    return nodes[node, START] < nodes[other, START]


@inline
def _insert(
    node: int, parent: int, order: Pointer, n_splits: int, nodes: np.ndarray, plans: np.ndarray
) -> int:
    """Put a split before the first weaker one after its parent. Return what falls out, or -1."""
    keep_loops_plain()
    is_after_parent = parent < 0
    for at in range(1, order[0] + 1):
        if is_after_parent and _comes_before(node, order[at], nodes, plans):
            for later in range(at, order[0] + 1):
                node, order[later] = order[later], node
            break
        is_after_parent |= order[at] == parent
    if order[0] == n_splits:  # Only a full order can have lost the parent.
        return node
    order[0] += 1
    order[order[0]] = node
    return -1


@inline
def _take_in(state: Record, waves: Waves, frontier: tuple[np.ndarray, ...]) -> None:
    """Rank the splits that were just found, and free the histograms that no child will need."""
    keep_loops_plain()
    (nodes, _, plans, fills, _), free = frontier, pointer(waves.free)
    for index in range(state.first, state.stop):
        for part in range(1, plans[index, N_FILLS]):
            release(fills[plans[index, FIRST_FILL] + part, RESULT], free)
        leaf = index if nodes[index, TEST] < 0 else -1
        if leaf < 0 and state.n_splits:
            parent = waves.chosen[(index - state.first) >> 1] if state.first else -1
            order = ahead(pointer(waves.orders), nodes[index, TREE] * waves.orders.shape[1])
            leaf = _insert(index, parent, order, state.n_splits, nodes, plans)
        if leaf >= 0:
            release(plans[leaf, SLOT], free)
            nodes[leaf, TEST], plans[leaf, SLOT] = LEAF, -1
            nodes[leaf, THRESHOLD] = nodes[leaf, CHILD] = 0


@inline
def _choose(state: Record, waves: Waves, nodes: np.ndarray) -> None:
    """List the nodes that the next wave splits."""
    keep_loops_plain()
    chosen, orders, n_chosen = pointer(waves.chosen), waves.orders, 0
    if not state.n_splits:
        for index in range(state.first, state.stop):
            chosen[n_chosen] = index
            n_chosen += nodes[index, TEST] >= 0
    else:
        # One thread grows one tree after another, which keeps its histograms in the cache.
        n_wanted = 3 * state.n_threads - 2
        for tree in range(state.first_tree, len(orders)):
            n_own, n_rows, most = 0, 0, -(-n_wanted // (len(orders) - state.first_tree))
            for at in range(1, orders[tree, 0] + 1):
                index, is_guess = orders[tree, at], n_own > 0
                if nodes[index, CHILD]:
                    continue
                n_rows += nodes[index, SIZE]
                # The nearer a guess is to the end of the order, the sooner it is pushed out.
                is_unlikely = at + 2 * n_own > state.n_splits or not state.n_guesses
                if is_guess and (is_unlikely or n_rows > state.n_threads * _GUESSED_ROWS):
                    break
                chosen[n_chosen] = index
                n_chosen, n_own = n_chosen + 1, n_own + 1
                state.n_guesses -= is_guess
                if n_own == most:
                    break
            state.first_tree += n_chosen == 0
            if n_chosen >= 2 * n_wanted - 1:
                break
    state.n_chosen = n_chosen


@inline
def _add_children(state: Record, waves: Waves, frontier: tuple[np.ndarray, ...]) -> None:
    """Append the children of the chosen nodes. The larger takes over its parent's histogram."""
    keep_loops_plain()
    nodes, splits, plans, _, _ = frontier
    state.first, state.family = state.stop, 2
    for index in waves.chosen[: state.n_chosen]:
        left, tree = state.stop, nodes[index, TREE]
        state.stop += make_children(nodes[index : index + 1], splits[index:], nodes[left:])
        state.n_rows_left -= nodes[index, SIZE]
        nodes[index, CHILD] = left
        # No child of the last split in a full order could get into it.
        last = state.n_splits
        is_last = last > 0 and waves.orders[tree, 0] == last and waves.orders[tree, last] == index
        for child in (left, left + 1):
            plans[child, DEPTHS_LEFT] = 0 if is_last else plans[index, DEPTHS_LEFT] - 1
            plans[child, SLOT] = -1
        larger = left + (nodes[left + 1, SIZE] > nodes[left, SIZE])
        if nodes[larger, SIZE] >= state.least_kept:
            plans[larger, SLOT] = plans[index, SLOT]
        else:
            release(plans[index, SLOT], pointer(waves.free))
        plans[index, SLOT] = -1


@routine
def next_phase(waves: Waves, frontier: tuple[np.ndarray, ...]) -> int:
    """Go on to the next phase that has tasks, and return their number, or 0 to end the call."""
    compile_apart()
    keep_loops_plain()
    state, n_tasks = waves.state[0], 0
    while not n_tasks:
        if state.phase == BETWEEN_WAVES:
            state.phase, free = FILL, pointer(waves.free)
            n_tasks = plan_fills(
                frontier, state.first, state.stop, free, state.least_kept, state.n_threads
            )
        elif state.phase == FILL:
            state.phase, n_tasks = SEARCH, (state.stop - state.first) // state.family
        elif state.phase == SEARCH:
            _take_in(state, waves, frontier)
            _choose(state, waves, frontier[0])
            state.n_moves = plan_moves(frontier, waves.chosen[: state.n_chosen], state.n_threads)
            state.phase, n_tasks = SORT, state.n_moves
        elif state.phase == SORT:
            state.phase, n_tasks = RETURN, state.n_moves * (state.n_moves > state.n_chosen)
        else:
            _add_children(state, waves, frontier)
            goes_on = state.n_chosen and (state.n_splits or frontier[2][state.first, DEPTHS_LEFT])
            state.phase = BETWEEN_WAVES if goes_on else GROWN
            if not goes_on or state.n_rows_left <= 0:
                break
    return n_tasks


@kernel
def list_by_depth(nodes: np.ndarray, n_first: int, listed: np.ndarray, ends: np.ndarray) -> int:
    """Copy the first nodes and their descendants to `listed`, one frontier after another.

    `ends` gets where each frontier ends there, and their number is returned.
    """
    keep_loops_plain()
    source, target, start, stop = pointer(nodes), pointer(listed), 0, n_first
    depth = 0
    for at in range(n_first * N_NODE_FIELDS):
        target[at] = source[at]
    while start < stop:
        ends[depth], n_children = stop, 0
        for index in range(start, stop):
            if listed[index, TEST] >= 0:
                pair = ahead(source, listed[index, CHILD] * N_NODE_FIELDS)
                for at in range(2 * N_NODE_FIELDS):
                    target[(stop + n_children) * N_NODE_FIELDS + at] = pair[at]
                listed[index, CHILD] = n_children
                n_children += 2
        start, stop, depth = stop, stop + n_children, depth + 1
    return depth
