from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.datasets import load_digits
from sklearn.metrics import mean_absolute_error

import gputrees as gt
from tests.engines.choice import assert_same_trees
from tests.problems import classes_of, numbers

X, SIGNAL = numbers(600)
Y = classes_of(SIGNAL, 3)


def test_a_bag_is_n_draws_and_leaves_out_about_a_third():
    forest = gt.RandomForestClassifier(40, max_depth=1, random_state=0).fit(X, Y)
    bags = forest.estimators_samples_
    assert {len(bag) for bag in bags} == {600}
    assert np.mean([1 - len(set(bag)) / 600 for bag in bags]) == pytest.approx(1 / np.e, abs=0.01)
    assert len(set(np.concatenate(bags))) == 600


def test_each_tree_is_fitted_to_its_own_samples_which_share_out_the_weight(engine):
    weights = np.arange(600) % 3 * 0.5
    forest = gt.RandomForestClassifier(3, max_depth=1, max_samples=0.5).fit(X, Y, weights)
    for tree, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(bag) == 200 and weights[bag].all()
        assert tree.tree_.n_node_samples[0] == len(set(bag))
        # Rows of weight 1 are drawn twice as often as those of 0.5, so all draws weigh the mean.
        assert weights[bag].mean() == pytest.approx(5 / 6, abs=0.005)
        totals = np.bincount(Y[bag]) * 0.75
        np.testing.assert_allclose(tree.tree_.value[0, 0], totals / totals.sum())
        assert tree.tree_.weighted_n_node_samples[0] == pytest.approx(totals.sum())


def test_one_heavy_row_does_not_take_over_the_bags():
    forest = gt.RandomForestClassifier(20, random_state=0).fit(X, Y, np.r_[1e6, np.ones(599)])
    assert forest.score(X, Y) > 0.98


def test_a_forest_averages_its_trees_or_counts_their_votes():
    forest = gt.RandomForestClassifier(8, max_depth=3, random_state=0).fit(
        X, np.array(list("abc"))[Y]
    )
    trees = forest.estimators_
    np.testing.assert_array_equal(
        forest.predict_proba(X), sum(t.predict_proba(X) for t in trees) / 8
    )
    np.testing.assert_allclose(
        forest.impurity_decrease_, np.mean([tree.impurity_decrease_ for tree in trees], axis=0)
    )
    np.testing.assert_array_equal(forest.apply(X), np.stack([t.apply(X) for t in trees], axis=1))
    votes = sum(tree.predict(X)[:, None] == forest.classes_ for tree in trees)
    forest.set_params(voting="hard")
    np.testing.assert_array_equal(forest.predict_proba(X), votes / 8)
    np.testing.assert_array_equal(forest.predict(X), forest.classes_[votes.argmax(axis=1)])


def test_out_of_bag_predictions_come_from_the_trees_that_left_a_row_out():
    forest = gt.RandomForestRegressor(30, oob_score=mean_absolute_error, random_state=0)
    forest.fit(X, SIGNAL)
    is_out = np.array([~np.isin(np.arange(600), bag) for bag in forest.estimators_samples_])
    predictions = np.array([tree.predict(X) for tree in forest.estimators_])
    expected = (predictions * is_out).sum(axis=0) / is_out.sum(axis=0)
    np.testing.assert_allclose(forest.oob_prediction_, expected)
    assert forest.oob_score_ == pytest.approx(mean_absolute_error(SIGNAL, expected))


def test_features_are_drawn_evenly_and_afresh_at_each_node():
    forest = gt.RandomForestRegressor(500, max_features=1, max_depth=2, random_state=0)
    features = np.array([tree.tree_.feature[:3] for tree in forest.fit(X, SIGNAL).estimators_])
    features = features[(features >= 0).all(axis=1)]
    for node in range(3):
        assert np.bincount(features[:, node]) / len(features) == pytest.approx(5 * [0.2], abs=0.07)
    assert (features[:, 0] == features[:, 1]).mean() == pytest.approx(0.2, abs=0.07)


