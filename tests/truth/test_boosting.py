"""Boosting's estimates, held to the truth that generated the data, on rows that it never saw."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import gputrees as gt

N_NEW = 20_000
# Each is a set of parameters, and whether rows have weights, or a category column, or two fits.
WAYS = {
    "plain": {},
    "weights": {"weights": True},
    "subsample": {"subsample": 0.5},
    "categories": {"categories": True},
    "early stopping": {"n_iter_no_change": 10},
    "warm start": {"warm_start": True},
}
each_way = pytest.mark.parametrize("way", WAYS)


def rows(seed, n_rows, way="plain"):
    """A table, its signal with a deviation of about 1, and a generator for the noise."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 3))
    signal = 0.8 * X[:, 0] + 0.8 * (X[:, 1] > 0) * X[:, 2]
    if WAYS[way].get("categories"):
        shops = generator.integers(150, size=n_rows)
        X = pd.DataFrame(X).rename(columns=str).assign(shop=pd.Categorical(shops))
        signal = 0.8 * signal + 0.8 * np.sin(shops)
    return X, signal, generator


def fitted(kind, way, X, y, **options):
    options |= {name: value for name, value in WAYS[way].items() if name in kind().get_params()}
    weights = np.random.default_rng(9).gamma(4, size=len(y)) if "weights" in WAYS[way] else None
    model = kind(random_state=0, n_jobs=1, **options)
    if model.warm_start:
        model.set_params(n_estimators=30).fit(X, y).set_params(n_estimators=100)
    return model.fit(X, y, weights)


def amounts(loss, seed, n_rows, way="plain", rate=0.1, strength=0.6):
    """Counts, skewed sizes or their totals, with the true mean of each row."""
    X, signal, generator = rows(seed, n_rows, way)
    means = rate * np.exp(strength * signal)
    counts = generator.poisson(means)
    if loss == "gamma":
        return X, generator.gamma(0.5, 2 * means), means
    return X, counts if loss == "poisson" else generator.gamma(counts, 1.0), means


@each_way
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_predictions_under_a_log_link_add_up_to_the_targets(loss, way):
    X, y, means = amounts(loss, 0, 4000, way)
    X_new, _, new_means = amounts(loss, 1, N_NEW, way)
    total = fitted(gt.GradientBoostingRegressor, way, X, y, loss=loss).predict(X_new).sum()
    luck = y.sum() / means.sum()  # No model can know by how much its own rows were high or low.
    assert total / (luck * new_means.sum()) == pytest.approx(1, abs=0.1)


def test_rare_claims_with_no_signal_are_predicted_nearly_as_well_as_by_a_constant():
    (X, y, _), (X_new, y_new, _) = (
        amounts("tweedie", seed, N_NEW, rate=0.05, strength=0) for seed in (0, 1)
    )
    predicted = fitted(gt.GradientBoostingRegressor, "plain", X, y, loss="tweedie").predict(X_new)
    ours, constant = (
        metrics.mean_tweedie_deviance(y_new, each, power=1.5)
        for each in (predicted, np.full(N_NEW, y.mean()))
    )
    assert ours < 1.05 * constant
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.03)


