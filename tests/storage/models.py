"""Small models of every kind, and what it means for one to come back exactly."""

from dataclasses import fields
from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import gputrees

NAMES = [
    family + task
    for family in ("DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting")
    for task in ("Classifier", "Regressor")
]
MANY_LEVELS = ["RandomForestClassifier", "GradientBoostingRegressor"]


def table(n_rows=90, n_shops=0):
    """Missing values, categories and times. Arithmetic alone, so no generator can change it."""
    rows = np.arange(n_rows)
    colours = np.array(["red", "green", None, "blue", "grey"], object)
    shops = {"shop": [f"shop {row * 7 % n_shops}" for row in rows]} if n_shops else {}
    return pd.DataFrame(
        {
            "size": np.where(rows % 7 == 0, np.nan, rows * 37 % 101 / 8),
            "colour": pd.Categorical(colours[rows * rows // 3 % 5]),
            "time": np.datetime64("2024-01-01", "ns") + rows * 53 % 97 * np.timedelta64(30, "s"),
            **shops,
        }
    )


def targets(model, X):
    is_late = X["time"] > "2024-01-01 00:20"
    values = (X["size"].fillna(20) / 4 + 3 * X["colour"].isin(["red", "grey"]) + 2 * is_late).values
    return (
        np.array(["low", "mid", "high"])[np.digitize(values, [3, 5])]
        if is_classifier(model)
        else values
    )


def unfitted(name, **more):
    model = getattr(gputrees, name)(max_depth=4, random_state=0, device="cpu", engine="array")
    if not name.startswith("DecisionTree"):
        model.set_params(n_estimators=3)
    return model.set_params(**more)


@cache
def fitted(name):
    """Shared between tests, so not to be changed. It has every optional part of its kind."""
    more = {
        "RandomForest": {"oob_score": True, "n_estimators": 6, "max_samples": 20},
        "GradientBoosting": {"n_iter_no_change": 2},
    }
    model, X = (
        unfitted(name, **more.get(name.removesuffix("Classifier").removesuffix("Regressor"), {})),
        table(),
    )
    return model.fit(X, targets(model, X), sample_weight=np.arange(len(X)) % 4)


def outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_identical(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray) and expected.dtype != object:
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, np.random.RandomState):
        assert_identical(found.get_state(legacy=False), expected.get_state(legacy=False))
    elif isinstance(expected, dict):
        assert_identical(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple | np.ndarray):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    else:
        assert found == expected or (found != found and expected != expected)


def assert_restored(found, expected):
    assert type(found) is type(expected)
    assert_identical(found.get_params(), expected.get_params())
    assert_identical(found.trees_, expected.trees_)
    assert found._fit.features.identities() == expected._fit.features.identities()
    for name in {field.name for field in fields(expected._fit)} - {"model", "features", "derived"}:
        assert_identical(getattr(found._fit, name), getattr(expected._fit, name))
