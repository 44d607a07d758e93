"""Splits a forest's frontier. A node's rows move right after its search, while they are cached."""

from typing import Any

import numpy as np

from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINNED,
    EXACT,
    N_NODE_FIELDS,
    PURE,
    SIZE,
    SMALL_NODE,
    START,
    TEST,
    THRESHOLD,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.buckets import CLASSES, TARGETS, Scratch
from gputrees.engines.cpu.channels import decrease_of_best
from gputrees.engines.cpu.gains import has_newton_gain, open_node
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    prefetch,
    routine,
    select,
)
from gputrees.engines.cpu.partition import LEFT_SIZE, N_SPLIT_FIELDS, partition, record_split
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.search import search_node
from gputrees.engines.cpu.thread_pool import claim, claim_next
from gputrees.engines.cpu.vectors import lane_sum, load, quad, store
from gputrees.engines.cpu.work_space import WorkSpace, scratch_in

_CACHE_LINE = 64
_CACHED_BYTES = 2**22


@kernel
def weigh_draws(
    roots: np.ndarray,
    draws: np.ndarray,
    sums: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    amounts: np.ndarray,
) -> None:
    """Fill `Rows.amounts` for every draw, and set the WEIGHT and TOTAL of the roots."""
    n_sets, n_rows, width = sums.shape
    out = pointer(amounts)
    for tree in range(len(roots)):
        own = ahead(pointer(sums), tree % n_sets * n_rows * width)
        weight = total = 0.0
        for i in range(roots[tree, START], roots[tree, START] + roots[tree, SIZE]):
            row, times = pointer(draws)[i] & LOW_WORD, pointer(draws)[i] >> 32
            out[2 * i] = own[row * width] * times
            out[2 * i + 1] = pointer(labels)[row] if n_classes else own[row * width + 1] * times
            weight += out[2 * i]
            total += out[2 * i + 1]
        roots[tree, WEIGHT], roots[tree, TOTAL] = np.int64(weight), np.int64(total)


@inline
def _is_pure(rows: Rows, labels: Pointer, width: int) -> bool:
    first = ahead(labels, (rows.draws[0] & LOW_WORD) * width)
    for column in range(width):
        for i in range(1, rows.size):
            if labels[(rows.draws[i] & LOW_WORD) * width + column] != first[column]:
                return False
    return width > 0


@routine
def _total_classes(rows: Rows, totals: Pointer, numbers: Pointer, fours: Pointer) -> int:
    """Sum a node's weight by class into `totals`, and return how many classes it has.

    The classes that are present are renumbered from 0, in order, so that deeper nodes have fewer to
    go through.
    """
    compile_apart()
    keep_loops_plain()
    amounts, last = rows.amounts, 0
    # Each class has four sums, taken in turn, so that no addition waits on the one before.
    for i in range(rows.size):
        label = int(amounts[2 * i + 1])
        fours[4 * label + (i & 3)] += amounts[2 * i]
        last = select(label > last, label, last)
    n_before, n_classes = last + 1, 0
    for label in range(n_before):
        numbers[label], totals[n_classes] = n_classes, lane_sum(load(fours, 4 * label))
        n_classes += totals[n_classes] > 0.0
        store(fours, 4 * label, quad(0.0))
    store(totals, n_classes, quad(0.0))
    if 1 < n_classes < n_before:
        for i in range(rows.size):
            amounts[2 * i + 1] = numbers[np.int64(amounts[2 * i + 1])]
    return n_classes


@inline
def _total_targets(search: Record, rows: Rows, totals: Pointer) -> None:
    n_targets = search.n_channels
    for channel in range(n_targets):
        total = 0.0
        for i in range(rows.size):
            at = (rows.draws[i] & LOW_WORD) * (n_targets + 1) + 1 + channel
            total += rows.sums[at] * (rows.draws[i] >> 32)
        totals[channel] = total
    totals[n_targets] = search.weight


@inline
def begin_search(
    search: Record,
    node: Pointer,
    rows: Rows,
    scratch: Scratch,
    labels: np.ndarray,
    limits: np.ndarray,
    orders: np.ndarray,
    boosting: int,
) -> bool:
    """Total a node's rows for its search. If they share one target, mark it and return False."""
    if search.kind == CLASSES:
        search.n_channels = _total_classes(rows, scratch.totals, scratch.passed, scratch.buckets)
        search.width, is_pure = (search.n_channels + 3) & ~3, search.n_channels == 1
    else:
        is_pure = _is_pure(rows, pointer(labels), labels.shape[1])
    if is_pure:
        node[TEST] = PURE
        return False
    open_node(search, node, pointer(limits), orders)
    if search.kind == TARGETS:
        _total_targets(search, rows, scratch.totals)
    search.n_rows = rows.size
    for i in range(rows.size * boosting):
        search.n_rows -= rows.amounts[2 * i] == 0.0
    return True


