"""One round of boosting: its trees, their steps, and the raw predictions that they update."""

from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exact_sum
from gputrees.core.arrays import (
    Array,
    arange,
    full,
    lookup,
    put,
    spread,
    starts_of,
    to_host,
    where_true,
)
from gputrees.core.trees import LOW_WORD, Nodes, Trees
from gputrees.engines.contract import (
    CHILD,
    L2,
    LEVEL_START,
    SEED,
    SIZE,
    START,
    TEST,
    THRESHOLD,
    TOTAL,
    TREE,
    VALUES,
    WEIGHT,
    Derivatives,
    EncodedTable,
    Engine,
    Rule,
    Targets,
)
from gputrees.engines.cuda.replay import Replay
from gputrees.training.assembly import Frontiers, Leaves, Skeleton
from gputrees.training.grower import grow, roots_of
from gputrees.training.level_order import LevelOrder
from gputrees.training.losses import Loss, in_fixed_point
from gputrees.training.memory import RoundBudget

# In rows' worth of hessian: how strongly a rare category level is drawn to the middle of its order.
_LEVEL_PRIOR = 10.0


class BoostingPlan(NamedTuple):
    """Everything but the data that decides a boosted model."""

    rule: Rule
    loss: Loss
    seed: int
    learning_rate: float
    l2: float
    subsample: float
    n_levels: np.ndarray


class BoostedRows:
    """Rows with their targets and their current raw predictions, on a device."""

    def __init__(
        self,
        engine: Engine,
        loss: Loss,
        y: np.ndarray,
        weights: np.ndarray,
        raw_predictions: np.ndarray,
    ) -> None:
        """`weights` are at most 1, and `raw_predictions` (n_rows, n_outputs) or (n_outputs,)."""
        self.engine, self.loss = engine, loss
        self.y, self.weights = engine.asarray(y), engine.asarray(weights)
        self.raw_predictions = engine.asarray(
            np.broadcast_to(raw_predictions, (len(y), loss.n_outputs)).T.copy()
        )
        self.offset = loss.offset(y, weights)
        self.total_weight = float(exact_sum(weights)[0])
        self._replay = Replay(self.y, engine.free_bytes)

    def derivatives(self) -> Derivatives:
        """Their `sums` last until the next call."""
        sums, scales = self._replay(self._derivatives)
        return Derivatives(sums, *self._replay.keep(scales))

    def _derivatives(self) -> Derivatives:
        def define() -> Derivatives:
            return in_fixed_point(*self.loss.pointwise(self.raw_predictions, self.y), self.weights)

        if self.loss.kernel is None:
            return define()
        return self.engine.derivatives(
            self.loss.kernel, self.raw_predictions, self.y, self.weights, define
        )

    def mean_losses(self, totals: Array) -> np.ndarray:
        """The mean loss for each total that `Derivatives.scales` gave. A host read."""
        return to_host(totals) / self.total_weight + self.offset


class Round(NamedTuple):
    """One round's trees as they grew: frontier after frontier, with the trees mixed."""

    frontier_sizes: list[int]
    nodes: Array
    steps: Array  # what each node would add as a leaf
    hessian_unit: Array
    places: Array


