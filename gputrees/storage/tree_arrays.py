"""Packs and unpacks trees. Kernels check no bounds, so all that they rely on is checked here."""

import sys

import numpy as np

from gputrees.binning.pieces import level_starts
from gputrees.core.arrays import runs, starts_of
from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY, keys_of
from gputrees.core.table import MAX_LEVELS, MAX_ROWS
from gputrees.core.trees import (
    LEAF,
    MAX_TREE_NODES,
    MISSING_PLACE,
    Outline,
    Trees,
    link_nodes,
    outline_of,
)
from gputrees.model.fitted import LeafKind
from gputrees.storage.checks import Record, check_within, require
from gputrees.storage.feature_arrays import unpack_features
from gputrees.tables import Schema
from gputrees.tables.features import Features

LARGEST = sys.float_info.max
_LARGEST_KEY = int(keys_of(np.array([LARGEST]))[0])
_CHUNK_NODES = 2**17  # so that the temporary arrays stay in cache
_DERIVED = ("nodes", "tree_starts", "entry_starts")


def pack_trees(trees: Trees) -> dict[str, np.ndarray]:
    arrays = outline_of(trees)._asdict() | trees._asdict()
    return {name: array for name, array in arrays.items() if name not in _DERIVED}


def unpack_trees(
    arrays: Record, schema: Schema, kind: LeafKind, n_outputs: int
) -> tuple[Trees, Features]:
    features, starts = unpack_features(arrays, schema)
    outline, n_levels = _take_outline(arrays, len(features)), features.n_levels(schema)
    n_trees, n_leaves = len(outline.tree_sizes), len(outline.leaf_sizes)
    fewest = n_outputs if kind is LeafKind.MEANS else 1
    most = 1 if kind is LeafKind.STEPS else n_outputs
    check_within(outline.leaf_sizes, fewest, most, "leaf_sizes")
    n_entries = int(outline.leaf_sizes.sum(dtype=np.int64))
    require(
        np.array_equal(starts, level_starts(n_levels)) and n_levels.max() <= MAX_LEVELS,
        "level_starts do not match the schema.",
    )
    trees = Trees(
        nodes=np.empty((len(outline.tests), 2), np.int64),
        tree_starts=starts_of(outline.tree_sizes),
        entry_starts=np.zeros(n_trees + 1, np.int64),
        entry_columns=arrays.array("entry_columns", np.uint16, n_entries),
        entry_values=arrays.array("entry_values", np.float64, n_entries),
        level_starts=starts,
        places=arrays.array("places", np.uint16, n_trees, int(n_levels.clip(0).sum())),
        leaf_rows=arrays.array("leaf_rows", np.int32, n_leaves),
        leaf_weights=arrays.array(
            "leaf_weights", np.float64, n_leaves * (kind is not LeafKind.CLASS_WEIGHTS)
        ),
        leaf_impurities=arrays.array(
            "leaf_impurities", np.float64, n_leaves * (kind is LeafKind.MEANS)
        ),
        weight_units=arrays.array("weight_units", np.float64, n_trees),
    )
    _check_contents(trees, kind, n_outputs)
    if kind is LeafKind.STEPS:
        outputs = (np.arange(n_trees) % n_outputs).astype(np.uint16)
        require(
            n_trees % n_outputs == 0
            and np.array_equal(trees.entry_columns, outputs.repeat(outline.tree_sizes // 2 + 1)),
            "Each round must have one tree for each output, in order.",
        )
    _link(outline, trees, _threshold_bounds(features.is_integer(schema), n_levels))
    return trees, features


def _take_outline(arrays: Record, n_features: int) -> Outline:
    sizes = arrays.array("tree_sizes", np.int64, None)
    check_within(sizes, 1, MAX_TREE_NODES, "tree_sizes")
    require((sizes % 2).all(), "tree_sizes must be odd.")
    n_nodes = int(sizes.sum())
    n_splits = (n_nodes - len(sizes)) // 2
    tests = arrays.array("tests", np.int32, n_nodes)
    check_within(tests, LEAF, 2 * n_features - 1, "tests")
    thresholds = arrays.array("thresholds", np.int64, n_splits)
    return Outline(
        sizes, tests, thresholds, arrays.array("leaf_sizes", np.uint16, n_nodes - n_splits)
    )


def _check_contents(trees: Trees, kind: LeafKind, n_outputs: int) -> None:
    check_within(trees.entry_columns, 0, n_outputs - 1, "entry_columns")
    # Class weights are whole numbers, and a leaf's shares divide by their sum.
    low, high = (1.0, 2.0**63) if kind is LeafKind.CLASS_WEIGHTS else (-LARGEST, LARGEST)
    check_within(trees.entry_values, low, high, "entry_values")
    check_within(trees.leaf_rows, 1, MAX_ROWS, "leaf_rows")
    for name in ("leaf_weights", "leaf_impurities", "weight_units"):
        check_within(getattr(trees, name), 0.0, LARGEST, name)
    require(
        not ((trees.places >= MAX_LEVELS) & (trees.places != MISSING_PLACE)).any(),
        f"places must be under {MAX_LEVELS}, or mark a missing level.",
    )


def check_label_weights(trees: Trees, n_classes: np.ndarray) -> None:
    """Require that a leaf holds the same weight in each label column.

    `n_classes` has the number of classes of each column.
    """
    k, sizes = len(n_classes), outline_of(trees).leaf_sizes
    problem = "Each label column must hold the same weight in a leaf."
    require(sizes.min() >= k, problem)
    buckets = np.arange(0, k * len(sizes), k).repeat(sizes)
    buckets += np.arange(k).repeat(n_classes)[trees.entry_columns]
    weights = np.bincount(buckets, trees.entry_values, k * len(sizes)).reshape(-1, k)
    require((weights == weights[:, :1]).all(), problem)


def _threshold_bounds(
    is_integer: np.ndarray, n_levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and highest valid threshold of each feature, `HIGHEST_KEY` aside."""
    kinds = [is_integer, n_levels > 0]
    return (
        np.select(kinds, [LOWEST_KEY, 0], -_LARGEST_KEY),
        np.select(kinds, [HIGHEST_KEY, MISSING_PLACE], _LARGEST_KEY),
    )


def _check_splits(outline: Outline, bounds: tuple[np.ndarray, np.ndarray]) -> None:
    """Require valid thresholds, and trees in which every walk ends at a leaf.

    That holds if a tree of n nodes has n // 2 splits, and each comes before its children.
    """
    splits, n_splits = np.flatnonzero(outline.tests >= 0), outline.tree_sizes // 2
    require(
        np.array_equal(splits.searchsorted(starts_of(outline.tree_sizes)), starts_of(n_splits)),
        "A tree must have one more leaf than it has splits.",
    )
    left = 2 * np.arange(len(splits)) + np.arange(1, len(n_splits) + 1).repeat(n_splits)
    require((splits < left).all(), "A split must come before its children.")
    features, keys = outline.tests.take(splits) >> 1, outline.thresholds
    is_valid = (bounds[0].take(features) <= keys) & (keys <= bounds[1].take(features))
    require((is_valid | (keys == HIGHEST_KEY)).all(), "thresholds must be values of their columns.")


def _check_entry_order(columns: np.ndarray, leaf_sizes: np.ndarray) -> None:
    if len(columns) > len(leaf_sizes):
        rises = columns[1:] > columns[:-1]
        rises[starts_of(leaf_sizes)[1:-1] - 1] = True
        require(rises.all(), "entry_columns must ascend within each leaf.")


def _link(outline: Outline, trees: Trees, bounds: tuple[np.ndarray, np.ndarray]) -> None:
    """Fill in `nodes` and `entry_starts`, a few trees at a time."""
    for run in runs(outline.tree_sizes, _CHUNK_NODES):
        first, end = trees.tree_starts[[run.start, run.stop]]
        some = Outline(
            outline.tree_sizes[run],
            outline.tests[first:end],
            outline.thresholds[(first - run.start) // 2 : (end - run.stop) // 2],
            outline.leaf_sizes[(first + run.start) // 2 : (end + run.stop) // 2],
        )
        _check_splits(some, bounds)
        trees.nodes[first:end], _, starts = link_nodes(some)
        require(np.diff(starts).max() < 2**32, "A tree has more entries than a leaf can point to.")
        starts += trees.entry_starts[run.start]
        trees.entry_starts[run.start : run.stop + 1] = starts
        _check_entry_order(trees.entry_columns[starts[0] : starts[-1]], some.leaf_sizes)