@inline
def takes_split(search: Record, scratch: Scratch, boosting: int) -> bool:
    """Whether the search has found a split that passes `array.gains.is_worthwhile`."""
    if search.best_rank < 0:
        return False
    if boosting:
        return has_newton_gain(search)
    least = search.min_decrease
    return least == 0.0 or decrease_of_best(search, scratch.totals) >= least


@inline
def _fetch_ahead(node: Pointer, rows: Rows, first_draw: Pointer, by_row: np.ndarray) -> None:
    """Prefetch the first rows of a later node, as those of deep nodes lie all over memory."""
    n_features = by_row.shape[1]
    for i in range(select(node[SIZE] < SMALL_NODE, node[SIZE], SMALL_NODE) * (node[SIZE] > 1)):
        row = first_draw[node[START] + i] & LOW_WORD
        if node[SIZE] > SMALL_NODE or rows.n_coded < n_features:
            prefetch(ahead(pointer(by_row), row * n_features))
            prefetch(ahead(pointer(by_row), row * n_features + n_features - 1))
        if node[SIZE] <= SMALL_NODE:
            for column in (0, rows.n_coded >> 1, rows.n_coded - 1):
                prefetch(ahead(rows.codes, row * rows.n_coded + column))


@kernel
def split_nodes(
    board: np.ndarray, work: WorkSpace, frontier: tuple[Any, ...], fit: tuple[Any, ...]
) -> int:
    """Search and partition the nodes of a frontier. Each task is `task_nodes` of them."""
    keep_loops_plain()
    (nodes, splits, task_nodes), (table, batch, rule) = frontier, fit
    bins, bins_by_row, codes, columns, values = table
    draws, amounts, limits, places, sums, labels, orders = batch
    method, max_features, min_rows_split, boosting, signs = rule
    search, scratch, (n_features, n_rows) = work.search[0], scratch_in(work), bins.shape
    n_ordered = orders.shape[1]
    row_bytes = _CACHE_LINE * (n_features // _CACHE_LINE + 1)
    is_far = bins.size + 4 * codes.size > _CACHED_BYTES
    task = claim(pointer(board))
    while task >= 0:
        for index in range(task * task_nodes, min((task + 1) * task_nodes, len(nodes))):
            node = ahead(pointer(nodes), index * N_NODE_FIELDS)
            start, size = node[START], node[SIZE]
            # Read the layout in which this node's bins take fewer cache lines.
            by_row = max_features * min(n_rows, size * _CACHE_LINE) > size * row_bytes
            rows = Rows(
                size,
                ahead(pointer(draws), start),
                ahead(pointer(amounts), 2 * start),
                select(by_row, pointer(bins_by_row), pointer(bins)),
                select(by_row, 1, n_rows),
                select(by_row, n_features, 1),
                pointer(codes),
                codes.shape[1],
                pointer(columns),
                pointer(values),
                ahead(pointer(places), node[TREE] * places.shape[1]),
                pointer(sums),
                pointer(signs),
            )
            if is_far and index + 2 < len(nodes):
                _fetch_ahead(ahead(node, 2 * N_NODE_FIELDS), rows, pointer(draws), bins_by_row)
            if size < min_rows_split:
                continue
            if not begin_search(search, node, rows, scratch, labels, limits, orders, boosting):
                continue

            how = EXACT if method == BINNED and size <= SMALL_NODE else method
            search_node(search, rows, scratch, pointer(orders), n_ordered, max_features, how)
            if search.best_rank < 0 and how == BINNED and rows.n_coded:
                how = EXACT
                search_node(search, rows, scratch, pointer(orders), n_ordered, max_features, how)
            if not takes_split(search, scratch, boosting):
                continue
            split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
            record_split(search, node, split)
            split[LEFT_SIZE], node[THRESHOLD] = partition(
                search, rows, scratch.codes, scratch.slots, scratch.spare, method
            )
        task = claim_next(pointer(board))
    return task
