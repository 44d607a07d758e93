"""The measurements of the explain suite. Each does its job once in small first, to warm up."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, Table
from benchmarks.libraries import Estimator, build
from benchmarks.meters import best_of, seconds
from benchmarks.probes import WARM_UP_ROWS

QUANTILES = [0.05, 0.5, 0.95]
OUR_FOREST = "on our forest"
# By model and device. shap takes a tenth of a second for each row of a deep forest.
EXPLAINED_ROWS = {"forest": {"cpu": 64, "cuda": 10_000}, "boosting": {"cpu": 2_000, "cuda": 50_000}}


def on_device(case: Case, X: Table) -> Table:
    if case.device == "cuda":
        import cupy

        return cupy.asarray(X)
    return X


def on_host(values: Any) -> np.ndarray:
    return values.get() if hasattr(values, "get") else values


def explainer(case: Case, model: Estimator) -> Callable[[Table], Any]:
    """Made afresh, so that each attempt pays for whatever its library prepares."""
    if case.library == "xgboost":
        import xgboost

        return lambda X: model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    if case.library == "shap":
        import shap

        import gputrees

        exported = gputrees.to_sklearn(model)
        return lambda X: shap.TreeExplainer(exported).shap_values(X, check_additivity=False)
    return copy.deepcopy(model).shap_values


def shap_values(case: Case, data: Dataset) -> Result:
    trainer = case._replace(library="gputrees") if case.library == "shap" else case
    model = build(trainer, data.is_classification).fit(data.X_train, data.y_train)
    X = on_device(case, data.X_test[: EXPLAINED_ROWS[case.model][case.device]])
    explainer(case, model)(X[:1])
    if case.library == "xgboost":
        n_leaves = sum(tree.count("leaf=") for tree in model.get_booster().get_dump())
    else:
        n_leaves = len(model.trees_.leaf_rows)
    elapsed = best_of(
        case.repeats, lambda: seconds(partial(explainer(case, model), X), case.device)
    )
    note = f"{n_leaves:,} leaves from {len(data.X_train):,} rows"
    return {"seconds": elapsed, "rows": len(X), "note": note}


def quantiles(case: Case, data: Dataset) -> Result:
    """A fit and its quantiles for the held-out rows. `loss` is their mean pinball loss."""
    X, X_test, found = on_device(case, data.X_train), on_device(case, data.X_test), []
    options = {"keep_targets": True} if case.library == "gputrees" else {}

    def job(n_trees: int, n_rows: int) -> None:
        model = build(case._replace(trees=n_trees), False).set_params(**options)
        model.fit(X[:n_rows], data.y_train[:n_rows])
        predict = model.predict_quantiles if options else model.predict
        found[:] = [predict(X_test[:n_rows], quantiles=QUANTILES)]

    job(2, len(X) if options else WARM_UP_ROWS)
    n_rows = max(len(X), len(X_test))
    elapsed = best_of(case.repeats, lambda: seconds(partial(job, case.trees, n_rows), case.device))
    errors, shares = data.y_test[:, None] - on_host(found[0]), np.array(QUANTILES)
    covered = np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))
    return {
        "seconds": elapsed,
        "rows": len(X),
        "loss": np.maximum(shares * errors, (shares - 1) * errors).mean(),
        "note": f"the 90% interval holds {covered:.1%}",
    }


def permutation(case: Case, data: Dataset) -> Result:
    from sklearn.inspection import permutation_importance

    import gputrees

    trainer = case._replace(library="gputrees") if case.variant == OUR_FOREST else case
    X, y = on_device(case, data.X_train), data.y_train
    measure: Callable[..., Any] = partial(permutation_importance, n_repeats=1, random_state=0)
    if case.library == "gputrees":
        measure = gputrees.oob_permutation_importance
    few = X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]
    measure(build(trainer._replace(trees=2), data.is_classification).fit(*few), *few)
    model = build(trainer, data.is_classification).fit(X, y)
    elapsed = best_of(case.repeats, lambda: seconds(partial(measure, model, X, y), case.device))
    return {"seconds": elapsed, "rows": len(X)}
