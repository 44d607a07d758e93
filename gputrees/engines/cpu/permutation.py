"""Computes the rises in error of `array.permutation`, but walks only the paths that change.

A row's *donor* is the row that it takes the permuted values from. Both go down the row's own path.
At the first split on each player that sends them different ways, a *detour* starts: a walk with
that player's values from the donor.

Many walks advance in turn, so that their nodes load from memory at the same time. Finished walks
are dropped in a separate loop, as a store whose address waits for such a load holds up the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.trees import FEATURE_SHIFT, LOW_WORD
from gputrees.engines.contract import Trial
from gputrees.engines.cpu.branches import placed, side_of
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    compile_apart,
    inline,
    keep_loops_plain,
    kernel,
    pointer,
    prefetch,
    read_only,
    routine,
    select,
)

_LANE_BITS = 6
_LANES = 2**_LANE_BITS  # rows at a time
_DESCENTS = 3  # nodes that detours go down before those at a leaf are set aside


class Walks(NamedTuple):
    """The tree and the rows that walks read.

    A walk itself is two words: its node, and the name `player << _LANE_BITS | lane`. Its *lane* is
    the number of its row among those in hand.
    """

    nodes: Any
    players: Any
    level_starts: Any
    places: Any
    has_levels: bool
    keys: Any
    starts: Any  # (_LANES, 2): where in `keys` each lane's row starts, and its donor


@inline
def _side(walks: Walks, node: Pointer, feature: int, lane: int, is_donated: bool) -> int:
    key = walks.keys[walks.starts[2 * lane + is_donated] + feature]
    if walks.has_levels:
        key = placed(key, walks.level_starts[feature], walks.places)
    return side_of(key, node[0], node[1])


@routine
def _walk_own_paths(
    walks: Walks,
    n_lanes: int,
    moving: Pointer,
    ends: Pointer,
    has_parted: Pointer,
    detours: Pointer,
) -> int:
    """Write each row's own leaf to `ends`, list the detours, and return their number."""
    compile_apart()
    n_moving, n_detours, donated = n_lanes, 0, ahead(moving, 2 * _LANES)
    for lane in range(n_lanes):
        moving[2 * lane], moving[2 * lane + 1] = 0, lane
    while n_moving:
        for at in range(n_moving):
            node, lane = ahead(walks.nodes, 2 * moving[2 * at]), moving[2 * at + 1] & (_LANES - 1)
            left, feature = moving[2 * at] + (node[1] & LOW_WORD), node[1] >> FEATURE_SHIFT
            moving[2 * at] = left + _side(walks, node, feature, lane, False)
            moving[2 * at + 1] = walks.players[feature] << _LANE_BITS | lane
            donated[at] = left + _side(walks, node, feature, lane, True)
            prefetch(ahead(walks.nodes, 2 * left))
        n_before, n_moving = n_moving, 0
        for at in range(n_before):
            number, name, other = moving[2 * at], moving[2 * at + 1], donated[at]
            parts = (other != number) & (has_parted[name] == 0)
            is_split = walks.nodes[2 * number + 1] >= 0
            has_parted[name] |= parts
            detours[2 * n_detours], detours[2 * n_detours + 1] = other, name
            moving[2 * n_moving], moving[2 * n_moving + 1] = number, name
            ends[name & (_LANES - 1)] = number
            n_detours += parts
            n_moving += is_split
    return n_detours


@routine
def _walk_detours(walks: Walks, moving: Pointer, n_moving: int, ended: Pointer) -> None:
    """Take each detour down to its leaf, and list them all in `ended`."""
    compile_apart()
    n_ended = 0
    while n_moving:
        for _ in range(_DESCENTS):
            for at in range(n_moving):
                node, name = ahead(walks.nodes, 2 * moving[2 * at]), moving[2 * at + 1]
                feature = max(node[1] >> FEATURE_SHIFT, 0)
                is_donated = walks.players[feature] == name >> _LANE_BITS
                side = _side(walks, node, feature, name & (_LANES - 1), is_donated)
                moving[2 * at] += (node[1] & LOW_WORD) + (side & (node[1] >= 0))
                prefetch(ahead(walks.nodes, 2 * moving[2 * at]))
        n_before, n_moving = n_moving, 0
        for at in range(n_before):
            number, name = moving[2 * at], moving[2 * at + 1]
            is_split = walks.nodes[2 * number + 1] >= 0
            ended[2 * n_ended], ended[2 * n_ended + 1] = number, name
            moving[2 * n_moving], moving[2 * n_moving + 1] = number, name
            n_moving += is_split
            n_ended += not is_split


@inline
def _error(word: int, answers: np.ndarray, truth: np.ndarray, row: int) -> float:
    error, n_targets = 0.0, truth.shape[1]
    for target in range(n_targets):
        gap = (
            pointer(answers)[(word & LOW_WORD) + target] - pointer(truth)[row * n_targets + target]
        )
        error += select(gap * gap < 1.0, gap * gap, 1.0)
    return error


@kernel
def _add_rises(
    arrays: tuple[np.ndarray, ...],
    rounders: tuple[float, float],
    shift: int,
    space: np.ndarray,
    has_parted: np.ndarray,
    before: np.ndarray,
    sums: np.ndarray,
) -> None:
    keep_loops_plain()
    nodes, answers, level_starts, places, players, keys, truth, weights, rows = arrays
    starts, lanes = pointer(space), ahead(pointer(space), 2 * _LANES)
    ends, moving = ahead(lanes, 3 * _LANES), ahead(lanes, 4 * _LANES)
    ended, (coarse, fine) = ahead(moving, 2 * len(has_parted) + 2), rounders
    tree = pointer(nodes), pointer(players), pointer(level_starts), pointer(places)
    walks = Walks(*tree, places.size > 0, pointer(keys), starts)
    for first in range(0, len(rows), _LANES):
        n_lanes, own = min(len(rows) - first, _LANES), ahead(pointer(rows), first)
        for lane in range(n_lanes):
            donor = first + lane + shift
            starts[2 * lane] = own[lane] * keys.shape[1]
            starts[2 * lane + 1] = rows[donor - len(rows) * (donor >= len(rows))] * keys.shape[1]
        n_detours = _walk_own_paths(walks, n_lanes, lanes, ends, pointer(has_parted), moving)
        _walk_detours(walks, moving, n_detours, ended)
        for lane in range(n_lanes):
            before[lane] = _error(walks.nodes[2 * ends[lane]], answers, truth, own[lane])
        for at in range(n_detours):
            word, name = walks.nodes[2 * ended[2 * at]], ended[2 * at + 1]
            lane, total = name & (_LANES - 1), ahead(pointer(sums), 2 * (name >> _LANE_BITS))
            after = _error(word, answers, truth, own[lane])
            term = (after - pointer(before)[lane]) * pointer(weights)[own[lane]]
            rough = (term + coarse) - coarse
            total[0] += rough
            total[1] += ((term - rough) + fine) - fine
            pointer(has_parted)[name] = 0


def error_rises(trial: Trial, rows: np.ndarray, shift: int) -> np.ndarray:
    tree, n_names = trial.tree, trial.n_players * _LANES
    arrays = tree.nodes, tree.entry_values, tree.level_starts, tree.places, trial.players
    sums = np.zeros((trial.n_players, 2))
    _add_rises(
        tuple(map(read_only, (*arrays, trial.keys, trial.truth, trial.weights, rows))),
        tuple(trial.rounders),
        shift,
        np.empty(6 * _LANES + 4 * (n_names + 1), np.int64),
        np.zeros(n_names, np.uint8),
        np.empty(_LANES),
        sums,
    )
    return sums.T
