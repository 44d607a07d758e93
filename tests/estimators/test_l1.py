"""`l1_regularization` has XGBoost's meaning, in the gain and in the step."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.export.runtimes import assert_same, in_onnx, in_treelite
from tests.problems import numbers

X, Y = numbers(200, 3)
LOSSES = ["squared_error", "poisson", "tweedie", "gamma", "absolute_error", "huber"]


def booster(l1, n_rounds=1, kind=gt.GradientBoostingRegressor, **more):
    shared = {"learning_rate": 1, "max_depth": 3, "min_samples_leaf": 5, "max_bins": None}
    return kind(n_rounds, l1_regularization=l1, random_state=0, **(shared | more))


def naive_steps(X, gradients, hessians, l1, l2, n_leaves, least_gain=0.0):
    """One best-first tree of depth 3, by XGBoost's formulas."""

    def step(rows):
        total = gradients[rows].sum()
        return -np.sign(total) * max(abs(total) - l1, 0) / (hessians[rows].sum() + l2)

    def worth(rows):
        return step(rows) ** 2 * (hessians[rows].sum() + l2)

    def leaf(rows, depth):
        cuts = (column <= value for column in X.T for value in column[rows] if depth < 3)
        pairs = [(rows & cut, rows & ~cut) for cut in cuts]
        splits = [(sum(map(worth, p)) - worth(rows), p) for p in pairs if min(map(sum, p)) >= 5]
        return *max(splits, key=lambda split: split[0], default=(0, ())), rows, depth

    leaves = [leaf(np.ones(len(X), bool), 0)]
    while len(leaves) < n_leaves and leaves[-1][0] > least_gain + 1e-9:
        _, sides, _, depth = leaves.pop()
        leaves = sorted(leaves + [leaf(side, depth + 1) for side in sides], key=lambda at: at[0])
    return sum(rows * step(rows) for _, _, rows, _ in leaves)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    l1=st.floats(0.01, 12),
    l2=st.sampled_from([0, 3]),
    n_leaves=st.sampled_from([8, 4]),
    least_gain=st.sampled_from([0, 1]),
)
def test_a_round_is_that_of_a_naive_search(seed, l1, l2, n_leaves, least_gain):
    X, y = numbers(80, 2, seed)
    limits = {"max_leaf_nodes": n_leaves, "min_impurity_decrease": least_gain / len(y)}
    model = booster(l1, l2_regularization=l2, **limits).fit(X, y)
    steps = naive_steps(X, y.mean() - y, np.ones(len(y)), l1, l2, n_leaves, least_gain)
    assert_allclose(model.predict(X), y.mean() + steps, atol=1e-9)


def test_a_classifiers_round_is_that_of_a_naive_search():
    y, weights = Y > 0, np.random.default_rng(0).uniform(0.5, 2, len(Y))
    weights /= np.sort(weights)[len(Y) // 2]  # The median is one row's weight.
    model = booster(1.5, kind=gt.GradientBoostingClassifier, l2_regularization=1)
    share = np.average(y, weights=weights)
    steps = naive_steps(X, (share - y) * weights, share * (1 - share) * weights, 1.5, 1, 8)
    found = model.fit(X, y, weights).decision_function(X)
    assert_allclose(found, np.log(share / (1 - share)) + steps, atol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_steps_shrink_to_nothing_as_it_grows(loss):
    side = X[:, :1] > 0  # One possible split, so that only its steps differ.
    models = (booster(l1, loss=loss).fit(side, np.exp(Y)) for l1 in (0, 5, 1e300))
    spreads = [np.ptp(model.predict(side)) for model in models]
    assert spreads[0] > spreads[1] > spreads[2] == 0


def test_a_refitted_leaf_shrinks_by_the_same_share_as_its_gradient():
    side, y = np.repeat([[0.0], [1.0]], 20, axis=0), np.repeat([-4.0, 4.0], 20)
    # Each row's slope is a half, faded to four fifths of that at the typical residual.
    model = booster(2, loss="absolute_error").fit(side, y)
    assert_allclose(model.predict(side), y * (1 - 2 / (20 * 0.4)))


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_the_units_of_weights_and_of_positive_targets_do_not_matter(loss):
    y, model = np.exp(Y), booster(3, 3, loss=loss)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X, 1000 * y, np.full(len(y), 0.01)).predict(X), 1000 * expected)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("loss", ["poisson", "huber"])
def test_every_engine_shrinks_alike(other, loss):
    model = booster(2, 3, loss=loss, max_bins=255, subsample=0.8, max_leaf_nodes=6)
    assert_same_trees(*(fit_on(engine, model, X, np.exp(Y)) for engine in (other, "array")))


def test_a_model_is_saved_exported_and_continued(tmp_path):
    labels, kind = np.digitize(Y, [-0.5, 0.5]), gt.GradientBoostingClassifier
    model, longer = (booster(2, n_rounds, kind).fit(X, labels) for n_rounds in (2, 4))
    for runtime in (in_onnx, in_treelite):
        assert_same(runtime, model, X)
    model.save(tmp_path / "model")
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        copy.set_params(n_estimators=4, warm_start=True)
        assert gt.same_model(copy.fit(X, labels), longer)
