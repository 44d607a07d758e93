import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gputrees.core import arithmetic, hashing
from gputrees.core.keys import MISSING_KEY, floats_of, keys_of, midpoints


def columns(width):
    cells = st.floats(width=width, allow_infinity=False)
    return arrays(f"f{width // 8}", st.integers(1, 80), elements=cells)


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


def test_exp_and_log_are_as_good_as_the_librarys():
    x = np.random.default_rng(0).uniform(-700, 700, 10_000)
    np.testing.assert_allclose(arithmetic.exp(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(arithmetic.log(np.exp(x / 99)), np.log(np.exp(x / 99)), rtol=1e-15)


@given(st.integers(0, 2**63 - 1), st.integers(1, 2**31 - 1))
def test_a_draw_is_the_seeds_share_of_the_range(seed, n):
    assert hashing.below(np.array([seed]), n)[0] == seed * n >> 63
