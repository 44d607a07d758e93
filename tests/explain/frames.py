"""A raw frame with every kind of column, and models of every kind on it."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.estimators.base import copy_with

FEW = {"n_estimators": 3, "random_state": 0}
SHALLOW = FEW | {"max_depth": 4, "min_samples_leaf": 3}
# Each model comes with its number of classes or targets.
MODELS = {
    "tree": (gputrees.DecisionTreeClassifier(random_state=0), 3),
    "regression tree": (gputrees.DecisionTreeRegressor(random_state=0), 1),
    "forest": (gputrees.RandomForestClassifier(**FEW), 2),
    "many classes": (gputrees.RandomForestClassifier(min_samples_leaf=6, **FEW), 35),
    "hard votes": (gputrees.RandomForestClassifier(voting="hard", min_samples_leaf=4, **FEW), 3),
    "one class": (gputrees.RandomForestClassifier(**FEW), 1),
    "one leaf": (gputrees.RandomForestClassifier(max_depth=0, **FEW), 3),
    "targets": (gputrees.RandomForestRegressor(min_samples_leaf=2, **FEW), 3),
    "extra": (gputrees.ExtraTreesClassifier(min_samples_leaf=3, **FEW), 4),
    "extra regression": (gputrees.ExtraTreesRegressor(min_samples_leaf=3, **FEW), 1),
    "binary": (gputrees.GradientBoostingClassifier(**SHALLOW), 2),
    "softmax": (gputrees.GradientBoostingClassifier(subsample=0.5, **SHALLOW), 4),
    "no rounds": (gputrees.GradientBoostingClassifier(n_estimators=0), 3),
    "poisson": (gputrees.GradientBoostingRegressor(loss="poisson", **SHALLOW), 1),
    "quantile": (gputrees.GradientBoostingRegressor(loss="quantile", **SHALLOW), 1),
}


def matrix(seed, n_rows=160):
    """Numbers, a category of 3 levels and one of 25, a constant, gaps; and a signal."""
    random = np.random.default_rng(seed)
    few, many = random.integers(0, 3, n_rows), random.integers(0, 25, n_rows)
    X = np.column_stack([random.normal(size=(n_rows, 2)), few, many, np.ones(n_rows)])
    signal = X[:, 0] * (1 + (few == 1)) + X[:, 1] + 2 * np.sin(7.0 * many)
    X[:, :4][random.random((n_rows, 4)) < 0.05] = np.nan
    return X, signal


def raw_frame(seed, n_rows=160):
    """The matrix with names, levels as text, and a time in place of the second number."""
    import pandas as pd

    X, signal = matrix(seed, n_rows)
    frame = pd.DataFrame(X, columns=["number", "time", "few", "many", "constant"])
    frame["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((frame["time"] * 1e3).round())
    for name in ("few", "many"):
        frame[name] = frame[name].map("level {:.0f}".format, na_action="ignore")
    return frame, signal


def targets(model, signal, count):
    if is_classifier(model):
        return signal.argsort().argsort() * count // len(signal)
    return np.squeeze(np.abs(signal[:, None] + np.arange(count)))


def fitted(name, X, signal, **more):
    model, count = MODELS[name]
    declared = [2, 3] if isinstance(X, np.ndarray) else None
    model = clone(model).set_params(categorical_features=declared)
    return model.fit(X, targets(model, signal, count), **more)


def explained(model, X):
    """(n_rows, n_outputs): what SHAP values add up to."""
    if hasattr(model, "decision_function"):
        found = model.decision_function(X)
    elif is_classifier(model):
        found = model.predict_proba(X)
    else:
        found = model.predict(X)
    found = np.log(found) if getattr(model, "loss", "") == "poisson" else found
    return found.reshape(len(found), -1)


def plain(model):
    """The model with no calibration, as tiny tables and older files have it."""
    bagged = model._fit.bagged
    kept = bagged.kept_targets._replace(calibration=None)
    return copy_with(model, replace(model._fit, bagged=bagged._replace(kept_targets=kept)))