class Booster:
    def __init__(
        self, engine: Engine, table: EncodedTable, plan: BoostingPlan, rows: BoostedRows
    ) -> None:
        xp, n_rows, n_outputs = engine.xp, table.bins.shape[1], plan.loss.n_outputs
        self.engine, self.table, self.plan, self.rows = engine, table, plan, rows
        self.rule = plan.rule._replace(feature_orders=engine.asarray(plan.rule.feature_orders))
        self.budget = RoundBudget(engine, table, self.rule, n_outputs)
        self.level_order = LevelOrder(engine, plan.n_levels)
        self.level_starts = engine.asarray(table.host_columns[:, LEVEL_START])
        self.roots = engine.asarray(roots_of(np.full(n_outputs, n_rows), np.zeros(n_outputs, int)))
        self.draws = xp.tile(arange(self.roots, n_rows) + 2**32, (n_outputs,))
        self.no_labels = full(self.roots, (n_rows, 0), 0, xp.int64)
        self.l2_row = engine.asarray(np.tile(np.eye(3)[L2], (n_outputs, 1)))
        self._replay = Replay(self.roots, engine.free_bytes)

    def grow_round(self, seeds: Array, derivatives: Derivatives) -> Round:
        """Grow the trees with these root seeds, and add them to the raw predictions."""
        sizes, *arrays = self._replay(self._grow_round, *derivatives, seeds)
        return Round(sizes, *self._replay.keep(*arrays))

    def _grow_round(self, sums: Array, scales: Array, seeds: Array) -> Round:
        """A GPU replays this, so nothing but its arguments may vary from round to round."""
        engine, xp, plan = self.engine, self.engine.xp, self.plan
        hessian_unit = scales[:1]
        if plan.subsample < 1:
            lots = hashing.derive(
                hashing.derive(seeds[:1], hashing.BAG), arange(seeds, sums.shape[1])
            )
            sums = sums * xp.astype(hashing.fraction(lots) < plan.subsample, xp.float64)[:, None]
        targets = Targets(sums, self.no_labels, 0)
        roots = xp.asarray(self.roots, copy=True)
        roots[:, SEED] = seeds
        # The floor under the unit keeps gains finite when every hessian has vanished.
        l2 = plan.l2 / xp.maximum(hessian_unit, max(plan.l2 * 2.0**-200, 2.0**-1000))
        prior = 0.0
        if self.level_order.n_levels:
            prior = xp.sum(sums[:, :, 0], axis=1, keepdims=True) * (_LEVEL_PRIOR / sums.shape[1])
        draws = xp.asarray(self.draws, copy=True)
        batch = self.level_order.batch(self.table, targets, draws, roots, self.l2_row * l2, prior)

        growth = engine.start(self.table, targets, self.rule, batch)
        frontiers = self.budget.watch(grow(growth, roots, self.rule.max_depth))
        # To join over eight arrays, CuPy uploads their addresses, which cannot be replayed.
        nodes, draws = xp.concat([xp.concat(frontiers[:8]), *frontiers[8:]]), growth.draws()
        if plan.loss.quantile is None:
            # A whole weight is at least 1, so only empty nodes feel the maximum.
            weights = xp.maximum(xp.astype(nodes[:, WEIGHT], xp.float64) + l2, 1.0)
            ratio = scales[1:2] / hessian_unit
            steps = plan.loss.steps(xp.astype(nodes[:, TOTAL], xp.float64) / weights * ratio)
        else:
            steps = self._residual_quantiles(nodes, draws, sums[0, :, 0], plan.loss.quantile)
        steps = steps * plan.learning_rate
        engine.add_steps(self.rows.raw_predictions, draws, nodes, steps)
        sizes = [frontier.shape[0] for frontier in frontiers]
        return Round(sizes, nodes, steps, hessian_unit, batch.places)

    def _residual_quantiles(
        self, nodes: Array, draws: Array, weights: Array, share: float
    ) -> Array:
        """For each leaf, `weighted_quantile` of its rows' residuals."""
        xp = self.engine.xp
        leaves = where_true((nodes[:, TEST] < 0) & (nodes[:, WEIGHT] > 0))
        sizes = lookup(nodes[:, SIZE], leaves)
        owners, positions = spread(lookup(nodes[:, START], leaves), sizes)
        rows = lookup(draws, positions) & LOW_WORD
        residuals = lookup(self.rows.y - self.rows.raw_predictions[0, :], rows) + 0.0
        order = xp.argsort(residuals, stable=False)
        narrow = xp.int16 if leaves.shape[0] < 2**15 else xp.int32  # NumPy sorts these by radix
        order = lookup(order, xp.argsort(lookup(xp.astype(owners, narrow), order), stable=True))
        running = starts_of(lookup(weights, lookup(rows, order)))
        bounds = lookup(running, starts_of(sizes))
        goal = xp.astype(bounds[1:] - bounds[:-1], xp.float64) * share
        middle = 0.0
        for reached in (xp.ceil(goal), xp.floor(goal) + 1.0):
            reached = xp.minimum(bounds[:-1] + xp.astype(reached, xp.int64), bounds[1:])
            at = lookup(order, xp.searchsorted(running, reached) - 1)
            middle = middle + lookup(residuals, at) * 0.5
        steps = full(nodes, nodes.shape[0], 0.0, xp.float64)
        put(steps, leaves, middle)
        return steps

    def add_round(self, grown: Round, cells: Array, other: BoostedRows) -> None:
        """Add a round to other rows' raw predictions. It is walked as it grew, with no read."""
        xp, nodes = self.engine.xp, grown.nodes
        n_outputs, numbers = self.roots.shape[0], arange(nodes, nodes.shape[0])
        next_frontiers = np.repeat(np.cumsum(grown.frontier_sizes), grown.frontier_sizes)
        jumps = self.engine.asarray(next_frontiers) + nodes[:, CHILD] - numbers
        trees = Trees(
            Nodes.packed(nodes[:, TEST], nodes[:, THRESHOLD], jumps, numbers).words,
            arange(nodes, n_outputs + 1),
            full(nodes, n_outputs + 1, 0, xp.int64),
            xp.astype(nodes[:, TREE], xp.uint16),
            grown.steps,
            self.level_starts,
            grown.places,
            full(nodes, 0, 0, xp.int32),
            *3 * [full(nodes, 0, 0.0, xp.float64)],
        )
        added = full(nodes, (cells.shape[0], n_outputs), 0.0, xp.float64)
        self.engine.add_leaves(trees, cells, added, VALUES)
        other.raw_predictions += added.T

    def assemble(self, rounds: list[Round]) -> Trees:
        """The flat trees of these rounds. A leaf's weight is its hessian."""
        xp, n_outputs = self.engine.xp, self.roots.shape[0]
        nodes = xp.concat([each.nodes for each in rounds])
        first_trees = np.repeat(
            np.arange(len(rounds)) * n_outputs, [each.nodes.shape[0] for each in rounds]
        )
        nodes[:, TREE] += self.engine.asarray(first_trees)
        frontiers = Frontiers(len(rounds) * n_outputs)
        frontiers.add(nodes)
        skeleton = Skeleton(frontiers)
        leaves = skeleton.leaves
        contents = Leaves(
            full(nodes, leaves.shape, 1, xp.uint16),
            xp.astype(skeleton.leaf_trees() % n_outputs, xp.uint16),
            lookup(xp.concat([each.steps for each in rounds]), leaves),
            skeleton.leaf_weights,
            full(nodes, 0, 0.0, xp.float64),
        )
        places = xp.concat([each.places for each in rounds])
        units = xp.repeat(xp.concat([each.hessian_unit for each in rounds]), n_outputs)
        return skeleton.filled(contents, self.level_starts, places, units)
