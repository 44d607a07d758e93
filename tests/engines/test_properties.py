"""Any problem grows the array engine's trees."""

import numpy as np
from hypothesis import given, settings

from gputrees.engines.array import ArrayEngine
from tests.engines.problems import grown, prepare
from tests.engines.strategies import PROBLEMS


@settings(max_examples=40)
@given(problem=PROBLEMS)
def test_any_problem_grows_the_same_trees(make_fused, problem):
    ready = prepare(problem)
    np.testing.assert_equal(grown(make_fused(), ready), grown(ArrayEngine(), ready))
