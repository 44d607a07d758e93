import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import gputrees as gt
from tests.engines.choice import assert_same_trees
from tests.problems import classes_of, numbers

X, Y = numbers(400)
X_NEW, Y_NEW = numbers(400, seed=1)
PLAIN = {"l2_regularization": 0, "min_samples_leaf": 1, "random_state": 0}


def test_each_plain_round_adds_the_tree_of_the_residuals(engine):
    model = gt.GradientBoostingRegressor(3, learning_rate=0.5, max_depth=3, max_bins=None, **PLAIN)
    expected = np.full(400, Y.mean())
    for found in model.fit(X, Y).staged_predict(X):
        expected += 0.5 * gt.DecisionTreeRegressor(max_depth=3).fit(X, Y - expected).predict(X)
        np.testing.assert_allclose(found, expected, atol=1e-11)
    np.testing.assert_array_equal(found, model.predict(X))


@pytest.mark.parametrize("options", [{}, {"learning_rate": 1, "max_depth": 9}, {"max_bins": 3}])
def test_the_loss_starts_at_the_variance_and_never_rises(options):
    model = gt.GradientBoostingRegressor(300, **PLAIN, **options).fit(X, Y)
    history = model.loss_history_
    assert len(history) == 301
    assert history[0] == pytest.approx(Y.var(), rel=1e-12)
    assert (np.diff(history) <= 0).all()
    assert history[-1] == pytest.approx(((model.predict(X) - Y) ** 2).mean(), rel=1e-9, abs=1e-25)


def test_zero_rounds_predict_the_mean_and_depth_zero_changes_nothing(engine):
    none = gt.GradientBoostingRegressor(0).fit(X, Y)
    flat = gt.GradientBoostingRegressor(3, max_depth=0, subsample=0.5).fit(X, Y)
    assert none.predict(X[:2]) == pytest.approx(Y.mean())
    np.testing.assert_array_equal(flat.predict(X), none.predict(X))
    assert flat.loss_history_.tolist() == 4 * none.loss_history_.tolist()
    assert not none.feature_importances_.any() and not flat.feature_importances_.any()


COUNTS = np.random.default_rng(0).poisson(np.exp(np.clip(Y, -2, 2)))
LOSSES = {
    "squared_error": (Y, metrics.mean_squared_error),
    "absolute_error": (Y, metrics.mean_absolute_error),
    "quantile": (Y, lambda *a, **k: metrics.mean_pinball_loss(*a, alpha=0.9, **k)),
    "poisson": (COUNTS, lambda *a, **k: metrics.mean_poisson_deviance(*a, **k) / 2),
    "two classes": (classes_of(Y, 2), metrics.log_loss),
    "five classes": (classes_of(Y, 5), metrics.log_loss),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", [{}, {"subsample": 0.5, "max_features": 2}, {"max_bins": None}])
def test_the_history_is_the_loss_of_the_predictions(loss, options):
    (y, metric), weights = LOSSES[loss], np.linspace(0.5, 3, 400)
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    if "classes" in loss:
        model = gt.GradientBoostingClassifier(20, **options).fit(holed, y, weights)
        stages = model.staged_predict_proba(holed)
    else:
        model = gt.GradientBoostingRegressor(20, loss=loss, min_child_weight=0, **options)
        model.fit(holed, y, weights)
        stages = model.staged_predict(holed)
    expected = [metric(y, stage, sample_weight=weights) for stage in stages]
    np.testing.assert_allclose(model.loss_history_[1:], expected, rtol=1e-9)
    assert model.loss_history_[-1] < 0.8 * model.loss_history_[0]


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_newton_steps_match_scikit_learns(n_classes):
    coarse, options = (
        np.round(X * 2),
        {"max_depth": 2, "min_samples_leaf": 15, "l2_regularization": 2.0},
    )
    y, method = (classes_of(Y, n_classes), "predict_proba") if n_classes else (Y, "predict")
    ours = (gt.GradientBoostingClassifier if n_classes else gt.GradientBoostingRegressor)(
        5, **options
    )
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    found, wanted = (
        getattr(m.fit(coarse, y), method)(coarse) for m in (ours, kind(max_iter=5, **options))
    )
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_leaves_are_refitted_to_the_quantile():
    group = (np.arange(400) % 2)[:, None]
    y = Y + 10 * group[:, 0]
    model = gt.GradientBoostingRegressor(1, loss="absolute_error", learning_rate=1).fit(group, y)
    assert model.predict([[0], [1]]) == pytest.approx([np.median(y[::2]), np.median(y[1::2])])
    model.set_params(loss="quantile", alpha=0.8, n_estimators=0).fit(group, y)
    assert (y <= model.predict(group)).mean() == 0.8


def test_early_stopping_keeps_the_best_round():
    model = gt.GradientBoostingRegressor(500, learning_rate=0.5, n_iter_no_change=7, random_state=0)
    history = model.fit(X, Y, X_val=X_NEW, y_val=Y_NEW).validation_history_
    assert (
        history.argmin() == model.n_estimators_ == len(history) - 8 == len(model.loss_history_) - 1
    )
    assert history.min() == pytest.approx(((model.predict(X_NEW) - Y_NEW) ** 2).mean())
    assert_same_trees(
        model,
        gt.GradientBoostingRegressor(model.n_estimators_, learning_rate=0.5, random_state=0).fit(
            X, Y
        ),
    )


def test_a_validation_fraction_is_set_aside_from_every_class():
    y = np.r_[classes_of(Y[:-1], 2), 2]
    model = gt.GradientBoostingClassifier(300, n_iter_no_change=3, validation_fraction=0.25).fit(
        X, y
    )
    assert 0 < model.n_estimators_ < 300
    assert model.trees_.between(0, 1).leaf_rows.sum() == 300
    assert not hasattr(gt.GradientBoostingClassifier(2).fit(X, y), "validation_history_")


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("y", [X[:, 0] > 0, np.arange(400) < 1, classes_of(X[:, 0], 3)])
def test_2000_rounds_on_separable_or_rare_classes_stay_finite(y, l2):
    model = gt.GradientBoostingClassifier(2000, learning_rate=1, max_depth=3, l2_regularization=l2)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        model.fit(X, y)
        for found in (
            model.decision_function(X_NEW),
            model.loss_history_,
            model.feature_importances_,
        ):
            assert np.isfinite(found).all()
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    "options", [{"subsample": 0.7}, {"n_iter_no_change": 4, "learning_rate": 0.3}]
)
def test_a_warm_start_equals_one_longer_fit(options):
    y = classes_of(Y, 3)
    model = gt.GradientBoostingClassifier(4, warm_start=True, random_state=0, **options).fit(X, y)
    longer = gt.GradientBoostingClassifier(30, random_state=0, **options).fit(X, y)
    assert_same_trees(model.set_params(n_estimators=30).fit(X, y), longer)
    np.testing.assert_array_equal(model.loss_history_, longer.loss_history_)
    np.testing.assert_array_equal(*(getattr(m, "validation_history_", 0) for m in (model, longer)))


