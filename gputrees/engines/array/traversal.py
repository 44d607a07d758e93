"""Sends rows down fitted trees."""

from gputrees.core.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    namespace,
    put,
    spread,
    sum_in_order,
    where_true,
)
from gputrees.core.keys import MISSING_KEY, floats_of, keys_of
from gputrees.core.sparse_block import SparseBlock
from gputrees.core.trees import MISSING_PLACE, Nodes, Trees
from gputrees.engines.contract import SHARES, VALUES


def _placed(trees: Trees, tree: Array | int, features: Array, keys: Array) -> Array:
    """Return `keys` with the levels of categories replaced by their places."""
    xp = namespace(keys)
    starts = lookup(trees.level_starts, features)
    is_level = (starts >= 0) & (keys != MISSING_KEY)
    levels = xp.astype(floats_of(xp.where(is_level, keys, 0)), xp.int64)
    at = tree * trees.places.shape[1] + xp.maximum(starts, 0) + levels
    places = xp.astype(lookup(flat(trees.places), at), xp.int64)
    return xp.where(is_level, xp.where(places == MISSING_PLACE, MISSING_KEY, places), keys)


def goes_left(trees: Trees, tree: Array | int, splits: Nodes, keys: Array) -> Array:
    """Whether each key goes left at its split. `tree` is the number of each split's tree."""
    if trees.places.shape[1]:
        keys = _placed(trees, tree, splits.features, keys)
    is_missing = keys == MISSING_KEY
    return namespace(keys).where(is_missing, splits.missing_go_left, keys <= splits.thresholds)


def walk(trees: Trees, keys: Array, start: int, stop: int) -> Array:
    """Send all rows down trees `start` to `stop`, and return their leaves in `trees.nodes`.

    `keys` may be a `SparseBlock`. The result is (stop - start, n_rows).
    """
    xp = namespace(keys)
    n_rows, n_features = keys.shape
    walks = arange(keys, (stop - start) * n_rows)
    at = lookup(trees.tree_starts, start + walks // n_rows)
    ends = xp.empty_like(at)
    while walks.shape[0]:
        put(ends, walks, at)
        nodes = Nodes(lookup(trees.nodes, at))
        moving = where_true(nodes.is_split)
        walks, at = lookup(walks, moving), lookup(at, moving)
        nodes = Nodes(lookup(nodes.words, moving))
        cells = walks % n_rows * n_features + nodes.features
        found = keys.keys_at(cells) if isinstance(keys, SparseBlock) else lookup(flat(keys), cells)
        is_left = goes_left(trees, start + walks // n_rows, nodes, found)
        at = at + nodes.jumps + xp.astype(~is_left, xp.int64)
    return xp.reshape(ends, (stop - start, n_rows))


def _keys(cells: Array) -> Array:
    return cells if isinstance(cells, SparseBlock) else keys_of(cells)


def _tree_runs(trees: Trees, n_rows: int, chunk_size: int) -> list[tuple[int, int]]:
    at_once = max(chunk_size // n_rows, 1)
    return [
        (start, min(start + at_once, trees.n_trees)) for start in range(0, trees.n_trees, at_once)
    ]


def find_leaves(trees: Trees, cells: Array, chunk_size: int) -> Array:
    xp, keys = namespace(cells), _keys(cells)
    leaves = full(cells, (cells.shape[0], trees.n_trees), 0, xp.int32)
    for start, stop in _tree_runs(trees, cells.shape[0], chunk_size):
        ends = walk(trees, keys, start, stop) - trees.tree_starts[start:stop][:, None]
        leaves[:, start:stop] = xp.astype(ends, xp.int32).T
    return leaves


def _leaf_outputs(trees: Trees, tree: int, ends: Array, n_outputs: int, mode: int) -> Array:
    """(n_rows, n_outputs): what the leaves at `ends` add."""
    xp, n_rows = namespace(ends), ends.shape[0]
    leaves = Nodes(lookup(trees.nodes, ends))
    rows, entries = spread(leaves.first_entries + trees.entry_starts[tree], leaves.n_entries)
    columns = xp.astype(lookup(trees.entry_columns, entries), xp.int64)
    outputs = full(ends, n_rows * n_outputs, 0.0, xp.float64)
    put(outputs, rows * n_outputs + columns, lookup(trees.entry_values, entries))
    outputs = xp.reshape(outputs, (n_rows, n_outputs))
    if mode == VALUES:
        return outputs
    if mode == SHARES:
        return outputs / sum_in_order(outputs.T)[:, None]
    return xp.astype(xp.argmax(outputs, axis=1)[:, None] == arange(ends, n_outputs), xp.float64)


def add_leaves(
    trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None, chunk_size: int
) -> None:
    xp, keys = namespace(cells), _keys(cells)
    for start, stop in _tree_runs(trees, cells.shape[0], chunk_size):
        ends = walk(trees, keys, start, stop)
        for tree in range(start, stop):
            outputs = _leaf_outputs(trees, tree, ends[tree - start, :], totals.shape[1], mode)
            totals += outputs if skip is None else xp.where(skip[tree, :][:, None], 0.0, outputs)
