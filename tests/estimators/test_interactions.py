"""`interaction_cst`: no path joins columns of different sets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import gputrees as gt
from gputrees.model.tree_view import TreeView
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.problems import classes_of


def table(seed, n_rows):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(n_rows, 6)), columns=list("abcdef"))
    y = X.a * X.b + np.sin(2 * X.c) + X.c * (X.d > 0) + 0.5 * X.a * X.e
    return X, y + 0.3 * generator.normal(size=n_rows)


X, Y = table(0, 300)
SHOPS = np.arange(300) % 40
FRAME, SHOP_Y = X.assign(f=pd.Categorical(SHOPS)), Y + 2 * np.sin(SHOPS)


def columns_by_tree(model):
    trees = (TreeView(model._fit, index) for index in range(model.trees_.n_trees))
    return [set(tree.feature[tree.feature >= 0].tolist()) for tree in trees]


@settings(max_examples=25)
@given(
    sets=st.lists(st.sets(st.integers(0, 5), min_size=1, max_size=4), max_size=4),
    options=st.sampled_from(
        [{}, {"max_features": 1}, {"max_features_per_tree": 2}, {"max_leaf_nodes": 5}]
    ),
    max_bins=st.sampled_from([255, None]),
)
def test_every_tree_keeps_to_one_set(sets, options, max_bins):
    model = gt.GradientBoostingRegressor(6, interaction_cst=sets, max_bins=max_bins, **options)
    used = columns_by_tree(model.set_params(random_state=0).fit(FRAME, SHOP_Y))
    allowed = [*sets, set(range(6)).difference(*sets)]
    assert any(used)
    assert all(any(columns <= members for members in allowed) for columns in used)


@pytest.mark.parametrize(("name", "most"), [("pairwise", 2), ("no_interactions", 1)])
def test_scikit_learns_two_names_are_taken(name, most):
    model = gt.GradientBoostingClassifier(5, interaction_cst=name).fit(X, classes_of(Y, 3))
    assert max(map(len, columns_by_tree(model))) == most


@pytest.mark.parametrize("sets", [[[0, 1], [2, 3]], "no_interactions", [[0, 1], [0, 4], [2, 3]]])
@threadpool_limits.wrap(1)
def test_new_rows_lose_little_more_than_under_scikit_learns_constraint(sets):
    (train, y), (new, y_new) = table(1, 3000), table(2, 5000)
    ours, theirs = (
        np.std(model.fit(train, y).predict(new) - y_new)
        for model in (
            gt.GradientBoostingRegressor(interaction_cst=sets, random_state=0),
            HistGradientBoostingRegressor(interaction_cst=sets, max_depth=6, max_leaf_nodes=None),
        )
    )
    assert ours < 1.05 * theirs


def test_names_serve_as_positions_through_a_file_and_a_warm_start(tmp_path):
    model = gt.GradientBoostingRegressor(3, interaction_cst=[{"a", "b"}, ("c", 3)], random_state=0)
    longer = clone(model).set_params(n_estimators=6, interaction_cst=[[0, 1], [2, 3]])
    model.fit(FRAME, SHOP_Y).save(tmp_path / "model")
    model = gt.load(tmp_path / "model").set_params(n_estimators=6, warm_start=True)
    assert gt.same_model(model.fit(FRAME, SHOP_Y), longer.fit(FRAME, SHOP_Y))


def test_a_warm_start_adds_no_constraint_that_its_trees_break():
    model = gt.GradientBoostingRegressor(2, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="joins columns that interaction_cst keeps apart"):
        model.set_params(n_estimators=3, interaction_cst="pairwise").fit(X, Y)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("sets", [[[0, 1, 5], [2]], [[0, 1], [1, 2, 3]]])
def test_every_engine_gives_the_same_bits(other, sets):
    model = gt.GradientBoostingClassifier(3, max_depth=3, interaction_cst=sets, random_state=0)
    y = classes_of(SHOP_Y, 3)
    assert_same_trees(*(fit_on(engine, model, FRAME, y) for engine in (other, "array")))


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ([["a", "z"]], "holds 'z', which is no column"),
        ([[0, 6]], "holds 6.*from 0 to 5"),
        (["a", "b"], "a list of sets of columns"),
        ([0, 1], "a list of sets of columns"),
    ],
)
def test_a_wrong_set_is_named(sets, message):
    with pytest.raises(ValueError, match=f"interaction_cst.*{message}"):
        gt.GradientBoostingRegressor(interaction_cst=sets).fit(X, Y)
