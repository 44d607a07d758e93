"""Models learn cycles from a raw time column, and invent none."""

import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.tree import export_graphviz

import gputrees
from gputrees import DecisionTreeRegressor, GradientBoostingRegressor, RandomForestRegressor
from gputrees.model.fitted import fit_of

WEEK = 7 * 24
MODELS = {
    "booster": GradientBoostingRegressor(n_estimators=60, random_state=0),
    "forest": RandomForestRegressor(10, random_state=0),
    "extra trees": gputrees.ExtraTreesRegressor(10, random_state=0),
}


def demand(n_weeks=12):
    """Hourly rows with a daily and a weekly cycle. The clocks change in the tenth week."""
    start = pd.date_range("2024-01-01", periods=n_weeks * WEEK, freq="h", tz="America/New_York")
    noise = np.random.default_rng(0).normal(0, 0.5, len(start))
    y = 3 * np.sin(2 * np.pi * start.hour / 24) - 3 * (start.day_of_week > 4) + noise
    return pd.DataFrame({"start": start}), y.to_numpy()


def mixed(n_weeks=4):
    """Add missing times, a number, a second time, and a category that becomes statistics."""
    (X, y), rng = demand(n_weeks), np.random.default_rng(1)
    shops, days = rng.integers(0, 40, len(y)), rng.integers(0, 1500, len(y))
    due = pd.Timestamp("2020") + pd.to_timedelta(days, "D")
    X.insert(0, "size", rng.normal(size=len(y)))
    X = X.assign(shop=[f"shop {each}" for each in shops], due=due)
    X.loc[::19, "start"] = pd.NaT
    return X, y + X["size"].to_numpy() + shops % 3 + 8 * (due.month > 6)


def parts(model):
    return [part.name for part in fit_of(model).features.calendar.values()]


def found(times, y, weights=None, **settings):
    stump = DecisionTreeRegressor(max_depth=1, engine="array", **settings)
    return parts(stump.fit(pd.DataFrame({"start": times}), y, weights))


@cache
def fitted(name):
    X, y = demand()
    return clone(MODELS[name]).fit(X[: 8 * WEEK], y[: 8 * WEEK])


@pytest.mark.parametrize("name", MODELS)
def test_later_weeks_are_predicted_from_the_raw_time_across_a_change_of_the_clocks(name):
    X, y = demand()
    assert parts(fitted(name)) == ["hour", "weekday"]
    assert fitted(name).score(X[8 * WEEK :], y[8 * WEEK :]) > 0.85


def test_drawing_few_features_does_not_force_a_node_to_split_on_the_date():
    X, y = demand(4)
    few, every = (
        clone(MODELS["booster"]).set_params(n_estimators=5, max_features=each)
        for each in (0.35, None)
    )
    assert gputrees.same_model(few.fit(X, y), every.fit(X, y))


def test_an_instant_is_predicted_alike_in_any_zone_unit_and_container():
    model, X = fitted("booster"), demand()[0][9 * WEEK : 11 * WEEK]
    expected, start = model.predict(X), X["start"]
    for other in (
        start.dt.tz_convert("Asia/Tokyo").dt.as_unit("s").to_frame(),
        pl.DataFrame({"start": start.dt.tz_convert("UTC").dt.to_pydatetime().tolist()}),
        X.to_dict("records"),
    ):
        assert np.array_equal(model.predict(other), expected)
    assert model.predict([{"start": start.iloc[-1].to_pydatetime()}]) == expected[-1]
    assert np.isfinite(model.predict([{"start": None}]))


DAYS = pd.date_range("2020-01-01", periods=1500)
HOURS = pd.date_range("2024-01-01", periods=6 * WEEK, freq="h")
TIMES = {
    "hours": HOURS,
    "days": DAYS,
    "working days": DAYS[DAYS.day_of_week < 5],
    "a few dates": DAYS[::200].repeat(100),
}


@pytest.mark.parametrize("name", TIMES)
def test_noise_trends_steps_and_random_walks_get_no_part(name):
    times = TIMES[name]
    elapsed = ((times - times[0]) / (times[-1] - times[0])).to_numpy()
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(size=len(times))
        y = np.c_[noise, elapsed, elapsed**3, 9 * elapsed + noise, elapsed > 0.4, noise.cumsum()]
        assert found(times, y) == []


