"""`max_leaf_nodes` gives the best-first tree, and `ccp_alpha` the subtree of least cost."""

import heapq
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import sklearn.tree
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from gputrees.engines.array.growth import ArrayGrowth
from gputrees.engines.contract import SIZE
from gputrees.training.best_first import BestFirstOrder
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.engines.cuda.emulator import emulated_engine
from tests.problems import classes_of, frame_of, numbers, weights_of

X, SIGNAL = numbers(400, 4)
X = X.astype(np.float32)
# Real weights leave no two splits equally good.
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, len(X))
LABEL_COLUMNS = np.stack([classes_of(SIGNAL, 3), classes_of(SIGNAL + X[:, 2], 2)], axis=1)
PROBLEMS = {
    "variance": ("DecisionTreeRegressor", "squared_error", SIGNAL),
    "two targets": ("DecisionTreeRegressor", "squared_error", np.stack([SIGNAL, X[:, 2]], axis=1)),
    "two classes": ("DecisionTreeClassifier", "gini", classes_of(SIGNAL, 2)),
    "gini": ("DecisionTreeClassifier", "gini", classes_of(SIGNAL, 4)),
    "label columns": ("DecisionTreeClassifier", "gini", LABEL_COLUMNS),
    "entropy of label columns": ("DecisionTreeClassifier", "entropy", LABEL_COLUMNS),
    "entropy": ("DecisionTreeClassifier", "entropy", classes_of(SIGNAL, 3)),
}
each_problem = pytest.mark.parametrize("name, criterion, y", PROBLEMS.values(), ids=PROBLEMS)


def same_groups(leaves, other_leaves):
    pairs = set(zip(leaves, other_leaves, strict=True))
    return len(pairs) == len(set(leaves)) == len(set(other_leaves))


def best_first(lefts, decreases, n_splits):
    """The splits that a heap takes, from nodes that are numbered breadth first."""
    heap, taken = [(0, 0)], []
    while heap and len(taken) < n_splits:
        node = heapq.heappop(heap)[1]
        if lefts[node] >= 0:
            taken.append(node)
            for child in (lefts[node], lefts[node] + 1):
                heapq.heappush(heap, (-decreases[child], child))
    return taken


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([3, 1000]))
def test_the_order_is_that_of_a_heap_whatever_the_ties(seed, n_splits, n_values):
    rng, n_trees, n_nodes = np.random.default_rng(seed), 3, 1023
    # Node i of a tree has the children 2i + 1 and 2i + 2.
    is_split = (rng.random((n_trees, n_nodes)) < 0.85) & (np.arange(n_nodes) < n_nodes // 2)
    lefts = np.where(is_split, 2 * np.arange(n_nodes) + 1, -1)
    decreases = rng.integers(0, n_values, lefts.shape).astype(float)
    order, grown = BestFirstOrder(n_trees, n_splits), []
    trees, nodes, is_open = np.arange(n_trees), np.zeros(n_trees, int), True
    while len(nodes):
        grown += zip(trees, nodes, strict=True)
        splits = is_split[trees, nodes] & is_open
        is_open = order.add(splits, trees, decreases[trees, nodes])
        trees, nodes = trees[splits].repeat(2), (2 * nodes[splits, None] + [1, 2]).ravel()
    assert [grown[number] for number in order.nodes] == [
        (tree, node)
        for tree in range(n_trees)
        for node in best_first(lefts[tree], decreases[tree], n_splits)
    ]


@each_problem
def test_a_limit_of_leaves_gives_scikit_learns_best_first_tree(name, criterion, y):
    for n_leaves in (2, 3, 7, 16, 31):
        ours, theirs = (
            getattr(library, name)(criterion=criterion, max_leaf_nodes=n_leaves, max_depth=7)
            for library in (gt, sklearn.tree)
        )
        ours.fit(X, y, WEIGHTS), theirs.fit(X, y, WEIGHTS)
        assert ours.get_n_leaves() == n_leaves
        assert same_groups(ours.apply(X), theirs.apply(X))
        values = [model.tree_.value[model.apply(X)] for model in (ours, theirs)]
        np.testing.assert_allclose(*values, atol=1e-9)


@pytest.mark.parametrize("kind", [gt.RandomForestRegressor, gt.ExtraTreesRegressor])
def test_each_tree_of_a_forest_is_the_best_first_part_of_the_unlimited_one(kind):
    table, y = frame_of(np.random.default_rng(0), 500, ["float64", "levels", "few"], 0.2)
    whole = kind(6, max_features=2, random_state=0).fit(table, y)
    for n_leaves in (2, 13, 60, 499):
        limited = clone(whole).set_params(max_leaf_nodes=n_leaves).fit(table, y)
        for full, part in zip(whole, limited, strict=True):
            tree = full.tree_
            taken = sorted(best_first(tree.children_left, tree.impurity_decrease, n_leaves - 1))
            is_split = part.tree_.feature >= 0
            assert part.tree_.feature[is_split].tolist() == tree.feature[taken].tolist()
            assert np.array_equal(part.tree_.threshold_key[is_split], tree.threshold_key[taken])


@pytest.mark.parametrize("l2, max_depth", [(0.0, None), (30.0, None), (3.0, 4)])
def test_boosting_grows_the_best_first_trees_of_scikit_learns_histograms(l2, max_depth):
    few = np.round(X * 8)  # A bin for each value, so that both search the same cuts.
    shared = {"max_leaf_nodes": 11, "max_depth": max_depth, "l2_regularization": l2}
    shared |= {"min_samples_leaf": 5, "learning_rate": 0.3}
    ours = gt.GradientBoostingRegressor(5, **shared).fit(few, SIGNAL)
    theirs = HistGradientBoostingRegressor(max_iter=5, **shared).fit(few, SIGNAL)
    assert np.diff(ours.trees_.tree_starts).tolist() == 5 * [21]
    np.testing.assert_allclose(ours.predict(few), theirs.predict(few), atol=1e-5)


@pytest.mark.parametrize(
    "booster, n_classes",
    [
        (gt.GradientBoostingClassifier(3, max_leaf_nodes=6, n_iter_no_change=2), 3),
        (gt.GradientBoostingRegressor(3, max_leaf_nodes=9, max_depth=None, subsample=0.7), 0),
        (gt.GradientBoostingRegressor(3, max_leaf_nodes=5, loss="quantile", max_bins=None), 0),
        (gt.GradientBoostingRegressor(2, max_leaf_nodes=12, loss="huber", l1_regularization=1), 0),
        (gt.GradientBoostingRegressor(2, max_leaf_nodes=12, monotonic_cst=[1, 0, -1]), 0),
    ],
    ids=["classes", "any depth", "exact", "refitted leaves", "monotone"],
)
@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_boosts_best_first_to_the_same_bits(other, booster, n_classes):
    table, y = frame_of(np.random.default_rng(3), 600, ["float32", "levels", "few"], 0.2)
    booster.set_params(random_state=0, min_samples_leaf=4)
    data = table, classes_of(y, n_classes) if n_classes else y
    model, expected = fit_on(other, booster, *data), fit_on("array", booster, *data)
    assert_same_trees(model, expected)
    assert np.diff(model.trees_.tree_starts).max() == 2 * booster.max_leaf_nodes - 1
    if n_classes:
        np.testing.assert_array_equal(model.validation_history_, expected.validation_history_)


def eager_threads():
    """Make the CPU's threads share even a small round, and return to Python within a large one."""
    module = "gputrees.engines.cpu.round_growth"
    return mock.patch.multiple(module, _COST_PER_THREAD=1, _ROWS_PER_CALL=30_000)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(2, 40), st.sampled_from([None, 5]))
