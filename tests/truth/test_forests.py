"""Trees and forests, held to a known truth on rows that they have not seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, recall_score

import gputrees as gt
from tests.explain.frames import plain

REGRESSORS = [gt.RandomForestRegressor, gt.ExtraTreesRegressor]
CLASSIFIERS = [gt.RandomForestClassifier, gt.ExtraTreesClassifier]
NOISES = {
    "even": lambda X, normal: 0.5 * normal,
    "faint": lambda X, normal: 0.03 * normal,
    "uneven": lambda X, normal: np.abs(X[:, 0]) * normal,
    "skewed": lambda X, normal: np.exp(normal),
}
each = pytest.mark.parametrize


def numbers(seed, n_rows, n_columns=2, noise="even"):
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (n_rows, n_columns))
    signal = np.sin(2 * X[:, 0]) + X[:, 1:2].sum(axis=1)
    return X, signal + NOISES[noise](X, generator.normal(size=n_rows))


def events(seed, n_rows):
    """About 8% of the labels are 1."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 6))
    return X, 1 * (1.3 * X[:, 0] + X[:, 1] + generator.logistic(size=n_rows) > 3.4)


def with_shops(X, y, seed):
    """Add a category of 300 levels, each with an effect of its own."""
    shops = np.random.default_rng(seed).integers(300, size=len(X))
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(shops, range(300)))
    return frame, y + np.random.default_rng(300).normal(size=300)[shops]


def coverage(model, X, y, share=0.9, weights=None):
    low, high = model.predict_quantiles(X, [0.5 - share / 2, 0.5 + share / 2]).T
    return np.average((low <= y) & (y <= high), weights=weights)


def keeping(kind=gt.RandomForestRegressor, **options):
    return kind(keep_targets=True, random_state=0, **options)


@each("kind", REGRESSORS)
@each(
    ("n_columns", "noise"),
    [(1, "even"), (2, "even"), (6, "even"), (6, "faint"), (1, "uneven"), (3, "skewed")],
)
def test_intervals_cover_their_share_and_beat_plain_leaves(kind, n_columns, noise):
    model = keeping(kind).fit(*numbers(0, 2000, n_columns, noise))
    X, y = numbers(1, 2000, n_columns, noise)
    for share, error in [(0.5, 0.06), (0.9, 0.03), (0.98, 0.02)]:
        assert coverage(model, X, y, share) == pytest.approx(share, abs=error)

    def loss(model):
        found = zip(model.predict_quantiles(X, [0.05, 0.95]).T, [0.05, 0.95], strict=True)
        return sum(mean_pinball_loss(y, bounds, alpha=alpha) for bounds, alpha in found)

    assert loss(model) <= loss(plain(model))


@each("options", [{"n_estimators": 3}, {"max_samples": 0.1}, {"min_samples_leaf": 20}])
def test_intervals_cover_their_share_under_other_settings(options):
    model = keeping(**options).fit(*numbers(0, 1500))
    assert coverage(model, *numbers(1, 2000)) == pytest.approx(0.9, abs=0.03)


def test_intervals_cover_their_share_of_the_weight():
    (X, y), (fresh, truth) = numbers(0, 2500), numbers(1, 3000)
    model = keeping().fit(X, y, np.exp(0.7 * y))
    assert coverage(model, fresh, truth, 0.9, np.exp(0.7 * truth)) == pytest.approx(0.9, abs=0.03)


def test_intervals_cover_their_share_despite_copies_categories_and_warm_starts():
    (X, y), fresh = numbers(0, 1000), numbers(1, 2000)
    copied = keeping().fit(X.repeat(3, axis=0), y.repeat(3))
    warm = keeping(n_estimators=50, warm_start=True).fit(*numbers(2, 1000))
    for model in (copied, warm.set_params(n_estimators=100).fit(X, y)):
        assert coverage(model, *fresh) == pytest.approx(0.9, abs=0.03)
    model = keeping().fit(*with_shops(*numbers(0, 2000), 0))
    assert coverage(model, *with_shops(*fresh, 1)) == pytest.approx(0.9, abs=0.03)


def test_each_target_is_calibrated_by_itself():
    (X, y), (fresh, truth) = numbers(0, 1500), numbers(1, 2000)
    model = keeping().fit(X, np.column_stack([y, X.sum(axis=1)]))
    low, high = model.predict_quantiles(fresh, [0.05, 0.95]).transpose(2, 0, 1)
    truth = np.column_stack([truth, fresh.sum(axis=1)])
    assert ((low <= truth) & (truth <= high)).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)


