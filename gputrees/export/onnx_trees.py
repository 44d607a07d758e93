"""The attributes of ONNX's TreeEnsemble, the one tree operator with float64 outputs.

Its leaves hold one entry each, so a tree becomes as many *layers* as its fullest leaf has entries.
Layer k holds each leaf's k-th entry, and only the splits that lead to such a leaf.
"""

import numpy as np

from gputrees.core.arrays import spread, starts_of
from gputrees.core.keys import HIGHEST_KEY, floats_of
from gputrees.core.table import MAX_LEVELS
from gputrees.export.ensemble import Ensemble, check_memory
from gputrees.export.inputs import Coding
from gputrees.export.level_sets import LevelSets

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_MAX_BYTES = 2**31 - 1
_SPLIT_BYTES = 48  # at most, with its leaf
_WORKING_COPIES = 7  # the peak of memory during an export, as a multiple of that size


def _count_layers(ensemble: Ensemble) -> np.ndarray:
    """Count, for each node, the most entries in a leaf at or under it."""
    layers = np.maximum(np.diff(ensemble.entries.starts), 1)
    nodes = np.flatnonzero(layers > 1)
    while len(nodes := nodes[ensemble.parents[nodes] >= 0]):
        parents = np.unique(ensemble.parents[nodes])
        most = np.maximum(layers[ensemble.left[parents]], layers[ensemble.left[parents] + 1])
        nodes = parents[most > layers[parents]]
        layers[parents] = most
    return layers


def _members(sets: LevelSets, at: np.ndarray) -> np.ndarray:
    """List the smaller side of each of `sets.splits[at]`, ended by NaN.

    Each list starts with a code that no level has. That keeps it from being empty, and keeps ONNX
    Runtime from packing it into a bit mask, which it may merge with the mask of the next split.
    """
    starts, codes = sets.lists(at, sets.smaller_sides[at])
    bounds = np.stack([starts[:-1], starts[1:]], axis=1).ravel()
    return np.insert(codes.astype(np.float64), bounds, np.tile([MAX_LEVELS, np.nan], len(at)))


def tree_attributes(ensemble: Ensemble) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Build the operator's lists of integers and its tensors. Statistics follow X in its input."""
    fit, statistics = ensemble.fit, list(ensemble.fit.features.statistics)
    on_statistic = np.isin(ensemble.features, statistics)
    by_sets = ensemble.on_category & ~on_statistic
    inputs = ensemble.feature_inputs.copy()
    inputs[statistics] = ensemble.n_inputs + np.arange(len(statistics))
    thresholds = Coding.of(fit, False).thresholds(ensemble)
    keys = ensemble.keys[on_statistic]
    thresholds[on_statistic] = np.where(keys == HIGHEST_KEY, np.inf, floats_of(keys))

    sets, entries, copies = LevelSets(ensemble, by_sets), ensemble.entries, _count_layers(ensemble)
    # A tree must start with a split, so a lone leaf becomes one with that leaf on both sides.
    copies *= ensemble.is_split | (ensemble.parents < 0)
    n_bytes = _SPLIT_BYTES * copies.sum() + 8 * copies[sets.splits] @ (sets.sizes.min(axis=1) + 2)
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"This model needs about {n_bytes / 2**30:.1f} GiB as ONNX, whose limit is 2 GiB. "
            "Use to_treelite, or fit fewer or smaller trees."
        )
    check_memory("ONNX", _WORKING_COPIES * n_bytes)
    firsts = starts_of(copies)
    nodes, layers = spread(np.zeros_like(copies), copies)

    on_category = by_sets[nodes]
    at = sets.splits.searchsorted(nodes[on_category])
    true_sides = np.zeros(len(nodes), np.int64)
    true_sides[on_category] = sets.smaller_sides[at]
    # Both are (2, n_copies): the true branch, then the false one.
    children = (
        ensemble.left[nodes] + np.stack([true_sides, 1 - true_sides]) * ensemble.is_split[nodes]
    )
    is_leaf = ~ensemble.is_split[children] | (layers >= copies[children])
    targets = firsts[children] + layers
    targets[is_leaf] = np.arange(np.count_nonzero(is_leaf))

    held = (entries.starts[children] + layers)[is_leaf]
    has_entry = held < entries.starts[children[is_leaf] + 1]
    held *= has_entry
    integers = {
        "tree_roots": spread(firsts[ensemble.roots], copies[ensemble.roots])[1],
        "nodes_featureids": inputs[ensemble.features[nodes]],
        "nodes_missing_value_tracks_true": ensemble.missing_go_left[nodes] ^ true_sides,
        "nodes_truenodeids": targets[0],
        "nodes_falsenodeids": targets[1],
        "nodes_trueleafs": is_leaf[0].astype(np.int64),
        "nodes_falseleafs": is_leaf[1].astype(np.int64),
        "leaf_targetids": entries.columns[held],
    }
    tensors = {
        "nodes_modes": np.where(on_category, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        "nodes_splits": thresholds[nodes],
        "leaf_weights": np.where(has_entry, entries.values[held], 0.0),
    }
    if len(at):
        tensors["membership_values"] = _members(sets, at)
    return integers, tensors
