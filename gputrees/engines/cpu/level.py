"""The kernels that take a forest's level: each node is searched, then moved while it is in cache."""

from typing import Any

import numpy as np

from gputrees.engines.contract import (
    BINNED,
    EXACT,
    KEY,
    N_NODE_FIELDS,
    PURE,
    SIZE,
    SMALL_NODE,
    SQUARES,
    START,
    TEST,
    THRESHOLD,
    TOTAL,
    TREE,
    WEIGHT,
)
from gputrees.engines.cpu.cells import Channels
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    as_floats,
    inline,
    kernel,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.partition import LEFT_SIZE, N_SPLIT_FIELDS, partition, record_split
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.scores import (
    Prefixes,
    class_gain,
    has_newton_gain,
    open_node,
    prefixes_in,
)
from gputrees.engines.cpu.search import Scratch, search_node
from gputrees.engines.cpu.team import claim, claim_next
from gputrees.trees import LOW_WORD

_CACHE_LINE = 64


@kernel
def weigh_draws(
    roots: np.ndarray,
    draws: np.ndarray,
    sums: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    amounts: np.ndarray,
) -> None:
    """Fill `Rows.amounts`, and total the roots."""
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
def _total_channels(rows: Rows, channels: Channels) -> int:
    """Total a node's channels, and return how many it has.

    Classes are numbered afresh, in order, so that deeper nodes deal with ever fewer.
    """
    totals, amounts = channels.totals, rows.amounts
    if channels.n_targets:
        for channel in range(channels.n_targets):
            total = 0.0
            for i in range(rows.size):
                at = (rows.draws[i] & LOW_WORD) * (channels.n_targets + 1) + 1 + channel
                total += channels.sums[at] * (rows.draws[i] >> 32)
            totals[channel] = total
        return channels.n_targets
    last = 0.0
    for i in range(rows.size):
        last = select(amounts[2 * i + 1] > last, amounts[2 * i + 1], last)
    n_before, n_classes, numbers = np.int64(last) + 1, 0, channels.left
    for label in range(n_before):
        totals[label] = 0.0
    for i in range(rows.size):
        totals[np.int64(amounts[2 * i + 1])] += amounts[2 * i]
    for label in range(n_before):
        total = totals[label]
        numbers[label], totals[n_classes] = n_classes, total
        n_classes += total > 0.0
    if 1 < n_classes < n_before:
        for i in range(rows.size):
            amounts[2 * i + 1] = numbers[np.int64(amounts[2 * i + 1])]
    return n_classes


@inline
def _split_node(
    search: Record,
    node: Pointer,
    split: Pointer,
    rows: Rows,
    scratch: Scratch,
    labels: np.ndarray,
    orders: np.ndarray,
    rule: tuple[int, ...],
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> None:
    method, _, group_size, _, _, boosting = rule
    width, by_classes = 2, False
    if channels is not None:
        by_classes = channels.n_targets == 0
    if not by_classes and _is_pure(rows, pointer(labels), labels.shape[1]):
        node[TEST] = PURE
        return
    if channels is not None:
        search.n_channels = _total_channels(rows, channels)
        width = search.n_channels + (not by_classes)
        if width == 1:
            node[TEST] = PURE
            return
    search.n_rows = rows.size
    if boosting:
        for i in range(rows.size):
            search.n_rows -= rows.amounts[2 * i] == 0.0

    how = EXACT if method == BINNED and rows.size <= SMALL_NODE else method
    while True:
        search_node(
            search,
            rows,
            scratch,
            pointer(orders),
            orders.shape[1],
            group_size,
            how,
            node[KEY],
            width,
            prefixes,
            channels,
        )
        if search.best_rank >= 0:
            break
        if how != BINNED or rows.n_coded == 0:
            return
        how = EXACT

    if boosting and not has_newton_gain(search):
        return
    if search.min_gain > 0.0:
        gain = search.score / search.weight
        if channels is not None and search.criterion != SQUARES:
            gain = class_gain(search, channels.totals)
        if gain < search.min_gain:
            return
    record_split(search, node, split)
    spare_amounts = as_floats(ahead(scratch.spare, rows.size))
    split[LEFT_SIZE], node[THRESHOLD] = partition(
        search, rows, scratch.codes, scratch.spare, spare_amounts, method
    )


@inline
def _split_nodes(
    board: np.ndarray,
    work: tuple[np.ndarray, ...],
    level: tuple[Any, ...],
    fit: tuple[Any, ...],
    prefixes: Prefixes | None,
    channels: Channels | None,
) -> int:
    """Split the nodes, `step` of them to a task."""
    nodes, splits, step = level
    table, batch, rule = fit
    bins, bins_by_row, codes, columns, values = table
    draws, amounts, limits, places, _, labels, orders = batch
    _, criterion, group_size, min_rows_split, min_rows_leaf, _ = rule
    search = work[0][0]
    search.criterion, search.min_rows = criterion, min_rows_leaf
    scratch = Scratch(
        pointer(work[1]),
        pointer(work[2]),
        pointer(work[3]),
        pointer(work[4]),
        pointer(work[5]),
        pointer(work[6]),
        pointer(work[7]),
        pointer(work[8]),
    )
    n_features, n_rows = bins.shape
    # Rows this far apart cost fewer cache lines by row than by column.
    sparse = _CACHE_LINE * (n_features // _CACHE_LINE + 1)
    task = claim(pointer(board))
    while task >= 0:
        for index in range(task * step, min((task + 1) * step, len(nodes))):
            node = ahead(pointer(nodes), index * N_NODE_FIELDS)
            start, size = node[START], node[SIZE]
            if size < min_rows_split:
                continue
            by_row = group_size * min(n_rows, size * _CACHE_LINE) > size * sparse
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
            )
            open_node(search, node, pointer(limits), orders)
            split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
            _split_node(
                search, node, split, rows, scratch, labels, orders, rule, prefixes, channels
            )
        task = claim_next(pointer(board))
    return task


@kernel
def split_on_one_channel(
    board: np.ndarray, work: tuple[np.ndarray, ...], level: tuple[Any, ...], fit: tuple[Any, ...]
) -> int:
    return _split_nodes(board, work, level, fit, prefixes_in(work[9], work[10]), None)


@kernel
def split_on_channels(
    board: np.ndarray, work: tuple[np.ndarray, ...], level: tuple[Any, ...], fit: tuple[Any, ...]
) -> int:
    sums, first, length = fit[1][4], pointer(work[9]), work[9].shape[1]
    second, third = ahead(first, length), ahead(first, 2 * length)
    channels = Channels(first, second, third, pointer(sums), sums.shape[2] - 1)
    return _split_nodes(board, work, level, fit, None, channels)