def test_rare_counts_that_are_predictable_still_get_a_small_leaf():
    X, _, generator = rows(0, 10_000)
    is_risky = X[:, 0] > 2
    model = gt.GradientBoostingRegressor(loss="poisson", random_state=0)
    predicted = model.fit(X, generator.poisson(1.0 * is_risky)).predict([[2.5, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(predicted, [1, 0], atol=0.2)


@pytest.mark.parametrize("highest", [1e5, 1e9])
def test_low_rates_are_found_beside_very_high_ones(highest):
    rates, groups = np.array([1, 10, highest]), np.arange(3).repeat(1000)
    y = np.random.default_rng(0).poisson(rates[groups])
    model = gt.GradientBoostingRegressor(300, loss="poisson").fit(groups[:, None], y)
    np.testing.assert_allclose(model.predict([[0], [1], [2]]), rates, rtol=0.1)


@each_way
@pytest.mark.parametrize("alpha", [0.05, 0.9])
def test_a_quantile_has_its_share_of_new_targets_below_it(alpha, way):
    (X, y), (X_new, y_new) = (
        (X, signal + generator.normal(size=len(signal)) * np.exp(signal / 3))
        for X, signal, generator in (rows(0, 3000, way), rows(1, N_NEW, way))
    )
    model = fitted(gt.GradientBoostingRegressor, way, X, y, loss="quantile", alpha=alpha)
    assert np.mean(y_new <= model.predict(X_new)) == pytest.approx(alpha, abs=0.035)


@each_way
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_residuals_of_new_rows_are_centred_and_small(loss, way):
    (X, signal, generator), (X_new, truth, _) = rows(0, 2000, way), rows(1, N_NEW, way)
    y = signal + 0.5 * generator.normal(size=len(signal))
    errors = fitted(gt.GradientBoostingRegressor, way, X, y, loss=loss).predict(X_new) - truth
    assert abs(errors.mean()) < 0.06
    assert errors.std() < 0.45


@each_way
@pytest.mark.parametrize("shift", [0, -3.5])
def test_the_mean_probability_is_the_share_of_the_class(shift, way):
    (X, signal, generator), (X_new, truth, _) = rows(0, 4000, way), rows(1, N_NEW, way)
    y = generator.random(len(signal)) < expit(signal + shift)
    found = fitted(gt.GradientBoostingClassifier, way, X, y).predict_proba(X_new)[:, 1]
    luck = y.mean() / expit(signal + shift).mean()
    assert found.mean() / (luck * expit(truth + shift).mean()) == pytest.approx(1, abs=0.15)


def test_class_weights_multiply_the_odds():
    (X, signal, generator), (X_new, truth, _) = rows(0, 6000), rows(1, N_NEW)
    logits, new_logits = (each[:, None] * np.array([-1, 0, 1]) for each in (signal, truth))
    y = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    model = gt.GradientBoostingClassifier(50, max_depth=3, class_weight={0: 1, 1: 3, 2: 1})
    found = model.fit(X, y).predict_proba(X_new).mean(axis=0)
    expected = softmax(new_logits + np.log([1, 3, 1]), axis=1).mean(axis=0)
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("way", ["plain", "weights", "categories", "warm start"])
def test_the_validation_loss_is_that_of_new_rows(way):
    (X, y), (X_new, y_new) = (
        (X, generator.random(len(signal)) < expit(2 * signal))
        for X, signal, generator in (rows(0, 6000, way), rows(1, N_NEW, way))
    )
    options = {"n_iter_no_change": 10, "validation_fraction": 0.5}
    model = fitted(gt.GradientBoostingClassifier, way, X, y, **options)
    true_loss = metrics.log_loss(y_new, model.predict_proba(X_new))
    assert model.validation_history_[model.n_estimators_] == pytest.approx(true_loss, abs=0.03)


@pytest.mark.parametrize("factor", [1 / 2000, 1e6])
def test_multiplying_a_loss_function_by_a_constant_changes_only_rounding(factor):
    X, y, _ = rows(0, 2000)
    limits = {"l1_regularization": 1, "min_child_weight": 30, "min_impurity_decrease": 1e-4}
    found, expected = (
        gt.GradientBoostingRegressor(20, loss=loss, **limits).fit(X, y).predict(X)
        for loss in (lambda y, raw: ((raw - y) * factor, factor), "squared_error")
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_only_a_depth_that_the_user_set_caps_the_leaves():
    X, y, _ = rows(0, 6000)

    def n_leaves(**limits):
        model = gt.GradientBoostingRegressor(
            1, l2_regularization=0, min_samples_leaf=5, **limits
        ).fit(X, y)
        return model.estimators_[0, 0].get_n_leaves()

    assert [n_leaves(max_leaf_nodes=most) for most in (64, 127, 255)] == [64, 127, 255]
    assert n_leaves(max_leaf_nodes=255, max_depth=6) == n_leaves() <= 64
