"""Bad input gets a clear error, and the estimator stays as it was."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import gputrees as gt
from gputrees.engines import choice, gpus
from tests.problems import classes_of, numbers

X, SIGNAL = numbers(60, 3)
Y = classes_of(SIGNAL, 2)
MODELS = [gt.DecisionTreeClassifier, gt.RandomForestRegressor, gt.GradientBoostingClassifier]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("bad_X", "bad_y", "cause"),
    [
        (X[:0], Y[:0], "0 sample|no rows"),
        (X[:, :0], Y, "0 feature|no columns"),
        ([[1, 2], [3]], [0, 1], "row"),
        (X, Y[1:], "59"),
        (np.where(X > 2, np.inf, X), Y, "inf"),
        (X, np.where(Y, np.nan, 0), "NaN|missing"),
    ],
)
def test_a_failed_fit_names_the_cause_and_changes_nothing(kind, bad_X, bad_y, cause):
    model = kind().fit(X, Y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=cause):
        model.fit(bad_X, bad_y)
    assert vars(model) == before


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (gt.DecisionTreeClassifier, {"max_depth": -1}),
        (gt.DecisionTreeClassifier, {"criterion": "squared_error"}),
        (gt.DecisionTreeClassifier, {"class_weight": {0: -1, 1: 1}}),
        (gt.DecisionTreeClassifier, {"class_weight": {"a": 2}}),
        (gt.DecisionTreeRegressor, {"max_bins": 256}),
        (gt.DecisionTreeRegressor, {"max_features": 0}),
        (gt.DecisionTreeRegressor, {"device": "gpu"}),
        (gt.DecisionTreeRegressor, {"engine": "fast"}),
        (gt.RandomForestClassifier, {"n_estimators": 0}),
        (gt.RandomForestClassifier, {"n_jobs": 0}),
        (gt.RandomForestClassifier, {"max_samples": 2**40}),
        (gt.ExtraTreesClassifier, {"oob_score": True}),
        (gt.ExtraTreesClassifier, {"max_samples": 0.5}),
        (gt.GradientBoostingRegressor, {"learning_rate": 1.5}),
        (gt.GradientBoostingRegressor, {"l2_regularization": float("nan")}),
        (gt.GradientBoostingRegressor, {"subsample": 0}),
    ],
)
def test_an_impossible_parameter_is_named(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kind(**options).fit(X, Y)


def test_a_tree_that_could_pass_the_limit_on_nodes_is_refused(monkeypatch):
    monkeypatch.setattr("gputrees.fitting.settings.MAX_TREE_NODES", 63)
    gt.DecisionTreeClassifier(max_depth=5).fit(X, Y)
    with pytest.raises(ValueError, match="limit of 63 nodes"):
        gt.DecisionTreeClassifier().fit(X, Y)


def test_boosting_refuses_targets_that_its_loss_cannot_take():
    with pytest.raises(ValueError, match="negative"):
        gt.GradientBoostingRegressor(loss="poisson").fit(X, SIGNAL)
    with pytest.raises(ValueError, match="y_val holds the classes"):
        gt.GradientBoostingClassifier().fit(X, Y, X_val=X, y_val=Y + 1)
    with pytest.raises(ValueError, match="both X_val and y_val"):
        gt.GradientBoostingClassifier().fit(X, Y, X_val=X)


@pytest.fixture
def unusable_card(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpus, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(gpus, "_driver_problem", gpus._driver_problem.__wrapped__)
    choice._warn_once.cache_clear()


@pytest.mark.usefixtures("unusable_card")
def test_cuda_without_a_gpu_says_what_to_install_but_a_fitted_model_predicts():
    with pytest.raises(RuntimeError, match=r"pip install.*cuda13"):
        gt.DecisionTreeClassifier(device="cuda:1").fit(X, Y)
    assert (
        gt.DecisionTreeClassifier(device="cpu").fit(X, Y).set_params(device="cuda").score(X, Y) == 1
    )


@pytest.mark.usefixtures("unusable_card")
def test_auto_warns_once_of_a_card_that_it_cannot_use():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        devices = [gt.DecisionTreeClassifier().fit(X, Y).device_ for _ in range(2)]
    assert devices == ["cpu", "cpu"]
    assert ["NVIDIA card" in str(warning.message) for warning in caught] == [True]


def test_importing_the_package_loads_no_extra_and_no_compiler():
    heavy = {"cupy", "numba", "dask", "onnx", "shap", "treelite", "matplotlib"}
    code = f"import sys, gputrees; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("weight", [1e308, 5e-324])
def test_weights_at_the_ends_of_float64_leave_importances_and_scores_right(kind, weight):
    weights = np.full(len(X), weight)
    model = kind(random_state=0).fit(X, Y, weights)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.score(X, Y, weights) == pytest.approx(model.score(X, Y))


@pytest.mark.parametrize("key", [np.datetime64("2020-01-02"), pd.Timestamp("2020-01-02")])
def test_dates_as_labels_match_in_any_unit(key):
    days = np.datetime64("2020-01-01") + Y
    model = gt.DecisionTreeClassifier(class_weight={key: 1e6}).fit(X, days.astype("M8[ns]"))
    assert model.tree_.value[0, 0, 1] > 0.999
    assert model.score(X, days) == 1


@pytest.mark.parametrize("weight", ["heavy", None, -1, np.nan])
def test_a_class_weight_that_is_no_weight_is_named(weight):
    with pytest.raises(ValueError, match="class_weight must be finite"):
        gt.DecisionTreeClassifier(class_weight={0: weight}).fit(X, Y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 0.1, 1: 10}])
@pytest.mark.parametrize("weight", [1e308, 5e-324])
def test_class_weights_that_take_sample_weights_out_of_float64_are_refused(class_weight, weight):
    forest = gt.RandomForestClassifier(3, class_weight=class_weight)
    with pytest.raises(ValueError, match="range of float64"):
        forest.fit(X, np.arange(len(X)).clip(0, 3), np.full(len(X), weight))


@pytest.mark.parametrize(
    "kind", [gt.DecisionTreeClassifier, gt.RandomForestClassifier, gt.GradientBoostingClassifier]
)
def test_score_refuses_labels_of_a_new_type_but_not_a_new_class(kind):
    rows, labels = np.arange(40.0)[:, None] // 20, np.arange(40) // 20
    by_number, by_text = (kind(random_state=0).fit(rows, y) for y in (labels, labels.astype(str)))
    with pytest.raises(ValueError, match=r"y holds text, such as \['0', '1'\].*are numbers"):
        by_number.score(rows, labels.astype(str))
    with pytest.raises(ValueError, match=r"y holds numbers.*are text"):
        by_text.score(rows, labels)
    assert by_number.score(rows, labels == 1) == by_number.score(rows, 1.0 * labels) == 1
    assert by_number.score(rows, 7 * labels) == 0.5
    assert by_text.score(rows, np.full(40, "new", object)) == 0
