"""Trees and forests classify several label columns at once, in scikit-learn's shapes."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import clone

import gputrees as gt
from gputrees.model.label_columns import LabelColumns
from gputrees.model.prediction import Model
from tests.engines.choice import OTHERS, assert_same_trees, fit_on, using
from tests.problems import classes_of, frame_of, numbers, weights_of

X, SIGNAL = numbers(300, 4)
X = X.astype(np.float32)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, len(X))
Y = np.stack([10 * classes_of(SIGNAL, 4), X[:, 2] > 0.5, 5 + classes_of(X[:, 1], 3)], axis=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "entropy"},
        {"class_weight": "balanced"},
        {"class_weight": [{0: 3, 10: 1, 20: 1, 30: 2}, {0: 1, 1: 4}, {5: 1, 6: 1, 7: 0.5}]},
        {"min_impurity_decrease": 0.01, "max_depth": None},
        {"min_weight_fraction_leaf": 0.1},
    ],
    ids=str,
)
def test_a_tree_is_scikit_learns(options):
    ours, theirs = (
        library.DecisionTreeClassifier(**{"max_depth": 3, "min_samples_leaf": 5} | options)
        for library in (gt, sklearn.tree)
    )
    ours.fit(X, Y, WEIGHTS), theirs.fit(X, Y, WEIGHTS)
    assert (ours.n_outputs_, ours.n_classes_) == (3, [4, 2, 3])
    np.testing.assert_equal(ours.classes_, theirs.classes_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    for found, expected in zip(ours.predict_proba(X), theirs.predict_proba(X), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    unit = np.log(2) if "criterion" in options else 1
    for name, scale in (("value", 1), ("impurity", unit), ("weighted_n_node_samples", 1)):
        found, expected = (getattr(m.tree_, name)[m.apply(X)] for m in (ours, theirs))
        np.testing.assert_allclose(found, expected * scale, atol=1e-8)
    assert np.array_equal(ours.tree_.n_classes, theirs.tree_.n_classes)


def test_an_unlimited_tree_recalls_labels_of_any_types_with_certainty():
    labels = pd.DataFrame({"word": np.array(["no", "yes"])[Y[:, 1]], "count": Y[:, 0], "one": True})
    tree = gt.DecisionTreeClassifier().fit(X, labels)
    assert tree.predict(X).tolist() == labels.to_numpy().tolist()
    assert [set(shares.ravel()) for shares in tree.predict_proba(X)] == [{0, 1}, {0, 1}, {1}]
    assert [logs.max() for logs in tree.predict_log_proba(X)] == [0, 0, 0]


def test_a_row_scores_only_if_all_its_labels_are_right():
    tree, truth = gt.DecisionTreeClassifier().fit(X, Y), Y.copy()
    truth[:30, 1], truth[20:60, 2] = 1 - truth[:30, 1], 99
    assert tree.score(X, truth) == 0.8
    assert tree.score(X, truth, np.arange(300) >= 60) == 1
    with pytest.raises(ValueError, match=r"has 3 label column.* y has 1"):
        tree.score(X, Y[:, 0])


def test_out_of_bag_shares_are_those_of_the_trees_that_left_a_row_out():
    forest = gt.RandomForestClassifier(30, max_depth=4, oob_score=True, random_state=0).fit(X, Y)
    shares = forest.oob_decision_function_
    assert shares.shape == (300, 4, 3) and not shares[:, 2:, 1].any()
    is_out = [~np.isin(np.arange(300), bag) for bag in forest.estimators_samples_]
    for column, classes in enumerate(forest.classes_):
        each = np.array([tree.predict_proba(X)[column] for tree in forest])
        expected = (each * np.array(is_out)[..., None]).sum(axis=0) / np.sum(is_out, axis=0)[
            :, None
        ]
        np.testing.assert_allclose(shares[:, : len(classes), column], expected)
    predicted = np.stack([c[shares[..., i].argmax(axis=1)] for i, c in enumerate(forest.classes_)])
    assert forest.oob_score_ == (predicted.T == Y).all(axis=1).mean() > 0.2
    forest.set_params(oob_score=lambda truth, found: np.mean(truth[:, 0] - found[:, 0])).fit(X, Y)
    assert forest.oob_score_ == np.mean(Y[:, 0] - predicted[0])


def test_a_category_of_many_levels_informs_each_column():
    rng = np.random.default_rng(0)
    levels, labels = rng.integers(0, 60, 1500), rng.integers(0, 2, (60, 3))
    table = pd.DataFrame({"shop": pd.Categorical(levels)})
    forest = gt.RandomForestClassifier(5, random_state=0).fit(table[:1200], labels[levels[:1200]])
    assert len(forest.feature_columns_) == 4
    assert forest.score(table[1200:], labels[levels[1200:]]) > 0.95


@pytest.mark.parametrize(
    "forest",
    [
        gt.RandomForestClassifier(3, criterion="entropy", min_impurity_decrease=0.003),
        gt.RandomForestClassifier(3, class_weight="balanced_subsample", max_leaf_nodes=9),
        gt.ExtraTreesClassifier(2, criterion="entropy", min_samples_leaf=3, max_depth=5),
    ],
    ids=["entropy", "balanced bags", "extra"],
)
@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_gives_the_same_bits(other, forest):
    rng = np.random.default_rng(3)
    table, signal = frame_of(rng, 300, ["float32", "levels", "few"], 0.2)
    y = np.stack([classes_of(signal, 3), classes_of(np.sin(3 * signal), 2)], axis=1)
    data = forest.set_params(random_state=0), table, y, weights_of(rng, 300, "real")
    model, expected = fit_on(other, *data), fit_on("array", *data)
    assert_same_trees(model, expected)
    with using(other):
        found = model.predict_proba(table)
    np.testing.assert_equal(found, expected.predict_proba(table))


def test_a_warm_start_gives_the_forest_of_one_fit():
    forest = gt.RandomForestClassifier(2, warm_start=True, random_state=0).fit(X, Y)
    assert gt.same_model(forest.set_params(n_estimators=4).fit(X, Y), clone(forest).fit(X, Y))
    with pytest.raises(ValueError, match="has 3 label column"):
        forest.fit(X, Y[:, :2])


def test_a_list_of_one_dict_weighs_a_single_column():
    listed, plain = (gt.DecisionTreeClassifier(class_weight=w) for w in ([{1: 9}], {1: 9}))
    models = [
        m.set_params(max_depth=2, random_state=0).fit(X, Y[:, 0] > 0) for m in (listed, plain)
    ]
    assert gt.same_model(*models)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"class_weight": {0: 1}}, "one dict for each label column, and y has 3"),
        ({"class_weight": [{}, {}]}, "one dict for each label column, and y has 3"),
        ({"class_weight": [{}, {}, 1]}, "one dict for each label column"),
        ({"voting": "hard"}, 'Set voting="soft"'),
        ({"criterion": "classification_error"}, 'Set criterion="gini"'),
    ],
)
def test_what_cannot_serve_several_columns_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gt.RandomForestClassifier(2, **options).fit(X, Y)


@pytest.fixture(scope="module")
def forest():
    weights = [{0: 2}, {}, {}]
    forest = gt.RandomForestClassifier(20, max_depth=4, oob_score=True, class_weight=weights)
    return forest.set_params(random_state=0).fit(X, Y)


def test_a_saved_or_pickled_forest_comes_back(forest, tmp_path):
    forest.save(tmp_path / "forest")
    for copy in (gt.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert gt.same_model(copy, forest) and copy.get_params() == forest.get_params()
        np.testing.assert_equal(copy.predict_proba(X), forest.predict_proba(X))
        np.testing.assert_equal(copy.oob_decision_function_, forest.oob_decision_function_)


def test_loading_checks_the_label_columns_against_the_leaves(forest):
    fit, trees, copy = forest._fit, forest.trees_, clone(forest)
    heavier = trees._replace(entry_values=trees.entry_values + (trees.entry_columns == 0))
    for changes, message in [
        ({"model": Model(heavier)}, "same weight"),
        ({"label_columns": LabelColumns(fit.label_columns[::-1])}, "same weight"),
        ({"label_columns": LabelColumns(fit.label_columns[1:])}, "not 9 in all"),
    ]:
        copy._fit = replace(fit, **changes)
        with pytest.raises(ValueError, match=message):
            pickle.loads(pickle.dumps(copy))


def test_only_scikit_learn_takes_the_export(forest):
    exported, ranks = gt.to_sklearn(forest, ranks=True), gt.export_input(forest, X, ranks=True)
    assert np.array_equal(exported.predict(ranks), forest.predict(X))
    for pair in zip(exported.predict_proba(ranks), forest.predict_proba(X), strict=True):
        np.testing.assert_allclose(*pair)
    for export in (gt.to_onnx, gt.to_treelite):
        with pytest.raises(ValueError, match="3 label columns"):
            export(forest)


@pytest.mark.gpu
def test_a_table_on_a_gpu_gets_its_labels_and_shares_there(cupy):
    forest = gt.RandomForestClassifier(2, max_depth=2, random_state=0, device="cpu").fit(X, Y)
    labels, shares, paths = forest.predict(X), forest.predict_proba(X), forest.decision_path(X)[0]
    forest, on_gpu = forest.set_params(device="cuda"), cupy.asarray(X)
    assert np.array_equal(forest.predict(on_gpu).get(), labels)
    np.testing.assert_equal([each.get() for each in forest.predict_proba(on_gpu)], shares)
    assert (forest.decision_path(on_gpu)[0] != paths).nnz == 0
