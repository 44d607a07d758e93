"""`GradientBoostingRanker`: its derivatives, its NDCG, and all that it shares with the boosters."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from gputrees.engines.cpu import CpuEngine
from gputrees.training.queries import queries_of
from gputrees.training.samples import Sample
from tests.engines.choice import OTHERS, assert_same_trees, fit_on


def searches(seed, n_rows, n_queries):
    """The rows of a query are scattered. A shop of 40 matters, as does a number."""
    random = np.random.default_rng(seed)
    shops, price = random.integers(40, size=n_rows), random.normal(size=n_rows)
    merit = np.sin(shops) - price + random.normal(0, 0.5, n_rows)
    shops = [f"shop {each}" for each in shops]
    X = pd.DataFrame({"shop": shops, "price": price, "noise": random.random(n_rows)})
    return X, np.digitize(merit, [0, 1, 2]), random.integers(n_queries, size=n_rows)


X, Y, GROUPS = searches(0, 1500, 60)
X_NEW, Y_NEW, GROUPS_NEW = searches(1, 600, 30)
VALIDATION = {"X_val": X_NEW, "y_val": Y_NEW, "groups_val": GROUPS_NEW}


def ranker(n_estimators=5, **parameters):
    return gt.GradientBoostingRanker(n_estimators, random_state=0, **parameters)


@pytest.fixture(scope="module")
def model():
    return ranker().fit(X, Y, groups=GROUPS, **VALIDATION)


def test_derivatives_are_the_sums_over_each_pair_of_rows():
    random = np.random.default_rng(0)
    y, raw = random.integers(4, size=40).astype(float), np.sort(random.normal(size=40))[::-1]
    discounts, gains = 1 / np.log2(np.minimum(np.arange(40), 23) + 2), 2**y - 1
    ideal, expected = np.sort(gains)[::-1][:3] @ discounts[:3], np.zeros((2, 40))
    for better, worse in zip(*np.nonzero(y[:, None] > y), strict=True):
        change = (gains[better] - gains[worse]) * abs(discounts[better] - discounts[worse]) / ideal
        change /= 0.01 + abs(raw[better] - raw[worse])
        wrong = 1 / (1 + np.exp(raw[better] - raw[worse]))
        expected[0, [better, worse]] += change * wrong, -change * wrong
        expected[1, [better, worse]] += change * wrong * (1 - wrong)
    total = np.abs(expected[0]).sum()
    queries = queries_of(Sample.of(y, None, None, np.zeros(40, int)), 3)
    found = ArrayEngine().pair_sums(queries, raw)
    np.testing.assert_allclose(found[1:], expected * np.log2(1 + total) / total, atol=1e-8)
    np.testing.assert_allclose(found[0], 1 - gains[:3] @ discounts[:3] / ideal)


@settings(max_examples=60)
@given(
    n_rows=st.sampled_from([1, 2, 9, 70, 2500]),
    n_queries=st.sampled_from([1, 3, 40]),
    cutoff=st.sampled_from([1, 10, 100]),
    grade=st.sampled_from([1e-30, 0.3, 1, 1e4]),
    spread=st.sampled_from([0, 0.1, 3, 1e4]),
    seed=st.integers(0, 99),
)
def test_the_cpu_kernel_gives_the_array_codes_bits(n_rows, n_queries, cutoff, grade, spread, seed):
    random = np.random.default_rng(seed)
    y, groups = random.integers(4, size=n_rows) * grade, random.integers(n_queries, size=n_rows)
    queries = queries_of(Sample.of(y, None, None, groups), cutoff)
    raw, engine = (random.normal(size=n_rows) * spread).round(1), CpuEngine(2)
    with engine.scope():
        found = engine.pair_sums(queries, raw)
    assert np.isfinite(found).all() and found[0].min() >= 0 and found[0].max() <= 1
    np.testing.assert_array_equal(found, ArrayEngine(chunk_size=9000).pair_sums(queries, raw))


@pytest.mark.parametrize("other", OTHERS)
def test_every_engine_gives_the_same_model_and_histories(other):
    estimator = ranker(3, max_leaf_nodes=4, n_iter_no_change=3, subsample=0.8)
    data = X[:240], Y[:240], 0.5 + np.arange(240) % 3
    found, expected = (
        fit_on(each, estimator, *data, groups=GROUPS[:240] % 6) for each in (other, "array")
    )
    assert found.n_estimators_ > 0
    assert_same_trees(found, expected)
    np.testing.assert_array_equal(found.loss_history_, expected.loss_history_)
    np.testing.assert_array_equal(found.validation_history_, expected.validation_history_)


@pytest.mark.parametrize(("n_rounds", "cutoff"), [(0, 10), (1, 3), (5, 10), (5, 1000)])
def test_the_score_and_both_histories_are_scikit_learns_ndcg_even_with_ties(n_rounds, cutoff):
    weights, new_weights = 1.0 + np.arange(len(Y)) % 4, 1.0 + GROUPS_NEW % 3
    model = ranker(n_rounds, ndcg_at=cutoff, max_depth=2)
    validation = VALIDATION | {"X_val": X_NEW[["price"]], "sample_weight_val": new_weights}
    model.fit(X[["price"]], Y, weights, groups=GROUPS, **validation)
    for table, y, groups, given_weights, history in [
        (X, Y, GROUPS, weights, model.loss_history_),
        (X_NEW, Y_NEW, GROUPS_NEW, new_weights, model.validation_history_),
    ]:
        predicted, queries = model.predict(table[["price"]]), groups == np.unique(groups)[:, None]
        each = [ndcg_score([2.0 ** y[q] - 1], [predicted[q]], k=cutoff) for q in queries]
        expected = np.average(each, weights=[given_weights[q].mean() for q in queries])
        found = model.score(table[["price"]], y, given_weights, groups=groups)
        assert (found, 1 - history[-1]) == pytest.approx((expected, expected), abs=1e-9)


def test_a_query_of_equally_relevant_rows_scores_one(model):
    assert model.score(X[:5], [0, 0, 2, 2, 1], groups=list("aabbc")) == 1


def test_the_names_of_queries_and_rows_of_no_weight_change_nothing(model):
    assert gt.same_model(model, ranker().fit(X, Y, groups=[f"q{-each}" for each in GROUPS]))
    table, weights = X[["price"]], np.arange(len(Y)) % 5 > 0
    expected = ranker().fit(table[weights], Y[weights], groups=GROUPS[weights])
    assert gt.same_model(expected, ranker().fit(table, Y, weights, groups=GROUPS))


def test_weights_decide_between_queries_that_disagree():
    y = np.where(GROUPS % 2, Y, 3 - Y)
    for heavy in (0, 1):
        model = ranker().fit(X, y, np.where(heavy == GROUPS % 2, 9, 1), groups=GROUPS)
        assert np.corrcoef(model.predict(X_NEW), Y_NEW)[0, 1] * (2 * heavy - 1) > 0.5


def test_an_offset_is_a_ranking_to_improve_on():
    model = ranker().fit(X, Y, groups=GROUPS, offset=Y)
    assert model.loss_history_[0] == 0
    np.testing.assert_allclose(model.predict(X, offset=Y), model.predict(X, offset=0) + Y)


def test_early_stopping_keeps_the_round_of_the_best_ndcg():
    model = ranker(200, n_iter_no_change=5).fit(X, Y, groups=GROUPS, **VALIDATION)
    history = model.validation_history_
    assert history.argmin() == model.n_estimators_ == len(history) - 6
    assert f"1 - NDCG@10 {history.min():.4g}" in model.describe()
    assert gt.plot_loss(model, ax=Figure().subplots()).get_ylabel() == "1 - NDCG@10"


@pytest.mark.parametrize("seed", range(4))
def test_the_queries_that_are_set_aside_include_one_that_can_be_ranked(seed):
    model = ranker(n_iter_no_change=5).set_params(random_state=seed)
    assert model.fit(X, Y * (GROUPS < 2), groups=GROUPS).validation_history_[0] > 0


@pytest.mark.parametrize("stopping", [{}, {"n_iter_no_change": 9, "max_depth": 1}])
def test_a_warm_start_gives_the_model_of_one_fit(stopping):
    model = ranker(2, warm_start=True, **stopping).fit(X, Y, groups=GROUPS)
    model.set_params(n_estimators=5).fit(X, Y, groups=GROUPS)
    assert model.n_estimators_ > 2
    assert gt.same_model(model, ranker(**stopping).fit(X, Y, groups=GROUPS))
    with pytest.raises(ValueError, match=r"must keep .*ndcg@10"):
        model.set_params(n_estimators=6, ndcg_at=5).fit(X, Y, groups=GROUPS)


def test_a_file_and_a_pickle_hold_the_whole_ranker(model):
    model.save(file := io.BytesIO())
    for copy in gt.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model)):
        assert type(copy) is type(model) and copy.describe() == model.describe()
        np.testing.assert_array_equal(copy.predict(X_NEW), model.predict(X_NEW))
        assert gt.same_model(clone(copy).fit(X, Y, groups=GROUPS), model)


def test_shap_values_and_stages_add_up_to_the_predictions(model):
    predicted, values = model.predict(X_NEW), model.shap_values(X_NEW)
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, predicted, atol=1e-9)
    np.testing.assert_array_equal(list(model.staged_predict(X_NEW))[-1], predicted)
    assert np.abs(values).mean(axis=0).argmin() == model.feature_importances_.argmin() == 2
    assert "price" in gt.export_text(model, tree=0)


def test_a_search_routes_groups_to_the_fit_and_the_score():
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(ranker(), {"n_estimators": [0, 5]}, cv=GroupKFold(2))
        search.fit(X, Y, groups=GROUPS)
    assert search.best_params_ == {"n_estimators": 5} and search.best_score_ > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": None}, "needs groups,"),
        ({"groups": np.bincount(GROUPS)}, "groups has 60"),
        ({"groups": np.where(Y, GROUPS, np.nan)}, "groups has a missing value"),
        ({"groups": np.arange(len(Y))}, "No query in groups has two rows whose y differs"),
        ({"y": GROUPS % 3}, "No query in groups"),
        ({"sample_weight": Y == 1}, "No query in groups"),
        ({"y": Y - 1}, "y holds -1"),
        ({"y": np.where(Y, Y, np.inf)}, r"\by\b"),
        ({"y": np.where(Y, Y, np.nan)}, r"\by\b"),
        ({"y": np.c_[Y, Y]}, "y has several columns"),
        (VALIDATION | {"groups_val": None}, "needs groups_val"),
        (VALIDATION | {"groups_val": GROUPS}, "groups_val has 1"),
        (VALIDATION | {"y_val": -Y_NEW}, "y_val holds -3"),
        (VALIDATION | {"y_val": 0 * Y_NEW}, "No query in groups_val has two rows whose y_val"),
        ({"groups_val": GROUPS}, "needs both X_val and y_val"),
        ({"y": Y * (GROUPS == 0)}, "too few groups to set any aside"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        ranker(n_iter_no_change=2).fit(X, **{"y": Y, "groups": GROUPS} | change)


def test_a_score_needs_groups(model):
    with pytest.raises(ValueError, match="needs groups"):
        model.score(X, Y)


@pytest.mark.parametrize("engine", ["array", "fused"])
def test_one_huge_query_takes_memory_by_its_rows_and_not_by_their_pairs(engine):
    table = np.random.default_rng(0).random((50_000, 1))
    y, model = table[:, 0] * 4, ranker(1, engine=engine, device="cpu")
    model.fit(table[:99], y[:99], groups=np.zeros(99))
    tracemalloc.start()
    try:
        model.fit(table, y, groups=np.zeros(len(y)))
        assert tracemalloc.get_traced_memory()[1] < 200e6  # All pairs would take 20 GB.
    finally:
        tracemalloc.stop()
    assert model.loss_history_[1] < model.loss_history_[0] / 2
