"""Finished trees are gathered on the host in about the memory that they take."""

import tracemalloc

import numpy as np

from gputrees import DecisionTreeRegressor
from gputrees.core.trees import join
from gputrees.training.tree_store import TreeStore


def test_what_all_trees_share_is_not_reserved_once_for_each():
    stump = DecisionTreeRegressor(engine="array").fit([[0], [1]], [0, 1]).trees_
    wide, n_trees = stump._replace(level_starts=np.full(100_000, -1)), 50
    store = TreeStore(n_trees)
    tracemalloc.start()
    try:
        for _ in range(n_trees):
            store.add(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * wide.level_starts.nbytes
    np.testing.assert_equal(tuple(store.trees()), tuple(join(n_trees * [wide])))
