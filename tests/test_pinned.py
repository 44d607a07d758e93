"""Results that must not drift. The engines agree with each other even when all of them change.

A saved forest regenerates its bags from its seed, so the bootstrap's digest may never change. A
model's digest changes only with an entry in the changelog.
"""

import hashlib

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import gputrees
from tests.storage.models import table, targets

BOOSTING = {"n_estimators": 8, "min_samples_leaf": 1, "l2_regularization": 1.0, "max_depth": 4}
MODELS = {
    "tree": (gputrees.DecisionTreeClassifier(criterion="entropy"), "c2c949cf5f103e22"),
    "forest": (gputrees.RandomForestClassifier(5), "ad229f08df9807fc"),
    "regression forest": (gputrees.RandomForestRegressor(3, max_bins=16), "fb0ec6ad36f4d4e3"),
    "extra trees": (gputrees.ExtraTreesRegressor(3, max_features=2), "6d2e355be4fdb62b"),
    "softmax": (gputrees.GradientBoostingClassifier(**BOOSTING), "2bad76fbe048568c"),
    "squares": (gputrees.GradientBoostingRegressor(**BOOSTING, subsample=0.7), "f0ee4ecf71c41a72"),
}


def digest(*arrays):
    contents = (np.ascontiguousarray(array, np.float64).tobytes() for array in arrays)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def model_digest(model):
    X = table(500)
    X["noise"] = np.arange(len(X)) ** 2 % 47 / 7
    y = targets(model, X)
    y = np.where(np.arange(len(y)) % 11 == 0, np.roll(y, 3), y)
    model = clone(model).set_params(random_state=7).fit(X[:400], y[:400])
    outputs = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return digest(outputs, model.trees_.tree_starts, model.trees_.leaf_rows)


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_gives_the_model_that_it_always_gave(engine, name):
    model, expected = MODELS[name]
    assert model_digest(model) == expected


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(np.arange(1000) % 3 > 0, "f245bcdf6bab76b7"), (np.arange(1000) % 30, "bf06d4dfa5a344df")],
    ids=["uniform", "weighted"],
)
def test_a_seed_gives_the_bags_that_saved_forests_were_grown_on(engine, weights, expected):
    X = np.arange(1000.0)[:, None]
    forest = gputrees.RandomForestRegressor(3, max_samples=700, max_depth=1, random_state=7)
    assert digest(*forest.fit(X, X[:, 0], weights).estimators_samples_) == expected
