"""A forest is a sequence of trees, and both tell the nodes that a row passes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import gputrees as gt
from tests.problems import classes_of, frame_of, numbers

TABLE, SIGNAL = frame_of(np.random.default_rng(0), 200, ["float64", "levels", "many levels"], 0.2)


def test_a_forest_is_counted_indexed_and_iterated():
    forest = gt.ExtraTreesRegressor(4).fit(TABLE, SIGNAL)
    assert len(forest) == 4 and list(forest) == forest.estimators_
    assert forest[-1] is forest.estimators_[3] and forest[1:3] == forest.estimators_[1:3]


def test_an_unfitted_forest_is_true_and_has_no_length():
    forest = gt.RandomForestClassifier()
    assert forest
    with pytest.raises(NotFittedError):
        len(forest)


def test_unfitted_forests_can_be_the_values_of_a_search():
    X, signal = numbers(60, 3)
    forests = [gt.RandomForestClassifier(2), gt.ExtraTreesClassifier(3)]
    search = GridSearchCV(Pipeline([("model", forests[0])]), {"model": forests}, cv=2)
    results = pd.DataFrame(search.fit(X, classes_of(signal, 2)).cv_results_)
    assert results["param_model"].tolist() == forests
    assert "ExtraTreesClassifier" in repr(results["param_model"]) + repr(search)


def test_a_path_runs_from_the_root_to_the_rows_leaf():
    table = TABLE.iloc[:, :2]  # Training reads many levels otherwise than a prediction does.
    tree = gt.DecisionTreeRegressor(max_depth=6).fit(table, SIGNAL)
    view, paths = tree.tree_, tree.decision_path(table)
    assert paths.shape == (200, view.node_count) and paths.has_canonical_format
    assert np.array_equal(paths.toarray().sum(axis=0), view.n_node_samples)
    assert np.array_equal(view.apply(table), tree.apply(table))
    for row, leaf in enumerate(tree.apply(table)):
        nodes = paths[row].indices
        assert (nodes[0], nodes[-1]) == (0, leaf)
        assert np.isin(nodes[1:] - view.children_left[nodes[:-1]], [0, 1]).all()


def test_a_forests_paths_are_those_of_its_scikit_learn_copy():
    X, signal = numbers(100, 3)
    forest = gt.RandomForestRegressor(3, random_state=0).fit(X, signal)
    paths, starts = forest.decision_path(X)
    copy, ranks = gt.to_sklearn(forest, ranks=True), gt.export_input(forest, X, ranks=True)
    expected, expected_starts = copy.decision_path(ranks)
    assert np.array_equal(paths.toarray(), expected.toarray()) and paths.dtype == expected.dtype
    assert np.array_equal(starts, expected_starts)


def test_a_trees_arrays_predict_and_rank_columns_as_the_tree_does():
    tree = gt.DecisionTreeClassifier(max_depth=4).fit(TABLE, classes_of(SIGNAL, 3))
    view = tree.tree_
    np.testing.assert_allclose(view.predict(TABLE), tree.predict_proba(TABLE))
    assert (view.decision_path(TABLE) != tree.decision_path(TABLE)).nnz == 0
    np.testing.assert_allclose(view.compute_feature_importances(), tree.feature_importances_)
    np.testing.assert_allclose(view.compute_feature_importances(False), tree.impurity_decrease_)


def test_a_boosters_trees_add_up_to_its_raw_predictions():
    booster = gt.GradientBoostingClassifier(4, max_depth=2).fit(TABLE, classes_of(SIGNAL, 3))
    assert booster.estimators_.shape == (4, 3) and booster.estimators_[0, 0].max_depth == 2
    steps = np.array([[tree.predict(TABLE) for tree in trees] for trees in booster.estimators_])
    start = booster.truncated(0).decision_function(TABLE)
    expected = start + booster.learning_rate_ * steps.sum(axis=0).T
    np.testing.assert_allclose(booster.decision_function(TABLE), expected, atol=1e-12)
    assert booster.truncated(0).estimators_.shape == (0, 3)
    assert gt.same_model(pickle.loads(pickle.dumps(last := booster.estimators_[-1, -1])), last)


def test_friedmans_criterion_is_squared_error():
    tree = gt.DecisionTreeRegressor(random_state=0).fit(TABLE, SIGNAL)
    alias = clone(tree).set_params(criterion="friedman_mse").fit(TABLE, SIGNAL)
    assert gt.same_model(pickle.loads(pickle.dumps(alias)), tree)
