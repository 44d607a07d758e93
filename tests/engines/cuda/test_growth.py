"""Every frontier's records and the order of the draws equal the array engine's."""

import numpy as np
import pytest

from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import BINNED, BINS_ONLY, ENTROPY, ERRORS, EXACT, RANDOM
from gputrees.engines.cuda import Options
from tests.engines.problems import Problem, assert_same_growth, grown, prepare

SEARCHES = {"exact": EXACT, "binned": BINNED, "bins-only": BINS_ONLY, "random": RANDOM}
TARGETS = {
    "two-classes": Problem(),
    "weighted-classes": Problem(n_classes=5, is_weighted=True),
    "entropy": Problem(n_classes=3, criterion=ENTROPY),
    "errors": Problem(n_classes=4, criterion=ERRORS),
    "regression": Problem(n_classes=0, is_weighted=True, has_own_weights=True),
    "three-targets": Problem(n_classes=0, n_outputs=3),
}
LIMITS = {
    "rows": {"min_rows_leaf": 3, "min_rows_split": 9},
    "many-rows": {"min_rows_leaf": 40},
    "weight": {"min_leaf_share": 0.01},
    "gain": {"min_decrease": 0.002},
    "depth": {"max_depth": 3},
}
BOOSTING = Problem(search=BINS_ONLY, boosting=True, max_features=10, max_depth=4)


def cases(name, named):
    return pytest.mark.parametrize(name, named.values(), ids=named)


@cases("search", SEARCHES)
@cases("problem", TARGETS)
def test_each_search_grows_the_same_trees_for_each_kind_of_target(make_engine, problem, search):
    max_depth = 6 if search == BINS_ONLY else problem.max_depth
    assert_same_growth(make_engine(), problem._replace(search=search, max_depth=max_depth))


@cases("limits", LIMITS)
@pytest.mark.parametrize("target", ["two-classes", "entropy", "errors"])
def test_limits_stop_the_same_nodes(make_engine, target, limits):
    assert_same_growth(make_engine(), TARGETS[target]._replace(seed=1, **limits))


@cases(
    "problem",
    {
        "plain": BOOSTING,
        "one-tree": BOOSTING._replace(n_trees=1, max_depth=7),
        "stump": BOOSTING._replace(max_depth=1),
        "some-features": BOOSTING._replace(max_features=2),
        "rows-in-a-leaf": BOOSTING._replace(min_rows_leaf=30),
        "few-rows": BOOSTING._replace(n_rows=9, max_depth=6),
        "few-bins": BOOSTING._replace(n_features=70, max_features=70, max_bins=7),
        "unlimited": BOOSTING._replace(n_rows=150, max_depth=2**31 - 1),
        "exact": BOOSTING._replace(search=EXACT, max_depth=9, min_rows_leaf=2),
    },
)
def test_boosting_grows_the_same_trees_with_passengers(make_engine, problem):
    assert_same_growth(make_engine(), problem)


@cases(
    "options",
    {
        "defaults": Options()._asdict(),
        "odd-blocks": {name: 96 for name in Options._fields if name.endswith("threads")},
        "tiny-tiles": {"least_tile_rows": 7, "most_tile_rows": 7},
        "no-huge-nodes": {"least_tile_rows": 10**6, "most_tile_rows": 10**6},
        "no-stored-histograms": {"histogram_bytes": 0},
        "one-stored-histogram": {"histogram_bytes": 50_000},
        "one-feature-a-pass": {"search_shared_bytes": 6200},
        "spilled": {"search_shared_bytes": 1000},
        "few-blocks": {"blocks_per_processor": 1, "most_chunks": 2},
        "unpadded": {"padded_nodes": 0},
    },
)
@cases("problem", {"forest": TARGETS["entropy"], "extra": Problem(RANDOM), "boosting": BOOSTING})
def test_no_option_changes_a_tree(make_engine, problem, options):
    assert_same_growth(make_engine(**options), problem._replace(seed=2))


@pytest.mark.parametrize("search", [BINNED, RANDOM])
def test_three_hundred_classes_need_not_fit_in_shared_memory(make_engine, search):
    problem = Problem(search, n_classes=300, n_rows=600, n_trees=1, is_weighted=True)
    assert_same_growth(make_engine(), problem)


def test_forty_targets_need_not_fit_in_shared_memory(make_engine):
    assert_same_growth(make_engine(), Problem(n_classes=0, n_outputs=40, n_trees=1, max_depth=6))


@pytest.mark.parametrize("n_rows", [12, 70])
def test_66000_columns_are_all_searched(make_engine, n_rows):
    problem = Problem(n_features=66_000, max_features=66_000, n_rows=n_rows, n_trees=1, max_depth=1)
    assert_same_growth(make_engine(), problem._replace(max_bins=4))


def test_nodes_that_no_bin_can_split_are_searched_exactly(make_engine):
    assert_same_growth(make_engine(), Problem(n_features=2, max_features=1, max_bins=2))


def test_later_features_are_searched_only_if_the_first_cannot_split(make_engine):
    assert_same_growth(make_engine(), Problem(max_features=1, n_trees=12, max_depth=2))


@pytest.mark.parametrize("odd_row", [None, 40, 699])
def test_one_row_anywhere_keeps_a_large_node_from_being_pure(make_engine, odd_row):
    ready = prepare(Problem(n_trees=8))
    ready.targets.labels[:] = ready.targets.sums[0, :, 1:] = 0
    if odd_row:
        ready.targets.labels[odd_row] = ready.targets.sums[0, odd_row, 1] = 1
    np.testing.assert_array_equal(grown(make_engine(), ready)[0], grown(ArrayEngine(), ready)[0])


@pytest.mark.gpu
@cases("search", SEARCHES)
@cases("problem", TARGETS)
def test_a_gpu_full_of_blocks_grows_the_same_forest(gpu_engine, problem, search):
    assert_same_growth(gpu_engine, problem._replace(search=search, n_rows=20_000, n_trees=3))


@pytest.mark.gpu
def test_a_gpu_full_of_blocks_grows_the_same_round(gpu_engine):
    assert_same_growth(gpu_engine, BOOSTING._replace(n_rows=200_000, max_depth=8))
