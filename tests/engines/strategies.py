"""Growth problems for Hypothesis to draw."""

from hypothesis import strategies as st

from gputrees.engines.contract import (
    BINNED,
    BINS_ONLY,
    ENTROPY,
    ERRORS,
    EXACT,
    POISSON,
    RANDOM,
    SQUARES,
)
from tests.engines.problems import Problem


def any_of(*values):
    return st.sampled_from(values)


SHARED_FIELDS = {
    "n_rows": st.integers(2, 400),
    "n_features": any_of(None, 1, 2, 35),
    "n_trees": st.integers(1, 3),
    "max_features": any_of(1, 2, 4, 40),
    "max_depth": any_of(5, 1, 12),
    "max_bins": any_of(255, 2, 16),
    "min_rows_split": any_of(2, 5, 60),
    "min_rows_leaf": any_of(1, 2, 20),
    "min_leaf_share": any_of(0.0, 0.02),
    "is_weighted": st.booleans(),
    "seed": st.integers(0, 1000),
}


def problems(**fields):
    return st.fixed_dictionaries(SHARED_FIELDS | fields).map(lambda chosen: Problem(**chosen))


FOREST_SEARCHES = any_of(BINNED, RANDOM, EXACT)
PROBLEMS = st.one_of(
    problems(
        search=FOREST_SEARCHES,
        criterion=any_of(SQUARES, ENTROPY, ERRORS),
        n_classes=any_of(2, 3, 40),
        min_decrease=any_of(0.0, 0.003),
    ),
    problems(
        search=FOREST_SEARCHES,
        criterion=any_of(SQUARES, POISSON),
        n_classes=st.just(0),
        n_outputs=any_of(1, 2),
    ),
    problems(
        search=FOREST_SEARCHES, criterion=any_of(SQUARES, ENTROPY, ERRORS), has_signs=st.just(True)
    ),
    problems(
        search=any_of(BINS_ONLY, EXACT),
        boosting=st.just(True),
        has_signs=st.booleans(),
        l1=any_of(0.0, 0.3, 5.0),
    ),
)
