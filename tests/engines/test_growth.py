"""On every engine, each frontier's records and the order of the draws are the array engine's."""

import numpy as np
import pytest

from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import BINNED, EXACT, RANDOM
from tests.engines.problems import (
    BOOSTING,
    SEARCHES,
    TARGETS,
    Problem,
    assert_same_growth,
    cases,
    grown,
    prepare,
)

LIMITS = {
    "rows": {"min_rows_leaf": 3, "min_rows_split": 9},
    "many-rows": {"min_rows_leaf": 40},
    "weight": {"min_leaf_share": 0.01},
    "gain": {"min_decrease": 0.002},
    "depth": {"max_depth": 3},
}


@cases("search", SEARCHES)
@cases("problem", TARGETS)
def test_each_search_grows_the_same_trees_for_each_kind_of_target(make_fused, problem, search):
    assert_same_growth(make_fused(), problem._replace(search=search))


@cases("limits", LIMITS)
@pytest.mark.parametrize("target", ["two-classes", "entropy", "errors", "poisson"])
def test_limits_stop_the_same_nodes(make_fused, target, limits):
    assert_same_growth(make_fused(), TARGETS[target]._replace(seed=1, **limits))


@cases(
    "problem",
    {
        "plain": BOOSTING,
        "one-tree": BOOSTING._replace(n_trees=1, max_depth=7),
        "signs": BOOSTING._replace(has_signs=True),
        "l1": BOOSTING._replace(l1=1.5),
        "signs-and-l1": BOOSTING._replace(has_signs=True, l1=0.5, max_features=2),
        "exact-signs-and-l1": BOOSTING._replace(has_signs=True, l1=0.5, search=EXACT, max_depth=7),
        "stump": BOOSTING._replace(max_depth=1),
        "some-features": BOOSTING._replace(max_features=2),
        "rows-in-a-leaf": BOOSTING._replace(min_rows_leaf=30),
        "pairs": BOOSTING._replace(n_rows=3000, max_depth=3, max_bins=9, min_rows_leaf=5),
        "wide": BOOSTING._replace(n_features=139, max_features=139, n_trees=1, min_rows_leaf=2),
        "few-rows": BOOSTING._replace(n_rows=9, max_depth=6),
        "few-bins": BOOSTING._replace(n_features=70, max_features=70, max_bins=7),
        "unlimited": BOOSTING._replace(n_rows=150, max_depth=2**31 - 1),
        "exact": BOOSTING._replace(search=EXACT, max_depth=9, min_rows_leaf=2),
    },
)
def test_boosting_grows_the_same_trees_with_passengers(make_fused, problem):
    assert_same_growth(make_fused(), problem)


@pytest.mark.parametrize("search", [BINNED, RANDOM])
def test_three_hundred_classes_grow_the_same_trees(make_fused, search):
    """They do not fit in a GPU's shared memory."""
    problem = Problem(search, n_classes=300, n_rows=600, n_trees=1, is_weighted=True)
    assert_same_growth(make_fused(), problem)


def test_forty_targets_grow_the_same_trees(make_fused):
    """They do not fit in a GPU's shared memory."""
    assert_same_growth(make_fused(), Problem(n_classes=0, n_outputs=40, n_trees=1, max_depth=6))


@pytest.mark.parametrize("n_rows", [12, 70])
def test_66000_columns_are_all_searched(make_fused, n_rows):
    problem = Problem(n_features=66_000, max_features=66_000, n_rows=n_rows, n_trees=1, max_depth=1)
    assert_same_growth(make_fused(), problem._replace(max_bins=4))


def test_nodes_that_no_bin_can_split_are_searched_exactly(make_fused):
    assert_same_growth(make_fused(), Problem(n_features=2, max_features=1, max_bins=2))


def test_later_features_are_searched_only_if_the_first_cannot_split(make_fused):
    assert_same_growth(make_fused(), Problem(max_features=1, n_trees=12, max_depth=2))


@pytest.mark.parametrize("odd_row", [None, 40, 699])
def test_one_row_anywhere_keeps_a_large_node_from_being_pure(make_fused, odd_row):
    ready = prepare(Problem(n_trees=8))
    ready.targets.labels[:] = ready.targets.sums[0, :, 1:] = 0
    if odd_row:
        ready.targets.labels[odd_row] = ready.targets.sums[0, odd_row, 1] = 1
    np.testing.assert_array_equal(grown(make_fused(), ready)[0], grown(ArrayEngine(), ready)[0])
