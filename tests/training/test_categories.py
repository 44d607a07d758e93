"""Category columns: sets of few levels, and statistics of many that leak no row's own target."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import gputrees as gt
from gputrees.tables.features import unhidden
from gputrees.training.level_statistics import LevelStatistics, draw_folds
from tests.problems import numbers

FAMILIES = {
    "tree": gt.DecisionTreeClassifier(random_state=0),
    "forest": gt.RandomForestClassifier(20, random_state=0),
    "extra trees": gt.ExtraTreesClassifier(20, random_state=0),
    "boosting": gt.GradientBoostingClassifier(30, random_state=0),
}
each_family = pytest.mark.parametrize("model", FAMILIES.values(), ids=FAMILIES)


def shops(n_rows=3000, n_levels=300, seed=0, effect=1.0):
    """A frame whose target follows a number and a column of many levels, a few of them missing."""
    rng = np.random.default_rng(seed)
    codes, size = rng.integers(0, n_levels, n_rows), rng.normal(size=n_rows)
    effects = np.random.default_rng(9).normal(size=n_levels) * effect
    shop = pd.Series(codes).map("shop {}".format).mask(rng.random(n_rows) < 0.03)
    return pd.DataFrame({"shop": shop, "size": size}), effects[codes] + size + rng.normal(
        size=n_rows
    ) / 2


def test_a_stump_takes_the_best_of_all_sets_of_levels(engine):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 7, 200)
    y = rng.normal(size=7)[codes] + rng.normal(size=200)
    stump = gt.DecisionTreeRegressor(max_depth=1, categorical_features=[0]).fit(codes[:, None], y)

    def error(goes_left):
        return sum(y[side].var() * side.sum() for side in (goes_left, ~goes_left) if side.any())

    best = min(error(np.array(choice)[codes]) for choice in product([False, True], repeat=7))
    assert error(np.isin(codes, stump.tree_.left_levels(0))) == pytest.approx(best)


def test_levels_of_many_classes_need_one_split_for_each_class(engine):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, 500)
    y = rng.permutation(16)[codes] % 5
    tree = gt.DecisionTreeClassifier().fit(pd.DataFrame({"name": codes.astype(str)}), y)
    assert tree.get_n_leaves() == 5


@settings(max_examples=25)
@given(st.integers(0, 599), st.sampled_from([0, 2, 3, 40]), st.integers(20, 60))
def test_a_rows_own_target_does_not_change_how_it_is_encoded(row, n_classes, n_levels):
    rng = np.random.default_rng(0)
    levels = np.arange(600) % n_levels
    y = rng.integers(0, n_classes, 600) if n_classes else rng.uniform(-1.5, 1.5, (600, 1))
    changed = y.copy()
    changed[row] = (y[row] + 1) % n_classes if n_classes else -y[row]

    def encoded(targets):
        folds = unhidden(draw_folds(0, len(levels)))
        _, means = LevelStatistics(targets, targets, None, folds).summarize(levels, n_levels)
        return np.column_stack([each.values[folds, levels] for each in means])

    before, after = encoded(y), encoded(changed)
    np.testing.assert_allclose(after[row], before[row], rtol=1e-6, atol=1e-9)
    assert not np.array_equal(after, before)


@each_family
def test_an_identifier_changes_no_prediction(model):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    named = X.copy()
    named.insert(3, "patient", [f"p{row}" for row in range(len(X))])
    expected = clone(model).fit(X[:400], y[:400]).predict_proba(X)
    fitted = clone(model).fit(named[:400], y[:400])
    np.testing.assert_array_equal(fitted.predict_proba(named), expected)
    assert fitted.feature_importances_[3] == 0


def test_an_identifier_of_100000_rows_is_neither_refused_nor_kept():
    X, y = numbers(100_000, 2)
    frame = pd.DataFrame({"id": np.arange(len(X)).astype(str), "a": X[:, 0], "b": X[:, 1]})
    model = gt.GradientBoostingRegressor(3, random_state=0)
    expected = clone(model).fit(X, y).predict(X[:99])
    np.testing.assert_array_equal(model.fit(frame, y).predict(frame[:99]), expected)
    assert len(pickle.dumps(model)) < 50_000


@each_family
def test_a_table_of_only_an_identifier_predicts_the_class_shares(model):
    X, y = pd.DataFrame({"id": [f"p{row}" for row in range(400)]}), np.arange(400) % 4 == 0
    shares = clone(model).fit(X, y).predict_proba(X)[:, 1]
    assert np.ptp(shares) == 0
    assert shares[0] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("n_levels", [30, 500, 3000])
@each_family
def test_a_useless_column_costs_no_more_than_as_a_number(model, n_levels):
    X, signal = numbers(12_000)
    X, y = np.column_stack([X, np.random.default_rng(1).integers(0, n_levels, len(X))]), signal > 0
    as_number, found = (
        clone(model)
        .set_params(categorical_features=declared)
        .fit(X[:4000], y[:4000])
        .score(X[4000:], y[4000:])
        for declared in (None, [5])
    )
    assert found > as_number - 0.012


def test_levels_that_matter_only_beside_another_column_are_still_learnt():
    codes, flags = np.arange(4000) % 40, np.arange(4000) // 40 % 2
    X, y = np.column_stack([codes, flags]), (codes % 3 == 0) ^ flags
    assert gt.DecisionTreeClassifier(categorical_features=[0]).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kind", [gt.RandomForestRegressor, gt.GradientBoostingRegressor])
def test_a_useful_column_of_many_levels_is_learnt(kind):
    (X, y), held = shops(), shops(seed=1)
    assert kind(50, random_state=0).fit(X, y).score(*held) > 0.78


@pytest.mark.parametrize("n_classes", [5, 300])
def test_classes_that_follow_many_levels_are_fitted_with_few_features(n_classes):
    codes = np.arange(6000) % 300
    X, y = pd.DataFrame({"name": pd.Categorical(codes)}), codes * 7 % n_classes
    forest = gt.RandomForestClassifier(20, random_state=0).fit(X, y)
    assert forest.score(X, y) == 1
    assert len(forest.feature_columns_) <= 11


@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_the_out_of_bag_score_is_that_of_new_rows(effect):
    (X, y), (X_new, y_new) = (shops(12_000, 3000, seed, effect) for seed in (0, 1))
    forest = gt.RandomForestClassifier(60, oob_score=True, random_state=0).fit(X, y > 0)
    assert forest.oob_score_ == pytest.approx(forest.score(X_new, y_new > 0), abs=0.02)


def test_held_out_rows_take_no_part_in_their_levels_statistics():
    X, y = shops(4000, 1000, effect=0.0)
    model = gt.GradientBoostingRegressor(60, n_iter_no_change=60, random_state=0)
    history = model.fit(X[["shop"]], y).validation_history_
    assert history.min() > 0.97 * history[0]


def test_users_see_one_column_and_sets_of_its_levels():
    X, y = shops()
    stump = gt.DecisionTreeRegressor(max_depth=1).fit(X[["shop"]], y)
    assert list(stump.feature_importances_) == [1.0]
    goes_left = X["shop"].isin(stump.tree_.left_levels(0))
    goes_left |= X["shop"].isna() & bool(stump.tree_.missing_go_to_left[0])
    np.testing.assert_array_equal(stump.apply(X[["shop"]]) == 1, goes_left)
    assert "shop in {shop " in gt.export_text(stump)


def test_an_unseen_level_is_missing_among_many_levels_too():
    X, y = shops()
    forest = gt.RandomForestRegressor(5).fit(X, y)
    unseen, missing = (forest.predict(X[:1].assign(shop=[shop])) for shop in ("new", None))
    assert unseen == missing


def test_levels_seen_only_in_rows_of_weight_zero_change_no_prediction():
    X, y = shops(900, 400)
    kept = np.arange(900) < 300
    for model in (gt.RandomForestRegressor(3), gt.GradientBoostingRegressor(3)):
        weighted = model.set_params(random_state=0).fit(X, y, kept * 1.0).predict(X)
        np.testing.assert_array_equal(weighted, model.fit(X[kept], y[kept]).predict(X))


@pytest.mark.parametrize("kind", [gt.RandomForestRegressor, gt.GradientBoostingRegressor])
def test_a_warm_start_on_the_same_rows_is_one_longer_fit(kind, tmp_path):
    X, y = shops()
    kind(3, warm_start=True, random_state=0).fit(X, y).save(tmp_path / "model")
    continued = gt.load(tmp_path / "model").set_params(n_estimators=6).fit(X, y)
    assert gt.same_model(continued, kind(6, random_state=0).fit(X, y))


@pytest.mark.parametrize(("before", "after"), [(3000, 2000), (3000, 30), (30, 3000)])
def test_a_warm_start_on_other_rows_leaves_the_earlier_trees_as_they_were(before, after):
    def table(n_rows, seed):
        X, y = shops(n_rows, seed=seed)
        return X.assign(day=pd.Categorical(np.arange(n_rows) % 7)), y + np.arange(n_rows) % 7

    (X, y), later = table(before, 0), table(after, 1)
    forest = gt.RandomForestRegressor(3, warm_start=True, random_state=0).fit(X, y)
    expected = forest.apply(X)
    forest.set_params(n_estimators=6).fit(*later)
    restored = pickle.loads(pickle.dumps(forest))
    np.testing.assert_array_equal(restored.apply(X)[:, :3], expected)
    assert restored.estimators_[5].score(*later) > 0.4
