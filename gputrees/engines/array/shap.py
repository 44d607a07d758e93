"""Exact path-dependent SHAP values, by quadrature.

Let each player be known with chance t. At a split on a known player a row follows its own value.
At any other it goes both ways, in the shares of the training weight. A player's SHAP value is
the mean, over t from 0 to 1, of what knowing it adds to the expected output. That is a polynomial
in t, so a few Gauss-Legendre points give the mean exactly.

Earlier splits on the same player matter in two ways. If the path has left the row's own way at one
of them, the row has *strayed*: the player must be unknown. If not, and they kept a *cover* c of
the weight, the player is known with chance t / (t + c (1 - t)).

All is sums and products of chances, so no error grows with depth. The fused kernels repeat these
operations in this order.
"""

from typing import NamedTuple

from gputrees.core.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    namespace,
    put,
    spread,
    to_host,
    where_true,
)
from gputrees.core.keys import keys_of
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.array.traversal import goes_left
from gputrees.engines.contract import Game


class _Frontier(NamedTuple):
    """The nodes at one depth of a tree. The next frontier lists the children of its splits."""

    nodes: slice
    splits: Array  # the nodes that are splits, counted from the frontier's first node
    players: Array  # each split's player
    earlier: Array  # the node just below each split's last ancestor on its player, or the root
    covers: Array  # (n_splits, 1, 1)
    shares: Array  # (n_splits, 2, 1, 1)


def _in_pairs(values: Array) -> Array:
    return namespace(values).reshape(values, (-1, 2, *values.shape[1:]))


def _one_by_one(pairs: Array) -> Array:
    return namespace(pairs).reshape(pairs, (-1, *pairs.shape[2:]))


def _frontiers(tree: Trees, shares: Array, players_of: Array) -> list[_Frontier]:
    """List the frontiers of one tree that have any split, from the root down."""
    xp, frontiers, start, stop = namespace(shares), [], 0, 1
    covers = xp.ones_like(shares)
    # For each node of the frontier: the nodes on its path, and the player that led to each.
    paths, deciders = (full(shares, (1, 1), first, xp.int64) for first in (0, -1))
    while (splits := where_true(Nodes(tree.nodes[start:stop, :]).is_split)).shape[0]:
        end = stop + 2 * splits.shape[0]
        players = lookup(players_of, Nodes(lookup(tree.nodes, start + splits)).features)
        paths, deciders = lookup(paths, splits), lookup(deciders, splits)
        earlier = xp.max(xp.where(deciders == players[:, None], paths, 0), axis=1)
        before, sides = lookup(covers, earlier), _in_pairs(shares[stop:end])
        covers[stop:end] = flat(before[:, None] * sides)
        before, sides = before[:, None, None], sides[:, :, None, None]
        frontiers.append(_Frontier(slice(start, stop), splits, players, earlier, before, sides))
        children = stop + arange(splits, end - stop)
        paths = xp.concat([xp.repeat(paths, 2, axis=0), children[:, None]], axis=1)
        deciders = xp.repeat(xp.concat([deciders, players[:, None]], axis=1), 2, axis=0)
        start, stop = stop, end
    return frontiers


class _Passage(NamedTuple):
    """How some rows pass the splits of one frontier. The last two axes are points and rows."""

    reach: Array  # the chance of getting to each split, times its weight in the integral
    chances: Array  # (n_splits, 2, ...): the chance of going on to each side
    pull: Array  # (n_splits, n_rows): how knowing the player shifts the row to the right


