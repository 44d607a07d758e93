"""The contract's other operations equal the array engine's."""

import numpy as np
import pytest

from gputrees.core.arrays import to_host
from gputrees.core.keys import HIGHEST_KEY, MISSING_CODE, MISSING_KEY, keys_of
from gputrees.core.trees import LEAF, MISSING_PLACE, Outline, Trees, link_nodes
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import BINS_ONLY, ENTROPY, SHARES, VALUES, VOTES
from gputrees.training import losses
from tests.engines.problems import Problem, grown, prepare


def assert_same(engine, operation):
    with engine.scope():
        found = to_host(operation(engine))
    np.testing.assert_array_equal(found, operation(ArrayEngine()), strict=True)


@pytest.mark.parametrize(("dtype", "missing"), [(np.int32, MISSING_CODE), (np.int64, MISSING_KEY)])
def test_bins_are_the_same(make_engine, dtype, missing):
    rng = np.random.default_rng(0)
    keys = rng.integers(-400, 400, (3, 1000)).astype(dtype)
    keys[:, ::7] = missing
    cuts = np.sort(rng.integers(-400, 400, (3, 255))).astype(dtype)
    cuts[0, :] = cuts[1, 9:] = missing - 1
    assert_same(make_engine(), lambda on: on.assign_bins(on.asarray(keys), on.asarray(cuts)))


@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 1), (1000, 37), (13, 5000)])
def test_bags_are_the_same(make_engine, n_rows, n_draws):
    seeds = np.array([0, 7, 2**63 - 1])
    assert_same(make_engine(), lambda on: on.count_draws(on.asarray(seeds), n_rows, n_draws))


@pytest.mark.parametrize("shared_bytes", [0, 60_000])
@pytest.mark.parametrize(
    "problem",
    [
        Problem(criterion=ENTROPY, n_classes=3),
        Problem(n_classes=0, n_outputs=2, is_weighted=True, has_own_weights=True),
    ],
    ids=["classes", "targets"],
)
def test_level_sums_are_the_same(make_engine, problem, shared_bytes):
    ready = prepare(problem)

    def level_sums(engine):
        table, targets, _, batch = ready.on(engine)
        return engine.level_sums(table, targets, batch)

    assert_same(make_engine(search_shared_bytes=shared_bytes), level_sums)


@pytest.mark.parametrize("spread", [0.0, 1.0, 400.0])
@pytest.mark.parametrize(
    "loss",
    [losses.SquaredError(), losses.Poisson(), losses.BinaryLogLoss(), losses.SoftmaxLogLoss(4)],
    ids=lambda loss: type(loss).__name__,
)
def test_derivatives_are_the_same(make_engine, loss, spread):
    rng, engine = np.random.default_rng(0), make_engine()
    raw_predictions = rng.normal(size=(loss.n_outputs, 1001)) * spread
    y, weights = rng.integers(0, max(loss.n_outputs, 2), 1001).astype(float), rng.random(1001)
    expected = losses.in_fixed_point(*loss.pointwise(raw_predictions, y), weights)
    with engine.scope():
        found = engine.derivatives(
            loss.kernel, *map(engine.asarray, (raw_predictions, y, weights)), None
        )
        np.testing.assert_equal(tuple(map(to_host, found)), tuple(expected))


@pytest.mark.parametrize("max_depth", [1, 7])
def test_steps_reach_the_same_rows(make_engine, max_depth):
    ready = prepare(Problem(BINS_ONLY, boosting=True, n_rows=1500, max_depth=max_depth))
    nodes, draws, _ = grown(ArrayEngine(), ready)
    rng = np.random.default_rng(0)
    steps, raw_predictions = rng.normal(size=len(nodes)), rng.normal(size=(2, 1500))

    def add_steps(engine):
        changed = engine.asarray(raw_predictions.copy())
        engine.add_steps(changed, *map(engine.asarray, (draws, nodes, steps)))
        return changed

    assert_same(make_engine(), add_steps)


def random_trees(rng, cells, n_trees=5, n_splits=15, n_outputs=4):
    """Full trees, with thresholds from `cells`. The last column is a category of 6 levels."""
    n_features, keys = cells.shape[1], keys_of(cells)
    features = rng.integers(0, n_features, (n_trees, n_splits))
    thresholds = np.minimum(keys[rng.integers(0, len(keys), features.shape), features], HIGHEST_KEY)
    thresholds = np.where(
        features == n_features - 1, rng.integers(0, 6, features.shape), thresholds
    )
    tests = np.full((n_trees, 2 * n_splits + 1), LEAF, np.int32)
    tests[:, :n_splits] = 2 * features + rng.integers(0, 2, features.shape)
    holds = rng.random((n_trees * (n_splits + 1), n_outputs)) < 0.5
    holds[:, 1] = True
    sizes = np.full(n_trees, tests.shape[1])
    outline = Outline(sizes, tests.ravel(), thresholds.ravel(), holds.sum(1).astype(np.uint16))
    return Trees(
        *link_nodes(outline),
        np.nonzero(holds)[1].astype(np.uint16),
        rng.integers(1, 4, holds.sum()) / 7,
        np.array([-1] * (n_features - 1) + [0]),
        rng.choice([0, 1, 2, 3, 4, MISSING_PLACE], (n_trees, 6)).astype(np.uint16),
        *[np.zeros(0)] * (len(Trees._fields) - 7),
    )


def random_cells(rng, kind):
    cells = rng.normal(size=(150, 4)) * [1, 1e-41, 1e30, 0]
    cells[:, -1] = rng.integers(0, 6, len(cells))
    cells[::9, 0], cells[1::9, 0] = 0.0, -0.0
    cells[rng.random(cells.shape) < 0.1] = -np.nan
    return keys_of(cells) if kind == "keys" else cells.astype(kind)


@pytest.mark.parametrize("kind", ["float32", "float64", "keys"])
def test_rows_end_at_the_same_leaves(make_engine, kind):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, kind)
    trees = random_trees(rng, cells)
    assert_same(
        make_engine(), lambda on: on.find_leaves(trees.moved(on.asarray), on.asarray(cells))
    )


@pytest.mark.parametrize(
    "options",
    [{"few_rows": 1000}, {"few_rows": 0}, {"few_rows": 0, "traversal_shared_bytes": 0}],
    ids=["all-trees-at-once", "in-shared-memory", "in-global-memory"],
)
@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("mode", [VALUES, SHARES, VOTES])
def test_leaves_add_up_the_same(make_engine, mode, skips, options):
    rng = np.random.default_rng(1)
    cells = random_cells(rng, "float32")
    trees, start = random_trees(rng, cells), rng.normal(size=(len(cells), 4))
    skip = rng.random((trees.n_trees, len(cells))) < 0.5

    def add_leaves(on):
        totals, skipped = on.asarray(start.copy()), on.asarray(skip) if skips else None
        on.add_leaves(trees.moved(on.asarray), on.asarray(cells), totals, mode, skipped)
        return totals

    assert_same(make_engine(**options), add_leaves)
