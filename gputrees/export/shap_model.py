"""Export to the dictionary of trees that shap reads."""

from typing import Any

import numpy as np

from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble
from gputrees.export.inputs import Coding
from gputrees.export.level_sets import as_thresholds
from gputrees.model.fitted import LeafKind
from gputrees.training.links import Link

_MAX_BACKGROUND_NODES = 2**15 - 1  # shap's interventional method numbers nodes with int16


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
                "node_sample_weight": view.weighted_n_node_samples,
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


def shap_explainer(model: GputreesEstimator, data: Any = None, **options: Any) -> Any:
    """An explainer of SHAP values that takes the same tables as `model`.

    Its values add up to `predict`, to a forest's `predict_proba`, to a boosted classifier's
    `decision_function`, or for the Poisson loss to the logarithm of `predict`.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    data : table or None, default=None
        Background rows, in any table that `model` takes.
    **options : dict
        Passed on to `shap.TreeExplainer`.

    Returns
    -------
    shap.TreeExplainer
    """
    require("shap", "shap")
    from gputrees.export.shap_tables import TableExplainer

    ensemble = Ensemble(model)
    largest = np.diff(ensemble.trees.tree_starts).max()
    is_interventional = options.get("feature_perturbation") != "tree_path_dependent"
    if data is not None and is_interventional and largest > _MAX_BACKGROUND_NODES:
        raise ValueError(
            f"With background data, shap takes trees of up to {_MAX_BACKGROUND_NODES:,} nodes, and "
            f"this model has one of {largest:,}. Leave out data, or limit max_depth."
        )
    # With background data, shap rounds the thresholds to float32.
    coding = Coding.of(ensemble.fit, ranks=data is not None)
    trees = {"trees": _trees(ensemble, coding), "base_offset": ensemble.fit.baseline.copy()}
    return TableExplainer(trees | _meaning(ensemble), coding, data, **options)
