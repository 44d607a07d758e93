"""One round of boosting: its trees, their steps, and the raw predictions that they update."""

from copy import copy
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import SUM_BITS, exact_sum, exp, log
from gputrees.core.arrays import (
    Array,
    arange,
    full,
    lookup,
    namespace,
    put,
    sum_over_rows,
)
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.array import ArrayEngine
from gputrees.engines.array.gains import shrunk
from gputrees.engines.contract import (
    CHILD,
    L1,
    L2,
    LEVEL_START,
    MIN_DECREASE,
    MIN_WEIGHT,
    N_LIMITS,
    SEED,
    SIZE,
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
from gputrees.engines.cuda.replay import Replay, needs_host
from gputrees.training.assembly import Frontiers, Leaves, Skeleton
from gputrees.training.boosted_rows import BoostedRows
from gputrees.training.decreases import newton_gains
from gputrees.training.grower import grow, roots_of
from gputrees.training.interactions import FeatureSets
from gputrees.training.leaf_residuals import LeafResiduals
from gputrees.training.level_order import LevelOrder
from gputrees.training.losses import Loss
from gputrees.training.memory import RoundBudget
from gputrees.training.monotone import clipped_steps, on_linked_grid
from gputrees.training.pruning import Pruning

# In rows' worth of hessian: how strongly a rare category level is drawn to the middle of its order.
_LEVEL_PRIOR = 10.0
_JUST_UNDER = 1 - 2.0**-30  # A limit that is met exactly must survive the rounding of the sums.


class BoostingPlan(NamedTuple):
    """Everything but the data that decides a boosted model."""

    rule: Rule  # If its orders shuffle fewer features than there are, each round draws so many.
    loss: Loss
    seed: int
    learning_rate: float
    l2: float
    subsample: float
    n_levels: np.ndarray
    l1: float = 0.0  # with the rows' weights as shares, as in `l2`
    min_hessian: float = 0.0  # of a leaf, with the rows' weights as shares, as in `l2`
    min_leaf_share: float = 0.0  # of its tree's hessian
    min_gain: float = 0.0  # the rise in the sum of gradient² / (hessian + l2) that a split needs
    sets: FeatureSets | None = None  # Each round draws its features from one of these.


def _quotient(amount: float, unit: Array) -> Array:
    """Return `amount` in this unit, capped so that gains stay finite if all hessians vanish."""
    return amount / namespace(unit).maximum(unit, max(amount * 2.0**-200, 2.0**-1000))


def _joined(arrays: list[Array]) -> Array:
    """Join arrays, eight at a time: for more, CuPy uploads their addresses, which no graph can."""
    xp = namespace(arrays[0])
    while len(arrays) > 8 and xp is not np:
        arrays = [xp.concat(arrays[at : at + 8]) for at in range(0, len(arrays), 8)]
    return xp.concat(arrays)


class Round(NamedTuple):
    """One round's trees as they grew: frontier after frontier, with the trees mixed."""

    frontier_sizes: list[int]
    nodes: Array  # whose sizes count only this worker's rows
    steps: Array  # what each node would add as a leaf
    hessian_unit: Array
    places: Array


class Booster:
    def __init__(
        self, engine: Engine, table: EncodedTable, plan: BoostingPlan, rows: BoostedRows
    ) -> None:
        xp, n_rows, n_outputs = engine.xp, table.bins.shape[1], plan.loss.n_outputs
        self.engine, self.table, self.plan, self.rows = engine, table, plan, rows
        self.shuffles = engine.asarray(plan.rule.feature_orders)
        self.rule = plan.rule.moved(lambda array: xp.asarray(engine.asarray(array), copy=True))
        self.sets = plan.sets and plan.sets.moved(engine.asarray)
        # An engine keeps the work space of its last rule, so the trials get a twin of it.
        self._trial_engine = copy(engine) if self.sets else engine
        self.budget = RoundBudget(engine, table, self.rule, n_outputs)
        self.level_order = LevelOrder(engine, plan.n_levels)
        self.level_starts = engine.asarray(table.host_columns[:, LEVEL_START])
        self.roots = engine.asarray(roots_of(np.full(n_outputs, n_rows), np.zeros(n_outputs, int)))
        self.draws = xp.tile(arange(self.roots, n_rows) + 2**32, (n_outputs,))
        self.no_labels = full(self.roots, (n_rows, 0), 0, xp.int64)
        self.l2_row = engine.asarray(np.tile(np.eye(N_LIMITS)[L2], (n_outputs, 1)))
        # The array engine and refitted leaves read from the device, which no graph can.
        reads = isinstance(engine, ArrayEngine) or plan.loss.refits_leaves
        can_replay = rows.shard.is_whole and not reads
        self._replay = Replay(self.roots if can_replay else None, engine.free_bytes)

    def grow_round(self, seeds: Array, derivatives: Derivatives) -> Round:
        """Grow the trees with these root seeds, and add them to the raw predictions."""
        sizes, *arrays = self._replay(self._grow_round, *derivatives, seeds)
        return Round(sizes, *self._replay.keep(*arrays))

    def _grow_round(self, sums: Array, scales: Array, seeds: Array) -> Round:
        """Do the work of `grow_round`. A GPU replays this, so only its arguments may vary."""
        engine, xp, plan = self.engine, self.engine.xp, self.plan
        hessian_unit, shard, n_rows = scales[:1], self.rows.shard, sums.shape[1]
        if plan.subsample < 1:
            numbers = xp.arange(shard.first_row, shard.first_row + n_rows, device=seeds.device)
            lots = hashing.derive(hashing.derive(seeds[:1], hashing.BAG), numbers)
            sums = sums * xp.astype(hashing.fraction(lots) < plan.subsample, xp.float64)[:, None]
        targets = Targets(sums, self.no_labels, 0)
        roots = xp.asarray(self.roots, copy=True)
        roots[:, SEED] = seeds
        l2 = _quotient(plan.l2, hessian_unit)
        prior = 0.0
        if self.level_order.n_levels:
            hessians = shard.sum(sum_over_rows(sums[:, :, :1]))
            prior = hessians * (_LEVEL_PRIOR / (n_rows + shard.n_others))
        draws, limits = xp.asarray(self.draws, copy=True), self._limits(sums, scales, l2)
        batch = self.level_order.batch(self.table, targets, draws, roots, limits, prior, shard)
        l1 = limits[:1, L1] if plan.l1 else None
        if self.sets:
            trial = batch._replace(
                draws=xp.asarray(draws, copy=True), roots=xp.asarray(roots, copy=True)
            )
            growth = self._trial_engine.start(self.table, targets, self.sets.trial_rule, trial)
            self._draw_features(seeds, self.sets.best(growth, trial.roots, newton_gains(l2, l1)))
        elif self.shuffles.shape[1] < len(plan.n_levels):
            self._draw_features(seeds, xp.astype(arange(seeds, len(plan.n_levels)), xp.int32))

        growth = engine.start(self.table, targets, self.rule, batch)
        if plan.rule.max_leaves and not growth.limits_leaves:
            needs_host(roots)
            growth = Pruning(growth, newton_gains(l2, l1), roots.shape[0], plan.rule.max_leaves)
        frontiers = self.budget.watch(grow(growth, roots, self.rule.max_depth))
        if isinstance(growth, Pruning):
            frontiers = list(growth.pruned(frontiers))
        nodes, draws = _joined(frontiers), growth.draws()
        totals = xp.astype(nodes[:, TOTAL], xp.float64)
        if not plan.loss.refits_leaves:
            # A whole weight is at least 1, so only empty nodes feel the maximum.
            weights = xp.maximum(xp.astype(nodes[:, WEIGHT], xp.float64) + l2, 1.0)
            ratio = scales[1:2] / hessian_unit
            steps = plan.loss.steps(shrunk(totals, l1) / weights * ratio)
        else:
            residuals = self.rows.y - self.rows.raw_predictions[0, :]
            leaves = LeafResiduals(nodes, draws, residuals, sums[0, :, 0], shard)
            steps = full(nodes, nodes.shape[0], 0.0, xp.float64)
            put(steps, leaves.nodes, plan.loss.refitted(leaves, scales, l2))
            if l1 is not None:
                steps = steps * (shrunk(xp.abs(totals), l1) / xp.maximum(xp.abs(totals), 1.0))
        steps, sizes = steps * plan.learning_rate, [frontier.shape[0] for frontier in frontiers]
        if self.rule.signs is not None:
            steps = clipped_steps(nodes, sizes, steps, self.rule.signs, plan.loss.link)
        if plan.loss.keeps_total:
            steps = steps + self._log_shortfall(draws, nodes, steps)
        engine.add_steps(self.rows.raw_predictions, draws, nodes, steps)
        return Round(sizes, nodes, steps, hessian_unit, batch.places)

    def _log_shortfall(self, draws: Array, nodes: Array, steps: Array) -> Array:
        """Return what to add to every step, so that the predictions add up to the targets."""
        xp, rows = self.engine.xp, self.rows
        raw = xp.asarray(rows.raw_predictions, copy=True)
        self.engine.add_steps(raw, draws, nodes, steps)
        wanted, found = (exact_sum(y * rows.weights, rows.shard) for y in (rows.y, exp(raw[0, :])))
        return on_linked_grid(log(wanted) - log(found))

    def _draw_features(self, seeds: Array, among: Array) -> None:
        """Draw this round's features into the rule, by which engines know the rounds of a fit."""
        lots = hashing.derive(seeds[:1], arange(seeds, among.shape[0]) + hashing.FIRST_THRESHOLD)
        drawn = lookup(among, self.engine.xp.argsort(lots, stable=True))
        self.rule.feature_orders[...] = lookup(drawn, self.shuffles)

    def _limits(self, sums: Array, scales: Array, l2: Array) -> Array:
        """Put the plan's limits in the units of this round's sums, as `Batch.limits`."""
        xp, plan, limits = self.engine.xp, self.plan, self.l2_row * l2
        hessian_unit, gradient_unit = scales[:1], scales[1:2]
        if plan.l1:
            limits[:, L1] = xp.minimum(xp.ceil(_quotient(plan.l1, gradient_unit)), 2.0**SUM_BITS)
        if plan.min_hessian:
            limits[:, MIN_WEIGHT] = _quotient(plan.min_hessian * _JUST_UNDER, hessian_unit)
        if plan.min_leaf_share:
            hessians = self.rows.shard.sum(sum_over_rows(sums[:, :, 0]))
            least = hessians * (plan.min_leaf_share * _JUST_UNDER)
            limits[:, MIN_WEIGHT] = xp.maximum(limits[:, MIN_WEIGHT], least)
        if plan.min_gain:
            unit = gradient_unit * (gradient_unit / hessian_unit)
            limits[:, MIN_DECREASE] = _quotient(plan.min_gain * _JUST_UNDER, unit)
        return limits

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
        """Turn these rounds into flat trees. A leaf's weight is its hessian."""
        xp, n_outputs = self.engine.xp, self.roots.shape[0]
        nodes = xp.concat([each.nodes for each in rounds])
        first_trees = np.repeat(
            np.arange(len(rounds)) * n_outputs, [each.nodes.shape[0] for each in rounds]
        )
        if not self.rows.shard.is_whole:
            nodes[:, SIZE] = self.rows.shard.sum(nodes[:, SIZE])
        nodes[:, TREE] += self.engine.asarray(first_trees)
        frontiers = Frontiers(len(rounds) * n_outputs)
        frontiers.add(nodes)
        grown, leaves = frontiers.sorted()
        skeleton = Skeleton(grown)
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
