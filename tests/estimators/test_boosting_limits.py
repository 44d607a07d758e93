"""The settings that restrain a boosted tree."""

import numpy as np
import pytest
from sklearn import ensemble

import gputrees as gt
from gputrees.core.trees import Nodes
from gputrees.model.tree_view import TreeView
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.problems import classes_of, frame_of, numbers

X, Y = numbers(400)
PLAIN = {"l2_regularization": 0, "min_samples_leaf": 1, "max_bins": None, "random_state": 0}


def views(model):
    return [TreeView(model._fit, tree) for tree in range(model.trees_.n_trees)]


@pytest.mark.parametrize(
    "limit",
    [
        {"min_samples_split": 0.3},
        {"min_weight_fraction_leaf": 0.1},
        {"min_impurity_decrease": 0.03},
    ],
    ids=str,
)
def test_limits_mean_what_they_do_in_scikit_learn(limit):
    single, weights = X.astype(np.float32), np.linspace(0.5, 3, 400)
    options = {"n_estimators": 4, "max_depth": 4}
    ours = gt.GradientBoostingRegressor(**options, **limit, **PLAIN).fit(single, Y, weights)
    theirs = ensemble.GradientBoostingRegressor(**options, **limit).fit(single, Y, weights)
    np.testing.assert_allclose(ours.predict(single), theirs.predict(single), atol=1e-9)
    free = gt.GradientBoostingRegressor(**options, **PLAIN).fit(single, Y, weights)
    assert len(ours.trees_.nodes) < len(free.trees_.nodes)


def test_the_least_gain_is_newtons_with_its_l2(engine):
    side, y = np.arange(40)[:, None] % 2, np.arange(40) % 2 * 2.0
    gain = 2 * 20**2 / (20 + 7) / 40
    for limit, n_nodes in ((gain, 3), (gain * 1.0001, 1)):
        model = gt.GradientBoostingRegressor(1, l2_regularization=7, min_impurity_decrease=limit)
        assert len(model.fit(side, y).trees_.nodes) == n_nodes


def test_no_leaf_has_less_hessian_than_min_child_weight():
    y = classes_of(Y, 2)
    free, held = (
        gt.GradientBoostingClassifier(10, min_samples_leaf=1, min_child_weight=least).fit(X, y)
        for least in (0, 6)
    )
    lightest = [min(view.weighted_n_node_samples.min() for view in views(m)) for m in (free, held)]
    assert lightest[0] < 1
    assert 6 - 1e-6 <= lightest[1] < 6.5


def test_min_child_weight_ignores_the_units_of_the_targets_and_weights():
    model = gt.GradientBoostingRegressor(5, loss="poisson", min_child_weight=60, random_state=0)
    expected = model.fit(X, np.exp(Y)).apply(X)
    np.testing.assert_array_equal(model.fit(X, np.exp(Y) * 1e-6, 1e9).apply(X), expected)


@pytest.mark.parametrize("name", ["min_child_weight", "min_impurity_decrease"])
def test_a_limit_that_nothing_meets_leaves_single_leaves(engine, name):
    model = gt.GradientBoostingRegressor(2, **{name: 1e308}).fit(X, Y * 1e-100)
    assert len(model.trees_.nodes) == 2


def test_each_round_draws_its_own_few_columns(engine):
    model = gt.GradientBoostingRegressor(40, max_features_per_tree=0.4, random_state=0).fit(X, Y)
    trees = (Nodes(model.trees_.between(at, at + 1).nodes) for at in range(40))
    used = {frozenset(nodes.features[nodes.is_split].tolist()) for nodes in trees}
    assert max(map(len, used)) == model.max_features_ == 2
    assert len(used) >= 8


def test_a_node_draws_from_the_columns_of_its_tree():
    model = gt.GradientBoostingRegressor(1, max_features_per_tree=4, max_features=0.5)
    assert model.fit(X, Y).max_features_ == 2


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("max_features", [None, 2])
def test_every_engine_keeps_the_limits_alike(other, max_bins, max_features):
    kinds = ["float32", "levels", "few", "float64", "rare"]
    frame, signal = frame_of(np.random.default_rng(0), 200, kinds, missing=0.1)
    model = gt.GradientBoostingClassifier(
        3,
        max_depth=4,
        min_samples_leaf=1,
        min_samples_split=30,
        min_weight_fraction_leaf=0.04,
        min_child_weight=1.5,
        min_impurity_decrease=0.005,
        max_features_per_tree=3,
        max_features=max_features,
        subsample=0.9,
        max_bins=max_bins,
        random_state=0,
    )
    expected = fit_on("array", model, frame, classes_of(signal, 3))
    assert_same_trees(fit_on(other, model, frame, classes_of(signal, 3)), expected)
    assert len(expected.trees_.nodes) > 30


@pytest.mark.parametrize(
    ("n_classes", "shape"), [(0, (400, 3)), (2, (400, 3, 1)), (4, (400, 3, 4))]
)
def test_apply_gives_the_leaves_that_add_up_to_the_raw_prediction(n_classes, shape):
    kind = gt.GradientBoostingClassifier if n_classes else gt.GradientBoostingRegressor
    model = kind(3).fit(X, classes_of(Y, n_classes) if n_classes else Y)
    leaves = model.apply(X)
    assert leaves.shape == shape
    steps = [
        view.value[at, 0, 0]
        for view, at in zip(views(model), leaves.reshape(400, -1).T, strict=True)
    ]
    total = np.reshape(steps, (3, -1, 400)).sum(axis=0).T + model._fit.baseline
    raw = model.decision_function(X) if n_classes else model.predict(X)
    np.testing.assert_allclose(total, raw.reshape(400, -1))
    assert model.truncated(0).apply(X).shape == (400, 0, *shape[2:])