def test_constant_columns_take_no_place_among_max_features(engine):
    padded = np.c_[np.ones((600, 20)), X[:, :2]]
    forest = gt.RandomForestRegressor(6, max_features=2, max_depth=1, bootstrap=False)
    assert {tree.tree_.feature[0] for tree in forest.fit(padded, SIGNAL).estimators_} == {20}
    assert len(forest.fit(padded[:, :20], SIGNAL).trees_.nodes) == 6


def test_extra_trees_draw_thresholds_evenly_over_the_range():
    forest = gt.ExtraTreesClassifier(400, max_depth=1, random_state=0).fit(
        [[10], [11], [20]], [0, 0, 1]
    )
    thresholds = np.sort([tree.tree_.threshold[0] for tree in forest.estimators_])
    np.testing.assert_allclose(thresholds, np.linspace(10, 20, 400), atol=0.8)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 1, 1: 9}])
def test_class_weights_even_out_the_classes(class_weight):
    y = np.arange(600) % 10 == 0
    forest = gt.RandomForestClassifier(60, max_depth=0, class_weight=class_weight, random_state=0)
    tolerance = 1e-9 if class_weight == "balanced_subsample" else 0.02
    assert forest.fit(X, y).predict_proba(X[:1])[0] == pytest.approx([0.5, 0.5], abs=tolerance)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesClassifier"])
def test_digits_are_read_as_well_as_by_scikit_learn(name):
    X, y = load_digits(return_X_y=True)
    ours, theirs = (
        getattr(library, name)(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        for library in (gt, sklearn.ensemble)
    )
    assert ours > theirs - 0.01


@pytest.mark.parametrize("random_state", [3, None])
def test_a_warm_start_equals_one_longer_fit(random_state, monkeypatch):
    forest = gt.RandomForestClassifier(
        25, oob_score=True, warm_start=True, random_state=random_state
    )
    forest.fit(X, Y).set_params(n_estimators=40).fit(X, Y)
    longer = gt.RandomForestClassifier(40, oob_score=True, random_state=3)
    if random_state is None:
        monkeypatch.setattr("gputrees.fitting.settings.seed_of", lambda _: forest._fit.seed)
    assert_same_trees(forest, longer.fit(X, Y))
    np.testing.assert_array_equal(forest.oob_decision_function_, longer.oob_decision_function_)
    with pytest.raises(ValueError, match="n_estimators cannot be less"):
        forest.set_params(n_estimators=10).fit(X, Y)


def test_several_threads_predict_at_once():
    forest = gt.RandomForestRegressor(20, random_state=0).fit(X, SIGNAL)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(forest.predict, 16 * [X]))
    np.testing.assert_array_equal(found, 16 * [forest.predict(X)])


@pytest.mark.parametrize(
    ("change", "n_rows"), [({"random_state": 1}, 600), ({"max_samples": 0.3}, 600), ({}, 500)]
)
def test_a_warm_start_that_changes_the_bags_gives_no_false_out_of_bag_score(change, n_rows):
    forest = gt.RandomForestClassifier(30, warm_start=True, random_state=0).fit(X, Y)
    forest.set_params(n_estimators=32, **change).fit(X[:n_rows], Y[:n_rows])
    with pytest.raises(ValueError, match="bags of the earlier trees"):
        len(forest.estimators_samples_)
    with pytest.raises(ValueError, match="bags of the earlier trees"):
        forest.set_params(n_estimators=34, oob_score=True).fit(X[:n_rows], Y[:n_rows])


def test_a_forest_has_the_template_of_its_trees():
    forest = gt.ExtraTreesRegressor(2, max_depth=3)
    assert (forest.estimator.splitter, forest.estimator.max_depth) == ("random", 3)
    assert not hasattr(forest, "estimator_")
    forest.fit([[0], [1]], [0, 1])
    assert forest.estimator_.get_params() == forest.estimators_[1].get_params()
