"""How many rounds a booster keeps: by a scorer, a callback, `truncated` or "auto"."""

from unittest import mock

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from tests.engines.choice import assert_same_trees, using
from tests.problems import classes_of, numbers

X, Y = numbers(400)
X_NEW, Y_NEW = numbers(400, seed=1)
LABELS, NEW_LABELS = (np.where(y > 0.5, "high", "low") for y in (Y, Y_NEW))
HELD = {"X_val": X_NEW, "y_val": Y_NEW}


def regressor(n_rounds=8, **options):
    return gt.GradientBoostingRegressor(n_rounds, random_state=0, **options)


@pytest.mark.parametrize(
    "scoring",
    ["roc_auc", "neg_brier_score", metrics.make_scorer(metrics.f1_score, pos_label="high")],
)
def test_a_scorer_picks_the_round_that_it_would_pick_afterwards(scoring):
    y, y_new = (Y > 0.5, Y_NEW > 0.5) if scoring == "neg_brier_score" else (LABELS, NEW_LABELS)
    weights, options = np.linspace(1, 3, 400), {"learning_rate": 0.6, "random_state": 0}
    model = gt.GradientBoostingClassifier(99, scoring=scoring, n_iter_no_change=4, **options)
    scores = model.fit(X, y, X_val=X_NEW, y_val=y_new, sample_weight_val=weights).validation_score_
    longer = gt.GradientBoostingClassifier(len(scores) - 1, **options).fit(X, y)
    expected = [
        metrics.get_scorer(scoring)(longer.truncated(n), X_NEW, y_new, sample_weight=weights)
        for n in range(len(scores))
    ]
    np.testing.assert_allclose(scores, expected)
    assert 0 < model.n_estimators_ == scores.argmax() == len(scores) - 5


def test_scoring_walks_each_tree_once():
    engine = ArrayEngine()
    with using(engine), mock.patch.object(engine, "add_leaves", wraps=engine.add_leaves) as walks:
        regressor(scoring=lambda model, X, y: model.score(X, y)).fit(X, Y, **HELD)
    assert sum(call.args[0].n_trees for call in walks.call_args_list) == 8


def test_a_scorer_gets_the_numbers_of_the_rows_that_are_set_aside():
    def scoring(model, rows, y):
        np.testing.assert_array_equal(Y[rows], y)
        return -np.abs(model.predict(rows) - y).mean()

    assert regressor(scoring=scoring, n_iter_no_change=3).fit(X, Y).n_estimators_ == 8


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("auc", "the name of a scorer"),
        (lambda *_: np.nan, "NaN in every round"),
        (lambda *_: {"r2": 1}, "must return one number"),
        (lambda model, _, y: model.score(X_NEW, y), "only the X that the scorer was given"),
    ],
)
def test_a_wrong_scorer_is_explained(scoring, message):
    with pytest.raises(ValueError, match=message):
        regressor(scoring=scoring, n_iter_no_change=2).fit(X, Y, **HELD)


def test_scores_survive_a_file_and_go_on_in_a_warm_start(tmp_path):
    options = {"scoring": "neg_mean_absolute_error", "n_iter_no_change": 3, "learning_rate": 0.5}
    regressor(3, **options).fit(X, Y, **HELD).save(tmp_path / "model")
    model = gt.load(tmp_path / "model").set_params(warm_start=True, n_estimators=99)
    longer = regressor(99, **options).fit(X, Y, **HELD)
    assert_same_trees(model.fit(X, Y, **HELD), longer)
    np.testing.assert_array_equal(model.validation_score_, longer.validation_score_)


def test_callbacks_hear_of_each_round_and_one_can_stop_the_fit():
    heard = []
    callbacks = [lambda report: report.n_rounds == 5, heard.append]
    model = regressor(scoring="r2").fit(X, Y, **HELD, callbacks=callbacks)
    assert_same_trees(model, regressor(5).fit(X, Y))
    histories = model.loss_history_, model.validation_history_, model.validation_score_
    assert heard == list(zip(range(6), *histories, strict=True))[1:]
    model.set_params(warm_start=True).fit(X, Y, callbacks=[heard.append])
    assert [report.n_rounds for report in heard] == list(range(1, 9))
    assert np.isnan(heard[-1].validation_loss)


def test_an_error_in_a_callback_leaves_the_estimator_as_it_was():
    model = regressor(2).fit(X, Y)
    with pytest.raises(ZeroDivisionError):
        model.set_params(n_estimators=5).fit(X, Y, callbacks=[lambda _: 1 / 0])
    assert model.n_estimators_ == 2
    with pytest.raises(TypeError, match="a list of functions"):
        model.fit(X, Y, callbacks=print)


@pytest.mark.parametrize("n_rounds", [0, 3, 6])
def test_a_truncated_model_is_the_shorter_fit(n_rounds, tmp_path):
    y, held = classes_of(Y, 3), {"X_val": X_NEW, "y_val": classes_of(Y_NEW, 3)}
    model = gt.GradientBoostingClassifier(6, subsample=0.7, random_state=0).fit(X, y, **held)
    model.truncated(n_rounds).save(tmp_path / "model")
    short = gt.load(tmp_path / "model")
    expected = clone(short).fit(X, y, **held)
    assert_same_trees(short, expected)
    np.testing.assert_array_equal(short.validation_history_, expected.validation_history_)
    np.testing.assert_array_equal(short.feature_importances_, expected.feature_importances_)
    assert_same_trees(short.set_params(warm_start=True, n_estimators=6).fit(X, y), model)


@pytest.mark.parametrize("n_rounds", [-1, 3, 1.0])
def test_only_rounds_that_exist_can_be_kept(n_rounds):
    with pytest.raises(ValueError, match="from 0 to the model's 2"):
        regressor(2).fit(X, Y).truncated(n_rounds)
