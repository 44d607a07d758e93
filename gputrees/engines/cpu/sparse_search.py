"""Searches the nodes of a sparse table one by one, for forests and for any exact search.

A large node finds its cells by going through those of the features that it drew. A small one goes
through those of its rows. The bucket of zero is the node's sums less those of the stored cells.
"""

from typing import Any

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINNED,
    EXACT,
    MISSING_BIN,
    N_NODE_FIELDS,
    RANDOM,
    SMALL_NODE,
    THRESHOLD,
    StoredCells,
)
from gputrees.engines.cpu.buckets import PAIRS, RANKS_PER_SCAN, Scratch, add_row, scan_slots
from gputrees.engines.cpu.frontier import begin_search, rows_of, takes_split
from gputrees.engines.cpu.gains import feature_at, rank_of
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
from gputrees.engines.cpu.partition import LEFT_SIZE, N_SPLIT_FIELDS, record_split
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.slots import draw_threshold
from gputrees.engines.cpu.sparse_cells import (
    Lists,
    cells_in,
    list_by_feature,
    list_by_rows,
    lists_in,
    mark_members,
    order_of,
    partition_by_cells,
    position_of,
    sort_listed,
)
from gputrees.engines.cpu.thread_pool import claim, claim_next
from gputrees.engines.cpu.work_space import WorkSpace, scratch_in

_STORED = MISSING_BIN + 1  # a spare bucket, which sums all of a feature's cells
# In visits to a cell of a feature: a visit to the feature, to a cell of a row, and a cell's sort.
_FEATURE_COST, _ROW_CELL_COST, _SORT_COST = 12, 2, 8


@inline
def _add_zeros(search: Record, scratch: Scratch, slot: int) -> None:
    buckets, width = scratch.buckets, search.width
    scratch.counts[slot] += search.n_rows - scratch.counts[_STORED]
    for at in range(width):
        buckets[slot * width + at] += scratch.totals[at] - buckets[_STORED * width + at]


@routine
def _scan(search: Record, scratch: Scratch, n_slots: int, rank: int, is_last: bool) -> bool:
    compile_apart()
    is_best = scan_slots(search, scratch, 0, n_slots, rank, np.int64(is_last))
    if is_best:
        search.cut = scratch.slot_codes[search.cut]
    return is_best


@routine
def _search_feature(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    cells: StoredCells,
    listed: tuple[Pointer, int],
    feature: int,
    position: int,
    method: int,
) -> None:
    """Search one feature, given the ascending list of its cells in the node and their number."""
    compile_apart()
    keep_loops_plain()
    (found, n_found), kind, width = listed, search.kind, search.width
    zero, search.sign = np.int64(cells.zero_codes[feature]), rows.signs[feature]
    n_values, zero_at = np.int64(n_found < rows.size), select(n_found < rows.size, 0, n_found)
    low, high = (zero, zero) if n_values else (MISSING_CODE, -MISSING_CODE)
    for at in range(n_found):
        code = np.int64(cells.codes[found[at] >> 32])
        add_row(kind, search, rows, found[at] & LOW_WORD, scratch, _STORED, width)
        if code == MISSING_CODE:
            add_row(kind, search, rows, found[at] & LOW_WORD, scratch, MISSING_BIN, width)
        else:
            n_values, zero_at = n_values + 1, zero_at + (code < zero)
            low, high = min(low, code), max(high, code)
    threshold, cut = 0, high
    if method == RANDOM and low < high:
        threshold, cut = draw_threshold(rows, search.seed, feature, low, high)

    # The values ascend, with zero among them. Each that differs from the last takes the next slot.
    slot, last, rank, is_best = -1, MISSING_CODE, rank_of(position), False
    for at in range(n_values):
        item, value = 0, select(method == BINNED, np.int64(cells.zero_bins[feature]), zero)
        if at != zero_at:
            item = found[at - (at > zero_at)]
            value = np.int64(
                cells.bins[item >> 32] if method == BINNED else cells.codes[item >> 32]
            )
        if method == RANDOM:
            value = select(value <= cut, cut, high)
        if value != last and slot == MISSING_BIN - 1:
            is_best |= _scan(search, scratch, MISSING_BIN, rank, False)
            slot, rank = -1, rank + RANKS_PER_SCAN
        slot += value != last
        scratch.slot_codes[slot] = last = value
        if at == zero_at:
            _add_zeros(search, scratch, slot)
        else:
            add_row(kind, search, rows, item & LOW_WORD, scratch, slot, width)
    if _scan(search, scratch, slot + 1, rank, True) | is_best:
        search.feature, search.by_bin, search.threshold = feature, method == BINNED, threshold
    scratch.counts[_STORED] = 0
    for at in range(width):
        scratch.buckets[_STORED * width + at] = 0.0


