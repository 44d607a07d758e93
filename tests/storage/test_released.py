"""Files and pickles that earlier releases wrote, in each version of the format."""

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
from tests.storage.version2 import cases

FOLDER = Path(__file__).parent
VERSION_1 = [f"version1/{name}" for name in (*NAMES, *(f"{n}-many-levels" for n in MANY_LEVELS))]
VERSION_2 = [f"version2/{name}" for name in cases.PARAMETERS]
each_file = pytest.mark.parametrize("file", VERSION_1 + VERSION_2)
each_format = pytest.mark.parametrize("suffix", ["safetensors", "pickle"])


def released(file, suffix):
    path = FOLDER / f"{file}.{suffix}"
    return pickle.loads(path.read_bytes()) if suffix == "pickle" else gputrees.load(path)


def training_arguments(model, file):
    if file in VERSION_2:
        return cases.arguments(Path(file).name)
    X = table(900, n_shops=300) if "many-levels" in file else table()
    return {"X": X, "y": targets(model, X)}


def assert_answers_as_when_saved(model, file):
    if file in VERSION_2:
        found = cases.answers(Path(file).name, model)
    else:
        X = table(120, n_shops=310 * ("many-levels" in file))[80:]
        found = {"predict": model.predict(X).tolist(), "outputs": outputs(model, X).tolist()}
    assert found == json.loads((FOLDER / f"{file}.json").read_text())


@pytest.mark.parametrize("kind", ["array", "fused"])
@each_format
@each_file
def test_a_released_model_predicts_what_it_did_when_saved(file, suffix, kind):
    model = released(file, suffix)
    assert type(model).__name__ == Path(file).name.partition("-")[0]
    assert_answers_as_when_saved(model.set_params(engine=kind), file)


@each_format
@each_file
def test_a_released_model_is_saved_cloned_and_fitted_again(file, suffix, path):
    model = released(file, suffix)
    model.save(path)
    assert_answers_as_when_saved(gputrees.load(path), file)
    arguments = training_arguments(model, file)
    assert gputrees.same_model(clone(model).fit(**arguments), model.fit(**arguments))


@each_format
@pytest.mark.parametrize("file", VERSION_2)
def test_a_version_2_model_has_the_parameters_that_it_was_given(file, suffix):
    expected = cases.estimator(Path(file).name).get_params()
    # A file keeps the default of its day, where that has changed since.
    for name, earlier in (("min_child_weight", 0.0), ("max_depth", 6)):
        if expected.get(name) == "auto":
            expected[name] = earlier
    assert released(file, suffix).get_params() == expected


@each_format
@pytest.mark.parametrize("file", [f for f in VERSION_1 + VERSION_2 if "DecisionTree" not in f])
def test_a_warm_start_adds_to_the_trees_of_a_released_model(file, suffix):
    model = released(file, suffix)
    before, arguments = model.trees_, training_arguments(model, file)
    more = {"n_estimators": len(model.estimators_) + 2, "warm_start": True}
    if "Boosting" in file:
        more |= {"n_iter_no_change": None, "scoring": None}
    elif "version1/RandomForest" in file:
        more["oob_score"] = False  # These rows have other weights, so the old bags do not apply.
    after = model.set_params(**more).fit(**arguments).trees_
    assert len(model.estimators_) == more["n_estimators"]
    kept = after.between(0, before.n_trees)
    np.testing.assert_array_equal(kept.nodes[:, 0], before.nodes[:, 0])
    np.testing.assert_array_equal(kept.entry_values, before.entry_values)


@each_format
@pytest.mark.parametrize(
    "name", ["ExtraTreesRegressor-monotone", "GradientBoostingClassifier-scores"]
)
def test_a_warm_start_from_a_version_2_model_equals_one_longer_fit(name, suffix):
    model = released(f"version2/{name}", suffix).set_params(n_estimators=8, warm_start=True)
    longer = clone(model).fit(**cases.arguments(name))
    model.fit(**cases.arguments(name))
    assert gputrees.same_model(model, longer)
    assert cases.answers(name, model) == cases.answers(name, longer)


@each_format
def test_a_warm_start_that_scores_its_bags_draws_them_as_the_weighted_forest_did(suffix):
    name = "RandomForestRegressor-quantiles"
    model, arguments = released(f"version2/{name}", suffix), cases.arguments(name)
    before = model.estimators_samples_
    model.set_params(n_estimators=8, warm_start=True).fit(**arguments)
    np.testing.assert_array_equal(model.estimators_samples_[:5], before)
    uniform = clone(model).fit(**arguments | {"sample_weight": arguments["sample_weight"] > 0})
    np.testing.assert_array_equal(model.estimators_samples_, uniform.estimators_samples_)


@each_format
def test_a_warm_start_keeps_the_settings_that_auto_chose(suffix):
    name = "GradientBoostingClassifier-auto"
    model = released(f"version2/{name}", suffix)
    model.set_params(n_estimators=model.n_estimators_ + 2, warm_start=True)
    assert model.fit(**cases.arguments(name)).learning_rate_ == 0.04


@each_format
def test_a_version_1_forest_still_knows_its_bags(suffix):
    forest, X = released("version1/RandomForestRegressor", suffix), table()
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
    source = FOLDER / "version1/RandomForestClassifier.safetensors"
    subprocess.run([sys.executable, "-c", script, source, path], check=True, cwd=FOLDER.parents[1])
