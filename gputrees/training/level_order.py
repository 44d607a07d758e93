"""Orders the levels of each category column, for each tree, by the targets of its own rows.

A split on that order is a split on a set of levels, and no engine needs a second kind of search.
Rows outside a tree's bag play no part, so nothing leaks into the out-of-bag score.
"""

import numpy as np

from gputrees.core.arrays import Array, arange, flat, full, lookup, pick, put
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.table import MAX_LEVELS
from gputrees.core.trees import MISSING_PLACE
from gputrees.engines.contract import MISSING_BIN, Batch, EncodedTable, Engine, Targets


class LevelOrder:
    def __init__(self, engine: Engine, n_levels: np.ndarray) -> None:
        sizes = n_levels[n_levels > 0]
        self.engine = engine
        self.n_levels = int(sizes.sum())
        self.columns = engine.asarray(np.repeat(np.arange(len(sizes)), sizes))
        bounds = engine.asarray(np.concatenate([[0], np.cumsum(sizes)]))
        # For each level, where the levels of its column start and stop.
        self.starts, self.stops = lookup(bounds, self.columns), lookup(bounds, self.columns + 1)

    def _column_sums(self, sums: Array) -> Array:
        """Give each level the sum over all the levels of its column.

        The running sum is unsigned, so it may wrap round without harm.
        """
        xp = self.engine.xp
        whole = xp.astype(xp.astype(sums, xp.int64), xp.uint64)
        running = xp.cumulative_sum(whole, axis=2, include_initial=True)
        return xp.astype(pick(running, self.stops) - pick(running, self.starts), xp.int64)

    def batch(
        self,
        table: EncodedTable,
        targets: Targets,
        draws: Array,
        roots: Array,
        limits: Array,
        prior: Array | float = 0.0,
        shard: Shard = WHOLE,
    ) -> Batch:
        """Make a `Batch` from these roots, with each tree's order of the levels.

        `prior` is a weight that is added to every level, and draws rare ones toward the middle.
        """
        xp = self.engine.xp
        places = full(roots, (roots.shape[0], self.n_levels), 0, xp.uint16)
        batch = Batch(draws, roots, limits, places, shard)
        if not self.n_levels:
            return batch
        sums = xp.permute_dims(shard.sum(self.engine.level_sums(table, targets, batch)), (2, 0, 1))
        return batch._replace(places=self._places(sums, prior))

    def _places(self, sums: Array, prior: Array | float) -> Array:
        """Compute (n_trees, n_levels) places from (1 + n_channels, n_trees, n_levels) sums."""
        xp = self.engine.xp
        n_channels, n_trees = sums.shape[0] - 1, sums.shape[1]
        weights = sums[:1, ...]
        totals = xp.astype(self._column_sums(sums), xp.float64)
        overall = totals[1:, ...] / xp.maximum(totals[:1, ...], 1.0)
        excess = (sums[1:, ...] - weights * overall) / xp.maximum(weights + prior, 1.0)

        # With several channels, levels gather by the one in which they stand out most.
        is_absent = weights[0, ...] == 0.0
        groups = (2 * self.columns + xp.astype(is_absent, xp.int64)) * n_channels
        if n_channels > 1:
            groups = groups + xp.argmax(excess, axis=0)
        tree_starts = (arange(sums, n_trees) * self.n_levels)[:, None]
        order = xp.argsort(xp.max(excess, axis=0) + 0.0, axis=1, stable=True) + tree_starts
        regrouped = xp.argsort(lookup(flat(groups), order), axis=1, stable=True) + tree_starts
        order = lookup(flat(order), regrouped)

        # Places are spread so that the high byte of each is its bin.
        n_present = self._column_sums(weights > 0.0)[0, ...]
        ranks = arange(sums, self.n_levels) - self.starts
        in_order = ranks * MAX_LEVELS // xp.maximum(n_present, MISSING_BIN)
        in_order = xp.astype(xp.where(ranks < n_present, in_order, MISSING_PLACE), xp.uint16)
        places = flat(xp.zeros_like(in_order))
        put(places, flat(order), flat(in_order))
        return xp.reshape(places, in_order.shape)
