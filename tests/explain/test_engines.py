"""Every engine explains with the array engine's bits."""

from functools import partial

import numpy as np
import pytest

import gputrees
from gputrees.engines.array import ArrayEngine
from gputrees.explain import shap
from tests.engines.choice import MAKERS, OTHERS, fit_on, using
from tests.explain.frames import fitted, matrix, plain, targets

each_engine = pytest.mark.parametrize("name", OTHERS)


def on(engine, compute, *arguments):
    with using(engine):
        return compute(*arguments)


def assert_same_bits(found, expected):
    assert found.shape == expected.shape
    assert found.tobytes() == expected.tobytes()


@each_engine
@pytest.mark.parametrize(
    "model", ["regression tree", "forest", "many classes", "softmax", "no rounds"]
)
def test_shap_values_have_the_same_bits(name, model):
    X = matrix(1, 5 if model == "many classes" else 67)[0]
    model = on("array", fitted, model, *matrix(0, 100))
    assert_same_bits(on(name, model.shap_values, X), on("array", model.shap_values, X))


@each_engine
def test_shap_values_of_a_chain_of_many_columns_have_the_same_bits(name):
    X = np.eye(24, dtype=np.float32)
    model = on("array", gputrees.DecisionTreeRegressor(random_state=0).fit, X, np.arange(24))
    assert_same_bits(on(name, model.shap_values, X[:3]), on("array", model.shap_values, X[:3]))


@pytest.mark.parametrize("engine", ["cpu", ArrayEngine(chunk_size=2**9)], ids=["cpu", "array"])
def test_shap_values_do_not_depend_on_how_the_work_is_divided(engine, monkeypatch):
    X, signal = matrix(0)
    expected = (whole := fitted("targets", X, signal)).shap_values(X[:20])
    assert_same_bits(whole.shap_values(X[7:8]), expected[7:8])
    for name in ("_PART_NODES", "_THREAD_WORK"):
        monkeypatch.setattr(shap, name, 100)
    monkeypatch.setattr(shap, "_LEAST_THREAD_ROWS", 3)
    monkeypatch.setattr("gputrees.model.prediction.SMALL_BYTES", 0)
    monkeypatch.setattr("gputrees.model.prediction._BLOCK_BYTES", 10_000)
    model = fitted("targets", X, signal)
    assert_same_bits(on(engine, model.shap_values, X[:20]), expected)
    assert_same_bits(model.expected_value_, whole.expected_value_)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["fused", "array"])
def test_rows_on_a_gpu_get_their_shap_values_there(cupy, engine):
    X, signal = matrix(0)
    model = on("array", fitted, "hard votes", X, signal).set_params(engine=engine)
    found = model.shap_values(cupy.asarray(X[:40]))
    assert isinstance(found, cupy.ndarray)
    assert_same_bits(found.get(), on("array", model.shap_values, X[:40]))


@each_engine
@pytest.mark.parametrize("model", ["hard votes", "targets"])
def test_permutation_importances_have_the_same_bits(name, model):
    X, signal = matrix(0, 200)
    weights = np.arange(200) % 7 / 3
    forest = on("array", partial(fitted, sample_weight=weights), model, X, signal)
    data = forest, X, targets(forest, signal, 3), weights
    found, expected = (on(e, gputrees.oob_permutation_importance, *data) for e in (name, "array"))
    assert_same_bits(found.importances, expected.importances)


@each_engine
@pytest.mark.parametrize("method", ["bisection", "sorting", "pools"])
def test_quantiles_have_the_same_bits(name, method):
    depth = {"bisection": 0, "sorting": 5, "pools": 6}[method]
    X, y = matrix(0, 120)
    forest = gputrees.ExtraTreesRegressor(2, max_depth=depth, keep_targets=True, random_state=0)
    found, expected = (fit_on(e, forest, X, y, 1 + y**2) for e in (name, "array"))
    if method == "pools":
        assert found._fit.bagged.kept_targets.calibration.pool_rows[0]
    else:
        found, expected = plain(found), plain(expected)
    assert_same_bits(
        on(name, found.predict_quantiles, X[:9], [0.1, 0.8]),
        on("array", expected.predict_quantiles, X[:9], [0.1, 0.8]),
    )


@pytest.mark.gpu
def test_rows_on_a_gpu_get_their_quantiles_there_and_their_importances_on_the_host(cupy):
    X, y = matrix(0)
    forest = gputrees.RandomForestRegressor(2, keep_targets=True, random_state=0)
    forest = fit_on("array", forest.set_params(categorical_features=[2, 3]), X, y)
    found = forest.predict_quantiles(cupy.asarray(X), cupy.asarray([0.1, 0.8]))
    assert isinstance(found, cupy.ndarray)
    assert_same_bits(found.get(), on("array", forest.predict_quantiles, X, [0.1, 0.8]))
    assert_same_bits(
        gputrees.oob_permutation_importance(forest, cupy.asarray(X), cupy.asarray(y)).importances,
        on("array", gputrees.oob_permutation_importance, forest, X, y).importances,
    )


def test_quantiles_are_searched_on_the_host_if_the_device_has_no_room(monkeypatch):
    X, y = matrix(0)
    forest = gputrees.RandomForestRegressor(3, max_depth=2, keep_targets=True).fit(X, y)
    strict = MAKERS["strict"]()
    monkeypatch.setattr(strict, "free_bytes", lambda: 4000)
    assert_same_bits(on(strict, forest.predict_quantiles, X, 0.3), forest.predict_quantiles(X, 0.3))
