"""Exact SHAP interaction values, leaf by leaf. They are array code on every engine.

As in `engines.array.shap`, let each player be known with chance t. A player on a leaf's path
either *follows* (f = 1) the row's own way at all of its splits there, or does not (f = 0), and
those splits keep a *cover* c of the weight. It lets the row through with chance t f + (1 - t) c,
and the product of these chances is that of reaching the leaf.

The interaction of two players is the mean, over t from 0 to 1, of that product with each one's
chance replaced by f - c, times the leaf's output. As in shap, half of it goes to each order of the
two.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import (
    Array,
    arange,
    beside,
    flat,
    full,
    lookup,
    namespace,
    pick,
    put,
    to_host,
    where_true,
)
from gputrees.core.keys import keys_of
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.array.traversal import goes_left
from gputrees.engines.contract import Game
from gputrees.explain import quadrature
from gputrees.model.paths import parents_of

_CHUNK_SIZE = 2**19  # the most numbers in one array, unless a single leaf needs more


def enters(trees: Trees, nodes: Array, parents: Array, keys: Array) -> Array:
    """Say whether each row would go on to each node from its parent, as (n_nodes, n_rows).

    `keys` is (n_features, n_rows). Every row enters a root, whose parent is -1.
    """
    xp, n_rows = namespace(keys), keys.shape[1]
    is_root = parents < 0
    parents = xp.where(is_root, nodes, parents)
    splits = Nodes(lookup(trees.nodes, parents))
    owners = xp.repeat(xp.searchsorted(trees.tree_starts, nodes, side="right") - 1, n_rows)
    found = flat(lookup(keys, splits.features))
    left = goes_left(trees, owners, Nodes(xp.repeat(splits.words, n_rows, axis=0)), found)
    is_left_child = nodes == parents + splits.jumps
    return is_root[:, None] | (xp.reshape(left, (-1, n_rows)) == is_left_child[:, None])


class _Paths(NamedTuple):
    """The paths to some entries of leaves, on the host. Each has the same number of players."""

    entries: np.ndarray
    nodes: np.ndarray  # (depth, n_entries): a short path repeats its root
    slots: np.ndarray  # (depth, n_entries): which of the path's players leads to each node
    players: np.ndarray  # (n_path_players, n_entries), in ascending order


def _paths(
    trees: Trees, parents: np.ndarray, game: Game, entries: np.ndarray, n_rows: int
) -> Iterator[_Paths]:
    """List the paths to these entries, a chunk at a time. Leave out those of a single player."""
    nodes, at_once = Nodes(trees.nodes), max(_CHUNK_SIZE // game.depth, 1)
    leaves = np.flatnonzero(~nodes.is_split)
    leaves = leaves.repeat(nodes.n_entries[leaves])
    deciders = np.where(parents < 0, -1, to_host(game.players)[nodes.features[parents]])
    for first in range(0, len(entries), at_once):
        some = entries[first : first + at_once]
        climb = [leaves[some]]
        for _ in range(game.depth - 1):
            climb.append(np.where(parents[climb[-1]] < 0, climb[-1], parents[climb[-1]]))
        paths = np.stack(climb)
        paths = np.take_along_axis(paths, deciders[paths].argsort(axis=0, kind="stable"), axis=0)
        is_new = np.diff(deciders[paths], axis=0, prepend=-1) > 0
        slots = np.maximum(is_new.cumsum(axis=0) - 1, 0)
        for size in np.unique(sizes := slots[-1] + 1)[int(sizes.min() == 1) :].tolist():
            alike = np.flatnonzero(sizes == size)
            numbers = len(alike) * n_rows * max(size * (size - 1) // 2, game.depth)
            for at in np.array_split(alike, min(-(-numbers // _CHUNK_SIZE), len(alike))):
                players = deciders[paths[:, at].T[is_new[:, at].T]].reshape(-1, size).T
                yield _Paths(some[at], paths[:, at], slots[:, at], players)


def _players_on(paths: _Paths, parents: np.ndarray, game: Game, keys: Array) -> tuple[Array, Array]:
    """Find whether each player on a path follows each row, and its cover.

    The results are (n_path_players, n_entries × n_rows) and (n_path_players, n_entries).
    """
    xp, (size, n_entries) = namespace(keys), paths.players.shape
    nodes, numbers = np.unique(paths.nodes, return_inverse=True)
    above, nodes = beside(keys, parents[nodes]), beside(keys, nodes)
    entered, shares = enters(game.trees, nodes, above, keys), lookup(game.shares, nodes)
    numbers, slots = beside(keys, numbers.reshape(-1, n_entries)), beside(keys, paths.slots)
    follows = full(keys, (size * n_entries, keys.shape[1]), True, xp.bool)
    covers = full(keys, size * n_entries, 1.0, xp.float64)
    for depth in range(game.depth):
        at = slots[depth, :] * n_entries + arange(keys, n_entries)
        put(follows, at, lookup(follows, at) & lookup(entered, numbers[depth, :]))
        put(covers, at, lookup(covers, at) * lookup(shares, numbers[depth, :]))
    return xp.reshape(follows, (size, -1)), xp.reshape(covers, (size, -1))


def _terms(follows: Array, covers: Array, values: Array, firsts: Array, seconds: Array) -> Array:
    """Integrate what leaves of these `values` add to each pair of the players on their paths."""
    xp, size, terms = namespace(covers), covers.shape[0], 0.0
    # Without two of its players, a path gives a polynomial of degree size - 2.
    for t, not_t, weight in quadrature.points(size // 2).T.tolist():
        unknown = covers * not_t
        if_followed = unknown + t
        chances, reach = xp.where(follows, if_followed, unknown), values * (0.5 * weight)
        for slot in range(size):
            reach = reach * chances[slot, :]
        # This is (f - c) / chance, in a form that never divides by a cover of 0.
        ratios = xp.where(follows, (1.0 - covers) / if_followed, -1.0 / not_t)
        terms = terms + lookup(ratios * reach, firsts) * lookup(ratios, seconds)
    return terms


def interaction_sums(
    game: Game, trees: Trees, entries: np.ndarray, cells: Array, report: Callable[[int], None]
) -> Array:
    """Sum the interactions, as (2, n_outputs, n_players, n_players, n_rows) split sums.

    `trees` are the game's own, on the host, and only these `entries` of their leaves count. A
    player's interaction with itself is left at 0. `report` hears how many more entries are done.
    """
    xp, keys, n_rows = namespace(cells), keys_of(cells).T, cells.shape[0]
    parents, n_players = parents_of(trees), game.n_players
    n_sums = game.n_outputs * n_players * n_players * n_rows
    sums = full(cells, (2, n_sums), 0.0, xp.float64)
    for paths in _paths(trees, parents, game, entries, n_rows):
        follows, covers = _players_on(paths, parents, game, keys)
        # No row gets past a player that does not follow it and has no cover.
        is_open = follows | xp.repeat(covers > 0, n_rows, axis=1)
        reached = where_true(xp.all(is_open, axis=0))
        owners, rows = reached // n_rows, reached % n_rows
        values = lookup(beside(cells, trees.entry_values[paths.entries]), owners)
        firsts, seconds = np.triu_indices(len(paths.players), 1)
        outputs = trees.entry_columns[paths.entries].astype(np.int64)
        groups = (outputs * n_players + paths.players[firsts]) * n_players + paths.players[seconds]
        groups = pick(beside(cells, groups * n_rows), owners) + rows
        slots = beside(cells, firsts), beside(cells, seconds)
        terms = _terms(pick(follows, reached), pick(covers, owners), values, *slots)
        sums += game.rounders.sum_by(flat(groups), flat(terms), n_sums)
        report(len(paths.entries))
    sums = xp.reshape(sums, (2, game.n_outputs, n_players, n_players, n_rows))
    return sums + xp.permute_dims(sums, (0, 1, 3, 2, 4))
