"""Packs and unpacks the targets that a forest keeps for `predict_quantiles`, if it keeps any."""

import math

import numpy as np

from gputrees.core.table import MAX_ROWS
from gputrees.core.trees import Nodes, Trees
from gputrees.model.kept_targets import N_PICKS, Calibration, KeptTargets
from gputrees.storage.checks import Record, check_within, require
from gputrees.storage.tree_arrays import LARGEST


def pack_kept(kept: KeptTargets | None) -> dict[str, np.ndarray]:
    arrays = kept._asdict() if kept else {}
    if calibration := arrays.pop("calibration", None):
        arrays |= calibration._asdict()
    return {f"kept_{name}": array for name, array in arrays.items()}


def _unpack_calibration(arrays: Record, n_outputs: int) -> Calibration | None:
    if not arrays.has("kept_pool_rows"):
        return None
    pool_rows = arrays.array("kept_pool_rows", np.int64, n_outputs)
    coverage = arrays.array("kept_coverage", np.float64, n_outputs, N_PICKS)
    check_within(pool_rows, 0, MAX_ROWS, "kept_pool_rows")
    check_within(coverage, 0.0, 1.0, "kept_coverage")
    require((np.diff(coverage) >= 0).all(), "kept_coverage must ascend.")
    return Calibration(pool_rows, coverage)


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
    kept = KeptTargets(targets, weights, spans, leaves, _unpack_calibration(arrays, n_outputs))
    for tree, own in enumerate(np.split(leaves, kept.starts[1:-1])):
        is_split = Nodes(trees.nodes[slice(*trees.tree_starts[tree : tree + 2])]).is_split
        check_within(own, 0, len(is_split) - 1, "kept_leaves")
        require(
            np.array_equal(np.bincount(own, minlength=len(is_split)) == 0, is_split),
            "kept_leaves must put some rows in every leaf, and none in a split.",
        )
    return kept
