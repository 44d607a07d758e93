"""A model holds only the levels that it can use, and loses nothing by that."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputrees as gt
from gputrees.fitting import booster

pytestmark = pytest.mark.filterwarnings("ignore::gputrees.TableWarning", "ignore:.*every tree's")
MODELS = [
    gt.RandomForestRegressor(3, max_depth=5, oob_score=True, random_state=0),
    gt.GradientBoostingRegressor(3, n_iter_no_change=9, random_state=0),
]


def customers(n_copies=1, n_rows=2000):
    """Unique addresses, and towns, of which those that start with "lone" have one row."""
    rng, rows = np.random.default_rng(0), np.arange(n_rows)
    town, age = rng.integers(0, 30, n_rows), rng.normal(size=n_rows)
    X = pd.DataFrame(
        {
            "email": [f"user{row}@example.com" for row in rows],
            "town": [f"lone {row}" if row % 20 == 0 else f"town {town[row]}" for row in rows],
            "plan": rng.choice(["a", "b", "c"], n_rows),
            "age": age,
            "height": rng.normal(size=n_rows),
        }
    )
    y, rows = age + (X["plan"] == "a").to_numpy() + rng.normal(size=n_rows), np.tile(rows, n_copies)
    return X.iloc[rows], y[rows]


@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.parametrize("model", MODELS)
def test_no_unused_level_is_in_the_file_the_pickle_or_an_export(model, n_copies, tmp_path):
    pytest.importorskip("onnx")
    X, y = customers(n_copies)
    model = clone(model).fit(X, y)
    model.save(tmp_path / "model")
    exported = gt.to_onnx(model).SerializeToString()
    for stored in ((tmp_path / "model").read_bytes(), pickle.dumps(model), exported):
        assert b"example.com" not in stored and b"lone " not in stored
        assert b"town 7" in stored
    with warnings.catch_warnings(action="error"):
        model.predict(X)


@pytest.mark.parametrize("kind", ["frame", "matrix", "identifier alone"])
@pytest.mark.parametrize("model", MODELS)
def test_a_warm_start_finds_the_dropped_levels_again(model, kind):
    (X, y), model = customers(3, 400), clone(model).set_params(warm_start=True)
    if kind == "matrix":
        X = X.apply(lambda column: column.factorize()[0]).to_numpy()
        model.set_params(categorical_features=[0, 1, 2])
    elif kind == "identifier alone":
        X, y = X[["email"]][:400], y[:400]
        model.set_params(**{"n_iter_no_change": None} if "tol" in model.get_params() else {})
    longer = clone(model).set_params(n_estimators=5).fit(X, y)
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert gt.same_model(model.set_params(n_estimators=5).fit(X, y), longer)


def test_permutation_importances_need_no_dropped_level():
    X, y = customers(3, 400)
    forest = gt.RandomForestRegressor(10, random_state=0).fit(X, y)
    importances = gt.oob_permutation_importance(forest, X, y).importances_mean
    assert importances[0] == 0 and importances[3] > 1


def test_a_model_that_holds_unused_levels_drops_them_when_it_is_saved(monkeypatch, tmp_path):
    X, y = customers()
    with monkeypatch.context() as patch:
        patch.setattr(booster, "without_unused_levels", lambda fit: fit)
        whole = clone(MODELS[1]).fit(X, y)
    assert "lone 0" in whole._fit.schema.levels(1)
    whole.save(tmp_path / "model")
    assert b"lone " not in (tmp_path / "model").read_bytes()
    loaded = gt.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), whole.predict(X))
    assert gt.same_model(loaded, whole)