@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_breaks_ties_between_nodes_alike(other, seed, n_leaves, max_depth):
    # Each row is one corner of a cube, so many nodes remove exactly the same.
    corners = np.indices(7 * [2], np.float32).reshape(7, -1).T
    y = np.random.default_rng(seed).integers(0, 2, len(corners)).astype(float)
    booster = gt.GradientBoostingRegressor(
        1, max_leaf_nodes=n_leaves, max_depth=max_depth, min_samples_leaf=1, random_state=0
    )
    booster.set_params(l2_regularization=seed % 2)
    with eager_threads() if other == "cpu" else nullcontext():
        model = fit_on(other, booster, corners, y)
    assert_same_trees(model, fit_on("array", booster, corners, y))


@pytest.mark.parametrize("n_leaves, n_classes", [(31, 2), (31, 3), (1025, 2), (None, 3)])
def test_threads_that_guess_ahead_and_pause_change_nothing(n_leaves, n_classes):
    table, y = numbers(20_000, 4)
    booster = gt.GradientBoostingClassifier(
        2, max_leaf_nodes=n_leaves, max_depth=None, max_bins=32, min_samples_leaf=1, random_state=0
    )
    data = table, classes_of(y, n_classes)
    expected = fit_on("array", booster, *data)
    for n_threads in (1, 4):
        with eager_threads():
            model = clone(booster).set_params(device="cpu", n_jobs=n_threads).fit(*data)
        assert_same_trees(model, expected)


def test_a_small_limit_searches_few_nodes():
    searched, search = [], ArrayGrowth.best_splits

    def counting(self, nodes, depth):
        searched.append(np.count_nonzero(nodes[:, SIZE]))
        return search(self, nodes, depth)

    with mock.patch.object(ArrayGrowth, "best_splits", counting):
        fit_on("array", gt.DecisionTreeRegressor(max_leaf_nodes=8), X, SIGNAL)
    assert len(searched) <= 7 and 7 <= sum(searched) < 40


