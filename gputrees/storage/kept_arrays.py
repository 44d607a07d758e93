"""Packs and unpacks the targets that a forest keeps for `predict_quantiles`, if it keeps any."""

import math

import numpy as np

from gputrees.core.table import MAX_ROWS
from gputrees.core.trees import Nodes, Trees
from gputrees.model.kept_targets import KeptTargets
from gputrees.storage.checks import Record, check_within, require
from gputrees.storage.tree_arrays import LARGEST


def pack_kept(kept: KeptTargets | None) -> dict[str, np.ndarray]:
    return {f"kept_{name}": array for name, array in kept._asdict().items()} if kept else {}


def unpack_kept(arrays: Record, trees: Trees, n_outputs: int) -> KeptTargets | None:
    if not arrays.has("kept_targets"):
        return None
    targets = arrays.array("kept_targets", np.float64, None, n_outputs)
    weights = arrays.array("kept_weights", np.float64, len(targets))
    spans = arrays.array("kept_spans", np.int64, trees.n_trees, 2)
    check_within(targets, -LARGEST, LARGEST, "kept_targets")
    check_within(weights, math.ulp(0.0), LARGEST, "kept_weights")
    check_within(spans, 0, min(len(targets), MAX_ROWS), "kept_spans")
    require((spans[:, 0] < spans[:, 1]).all(), "kept_spans must give each tree some rows.")
    leaves = arrays.array("kept_leaves", np.int32, int(np.diff(spans).sum()))
    kept = KeptTargets(targets, weights, spans, leaves)
    for tree, own in enumerate(np.split(leaves, kept.starts[1:-1])):
        is_split = Nodes(trees.nodes[slice(*trees.tree_starts[tree : tree + 2])]).is_split
        check_within(own, 0, len(is_split) - 1, "kept_leaves")
        require(
            np.array_equal(np.bincount(own, minlength=len(is_split)) == 0, is_split),
            "kept_leaves must put some rows in every leaf, and none in a split.",
        )
    return kept
