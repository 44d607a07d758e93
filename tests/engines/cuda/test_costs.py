"""Launches and host reads are what a GPU waits for, so their numbers are held to bounds."""

import numpy as np
import pytest

from gputrees import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.engines.contract import BINNED, BINS_ONLY, EXACT, RANDOM
from tests.engines.cuda.requests import frontier_requests, round_requests
from tests.engines.problems import Problem

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("pretend")]


@pytest.mark.parametrize(("search", "most_launches"), [(BINNED, 9), (RANDOM, 10)])
@pytest.mark.parametrize("n_trees", [1, 12])
def test_a_frontier_takes_one_read_and_a_few_launches_however_many_its_nodes(
    n_trees, search, most_launches
):
    (_, first), *others = frontier_requests(Problem(search, n_features=8, n_trees=n_trees))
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
    _, *others = frontier_requests(Problem(search, n_features=2, max_features=1, max_bins=2))
    assert max(counts["allocations"] for _, counts in others) > 3, "None was sorted."
    assert {(counts["reads"], counts["operations"]) for _, counts in others} == {(1, 0)}


@pytest.mark.parametrize("n_trees", [1, 5])
def test_a_boosting_frontier_takes_six_launches_and_no_read(n_trees):
    costs = frontier_requests(Problem(BINS_ONLY, boosting=True, n_trees=n_trees, max_depth=5))
    assert [n_nodes for n_nodes, _ in costs] == [n_trees << depth for depth in range(6)]
    assert [counts["launches"] for _, counts in costs] == [9, 6, 6, 6, 6, 0]
    assert not any(counts["reads"] for _, counts in costs)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(max_depth=8),
        GradientBoostingRegressor(loss="poisson", max_depth=2),
        GradientBoostingRegressor(subsample=0.5, max_features=2, max_depth=2),
        GradientBoostingClassifier(categorical_features=[3], max_depth=2),
        GradientBoostingRegressor(monotonic_cst=[1, -1, 0, 0], l1_regularization=0.5, max_depth=3),
    ],
    ids=["squared-error", "poisson", "sampled", "classes-and-categories", "signs-and-l1"],
)
def test_a_later_round_takes_two_graphs_few_calls_and_no_allocation_or_read(model):
    counts = round_requests(model, n_classes=3)
    assert counts["graphs"] == 2
    assert counts["calls"] <= 50
    assert counts["operations"] <= 8  # copies of its seeds, scales and nodes
    assert counts["allocations"] == counts["launches"] == counts["reads"] == counts["uploads"] == 0


def test_a_boosting_round_with_early_stopping_reads_once():
    model = GradientBoostingClassifier(max_depth=2, n_iter_no_change=100)
    assert round_requests(model)["reads"] == 1


@pytest.mark.parametrize(
    "settings",
    [{"categorical_features": [1]}, {"min_weight_fraction_leaf": 0.1}, {"loss": "absolute_error"}],
    ids=["a-category", "a-least-share", "a-quantile"],
)
def test_no_block_sums_all_the_rows_of_a_round(monkeypatch, settings):
    """CuPy spreads a sum of a whole array over the device, but not a sum along one axis."""
    import array_api_compat.cupy as xp

    n_rows, longest, plain_sum = 2000, [], xp.sum

    def watched_sum(terms, axis=None, **options):
        longest.append(0 if axis is None else terms.shape[axis])
        return plain_sum(terms, axis=axis, **options)

    monkeypatch.setattr(xp, "sum", watched_sum)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=n_rows), rng.integers(0, 4, n_rows)]).astype(np.float32)
    model = GradientBoostingRegressor(1, max_depth=2, device="cuda", **settings)
    model.fit(X, X.sum(axis=1))
    assert max(longest) < n_rows // 10