@pytest.mark.parametrize(
    ("times", "signal", "expected"),
    [
        (HOURS, HOURS.hour > 17, ["hour"]),
        (HOURS[::12], 3 * (HOURS[::12].hour > 0), ["hour"]),
        (
            HOURS,
            np.where(HOURS.day_of_week > 4, 1, -0.4) * (HOURS.hour // 12 - 0.5),
            ["hour", "weekday"],
        ),
        (DAYS, DAYS.day_of_week == 2, ["weekday"]),
        (DAYS, DAYS.day == 25, ["day of the month"]),
        (DAYS, DAYS.month == 12, ["month"]),
    ],
)
def test_just_the_parts_that_matter_are_found_on_top_of_a_trend(times, signal, expected):
    noise = np.random.default_rng(0).normal(0, 0.3, len(times))
    assert found(times, np.asarray(signal) + noise + np.linspace(0, 5, len(times))) == expected


def test_rows_count_by_their_weights():
    rng = np.random.default_rng(0)
    times, has_cycle = HOURS.repeat(2), np.tile([True, False], len(HOURS))
    y = has_cycle * (times.hour > 11) + rng.normal(size=len(times))
    assert found(times, y, has_cycle * 1e200) == ["hour"]
    assert found(times, y, ~has_cycle * 1.0) == found(times, y, 1e-6 + ~has_cycle) == []


def test_a_class_that_comes_at_night_gives_the_hour():
    X, rng = pd.DataFrame({"start": HOURS}), np.random.default_rng(0)
    y = np.where(HOURS.hour < 5, "night", rng.choice(["a", "b"], len(X)))
    for model in (
        gputrees.RandomForestClassifier(3),
        gputrees.GradientBoostingClassifier(n_estimators=3),
    ):
        assert parts(model.set_params(random_state=0).fit(X, y)) == ["hour"]


@pytest.mark.parametrize("name", ["booster", "forest"])
def test_a_monotone_time_gets_no_part(name):
    X, y = demand(4)
    model = clone(MODELS[name]).set_params(n_estimators=5, monotonic_cst={"start": 1}).fit(X, y)
    assert parts(model) == []
    assert (np.diff(model.predict(X)) >= 0).all()


@pytest.mark.parametrize("name", MODELS)
def test_every_engine_gives_the_same_model(engine, name):
    X, y = mixed()
    model = clone(MODELS[name]).set_params(n_estimators=2, max_depth=4)
    expected = clone(model).set_params(engine="array").fit(X, y)
    assert parts(model.fit(X, y)) == ["hour", "weekday", "month"]
    assert gputrees.same_model(model, expected)
    assert np.array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("name", ["booster", "forest"])
def test_a_warm_start_from_a_file_equals_one_longer_fit(name):
    (X, y), file = mixed(), io.BytesIO()
    whole = clone(MODELS[name]).set_params(n_estimators=6).fit(X, y)
    clone(whole).set_params(n_estimators=3).fit(X, y).save(file)
    model = gputrees.load(io.BytesIO(file.getvalue())).set_params(n_estimators=6, warm_start=True)
    model.fit(X.assign(start=X["start"].dt.tz_convert("UTC")), y)
    assert gputrees.same_model(model, whole)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), whole.predict(X))


def test_a_warm_start_adds_the_parts_of_its_own_rows():
    (X, y), model = mixed(), clone(MODELS["booster"]).set_params(n_estimators=3, warm_start=True)
    before = model.fit(X[:30], y[:30]).predict(X)
    assert parts(model) == []
    assert parts(model.set_params(n_estimators=6).fit(X, y)) == ["hour", "weekday", "month"]
    assert np.array_equal(model.truncated(3).predict(X), before)


def test_each_of_several_targets_has_its_own_parts():
    X, model = pd.DataFrame({"start": DAYS}), GradientBoostingRegressor(n_estimators=4)
    y = np.c_[DAYS.month > 6, DAYS.day_of_week > 4] * 1.0
    alone = np.stack([clone(model).fit(X, each).predict(X) for each in y.T], axis=1)
    assert np.array_equal(model.fit(X, y).predict(X), alone)
    assert {"month", "weekday"} <= set(parts(model))


def test_early_stopping_reads_the_parts_of_the_validation_rows():
    (X, y), n = demand(6), 4 * WEEK
    model = GradientBoostingRegressor(n_estimators=40, n_iter_no_change=3, random_state=0)
    model.fit(X[:n], y[:n], X_val=X[n:], y_val=y[n:])
    assert model.validation_history_.min() < 0.2 * model.validation_history_[0]


def test_models_whose_parts_are_in_other_zones_differ():
    times = HOURS.tz_localize("UTC")
    frames = [pd.DataFrame({"start": times.tz_convert(zone)}) for zone in ("UTC", "Europe/London")]
    winter, summer = (DecisionTreeRegressor().fit(X, HOURS.hour > 11) for X in frames)
    assert np.array_equal(winter.trees_.nodes, summer.trees_.nodes)
    assert not gputrees.same_model(winter, summer)


def test_explanations_speak_of_the_one_column():
    (X, y), model = mixed(), clone(MODELS["forest"]).set_params(max_depth=5)
    values = model.fit(X, y).shap_values(X[:20])
    assert values.shape == (20, 4) and model.feature_importances_.shape == (4,)
    assert np.allclose(model.expected_value_ + values.sum(axis=1), model.predict(X[:20]))
    rises = gputrees.oob_permutation_importance(model, X, y).importances_mean
    assert list(X.columns[np.argsort(rises)[-2:]]) == ["start", "due"]


def test_text_and_the_trees_arrays_name_the_part():
    model = DecisionTreeRegressor().fit(pd.DataFrame({"start": DAYS}), DAYS.day_of_week > 4)
    assert "weekday of start <= Friday: 0" in gputrees.export_text(model)
    tree = model.tree_
    assert (tree.feature[0], tree.threshold_key[0]) == (0, 4) and np.isnan(tree.threshold[0])
    assert tree.calendar_part.tolist() == ["weekday", "", ""]
    assert "weekday Thursday, weekday Friday}" in export_graphviz(model)
