"""The contract's other operations equal the array engine's."""

import numpy as np
import pytest

from gputrees.core.arrays import to_host
from gputrees.core.keys import MISSING_CODE, MISSING_KEY
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import BINS_ONLY, SHARES, VALUES, VOTES
from gputrees.training import losses
from tests.engines.operations import (
    assert_same,
    assert_same_leaf_totals,
    assert_same_level_sums,
    each_level_problem,
    random_cells,
    random_trees,
)
from tests.engines.problems import Problem, grown, prepare


@pytest.mark.parametrize(("dtype", "missing"), [(np.int32, MISSING_CODE), (np.int64, MISSING_KEY)])
def test_bins_are_the_same(make_fused, dtype, missing):
    rng = np.random.default_rng(0)
    keys = rng.integers(-400, 400, (3, 1000)).astype(dtype)
    keys[:, ::7] = missing
    cuts = np.sort(rng.integers(-400, 400, (3, 255))).astype(dtype)
    cuts[0, :] = cuts[1, 9:] = missing - 1
    assert_same(make_fused(), lambda on: on.assign_bins(on.asarray(keys), on.asarray(cuts)))


@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 1), (1000, 37), (13, 5000)])
def test_bags_are_the_same(make_fused, n_rows, n_draws):
    seeds = np.array([0, 7, 2**63 - 1])
    assert_same(make_fused(), lambda on: on.count_draws(on.asarray(seeds), n_rows, n_draws))


@each_level_problem
def test_level_sums_are_the_same(make_fused, problem):
    assert_same_level_sums(make_fused(), problem)


@pytest.mark.parametrize("spread", [0.0, 1.0, 400.0])
@pytest.mark.parametrize(
    "loss",
    [losses.SquaredError(), losses.Poisson(), losses.BinaryLogLoss(), losses.SoftmaxLogLoss(4)],
    ids=lambda loss: type(loss).__name__,
)
def test_derivatives_are_the_same(make_fused, loss, spread):
    rng, engine = np.random.default_rng(0), make_fused()
    raw_predictions = rng.normal(size=(loss.n_outputs, 1001)) * spread
    y, weights = rng.integers(0, max(loss.n_outputs, 2), 1001).astype(float), rng.random(1001)
    expected = losses.in_fixed_point(*loss.pointwise(raw_predictions, y), weights)
    with engine.scope():
        found = engine.derivatives(
            loss.kernel, *map(engine.asarray, (raw_predictions, y, weights)), None
        )
        np.testing.assert_equal(tuple(map(to_host, found)), tuple(expected))


@pytest.mark.parametrize("max_depth", [1, 7])
def test_steps_reach_the_same_rows(make_fused, max_depth):
    ready = prepare(Problem(BINS_ONLY, boosting=True, n_rows=1500, max_depth=max_depth))
    nodes, draws, _ = grown(ArrayEngine(), ready)
    rng = np.random.default_rng(0)
    steps, raw_predictions = rng.normal(size=len(nodes)), rng.normal(size=(2, 1500))

    def add_steps(engine):
        changed = engine.asarray(raw_predictions.copy())
        engine.add_steps(changed, *map(engine.asarray, (draws, nodes, steps)))
        return changed

    assert_same(make_fused(), add_steps)


@pytest.mark.parametrize("kind", ["float32", "float64", "keys"])
def test_rows_end_at_the_same_leaves(make_fused, kind):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, kind)
    trees = random_trees(rng, cells)
    assert_same(make_fused(), lambda on: on.find_leaves(trees.moved(on.asarray), on.asarray(cells)))


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("mode", [VALUES, SHARES, VOTES])
def test_leaves_add_up_the_same(make_fused, mode, skips):
    assert_same_leaf_totals(make_fused(), mode, skips)