@routine
def _search_node(
    search: Record,
    rows: Rows,
    scratch: Scratch,
    cells: StoredCells,
    lists: Lists,
    drawing: tuple[Any, ...],
    method: int,
) -> None:
    """Search one group of features after another, until one splits the node.

    A feature needs `min_rows` cells in the node, as one side of any split has no zeros.
    """
    compile_apart()
    keep_loops_plain()
    orders, order, max_features, cells_per_feature = drawing
    n_ordered = order.length
    cell_cost = _ROW_CELL_COST + _SORT_COST * max_features // n_ordered
    start, budget = 0, rows.size * lists.cells_per_row * cell_cost
    while start < n_ordered and search.best_rank < 0:
        stop = following = min(start + max_features, n_ordered)
        budget -= (stop - start) * (_FEATURE_COST + cells_per_feature)
        n_found = -1
        if budget < 0:
            n_found, following = list_by_rows(search, rows, cells, lists, order, start, stop)
        if n_found < 0:
            mark_members(rows, lists, True)
            for position in range(start, stop):
                feature = feature_at(search, orders, n_ordered, position)
                listed = lists.found, list_by_feature(cells, feature, lists)
                if listed[1] >= search.min_rows:
                    _search_feature(search, rows, scratch, cells, listed, feature, position, method)
            mark_members(rows, lists, False)
        else:
            sort_listed(lists, n_found, scratch.digits)
            first = 0
            for end in range(1, n_found + 1):
                feature = lists.keys[first]
                if end == n_found or lists.keys[end] != feature:
                    listed, first = (ahead(lists.found, first), end - first), end
                    at = position_of(search, order, feature)
                    if listed[1] >= search.min_rows:
                        _search_feature(search, rows, scratch, cells, listed, feature, at, method)
        start = following - select(following < n_ordered, following % max_features, 0)


@inline
def sparse_rows_of(node: Pointer, fit: tuple[Any, ...]) -> Rows:
    """Describe a node's rows. Its dense bins are empty, so there is no copy of them either."""
    return rows_of(node, fit, pointer(fit[0][0]), False)


@kernel
def split_nodes(
    board: np.ndarray,
    work: WorkSpace,
    own_lists: Lists,
    frontier: tuple[Any, ...],
    fit: tuple[Any, ...],
    sparse: tuple[StoredCells, tuple[np.ndarray, np.ndarray], bool],
) -> int:
    """Search and partition the nodes of a frontier. Each task is `task_nodes` of them."""
    keep_loops_plain()
    (nodes, splits, task_nodes), (stored, inverse, has_codes) = frontier, sparse
    _, (_, _, limits, _, _, labels, orders), (method, max_features, least_rows, boosting, _) = fit
    search, scratch = work.search[0], scratch_in(work)
    cells, lists = cells_in(stored), lists_in(own_lists)
    mean_cells = len(stored.rows) // len(stored.zero_bins)
    task = claim(pointer(board))
    while task >= 0:
        for index in range(task * task_nodes, min((task + 1) * task_nodes, len(nodes))):
            node = ahead(pointer(nodes), index * N_NODE_FIELDS)
            rows = sparse_rows_of(node, fit)
            if rows.size < least_rows:
                continue
            if not begin_search(search, node, rows, scratch, labels, limits, orders, boosting):
                continue
            if search.kind == PAIRS:
                scratch.totals[0], scratch.totals[1] = search.weight, search.total
            order = order_of(search, inverse, orders.shape[1])
            drawing = pointer(orders), order, max_features, mean_cells
            how = EXACT if method == BINNED and rows.size <= SMALL_NODE else method
            _search_node(search, rows, scratch, cells, lists, drawing, how)
            if search.best_rank < 0 and how == BINNED and has_codes:
                _search_node(search, rows, scratch, cells, lists, drawing, EXACT)
            if takes_split(search, scratch, boosting):
                split = ahead(pointer(splits), index * N_SPLIT_FIELDS)
                record_split(search, node, split)
                split[LEFT_SIZE], node[THRESHOLD] = partition_by_cells(
                    search, rows, scratch, cells, lists, method
                )
        task = claim_next(pointer(board))
    return task