def test_importances_are_those_of_the_trees_fitted_to_the_residuals():
    model = gt.GradientBoostingRegressor(1, max_depth=3, max_bins=None, **PLAIN).fit(X, Y)
    tree = gt.DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.impurity_decrease_, tree.impurity_decrease_)


def test_tiny_weights_do_not_drown_in_the_regularisation():
    plain = gt.GradientBoostingRegressor(5, random_state=0).fit(X, Y)
    assert_same_trees(
        gt.GradientBoostingRegressor(5, random_state=0).fit(X, Y, np.full(400, 1e-12)), plain
    )


def test_a_warm_start_at_another_rate_on_other_rows_keeps_earlier_importances():
    model = gt.GradientBoostingRegressor(5, warm_start=True).fit(X, Y)
    before = model.impurity_decrease_
    model.set_params(learning_rate=0.001).fit(X[:100], Y[:100])
    np.testing.assert_allclose(model.impurity_decrease_, before)


def test_a_warm_start_keeps_its_quantile():
    model = gt.GradientBoostingRegressor(2, loss="quantile", warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=r"alpha=0\.9"):
        model.set_params(n_estimators=4, alpha=0.1).fit(X, Y)


def test_a_float32_tolerance_does_not_narrow_the_loss():
    plain, narrow = (
        gt.GradientBoostingRegressor(20, n_iter_no_change=2, tol=tol, random_state=0)
        for tol in (0.0, np.float32(0))
    )
    assert gt.same_model(plain.fit(X, Y * 1e30), narrow.fit(X, Y * 1e30))


def test_an_error_in_the_validation_data_says_so():
    with pytest.raises(ValueError, match="In the validation data: y holds NaN in row 1"):
        gt.GradientBoostingRegressor(2).fit(X, Y, X_val=X[:2], y_val=[0, np.nan])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_last_stage_is_the_model_and_probabilities_follow_from_the_scores(n_classes):
    model = gt.GradientBoostingClassifier(5).fit(X, classes_of(Y, n_classes))
    for method in ("decision_function", "predict_proba", "predict"):
        stages = list(getattr(model, f"staged_{method}")(X_NEW))
        assert len(stages) == 5
        np.testing.assert_array_equal(stages[-1], getattr(model, method)(X_NEW))
    scores, logs = model.decision_function(X_NEW), model.predict_log_proba(X_NEW)
    expected = scores[:, None] if n_classes == 2 else scores[:, 1:] - scores[:, :1]
    np.testing.assert_allclose(logs[:, 1:] - logs[:, :1], expected, atol=1e-12)
