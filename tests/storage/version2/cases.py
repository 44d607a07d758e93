"""The fits behind these files: all eight estimators, and everything that version 2 added."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from tests.storage.models import table, targets, unfitted

# The name of a file is its estimator, and words that `arguments` and `answers` look for.
PARAMETERS = {
    "DecisionTreeClassifier-labels": {"ccp_alpha": 0.01},
    "DecisionTreeRegressor-identifier": {"criterion": "poisson", "max_leaf_nodes": 6},
    "ExtraTreesClassifier-shops": {"max_depth": 3},
    "ExtraTreesRegressor-monotone": {"monotonic_cst": {"size": 1, "colour": -1}},
    "RandomForestClassifier-labels-identifier": {"max_depth": 3},
    "RandomForestRegressor-quantiles": {
        "keep_targets": True,
        "oob_score": True,
        "max_samples": 12,
        "n_estimators": 5,
    },
    "GradientBoostingClassifier-auto": {"n_estimators": "auto", "max_depth": 1, "tol": 0.5},
    "GradientBoostingClassifier-scores": {"scoring": "neg_log_loss", "n_iter_no_change": 2},
    "GradientBoostingRegressor-offset": {"loss": "tweedie", "power": 1.3, "min_child_weight": 2.0},
    "GradientBoostingRegressor-shops-monotone": {
        "loss": "huber",
        "l1_regularization": 0.5,
        "monotonic_cst": {"size": 1},
    },
}
_ATTRIBUTES = [
    "feature_columns_",
    "learning_rate_",
    "loss_history_",
    "n_estimators_",
    "oob_score_",
    "validation_history_",
    "validation_score_",
]


def estimator(name):
    return unfitted(name.partition("-")[0], **PARAMETERS[name])


def _rows(name, n_rows, n_shops):
    X = table(n_rows, n_shops * ("shops" in name))
    if "identifier" in name:
        X.insert(0, "ticket", [f"ticket {row}" for row in range(n_rows)])
    if "monotone" in name:
        X["colour"] = pd.Categorical(X["colour"], ["red", "grey", "blue", "green"], ordered=True)
    return X, {"offset": np.arange(n_rows) % 5 / 4} if "offset" in name else {}


def arguments(name):
    """What `fit` was given."""
    X, offset = _rows(name, 180 if "shops" in name else 90, 30)
    y = targets(estimator(name), X)
    if "shops" in name:  # So that the trees split on the shops' statistics.
        y = np.where(X["shop"] < "shop 2", y[0], y)
    if "labels" in name:
        y = np.column_stack([y, np.where(X["size"] > 6, "large", "small")])
    weights = np.arange(len(X)) % 4 if "quantiles" in name else None
    return {"X": X, "y": y, "sample_weight": weights, **offset}


def answers(name, model):
    """What a user can read off the model, as JSON, for rows that include unseen levels."""
    X, offset = _rows(name, 40, 33)
    found = {"predict": model.predict(X, **offset)}
    if is_classifier(model):
        shares = model.predict_proba(X, **offset)
        found["outputs"] = np.hstack(shares) if "labels" in name else shares
    if "quantiles" in name:
        found["quantiles"] = model.predict_quantiles(X, [0.1, 0.5, 0.9])
    found |= {key: getattr(model, key) for key in _ATTRIBUTES if hasattr(model, key)}
    return {key: np.asarray(value).tolist() for key, value in found.items()}
