"""Whole fits and their predictions equal the array engine's."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.core.arrays import to_host
from gputrees.engines.array import ArrayEngine
from gputrees.engines.cuda import Options, cuda_engine, cupy_array_engine
from gputrees.engines.cuda.engine import DeviceArrayEngine
from tests.engines.choice import IS_PRETEND, using
from tests.engines.cuda.emulator import EmulatedRuntime

pytestmark = pytest.mark.filterwarnings("ignore:.*in every tree's bag")

MODELS = [
    gputrees.DecisionTreeClassifier(criterion="entropy"),
    gputrees.RandomForestClassifier(3, oob_score=True, class_weight="balanced_subsample"),
    gputrees.RandomForestClassifier(3, voting="hard"),
    gputrees.RandomForestRegressor(2, min_samples_leaf=2),
    gputrees.ExtraTreesRegressor(2),
    gputrees.GradientBoostingClassifier(n_estimators=4, max_depth=3, n_iter_no_change=2),
    gputrees.GradientBoostingRegressor(n_estimators=4, subsample=0.7),
    gputrees.GradientBoostingRegressor(n_estimators=2, loss="absolute_error", max_bins=None),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def results(engine, model, n_rows=400, move=np.asarray):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(n_rows, 4)), rng.integers(0, 9, n_rows)]).astype("f4")
    y = X[:, 0] + np.sin(X[:, 4]) + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = clone(model).set_params(random_state=0, categorical_features=[4])
    with using(engine):
        model.fit(move(X), np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y)
        predict = model.predict_proba if is_classifier(model) else model.predict
        found = [predict(move(X)), predict(move(X[:5])), *model.trees_]
        if hasattr(model, "apply"):
            found.append(model.apply(move(X)))
    extras = ("loss_history_", "oob_decision_function_")
    return [*map(to_host, found), *(getattr(model, name, 0) for name in extras)]


def assert_same_results(engine, model, n_rows=400, move=np.asarray):
    np.testing.assert_equal(
        results(engine, model, n_rows, move), results(ArrayEngine(), model, n_rows)
    )


@each_model
def test_a_fit_gives_the_array_engines_model(make_engine, model):
    assert_same_results(make_engine(), model)


def test_the_array_engine_runs_on_a_devices_runtime():
    assert_same_results(DeviceArrayEngine(EmulatedRuntime(), Options()), MODELS[1])


@pytest.mark.gpu
@pytest.mark.parametrize("build", [cuda_engine, cupy_array_engine])
@each_model
def test_a_larger_fit_on_device_data_gives_the_array_engines_model(build, model):
    import cupy

    assert_same_results(build(0), model, 400 if IS_PRETEND else 20_000, cupy.asarray)


@pytest.mark.gpu
def test_free_memory_respects_the_pools_limit(gpu_engine):
    import cupy

    pool = cupy.get_default_memory_pool()
    limit = pool.get_limit()
    pool.set_limit(pool.used_bytes() + 2**24)
    try:
        assert gpu_engine.free_bytes() <= 2**24
    finally:
        pool.set_limit(limit)
