"""Moves each node's rows to its children, and turns a cut into a threshold."""

from gputrees.core import hashing
from gputrees.core.arrays import Array, arange, flat, full, lookup, max_by, put, starts_of
from gputrees.core.keys import HIGHEST_KEY, MISSING_CODE, midpoints
from gputrees.core.trees import LEAF
from gputrees.engines.array.buckets import draw_thresholds
from gputrees.engines.array.rows import Reader, Rows
from gputrees.engines.array.search import Splits
from gputrees.engines.contract import (
    BINNED,
    BINS_ONLY,
    CHILD,
    IS_INTEGER,
    LEVEL_START,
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
    VALUE_START,
    WEIGHT,
)


def _sides_on_edges(reader: Reader, rows: Rows, splits: Splits) -> tuple[Array, Array]:
    """Return which rows go left, and the thresholds, for splits that look only at bins.

    Where empty bins lie between the two sides, the threshold is the bin edge in their middle.
    """
    xp, values = reader.xp, reader.table.values
    takes_all = splits.next_cut == MISSING_CODE
    cut = xp.where(takes_all, MISSING_BIN - 1, (splits.cut + splits.next_cut - 1) // 2)
    is_category = reader.field(LEVEL_START, splits.feature) >= 0
    at = xp.where(takes_all | is_category, 0, reader.field(VALUE_START, splits.feature) + cut)
    thresholds = xp.where(is_category, cut * 256 + 255, lookup(values, at))
    bins = reader.bins(rows, splits.feature)
    goes_left = xp.where(
        bins == MISSING_BIN, rows.each(splits.missing_left), bins <= rows.each(cut)
    )
    return goes_left, xp.where(takes_all, HIGHEST_KEY, thresholds)


def _sides_on_values(
    reader: Reader, rows: Rows, splits: Splits, search: int
) -> tuple[Array, Array]:
    """Return which rows go left, and thresholds between the values on the two sides of a cut."""
    xp, n_nodes = reader.xp, rows.nodes.shape[0]
    codes = compared = reader.codes(rows, splits.feature)
    if search == BINNED and (reader.has_codes or reader.has_categories):
        compared = xp.where(rows.each(splits.by_bin), reader.bins(rows, splits.feature), codes)
    goes_left = compared <= rows.each(xp.astype(splits.cut, xp.int32))

    # One pass finds the highest code on the left and, negated, the lowest on the right.
    signs = 2 * xp.astype(goes_left, xp.int32) - 1
    sides = 2 * rows.owners + xp.astype(goes_left, xp.int8)
    extremes = max_by(sides, codes * signs, 2 * n_nodes, -MISSING_CODE)
    low, high = extremes[1::2], -extremes[::2]
    takes_all = high == MISSING_CODE
    if search == RANDOM:
        thresholds = draw_thresholds(reader, rows, splits.feature[None, :], codes[None, :])[0, :]
    else:
        thresholds = midpoints(
            reader.keys(low, splits.feature),
            reader.keys(xp.where(takes_all, low, high), splits.feature),
            reader.field(IS_INTEGER, splits.feature) != 0,
        )
    if reader.has_missing:
        goes_left |= (codes == MISSING_CODE) & rows.each(splits.missing_left)
    return goes_left, xp.where(takes_all, HIGHEST_KEY, thresholds)


def _move_rows(rows: Rows, goes_left: Array, draws: Array, reader: Reader) -> Array:
    """Put each node's left rows before its right ones, in their order. Returns how many went left.

    With `abcde` and b and d going left, 0 0 1 1 2 rows went left before each. So b and d move to
    0 and 1, and a, c and e move on by the 2, 1 and 0 left rows that follow them: `bdace`.
    """
    xp = reader.xp
    left_before = starts_of(goes_left)
    at_bounds = lookup(left_before, starts_of(rows.nodes[:, SIZE]))
    left_before = left_before[:-1]
    as_left = rows.each(rows.nodes[:, START] - at_bounds[:-1]) + left_before
    as_right = rows.positions + (rows.each(at_bounds[1:]) - left_before)
    # Arithmetic, as `where` stalls a CPU on a mask that it cannot predict.
    put(draws, as_right + (as_left - as_right) * xp.astype(goes_left, xp.int64), rows.draws)
    return at_bounds[1:] - at_bounds[:-1]


def partition(
    reader: Reader, search: int, draws: Array, nodes: Array, splits: Splits, first_child: int
) -> Array:
    """Apply `splits` to `nodes` and `draws`, and return their children."""
    xp = reader.xp
    parents = lookup(nodes, splits.node)
    n_splits = parents.shape[0]
    rows = Rows.of(parents, draws)
    if search == BINS_ONLY:
        goes_left, thresholds = _sides_on_edges(reader, rows, splits)
    else:
        goes_left, thresholds = _sides_on_values(reader, rows, splits, search)
    n_left = _move_rows(rows, goes_left, draws, reader)

    parents[:, TEST] = 2 * splits.feature + xp.astype(~splits.missing_left, xp.int64)
    parents[:, THRESHOLD] = thresholds
    parents[:, CHILD] = first_child + 2 * arange(nodes, n_splits)
    put(nodes, splits.node, parents)

    children = full(nodes, (2 * n_splits, N_NODE_FIELDS), 0, xp.int64)
    for field, left in ((SIZE, n_left), (WEIGHT, splits.left_weight), (TOTAL, splits.left_total)):
        children[::2, field] = left
        children[1::2, field] = parents[:, field] - left
    children[::2, START] = parents[:, START]
    children[1::2, START] = parents[:, START] + n_left
    children[:, TREE] = xp.repeat(parents[:, TREE], 2)
    children[:, SEED] = flat(hashing.derive(parents[:, SEED][:, None], arange(nodes, 2)))
    children[:, TEST] = LEAF
    return children
