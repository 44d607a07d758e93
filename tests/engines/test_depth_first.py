"""Depth-first growth where it stops and goes on. `assert_same_growth` covers every other case."""

import numpy as np

from gputrees import DecisionTreeRegressor
from gputrees.engines.cpu import CpuEngine, depth_first
from tests.engines.problems import TARGETS, prepare


def test_stopping_after_every_search_changes_no_tree(monkeypatch):
    ready, engine = prepare(TARGETS["two-classes"]), CpuEngine()

    def grow():
        table, targets, rule, batch = ready.on(engine)
        ticks = []
        trees = engine.start(table, targets, rule, batch).grow_trees(rule, lambda: ticks.append(1))
        return trees, len(ticks)

    expected, n_ticks = grow()
    monkeypatch.setattr(depth_first, "_CELLS_PER_CALL", 0)
    monkeypatch.setattr(depth_first, "_COPIED_BYTES", ready.table.bins.size // 8)
    found, n_more_ticks = grow()
    assert n_more_ticks >= len(found.thresholds) > n_ticks
    np.testing.assert_equal(tuple(found), tuple(expected))


def test_a_tree_that_outgrows_the_stack_is_the_array_engines():
    # Each split sends the last row right, where it waits on the stack.
    X, y = np.arange(400.0)[:, None], np.arange(400) % 2 + 0.0
    weights = np.linspace(1, 2, 400)
    fused, array = (
        DecisionTreeRegressor(engine=engine, n_jobs=1, random_state=0).fit(X, y, weights)
        for engine in ("fused", "array")
    )
    assert fused.get_depth() == 399
    assert fused.tree_.threshold[0] == 398.5
    np.testing.assert_equal(tuple(fused.trees_), tuple(array.trees_))
