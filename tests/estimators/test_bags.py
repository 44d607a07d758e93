"""Class weights decide how often a forest draws each class."""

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


@settings(max_examples=60)
@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=40),
    st.lists(st.sampled_from([1e-300, 0.3, 1.0, 7.0, 1e300]), min_size=4, max_size=4),
    st.sampled_from([None, 1, 25, 300]),
)
def test_a_bag_has_its_size_and_gives_each_stratum_its_due(labels, factors, n_draws):
    labels = np.array(labels)
    if (rates := draw_rates(labels, np.array(factors)[labels], True, bool(n_draws))) is None:
        rates = np.ones(len(labels))
    sampling = Sampling(5, len(labels), n_draws, None, strata := Strata.of(5, rates))
    counts = sampling.counts(ArrayEngine(), 2, 3)[0]
    np.testing.assert_array_equal(counts, np.bincount(sampling.samples(2), minlength=len(labels)))
    assert counts.sum() == n_draws if n_draws else counts.max() == 1
    assert counts.max() <= sampling.room.times
    due = strata.rates * strata.sizes * (n_draws / len(labels) if n_draws else 1)
    assert np.abs([counts[rates == rate].sum() for rate in strata.rates] - due).max() < 1.001


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {1: 9}])
def test_a_bag_holds_the_classes_by_their_weight(class_weight):
    bags = forest(class_weight=class_weight, max_samples=100).fit(X, Y).estimators_samples_
    assert [(len(bag), Y[bag].sum()) for bag in bags] == [(100, 50)] * 8


@pytest.mark.parametrize("kind", [gt.RandomForestClassifier, gt.ExtraTreesClassifier])
def test_sample_weights_that_go_by_class_are_class_weights(kind):
    by_row = forest(kind, class_weight=None).fit(X, Y, np.where(Y, 9, 1))
    assert gt.same_model(by_row, forest(kind, class_weight={1: 9}).fit(X, Y))


def test_other_sample_weights_leave_the_bags_uniform():
    weights = np.random.default_rng(1).exponential(size=400)
    found, expected = (forest(class_weight=None).fit(X, Y, each) for each in (weights, None))
    np.testing.assert_array_equal(found.estimators_samples_, expected.estimators_samples_)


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


@pytest.mark.parametrize("rate", [0.0, np.nan, 1e9])
def test_damaged_rates_are_refused(rate):
    fields, arrays = state.pack(forest().fit(X, Y)._fit)
    arrays["draw_rates"][0] = rate
    with pytest.raises(ValueError, match="draw_rates"):
        state.unpack(fields, arrays)


def test_an_export_claims_no_bags_that_the_trees_did_not_have():
    model = forest(gt.ExtraTreesClassifier).fit(X, Y)
    assert not hasattr(gt.to_sklearn(model), "estimators_samples_")
    kept = gt.to_sklearn(model, keep_samples=True).estimators_samples_
    np.testing.assert_array_equal(kept, model.estimators_samples_)
