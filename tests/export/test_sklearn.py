import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputrees
from tests.export.runtimes import assert_same, in_sklearn, mixed_frame, outputs
from tests.export.test_predictions import MODELS, fitted, float_table

pytestmark = pytest.mark.filterwarnings("ignore:.*more digits than float32")

BAGGED = [name for name, (model, _) in MODELS.items() if not hasattr(model, "loss")]


@pytest.mark.parametrize("name", BAGGED)
def test_an_ordinary_frame_needs_only_scikit_learn(name):
    X, signal = float_table(0)
    X, other = (pd.DataFrame(table, columns=["a", "b", "c"]) for table in (X, float_table(1)[0]))
    model = fitted(name, X, signal)
    pickled = pickle.dumps(gputrees.to_sklearn(model))
    assert b"gputrees" not in pickled
    exported = pickle.loads(pickled)
    assert type(exported).__name__ == type(model).__name__
    assert exported.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(outputs(exported, other), outputs(model, other), 1e-12)


@pytest.mark.parametrize("name", BAGGED)
def test_importances_survive(name):
    model = fitted(name, *float_table(0))
    found = gputrees.to_sklearn(model).feature_importances_
    if trees := getattr(model, "estimators_", None):
        # scikit-learn scales each tree's importances before it takes their mean.
        expected = np.mean([tree.feature_importances_ for tree in trees], axis=0)
    else:
        expected = model.feature_importances_
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_labels_and_the_out_of_bag_score_survive():
    X, signal = float_table(0)
    model = gputrees.RandomForestClassifier(30, oob_score=True, random_state=0)
    exported = gputrees.to_sklearn(model.fit(X, np.where(signal > 0, "yes", "no")))
    np.testing.assert_array_equal(exported.predict(X), model.predict(X))
    assert exported.oob_score_ == model.oob_score_


@pytest.mark.parametrize("name", BAGGED)
def test_an_export_has_every_attribute_that_scikit_learns_own_fit_gives(name):
    X, signal = float_table(0)
    exported = gputrees.to_sklearn(fitted(name, X, signal), keep_samples=True)
    own = clone(exported).fit(X, signal > 0)
    public = {each for each in dir(own) if each[0] != "_" and hasattr(own, each)}
    assert {each for each in public if not hasattr(exported, each)} == set()


def test_kept_samples_are_the_models_own_and_do_not_outlive_its_trees():
    X, signal = float_table(0)
    model = gputrees.RandomForestRegressor(3, max_samples=0.5, random_state=0)
    model.fit(X, signal, sample_weight=signal > 0)
    pickled = pickle.dumps(gputrees.to_sklearn(model, keep_samples=True))
    assert b"gputrees" not in pickled
    exported = pickle.loads(pickled)
    np.testing.assert_array_equal(exported.estimators_samples_, model.estimators_samples_)
    assert not hasattr(exported.fit(X, signal), "estimators_samples_")


def test_samples_that_were_not_kept_are_given_only_where_they_are_every_row():
    table = float_table(0)
    assert not hasattr(gputrees.to_sklearn(fitted("forest", *table)), "estimators_samples_")
    samples = gputrees.to_sklearn(fitted("extra", *table)).estimators_samples_
    np.testing.assert_array_equal(samples, [np.arange(120)] * 4)


def test_full_float64_values_bring_a_warning():
    with pytest.warns(UserWarning, match=r"Column 0 .*can change sides.*ranks=True"):
        gputrees.to_sklearn(fitted("forest", *float_table(0)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_decimals_on_a_threshold_keep_their_side(dtype):
    X = (np.arange(-300, 300)[:, None] / 10).astype(dtype)
    model = gputrees.DecisionTreeRegressor().fit(X[::2], X[::2, 0])
    np.testing.assert_array_equal(gputrees.to_sklearn(model).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "column",
    [
        1_700_000_000 + 30 * np.arange(2),
        np.array([0, 1_700_000_000, 1_700_000_030]),
        1 + 1e-9 * np.arange(1, 5),
        np.array([1e-60, 2e-60]),
        np.array([1e60, 2e60]),
        np.datetime64("2024-01-01") + np.arange(4),
        np.array(["a", "b"]),
    ],
    ids=["seconds", "seconds or 0", "fine", "tiny", "huge", "dates", "two levels"],
)
def test_what_float32_cannot_carry_is_refused_until_ranked(column):
    X = pd.DataFrame({"odd": column})
    model = gputrees.DecisionTreeRegressor().fit(X, np.arange(len(X)) % 2)
    with pytest.raises(ValueError, match=r"Column 'odd' .*float32.*ranks=True"):
        gputrees.to_sklearn(model)
    assert_same(in_sklearn, model, X)


@pytest.mark.parametrize("values", [[1, 1 + 2**-52], [0, 1, 2, 3, 1.7e9, 1.7e9 + 30]])
def test_a_lone_split_finer_than_float32_is_refused_also_after_saving(values, tmp_path):
    X = np.array(values)[:, None]
    gputrees.DecisionTreeRegressor().fit(X, np.arange(len(X))).save(tmp_path / "tree")
    with pytest.raises(ValueError, match="would merge"):
        gputrees.to_sklearn(gputrees.load(tmp_path / "tree"))


@pytest.mark.parametrize("pair", [(3.0e38, 3.3e38), (1e-9, 5e-9), (1.0, 1 + 2**-23)])
def test_float32_extremes_are_not_refused(pair):
    X = np.array(pair, np.float32)[:, None]
    exported = gputrees.to_sklearn(gputrees.DecisionTreeRegressor().fit(X, [0, 1]))
    with np.errstate(over="ignore"):
        assert exported.predict(X).tolist() == [0, 1]


def test_neighbouring_float32s_stay_apart_where_their_midpoint_is_a_short_decimal():
    X = np.array([0, 1, 2, 3, 40_000_028, 40_000_032], np.float32)[:, None]
    model = gputrees.DecisionTreeRegressor().fit(X, np.arange(6))
    assert gputrees.to_sklearn(model).predict(X).tolist() == list(range(6))


@pytest.mark.parametrize("ranks", [False, True])
def test_splits_on_sets_of_levels_are_refused(ranks):
    with pytest.raises(ValueError, match=r"Column 'kind \d+' has category splits"):
        gputrees.to_sklearn(fitted("forest", *mixed_frame(0)), ranks=ranks)


def test_boosting_is_refused():
    with pytest.raises(TypeError, match="use to_onnx"):
        gputrees.to_sklearn(fitted("binary", *float_table(0)))
