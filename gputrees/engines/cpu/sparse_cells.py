"""Lists the stored cells of one node of a sparse table, and moves its rows by them.

A listed cell is `cell << 32 | i`: its number in the table, and its row's index in the node. Cells
are numbered by feature and then by code, so a list in ascending order is ready to be searched.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, MISSING_CODE
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINS_ONLY,
    MISSING_BIN,
    VALUE_START,
    StoredCells,
)
from gputrees.engines.cpu.buckets import Scratch
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.partition import move_rows, threshold_between
from gputrees.engines.cpu.rows import Rows, column_of
from gputrees.engines.cpu.slots import radix_sort

# A node with more than one in this many of the table's cells is always listed by feature.
_LISTED_SHARE = 8


class Lists(NamedTuple):
    """One thread's work space for listing cells: as arrays, or in a kernel as pointers."""

    members: Any  # for each row of the table, its index in the node, or else -1
    found: Any  # the listed cells
    numbers: Any  # the cells that were met row by row, before they are sorted
    owners: Any  # `feature << 32 | i` for each of those
    keys: Any  # two words for each, for the sort
    room: int  # the most cells that can be listed
    cells_per_row: int


def make_lists(stored: StoredCells) -> Lists:
    n_rows, n_cells = len(stored.row_starts) - 1, len(stored.rows)
    room = max(n_rows, n_cells // _LISTED_SHARE)
    return Lists(
        np.full(n_rows, -1, np.int32),
        np.empty(room + 1, np.int64),
        np.empty(room + 1, np.int32),
        np.empty(room + 1, np.int64),
        np.empty(2 * room + 2, np.int64),
        room,
        n_cells // n_rows + 1,
    )


@inline
def lists_in(lists: Lists) -> Lists:
    members, found, numbers, owners, keys, room, cells_per_row = lists
    return Lists(
        pointer(members),
        pointer(found),
        pointer(numbers),
        pointer(owners),
        pointer(keys),
        room,
        cells_per_row,
    )


@inline
def cells_in(stored: StoredCells) -> StoredCells:
    return StoredCells(
        pointer(stored.starts),
        pointer(stored.rows),
        pointer(stored.codes),
        pointer(stored.bins),
        pointer(stored.zero_codes),
        pointer(stored.zero_bins),
        pointer(stored.row_starts),
        pointer(stored.row_features),
        pointer(stored.row_cells),
    )


@inline
def mark_members(rows: Rows, lists: Lists, is_entering: bool) -> None:
    """Put the node's rows into `lists.members`, or take them out again."""
    keep_loops_plain()
    for i in range(rows.size):
        lists.members[rows.draws[i] & LOW_WORD] = select(is_entering, i, -1)


@inline
def list_by_feature(cells: StoredCells, feature: int, lists: Lists) -> Any:
    """Go through a feature's cells, and list those of the marked rows. Return their number."""
    keep_loops_plain()
    n_found = np.int64(0)
    for cell in range(cells.starts[feature], cells.starts[feature + 1]):
        i = np.int64(lists.members[cells.rows[cell]])
        lists.found[n_found] = cell << 32 | i
        n_found += i >= 0
    return n_found


class Order(NamedTuple):
    """A node's shuffle, by feature."""

    positions: Any  # where each feature first stands, or a position far past the end
    later: Any  # if it repeats features: where the one at each position stands next, in two laps
    has_repeats: bool
    length: int


def invert_orders(orders: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `Order.positions` and `Order.later` for each shuffle. The latter may be empty."""
    n_orders, length = orders.shape
    positions = np.full((n_orders, n_features), 2 * length, np.int32)
    at = (orders + np.arange(n_orders)[:, None] * n_features).ravel()
    np.minimum.at(positions.ravel(), at, np.tile(np.arange(length, dtype=np.int32), n_orders))
    if np.count_nonzero(positions < length) == orders.size:
        return positions, np.empty((n_orders, 0), np.int32)
    later, by_feature = positions.ravel()[at] + length, np.argsort(at, kind="stable")
    repeats = np.flatnonzero(np.diff(at[by_feature]) == 0)
    later[by_feature[repeats]] = by_feature[repeats + 1] % length
    return positions, later.reshape(orders.shape)


@inline
def order_of(search: Record, inverse: tuple[np.ndarray, np.ndarray], length: int) -> Order:
    (positions, later), shuffle = inverse, search.order_start // length
    return Order(pointer(positions[shuffle]), pointer(later[shuffle]), later.size > 0, length)


@inline
def position_of(search: Record, order: Order, feature: int) -> int:
    """Find where the node first meets a feature: at `order.length` or beyond, if it never does."""
    position = order.positions[feature] - search.order_shift
    while order.has_repeats and position < 0:
        position = order.later[position + search.order_shift] - search.order_shift
    return select(position < 0, position + order.length, position)


@routine
def list_by_rows(
    search: Record,
    rows: Rows,
    cells: StoredCells,
    lists: Lists,
    order: Order,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Go through the rows, and list the cells of the features at these positions of the order.

    Returns their number, or -1 if there is no room, and the first position from `stop` on at which
    the node has a cell. `sort_listed` must follow.
    """
    compile_apart()
    keep_loops_plain()
    n_found, following = 0, order.length
    for i in range(rows.size):
        bounds = ahead(cells.row_starts, rows.draws[i] & LOW_WORD)
        if n_found + bounds[1] - bounds[0] > lists.room:
            return -1, stop
        for at in range(bounds[0], bounds[1]):
            feature = np.int64(cells.row_features[at])
            position = position_of(search, order, feature)
            lists.numbers[n_found], lists.owners[n_found] = cells.row_cells[at], feature << 32 | i
            n_found += (start <= position) & (position < stop)
            following = select((position >= stop) & (position < following), position, following)
    return n_found, following


@inline
def sort_listed(lists: Lists, n_found: int, digits: Pointer) -> None:
    """Put what `list_by_rows` met into `lists.found`, and each cell's feature into `lists.keys`."""
    keep_loops_plain()
    keys, _ = radix_sort(lists.numbers, n_found, lists.keys, ahead(lists.keys, n_found), digits)
    for at in range(n_found):
        met = keys[at] & LOW_WORD
        lists.found[at] = np.int64(lists.numbers[met]) << 32 | lists.owners[met] & LOW_WORD
        lists.keys[at] = lists.owners[met] >> 32


@inline
def _list_one_feature(rows: Rows, cells: StoredCells, feature: int, lists: Lists) -> int:
    """List a feature's cells in any order, by whichever way reads fewer."""
    n_found = 0
    if cells.starts[feature + 1] - cells.starts[feature] < rows.size * lists.cells_per_row:
        mark_members(rows, lists, True)
        n_found = list_by_feature(cells, feature, lists)
        mark_members(rows, lists, False)
        return n_found
    for i in range(rows.size):
        bounds = ahead(cells.row_starts, rows.draws[i] & LOW_WORD)
        for at in range(bounds[0], bounds[1]):
            if cells.row_features[at] == feature:
                lists.found[n_found] = np.int64(cells.row_cells[at]) << 32 | i
                n_found += 1
    return n_found


@routine
def partition_by_cells(
    search: Record, rows: Rows, scratch: Scratch, cells: StoredCells, lists: Lists, method: int
) -> tuple[int, int]:
    """Move the rows stably by the best split. Return how many went left, and the threshold."""
    compile_apart()
    keep_loops_plain()
    feature, cut, sides = search.feature, search.cut, scratch.slots
    column, n_found = column_of(rows, feature), _list_one_feature(rows, cells, feature, lists)
    if method == BINS_ONLY:
        takes_all = search.next_cut == MISSING_CODE
        cut = select(takes_all, MISSING_BIN - 1, (cut + search.next_cut - 1) >> 1)
    # The codes on the two sides of the cut.
    low, high, zero = -MISSING_CODE, MISSING_CODE, np.int64(cells.zero_codes[feature])
    is_left = select(search.by_bin != 0, np.int64(cells.zero_bins[feature]), zero) <= cut
    if n_found < rows.size:
        low, high = select(is_left, zero, low), select(is_left, high, zero)
    for i in range(rows.size):
        sides[i] = is_left
    for at in range(n_found):
        cell = lists.found[at] >> 32
        code = np.int64(cells.codes[cell])
        is_left = select(search.by_bin != 0, np.int64(cells.bins[cell]), code) <= cut
        low = select(is_left & (code > low), code, low)
        high = select((not is_left) & (code < high), code, high)
        is_left |= (code == MISSING_CODE) & (search.missing_left != 0)
        sides[lists.found[at] & LOW_WORD] = is_left
    n_left = move_rows(rows, sides, scratch.spare)
    if method == BINS_ONLY:
        return n_left, HIGHEST_KEY if takes_all else rows.values[column[VALUE_START] + cut]
    return n_left, threshold_between(search, rows, low, high, method)
