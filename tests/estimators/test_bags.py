"""Weights decide how often a forest draws each row."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from gputrees.storage import state
from gputrees.training.sampling import Sampling
from gputrees.training.strata import Strata, draw_rates

X = np.random.default_rng(0).normal(size=(400, 3))
Y = 1 * (X[:, 0] > np.sort(X[:, 0])[359])  # one row in ten


def forest(kind=gt.RandomForestClassifier, n_trees=8, **options):
    return kind(n_trees, **{"class_weight": "balanced", "random_state": 0} | options)


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from([1e-300, 0.3, 1.0, 7.0, 1e300])),
        min_size=1,
        max_size=60,
    ),
    st.sampled_from([None, 1, 25, 300]),
)
def test_a_bag_has_its_size_and_gives_each_stratum_its_due(rows, n_draws):
    labels, weights = map(np.array, zip(*rows, strict=True))
    if (rates := draw_rates(labels, weights, bool(n_draws))) is None:
        rates = np.ones(len(labels))
    sampling = Sampling(5, len(labels), n_draws, None, strata := Strata.of(5, rates))
    np.testing.assert_array_equal(strata.rates[strata.numbers], rates)
    counts = sampling.counts(ArrayEngine(), 2, 3)[0]
    np.testing.assert_array_equal(counts, np.bincount(sampling.samples(2), minlength=len(labels)))
    assert counts.sum() == n_draws if n_draws else counts.max() == 1
    assert counts.max() <= sampling.room.times
    drawn, due = np.bincount(strata.numbers, counts), strata.rates * strata.sizes
    # A stratum of one or two rows may be spared whole. The others' dues then rise by one factor.
    is_kept = (strata.sizes > 2) | (drawn > 0) | (n_draws is None)
    least, most = (n_draws / each.sum() if n_draws else 1 for each in (due, due[is_kept]))
    lows, highs = ((drawn + error)[is_kept] / due[is_kept] for error in (-1.001, 1.001))
    assert max(least, lows.max()) <= min(most, highs.min())


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {1: 9}])
def test_a_bag_holds_the_classes_by_their_weight(class_weight):
    bags = forest(class_weight=class_weight, max_samples=100).fit(X, Y).estimators_samples_
    assert [(len(bag), Y[bag].sum()) for bag in bags] == [(100, 50)] * 8


@pytest.mark.parametrize("kind", [gt.RandomForestClassifier, gt.ExtraTreesClassifier])
def test_sample_weights_that_go_by_class_are_class_weights(kind):
    by_row = forest(kind, class_weight=None).fit(X, Y, np.where(Y, 9, 1))
    assert gt.same_model(by_row, forest(kind, class_weight={1: 9}).fit(X, Y))


@pytest.mark.parametrize("kind", [gt.RandomForestClassifier, gt.RandomForestRegressor])
def test_a_row_is_drawn_by_its_weight_and_is_still_out_of_some_bags(kind):
    weights = np.random.default_rng(1).lognormal(size=400)
    model = kind(300, max_depth=1, random_state=0).fit(X, Y, weights)
    counts = np.array([np.bincount(bag, minlength=400) for bag in model.estimators_samples_])
    due = weights.clip(max=np.sort(weights)[-10])
    thirds = np.array_split(weights.argsort(), 3)
    found, expected = ([each[rows].sum() for rows in thirds] for each in (counts.mean(0), due))
    np.testing.assert_allclose(found, np.array(expected) / due.mean(), rtol=0.08)
    times_out, strata = (counts == 0).mean(axis=0), model._fit.bagged.sampling.strata
    assert times_out.min() > 0.06
    assert np.abs(times_out - strata.chances_out(400)[strata.numbers]).mean() < 0.04


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample"])
def test_a_root_holds_the_weight_of_each_class(class_weight):
    weights = np.random.default_rng(1).lognormal(Y)
    model = forest(n_trees=40, class_weight=class_weight, max_depth=1).fit(X, Y, weights)
    totals = np.bincount(Y, weights) / (np.bincount(Y) if class_weight else 1)
    found = np.mean([tree.tree_.value[0, 0] for tree in model], axis=0)
    np.testing.assert_allclose(found, totals / totals.sum(), atol=0.02)


def test_without_a_bootstrap_other_sample_weights_leave_every_row_in_each_tree():
    weights = np.random.default_rng(1).exponential(size=400)
    for model in (gt.ExtraTreesClassifier(3), gt.ExtraTreesRegressor(3)):
        assert model.fit(X, Y, weights).trees_.leaf_rows.sum() == 3 * 400


def test_neither_one_heavy_row_nor_a_huge_class_weight_fills_the_bags():
    heavy = forest().fit(X, Y, np.where(np.arange(400) == Y.argmax(), 1e9, 1))
    np.testing.assert_array_equal(heavy.estimators_samples_, forest().fit(X, Y).estimators_samples_)
    assert (forest(class_weight={1: 1e9}).fit(X, Y).predict(X)[Y == 0] == 0).mean() > 0.7


def test_a_single_tree_sees_every_row():
    assert (
        gt.DecisionTreeClassifier(class_weight="balanced").fit(X, Y).trees_.leaf_rows.sum() == 400
    )


def test_a_stored_forest_knows_its_weighted_bags(tmp_path):
    weights = 1.0 * (np.arange(400) % 7 > 0)
    model = forest(n_trees=80, oob_score=True).fit(X, Y, weights)
    expected = gt.oob_permutation_importance(model, X, Y, weights).importances
    model.save(tmp_path / "model")
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        is_out = np.array([~np.isin(np.arange(400), bag) for bag in copy.estimators_samples_])
        shares = np.array([tree.predict_proba(X)[:, 1] for tree in copy])
        means = (shares * is_out).sum(axis=0) / is_out.sum(axis=0)
        np.testing.assert_allclose(means, copy.oob_decision_function_[:, 1])
        found = gt.oob_permutation_importance(copy, X, Y, weights).importances
        np.testing.assert_array_equal(found, expected)
    longer = forest(n_trees=82, oob_score=True).fit(X, Y, weights)
    copy.set_params(n_estimators=82, warm_start=True).fit(X, Y, weights)
    assert gt.same_model(copy, longer) and copy.oob_score_ == longer.oob_score_


def test_the_out_of_bag_score_keeps_the_classes_in_proportion_when_few_trees_miss_rows():
    with pytest.warns(UserWarning, match="in every tree's bag"):
        model = forest(n_trees=4, oob_score=lambda truth, _: truth.mean()).fit(X, Y)
    assert model.oob_score_ == 0.1


@pytest.mark.parametrize(
    ("name", "value"),
    [("draw_rates", 0.0), ("draw_rates", np.nan), ("draw_rates", 1e9), ("strata", 2)],
)
def test_damaged_strata_are_refused(name, value):
    fields, arrays = state.pack(forest().fit(X, Y)._fit)
    arrays[name][0] = value
    with pytest.raises(ValueError, match=name):
        state.unpack(fields, arrays)


def test_an_export_claims_no_bags_that_the_trees_did_not_have():
    model = forest(gt.ExtraTreesClassifier).fit(X, Y)
    assert not hasattr(gt.to_sklearn(model), "estimators_samples_")
    kept = gt.to_sklearn(model, keep_samples=True).estimators_samples_
    np.testing.assert_array_equal(kept, model.estimators_samples_)
