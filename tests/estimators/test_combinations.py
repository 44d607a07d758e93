"""Options that each change the features or the rows of a fit, used together."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputrees as gt
from gputrees.fitting import features, forest
from gputrees.training.copies import find_copies

RANDOM = np.random.default_rng(0)
STORE, DAY, GROUPS = (RANDOM.integers(0, count, 900) for count in (30, 3, 60))
X = pd.DataFrame({"store": [f"s{each}" for each in STORE], "day": DAY - 1.0})
X["price"] = RANDOM.normal(size=len(X))
# A store matters only through the day, which makes the day its partner.
Y = 2 * RANDOM.normal(size=(30, 3))[STORE, DAY] + X["price"].to_numpy()
SEVERAL = {
    "targets": (np.c_[Y, 100 * X["price"]], {}),
    "quantiles": (Y, {"loss": "quantile", "alpha": [0.9, 0.1]}),
}


def booster(**options):
    return gt.GradientBoostingRegressor(6, random_state=0, **options)


def test_an_offset_column_is_not_the_partner_of_a_category():
    others = X.drop(columns="day")
    given = booster().fit(others, Y, offset=X["day"])
    found = booster(offset_column="day").fit(X, Y).predict(X)
    np.testing.assert_array_equal(found, given.predict(others, offset=X["day"]))


def test_a_category_and_its_partner_keep_to_interaction_and_monotone_constraints():
    model = booster(interaction_cst=[["store", "price"]], monotonic_cst={"day": 1}).fit(X, Y)
    assert np.count_nonzero(model.feature_columns_ == 0) > 3  # a statistic for each day
    rises = model.predict(X.assign(day=1.0)) - model.predict(X.assign(day=-1.0))
    assert rises.min() >= 0 and np.ptp(rises) < 1e-12


@pytest.mark.parametrize("name", SEVERAL)
def test_several_outputs_go_on_from_a_truncated_model_with_groups_and_an_offset_column(name):
    y, options = SEVERAL[name]
    model = booster(n_iter_no_change=9, subsample=0.7, offset_column="price", **options)
    whole = clone(model).fit(X, y, groups=GROUPS)
    again = whole.truncated(3).set_params(n_estimators=6, warm_start=True).fit(X, y, groups=GROUPS)
    np.testing.assert_array_equal(again.predict(X), whole.predict(X))


def test_a_forest_looks_for_copies_once(monkeypatch):
    calls = []
    for module in (features, forest):
        monkeypatch.setattr(module, "find_copies", lambda *a: calls.append(a) or find_copies(*a))
    gt.RandomForestRegressor(30, oob_score=True, max_depth=2, random_state=0).fit(X, Y)
    assert len(calls) == 1


def test_a_target_that_kept_no_round_does_not_stop_a_warm_start():
    y = np.c_[Y, np.ones(len(Y))]
    model = booster(n_iter_no_change=2, warm_start=True).fit(X, y)
    longer = clone(model).set_params(n_estimators=9).fit(X, y)
    model.set_params(n_estimators=9).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), longer.predict(X))
    with pytest.raises(ValueError, match="may have trained on the rows"):
        model.set_params(n_estimators=12, random_state=1).fit(X, y)
