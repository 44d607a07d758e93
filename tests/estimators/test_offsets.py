"""Offsets: known parts of the raw prediction, which boosting builds on."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.export.runtimes import assert_same, in_onnx
from tests.problems import classes_of, numbers

X, Y = numbers()
WEIGHTS, OFFSET = np.linspace(0.5, 3, len(Y)), np.random.default_rng(1).normal(size=len(Y))


def regressor(n_rounds=5, **options):
    return gt.GradientBoostingRegressor(n_rounds, random_state=0, **options)


def classes(n_classes, scale=1.0):
    """Labels, and margins that know something of them."""
    y = classes_of(Y, n_classes)
    margins = np.eye(n_classes)[y] + np.random.default_rng(2).normal(size=(len(y), n_classes))
    margins = scale * (margins + np.arange(n_classes))
    return y, margins[:, 1] - margins[:, 0] if n_classes == 2 else margins


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber"])
def test_with_no_link_an_offset_is_taken_from_the_target(loss):
    found = regressor(loss=loss).fit(X, Y, WEIGHTS, offset=OFFSET).predict(X, offset=OFFSET)
    expected = regressor(loss=loss).fit(X, Y - OFFSET, WEIGHTS).predict(X) + OFFSET
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_log_exposure_gives_the_model_of_the_weighted_rates():
    exposure, levels = np.exp(OFFSET), np.arange(len(Y)) % 40
    frame = pd.DataFrame(X).assign(region=pd.Categorical(levels)).rename(columns=str)
    y = np.exp(Y + levels % 5) * exposure
    model = regressor(loss="poisson", l2_regularization=0, max_depth=2)
    rates = clone(model).fit(frame, y / exposure, exposure)
    model.fit(frame, y, offset=OFFSET)
    np.testing.assert_allclose(model.predict(frame, offset=0), rates.predict(frame), rtol=1e-7)
    np.testing.assert_allclose(model.predict(frame, offset=OFFSET), rates.predict(frame) * exposure)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_the_unit_of_exposure_changes_nothing(loss):
    years, days = (
        regressor(loss=loss).fit(X, np.exp(Y), offset=offset).predict(X, offset=offset)
        for offset in (OFFSET, OFFSET + np.log(365))
    )
    np.testing.assert_allclose(days, years, rtol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("scale", [0, 1, 10])
def test_the_baseline_gives_each_class_its_share_whatever_the_offset(n_classes, scale):
    y, offset = classes(n_classes, scale)
    model = gt.GradientBoostingClassifier(0).fit(X, y, WEIGHTS, offset=offset)
    found = WEIGHTS @ model.predict_proba(X, offset=offset)
    np.testing.assert_allclose(found, np.bincount(y, WEIGHTS), rtol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_histories_and_every_prediction_method_add_the_offset(n_classes):
    y, offset = classes(n_classes)
    held = {"X_val": X[:99], "y_val": y[:99], "offset_val": offset[:99]}
    model = gt.GradientBoostingClassifier(3).fit(X, y, offset=offset, **held)
    raw, shares = (
        getattr(model, m)(X, offset=offset) for m in ("decision_function", "predict_proba")
    )
    np.testing.assert_allclose(raw, model.decision_function(X, offset=0) + offset, atol=1e-12)
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(shares))
    np.testing.assert_array_equal(model.predict(X, offset=offset), shares.argmax(axis=1))
    assert model.score(X, y, offset=offset) == (shares.argmax(axis=1) == y).mean()
    assert model.loss_history_[-1] == pytest.approx(metrics.log_loss(y, shares))
    assert model.validation_history_[-1] == pytest.approx(metrics.log_loss(y[:99], shares[:99]))
    for method in ("decision_function", "predict_proba", "predict"):
        *_, last = getattr(model, f"staged_{method}")(X, offset=offset)
        np.testing.assert_array_equal(last, getattr(model, method)(X, offset=offset))


def test_a_regressors_score_and_stages_add_the_offset():
    model = regressor().fit(X, Y + OFFSET, offset=pd.Series(OFFSET))
    *_, last = model.staged_predict(X, offset=OFFSET)
    assert model.score(X, Y + OFFSET, offset=OFFSET) == metrics.r2_score(Y + OFFSET, last)
    np.testing.assert_allclose(model.predict(X, offset=2), model.predict(X, offset=0) + 2)


def test_offsets_follow_their_rows_through_stopping_zero_weights_and_a_warm_start():
    weights, kept = np.arange(len(Y)) % 3, np.arange(len(Y)) % 3 > 0
    model = regressor(2, n_iter_no_change=9, warm_start=True).fit(X, Y, weights, offset=OFFSET)
    model.set_params(n_estimators=6).fit(X, Y, weights, offset=OFFSET)
    longer = regressor(6, n_iter_no_change=9)
    assert_same_trees(model, longer.fit(X[kept], Y[kept], weights[kept], offset=OFFSET[kept]))
    np.testing.assert_array_equal(model.validation_history_, longer.validation_history_)


@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_gives_the_same_bits(other):
    y, offset = (each[:90] for each in classes(3))
    model = gt.GradientBoostingClassifier(2, max_depth=2, random_state=0)
    fits = (fit_on(engine, model, X[:90], y, offset=offset) for engine in (other, "array"))
    assert gt.same_model(*fits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": OFFSET[:5]}, "offset has 5"),
        ({"offset": X}, r"offset has 5 columns.*\(300,\)"),
        ({"offset": np.r_[0, -np.inf, OFFSET[2:]]}, "offset holds -inf in row 1"),
        ({"offset": np.full(300, 365)}, "logarithm of an exposure"),
        ({"offset": OFFSET, "X_val": X, "y_val": np.exp(Y)}, "both offset and offset_val"),
        ({"offset": OFFSET, "offset_val": OFFSET}, "both X_val and y_val"),
    ],
)
def test_a_wrong_offset_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        regressor(loss="poisson").fit(X, np.exp(Y), **arguments)


FRAME = pd.DataFrame(X).rename(columns=str).assign(exposure=OFFSET, when=pd.Timestamp(0))
FRAME = FRAME[["0", "exposure", "1", "2", "3", "4", "when"]]


def test_a_model_that_was_fitted_with_an_offset_asks_for_one(tmp_path):
    regressor(scoring="r2", n_iter_no_change=9).fit(X, Y, offset=OFFSET).save(tmp_path / "model")
    model = gt.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"fitted with an offset.*offset=0.*offset_column"):
        model.score(X, Y)
    with pytest.warns(UserWarning, match="fitted with an offset") as caught:
        rates = model.predict(X)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(model.predict(X, offset=0), rates)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("task", ["counts", "classes"])
def test_an_offset_column_gives_the_model_of_that_offset(task, tmp_path):
    model, y = regressor(loss="poisson"), np.exp(Y + OFFSET)
    if task == "classes":
        model, y = gt.GradientBoostingClassifier(5, random_state=0), Y + OFFSET > 0
    others, method = FRAME.drop(columns="exposure"), "predict" + "_proba" * (task == "classes")
    held = {"X_val": others[:50], "y_val": y[:50], "offset_val": OFFSET[:50]}
    given = clone(model).fit(others, y, offset=OFFSET, **held)
    model.set_params(offset_column="exposure").fit(FRAME, y, X_val=FRAME[:50], y_val=y[:50])
    model.save(tmp_path / "model")
    model = gt.load(tmp_path / "model")
    for column, argument in ((None, OFFSET), (0, 0)):
        found = getattr(model, method)(FRAME.iloc[:, ::-1], offset=column)
        np.testing.assert_array_equal(found, getattr(given, method)(others, offset=argument))
    np.testing.assert_array_equal(model.validation_history_, given.validation_history_)
    assert model.feature_importances_[1] == 0

    values = gt.shap_explainer(model)(FRAME)
    raw = model.decision_function(FRAME) if task == "classes" else np.log(model.predict(FRAME))
    np.testing.assert_allclose(values.base_values + values.values.sum(axis=1), raw, atol=1e-12)
    np.testing.assert_array_equal(values.values[:, 1], OFFSET)
    assert_same(in_onnx, model, FRAME)
    with pytest.raises(ValueError, match=r"offset_column.*to_onnx"):
        gt.to_treelite(model)


def test_an_offset_column_follows_its_rows_through_cross_validation():
    table, model = np.c_[X, 3 * OFFSET], regressor(40, offset_column=-1)
    assert cross_val_score(model, table, Y + 3 * OFFSET, cv=3, scoring="r2").min() > 0.9


@pytest.mark.parametrize(
    ("column", "table", "arguments", "message"),
    [
        ("years", FRAME, {}, "names 'years', but X has no such column"),
        ("exposure", X, {}, "no column names, so give its position"),
        (5, X, {}, "X has 5 columns"),
        ("when", FRAME, {}, "'when' is the offset_column, so it must hold floats"),
        ("exposure", FRAME.assign(exposure=np.r_[0, np.nan, OFFSET[2:]]), {}, "'exposure'.*row 1"),
        ("exposure", FRAME, {"offset": OFFSET}, "Give only one"),
        ("exposure", FRAME[["exposure"]], {}, "no column to learn from"),
    ],
)
def test_a_wrong_offset_column_is_explained(column, table, arguments, message):
    with pytest.raises(ValueError, match=message):
        regressor(offset_column=column).fit(table, Y, **arguments)
