"""Categories whose rows come in groups, as copies or through time, against the known truth."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, cross_validate

import gputrees as gt
from benchmarks import frames
from gputrees import GradientBoostingClassifier as Classifier
from gputrees import GradientBoostingRegressor as Regressor

pytestmark = pytest.mark.filterwarnings("ignore::gputrees.TableWarning")
CLASSIFIERS = {
    "boosting": Classifier(random_state=0),
    "forest": gt.RandomForestClassifier(30, random_state=0),
    "tree": gt.DecisionTreeClassifier(min_samples_leaf=20, random_state=0),
}
each_family = pytest.mark.parametrize("model", CLASSIFIERS.values(), ids=CLASSIFIERS)


def coded(codes, **columns):
    return pd.DataFrame({"code": pd.Categorical(codes), **columns})


def independent(n_rows, codes, shift=0.0):
    """Two classes that follow two of four numbers, beside a useless category."""
    rng = np.random.default_rng(1)
    a, b, c, d = rng.normal(size=(4, n_rows))
    return coded(codes, a=a, b=b, c=c, d=d), rng.random(n_rows) < expit(1.5 * a + b + shift)


def patients(seed, n_patients=600):
    """Eight visits of each patient, who has one label. No two seeds share a patient."""
    rng, patient = np.random.default_rng(seed), np.arange(n_patients).repeat(8)
    y, (a, b) = (rng.random(n_patients) < 0.35)[patient], rng.normal(size=(2, len(patient)))
    return coded(patient + seed * n_patients, a=a + 1.3 * y, b=b), y


def stores(n_rows, n_stores=100, seed=0):
    """Each store has a weekday profile of its own and the same mean. The noise is 0.3."""
    profiles, rng = np.random.default_rng(9).normal(size=(n_stores, 7)), np.random.default_rng(seed)
    store, day = rng.integers(0, n_stores, n_rows), rng.integers(0, 7, n_rows)
    y = (profiles - profiles.mean(axis=1, keepdims=True))[store, day] + rng.normal(0, 0.3, n_rows)
    return coded(store, day=day, a=rng.normal(size=n_rows), b=rng.normal(size=n_rows)), y


def assert_the_code_does_no_harm(model, X, y, X_new, y_new):
    found = clone(model).fit(X, y).predict_proba(X_new)[:, 1]
    without = clone(model).fit(X.iloc[:, 1:], y).predict_proba(X_new.iloc[:, 1:])[:, 1]
    assert roc_auc_score(y_new, found) > roc_auc_score(y_new, without) - 0.03
    assert found.mean() == pytest.approx(without.mean(), abs=0.04)


@each_family
def test_an_identifier_does_no_harm_where_a_rare_class_is_repeated(model):
    X, y = independent(6000, np.arange(6000), shift=-2.5)
    rows = np.arange(3000).repeat(np.where(y[:3000], 5, 1))
    assert_the_code_does_no_harm(model, X.iloc[rows], y[rows], X[3000:], y[3000:])


@each_family
def test_a_useless_column_does_no_harm_where_every_row_comes_three_times(model):
    X, y = independent(6000, np.random.default_rng(0).integers(0, 1500, 6000))
    rows = np.tile(np.arange(3000), 3)
    assert_the_code_does_no_harm(model, X.iloc[rows], y[rows], X[3000:], y[3000:])


@each_family
def test_new_patients_are_predicted_from_the_other_columns(model):
    assert_the_code_does_no_harm(model, *patients(0), *patients(1))


@pytest.mark.parametrize(("n_days", "n_each"), [(40, 150), (150, 110), (365, 20)])
@pytest.mark.parametrize("model", [Regressor(), gt.RandomForestRegressor(10)])
def test_a_code_for_each_day_leaves_later_days_the_right_mean(model, n_days, n_each):
    rng, day = np.random.default_rng(0), np.arange(n_days).repeat(n_each)
    effects, a = rng.normal(size=n_days), rng.normal(size=len(day))
    y = a + (effects - effects.mean())[day] + rng.normal(0, 0.5, len(day))
    model, new = clone(model).set_params(random_state=0), rng.normal(size=len(day))
    errors = model.fit(coded(day, a=a), y).predict(coded(day + n_days, a=new)) - new
    without = model.fit(a[:, None], y).predict(new[:, None]) - new
    assert abs(errors.mean()) < 0.2
    assert np.hypot(errors.std(), np.hypot(1, 0.5)) < 1.06 * np.hypot(
        without.std(), np.hypot(1, 0.5)
    )


@pytest.mark.parametrize(
    ("n_estimators", "n_series", "most"), [(100, 148, 1.1), ("auto", 25, 1.06)]
)
def test_the_seasons_of_many_series_are_learnt(n_estimators, n_series, most):
    X, y = frames.read("us_employment")
    is_chosen = X["Series_ID"].factorize()[0] < n_series
    X, y = X[is_chosen], y[is_chosen]
    X, is_late = X.drop(columns="year"), (X["year"] >= 2017).to_numpy()
    means = pd.Series(y[~is_late]).groupby([each.to_numpy() for _, each in X[~is_late].items()])
    # The mean of each series in each month is all that these two columns can tell.
    best = means.mean().reindex(pd.MultiIndex.from_frame(X[is_late])).fillna(0)
    model = Regressor(n_estimators, random_state=0).fit(X[~is_late], y[~is_late])
    found = root_mean_squared_error(y[is_late], model.predict(X[is_late]))
    assert found < most * root_mean_squared_error(y[is_late], best)


@pytest.mark.parametrize("model", [Regressor(), gt.RandomForestRegressor(20)])
def test_levels_that_matter_only_through_the_weekday_are_learnt_down_to_the_noise(model):
    X_new, y_new = stores(3000, seed=1)
    fitted = clone(model).set_params(random_state=0).fit(*stores(20_000))
    assert root_mean_squared_error(y_new, fitted.predict(X_new)) < 0.36


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_outliers_do_not_swamp_the_levels_under_a_robust_loss(loss):
    rng, level = np.random.default_rng(0), np.arange(300).repeat(40)
    medians, (a, new) = rng.normal(size=300)[level], rng.normal(size=(2, len(level)))
    y = medians + rng.normal(size=len(level))
    y[rng.choice(len(y), 3)] += 10_000
    model = Regressor(loss=loss, random_state=0).fit(coded(level, a=a), y)
    assert r2_score(medians, model.predict(coded(level, a=new))) > 0.9


def test_the_spread_of_a_level_shows_under_a_quantile_loss():
    rng, level = np.random.default_rng(0), np.arange(300).repeat(40)
    spreads = np.exp(0.7 * rng.normal(size=300))[level]
    model = Regressor(loss="quantile", alpha=0.9, random_state=0)
    model.fit(coded(level), spreads * rng.normal(size=len(level)))
    assert r2_score(1.2816 * spreads, model.predict(coded(level))) > 0.7


def test_levels_whose_effects_an_offset_cancels_are_learnt():
    rng = np.random.default_rng(0)
    level, (a, new) = rng.integers(0, 400, 8000), rng.normal(size=(2, 8000))
    offset = 1.5 * rng.normal(size=400)[level]
    model = Classifier(random_state=0).fit(coded(level, a=a), rng.random(8000) < 0.5, offset=offset)
    assert model.decision_function(coded(level, a=new), offset=offset).std() < 0.55 * offset.std()


def test_the_out_of_bag_score_is_true_with_rare_levels():
    gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        level, a = rng.integers(0, 700, 5000), rng.normal(size=5000)
        X, y = coded(level, a=a), rng.normal(size=700)[level] + a + rng.normal(0, 0.5, 5000)
        forest = gt.RandomForestRegressor(60, oob_score=True, random_state=seed)
        gaps.append(forest.fit(X[:2500], y[:2500]).oob_score_ - forest.score(X[2500:], y[2500:]))
    assert abs(np.mean(gaps)) < 0.03


@pytest.mark.parametrize("validation_rows", ["random", "last"])
def test_copies_do_not_cross_the_rows_that_are_set_aside(validation_rows):
    X, y = independent(5000, np.zeros(5000))
    X = X.to_numpy(float)[:, 1:] + np.random.default_rng(0).normal(size=(5000, 4))
    model = Classifier("auto", validation_rows=validation_rows, random_state=0)
    once, thrice = (
        log_loss(y[1000:], model.fit(X[rows], y[rows]).predict_proba(X[1000:]))
        for rows in (np.arange(1000), np.tile(np.arange(1000), 3))
    )
    assert thrice < once + 0.02


def test_a_column_that_names_the_groups_changes_no_prediction():
    (X, y), (X_new, _) = patients(0, 200), patients(1, 200)
    model = Classifier(20, n_iter_no_change=5, random_state=0)
    found = clone(model).fit(X, y, groups=X["code"]).predict_proba(X_new)
    model.fit(X[["a", "b"]], y, groups=[f"p{each}" for each in X["code"]])
    np.testing.assert_array_equal(found, model.predict_proba(X_new[["a", "b"]]))


@pytest.mark.parametrize("seed", range(8))
def test_two_groups_are_enough_to_learn_the_levels_that_they_share(seed):
    level = np.arange(600) % 50
    y, model = np.sin(level), Regressor(5, learning_rate=0.5, random_state=seed)
    X = coded(level, a=np.random.default_rng(0).normal(size=600))
    assert model.fit(X, y, groups=np.arange(600) < 300).score(X, y) > 0.9


def test_the_validation_loss_is_that_of_new_groups():
    rng, patient = np.random.default_rng(0), np.arange(300).repeat(8)
    X = rng.normal(size=(300, 3))[patient] + rng.normal(0, 0.01, (2400, 3))
    y, model = (rng.random(300) < 0.5)[patient], Classifier(30, n_iter_no_change=30, random_state=0)
    assert model.fit(X, y).validation_history_.min() < 0.5
    assert model.fit(X, y, groups=patient).validation_history_.min() > 0.65


def test_groups_are_routed_from_a_search_unasked():
    X, y = patients(0, 100)
    model, groups, folds = Classifier(3, random_state=0), X["code"].to_numpy(), GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            model, X, y, cv=folds, params={"groups": groups}, return_estimator=True
        )
    rows, _ = next(folds.split(X, y, groups))
    assert gt.same_model(
        found["estimator"][0], model.fit(X.iloc[rows], y[rows], groups=groups[rows])
    )
    assert not gt.same_model(found["estimator"][0], model.fit(X.iloc[rows], y[rows]))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "X has 4 rows, but groups has 2"),
        (["a", None, "b", "b"], "groups has a missing value in row 1"),
        (np.eye(4), "groups has 4 columns"),
        (4 * [7], "too few groups"),
    ],
)
def test_groups_that_cannot_serve_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        Regressor(n_iter_no_change=2).fit(np.eye(4), np.arange(4.0), groups=groups)


def test_the_last_rows_stop_a_fit_as_they_would_if_passed_apart():
    X, y = stores(1000, 10)
    model = Regressor(20, n_iter_no_change=3, validation_rows="last", random_state=0)
    apart = clone(model).fit(X[:900], y[:900], X_val=X[900:], y_val=y[900:])
    assert gt.same_model(model.fit(X, y), apart)
    np.testing.assert_array_equal(model.validation_history_, apart.validation_history_)
    model.fit(X, y, groups=np.arange(1000) // 300)
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 900
    model.set_params(n_estimators="auto").fit(X, y)
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 1000
