"""Sends rows down fitted trees. A block of rows goes through one tree, in many walks at once."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from gputrees.core.keys import LOWEST_KEY, MISSING_KEY
from gputrees.core.sparse_block import SparseBlock
from gputrees.core.trees import FEATURE_SHIFT, LOW_WORD, MISSING_PLACE, TEST_SHIFT, Trees
from gputrees.engines.contract import SHARES, VALUES
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    by_type,
    compile_apart,
    distance,
    float64_of,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    prefetch,
    read_only,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import key_of
from gputrees.engines.cpu.sparse_walks import SET_ROWS, mark_features, walk_set
from gputrees.engines.cpu.thread_pool import ThreadPool, claim, claim_next

_LANES = 128  # walks that are under way at once
_DEPTH_TOGETHER = 9  # Deeper nodes lie far apart, and must be fetched ahead.
_CACHED_NODES = 2**14  # A tree of up to this many nodes stays in the cache, with its entries.
_ROWS_BYTES, _MOST_ROWS_BYTES = 2**18, 2**22  # bounds on the memory for a block's keys
_NODES = -1  # a mode beside VALUES, SHARES and VOTES, which reports the leaves that were reached
_AT = -2  # At this offset from a row's keys stands its walk's node, in words from the root.


class Block(NamedTuple):
    """The keys of some rows, laid out so that a walk needs no branch.

    LOWEST_KEY stands before each row's keys. A leaf's test of -1 reads that, so the walk stays
    there.

    If any key is missing, each stands twice: with missing as the lowest key, and then as the
    highest. A node's test picks the one that sends missing values the right way.
    """

    keys: Any
    row_stride: int
    shift: int  # a node's link, shifted right by this, is the index of the key that it tests


def _key(cell: Any) -> int:
    raise NotImplementedError("only for compiled code")


@by_type(_key)
def _key_for_type(cell: Any) -> Any:
    return (lambda cell: cell) if cell == types.int64 else (lambda cell: key_of(cell))


def _is_missing(cell: Any) -> bool:
    raise NotImplementedError("only for compiled code")


@by_type(_is_missing)
def _is_missing_for_type(cell: Any) -> Any:
    return (
        (lambda cell: cell == MISSING_KEY) if cell == types.int64 else (lambda cell: cell != cell)
    )


@inline
def _load_block(cells: Pointer, n_rows: int, n_features: int, keys: Pointer) -> Block:
    """Turn cells into a `Block`, with the last row repeated up to a multiple of eight rows."""
    has_missing, keys = False, ahead(keys, -_AT)
    for at in range(n_rows * n_features):
        has_missing |= _is_missing(cells[at])
    row_stride = (n_features << has_missing) - _AT
    for row in range((n_rows + 7) & -8):
        source = ahead(cells, select(row < n_rows, row, n_rows - 1) * n_features)
        target = ahead(keys, row * row_stride)
        target[-1] = LOWEST_KEY
        if has_missing:
            for feature in range(n_features):
                target[2 * feature + 1] = key = _key(source[feature])
                target[2 * feature] = select(key == MISSING_KEY, LOWEST_KEY, key)
        else:
            for feature in range(n_features):
                target[feature] = _key(source[feature])
    return Block(keys, row_stride, FEATURE_SHIFT - has_missing)


@inline
def _hop(node: Pointer, keys: Pointer, shift: int) -> Pointer:
    """Go from a split to the child that these keys take. A leaf leads to itself."""
    link = node[1]
    return ahead(node, 2 * ((link & LOW_WORD) + (keys[link >> shift] > node[0])))


@routine
def _walk_together(root: Pointer, block: Block, n_rows: int, depth: int, most: int) -> int:
    """Take eight walks at a time down to depth `most` at the deepest, holding them in registers.

    A walk that reaches a leaf stays there. They will likely go as deep as the walks before them, so
    they look for the end only from `depth` on. Returns the depth that they reached.
    """
    compile_apart()
    keep_loops_plain()
    stride, shift = block.row_stride, block.shift
    for row in range(0, n_rows, 8):
        keys, reached = ahead(block.keys, row * stride), 0
        a = b = c = d = e = f = g = h = root
        while reached < depth or (
            reached < most and a[1] & b[1] & c[1] & d[1] & e[1] & f[1] & g[1] & h[1] >= 0
        ):
            a, b = _hop(a, keys, shift), _hop(b, ahead(keys, stride), shift)
            c, d = _hop(c, ahead(keys, 2 * stride), shift), _hop(d, ahead(keys, 3 * stride), shift)
            e, f = _hop(e, ahead(keys, 4 * stride), shift), _hop(f, ahead(keys, 5 * stride), shift)
            g, h = _hop(g, ahead(keys, 6 * stride), shift), _hop(h, ahead(keys, 7 * stride), shift)
            reached += 1
        depth, at = reached, ahead(keys, _AT)
        at[0], at[stride] = distance(root, a), distance(root, b)
        at[2 * stride], at[3 * stride] = distance(root, c), distance(root, d)
        at[4 * stride], at[5 * stride] = distance(root, e), distance(root, f)
        at[6 * stride], at[7 * stride] = distance(root, g), distance(root, h)
    return depth


@routine
def _walk_apart(
    root: Pointer,
    block: Block,
    walks: Pointer,
    n_walks: int,
    level_starts: Pointer,
    places: Pointer,
    has_categories: bool,
) -> int:
    """Take many walks one node further, prefetching each next node while the others move.

    A walk is listed as the position of its row's keys. Those at a leaf are dropped from the list.
    Returns how many remain.
    """
    compile_apart()
    n_moving, shift = 0, block.shift
    for walk in range(n_walks):
        keys = ahead(block.keys, walks[walk])
        walks[n_moving], node = walks[walk], keys[_AT]
        link = root[node + 1]
        key = keys[link >> shift]
        if has_categories:
            start = level_starts[select(link < 0, 0, link >> FEATURE_SHIFT)]
            is_level = (start >= 0) & (key != LOWEST_KEY) & (key != MISSING_KEY)
            place = np.int64(places[select(is_level, start + np.int64(float64_of(key)), 0)])
            unseen = select(link >> TEST_SHIFT & 1 == 1, MISSING_KEY, LOWEST_KEY)
            key = select(is_level, select(place == MISSING_PLACE, unseen, place), key)
        keys[_AT] = node = node + 2 * ((link & LOW_WORD) + (key > root[node]))
        prefetch(ahead(root, node))
        n_moving += link >= 0
    return n_moving


@inline
def _add_leaf(word: int, columns: Pointer, values: Pointer, totals: Pointer, mode: int) -> None:
    keep_loops_plain()
    first, n_entries = word & LOW_WORD, word >> 32
    if n_entries == 1:
        value = values[select(mode == VALUES, first, 0)]
        totals[columns[first]] += select(mode == VALUES, value, 1.0)
        return
    total, largest = 0.0, first
    for entry in range(first, first + n_entries):
        total += values[entry]
        largest = select(values[entry] > values[largest], entry, largest)
    if mode > SHARES:
        totals[columns[largest]] += 1.0
        return
    total = select(mode == SHARES, total, 1.0)
    for entry in range(first, first + n_entries):
        totals[columns[entry]] += values[entry] / total


@routine
def _add_leaves(
    root: Pointer,
    ends: tuple[Pointer, int, int],
    skipped: Pointer,
    has_skip: bool,
    entries: tuple[Pointer, Pointer, bool],
    totals: Pointer,
    n_outputs: int,
    mode: int,
) -> None:
    """Add to each row's totals the leaf at which it ended.

    `ends` holds the address of the first row's end, the stride between rows, and their number.
    """
    compile_apart()
    keep_loops_plain()
    (at, stride, n_rows), (columns, values, is_far) = ends, entries
    for row in range(n_rows):
        if is_far:
            prefetch(ahead(root, at[select(row + 32 < n_rows, row + 32, row) * stride]))
            word = root[at[select(row + 16 < n_rows, row + 16, row) * stride]]
            prefetch(ahead(columns, word & LOW_WORD))
            prefetch(ahead(values, select((mode == VALUES) | (word >> 33 > 0), word & LOW_WORD, 0)))
        if not (has_skip and skipped[row]):
            _add_leaf(root[at[row * stride]], columns, values, ahead(totals, row * n_outputs), mode)


@routine
def _traverse_block(
    block: Block,
    first_row: int,
    n_rows: int,
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
    walks: Pointer,
) -> None:
    compile_apart()
    keep_loops_plain()
    nodes, tree_starts, entry_starts, entry_columns, entry_values, level_starts, places = trees
    totals, leaves, skip = results
    n_trees, n_outputs, stride = len(tree_starts) - 1, totals.shape[1], block.row_stride
    has_categories, has_skip = places.shape[1] > 0, skip.size > 0
    most = select(has_categories or has_skip, 0, _DEPTH_TOGETHER)
    at, starts = ahead(block.keys, _AT), pointer(level_starts)
    for tree in range(n_trees):
        root = ahead(pointer(nodes), 2 * pointer(tree_starts)[tree])
        skipped = ahead(pointer(skip), tree * skip.shape[1] + first_row)
        own_places, depth, n_walks = ahead(pointer(places), tree * places.shape[1]), 0, 0
        for first in range(0, n_rows, _LANES):
            stop = select(first + _LANES < n_rows, first + _LANES, n_rows)
            some = Block(ahead(block.keys, first * stride), stride, block.shift)
            depth = _walk_together(root, some, stop - first, depth, most)
            for row in range(first, select(depth == most, stop, first)):
                walks[n_walks] = row * stride
                n_walks += not has_skip or skipped[row] == 0
            while n_walks > select(stop < n_rows, _LANES // 2, 0):
                n_walks = _walk_apart(
                    root, block, walks, n_walks, starts, own_places, has_categories
                )
        if mode == _NODES:
            for row in range(n_rows):
                pointer(leaves)[(first_row + row) * n_trees + tree] = at[row * stride] >> 1
            continue
        columns = ahead(pointer(entry_columns), pointer(entry_starts)[tree])
        values = ahead(pointer(entry_values), pointer(entry_starts)[tree])
        own_totals = ahead(pointer(totals), first_row * n_outputs)
        entries = columns, values, pointer(tree_starts)[n_trees] > _CACHED_NODES * n_trees
        _add_leaves(
            root, (at, stride, n_rows), skipped, has_skip, entries, own_totals, n_outputs, mode
        )


@kernel
def _traverse(
    board: np.ndarray,
    work: np.ndarray,
    cells: np.ndarray,
    block_rows: int,
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
) -> int:
    n_rows, n_features = cells.shape
    walks, keys = pointer(work), ahead(pointer(work), 2 * _LANES)
    task = claim(pointer(board))
    while task >= 0:
        size = min(block_rows, n_rows - task * block_rows)
        own = ahead(pointer(cells), task * block_rows * n_features)
        block = _load_block(own, size, n_features, keys)
        _traverse_block(block, task * block_rows, size, trees, results, mode, walks)
        task = claim_next(pointer(board))
    return task


@kernel
def _traverse_sparse(
    board: np.ndarray,
    work: np.ndarray,
    cells: tuple[np.ndarray, ...],
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
) -> int:
    """Do what `_traverse` does for a sparse block, which has no category. `work` is all zeros."""
    keep_loops_plain()
    nodes, tree_starts, entry_starts, entry_columns, entry_values, _, _ = trees
    (totals, leaves, skip), n_trees, ends = results, len(tree_starts) - 1, pointer(work)
    stack, masks = ahead(ends, SET_ROWS), ahead(ends, 3 * SET_ROWS)
    task = claim(pointer(board))
    while task >= 0:
        first = task * SET_ROWS
        n_rows = min(SET_ROWS, len(cells[0]) - 1 - first)
        rows = ahead(pointer(cells[0]), first), pointer(cells[1]), pointer(cells[2])
        mark_features(rows, n_rows, masks)
        for tree in range(n_trees):
            root = ahead(pointer(nodes), 2 * tree_starts[tree])
            walk_set(root, rows, n_rows, masks, stack, ends)
            if mode == _NODES:
                for row in range(n_rows):
                    leaves[first + row, tree] = ends[row] >> 1
                continue
            skipped = ahead(pointer(skip), tree * skip.shape[1] + first)
            columns = ahead(pointer(entry_columns), entry_starts[tree])
            entries = columns, ahead(pointer(entry_values), entry_starts[tree]), False
            own, width = ahead(pointer(totals), first * totals.shape[1]), totals.shape[1]
            _add_leaves(root, (ends, 1, n_rows), skipped, skip.size > 0, entries, own, width, mode)
        mark_features(rows, n_rows, masks)
        task = claim_next(pointer(board))
    return task


def _run(
    threads: ThreadPool, trees: Trees, cells: Any, results: tuple[Any, ...], mode: int
) -> None:
    n_rows, n_features = cells.shape
    if isinstance(cells, SparseBlock):
        stored = tuple(map(read_only, (cells.starts, cells.features, cells.values)))
        given = stored, tuple(map(read_only, trees[:7])), results, mode
        size = 3 * SET_ROWS + n_features
        threads.run(
            lambda board, _: _traverse_sparse(board, np.zeros(size, np.int64), *given),
            16 * n_rows * trees.n_trees,
            -(-n_rows // SET_ROWS),
        )
        return
    # A large tree should meet many rows before it leaves the cache. For small trees it is the
    # rows that should stay there.
    tree_size = len(trees.nodes) // trees.n_trees
    rows_bytes = min(max(32 * tree_size, _ROWS_BYTES), _MOST_ROWS_BYTES)
    block_rows = min(max(tree_size // 4, _LANES), max(rows_bytes // (8 * n_features) & -8, 8))
    block_rows = min(block_rows, -(-n_rows // threads.size))
    arguments = read_only(cells), block_rows, tuple(map(read_only, trees[:7])), results, mode
    work_size = 2 * _LANES + (block_rows + 7) * (2 * n_features - _AT)
    threads.run(
        lambda board, _: _traverse(board, np.empty(work_size, np.int64), *arguments),
        16 * n_rows * trees.n_trees,
        -(-n_rows // block_rows),
    )


_NO_TOTALS, _NO_LEAVES, _NO_SKIP = (np.empty((0, 0), kind) for kind in (float, np.int32, np.uint8))


def find_leaves(threads: ThreadPool, trees: Trees, cells: Any) -> np.ndarray:
    leaves = np.empty((cells.shape[0], trees.n_trees), np.int32)
    _run(threads, trees, cells, (_NO_TOTALS, leaves, _NO_SKIP), _NODES)
    return leaves


def add_leaves(
    threads: ThreadPool,
    trees: Trees,
    cells: Any,
    totals: np.ndarray,
    mode: int,
    skip: np.ndarray | None,
) -> None:
    skipped = _NO_SKIP if skip is None else skip.view(np.uint8)
    _run(threads, trees, cells, (totals, _NO_LEAVES, skipped), mode)
