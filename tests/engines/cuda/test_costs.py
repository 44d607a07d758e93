"""Launches and host reads are what a GPU waits for, so their numbers are held to bounds."""

import numpy as np
import pytest

from gputrees import DecisionTreeRegressor
from gputrees.core.arrays import to_host, where_true
from gputrees.engines.contract import BINNED, BINS_ONLY, EXACT, RANDOM
from gputrees.engines.cuda import CudaEngine, Options
from gputrees.training.memory import TreeStore
from tests.engines.cuda.costs import frontier_costs, round_costs
from tests.engines.cuda.emulator.counting import CountingRuntime
from tests.engines.problems import Problem


@pytest.mark.parametrize(("search", "most_launches"), [(BINNED, 9), (RANDOM, 10)])
@pytest.mark.parametrize("n_trees", [1, 12])
def test_a_frontier_takes_one_read_and_a_few_launches_however_many_its_nodes(
    n_trees, search, most_launches
):
    (_, first), *others = frontier_costs(Problem(search, n_features=8, n_trees=n_trees))
    assert max(n_nodes for n_nodes, _ in others) > 20 * n_trees
    assert first["launches"] <= most_launches + 3
    assert first["reads"] == 2
    for _, counts in others:
        assert counts["launches"] <= most_launches
        assert counts["reads"] == 1
        assert counts["allocations"] <= 3
        assert counts["operations"] == 0


@pytest.mark.parametrize("search", [BINNED, EXACT])
def test_a_frontier_takes_one_read_where_large_nodes_are_searched_exactly(search):
    _, *others = frontier_costs(Problem(search, n_features=2, max_features=1, max_bins=2))
    assert max(counts["allocations"] for _, counts in others) > 3, "None was sorted."
    assert {(counts["reads"], counts["operations"]) for _, counts in others} == {(1, 0)}


@pytest.mark.parametrize("n_trees", [1, 5])
def test_a_boosting_frontier_takes_six_launches_and_no_read(n_trees):
    costs = frontier_costs(Problem(BINS_ONLY, boosting=True, n_trees=n_trees, max_depth=5))
    assert [n_nodes for n_nodes, _ in costs] == [n_trees << depth for depth in range(6)]
    assert [counts["launches"] for _, counts in costs] == [8, 6, 6, 6, 6, 0]
    assert not any(counts["reads"] for _, counts in costs)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_classes": 0},
        {"n_classes": 0, "loss": "poisson"},
        {"n_classes": 2, "subsample": 0.5, "max_features": 2},
        {"n_classes": 3, "categorical_features": [3]},
    ],
    ids=str,
)
def test_a_boosting_round_reads_nothing(parameters):
    assert round_costs(max_depth=3, **parameters)["reads"] == 0


def test_a_fit_waits_for_its_trees_so_that_any_stream_can_read_them():
    runtime = CountingRuntime()
    trees = DecisionTreeRegressor(engine="array").fit([[0], [1]], [0, 1]).trees_
    store = TreeStore(CudaEngine(runtime, Options()), 1)
    store.add(trees.moved(runtime.asarray))
    with runtime.counting() as counts:
        store.trees()
    assert counts["reads"] == 1


def test_a_boosting_round_with_early_stopping_reads_once():
    assert round_costs(max_depth=3, n_iter_no_change=100)["reads"] == 1


@pytest.mark.parametrize(
    "read",
    [
        to_host,
        where_true,
        lambda array: int(np.sum(array * 2)),
        lambda array: float(array[0]),
        lambda array: bool(np.any(array > 0)),
        lambda array: array[array > 1],
        lambda array: np.repeat(array, array),
        lambda array: np.repeat(np.ones(3), array),
    ],
)
def test_the_counter_sees_implicit_reads(read):
    runtime = CountingRuntime()
    array = runtime.asarray(np.arange(3))
    with runtime.counting() as counts:
        read(array)
    assert counts["reads"] == 1