def test_a_quantile_of_counts_has_its_share_between_those_below_and_those_up_to_it():
    X = numbers(0, 4000)[0]
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    shares = np.array([0.05, 0.5, 0.95])
    found = keeping().fit(X[:2000], y[:2000]).predict_quantiles(X[2000:], shares)
    assert ((y[2000:, None] < found).mean(axis=0) < shares + 0.01).all()
    assert ((y[2000:, None] <= found).mean(axis=0) > shares - 0.01).all()


@each("kind", CLASSIFIERS)
def test_class_weights_move_recall_toward_the_classes_that_they_favour(kind):
    (X, y), (fresh, truth) = events(0, 3000), events(1, 8000)

    def recall(class_weight):
        model = kind(50, class_weight=class_weight, random_state=0).fit(X, y)
        return recall_score(truth, model.predict(fresh))

    against, even, toward = map(recall, [{0: 4}, None, {1: 3}])
    assert against + 0.02 < even < toward - 0.04
    assert min(map(recall, ["balanced", "balanced_subsample"])) > even + 0.12


@each("kind", [gt.RandomForestRegressor, gt.RandomForestClassifier])
@each(("share", "weight"), [(0.7, 0.01), (0.95, 1e-6)])
def test_wrong_rows_of_little_weight_do_little_harm(kind, share, weight):
    (X, y), (fresh, truth) = numbers(0, 4000), numbers(1, 2000)
    is_wrong = np.random.default_rng(2).random(4000) < share
    y = np.where(is_wrong, -y, y)
    if kind is gt.RandomForestClassifier:
        y, truth = y > 0, truth > 0
    weighted = kind(40, random_state=0).fit(X, y, np.where(is_wrong, weight, 1))
    clean = kind(40, random_state=0).fit(X[~is_wrong], y[~is_wrong])
    assert weighted.score(fresh, truth) > clean.score(fresh, truth) - 0.06


def test_weights_that_fade_with_age_follow_a_drift_into_later_rows():
    (X, y), (later, truth) = numbers(0, 4000), numbers(1, 2000)
    ages = np.linspace(1, 0, 4000)
    y = y - 2 * ages * X[:, 1]
    even, faded = (
        gt.RandomForestRegressor(40, random_state=0).fit(X, y, weights).score(later, truth)
        for weights in (None, np.exp(-8 * ages))
    )
    assert even < 0.4 and faded > 0.7


def test_class_weights_reach_each_label_column():
    (X, y), (fresh, truth) = events(0, 3000), events(1, 8000)
    labels = np.column_stack([X[:, 2] > 0, y])
    even, balanced = (
        gt.RandomForestClassifier(50, class_weight=weights, random_state=0).fit(X, labels)
        for weights in (None, "balanced")
    )
    before, after = (recall_score(truth, model.predict(fresh)[:, 1]) for model in (even, balanced))
    assert after > before + 0.08


@each("kind", CLASSIFIERS)
def test_large_leaves_give_the_shares_of_the_weight(kind):
    model = kind(20, class_weight={1: 5}, min_samples_leaf=50, random_state=0)
    X, y = events(1, 8000)
    shares = model.fit(*events(0, 6000)).predict_proba(X)[:, 1]
    weights = np.where(y, 5, 1)
    assert np.average(shares - y, weights=weights) == pytest.approx(0, abs=0.03)


@each("options", [{}, {"max_samples": 0.2}, {"max_depth": 4}])
def test_probabilities_of_a_rare_class_add_up_to_its_count(options):
    model = gt.RandomForestClassifier(50, random_state=0, **options).fit(*events(0, 6000))
    X, y = events(1, 10000)
    assert model.predict_proba(X)[:, 1].sum() == pytest.approx(y.sum(), rel=0.1)


@each("kind", [*REGRESSORS, gt.DecisionTreeRegressor])
@each("least_rows", [5, 100])
def test_poisson_predictions_add_up_to_the_claims(kind, least_rows):
    generator = np.random.default_rng(0)
    X, years = generator.normal(size=(24000, 4)), generator.uniform(0.2, 1, 24000)
    due = 0.1 * np.exp(0.5 * X[:, 0]) * years
    claims = generator.poisson(due[:12000])
    model = kind(criterion="poisson", min_samples_leaf=least_rows, random_state=0)
    if kind in REGRESSORS:
        model.set_params(n_estimators=8)
    model.fit(X[:12000], claims / years[:12000], years[:12000])
    assert model.predict(X[12000:]) @ years[12000:] == pytest.approx(due[12000:].sum(), rel=0.1)


