import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import gputrees
from gputrees.explain import quantiles as search
from gputrees.explain.pools import pools_of
from gputrees.storage import state
from tests.explain.frames import matrix, plain, raw_frame

SHARES = [0.9, 0.0, 0.137, 0.5, 1.0]


def forest(n_trees=4, kind=gputrees.RandomForestRegressor, **options):
    return kind(n_trees, **{"keep_targets": True, "random_state": 0} | options)


def masses(trained_leaves, leaves, weights):
    """(n_rows, n_training_rows): Meinshausen's weights, summed over the trees."""
    together = (leaves[:, None, :] == trained_leaves) * weights[:, None]
    return (together / together.sum(axis=1, keepdims=True)).sum(axis=2)


def quantiles_of(y, masses):
    order = np.argsort(y)
    running = np.cumsum(masses[:, order], axis=1) / masses.sum(axis=1, keepdims=True)
    goals = np.maximum(np.array(SHARES) - 1e-12, 1e-12)
    return y[order][[np.searchsorted(each, goals) for each in running]]


@settings(max_examples=30)
@given(
    st.integers(0, 2**16),
    st.sampled_from([gputrees.RandomForestRegressor, gputrees.ExtraTreesRegressor]),
    st.sampled_from([0, 2, None]),
    st.sampled_from([0, 1, 48]),
    st.booleans(),
)
def test_uncalibrated_quantiles_are_meinshausens(seed, kind, depth, large_leaf, is_weighted):
    (X, y), other = matrix(seed, 90), matrix(seed + 1, 20)[0]
    weights = np.random.default_rng(seed).choice([0, 0.01, 1, 30.7], 90) ** is_weighted
    model = plain(forest(3, kind, max_depth=depth).fit(X, y.round(1), weights))
    expected = quantiles_of(y.round(1), masses(model.apply(X), model.apply(other), weights))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_LARGE_LEAF", large_leaf)
        patch.setattr(search, "_CPU_CHUNK", 300)
        np.testing.assert_array_equal(model.predict_quantiles(other, SHARES), expected)


@settings(max_examples=20)
@given(st.integers(0, 2**16), st.sampled_from([1, 3, 20, 300]), st.booleans())
def test_a_tree_picks_by_weight_from_the_smallest_subtree_with_enough_rows(seed, size, is_weighted):
    X, y = matrix(seed, 60)
    weights = np.random.default_rng(seed).choice([0.01, 1, 30.7], 60) ** is_weighted
    model = forest(2).fit(X, y.argsort().argsort(), weights)
    pools = next(pools_of(model._fit.bagged.kept_targets, model.trees_, 0, [size], 1))
    picks = pools.picks(model.apply(X) + model.trees_.tree_starts[:-1])
    for number, tree in enumerate(model):
        paths = tree.decision_path(X).toarray().astype(bool)
        for row in range(0, 60, 7):
            node = np.flatnonzero(paths[row] & (paths.sum(axis=0) >= min(size, 60)))[-1]
            due = (paths[:, node] * weights)[y.argsort()]
            found = np.bincount(picks[row, :, number], minlength=60)
            assert np.abs(found - due / due.sum() * picks.shape[1]).max() < 1.001


@pytest.mark.parametrize("n_trees", [1, 7, 600])
def test_calibrated_quantiles_are_targets_that_never_cross_in_any_batch(n_trees):
    X = np.random.default_rng(0).normal(size=(120, 2))
    model = forest(n_trees).fit(X[:80, :1], X[:80, 1])
    assert model._fit.bagged.kept_targets.calibration.pool_rows[0] > 1
    found = model.predict_quantiles(X[:, :1], shares := np.linspace(0, 1, 301))
    assert (np.diff(found) >= 0).all() and np.isin(found, X[:80, 1]).all()
    np.testing.assert_array_equal(
        model.predict_quantiles(X[97:98, :1], shares[30]), found[97:98, 30]
    )


def test_one_leaf_gives_the_quantiles_of_the_targets_repeated_by_their_weights():
    y, weights, shares = np.arange(5.0), np.array([1, 3, 2, 3, 1]), np.arange(11) / 10
    model = forest(7, max_depth=0).fit(np.zeros((5, 1)), y, weights)
    assert model.predict_quantiles([[0]], shares).tolist() == [[0, 0, 1, 1, 1, 2, 2, 3, 3, 3, 4]]


def test_an_interval_on_a_raw_frame_covers_about_its_share_and_never_crosses():
    (X, y), (other, truth) = raw_frame(0, 1500), raw_frame(1, 1000)
    noise = np.random.default_rng(0).normal(size=2500)
    model = forest(20, min_samples_leaf=8).fit(X, y + noise[:1500])
    found = model.predict_quantiles(other, np.linspace(0.1, 0.9, 9))
    assert found.shape == (1000, 9) and (np.diff(found) >= 0).all()
    truth = truth + noise[1500:]
    assert 0.75 < np.mean((found[:, 0] <= truth) & (truth <= found[:, -1])) < 0.87


