"""Sends rows down fitted trees: a block of rows through one tree, with many walks in flight."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from gputrees.cells import LOWEST_KEY, MISSING_KEY
from gputrees.engines.contract import SHARES, VALUES
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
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
from gputrees.trees import LOW_WORD, MISSING_PLACE, Trees

_LANES = 128  # walks in flight
_SHALLOW = 1024  # nodes up to which a tree stays in the L1 cache
_BLOCK_BYTES = 2**18
_NODES = -1  # a mode: report the nodes that were reached


class Block(NamedTuple):
    """The keys of some rows. Each row starts with LOWEST_KEY, which a leaf's test of -1 reads.

    If any is missing, each key stands twice: with missing as the lowest key, then as the highest.
    A node's test then picks the one that sends it the right way.
    """

    keys: Any
    row_step: int
    shift: int  # from a link to its key


def _key(cell: Any) -> int:
    raise NotImplementedError("only for compiled code")


@overload(_key, inline="always", strict=False)
def _key_for_type(cell: Any) -> Any:
    return (lambda cell: cell) if cell == types.int64 else (lambda cell: key_of(cell))


@inline
def _load_block(cells: Pointer, n_rows: int, n_features: int, keys: Pointer) -> Block:
    has_missing = False
    for row in range(n_rows):
        source, target = ahead(cells, row * n_features), ahead(keys, row * (n_features + 1))
        target[0] = LOWEST_KEY
        for feature in range(n_features):
            target[feature + 1] = key = _key(source[feature])
            has_missing |= key == MISSING_KEY
    if not has_missing:
        return Block(ahead(keys, 1), n_features + 1, 33)
    for row in range(n_rows):
        source, target = ahead(cells, row * n_features), ahead(keys, row * (2 * n_features + 1))
        target[0] = LOWEST_KEY
        for feature in range(n_features):
            target[2 * feature + 2] = key = _key(source[feature])
            target[2 * feature + 1] = select(key == MISSING_KEY, LOWEST_KEY, key)
    return Block(ahead(keys, 1), 2 * n_features + 1, 32)


@routine
def _walk_together(nodes: Pointer, block: Block, rows: Pointer, at: Pointer, n_walks: int) -> None:
    """For a shallow tree: every walk takes each step, and those at a leaf stay there."""
    is_moving = True
    while is_moving:
        links = -1
        for walk in range(n_walks):
            node = at[walk]
            link = nodes[2 * node + 1]
            links &= link
            key = block.keys[rows[walk] + (link >> block.shift)]
            at[walk] = node + (link & LOW_WORD) + (key > nodes[2 * node])
        # The step that found all at leaves was wasted, so look before taking another.
        is_moving = False
        for walk in range(n_walks):
            if nodes[2 * at[walk] + 1] >= 0:
                is_moving = True
                break


@routine
def _walk_apart(
    nodes: Pointer,
    block: Block,
    rows: Pointer,
    at: Pointer,
    n_walks: int,
    lanes: Pointer,
    level_starts: Pointer,
    places: Pointer,
    has_categories: bool,
) -> None:
    """For any tree: walks drop out as they end, and each next node is fetched a step ahead."""
    for walk in range(n_walks):
        lanes[walk] = walk
    while n_walks:
        n_moving = 0
        for lane in range(n_walks):
            walk = lanes[lane]
            node = at[walk]
            link = nodes[2 * node + 1]
            key = block.keys[rows[walk] + (link >> block.shift)]
            if has_categories:
                start = level_starts[select(link < 0, 0, link >> 33)]
                is_level = (start >= 0) & (key != LOWEST_KEY) & (key != MISSING_KEY)
                place = np.int64(places[select(is_level, start + np.int64(float64_of(key)), 0)])
                unseen = select(link >> 32 & 1 == 1, MISSING_KEY, LOWEST_KEY)
                key = select(is_level, select(place == MISSING_PLACE, unseen, place), key)
            at[walk] = node = node + (link & LOW_WORD) + (key > nodes[2 * node])
            prefetch(ahead(nodes, 2 * node))
            lanes[n_moving] = walk
            n_moving += link >= 0
        n_walks = n_moving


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
def _descend_block(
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
    is_shallow = len(nodes) <= _SHALLOW * n_trees and places.shape[1] == 0
    for tree in range(n_trees):
        root = ahead(pointer(nodes), 2 * pointer(tree_starts)[tree])
        columns = ahead(pointer(entry_columns), pointer(entry_starts)[tree])
        values = ahead(pointer(entry_values), pointer(entry_starts)[tree])
        skipped = ahead(pointer(skip), tree * skip.shape[1] + first_row)
        row = 0
        while row < n_rows:
            n_walks = 0
            while row < n_rows and n_walks < _LANES:
                numbers[n_walks], rows[n_walks], at[n_walks] = (
                    first_row + row,
                    row * block.row_step,
                    0,
                )
                n_walks += skip.size == 0 or skipped[row] == 0
                row += 1
            if is_shallow:
                _walk_together(root, block, rows, at, n_walks)
            else:
                own_places, lanes = (
                    ahead(pointer(places), tree * places.shape[1]),
                    ahead(at, _LANES),
                )
                starts, has_categories = pointer(level_starts), places.shape[1] > 0
                _walk_apart(
                    root, block, rows, at, n_walks, lanes, starts, own_places, has_categories
                )
            for walk in range(n_walks):
                if mode == _NODES:
                    pointer(leaves)[numbers[walk] * n_trees + tree] = at[walk]
                else:
                    own = ahead(pointer(totals), numbers[walk] * n_outputs)
                    _add_leaf(root[2 * at[walk]], columns, values, own, mode)


@kernel
def _descend(
    board: np.ndarray,
    work: np.ndarray,
    cells: np.ndarray,
    step: int,
    trees: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
    mode: int,
) -> int:
    n_rows, n_features = cells.shape
    walks, keys = pointer(work), ahead(pointer(work), 4 * _LANES)
    task = claim(pointer(board))
    while task >= 0:
        size = min(step, n_rows - task * step)
        block = _load_block(ahead(pointer(cells), task * step * n_features), size, n_features, keys)
        _descend_block(block, task * step, size, trees, results, mode, walks)
        task = claim_next(pointer(board))
    return task


def _read_only(array: np.ndarray) -> np.ndarray:
    """One compiled kernel then serves writable and memory-mapped arrays alike."""
    view = array.view()
    view.flags.writeable = False
    return view


def _run(team: Team, trees: Trees, cells: np.ndarray, results: tuple[Any, ...], mode: int) -> None:
    n_rows, n_features = cells.shape
    # A large tree should meet many rows before it leaves the cache. For small trees it is the
    # rows that should stay there.
    wanted = max(len(trees.nodes) // trees.n_trees // 4, _LANES)
    step = min(wanted, max(_BLOCK_BYTES // (8 * n_features), 8), -(-n_rows // team.size))
    arguments = _read_only(cells), step, tuple(map(_read_only, trees[:7])), results, mode
    work_size = 4 * _LANES + step * (2 * n_features + 1)
    team.run(
        lambda board, _: _descend(board, np.empty(work_size, np.int64), *arguments),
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
    _run(
        team,
        trees,
        cells,
        (totals, _NO_LEAVES, _NO_SKIP if skip is None else skip.view(np.uint8)),
        mode,
    )
