"""Trees that are packed for many rows send them where the array engine does."""

import numpy as np
import pytest

from gputrees.core.keys import HIGHEST_KEY, keys_of
from gputrees.engines.contract import SHARES, VALUES
from tests.engines.operations import assert_same, random_cells, random_trees

FLOAT32 = np.finfo(np.float32)
EDGES = [0, FLOAT32.smallest_subnormal, FLOAT32.tiny - FLOAT32.smallest_subnormal, FLOAT32.tiny]
EDGES += [1, np.nextafter(np.float32(1), np.float32(0)), FLOAT32.max]


def assert_same_totals(engine, trees, cells, mode=VALUES):
    def add_leaves(on):
        totals = on.asarray(np.zeros((len(cells), 4)))
        on.add_leaves(trees.moved(on.asarray), on.asarray(cells), totals, mode)
        return totals

    assert_same(engine, add_leaves)
    if hasattr(engine.runtime, "launches"):
        assert "add_packed_leaves" in engine.runtime.launches


def without_categories(trees):
    return trees._replace(level_starts=trees.level_starts * 0 - 1, places=trees.places[:, :0])


@pytest.mark.parametrize("has_categories", [False, True])
@pytest.mark.parametrize("kind", ["float32", "float64", "keys"])
def test_cells_of_every_type_reach_the_same_leaves(make_engine, kind, has_categories):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, kind)
    trees = random_trees(rng, cells)
    trees = trees if has_categories else without_categories(trees)
    assert_same_totals(make_engine(few_rows=0), trees, cells, SHARES)


def test_a_threshold_that_no_float32_equals_parts_the_same_cells(make_engine):
    rng = np.random.default_rng(0)
    values = np.array([*EDGES, *np.negative(EDGES), np.nan], np.float32)
    cells = np.tile(values[:, None], (10, 4))
    keys = keys_of(np.array([*values[:-1], 1e300, -1e300, 2.0**128, -(2.0**128)], np.float64))
    thresholds = np.append(keys[:, None] + [-(2**29), -1, 0, 1, 2**29], HIGHEST_KEY)
    trees = without_categories(random_trees(rng, cells, n_trees=2 * len(thresholds), n_splits=1))
    trees.nodes[::3, 0] = np.tile(thresholds, 2)
    assert_same_totals(make_engine(few_rows=0), trees, cells)


@pytest.mark.parametrize("n_splits", [0, 15])
def test_totals_need_not_fit_in_shared_memory_beside_the_keys(make_engine, n_splits):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, "float32")
    engine = make_engine(few_rows=0, traversal_threads=64, traversal_shared_bytes=64 * 16)
    assert_same_totals(engine, random_trees(rng, cells, n_splits=n_splits), cells)
