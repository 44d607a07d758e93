import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import gputrees as gt
from gputrees.binning.bins import Binning, encode
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import CODE_COLUMN, MISSING_BIN, N_BINS
from gputrees.tables import read_training_table
from tests.core.test_numbers import columns


def encoded(values, max_bins=255):
    return encode(ArrayEngine(), read_training_table(values[:, None]), Binning(max_bins, False))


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
    booster = gt.GradientBoostingRegressor(
        1, learning_rate=1, l2_regularization=0, min_samples_leaf=1
    )
    assert booster.fit(np.exp(x), y).score(np.exp(x), y) > 0.7
