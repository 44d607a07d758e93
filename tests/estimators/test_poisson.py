"""`criterion="poisson"` has scikit-learn's meaning in trees and forests."""

import pickle

import numpy as np
import pytest
import sklearn.tree
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import kl_div

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.export.runtimes import assert_same, in_onnx, in_sklearn, in_treelite
from tests.problems import frame_of, numbers, weights_of


def counts(n_outputs=1, seed=0):
    """A float32 matrix, counts of which many are 0, and weights."""
    (X, signal), rng = numbers(seed=seed), np.random.default_rng(seed)
    y = rng.poisson(np.exp(np.clip(signal, -2, 2))[:, None] * np.arange(1, n_outputs + 1))
    return X.astype(np.float32), np.squeeze(1.0 * y), rng.uniform(0.5, 2, len(y))


def both(**shared):
    shared |= {"criterion": "poisson", "min_samples_leaf": 8, "random_state": 0}
    return [library.DecisionTreeRegressor(**shared) for library in (gt, sklearn.tree)]


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "limit",
    [{"max_depth": 4}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.02}, {"min_impurity_decrease": 0.02}],
    ids=lambda limit: next(iter(limit)),
)
def test_a_tree_is_scikit_learns_with_its_impurities_and_importances(limit, n_outputs):
    X, y, weights = counts(n_outputs)
    ours, theirs = (tree.fit(X, y, weights) for tree in both(**limit))
    assert 3 < ours.get_n_leaves() == theirs.get_n_leaves() < 20
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(np.sort(ours.tree_.impurity), np.sort(theirs.tree_.impurity))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)


def test_the_pruning_path_is_scikit_learns():
    ours, theirs = (tree.cost_complexity_pruning_path(*counts()) for tree in both(max_depth=4))
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas)
    assert_allclose(ours.impurities, theirs.impurities)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    splitter=st.sampled_from(["best", "random"]),
    max_bins=st.sampled_from([None, 16]),
    weighting=st.sampled_from([None, "counts", "real"]),
    unit=st.sampled_from([1.0, 1e-30, 1e30]),
)
def test_every_node_has_a_positive_mean_and_the_deviance_of_its_rows(
    seed, splitter, max_bins, weighting, unit
):
    rng = np.random.default_rng(seed)
    X, signal = frame_of(rng, 100, ["float64", "few", "rare"], 0.2)
    y, weights = rng.poisson(np.exp(signal - 1)) * unit, weights_of(rng, 100, weighting)
    tree = gt.DecisionTreeRegressor(
        criterion="poisson", splitter=splitter, max_bins=max_bins, random_state=0
    ).fit(X, y, weights)
    shares = tree.decision_path(X).toarray().T * (1.0 if weights is None else weights)
    shares /= shares.sum(axis=1, keepdims=True)
    means = shares @ y
    assert means.min() > 0
    assert_allclose(tree.tree_.value.ravel(), means, rtol=1e-6)
    deviances = (shares * kl_div(y, means[:, None])).sum(axis=1)
    assert_allclose(tree.tree_.impurity, deviances, rtol=1e-6, atol=1e-9 * unit)


def test_a_tiny_target_still_counts_as_positive():
    X, y = np.arange(3.0)[:, None], [1e-30, 1e30, 1e30]
    assert_allclose(gt.DecisionTreeRegressor(criterion="poisson").fit(X, y).predict(X), y)


def test_a_bag_of_only_zeros_is_one_leaf_with_no_impurity():
    forest = gt.RandomForestRegressor(20, criterion="poisson", random_state=0)
    roots = [tree.tree_ for tree in forest.fit(np.eye(4), [0, 0, 0, 3])]
    assert {root.node_count for root in roots} == {1}
    assert 0 < sum(root.value.item() == root.impurity.item() == 0 for root in roots) < 20


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(
    ("kind", "n_outputs"), [(gt.RandomForestRegressor, 1), (gt.ExtraTreesRegressor, 2)]
)
def test_every_engine_grows_the_same_forest(other, kind, n_outputs):
    forest = kind(2, criterion="poisson", max_depth=5, ccp_alpha=0.01, random_state=0)
    assert_same_trees(*(fit_on(engine, forest, *counts(n_outputs)) for engine in (other, "array")))


def test_a_forest_is_saved_and_exported(tmp_path):
    X, y, _ = counts()
    forest = gt.RandomForestRegressor(3, criterion="poisson", random_state=0).fit(X, y)
    for runtime in (in_onnx, in_sklearn, in_treelite):
        assert_same(runtime, forest, X)
    exported = gt.to_sklearn(forest)
    assert exported.criterion == exported[0].criterion == "poisson"
    assert_allclose(exported[0].feature_importances_, forest[0].feature_importances_)
    forest.save(tmp_path / "model")
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        assert gt.same_model(copy, forest)
        assert_allclose(copy[0].tree_.impurity, forest[0].tree_.impurity, rtol=0)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1, -2, 3], None, "holds -2.0 in row 1"),
        ([0, 0, 0], None, "all zeros"),
        ([0, 0, 1], [1, 1, 0], "all zeros"),
    ],
)
def test_targets_that_are_no_counts_are_refused(y, weights, message):
    with pytest.raises(ValueError, match=message):
        gt.ExtraTreesRegressor(criterion="poisson").fit(np.eye(3), y, weights)
