"""Checks the options of an explainer for shap, which is imported only when one is made."""

from typing import Any

from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.explain.background import outputs_of
from gputrees.model.fitted import fit_of


def shap_explainer(
    model: GputreesEstimator,
    data: Any = None,
    *,
    model_output: str = "raw",
    feature_perturbation: str = "auto",
    feature_names: Any = None,
) -> Any:
    """Make an explainer of exact SHAP values and interaction values, which shap's plots draw.

    It takes the same tables and labels as `model`, and runs on the same device.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    data : table, shap.maskers.Independent or None, default=None
        Background rows, which give an unknown column its values. Of a larger table, 100 are drawn.
        With None, the values are those of `model.shap_values`.
    model_output : {"raw", "probability", "log_loss"}, default="raw"
        What the values add up to. All but "raw" need `data`.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}, default="auto"
        shap's name for the method, which is "interventional" if and only if there is `data`.
    feature_names : list of str or None, default=None
        The names that plots show, if not those of the training table.

    Returns
    -------
    shap.TreeExplainer
    """
    require("shap", "shap")
    from gputrees.export.shap_tables import TableExplainer

    if model_output not in (outputs := outputs_of(fit := fit_of(model))):
        raise ValueError(
            f"model_output={model_output!r} cannot be explained for this {type(model).__name__}. "
            f"Use {' or '.join(map(repr, outputs))}."
        )
    if data is None and model_output != "raw":
        raise ValueError(f"model_output={model_output!r} needs background rows. Pass them as data.")
    method = "tree_path_dependent" if data is None else "interventional"
    if feature_perturbation not in ("auto", method):
        raise ValueError(
            f"{'Without' if data is None else 'With'} data, feature_perturbation must be "
            f"{method!r}, not {feature_perturbation!r}. Leave it out."
        )
    if feature_names is not None and len(feature_names) != fit.schema.n_columns:
        raise ValueError(
            f"feature_names has {len(feature_names)} names, but the model has "
            f"{fit.schema.n_columns} columns."
        )
    return TableExplainer(model, data, model_output, method, feature_names)
