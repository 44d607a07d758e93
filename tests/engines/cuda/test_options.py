"""However the CUDA engine divides its work, the results are the array engine's."""

import pytest

from gputrees.engines.contract import EXACT, RANDOM, SHARES, VALUES, VOTES
from gputrees.engines.cuda import Options
from tests.engines.choice import IS_PRETEND
from tests.engines.operations import (
    assert_same_leaf_totals,
    assert_same_level_sums,
    each_level_problem,
)
from tests.engines.problems import BOOSTING, SEARCHES, TARGETS, Problem, assert_same_growth, cases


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
        "no-medium-nodes": {"medium_rows": 0},
        "all-medium-nodes": {"medium_rows": 1000, "least_tile_rows": 2000},
        "warps-for-a-medium-node": {"warp_shared_bytes": 1000, "search_threads": 64},
        "unpadded": {"padded_nodes": 0},
    },
)
@cases("problem", {"forest": TARGETS["entropy"], "extra": Problem(RANDOM), "boosting": BOOSTING})
def test_no_option_changes_a_tree(make_engine, problem, options):
    assert_same_growth(make_engine(**options), problem._replace(seed=2))


@cases(
    "options",
    {
        "some-in-array-code": {"sorted_rows": 100},
        "all-in-array-code": {"sorted_rows": 0},
        "one-warp-for-a-node": {"histogram_bytes": 0},
        "two-warps-for-a-node": {"histogram_bytes": 35_000, "blocks_per_processor": 1},
    },
)
@cases("problem", {"forest": TARGETS["entropy"], "boosting": BOOSTING._replace(max_features=3)})
def test_no_option_changes_an_exact_search(make_engine, problem, options):
    assert_same_growth(make_engine(**options), problem._replace(search=EXACT))


@pytest.mark.parametrize("shared_bytes", [0, 60_000])
@each_level_problem
def test_level_sums_are_the_same_in_shared_or_global_memory(make_engine, problem, shared_bytes):
    assert_same_level_sums(make_engine(search_shared_bytes=shared_bytes), problem)


@pytest.mark.parametrize(
    "options",
    [{"few_rows": 1000}, {"few_rows": 0}, {"few_rows": 0, "traversal_shared_bytes": 0}],
    ids=["all-trees-at-once", "in-shared-memory", "in-global-memory"],
)
@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("mode", [VALUES, SHARES, VOTES])
def test_leaves_add_up_the_same_by_every_route(make_engine, mode, skips, options):
    assert_same_leaf_totals(make_engine(**options), mode, skips)


@pytest.mark.gpu
@cases("search", SEARCHES)
@cases("problem", TARGETS)
def test_a_gpu_full_of_blocks_grows_the_same_forest(gpu_engine, problem, search):
    n_rows, n_trees = (2500, 1) if IS_PRETEND else (20_000, 3)
    assert_same_growth(gpu_engine, problem._replace(search=search, n_rows=n_rows, n_trees=n_trees))


@pytest.mark.gpu
def test_a_gpu_full_of_blocks_grows_the_same_round(gpu_engine):
    assert_same_growth(gpu_engine, BOOSTING._replace(n_rows=200_000, max_depth=8))
