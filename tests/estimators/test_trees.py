import numpy as np
import pytest
import sklearn.tree
from hypothesis import given
from hypothesis import strategies as st

import gputrees as gt
from tests.problems import classes_of, numbers


def _preorder(tree):
    order, waiting = [], [0]
    while waiting:
        order.append(node := waiting.pop())
        if tree.children_left[node] >= 0:
            waiting += [tree.children_right[node], tree.children_left[node]]
    return order


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 40},
        {"min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.06},
        {"min_impurity_decrease": 0.015},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_the_exact_search_gives_scikit_learns_tree(engine, criterion, limits):
    X, y = numbers(600)
    X, weights = X.astype(np.float32), np.random.default_rng(1).uniform(0.5, 2, 600)
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    y = y if criterion == "squared_error" else classes_of(y, 3)
    ours = getattr(gt, name)(criterion=criterion, **limits).fit(X, y, weights)
    unit = np.log(2) if criterion == "entropy" else 1  # nats in a bit
    if "min_impurity_decrease" in limits:
        limits = {"min_impurity_decrease": 0.015 / unit}
    theirs = getattr(sklearn.tree, name)(criterion=criterion, **limits).fit(X, y, weights)
    order = _preorder(ours.tree_)
    assert ours.tree_.node_count == theirs.tree_.node_count > 6
    for field in ("feature", "threshold", "n_node_samples", "weighted_n_node_samples", "value"):
        found, wanted = getattr(ours.tree_, field)[order], getattr(theirs.tree_, field)
        np.testing.assert_allclose(found, wanted, atol=1e-10, err_msg=field)
    np.testing.assert_allclose(ours.tree_.impurity[order], theirs.tree_.impurity * unit, atol=1e-10)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-10)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    np.testing.assert_array_equal(np.argsort(order)[ours.apply(X)], theirs.apply(X))


@pytest.mark.parametrize(
    "model",
    [
        gt.DecisionTreeRegressor(),
        gt.RandomForestRegressor(5),
        gt.ExtraTreesRegressor(5),
        gt.GradientBoostingRegressor(10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rescaling_a_column_changes_no_prediction(model):
    (X, y), X_new, scales = numbers(1000), numbers(seed=1)[0], [1e-12, 3, 1e15, 0.7, 1]
    plain = model.set_params(random_state=0).fit(X, y).predict(X_new)
    np.testing.assert_array_equal(model.fit(X * scales, y).predict(X_new * scales), plain)


@pytest.mark.parametrize("kind", ["fused", "array"])
def test_bins_do_not_stop_a_tree_memorising_100000_values(kind):
    rng = np.random.default_rng(0)
    X, y = rng.permutation(100_000)[:, None], rng.integers(0, 2, 100_000)
    assert gt.DecisionTreeClassifier(max_bins=255, engine=kind).fit(X, y).score(X, y) == 1


@given(
    st.integers(0, 2**32 - 1), st.sampled_from([None, 2, 255]), st.sampled_from(["best", "random"])
)
def test_an_unlimited_tree_memorises_its_training_set(seed, max_bins, splitter):
    X, y = numbers(200, 2, seed)
    tree = gt.DecisionTreeRegressor(max_bins=max_bins, splitter=splitter, random_state=seed)
    np.testing.assert_array_equal(tree.fit(X, y).predict(X), y)


def test_a_leaf_holds_the_weighted_frequencies_of_its_rows(engine):
    X, signal = numbers()
    y, weights = classes_of(signal, 5), np.random.default_rng(0).lognormal(size=300)
    tree = gt.DecisionTreeClassifier(max_depth=4).fit(X, y, weights)
    leaves, totals = tree.apply(X), np.zeros((tree.tree_.node_count, 5))
    np.add.at(totals, (leaves, y), weights)
    expected = totals[leaves] / totals[leaves].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(tree.predict_proba(X), expected, atol=1e-11)
    assert len(tree.trees_.entry_values) == np.count_nonzero(totals)


def test_a_leaf_holds_the_mean_and_variance_of_several_targets(engine):
    X, signal = numbers()
    y = np.stack([signal, 1e6 + signal**2], axis=1)
    tree = gt.DecisionTreeRegressor(max_depth=3).fit(X, y)
    leaves = tree.apply(X)
    for leaf in np.unique(leaves):
        np.testing.assert_allclose(tree.tree_.value[leaf, :, 0], y[leaves == leaf].mean(axis=0))
        assert tree.tree_.impurity[leaf] == pytest.approx(y[leaves == leaf].var(axis=0).mean())


@pytest.mark.parametrize("criterion", ["gini", "entropy", "classification_error"])
def test_decreases_add_up_to_the_impurity_removed(criterion):
    X, signal = numbers()
    model = gt.DecisionTreeClassifier(criterion=criterion, max_depth=6).fit(
        X, classes_of(signal, 4)
    )
    tree = model.tree_
    left = (tree.impurity * tree.n_node_samples)[tree.children_left < 0].sum() / 300
    assert tree.impurity_decrease.min() == 0
    assert model.impurity_decrease_.sum() == pytest.approx(tree.impurity[0] - left)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_depth_zero_is_one_leaf_with_no_importances(engine):
    X, y = numbers(50)
    tree = gt.DecisionTreeRegressor(max_depth=0).fit(X, y)
    assert (tree.get_depth(), tree.get_n_leaves()) == (0, 1)
    assert tree.predict(X[:1]) == pytest.approx(y.mean())
    assert not tree.impurity_decrease_.any() and not tree.feature_importances_.any()


def test_of_equal_splits_the_more_balanced_wins(engine):
    X, y = np.repeat(np.arange(8), 2)[:, None], np.tile([0, 1], 8)
    assert gt.DecisionTreeClassifier(max_depth=1).fit(X, y).tree_.threshold[0] == 3.5


def test_whole_weights_equal_repeated_rows():
    (X, y), X_new, counts = numbers(100), numbers(seed=1)[0], np.arange(100) % 4
    weighted = gt.DecisionTreeRegressor(random_state=0).fit(X, y, counts)
    repeated = gt.DecisionTreeRegressor(random_state=0).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_array_equal(weighted.predict(X_new), repeated.predict(X_new))


@pytest.mark.parametrize("k", [1, 2, 3, 7, 300])
@pytest.mark.parametrize("count", [1, 0.1, 1e300])
def test_equal_classes_have_the_textbook_impurities(k, count):
    assert gt.gini([count] * k + [0]) == 1 - 1 / k
    assert gt.entropy([count] * k + [0]) == np.log(k)


def test_an_empty_node_has_no_impurity_and_bad_counts_are_refused():
    assert gt.gini([0, 0]) == gt.entropy([0, 0]) == gt.gini([]) == gt.entropy([]) == 0
    with pytest.raises(ValueError, match="negative"):
        gt.gini([1, -1])
