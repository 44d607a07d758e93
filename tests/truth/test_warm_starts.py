"""A warm start reports no figure from rows that the model trained on."""

import numpy as np
import pandas as pd
import pytest

import gputrees as gt

GENERATOR = np.random.default_rng(0)
X, COINS = GENERATOR.normal(size=(600, 4)), GENERATOR.integers(2, size=600)
ORDER = GENERATOR.permutation(600)


def forest():
    return gt.RandomForestClassifier(20, oob_score=True, warm_start=True, random_state=0)


def booster(**options):
    return gt.GradientBoostingClassifier(5, warm_start=True, random_state=0, **options)


def test_a_forest_gives_no_out_of_bag_score_for_shuffled_rows():
    model = forest().fit(X, COINS).set_params(n_estimators=22)
    with pytest.raises(ValueError, match=r"order.*oob_score=False"):
        model.fit(X[ORDER], COINS[ORDER])
    assert model.fit(X, COINS).oob_score_ == pytest.approx(0.5, abs=0.07)


def test_a_forest_remembers_that_some_of_its_trees_had_other_rows():
    model = forest().fit(X, COINS)
    model.set_params(n_estimators=21, oob_score=False).fit(X[ORDER], COINS[ORDER])
    model.set_params(n_estimators=40).fit(X, COINS)
    with pytest.raises(ValueError, match="bags of the earlier trees"):
        model.set_params(n_estimators=41, oob_score=True).fit(X, COINS)


def test_a_forest_gives_no_out_of_bag_score_once_weights_change_the_statistics_of_levels():
    levels = np.arange(600) % 200
    frame, y = pd.DataFrame({"shop": pd.Categorical(levels)}), X[levels, 0] + X[:, 1]
    model = gt.RandomForestRegressor(20, oob_score=True, warm_start=True, random_state=0)
    model.fit(frame, y).set_params(n_estimators=22)
    with pytest.raises(ValueError, match="the weights"):
        model.fit(frame, y, 1 + 0.1 * COINS)


@pytest.mark.parametrize(
    ("first", "rows"), [({}, slice(None)), ({"n_iter_no_change": 9, "scoring": "roc_auc"}, ORDER)]
)
def test_a_booster_sets_aside_no_rows_that_it_trained_on(first, rows):
    y = COINS | (X[:, 0] > 0)
    model = booster(**first).fit(X, y).set_params(n_estimators=9, n_iter_no_change=9)
    with pytest.raises(ValueError, match=r"may have trained on.*Pass X_val"):
        model.fit(X[rows], y[rows])
    with pytest.raises(ValueError, match="Pass X_val"):
        model.set_params(n_estimators="auto").fit(X[ORDER], y[ORDER], callbacks=[print])


@pytest.mark.parametrize("make", [forest, booster])
def test_a_warm_start_that_adds_nothing_says_so(make):
    model = make().set_params(**{"oob_score": False} if make is forest else {}).fit(X, COINS)
    with pytest.warns(UserWarning, match="learnt nothing. n_estimators is the total") as caught:
        model.fit(X[ORDER], 1 - COINS[ORDER])
    assert caught[0].filename == __file__
