"""Splits a forest's nodes. A node's rows move right after its search, while they are cached."""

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
    as_words,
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
def rows_of(node: Pointer, fit: tuple[Any, ...], copied: Pointer, is_copied: bool) -> Rows:
    """Point to a node's rows, and to the layout in which its bins take fewer cache lines.

    If the node `is_copied`, the high word of each draw is the row of `copied` that has its bins.
    """
    (bins, bins_by_row, codes, columns, values), batch, rule = fit
    draws, amounts, _, places, sums, _, _ = batch
    _, max_features, _, _, signs = rule
    (n_features, n_rows), size = bins.shape, node[SIZE]
    row_bytes = _CACHE_LINE * (n_features // _CACHE_LINE + 1)
    by_row = is_copied or max_features * min(n_rows, size * _CACHE_LINE) > size * row_bytes
    return Rows(
        size,
        ahead(pointer(draws), node[START]),
        ahead(pointer(amounts), 2 * node[START]),
        select(is_copied, copied, select(by_row, pointer(bins_by_row), pointer(bins))),
        select(by_row, 1, n_rows),
        select(by_row, n_features, 1),
        pointer(codes),
        codes.shape[1],
        pointer(columns),
        pointer(values),
        ahead(pointer(places), node[TREE] * places.shape[1]),
        pointer(sums),
        pointer(signs),
        ahead(as_words(pointer(draws)), 2 * node[START] + is_copied),
    )


@inline
def fetch_rows(node: Pointer, n_rows: int, fit: tuple[Any, ...], bins: bool, codes: bool) -> None:
    """Prefetch the bins or codes of a node's first rows, if the table outgrows the cache."""
    keep_loops_plain()
    (_, by_row, coded, _, _), (draws, _, _, _, _, labels, _), _ = fit
    n_features, n_coded = by_row.shape[1], coded.shape[1]
    for i in range(n_rows * (by_row.size + 4 * coded.size > _CACHED_BYTES)):
        row = pointer(draws)[node[START] + i] & LOW_WORD
        if bins:
            prefetch(ahead(pointer(by_row), row * n_features))
            prefetch(ahead(pointer(by_row), row * n_features + n_features - 1))
        if codes:
            prefetch(ahead(pointer(labels), row * labels.shape[1]))
            for column in (0, n_coded >> 1, n_coded - 1):
                prefetch(ahead(pointer(coded), row * n_coded + column))


@inline
def split_node(
    search: Record,
    scratch: Scratch,
    node: Pointer,
    rows: Rows,
    split: Pointer,
    fit: tuple[Any, ...],
) -> None:
    """Search a node that has enough rows. If it takes a split, record that and move its rows."""
    _, (_, _, limits, _, _, labels, orders), (method, max_features, _, boosting, _) = fit
    n_ordered = orders.shape[1]
    if not begin_search(search, node, rows, scratch, labels, limits, orders, boosting):
        return
    search.start = node[START]
    how = EXACT if method == BINNED and rows.size <= SMALL_NODE else method
    search_node(search, rows, scratch, pointer(orders), n_ordered, max_features, how)
    if search.best_rank < 0 and how == BINNED and rows.n_coded:
        search_node(search, rows, scratch, pointer(orders), n_ordered, max_features, EXACT)
    if takes_split(search, scratch, boosting):
        record_split(search, node, split)
        split[LEFT_SIZE], node[THRESHOLD] = partition(
            search, rows, scratch.codes, scratch.slots, scratch.spare, method
        )


@kernel
def split_nodes(
    board: np.ndarray, work: WorkSpace, frontier: tuple[Any, ...], fit: tuple[Any, ...]
) -> int:
    """Search and partition the nodes of a frontier. Each task is `task_nodes` of them."""
    keep_loops_plain()
    nodes, splits, task_nodes = frontier
    (bins, _, codes, _, _), _, (_, _, least_rows, _, _) = fit
    search, scratch, is_all_coded = work.search[0], scratch_in(work), codes.shape[1] == len(bins)
    task = claim(pointer(board))
    while task >= 0:
        for index in range(task * task_nodes, min((task + 1) * task_nodes, len(nodes))):
            node = ahead(pointer(nodes), index * N_NODE_FIELDS)
            later = ahead(node, 2 * N_NODE_FIELDS)
            # The rows of deep nodes lie all over memory, so those of a later one are fetched now.
            if index + 2 < len(nodes) and later[SIZE] > 1:
                is_small, n_rows = later[SIZE] <= SMALL_NODE, min(later[SIZE], SMALL_NODE)
                fetch_rows(later, n_rows, fit, not (is_small and is_all_coded), is_small)
            if node[SIZE] >= least_rows:
                split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
                split_node(
                    search, scratch, node, rows_of(node, fit, pointer(bins), False), split, fit
                )
        task = claim_next(pointer(board))
    return task
