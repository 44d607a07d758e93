from itertools import product

import numpy as np
import pandas as pd
import pytest

import gputrees as gt
from tests.problems import classes_of, numbers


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
    codes = rng.integers(0, 60, 500)
    y = rng.integers(0, 5, 60)[codes]
    tree = gt.DecisionTreeClassifier().fit(pd.DataFrame({"name": codes.astype(str)}), y)
    assert tree.get_n_leaves() == 5


def test_a_noise_column_of_1000_levels_does_not_leak_into_the_out_of_bag_score():
    X, signal = numbers(40_000, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    frame["noise"] = pd.Categorical(np.random.default_rng(1).integers(0, 1000, 40_000))
    y = classes_of(signal, 2)
    forest = gt.RandomForestClassifier(oob_score=True, random_state=0).fit(
        frame[:12_000], y[:12_000]
    )
    assert forest.oob_score_ == pytest.approx(forest.score(frame[12_000:], y[12_000:]), abs=0.01)


def test_levels_seen_only_in_rows_of_weight_zero_change_no_prediction():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"name": rng.integers(0, 400, 900).astype(str), "size": rng.normal(size=900)})
    y, kept = rng.normal(size=900), np.arange(900) < 300
    for model in (gt.RandomForestRegressor(3), gt.GradientBoostingRegressor(3)):
        weighted = model.set_params(random_state=0).fit(X, y, kept * 1.0).predict(X)
        np.testing.assert_array_equal(weighted, model.fit(X[kept], y[kept]).predict(X))