@each("options", [{}, {"max_samples": 0.2}, {"class_weight": "balanced"}])
def test_out_of_bag_recall_and_accuracy_are_those_of_new_rows(options):
    (X, y), (fresh, truth) = events(0, 5000), events(1, 10000)
    model = gt.RandomForestClassifier(oob_score=True, random_state=0, **options).fit(X, y)
    assert model.oob_score_ == pytest.approx(model.score(fresh, truth), abs=0.015)
    found = recall_score(y, model.oob_decision_function_.argmax(axis=1))
    assert found == pytest.approx(recall_score(truth, model.predict(fresh)), abs=0.06)


@each("is_weighted", [False, True])
def test_out_of_bag_r_squared_is_that_of_new_rows_also_after_a_warm_start(is_weighted):
    X, y = numbers(0, 2000, 4)
    weights = np.random.default_rng(0).exponential(size=2000) ** is_weighted
    model = gt.RandomForestRegressor(40, oob_score=True, warm_start=True, random_state=0)
    model.fit(X, y, weights).set_params(n_estimators=80).fit(X, y, weights)
    assert model.oob_score_ == pytest.approx(model.score(*numbers(1, 4000, 4)), abs=0.02)


def test_permutation_importances_give_heavy_rows_their_due_though_few_bags_miss_them():
    generator = np.random.default_rng(0)
    X, is_heavy = generator.normal(size=(4000, 2)), generator.random(4000) < 0.2
    # Column 0 decides the heavy rows, and column 1 the light ones. Each kind has half the weight.
    X = np.column_stack([X, is_heavy])
    y, weights = np.sign(np.where(is_heavy, X[:, 0], X[:, 1])), np.where(is_heavy, 4, 1)
    model = gt.RandomForestRegressor(40, random_state=0).fit(X, y + 9 * is_heavy, weights)
    found = gt.oob_permutation_importance(model, X, y + 9 * is_heavy, weights).importances_mean
    # A shuffle flips half of the signs, at a squared error of 4 each.
    assert found[:2] == pytest.approx([1, 1], abs=0.12)


def test_copies_of_a_row_do_not_make_coin_flips_look_learnable():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(600, 4)).repeat(3, axis=0), generator.integers(2, size=600)
    model = gt.RandomForestClassifier(200, oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="1,200 rows are copies"):
        model.fit(X, y.repeat(3))
    assert model.oob_score_ == pytest.approx(0.5, abs=0.06)
    assert (
        np.abs(gt.oob_permutation_importance(model, X, y.repeat(3)).importances_mean).max() < 0.03
    )


@pytest.mark.filterwarnings("ignore:.*(are copies|every tree's bag)")
def test_an_oversampled_class_is_scored_in_its_share_and_not_by_its_copies():
    def oversampled(X, y):
        return X.repeat(1 + 4 * y, axis=0), y.repeat(1 + 4 * y)

    model = gt.RandomForestClassifier(oob_score=True, random_state=0)
    model.fit(*oversampled(*events(0, 3000)))
    assert model.oob_score_ == pytest.approx(model.score(*oversampled(*events(1, 8000))), abs=0.04)


@pytest.mark.filterwarnings("ignore:.*(are copies|every tree's bag)")
def test_weighted_copies_of_a_row_do_not_make_coin_flips_look_learnable():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(600, 4)).repeat(3, axis=0), generator.integers(2, size=600)
    model = gt.RandomForestClassifier(200, oob_score=True, random_state=0)
    model.fit(X, y.repeat(3), generator.lognormal(size=1800))
    assert model.oob_score_ == pytest.approx(0.5, abs=0.06)


def test_rows_that_are_equal_by_chance_still_score_each_other():
    (X, y), (fresh, truth) = numbers(0, 6000), numbers(1, 6000)
    model = gt.RandomForestClassifier(40, oob_score=True, random_state=0).fit(X.round(), y > 0)
    assert model.oob_score_ == pytest.approx(model.score(fresh.round(), truth > 0), abs=0.03)
