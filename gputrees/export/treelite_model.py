"""Export to Treelite, by way of its documented serialization format, version 4.

Its model builder takes several calls for each node, and its field setters never release the arrays
that they are given. The format takes whole arrays.
"""

import json
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gputrees.core.arrays import starts_of
from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble, check_memory
from gputrees.export.inputs import Coding, manifest, trapped_values
from gputrees.export.level_sets import LevelSets
from gputrees.model.fitted import LeafKind
from gputrees.model.tree_view import TreeView
from gputrees.training.links import Link

_VERSION = (4, 0, 0)
_FLOAT64 = 3
_BINARY_CLASSIFIER, _REGRESSOR, _MULTICLASS_CLASSIFIER = 0, 1, 2
_NUMERICAL_TEST, _CATEGORICAL_TEST = 1, 2
_LESS_OR_EQUAL = 3
_NODE_BYTES = 82  # of a node's fields, without its lists
_POSTPROCESSORS = {
    Link.IDENTITY: "identity",
    Link.LOG: "exponential",
    Link.LOGIT: "sigmoid",
    Link.SOFTMAX: "softmax",
}


def _array(values: ArrayLike, dtype: str) -> bytes:
    array = np.asarray(values, f"<{dtype}")
    return struct.pack("<Q", array.size) + array.tobytes()


def _text(text: str) -> bytes:
    return _array(np.frombuffer(text.encode(), np.uint8), "u1")


def _lists(values: np.ndarray, dtype: str, sizes: np.ndarray) -> bytes:
    """Write a list for each node: all the values, then where each list begins and ends."""
    starts = starts_of(sizes)
    return _array(values, dtype) + _array(starts[:-1], "u8") + _array(starts[1:], "u8")


def _statistic(values: ArrayLike, dtype: str) -> bytes:
    """Write a value for each node, and mark them all as present."""
    return _array(values, dtype) + _array(np.ones(np.size(values)), "?")


def _header(ensemble: Ensemble) -> Iterator[bytes]:
    fit, n_trees, has_vectors = ensemble.fit, ensemble.trees.n_trees, ensemble.fit.leaf_width > 1
    link = _POSTPROCESSORS[fit.link]
    if fit.classes is None:
        task, shape = _REGRESSOR, (fit.n_outputs, 1)
    elif fit.n_outputs == 1:
        task, shape = _BINARY_CLASSIFIER, (1, 1)
    else:
        task, shape = _MULTICLASS_CLASSIFIER, (1, fit.n_outputs)
        link = link.replace("identity", "identity_multiclass")
    n_targets, n_classes = shape
    yield struct.pack("<3i2BQ", *_VERSION, _FLOAT64, _FLOAT64, n_trees)
    yield struct.pack(
        "<iB?i", ensemble.n_inputs, task, fit.leaf_kind is not LeafKind.STEPS, n_targets
    )
    yield _array([n_classes] * n_targets, "i4")
    yield _array(shape if has_vectors else (1, 1), "i4")
    for size in shape:  # each tree's target, then its class: -1 for all of them
        adds_to_all = has_vectors and size > 1
        yield _array(np.where(adds_to_all, -1, np.arange(n_trees) % size), "i4")
    yield _text(link) + struct.pack("<2f", 1.0, 1.0)  # sigmoid_alpha and ratio_c
    yield _array(fit.baseline, "f8")
    yield _text(json.dumps({"gputrees": manifest(fit)}))
    yield struct.pack("<i", 0)  # no optional fields


def _tree(
    ensemble: Ensemble, sets: LevelSets, thresholds: np.ndarray, nodes: slice, view: TreeView
) -> Iterator[bytes]:
    is_split, on_category = ensemble.is_split[nodes], ensemble.on_category[nodes]
    at = np.arange(*sets.splits.searchsorted([nodes.start, nodes.stop]))
    starts, codes = sets.lists(at, sets.smaller_sides[at])
    n_codes, listed_sides = np.zeros((2, view.node_count), np.int64)
    n_codes[on_category], listed_sides[on_category] = np.diff(starts), sets.smaller_sides[at]
    # tl2cgen sends every row right at an empty list. Such a split sends all levels to its other
    # side, as an infinite threshold does.
    by_list = n_codes > 0
    thresholds = np.where(
        on_category & ~by_list, np.where(listed_sides, np.inf, -np.inf), thresholds[nodes]
    )
    outputs = ensemble.outputs(nodes)
    width = outputs.shape[1] if ensemble.fit.leaf_width > 1 else 0

    yield struct.pack("<i?", view.node_count, by_list.any())
    yield _array(np.where(by_list, _CATEGORICAL_TEST, _NUMERICAL_TEST) * is_split, "i1")
    yield _array(view.children_left, "i4") + _array(view.children_right, "i4")
    yield _array(ensemble.inputs[nodes], "i4")
    yield _array(ensemble.missing_go_left[nodes], "?")
    yield _array(np.zeros(view.node_count) if width else outputs.sum(axis=1), "f8")
    yield _array(thresholds, "f8")
    yield _array((is_split & ~by_list) * _LESS_OR_EQUAL, "i1")
    yield _array(listed_sides * by_list, "?")
    yield _lists(outputs[~is_split, :width], "f8", ~is_split * width)
    yield _lists(codes, "u4", n_codes)
    yield _statistic(view.n_node_samples, "u8")
    yield _statistic(view.weighted_n_node_samples, "f8")
    yield _statistic([], "f8") + struct.pack("<2i", 0, 0)  # no gains, and no optional fields


def _check_size(ensemble: Ensemble, sets: LevelSets) -> None:
    node_bytes = np.where(ensemble.is_split, 0, 8 * ensemble.fit.leaf_width) + _NODE_BYTES
    list_bytes = 4 * sets.sizes.min(axis=1)
    node_bytes[sets.splits] += list_bytes
    tree_bytes, advice = np.add.reduceat(node_bytes, ensemble.roots), ""
    if 2 * list_bytes.sum() > tree_bytes.sum():
        column = np.bincount(ensemble.columns[sets.splits], list_bytes).argmax()
        advice = (
            f"{ensemble.fit.schema.title(int(column))} has many levels, which Treelite lists at "
            "every split. to_onnx lists them once."
        )
    # The temporary file may lie in memory too, and a tree is copied while it is written.
    check_memory("Treelite", 2 * tree_bytes.sum() + 2 * tree_bytes.max(), advice)


def to_treelite(model: GputreesEstimator) -> Any:
    """Export `model` as a float64 `treelite.Model`, which takes `export_input(model, X)`.

    It gives predictions or class probabilities: for two boosted classes, only the second's. An
    export that would not fit in memory is refused with a MemoryError before it is built.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.

    Returns
    -------
    treelite.Model
    """
    treelite, ensemble = require("treelite", "treelite"), Ensemble(model)
    sets, thresholds = LevelSets(ensemble), Coding.of(ensemble.fit, False).thresholds(ensemble)
    _check_size(ensemble, sets)
    for column, value in trapped_values(ensemble.fit)[:1]:
        warnings.warn(
            f"{ensemble.fit.schema.title(column)} is split on both sides of the value {value!r}, "
            "which tl2cgen reads as missing. Other runtimes read it rightly. To compile this "
            "model, round the column and fit again.",
            stacklevel=2,
        )
    # Treelite reads a file as a stream, but would make several copies of bytes in memory.
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        with path.open("wb") as file:
            file.writelines(_header(ensemble))
            for nodes, view in ensemble.each_tree():
                file.writelines(_tree(ensemble, sets, thresholds, nodes, view))
        return treelite.Model.deserialize(str(path))