def test_each_of_several_targets_has_its_own_quantiles():
    X, y = matrix(0)
    model = plain(forest(min_samples_leaf=4).fit(X, Y := np.column_stack([y, np.cos(y)])))
    found, mass = model.predict_quantiles(X, SHARES), masses(*[model.apply(X)] * 2, np.ones(160))
    np.testing.assert_array_equal(found, np.stack([quantiles_of(y, mass) for y in Y.T], axis=1))
    np.testing.assert_array_equal(model.predict_quantiles(X, 0.5), found[:, :, 3])


def test_kept_targets_survive_saving_and_pickling_and_own_their_memory(tmp_path):
    X, y = raw_frame(0)
    model = forest(oob_score=True, n_trees=30).fit(X, y, weights := np.arange(160.0))
    expected = clone(model).fit(X, y, weights).predict_quantiles(X, SHARES)
    y[:] = 0
    model.save(tmp_path / "model")
    for copy in (model, gputrees.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_quantiles(X, SHARES), expected)
    model.estimators_[1].save(tmp_path / "tree")
    assert gputrees.same_model(gputrees.load(tmp_path / "tree"), model.estimators_[1])


def test_the_option_changes_no_tree_and_adds_only_its_own_arrays():
    X, y = matrix(0)
    bare, keeping = (forest(keep_targets=keep).fit(X, y) for keep in (False, True))
    assert gputrees.same_model(bare, keeping)
    without, with_targets = (state.pack(model._fit)[1] for model in (bare, keeping))
    added = {name: with_targets[name].nbytes for name in with_targets.keys() - without.keys()}
    assert added == {
        "kept_targets": 8 * 160,
        "kept_weights": 8 * 160,
        "kept_spans": 16 * 4,
        "kept_leaves": 4 * 160 * 4,
        "kept_pool_rows": 8,
        "kept_coverage": 8 * 500,
    }


def test_a_warm_start_keeps_what_one_longer_fit_does():
    X, y = raw_frame(0)
    model = forest(2, warm_start=True).fit(X, y)
    model.predict_quantiles(X, 0.5)
    model.set_params(n_estimators=5).fit(X, y).fit(X, y)
    np.testing.assert_equal(state.pack(model._fit), state.pack(forest(5).fit(X, y)._fit))


def test_after_a_warm_start_on_other_rows_each_tree_has_its_own():
    (X, y), (later, later_y) = matrix(0), matrix(1, 50)
    model = forest(2, warm_start=True).fit(X, y).set_params(n_estimators=5).fit(later, later_y)
    leaves = model.apply(X)
    first = masses(leaves[:, :2], leaves[:, :2], np.ones(160))
    second = masses(model.apply(later)[:, 2:], leaves[:, 2:], np.ones(50))
    expected = quantiles_of(np.append(y, later_y), np.hstack([first, second]))
    found = plain(pickle.loads(pickle.dumps(model))).predict_quantiles(X, SHARES)
    np.testing.assert_array_equal(found, expected)
    assert np.isin(model.predict_quantiles(X, SHARES), np.append(y, later_y)).all()


def test_a_forest_without_targets_refuses_quantiles_and_cannot_start_keeping_them():
    X, y = matrix(0)
    model = forest(warm_start=True).fit(X, y).set_params(keep_targets=False).fit(X, y)
    with pytest.raises(ValueError, match="keep_targets=True"):
        model.predict_quantiles(X, [0.5])
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(keep_targets=True, n_estimators=6).fit(X, y)


@pytest.mark.parametrize("shares", [[], [5, 95], -0.1, [np.nan], [[0.5]], "median", None])
def test_quantiles_must_be_shares(shares):
    with pytest.raises(ValueError, match="from 0 to 1"):
        forest().fit(*matrix(0)).predict_quantiles(matrix(0)[0], shares)


def test_targets_that_the_host_cannot_keep_are_refused_before_the_fit(monkeypatch):
    monkeypatch.setattr("gputrees.core.memory.SMALL_BYTES", 0)
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="keep_targets=False"):
        forest().fit(*matrix(0))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kept_targets", np.nan),
        ("kept_weights", 0.0),
        ("kept_spans", -1),
        ("kept_spans", 160),
        ("kept_leaves", -1),
        ("kept_leaves", 0),
        ("kept_leaves", 10**6),
        ("kept_pool_rows", -1),
        ("kept_coverage", np.nan),
        ("kept_coverage", 1.0),
    ],
)
def test_damaged_kept_targets_are_refused(name, value):
    fields, arrays = state.pack(forest().fit(*matrix(0))._fit)
    arrays[name].flat[0] = value
    with pytest.raises(ValueError, match=name):
        state.unpack(fields, arrays)
