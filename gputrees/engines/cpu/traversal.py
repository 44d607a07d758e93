"""Sends rows down fitted trees: a block of rows through one tree, with many walks in flight."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from gputrees.core.keys import LOWEST_KEY, MISSING_KEY
from gputrees.core.trees import FEATURE_SHIFT, LOW_WORD, MISSING_PLACE, TEST_SHIFT, Trees
from gputrees.engines.contract import SHARES, VALUES
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    compile_apart,
    float64_of,
    inline,
    kernel,
    pointer,
    prefetch,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import key_of
from gputrees.engines.cpu.team import Team, claim, claim_next

_LANES = 128  # walks in flight
_STEPS = 4  # that they take before those at a leaf are replaced
_SHALLOW = 512  # nodes up to which a tree stays in the L1 cache
_BLOCK_BYTES = 2**21
_NODES = -1  # a mode: report the nodes that were reached


class Block(NamedTuple):
    """The keys of some rows, in groups of one row or eight, whose keys for a feature are adjacent.

    A group starts with LOWEST_KEY, which a leaf's test of -1 reads. If any key is missing, each
    stands twice: with missing as the lowest key, then as the highest. A node's test then picks the
    one that sends it the right way.
    """

    keys: Any
    group: int
    row_step: int  # times `group`, from one group to the next
    shift: int  # from a link to its key


def _key(cell: Any) -> int:
    raise NotImplementedError("only for compiled code")


@overload(_key, inline="always", strict=False)
def _key_for_type(cell: Any) -> Any:
    return (lambda cell: cell) if cell == types.int64 else (lambda cell: key_of(cell))


@inline
def _load_block(cells: Pointer, n_rows: int, n_features: int, group: int, keys: Pointer) -> Block:
    has_missing = False
    for at in range(n_rows * n_features):
        has_missing |= _key(cells[at]) == MISSING_KEY
    row_step = (n_features << has_missing) + 1
    for row in range((n_rows + group - 1) & -group):  # The last row fills up its group.
        source = ahead(cells, select(row < n_rows, row, n_rows - 1) * n_features)
        target = ahead(keys, (row & -group) * row_step + (row & (group - 1)))
        target[0] = LOWEST_KEY
        if has_missing:
            for feature in range(n_features):
                target[group * (2 * feature + 2)] = key = _key(source[feature])
                target[group * (2 * feature + 1)] = select(key == MISSING_KEY, LOWEST_KEY, key)
        else:
            for feature in range(n_features):
                target[group * (feature + 1)] = _key(source[feature])
    return Block(ahead(keys, group), group, row_step, FEATURE_SHIFT - has_missing)


@inline
def _step(node: Pointer, keys: Pointer, lane: int, shift: int) -> Pointer:
    link = node[1]
    return ahead(node, 2 * ((link & LOW_WORD) + (keys[8 * (link >> shift) + lane] > node[0])))


@routine
def _walk_together(root: Pointer, block: Block, n_rows: int, words: Pointer) -> None:
    """For a shallow tree: eight walks take each step in registers, and stay at their leaves."""
    compile_apart()
    depth, shift = 0, block.shift
    for row in range(0, n_rows, 8):
        keys, n_steps = ahead(block.keys, row * block.row_step), 0
        a = b = c = d = e = f = g = h = root
        # These will likely go as deep as those before them did, so look only from there on.
        while n_steps < depth or a[1] & b[1] & c[1] & d[1] & e[1] & f[1] & g[1] & h[1] >= 0:
            a, b = _step(a, keys, 0, shift), _step(b, keys, 1, shift)
            c, d = _step(c, keys, 2, shift), _step(d, keys, 3, shift)
            e, f = _step(e, keys, 4, shift), _step(f, keys, 5, shift)
            g, h = _step(g, keys, 6, shift), _step(h, keys, 7, shift)
            n_steps += 1
        depth, found = n_steps, ahead(words, row)
        found[0], found[1], found[2], found[3] = a[0], b[0], c[0], d[0]
        found[4], found[5], found[6], found[7] = e[0], f[0], g[0], h[0]


@routine
def _walk_apart(
    root: Pointer,
    block: Block,
    rows: Pointer,
    at: Pointer,
    n_walks: int,
    level_starts: Pointer,
    places: Pointer,
    has_categories: bool,
) -> None:
    """For any tree: a few steps of many walks, each next node fetched while the others move."""
    compile_apart()
    keys, shift = block.keys, block.shift
    for _ in range(_STEPS):
        if has_categories:
            for walk in range(n_walks):
                node, link = at[walk], root[at[walk] + 1]
                key = keys[rows[walk] + (link >> shift)]
                start = level_starts[select(link < 0, 0, link >> FEATURE_SHIFT)]
                is_level = (start >= 0) & (key != LOWEST_KEY) & (key != MISSING_KEY)
                place = np.int64(places[select(is_level, start + np.int64(float64_of(key)), 0)])
                unseen = select(link >> TEST_SHIFT & 1 == 1, MISSING_KEY, LOWEST_KEY)
                key = select(is_level, select(place == MISSING_PLACE, unseen, place), key)
                at[walk] = node = node + 2 * ((link & LOW_WORD) + (key > root[node]))
                prefetch(ahead(root, node))
        else:
            for walk in range(n_walks):
                node, link = at[walk], root[at[walk] + 1]
                key = keys[rows[walk] + (link >> shift)]
                at[walk] = node = node + 2 * ((link & LOW_WORD) + (key > root[node]))
                prefetch(ahead(root, node))


@inline
def _add_leaf(word: int, columns: Pointer, values: Pointer, totals: Pointer, mode: int) -> None:
    first, n_entries = word & LOW_WORD, word >> 32
    if n_entries == 1:
        totals[columns[first]] += values[first] if mode == VALUES else 1.0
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
def _traverse_block(
    block: Block,
    first_row: int,
    n_rows: int,
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
    walks: Pointer,
) -> None:
    nodes, tree_starts, entry_starts, entry_columns, entry_values, level_starts, places = trees
    totals, leaves, skip = results
    n_trees, n_outputs = len(tree_starts) - 1, totals.shape[1]
    numbers, rows, at = walks, ahead(walks, _LANES), ahead(walks, 2 * _LANES)
    ends, end_numbers = ahead(walks, 3 * _LANES), ahead(walks, 4 * _LANES)
    has_categories, has_skip = places.shape[1] > 0, skip.size > 0
    own_totals = ahead(pointer(totals), first_row * n_outputs)
    for tree in range(n_trees):
        root = ahead(pointer(nodes), 2 * pointer(tree_starts)[tree])
        columns = ahead(pointer(entry_columns), pointer(entry_starts)[tree])
        values = ahead(pointer(entry_values), pointer(entry_starts)[tree])
        if block.group == 8:
            _walk_together(root, block, n_rows, at)
            for row in range(n_rows):
                _add_leaf(at[row], columns, values, ahead(own_totals, row * n_outputs), mode)
            continue
        skipped = ahead(pointer(skip), tree * skip.shape[1] + first_row)
        own_places = ahead(pointer(places), tree * places.shape[1])
        row, n_walks, starts = 0, 0, pointer(level_starts)
        while row < n_rows or n_walks:
            # New rows take the places of the walks that ended.
            while row < n_rows and n_walks < _LANES:
                numbers[n_walks], rows[n_walks], at[n_walks] = row, row * block.row_step, 0
                n_walks += not has_skip or skipped[row] == 0
                row += 1
            _walk_apart(root, block, rows, at, n_walks, starts, own_places, has_categories)
            n_moving = 0
            for walk in range(n_walks):
                node, number = at[walk], numbers[walk]
                ends[walk - n_moving], end_numbers[walk - n_moving] = node, number
                numbers[n_moving], rows[n_moving], at[n_moving] = number, rows[walk], node
                n_moving += root[node + 1] >= 0
            n_ended, n_walks = n_walks - n_moving, n_moving
            for end in range(n_ended):
                prefetch(ahead(columns, root[ends[end]] & LOW_WORD))
                prefetch(ahead(values, root[ends[end]] & LOW_WORD))
            for end in range(n_ended):
                if mode == _NODES:
                    pointer(leaves)[(first_row + end_numbers[end]) * n_trees + tree] = (
                        ends[end] >> 1
                    )
                else:
                    own = ahead(own_totals, end_numbers[end] * n_outputs)
                    _add_leaf(root[ends[end]], columns, values, own, mode)


@kernel
def _traverse(
    board: np.ndarray,
    work: np.ndarray,
    cells: np.ndarray,
    step: int,
    group: int,
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
) -> int:
    n_rows, n_features = cells.shape
    walks, keys = pointer(work), ahead(pointer(work), 5 * _LANES)
    task = claim(pointer(board))
    while task >= 0:
        size = min(step, n_rows - task * step)
        own = ahead(pointer(cells), task * step * n_features)
        block = _load_block(own, size, n_features, group, keys)
        _traverse_block(block, task * step, size, trees, results, mode, walks)
        task = claim_next(pointer(board))
    return task


def read_only(array: np.ndarray) -> np.ndarray:
    """One compiled kernel then serves writable and memory-mapped arrays alike."""
    view = array.view()
    view.flags.writeable = False
    return view


def _run(team: Team, trees: Trees, cells: np.ndarray, results: tuple[Any, ...], mode: int) -> None:
    n_rows, n_features = cells.shape
    # A large tree should meet many rows before it leaves the cache. For small trees it is the
    # rows that should stay there.
    tree_size = len(trees.nodes) // trees.n_trees
    wanted = max(tree_size // 4, _LANES) if tree_size >= _SHALLOW else _LANES
    step = min(wanted, max(_BLOCK_BYTES // (8 * n_features), 8), -(-n_rows // team.size))
    is_plain = mode != _NODES and results[2] is _NO_SKIP and not trees.places.shape[1]
    group = 8 if is_plain and tree_size < _SHALLOW else 1
    arguments = read_only(cells), step, group, tuple(map(read_only, trees[:7])), results, mode
    work_size = 5 * _LANES + (step + 7) * (2 * n_features + 1)
    team.run(
        lambda board, _: _traverse(board, np.empty(work_size, np.int64), *arguments),
        16 * n_rows * trees.n_trees,
        -(-n_rows // step),
    )


_NO_TOTALS, _NO_LEAVES, _NO_SKIP = (np.empty((0, 0), kind) for kind in (float, np.int32, np.uint8))


def find_leaves(team: Team, trees: Trees, cells: np.ndarray) -> np.ndarray:
    leaves = np.empty((len(cells), trees.n_trees), np.int32)
    _run(team, trees, cells, (_NO_TOTALS, leaves, _NO_SKIP), _NODES)
    return leaves


def add_leaves(
    team: Team,
    trees: Trees,
    cells: np.ndarray,
    totals: np.ndarray,
    mode: int,
    skip: np.ndarray | None,
) -> None:
    skipped = _NO_SKIP if skip is None else skip.view(np.uint8)
    _run(team, trees, cells, (totals, _NO_LEAVES, skipped), mode)
