"""What a user of a GPU sees, with the engine chosen as it is for them."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.core.arrays import to_host

MODELS = [
    gputrees.DecisionTreeClassifier(max_depth=6),
    gputrees.DecisionTreeRegressor(max_depth=6),
    gputrees.RandomForestClassifier(3),
    gputrees.RandomForestRegressor(3),
    gputrees.ExtraTreesClassifier(3),
    gputrees.ExtraTreesRegressor(3),
    gputrees.GradientBoostingClassifier(3),
    gputrees.GradientBoostingRegressor(3),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
METHODS = ("predict", "predict_proba", "decision_function", "apply", "staged_predict")
CORE_ONLY = """
import sys, pytest
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in sys.argv[1:] else find(name, *rest)
sys.exit(pytest.main(["--collect-only", "-q", "-m", "gpu", "-p", "no:cacheprovider"]))
"""
OPTIONAL = """
array_api_strict dask distributed hatchling hypothesis matplotlib numba onnx onnxruntime pandas
polars pyarrow shap treelite
"""


def fitted(model, move=np.asarray, dtype=np.float32, **settings):
    """The model after a fit on moved data, and that table."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5)).astype(dtype)
    y = X[:, 0] * X[:, 1] + rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.05] = np.nan
    y = np.where(y > 0, 7, 3) if is_classifier(model) else y
    model = clone(model).set_params(random_state=0, **settings)
    return model.fit(move(X), move(y), move(rng.random(len(X)))), X


def outputs(model, X):
    found = [getattr(model, name)(X) for name in METHODS if hasattr(model, name)]
    return [each if hasattr(each, "shape") else list(each)[-1] for each in found]


def assert_same_outputs(found, expected, array_type):
    for one, other in zip(found, expected, strict=True):
        assert isinstance(one, array_type)
        assert_array_equal(to_host(one), other, strict=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F")])
@each_model
def test_cupy_in_gives_cupy_out_and_the_cpus_numbers(cupy, model, dtype, order):
    def move(array):
        return cupy.asarray(array, order=order)

    reference, X = fitted(model, dtype=dtype, device="cpu", engine="array")
    model, _ = fitted(model, move, dtype)
    assert model.device_ == "cuda:0"
    assert gputrees.same_model(model, reference)
    assert_same_outputs(outputs(model, move(X)), outputs(reference, X), cupy.ndarray)
    assert_same_outputs(outputs(model, move(X)[::3]), outputs(reference, X[::3]), cupy.ndarray)
    assert_array_equal(model.feature_importances_, reference.feature_importances_)
    y = reference.predict(X)
    assert_allclose(model.score(move(X), move(y)), 1.0)


@pytest.mark.gpu
@pytest.mark.parametrize(("home", "away"), [("cuda", "cpu"), ("cpu", "cuda")])
@each_model
def test_a_model_fitted_on_one_device_predicts_on_the_other(cupy, model, home, away, tmp_path):
    # On the CPU, the array engine saves the time to compile.
    engines = {"cpu": "array", "cuda": "fused"}
    model, X = fitted(model, device=home, engine=engines[home])
    expected = outputs(model, X)
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), gputrees.load(tmp_path / "model"), model):
        copy.set_params(device=away, engine=engines[away])
        assert_same_outputs(outputs(copy, X), expected, np.ndarray)
        assert_same_outputs(outputs(copy, cupy.asarray(X)), expected, cupy.ndarray)


@pytest.mark.gpu
@each_model
def test_a_fit_on_another_stream_gives_the_same_model(cupy, model):
    reference, _ = fitted(model, device="cpu", engine="array")
    with cupy.cuda.Stream(non_blocking=True):
        model, _ = fitted(model, cupy.asarray)
    assert gputrees.same_model(model, reference)


def test_the_gpu_tests_are_collected_without_the_optional_packages():
    process = subprocess.run(
        [sys.executable, "-c", CORE_ONLY, *OPTIONAL.split()],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"GPUTREES_REQUIRE_GPU": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    for name in ("cuda/test_devices", "cuda/test_fits", "test_growth", "test_operations"):
        assert f"tests/engines/{name}.py::" in process.stdout
    assert "tests/tables/test_gpu.py::test_a_tensor" in process.stdout
    (sanitized,) = re.findall(r"tests/\S+::\w+", (Path(__file__).parents[3] / "ci/gpu").read_text())
    assert sanitized in process.stdout
