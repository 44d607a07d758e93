"""Measures how a tree's error rises when its rows take one player's features from other rows."""

from gputrees.core.arrays import Array, arange, full, lookup, namespace
from gputrees.core.trees import Nodes
from gputrees.engines.array.traversal import walk
from gputrees.engines.contract import Trial


def _errors(trial: Trial, keys: Array, truth: Array) -> Array:
    xp, tree, errors = namespace(keys), trial.tree, 0.0
    firsts = Nodes(lookup(tree.nodes, walk(tree, keys, 0, 1)[0, :])).first_entries
    for target in range(truth.shape[1]):
        gaps = lookup(tree.entry_values, firsts + target) - truth[:, target]
        errors = errors + xp.minimum(gaps * gaps, 1.0)
    return errors


def error_rises(trial: Trial, rows: Array, shift: int, chunk_size: int) -> Array:
    xp, n_rows = namespace(rows), rows.shape[0]
    sums = full(rows, (2, trial.n_players), 0.0, xp.float64)
    donors = lookup(rows, (arange(rows, n_rows) + shift) % n_rows)
    block_rows = max(4 * chunk_size // trial.keys.shape[1], 1)
    for start in range(0, n_rows, block_rows):
        some = slice(start, min(start + block_rows, n_rows))
        own, truth, weights = (
            lookup(values, rows[some]) for values in (trial.keys, trial.truth, trial.weights)
        )
        given, before = lookup(trial.keys, donors[some]), _errors(trial, own, truth)
        for player in range(trial.n_players):
            after = _errors(trial, xp.where(trial.players == player, given, own), truth)
            parts = trial.rounders.split((after - before) * weights)
            sums[:, player] += xp.stack([xp.sum(part) for part in parts])
    return sums
