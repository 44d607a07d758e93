import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from tests.storage.models import MANY_LEVELS, NAMES, outputs, table, targets

FOLDER = Path(__file__).parent / "version1"
each_file = pytest.mark.parametrize("file", [*NAMES, *(f"{n}-many-levels" for n in MANY_LEVELS)])
each_format = pytest.mark.parametrize("suffix", ["safetensors", "pickle"])


def released(file, suffix):
    path = FOLDER / f"{file}.{suffix}"
    return pickle.loads(path.read_bytes()) if suffix == "pickle" else gputrees.load(path)


def assert_predicts_as_when_saved(model, file):
    X = table(120, n_shops=310 * ("many-levels" in file))[80:]
    expected = json.loads((FOLDER / f"{file}.json").read_text())
    assert model.predict(X).tolist() == expected["predict"]
    assert outputs(model, X).tolist() == expected["outputs"]


@pytest.mark.parametrize("kind", ["array", "fused"])
@each_format
@each_file
def test_a_version_1_model_predicts_what_it_did_when_saved(file, suffix, kind):
    model = released(file, suffix)
    assert type(model).__name__ == file.partition("-")[0]
    assert_predicts_as_when_saved(model.set_params(engine=kind), file)


@each_format
@each_file
def test_a_version_1_model_is_saved_cloned_and_fitted_again(file, suffix, path):
    model = released(file, suffix)
    model.save(path)
    assert_predicts_as_when_saved(gputrees.load(path), file)
    X = table(900, n_shops=300 * ("many-levels" in file))
    y = targets(model, X)
    assert gputrees.same_model(clone(model).fit(X, y), model.fit(X, y))


@each_format
def test_a_version_1_forest_still_knows_its_bags(suffix):
    forest, X = released("RandomForestRegressor", suffix), table()
    left_out = np.array([~np.isin(np.arange(len(X)), bag) for bag in forest.estimators_samples_])
    predictions = np.array([tree.predict(X) for tree in forest.estimators_])
    means = (predictions * left_out).sum(axis=0) / left_out.sum(axis=0)
    np.testing.assert_allclose(means, forest.oob_prediction_)


def test_a_gpu_model_loads_unpickles_and_predicts_without_cupy(path):
    script = """
import pickle, sys

class NoCupy:
    def find_spec(self, name, *_):
        if name == "cupy":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoCupy())
import gputrees
from tests.storage.models import table
model = gputrees.load(sys.argv[1]).set_params(device="cuda:0")
model.save(sys.argv[2])
assert len(pickle.loads(pickle.dumps(gputrees.load(sys.argv[2]))).predict(table())) == 90
"""
    source = FOLDER / "RandomForestClassifier.safetensors"
    subprocess.run([sys.executable, "-c", script, source, path], check=True, cwd=FOLDER.parents[2])