def _down(tree: Trees, frontiers: list[_Frontier], points: Array, keys: Array) -> list[_Passage]:
    """Go from the root to the leaves, and find each row's chance of taking each branch."""
    xp, n_rows, passages = namespace(keys), keys.shape[1], []
    t, not_t, weights = (points[row, :][:, None] for row in range(3))
    follows = full(keys, (tree.nodes.shape[0], n_rows), True, xp.bool)
    reach = full(keys, (1, t.shape[0], n_rows), 1.0, xp.float64)
    for frontier in frontiers:
        nodes = lookup(tree.nodes[frontier.nodes, :], frontier.splits)
        found = flat(lookup(keys, Nodes(nodes).features))
        left = goes_left(tree, 0, Nodes(xp.repeat(nodes, n_rows, axis=0)), found)
        left, has_followed = xp.reshape(left, (-1, n_rows)), lookup(follows, frontier.earlier)
        own = xp.stack([left & has_followed, ~left & has_followed], axis=1)
        follows[frontier.nodes.stop : frontier.nodes.stop + 2 * own.shape[0], :] = _one_by_one(own)
        own, shares = xp.astype(own, xp.float64), frontier.shares
        if_known = xp.where(has_followed[:, None, None, :], own[:, :, None, :], shares)

        unknown = frontier.covers * not_t
        scale = 1.0 / (unknown + t)
        chances = (unknown * scale)[:, None, ...] * shares + (t * scale)[:, None, ...] * if_known
        pull = own[:, 1, :] * shares[:, 0, 0, :] - own[:, 0, :] * shares[:, 1, 0, :]
        reach = lookup(reach, frontier.splits)
        passages.append(_Passage(frontier.covers * scale * scale * weights * reach, chances, pull))
        reach = _one_by_one(reach[:, None, ...] * chances)
    return passages


def _up(frontiers: list[_Frontier], passages: list[_Passage], values: Array) -> Array:
    """Go from the leaves to the root, and return what each split adds to its player.

    `values` holds the output of each leaf. The result is (n_splits, n_rows).
    """
    xp, terms = namespace(values), []
    ones = xp.ones_like(passages[0].reach)
    expected = values[frontiers[-1].nodes.stop :][:, None, None] * ones
    for frontier, (reach, chances, pull) in zip(frontiers[::-1], passages[::-1], strict=True):
        left, right = (_in_pairs(expected)[:, side, ...] for side in (0, 1))
        gaps = reach * (right - left)
        total = gaps[:, 0, :]
        for point in range(1, gaps.shape[1]):
            total = total + gaps[:, point, :]
        terms.append(total * pull)
        expected = values[frontier.nodes][:, None, None] * ones
        put(expected, frontier.splits, chances[:, 0, ...] * left + chances[:, 1, ...] * right)
    return xp.concat(terms[::-1])


def _values(tree: Trees, output: int) -> Array:
    """Return each node's entry for this output, or 0 where it has none."""
    xp, leaves = namespace(tree.nodes), where_true(~Nodes(tree.nodes).is_split)
    nodes = Nodes(lookup(tree.nodes, leaves))
    owners, entries = spread(nodes.first_entries, nodes.n_entries)
    own = where_true(lookup(tree.entry_columns, entries) == output)
    values = full(leaves, tree.nodes.shape[0], 0.0, xp.float64)
    put(
        values, lookup(leaves, lookup(owners, own)), lookup(tree.entry_values, lookup(entries, own))
    )
    return values


def shap_sums(game: Game, pairs: Array, cells: Array, chunk_size: int) -> Array:
    xp, keys, n_rows = namespace(cells), keys_of(cells).T, cells.shape[0]
    sums = full(cells, (2, game.n_outputs, game.n_players, n_rows), 0.0, xp.float64)
    outputs: dict[int, list[int]] = {}
    for number, output in to_host(pairs).tolist():
        outputs.setdefault(number, []).append(output)
    for number in outputs:
        tree, first = game.trees.between(number, number + 1), int(game.trees.tree_starts[number])
        n_nodes = tree.nodes.shape[0]
        frontiers = _frontiers(tree, game.shares[first : first + n_nodes], game.players)
        players = xp.concat([frontier.players for frontier in frontiers])[:, None]
        block_rows = max(4 * chunk_size // (n_nodes * game.points.shape[1]), 1)
        for start in range(0, n_rows, block_rows):
            stop = min(start + block_rows, n_rows)
            passages = _down(tree, frontiers, game.points, keys[:, start:stop])
            groups = flat(players * (stop - start) + arange(players, stop - start))
            for output in outputs[number]:
                terms = flat(_up(frontiers, passages, _values(tree, output)))
                added = game.rounders.sum_by(groups, terms, game.n_players * (stop - start))
                sums[:, output, :, start:stop] += xp.reshape(added, (2, game.n_players, -1))
    return sums
