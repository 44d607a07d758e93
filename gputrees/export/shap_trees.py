"""Builds the dictionary of trees that shap's own methods read."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble, check_memory
from gputrees.export.inputs import Coding
from gputrees.export.level_sets import as_thresholds
from gputrees.model.fitted import Fit, LeafKind
from gputrees.training.links import Link

_MAX_BACKGROUND_NODES = 2**15 - 1  # shap's interventional method numbers nodes with int16
_LEAST_WEIGHT = 2.0**-1000
_NODE_BYTES = 36  # without its values


class ShapModel(NamedTuple):
    """Holds a model in shap's form, with what is needed to read its input and check its values."""

    trees: dict[str, Any]
    coding: Coding
    classes: np.ndarray | None
    leaf_range: float  # how far the trees together can move an output from its centre


def outputs_of(fit: Fit) -> dict[str, dict[str, str]]:
    """List each `model_output` that shap gets right for this model, with what it must be told."""
    outputs: dict[str, dict[str, str]] = {"raw": {}}
    if fit.leaf_kind is LeafKind.CLASS_WEIGHTS:
        outputs["probability"] = {"tree_output": "probability"}
    elif fit.link is Link.LOGIT:
        outputs["probability"] = {"tree_output": "log_odds"}
        outputs["log_loss"] = {"objective": "binary_crossentropy"}
    elif fit.criterion == "squared_error" and fit.n_outputs == 1:
        outputs["log_loss"] = {"objective": "squared_error"}
    return outputs


def for_shap(model: GputreesEstimator, output: str, is_interventional: bool) -> ShapModel:
    """Copy the trees for shap, to explain one of `outputs_of` the model."""
    ensemble = Ensemble(model)
    fit, n_nodes = ensemble.fit, ensemble.most_nodes
    if is_interventional and n_nodes > _MAX_BACKGROUND_NODES:
        raise ValueError(
            f"With background data, shap takes trees of up to {_MAX_BACKGROUND_NODES:,} nodes, and "
            f"this model has one of {n_nodes:,}. Leave out data, or limit max_depth."
        )
    # shap copies the trees once as they are, and once with each as large as the largest.
    n_nodes = 2 * ensemble.n_nodes + n_nodes * len(ensemble.roots)
    check_memory("shap", n_nodes * (_NODE_BYTES + 8 * fit.n_outputs))
    coding = Coding.of(fit, ranks=True)  # shap may round thresholds to float32.
    thresholds = coding.thresholds(ensemble)
    try:
        swapped = as_thresholds(ensemble, thresholds, "shap")
    except ValueError as error:
        error.add_note("shap_explainer(model), with no data and no options, takes every model.")
        raise
    trees, centre, leaf_range = [], fit.baseline.copy(), 0.0
    for nodes, view in ensemble.each_tree():
        left, right = view.children_left, view.children_right
        # It may round leaves to float32 too, so what they all share goes into the base offset.
        values = ensemble.outputs(nodes) / fit.n_averaged
        shared = np.median(values[left < 0], axis=0)
        values[left < 0] -= shared
        centre, leaf_range = centre + shared, leaf_range + abs(values).max()
        trees.append(
            {
                "children_left": np.where(swapped[nodes], right, left),
                "children_right": np.where(swapped[nodes], left, right),
                "children_default": np.where(view.missing_go_to_left, left, right),
                "features": view.feature,
                "thresholds": thresholds[nodes],
                "values": values,
                # A round that drew no rows has no weight, and shap would divide by it.
                "node_sample_weight": np.maximum(view.weighted_n_node_samples, _LEAST_WEIGHT),
            }
        )
    whole = {"trees": trees, "base_offset": centre, **outputs_of(fit)[output]}
    return ShapModel(whole, coding, fit.classes, leaf_range)
