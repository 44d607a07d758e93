"""An explainer for shap, and the dictionary of trees that shap's own methods read."""

from functools import partial
from typing import Any

import numpy as np

from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble
from gputrees.export.inputs import Coding
from gputrees.export.level_sets import as_thresholds
from gputrees.model.fitted import LeafKind, fit_of
from gputrees.training.links import Link

_MAX_BACKGROUND_NODES = 2**15 - 1  # shap's interventional method numbers nodes with int16
_LEAST_WEIGHT = 2.0**-1000
_PLAIN_OPTIONS = ("raw", "auto", "tree_path_dependent")  # which ask for what we compute ourselves


def _trees(ensemble: Ensemble, coding: Coding) -> list[dict[str, np.ndarray]]:
    thresholds = coding.thresholds(ensemble)
    swapped = as_thresholds(ensemble, thresholds, "shap")
    trees = []
    for nodes, view in ensemble.each_tree():
        left, right = view.children_left, view.children_right
        trees.append(
            {
                "children_left": np.where(swapped[nodes], right, left),
                "children_right": np.where(swapped[nodes], left, right),
                "children_default": np.where(view.missing_go_to_left, left, right),
                "features": view.feature,
                "thresholds": thresholds[nodes],
                "values": ensemble.outputs(nodes) / ensemble.fit.n_averaged,
                # A round that drew no rows has no weight, and shap would divide by it.
                "node_sample_weight": np.maximum(view.weighted_n_node_samples, _LEAST_WEIGHT),
            }
        )
    return trees


def _meaning(ensemble: Ensemble) -> dict[str, str]:
    """What the trees' sum stands for, where shap can turn it into a probability or a loss."""
    fit = ensemble.fit
    if fit.classes is None:
        return {"objective": "squared_error"} if fit.criterion == "squared_error" else {}
    if fit.leaf_kind is LeafKind.CLASS_WEIGHTS:
        return {"tree_output": "probability"}
    is_binary = fit.link is Link.LOGIT
    return {"tree_output": "log_odds", "objective": "binary_crossentropy"} if is_binary else {}


def _for_shap(model: GputreesEstimator, is_interventional: bool) -> tuple[dict[str, Any], Coding]:
    """The model as shap holds one, and how tables become its input."""
    ensemble = Ensemble(model)
    largest = np.diff(ensemble.trees.tree_starts).max()
    if is_interventional and largest > _MAX_BACKGROUND_NODES:
        raise ValueError(
            f"With background data, shap takes trees of up to {_MAX_BACKGROUND_NODES:,} nodes, and "
            f"this model has one of {largest:,}. Leave out data, or limit max_depth."
        )
    coding = Coding.of(ensemble.fit, ranks=True)  # shap may round thresholds to float32.
    try:
        trees = _trees(ensemble, coding)
    except ValueError as error:
        error.add_note("shap_explainer(model), with no data and no options, takes every model.")
        raise
    return {
        "trees": trees,
        "base_offset": ensemble.fit.baseline.copy(),
        **_meaning(ensemble),
    }, coding


def shap_explainer(model: GputreesEstimator, data: Any = None, **options: Any) -> Any:
    """`model.shap_values` as an explainer, whose Explanations shap's plots draw.

    It takes the same tables as `model`. Background data, interactions and approximations are left
    to shap's own trees, which hold few category splits.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    data : table or None, default=None
        Background rows, in any table that `model` takes.
    **options : dict
        As for `shap.TreeExplainer`.

    Returns
    -------
    shap.TreeExplainer
    """
    require("shap", "shap")
    from gputrees.export.shap_tables import ExportedExplainer, OwnExplainer

    schema = fit_of(model).schema
    if schema.names is not None:
        options.setdefault("feature_names", list(schema.names))
    is_path_dependent = options.get("feature_perturbation") == "tree_path_dependent"
    if data is None and all(
        name == "feature_names" or value in _PLAIN_OPTIONS for name, value in options.items()
    ):
        return OwnExplainer(model, partial(_for_shap, is_interventional=False), **options)
    trees, coding = _for_shap(model, data is not None and not is_path_dependent)
    return ExportedExplainer(trees, coding, data, **options)
