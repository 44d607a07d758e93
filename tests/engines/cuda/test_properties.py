"""Any problem, divided in any way, grows the array engine's trees."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gputrees.engines.array import ArrayEngine
from tests.engines.problems import grown, prepare
from tests.engines.strategies import PROBLEMS, any_of

THREADS = any_of(32, 64, 96)
OPTIONS = st.fixed_dictionaries(
    {
        "threads": THREADS,
        "small_threads": THREADS,
        "search_threads": THREADS,
        "boosting_search_threads": THREADS,
        "fill_threads": THREADS,
        "tile_threads": THREADS,
        "most_tile_rows": any_of(20, 64, 1000),
        "medium_rows": any_of(256, 50),
        "sorted_rows": any_of(2**16, 80),
        "search_shared_bytes": any_of(36_000, 8000, 0),
        "histogram_bytes": any_of(2**30, 2**17),
        "blocks_per_processor": any_of(1, 8),
    }
)


@settings(max_examples=40)
@given(problem=PROBLEMS, options=OPTIONS)
def test_any_problem_grows_the_same_trees_under_any_options(make_engine, problem, options):
    ready = prepare(problem)
    np.testing.assert_equal(grown(make_engine(**options), ready), grown(ArrayEngine(), ready))
