"""Chooses the explainer for shap that a model and its options call for."""

from typing import Any

from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.shap_trees import for_shap, outputs_of
from gputrees.model.fitted import fit_of


def shap_explainer(model: GputreesEstimator, data: Any = None, **options: Any) -> Any:
    """Wrap `model.shap_values` as an explainer, whose Explanations shap's plots draw.

    It takes the same tables and labels as `model`. Background data, interactions and approximations
    are left to shap's own trees, which hold few category splits. What shap would get wrong or
    ignore is refused.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    data : table or None, default=None
        Background rows, in any table that `model` takes.
    **options : dict
        As for `shap.TreeExplainer`: `model_output`, `feature_perturbation` and `feature_names`.

    Returns
    -------
    shap.TreeExplainer
    """
    shap = require("shap", "shap")
    from gputrees.export.shap_tables import ExportedExplainer, OwnExplainer

    fit, output = fit_of(model), options.get("model_output", "raw")
    if output not in (outputs := list(outputs_of(fit))):
        raise ValueError(
            f"shap cannot explain model_output={output!r} for this {type(model).__name__}. "
            f"Use {' or '.join(map(repr, outputs))}."
        )
    if options.get("link") not in (None, shap.links.identity):
        raise ValueError("shap's TreeExplainer ignores link. Choose the scale with model_output.")
    if fit.schema.names is not None:
        options.setdefault("feature_names", list(fit.schema.names))
    method = options.get("feature_perturbation", "auto")
    is_plain = options.keys() <= {"model_output", "feature_perturbation", "feature_names"}
    if data is None and is_plain and output == "raw" and method in ("auto", "tree_path_dependent"):
        return OwnExplainer(model, options.get("feature_names"))
    is_interventional = data is not None and method != "tree_path_dependent"
    return ExportedExplainer(for_shap(model, output, is_interventional), data, **options)
