"""The helpers that array code shares."""

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gputrees.core.arrays import sum_over_rows, to_host

SHAPES = array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=18)


@pytest.mark.parametrize("xp", [np, array_api_strict])
@given(terms=arrays(np.int64, SHAPES, elements=st.integers(-(2**47), 2**47)))
def test_a_sum_in_two_stages_is_the_exact_sum_over_any_number_of_rows(xp, terms):
    found = to_host(sum_over_rows(xp.asarray(terms.astype(np.float64))))
    np.testing.assert_array_equal(found, terms.sum(axis=1).astype(np.float64), strict=True)
