"""The residuals in each leaf of a grown tree, for losses whose leaves take no Newton step."""

from gputrees.core.arrays import Array, lookup, namespace, spread, starts_of, where_true
from gputrees.core.shard import Shard
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import SIZE, START, TEST, WEIGHT
from gputrees.training.ranks import least_reaching


class LeafResiduals:
    """The residuals of each leaf that holds any weight, in ascending order, leaf after leaf."""

    def __init__(
        self, nodes: Array, draws: Array, residuals: Array, weights: Array, shard: Shard
    ) -> None:
        """Gather each leaf's residuals. Every row has a residual and a whole-number weight."""
        xp, self._shard = namespace(nodes), shard
        self.nodes = where_true((nodes[:, TEST] < 0) & (nodes[:, WEIGHT] > 0))
        sizes = lookup(nodes[:, SIZE], self.nodes)
        self._owners, positions = spread(lookup(nodes[:, START], self.nodes), sizes)
        rows = lookup(draws, positions) & LOW_WORD
        residuals = lookup(residuals, rows) + 0.0  # Devices differ on where -0.0 sorts.
        order = xp.argsort(residuals, stable=False)
        narrow = xp.int16 if sizes.shape[0] < 2**15 else xp.int32  # NumPy sorts these by radix
        owners = lookup(xp.astype(self._owners, narrow), order)
        order = lookup(order, xp.argsort(owners, stable=True))
        self._residuals, self._order = residuals, order
        self._row_weights = lookup(weights, lookup(rows, order))
        self._starts, self._running = starts_of(sizes), starts_of(self._row_weights)
        bounds = lookup(self._running, self._starts)
        self.weights = xp.astype(shard.sum(bounds[1:] - bounds[:-1]), xp.float64)

    def quantiles(self, share: float) -> Array:
        """Return the `weighted_quantile` of each leaf's residuals."""
        xp, goal = namespace(self.weights), self.weights * share
        goals = xp.stack([xp.ceil(goal), xp.floor(goal) + 1.0], axis=1)
        goals = xp.astype(xp.minimum(goals, self.weights[:, None]), xp.int64)
        ends = least_reaching(
            self._shard, self._residuals, self._order, self._owners, self._running, goals
        )
        return 0.0 + ends[:, 0] * 0.5 + ends[:, 1] * 0.5

    def clipped_means(self, centres: Array, limit: Array) -> Array:
        """Return each leaf's weighted mean of `residual - centre`, each clipped to ±`limit`."""
        xp = namespace(centres)
        gaps = lookup(self._residuals, self._order) - lookup(centres, self._owners)
        shares = xp.minimum(xp.maximum(gaps, -limit), limit) / limit
        sums = lookup(starts_of(xp.round(shares * self._row_weights)), self._starts)
        return xp.astype(self._shard.sum(sums[1:] - sums[:-1]), xp.float64) / self.weights * limit
