import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import gputrees as gt
from gputrees import elementary, hashing
from gputrees.binning import Binning, encode
from gputrees.cells import MISSING_KEY, floats_of, keys_of, midpoints
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import CODE_COLUMN, MISSING_BIN, N_BINS
from gputrees.tables import read_training_table


def columns(width):
    cells = st.floats(width=width, allow_infinity=False)
    return arrays(f"f{width // 8}", st.integers(1, 80), elements=cells)


def encoded(values, max_bins=255):
    return encode(ArrayEngine(), read_training_table(values[:, None]), Binning(max_bins, False))


@given(columns(32) | columns(64))
def test_keys_sort_as_values_do_and_turn_back_into_them(values):
    keys = keys_of(values)
    np.testing.assert_array_equal(floats_of(keys), values)
    np.testing.assert_array_equal(
        np.argsort(keys, kind="stable"), np.argsort(values, kind="stable")
    )


@given(columns(64))
def test_a_midpoint_separates_its_two_values(values):
    keys = np.setdiff1d(keys_of(values), MISSING_KEY)
    for is_integer in (np.True_, np.False_):
        middle = midpoints(keys[:-1], keys[1:], is_integer)
        assert ((keys[:-1] <= middle) & (middle < keys[1:])).all()


@given(columns(32) | columns(64), st.integers(2, 40))
def test_bins_are_runs_of_values_and_codes_keep_the_rest_apart(values, max_bins):
    table, is_present = encoded(values, max_bins), ~np.isnan(values)
    order = np.argsort(values)[: is_present.sum()]
    bins = table.bins[0, order].astype(int)
    assert (table.bins[0, ~is_present] == MISSING_BIN).all()
    assert set(np.diff(bins, prepend=0)) <= {0, 1}
    assert bins.max(initial=0) + 1 == table.columns[0, N_BINS] <= max_bins
    codes = table.codes[order, 0] if table.columns[0, CODE_COLUMN] == 0 else bins
    np.testing.assert_array_equal(codes[1:] > codes[:-1], values[order][1:] > values[order][:-1])


def test_a_heavy_value_has_a_bin_to_itself_and_wastes_none():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * (rng.random(20_000) < 0.2)
    table = encoded(values)
    assert not values[table.bins[0] == table.bins[0, values == 0][0]].any()
    assert table.columns[0, N_BINS] > 230


def test_a_step_far_out_in_a_tail_is_found():
    x = np.random.default_rng(0).normal(size=(50_000, 1))
    y = x[:, 0] > np.quantile(x, 0.9997)
    assert gt.DecisionTreeRegressor(max_bins=255, max_depth=1).fit(x, y).score(x, y) > 0.7
    booster = gt.GradientBoostingRegressor(1, learning_rate=1, l2_regularization=0)
    assert booster.fit(np.exp(x), y).score(np.exp(x), y) > 0.7


def test_exp_and_log_are_as_good_as_the_librarys():
    x = np.random.default_rng(0).uniform(-700, 700, 10_000)
    np.testing.assert_allclose(elementary.exp(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(elementary.log(np.exp(x / 99)), np.log(np.exp(x / 99)), rtol=1e-15)


@given(st.integers(0, 2**63 - 1), st.integers(1, 2**31 - 1))
def test_a_draw_is_the_keys_share_of_the_range(key, n):
    assert hashing.below(np.array([key]), n)[0] == key * n >> 63
