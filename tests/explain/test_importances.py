import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier

import gputrees
from gputrees import oob_permutation_importance
from gputrees.core import hashing
from gputrees.explain import permutation
from tests.explain.frames import MODELS, explained, fitted, matrix, raw_frame, targets


def by_predicting(forest, X, y, weights, seed):
    """(n_columns, n_trees), from each tree's own predictions on shuffled copies of its rows."""
    rows, rises = np.flatnonzero(weights), []
    lots = hashing.permutation_lots(seed, len(rows) + len(forest.estimators_))
    shuffled = rows[lots[: len(rows)].argsort()]
    if strata := (sampling := forest._fit.bagged.sampling).strata:
        weights = weights.copy()
        weights[rows] /= strata.chances_out(sampling.n_draws)[strata.numbers]
    for tree, bag, lot in zip(
        forest.estimators_, forest.estimators_samples_, lots[len(rows) :], strict=True
    ):
        out = shuffled[~np.isin(shuffled, bag)]
        donors, errors = np.roll(out, -(1 + lot % (len(out) - 1))), []
        for column in range(-1, X.shape[1]):
            predicted = tree.predict(np.where(np.arange(X.shape[1]) == column, X[donors], X[out]))
            wrong = predicted != y[out] if is_classifier(tree) else (predicted - y[out]) ** 2
            errors.append(np.average(wrong.reshape(len(out), -1).mean(axis=1), 0, weights[out]))
        rises.append(np.array(errors[1:]) - errors[0])
    return np.transpose(rises)


@settings(max_examples=20)
@given(
    st.integers(0, 2**16),
    st.sampled_from(["forest", "many classes", "hard votes", "one leaf", "targets"]),
    st.booleans(),
)
def test_importances_are_the_rise_in_each_trees_out_of_bag_error(seed, name, is_weighted):
    X, signal = matrix(seed, 260)
    X[:, 3] %= 4  # With no statistics, the trees predict as they were trained.
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 8], len(X)) ** is_weighted
    forest = fitted(name, X, signal, sample_weight=weights)
    y = targets(forest, signal, MODELS[name][1])
    found = oob_permutation_importance(forest, X, y, weights, random_state=seed)
    expected = by_predicting(forest, X, y, weights, seed)
    np.testing.assert_allclose(found.importances, expected, atol=1e-12)
    np.testing.assert_allclose(found.importances_mean, expected.mean(axis=1), atol=1e-12)
    np.testing.assert_allclose(found.importances_std, expected.std(axis=1), atol=1e-12)


def test_several_label_columns_count_their_share_of_wrong_labels():
    X, signal = matrix(0)
    y = np.column_stack([signal > 0, np.digitize(X[:, 0], [-1, 1])]).astype(int)
    forest = gputrees.RandomForestClassifier(3, min_samples_leaf=3, random_state=4).fit(X, y)
    expected = by_predicting(forest, X, y, np.ones(len(y)), 4)
    np.testing.assert_allclose(oob_permutation_importance(forest, X, y).importances, expected)


@pytest.fixture(scope="module")
def shop():
    """A forest on a raw frame, with noise in its targets and two useless columns."""
    (X, signal), random = raw_frame(0, 1200), np.random.default_rng(1)
    X["noise"], X["code"] = random.normal(size=1200), random.integers(0, 300, 1200).astype(str)
    X["code"] += "c"
    y = signal + random.normal(size=1200)
    return gputrees.RandomForestRegressor(30, random_state=0).fit(X, y), X, y


def test_useless_columns_get_nothing_however_many_values_they_have(shop):
    forest, X, _ = shop
    found = dict(zip(X, oob_permutation_importance(*shop).importances_mean, strict=True))
    assert max(abs(found["noise"]), abs(found["code"])) < 0.1 and found["constant"] == 0
    assert min(found["number"], found["time"], found["many"]) > 1
    assert forest.feature_importances_[-2] > 0.01


def test_a_rows_own_target_does_not_make_its_level_look_important():
    random = np.random.default_rng(0)
    levels = random.integers(0, 1500, 4500)
    effects = 0.5 * random.normal(size=1500)
    X, y = levels[:, None], effects[levels] + random.normal(size=4500)
    forest = gputrees.RandomForestRegressor(10, max_depth=4, categorical_features=[0])
    found = oob_permutation_importance(forest.set_params(random_state=0).fit(X, y), X, y)
    # Knowing each effect exactly would be worth twice their variance, which is 0.5.
    assert 0.05 < found.importances_mean[0] < 0.3


def test_threads_and_the_order_of_the_columns_change_nothing_and_the_seed_does(shop):
    forest, X, y = shop
    expected = oob_permutation_importance(forest.set_params(n_jobs=3), X, y).importances
    found = oob_permutation_importance(forest.set_params(n_jobs=1), X.iloc[:, ::-1], y)
    np.testing.assert_array_equal(found.importances, expected)
    assert (oob_permutation_importance(*shop, random_state=5).importances != expected).any()


