"""How many rounds a booster keeps: by a scorer, a callback, `truncated` or "auto"."""

import math
from unittest import mock

import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.base import clone

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from tests.engines.choice import assert_same_trees, fit_on, using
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
    best = np.lexsort([model.validation_history_, -model.validation_score_])[0]
    assert 0 < model.n_estimators_ == best == len(scores) - 5


def test_a_score_that_is_flat_at_first_is_waited_for_while_the_loss_falls():
    table = np.random.default_rng(0).normal(size=(600, 1))
    model = gt.GradientBoostingClassifier(scoring="f1", n_iter_no_change=2, random_state=0)
    scores = model.fit(table, table[:, 0] > 1.6).validation_score_
    assert not scores[:3].any()
    assert scores[model.n_estimators_] > 0.8


@pytest.mark.parametrize("scoring", ["f1", "accuracy"])
def test_tied_scores_go_to_the_lower_loss(scoring):
    generator = np.random.default_rng(0)
    table = generator.normal(size=(3000, 2))
    y = generator.logistic(size=3000) < table[:, 0] - 4
    model = gt.GradientBoostingClassifier(max_depth=1, scoring=scoring, n_iter_no_change=5)
    model.set_params(random_state=0).fit(table, y)
    assert np.ptp(model.validation_score_) == 0
    assert 5 < model.n_estimators_ == model.validation_history_.argmin()


@pytest.mark.parametrize("class_weight", ["balanced", {"high": 0, "low": 1}])
@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 400)])
def test_a_scorer_sees_the_given_weights_and_not_those_of_the_classes(class_weight, weights):
    def accuracy(model, rows, y, **given):
        assert list(given) == ["sample_weight"] * (weights is not None)
        return metrics.accuracy_score(y, model.predict(rows), **given)

    model = gt.GradientBoostingClassifier(5, class_weight=class_weight, scoring=accuracy)
    model.fit(X, LABELS, X_val=X_NEW, y_val=NEW_LABELS, sample_weight_val=weights)
    assert model.validation_score_[-1] == pytest.approx(model.score(X_NEW, NEW_LABELS, weights))


def test_reports_show_the_score_that_stopped_the_fit(capsys):
    model = regressor(99, scoring="r2", n_iter_no_change=2, learning_rate=0.9, verbose=1)
    scores = model.fit(X, Y, **HELD).validation_score_
    assert f"validation r2 {scores[-1]:.4g}" in capsys.readouterr().err
    assert f"validation    r2 {scores.max():.4g}, the best of" in model.describe()
    ax = gt.plot_loss(model)
    assert ax.get_ylabel() == "r2"
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), scores)


@pytest.mark.parametrize("n_rounds", [8, "auto"])
def test_counts_whose_only_positive_row_is_set_aside_are_refused(n_rounds):
    model = regressor(n_rounds, loss="poisson", n_iter_no_change=2, validation_fraction=0.99)
    with pytest.raises(ValueError, match=r"set aside.* needs a positive target.* Pass X_val"):
        model.fit(X, np.arange(len(X)) == 0)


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


ACCURATE = {
    "learning_rate": 0.04,
    "subsample": 0.8,
    "max_features": 0.35,
    "min_samples_leaf": 10,
    "l2_regularization": 3,
}
QUICK = {"learning_rate": 0.3, "n_iter_no_change": 5}


def test_auto_finds_its_rounds_on_a_fifth_and_then_fits_on_all_the_rows():
    noisy, heard = Y + Y_NEW, []
    model = regressor("auto").fit(X, noisy, callbacks=[heard.append])
    search = regressor(5000, n_iter_no_change=60, validation_fraction=0.2, **ACCURATE).fit(X, noisy)
    assert len(heard) == search.n_estimators_ + 60 > 60
    assert_same_trees(
        model, regressor(math.ceil(search.n_estimators_ * 1.15), **ACCURATE).fit(X, noisy)
    )
    assert model.get_params() == regressor("auto").get_params()
    assert not hasattr(model, "validation_history_")


def test_auto_keeps_what_the_user_gave_even_if_it_is_the_plain_default():
    given = {"learning_rate": 0.1, "max_features": None, "subsample": 1.0}
    model = regressor("auto", n_iter_no_change=2, **given).fit(X, Y)
    assert_same_trees(model, regressor(model.n_estimators_, **ACCURATE | given).fit(X, Y))


def test_auto_stops_by_validation_rows_and_never_trains_on_them():
    model = regressor("auto", **QUICK).fit(X, Y, **HELD)
    assert_same_trees(model, regressor(999, **ACCURATE | QUICK).fit(X, Y, **HELD))
    assert model.validation_history_.argmin() == model.n_estimators_


def test_a_warm_start_from_a_file_goes_on_with_the_settings_of_auto(tmp_path):
    regressor("auto").fit(X, Y, callbacks=[lambda report: report.n_rounds == 4]).save(
        tmp_path / "m"
    )
    model = gt.load(tmp_path / "m")
    assert (model.n_estimators, model.n_estimators_, model.learning_rate_) == ("auto", 5, 0.04)
    model.set_params(n_estimators=9, warm_start=True).fit(X, Y)
    assert_same_trees(model, regressor(9, **ACCURATE).fit(X, Y))
    assert clone(model).fit(X, Y).learning_rate_ == 0.1


def test_a_warm_start_under_auto_adds_the_rounds_that_new_rows_need():
    model = regressor("auto", warm_start=True, **QUICK).fit(X, Y)
    before = model.truncated(model.n_estimators_)
    shifted = Y_NEW + 3 * (X_NEW[:, 2] > 0)
    assert model.fit(X_NEW, shifted).score(X_NEW, shifted) > 0.8
    assert gt.same_model(model.truncated(before.n_estimators_), before)


def test_auto_learns_from_a_tiny_table():
    line = np.arange(20.0)[:, None]
    assert regressor("auto", **QUICK).fit(line, line[:, 0]).score(line, line[:, 0]) > 0.9
    assert regressor("auto").fit([[1]], [7]).predict([[0]]) == 7
    singles = gt.GradientBoostingClassifier("auto", random_state=0).fit(line[:3], list("abc"))
    assert singles.predict(line[:3]).tolist() == list("abc")


def test_auto_keeps_a_class_of_one_row_and_does_not_chase_separable_classes():
    X, y = datasets.load_iris(return_X_y=True)
    rows = np.r_[:20, 50:70, 100]
    model = gt.GradientBoostingClassifier("auto", random_state=0).fit(X[rows], y[rows])
    assert model.predict_proba(X).shape == (150, 3)
    assert model.score(X[:100], y[:100]) > 0.95
    assert model.n_estimators_ < 1000


@pytest.mark.parametrize("other", ["cpu", "emulated"])
def test_every_engine_finds_the_same_rounds_by_a_scorer(other):
    model = regressor("auto", scoring="r2", max_depth=2, max_features=None, **QUICK)
    found, expected = (fit_on(engine, model, X[:150], Y[:150]) for engine in (other, "array"))
    assert gt.same_model(found, expected)
    assert found.n_estimators_ > 0
