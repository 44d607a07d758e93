"""Computes SHAP values as `array.shap` defines them, for a group of rows at a time.

The rows go through each tree together, depth first, with a row in each vector lane. So they share
the walk and its divisions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import keys_of
from gputrees.core.trees import FEATURE_SHIFT, LOW_WORD
from gputrees.engines.contract import OUTPUT_BITS, Game
from gputrees.engines.cpu.branches import placed, side_of
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    read_only,
    routine,
)
from gputrees.engines.cpu.thread_pool import ThreadPool, claim, claim_next
from gputrees.engines.cpu.vectors import load, quad, store

_MOST_LANES = 64
_PATH_BYTES = 2**24
_SHARES_BYTES = 2**26
_TASKS_PER_THREAD = 4


class Split(NamedTuple):
    """The work space for the split at one depth of the path."""

    numbers: Any  # the two shares and the cover; then for each point, see `_weigh`
    follows: Any  # (2, n_lanes): 1 on a row's own side, unless it has strayed
    # (2, n_points, n_lanes): the chance of reaching each child, and later its expected output
    children: Any


@inline
def _split_at(path: Pointer, depth: int, n_points: int, n_lanes: int) -> Split:
    numbers = ahead(path, depth * (4 + 2 * n_lanes) * (n_points + 1))
    follows = ahead(numbers, 4 * (n_points + 1))
    return Split(numbers, follows, ahead(follows, 2 * n_lanes))


@inline
def _weigh(split: Split, points: Pointer, n_points: int) -> None:
    """Compute four numbers for each quadrature point, which all the rows at a split share.

    They are the chances that the player is unknown and a row goes left, or right; the chance that
    it is known; and the point's weight in the integral.
    """
    left_share, right_share, cover = split.numbers[0], split.numbers[1], split.numbers[2]
    for point in range(n_points):
        t, unknown = points[point], cover * points[n_points + point]
        scale, found = 1.0 / (unknown + t), ahead(split.numbers, 4 * (point + 1))
        found[0], found[1] = unknown * scale * left_share, unknown * scale * right_share
        found[2], found[3] = t * scale, cover * scale * scale * points[2 * n_points + point]


@routine
def _down(split: Split, side: int, reach: Pointer, n_points: int, n_lanes: int) -> None:
    """Compute the chance of reaching the child on this side, from that of reaching the split."""
    compile_apart()
    keep_loops_plain()
    follows, child = split.follows, ahead(split.children, side * n_points * n_lanes)
    for lane in range(0, n_lanes, 4):
        strayed = quad(1.0) - load(follows, lane) - load(follows, n_lanes + lane)
        if_known = load(follows, side * n_lanes + lane) + strayed * quad(split.numbers[side])
        for point in range(n_points):
            numbers, at = ahead(split.numbers, 4 * (point + 1)), point * n_lanes + lane
            store(child, at, load(reach, at) * (quad(numbers[side]) + quad(numbers[2]) * if_known))


@routine
def _up(
    split: Split,
    own: Pointer,
    n_points: int,
    n_lanes: int,
    rounders: tuple[float, float],
    sums: Pointer,
) -> None:
    """Add what a split contributes to its player's (2, n_lanes) `sums`.

    `own` comes in as the chance of reaching the split, and is left as its expected output.
    """
    compile_apart()
    keep_loops_plain()
    left_share, right_share = quad(split.numbers[0]), quad(split.numbers[1])
    lefts, rights = split.children, ahead(split.children, n_points * n_lanes)
    coarse, fine = quad(rounders[0]), quad(rounders[1])
    for lane in range(0, n_lanes, 4):
        goes_left, goes_right = load(split.follows, lane), load(split.follows, n_lanes + lane)
        strayed, total = quad(1.0) - goes_left - goes_right, quad(0.0)
        to_left, to_right = goes_left + strayed * left_share, goes_right + strayed * right_share
        for point in range(n_points):
            numbers, at = ahead(split.numbers, 4 * (point + 1)), point * n_lanes + lane
            left, right, known = load(lefts, at), load(rights, at), quad(numbers[2])
            total = total + quad(numbers[3]) * load(own, at) * (right - left)
            left = (quad(numbers[0]) + known * to_left) * left
            store(own, at, left + (quad(numbers[1]) + known * to_right) * right)
        term = total * (goes_right * left_share - goes_left * right_share)
        rough = (term + coarse) - coarse
        store(sums, lane, load(sums, lane) + rough)
        store(sums, n_lanes + lane, load(sums, n_lanes + lane) + (((term - rough) + fine) - fine))


@inline
def _fill(floats: Pointer, count: int, value: float) -> None:
    for at in range(0, count, 4):
        store(floats, at, quad(value))


@routine
def _choose_sides(
    node: Pointer,
    keys: Pointer,
    level_start: int,
    places: Pointer,
    has_followed: Pointer,
    follows: Pointer,
    n_lanes: int,
) -> None:
    compile_apart()
    threshold, link = node[0], node[1]
    if level_start >= 0:
        for lane in range(n_lanes):
            follows[lane] = side_of(placed(keys[lane], level_start, places), threshold, link) > 0
    else:
        for lane in range(n_lanes):
            follows[lane] = side_of(keys[lane], threshold, link) > 0
    for lane in range(0, n_lanes, 4):
        goes_right = load(follows, lane) * load(has_followed, lane)
        store(follows, lane, load(has_followed, lane) - goes_right)
        store(follows, n_lanes + lane, goes_right)


@inline
def _value(node: Pointer, columns: Pointer, values: Pointer, output: int) -> float:
    """Return a leaf's entry for this output, or 0 if it has none.

    A split also gives 0, as it gets here only if no leaf below it adds to the output.
    """
    first = node[0] & LOW_WORD
    for entry in range(first, first + (node[0] >> 32) * (node[1] < 0)):
        if columns[entry] == output:
            return values[entry]
    return 0.0


@routine
def _explain_tree(
    arrays: tuple[np.ndarray, ...],
    rounders: tuple[float, float],
    tree: int,
    output: int,
    keys: Pointer,
    n_lanes: int,
    path: Pointer,
    trail: Pointer,
    sums: Pointer,
) -> None:
    """Add one tree's SHAP values for one output to `sums`.

    For each depth, `trail` holds the split's player, its left child, and the side being visited.
    """
    keep_loops_plain()
    nodes, tree_starts, entry_starts, columns, values, level_starts, places = arrays[:7]
    shares, outputs, players, points = arrays[7:]
    own_places, first = ahead(pointer(places), tree * places.shape[1]), entry_starts[tree]
    own_columns, own_values = ahead(pointer(columns), first), ahead(pointer(values), first)
    n_points, bit = points.shape[1], 1 << (output % OUTPUT_BITS)
    size = n_points * n_lanes
    # Depth 0 stands for all that is above the root: every row follows it, with a cover of 1.
    above = _split_at(path, 0, n_points, n_lanes)
    _fill(above.numbers, 4, 1.0)
    _fill(above.follows, 2 * n_lanes + size, 1.0)
    depth, trail[1], trail[2] = 0, tree_starts[tree], 0
    while depth or not trail[2]:
        split, side = _split_at(path, depth, n_points, n_lanes), trail[3 * depth + 2]
        parent = _split_at(path, max(depth - 1, 0), n_points, n_lanes)
        own = ahead(parent.children, trail[3 * max(depth - 1, 0) + 2] * size)
        if side == 2:
            _up(
                split, own, n_points, n_lanes, rounders, ahead(sums, trail[3 * depth] * 2 * n_lanes)
            )
            depth -= 1
            trail[3 * depth + 2] += 1
            continue
        number = trail[3 * depth + 1] + side
        node = ahead(pointer(nodes), 2 * number)
        if node[1] < 0 or not pointer(outputs)[number] & bit:
            value = _value(node, own_columns, own_values, output)
            _fill(ahead(split.children, side * size), size, value)
            trail[3 * depth + 2] += 1
            continue
        if depth:
            _down(split, side, own, n_points, n_lanes)
        feature, left, last = node[1] >> FEATURE_SHIFT, number + (node[1] & LOW_WORD), depth
        player = pointer(players)[feature]
        while last and trail[3 * last] != player:
            last -= 1
        earlier, taken = _split_at(path, last, n_points, n_lanes), trail[3 * last + 2]
        depth += 1
        trail[3 * depth], trail[3 * depth + 1], trail[3 * depth + 2] = player, left, 0
        split = _split_at(path, depth, n_points, n_lanes)
        split.numbers[0], split.numbers[1] = pointer(shares)[left], pointer(shares)[left + 1]
        split.numbers[2] = earlier.numbers[2] * earlier.numbers[taken]
        _weigh(split, pointer(points), n_points)
        _choose_sides(
            node,
            ahead(keys, feature * n_lanes),
            pointer(level_starts)[feature],
            own_places,
            ahead(earlier.follows, taken * n_lanes),
            split.follows,
            n_lanes,
        )


@kernel
def _explain(
    board: np.ndarray,
    path: np.ndarray,
    trail: np.ndarray,
    arrays: tuple[np.ndarray, ...],
    rounders: tuple[float, float],
    pairs: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Explain the rows. Each task is a group of rows and some of the pairs, with its own sums."""
    n_shares, n_groups, n_outputs, n_players, _, n_lanes = sums.shape
    task = claim(pointer(board))
    while task >= 0:
        own_keys = ahead(pointer(keys), task % n_groups * keys.shape[1] * n_lanes)
        for pair in range(task // n_groups, len(pairs), n_shares):
            tree, output = pairs[pair, 0], pairs[pair, 1]
            own = ahead(pointer(sums), (task * n_outputs + output) * n_players * 2 * n_lanes)
            space = pointer(path), pointer(trail)
            _explain_tree(arrays, rounders, tree, output, own_keys, n_lanes, *space, own)
        task = claim_next(pointer(board))
    return task


def shap_sums(threads: ThreadPool, game: Game, pairs: np.ndarray, cells: np.ndarray) -> np.ndarray:
    n_rows, path_length = len(cells), (game.depth + 1) * (game.points.shape[1] + 1)
    n_groups = -(-n_rows // min(max(_PATH_BYTES // (16 * path_length), 4), _MOST_LANES))
    n_lanes = -(-n_rows // (4 * n_groups)) * 4
    keys = np.pad(keys_of(cells), ((0, n_groups * n_lanes - n_rows), (0, 0)), "edge")
    keys = keys.reshape(n_groups, n_lanes, -1).transpose(0, 2, 1).copy()
    shape = n_groups, game.n_outputs, game.n_players, 2, n_lanes
    wanted = -(-_TASKS_PER_THREAD * (threads.size - 1) // n_groups)
    n_shares = max(min(wanted, len(pairs), _SHARES_BYTES // (8 * math.prod(shape))), 1)
    sums = np.zeros((n_shares, *shape))
    arrays = *game.trees[:7], game.shares, game.outputs, game.players, game.points
    arguments = tuple(map(read_only, arrays)), tuple(game.rounders), read_only(pairs), keys, sums

    def job(board: np.ndarray, _: int) -> int:
        path, trail = (
            np.empty(path_length * (4 + 2 * n_lanes)),
            np.empty(3 * game.depth + 3, np.int64),
        )
        return _explain(board, path, trail, *arguments)

    n_nodes = len(game.trees.nodes) * len(pairs) // game.trees.n_trees
    threads.run(job, 2 * n_nodes * n_groups * (n_lanes + 16), n_shares * n_groups)
    by_row = sums.sum(axis=0).transpose(3, 1, 2, 0, 4)
    return by_row.reshape(2, game.n_outputs, game.n_players, -1)[..., :n_rows]