def test_blocks_of_a_sorted_table_estimate_the_same(monkeypatch):
    X, y = matrix(0, 3200)
    X, y = X[np.argsort(y)], np.sort(y)
    forest = gputrees.RandomForestRegressor(8, max_depth=5, random_state=0).fit(X, y)
    expected = oob_permutation_importance(forest, X, y).importances_mean
    monkeypatch.setattr(permutation, "_BLOCK_CELLS", 1)
    found = oob_permutation_importance(forest, X, y).importances_mean
    assert (found != expected).any()
    np.testing.assert_allclose(found, expected, rtol=0.1, atol=0.05)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e140, 0), (1, 1e9)])
def test_importances_follow_the_square_of_the_unit_and_ignore_an_offset(scale, offset):
    X, y = matrix(0)
    forest = gputrees.RandomForestRegressor(3, max_depth=2, random_state=0)
    expected, found = (
        oob_permutation_importance(forest.fit(X, each), X, each) for each in (y, y * scale + offset)
    )
    for name in ("importances_mean", "importances_std"):
        np.testing.assert_allclose(found[name] / scale**2, expected[name], atol=1e-5)


@pytest.mark.parametrize("name", ["forest", "targets"])
@pytest.mark.parametrize("has_statistics", [False, True])
def test_other_data_than_those_of_the_fit_are_refused(name, has_statistics):
    X, signal = matrix(0)
    X[:, 3] %= 25 if has_statistics else 4
    forest = fitted(name, X, signal)
    y, other = targets(forest, signal, MODELS[name][1]), matrix(1)[0]
    other[:, 3] = X[:, 3]
    for data in [
        (X[:100], y[:100]),
        (X[::-1], y[::-1]),
        (other, y),
        (X, y[::-1]),
        (X, y + 1),
        (X, y, np.arange(160)),
    ]:
        with pytest.raises(ValueError, match="not what this forest was trained on"):
            oob_permutation_importance(forest, *data)


def test_a_warm_start_is_refused_only_if_it_changed_the_bags():
    X, y = raw_frame(0)
    forest = gputrees.RandomForestRegressor(2, warm_start=True, random_state=0).fit(X, y)
    forest.set_params(n_estimators=4).fit(X, y)
    assert oob_permutation_importance(forest, X, y).importances.shape == (5, 4)
    with pytest.raises(ValueError, match="warm start"):
        oob_permutation_importance(
            forest.set_params(n_estimators=6, max_samples=50).fit(X, y), X, y
        )


@pytest.mark.filterwarnings("ignore:This warm start learnt nothing")
@pytest.mark.parametrize("n_trees", [2, 4])
def test_a_warm_start_may_drop_monotone_constraints(n_trees):
    X = np.random.default_rng(0).normal(size=(160, 2))
    y = np.sin(3 * X[:, 0]) + X[:, 1]
    forest = gputrees.RandomForestRegressor(2, monotonic_cst=[1, 0], random_state=0).fit(X, y)
    forest.set_params(n_estimators=n_trees, monotonic_cst=None, warm_start=True).fit(X, y)
    assert oob_permutation_importance(forest, X, y).importances.shape == (2, n_trees)


def test_models_with_no_rows_out_of_bag_are_refused():
    X, y = matrix(0, 20)
    for model, error, advice in [
        (gputrees.GradientBoostingRegressor(1), TypeError, "held-out rows"),
        (gputrees.ExtraTreesRegressor(2), ValueError, "bootstrap=True"),
        (gputrees.RandomForestRegressor(2, max_samples=30.0), ValueError, "max_samples"),
    ]:
        with pytest.raises(error, match=advice):
            oob_permutation_importance(model.fit(X, y), X, y)


def test_the_plot_shows_the_largest_rises_with_their_names(shop):
    found = oob_permutation_importance(*shop)
    plt.switch_backend("Agg")
    ax = gputrees.plot_importances(found, max_features=3)
    order = np.argsort(-found.importances_mean)[:3]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(shop[1].columns[order])
    assert [bar.get_width() for bar in ax.patches] == list(found.importances_mean[order])
    assert "mean squared error" in ax.get_xlabel() and "4 columns" in ax.get_xlabel()
    plt.close("all")


def test_the_constraints_of_the_fit_count_and_not_those_set_since():
    X, y = matrix(0)
    forest = gputrees.RandomForestRegressor(2, monotonic_cst=[-1, 1, 0, 0, 0], random_state=0)
    expected = oob_permutation_importance(forest.set_params(engine="array").fit(X, y), X, y)
    found = oob_permutation_importance(forest.set_params(monotonic_cst=None), X, y)
    np.testing.assert_array_equal(found.importances, expected.importances)


@pytest.mark.parametrize("name", ["forest", "extra regression"])
def test_a_monotone_forest_is_explained_by_its_bounded_leaves(name):
    X, signal = matrix(0)
    forest = clone(MODELS[name][0]).set_params(monotonic_cst=[1, -1, 0, 0, 0], bootstrap=True)
    forest.set_params(engine="array").fit(X, y := targets(forest, signal, MODELS[name][1]))
    expected = by_predicting(forest, X, y, np.ones(len(y)), 0)
    found = oob_permutation_importance(forest, X, y).importances
    np.testing.assert_allclose(found, expected, atol=1e-12)
    totals = forest.shap_values(X).sum(axis=1) + forest.expected_value_
    np.testing.assert_allclose(totals.reshape(len(X), -1), explained(forest, X), atol=1e-12)
