"""Input for the contract's other operations, and their comparison with the array engine's."""

import numpy as np
import pytest

from gputrees.core.arrays import to_host
from gputrees.core.keys import HIGHEST_KEY, keys_of
from gputrees.core.trees import LEAF, MISSING_PLACE, Outline, Trees, link_nodes
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import ENTROPY
from tests.engines.problems import Problem, prepare

each_level_problem = pytest.mark.parametrize(
    "problem",
    [
        Problem(criterion=ENTROPY, n_classes=3),
        Problem(n_classes=0, n_outputs=2, is_weighted=True, has_own_weights=True),
    ],
    ids=["classes", "targets"],
)


def assert_same(engine, operation):
    with engine.scope():
        found = to_host(operation(engine))
    np.testing.assert_array_equal(found, operation(ArrayEngine()), strict=True)


def assert_same_level_sums(engine, problem):
    ready = prepare(problem)

    def level_sums(on):
        table, targets, _, batch = ready.on(on)
        return on.level_sums(table, targets, batch)

    assert_same(engine, level_sums)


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


def assert_same_leaf_totals(engine, mode, skips):
    rng = np.random.default_rng(1)
    cells = random_cells(rng, "float32")
    trees, start = random_trees(rng, cells), rng.normal(size=(len(cells), 4))
    skip = rng.random((trees.n_trees, len(cells))) < 0.5

    def add_leaves(on):
        totals, skipped = on.asarray(start.copy()), on.asarray(skip) if skips else None
        on.add_leaves(trees.moved(on.asarray), on.asarray(cells), totals, mode, skipped)
        return totals

    assert_same(engine, add_leaves)