@each_problem
def test_the_pruning_path_and_the_pruned_trees_are_scikit_learns(name, criterion, y):
    # With no least decrease, rounding makes scikit-learn split a pure node.
    ours, theirs = (
        getattr(library, name)(criterion=criterion, min_samples_leaf=8, min_impurity_decrease=1e-12)
        for library in (gt, sklearn.tree)
    )
    unit = np.log(2) if criterion == "entropy" else 1.0
    path, expected = (m.cost_complexity_pruning_path(X, y, WEIGHTS) for m in (ours, theirs))
    assert not hasattr(ours, "tree_")
    np.testing.assert_allclose(path.ccp_alphas, expected.ccp_alphas * unit, rtol=1e-7, atol=1e-14)
    np.testing.assert_allclose(path.impurities, expected.impurities * unit, rtol=1e-7)
    for alpha in (path.ccp_alphas[1:] + path.ccp_alphas[:-1])[::5] / 2:
        ours.set_params(ccp_alpha=alpha).fit(X, y, WEIGHTS)
        theirs.set_params(ccp_alpha=alpha / unit).fit(X, y, WEIGHTS)
        assert same_groups(ours.apply(X), theirs.apply(X))


@pytest.mark.parametrize(
    "tree, y",
    [
        (gt.DecisionTreeRegressor(random_state=0), 1e6 + SIGNAL[:80] ** 5),
        (gt.DecisionTreeRegressor(random_state=0, max_leaf_nodes=20), SIGNAL[:80]),
        (gt.DecisionTreeClassifier(random_state=0), classes_of(SIGNAL[:80], 3)),
    ],
)
def test_each_alpha_of_the_path_gives_the_tree_of_its_impurity(tree, y):
    path = tree.cost_complexity_pruning_path(X[:80], y)
    assert (np.diff(path.ccp_alphas) >= 0).all()
    is_last_of_tie = np.append(np.diff(path.ccp_alphas) > 1e-11 * path.ccp_alphas[1:], True)
    for alpha, impurity in np.stack([path.ccp_alphas, path.impurities], axis=1)[is_last_of_tie]:
        view = clone(tree).set_params(ccp_alpha=alpha).fit(X[:80], y).tree_
        in_leaves = (view.impurity * view.n_node_samples)[view.feature < 0].sum() / 80
        assert in_leaves == pytest.approx(impurity, rel=1e-6, abs=1e-12)
    assert view.node_count == 1


def test_a_tree_of_one_leaf_has_a_path_of_one_step():
    path = gt.DecisionTreeRegressor(max_depth=0).cost_complexity_pruning_path(X, SIGNAL)
    assert path.ccp_alphas.tolist() == [0] and path.impurities == pytest.approx([SIGNAL.var()])


PRUNED = [
    (gt.RandomForestClassifier(3, max_leaf_nodes=6, class_weight="balanced_subsample"), 3),
    (gt.ExtraTreesRegressor(3, max_leaf_nodes=11, ccp_alpha=0.02), 0),
    (gt.DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=25, ccp_alpha=0.01), 2),
]


def test_a_closed_node_of_several_tiles_leaves_nothing_in_its_histogram():
    forest = gt.ExtraTreesRegressor(3, max_leaf_nodes=5, random_state=0)
    model = fit_on(emulated_engine(least_tile_rows=32, most_tile_rows=32), forest, X, SIGNAL)
    assert_same_trees(model, fit_on("array", forest, X, SIGNAL))


@pytest.mark.parametrize("estimator, n_classes", PRUNED, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("other", [*OTHERS, pytest.param(ArrayEngine(chunk_size=50), id="chunks")])
def test_every_engine_prunes_to_the_same_bits(other, estimator, n_classes):
    rng = np.random.default_rng(3)
    table, y = frame_of(rng, 400, ["float32", "levels", "few"], 0.2)
    data = table, classes_of(y, n_classes) if n_classes else y, weights_of(rng, 400, "counts")
    estimator.set_params(random_state=0)
    assert_same_trees(fit_on(other, estimator, *data), fit_on("array", estimator, *data))


def test_a_pruned_forest_is_saved_and_exported(tmp_path):
    y = classes_of(SIGNAL, 3)
    forest = gt.RandomForestClassifier(4, max_leaf_nodes=12, ccp_alpha=0.01).fit(X, y)
    forest.save(tmp_path / "forest")
    loaded = gt.load(tmp_path / "forest")
    assert gt.same_model(loaded, forest) and loaded.get_params() == forest.get_params()
    exported = gt.to_sklearn(forest, ranks=True)
    found = exported.predict_proba(gt.export_input(forest, X, ranks=True))
    np.testing.assert_allclose(found, forest.predict_proba(X))
