"""A booster of several targets, label columns or quantiles."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.export.runtimes import assert_same, in_onnx, in_treelite
from tests.problems import classes_of, numbers

(NUMBERS, SIGNAL), ROWS = numbers(400), np.arange(400)
X = pd.DataFrame(NUMBERS).rename(columns=str)
X = X.assign(shop=pd.Categorical(ROWS % 50), size=np.array(["s", "m", "l"])[ROWS % 3])
NOISE, WEIGHTS = np.random.default_rng(0).normal(size=400), np.linspace(0.5, 2, 400)
Y = SIGNAL + NOISE
TARGETS = np.c_[1e6 * Y, np.sin(ROWS % 50) + 0.3 * NOISE, NOISE]
LABELS = pd.DataFrame({"a": np.where(Y > 0, "hi", "lo"), "b": classes_of(-SIGNAL, 3).astype(str)})
ALPHAS = [0.5, 0.1, 0.9]
STOPPING = {"n_iter_no_change": 2, "learning_rate": 0.5}


def regressor(n_rounds=4, **options):
    return gt.GradientBoostingRegressor(n_rounds, max_depth=3, random_state=0, **options)


def classifier(n_rounds=4, **options):
    return gt.GradientBoostingClassifier(n_rounds, max_depth=3, random_state=0, **options)


CASES = {
    "targets": (regressor(), TARGETS),
    "counts": (regressor(loss="poisson"), np.exp(TARGETS[:, 1:])),
    "quantiles": (regressor(loss="quantile", alpha=ALPHAS), Y),
    "labels": (classifier(class_weight=[{"hi": 2}, {"0": 3}]), LABELS),
}
each_case = pytest.mark.parametrize("name", CASES)


@pytest.mark.parametrize("options", [{}, STOPPING, {"loss": "huber"}])
def test_each_target_gets_its_own_fit_though_another_is_a_million_times_larger(options):
    model = regressor(12, **options)
    own = [clone(model).fit(X, y, WEIGHTS) for y in TARGETS.T]
    assert_array_equal(model.fit(X, TARGETS, WEIGHTS).predict(X).T, [one.predict(X) for one in own])
    assert model.n_estimators_ == max(one.n_estimators_ for one in own)
    assert model.loss_history_[-1] == pytest.approx(np.mean([one.loss_history_[-1] for one in own]))


def test_each_label_column_gets_its_own_fit():
    held = {"X_val": X[:99], "y_val": LABELS[:99]}
    model = classifier(9, class_weight="balanced", **STOPPING).fit(X, LABELS, **held)
    *_, last = model.staged_predict_proba(X)
    for at, name in enumerate(LABELS):
        own = clone(model).fit(X, LABELS[name], X_val=X[:99], y_val=LABELS[name][:99])
        assert_array_equal(model.classes_[at], own.classes_)
        assert_array_equal(model.predict_proba(X)[at], own.predict_proba(X))
        assert_array_equal(last[at], own.predict_proba(X))
        assert_array_equal(model.predict(X)[:, at], own.predict(X))
    assert model.score(X, LABELS) == (model.predict(X) == LABELS).all(axis=1).mean()
    assert (model.n_classes_, model.decision_function(X).shape) == ([2, 3], (400, 4))
    assert gt.export_text(model, tree=2).splitlines()[0].endswith("of 1")


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from([0.05, 0.45, 0.5, 0.55, 0.95]), min_size=1, max_size=3, unique=True)
)
def test_quantiles_never_cross_and_lose_no_more_than_separate_fits(alphas):
    model, new = regressor(8, loss="quantile", alpha=alphas, learning_rate=0.7), slice(200, None)
    found = model.fit(X[:200], Y[:200]).predict(X[new])
    assert (np.diff(found[:, np.argsort(alphas)], axis=1) >= 0).all()
    own = np.transpose(
        [clone(model).set_params(alpha=a).fit(X[:200], Y[:200]).predict(X[new]) for a in alphas]
    )
    sorted_loss, own_loss = (
        sum(mean_pinball_loss(Y[new], each[:, at], alpha=a) for at, a in enumerate(alphas))
        for each in (found, own)
    )
    assert sorted_loss <= own_loss + 1e-12
    sums = model.expected_value_ + model.shap_values(X[new]).sum(axis=1)
    assert_allclose(sums.reshape(own.shape), own, atol=1e-12)


@each_case
def test_it_is_saved_explained_and_continued_as_one_longer_fit(name, tmp_path):
    model, y = CASES[name]
    clone(model).set_params(n_estimators=2).fit(X, y).save(tmp_path / "model")
    longer, loaded = clone(model).fit(X, y), gt.load(tmp_path / "model")
    assert gt.same_model(loaded, longer.truncated(2))
    loaded = pickle.loads(
        pickle.dumps(loaded.set_params(n_estimators=4, warm_start=True).fit(X, y))
    )
    assert gt.same_model(loaded, longer)
    assert_allclose(loaded.loss_history_, longer.loss_history_)
    assert_allclose(loaded.feature_importances_, longer.feature_importances_)
    assert loaded.apply(X).shape == (400, *loaded.estimators_.shape)
    assert loaded.describe() == longer.describe()
    if name == "labels":
        sums = loaded.expected_value_ + loaded.shap_values(X).sum(axis=1)
        assert_allclose(sums, loaded.decision_function(X), atol=1e-12)


@each_case
@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_gives_the_same_bits(name, other):
    model, y = CASES[name]
    model = clone(model).set_params(n_estimators=1, max_depth=2)
    assert_same_trees(*(fit_on(engine, model, X[:150], y[:150]) for engine in (other, "array")))


@each_case
@pytest.mark.parametrize("runtime", [in_onnx, in_treelite])
def test_an_export_predicts_the_same_or_refuses_by_name(name, runtime):
    model = clone(CASES[name][0]).set_params(learning_rate=1.0).fit(X, CASES[name][1])
    if name == "labels" or (name, runtime) == ("quantiles", in_treelite):
        with pytest.raises(ValueError, match=r"label columns|several quantiles"):
            runtime(model, X)
    else:
        assert_same(runtime, model, X)


def test_one_offset_serves_all_the_outputs():
    model = regressor(loss="quantile", alpha=ALPHAS)
    shifted = clone(model).fit(X, Y + WEIGHTS, offset=WEIGHTS).predict(X, offset=WEIGHTS)
    model.set_params(offset_column="w").fit(X.assign(w=WEIGHTS), Y + WEIGHTS)
    assert_array_equal(model.predict(X.assign(w=WEIGHTS)), shifted)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (regressor(alpha=[0.1, 0.9]), {}, 'alpha need loss="quantile"'),
        (regressor(loss="quantile", alpha=[0.1, 0.1]), {}, "'alpha' parameter.*distinct"),
        (regressor(loss="quantile", alpha=ALPHAS), {}, "alpha need one target"),
        (regressor(), {"X_val": X, "y_val": Y}, "y_val must have as many columns"),
        (regressor(), {"offset": TARGETS[:, :2]}, r"offset has 2 columns.*\(400, 3\)"),
        (regressor(warm_start=True).fit(X, Y), {}, r"keep the model's 1 column\(s\) of y"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, TARGETS, **arguments)
