"""Grows a forest, or a single tree, in batches."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array, full, namespace, sum_over_rows, to_host
from gputrees.core.memory import Halving, explaining
from gputrees.core.threads import run_in_order
from gputrees.core.trees import Trees
from gputrees.engines.contract import (
    HAS_MISSING,
    LEVEL_START,
    MIN_DECREASE,
    MIN_WEIGHT,
    N_BINS,
    N_LIMITS,
    WEIGHT,
    EncodedTable,
    Engine,
    GrownTrees,
    Growth,
    Rule,
    Targets,
    WholeGrowth,
)
from gputrees.training import fixed_point, leaves, monotone
from gputrees.training.assembly import Frontiers, Skeleton
from gputrees.training.decreases import impurity_decreases
from gputrees.training.fixed_point import FixedPointTargets
from gputrees.training.grower import grow, roots_of
from gputrees.training.level_order import LevelOrder
from gputrees.training.memory import smaller_job
from gputrees.training.pruning import Pruning
from gputrees.training.sampling import Sampling, draws_of
from gputrees.training.tree_store import TreeStore

_MOST_BATCH_COUNTS = 2**31 - 1
_BYTES_PER_COUNT = 24  # drawing a bag, for each row of the table
_BYTES_PER_DRAW = 96  # the finished frontiers of an unlimited tree, and their assembly
_BYTES_PER_REVISED_DRAW = 192  # those frontiers in full, until they are cut; or their bounds
_BYTES_PER_LEVEL_SUM = 64
# A limit that is met exactly must not fail by a rounding error.
_JUST_UNDER = 1 - 2.0**-40


class ForestPlan(NamedTuple):
    """Everything but the table that decides a forest. It lives on the host, and pickles."""

    rule: Rule
    sampling: Sampling
    # For the kept rows: (n_rows,) class indices, (n_rows, k) such indices through several label
    # columns, or (n_rows, n_outputs) floats.
    y: Array
    weights: Array | None  # for the kept rows
    n_levels: np.ndarray  # of each column
    min_leaf_share: float = 0.0
    min_decrease: float = 0.0
    balance_each_bag: bool = False
    max_leaves: int | None = None
    ccp_alpha: float = 0.0

    def moved(self, move: Callable[[Array], Array]) -> "ForestPlan":
        weights = None if self.weights is None else move(self.weights)
        return self._replace(y=move(self.y), weights=weights)

    def fixed_point_targets(self, weights: Array | None) -> FixedPointTargets:
        if self.y.dtype == namespace(self.y).float64:
            return fixed_point.regression(self.y, weights, self.rule.criterion, self.sampling.room)
        convert = fixed_point.classification if self.y.ndim == 1 else fixed_point.label_columns
        return convert(self.y, weights, self.rule.criterion, self.sampling.room)


def _without_constants(orders: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A column of one value can split nothing, so it takes no place among a node's features."""
    varies = (columns[:, N_BINS] + columns[:, HAS_MISSING] > 1) | (columns[:, LEVEL_START] >= 0)
    return orders[varies[orders]].reshape(len(orders), -1) if varies.any() else orders[:, :1]


def _ticking(frontiers: Iterator[Array], tick: Callable[[], None]) -> Iterator[Array]:
    for nodes in frontiers:
        yield nodes
        tick()


class ForestGrower:
    """Grows any of the trees of one forest. Each depends on its number alone."""

    def __init__(
        self,
        engine: Engine,
        table: EncodedTable,
        plan: ForestPlan,
        shared: FixedPointTargets | None = None,
        load: np.ndarray | None = None,
    ) -> None:
        """`shared` saves making the plan's targets again. `load`: the table has only these rows."""
        self.engine, self.table, self.plan, self.load = engine, table, plan, load
        self.rows = slice(None) if load is None else load
        self._bags = plan.sampling.on(engine) if load is None else plan.sampling
        orders = _without_constants(plan.rule.feature_orders, table.host_columns)
        self.rule = plan.rule._replace(feature_orders=orders).moved(engine.asarray)
        self.level_order = LevelOrder(engine, plan.n_levels)
        self.level_starts = engine.asarray(table.host_columns[:, LEVEL_START])
        if load is None:  # A load's targets depend on all the rows, which stay on the host.
            plan = plan.moved(engine.asarray)
        self._balanced_plan = plan if plan.balance_each_bag else None
        shared = shared or plan.fixed_point_targets(plan.weights)
        sums, labels, n_classes = shared.targets
        sums, labels = map(engine.asarray, (sums[:, self.rows, :], labels[self.rows, :]))
        self.targets = Targets(sums, labels, n_classes)
        self.weight_unit, self.decrease_unit = shared.weight_unit, shared.decrease_unit
        self.classes = None if shared.classes is None else engine.asarray(shared.classes)

    def _batch_targets(self, counts: Array) -> tuple[Targets, np.ndarray]:
        """The targets of the trees with these bags, and the unit of each tree's weights."""
        if (plan := self._balanced_plan) is None:
            return self.targets, np.full(counts.shape[0], self.weight_unit)
        bags, sums, units = counts if self.load is None else to_host(counts), [], []
        for tree in range(counts.shape[0]):
            weights = fixed_point.balanced_weights(plan.y, self.rows, bags[tree, :])
            found = plan.fixed_point_targets(
                weights if plan.weights is None else weights * plan.weights
            )
            sums.append(self.engine.asarray(found.targets.sums[:, self.rows, :]))
            units.append(found.weight_unit)
        return self.targets._replace(sums=self.engine.xp.concat(sums)), np.array(units)

    def _in_units(self, impurity: float) -> float:
        return min(impurity / max(self.decrease_unit, 2.0**-900), 2.0**900)

    def _limits(self, counts: Array, targets: Targets) -> Array:
        xp, plan = self.engine.xp, self.plan
        limits = full(counts, (counts.shape[0], N_LIMITS), 0.0, xp.float64)
        if plan.min_leaf_share or plan.min_decrease:
            weights = sum_over_rows(xp.astype(counts, xp.float64) * targets.sums[:, :, 0])
            limits[:, MIN_WEIGHT] = weights * (plan.min_leaf_share * _JUST_UNDER)
            limits[:, MIN_DECREASE] = weights * (self._in_units(plan.min_decrease) * _JUST_UNDER)
        return limits

    def _grown(
        self, growth: Growth, roots: Array, tick: Callable[[], None]
    ) -> GrownTrees | Frontiers:
        if isinstance(growth, WholeGrowth):
            return growth.grow_trees(self.rule, tick)
        grown = _ticking(grow(growth, roots, self.rule.max_depth), tick)
        if isinstance(growth, Pruning):
            grown = growth.pruned(list(grown), self._in_units(self.plan.ccp_alpha))
        frontiers = Frontiers(roots.shape[0])
        for nodes in grown:
            frontiers.add(nodes)
        return frontiers

    def grow_batch(
        self,
        engine: Engine,
        start: int,
        stop: int,
        tick: Callable[[], None],
        keep_decreases: Callable[[np.ndarray], None] | None = None,
    ) -> Trees:
        """Trees `start` to `stop`, grown together. `tick` is called now and then.

        For one tree, `keep_decreases` gets each node's, as `ccp_alpha` is compared with them.
        """
        plan, sampling = self.plan, self.plan.sampling
        counts = self._bags.counts(engine, start, stop, self.load)
        targets, units = self._batch_targets(counts)
        limits = self._limits(counts, targets)
        draws, sizes = draws_of(engine, counts)
        del counts
        roots = engine.asarray(roots_of(sizes, hashing.root_seeds(sampling.seed, start, stop)))
        batch = self.level_order.batch(self.table, targets, draws, roots, limits)

        growth = engine.start(self.table, targets, self.rule, batch)
        if plan.max_leaves or plan.ccp_alpha or keep_decreases:
            measure = impurity_decreases(self.rule.criterion, growth, targets)
            growth = Pruning(growth, measure, stop - start, plan.max_leaves)
            del measure
        grown = self._grown(growth, roots, tick)
        if keep_decreases and isinstance(growth, Pruning):
            decreases = to_host(engine.xp.concat(growth.decreases))
            keep_decreases(decreases / int(roots[0, WEIGHT]) * self.decrease_unit)
        draws, places = growth.draws(), batch.places
        del growth, batch

        skeleton = Skeleton(grown.sorted()[0] if isinstance(grown, Frontiers) else grown)
        del grown
        rows = leaves.LeafRows(
            draws,
            skeleton.leaf_starts,
            skeleton.leaf_rows,
            skeleton.leaf_weights,
            skeleton.leaf_trees() if targets.sums.shape[0] > 1 else None,
            skeleton.mixed,
        )
        if self.classes is None:
            contents = leaves.means(rows, targets, self.rule.criterion)
        else:
            contents = leaves.class_weights(rows, targets, self.classes)
        del rows, draws
        units = engine.asarray(units)
        # Pruning goes by the leaves as they grew.
        if (signs := self.rule.signs) is not None and not keep_decreases:
            if self.classes is None:
                contents = monotone.clipped_means(skeleton, contents, signs)
            else:
                contents, finer = monotone.clipped_classes(skeleton, contents, signs)
                units = units * finer
        return skeleton.filled(contents, self.level_starts, places, units)

    def batch_bytes(self, n_trees: int) -> int:
        sampling, targets, n_rows = self.plan.sampling, self.targets, self.table.bins.shape[1]
        n_draws = n_trees * sampling.typical_size
        n_nodes = min(n_draws, n_trees << min(self.rule.max_depth, 31))
        is_revised = bool(
            self.plan.max_leaves or self.plan.ccp_alpha or self.rule.signs is not None
        )
        n_level_sums = self.level_order.n_levels * (targets.n_classes + targets.sums.shape[2])
        return (
            self.engine.work_bytes(self.table, targets, self.rule, n_draws)
            + n_trees * (_BYTES_PER_COUNT * n_rows + _BYTES_PER_LEVEL_SUM * n_level_sums)
            + (_BYTES_PER_DRAW + _BYTES_PER_REVISED_DRAW * is_revised) * n_nodes
        )

    def _plan_batches(self, n_trees: int) -> tuple[int, int]:
        """How many trees go in a batch, and how many threads grow one each."""
        engine, sampling = self.engine, self.plan.sampling
        budget = engine.free_bytes() * 3 // 4
        n_threads = max(min(engine.n_threads, n_trees, budget // self.batch_bytes(1)), 1)
        size = min(
            engine.batch_draws() // sampling.typical_size,
            _MOST_BATCH_COUNTS // max(sampling.n_rows, sampling.n_draws or 0),
            -(-n_trees // n_threads),
        )
        if self.plan.balance_each_bag and self.plan.y.ndim == 2:
            size = 1  # Each tree has its own sums, with a channel for every class.
        while size > 1 and n_threads * self.batch_bytes(size) > budget:
            size = size * 3 // 4
        # Even batches, as many for each thread.
        n_rounds = -(-n_trees // (max(size, 1) * n_threads))
        return -(-n_trees // (n_rounds * n_threads)), n_threads

    def grow(self, start: int, stop: int, report: Callable[[int], None] = lambda _: None) -> Trees:
        """Trees `start` to `stop`. `report` hears of each number of trees that is finished."""
        size, n_threads = self._plan_batches(stop - start)
        # Threads take whole batches. With one batch at a time, they share its frontiers.
        engine = self.engine.alone() if n_threads > 1 else self.engine
        store = TreeStore(stop - start)
        halving, given_up = Halving(size), threading.Event()
        advice = f"{smaller_job(engine)} A lower max_samples or max_depth needs less too."

        def tick() -> None:
            if given_up.is_set():
                raise CancelledError
            if n_threads == 1:
                report(0)

        def batches() -> Iterator[tuple[int, int]]:
            first = start
            while first < stop:
                last = min(first + halving.size, stop)
                yield first, last
                first = last

        def grow_some(numbers: tuple[int, int]) -> list[Trees]:
            grown: list[Trees] = []

            def make_room() -> None:
                if n_threads == 1:
                    store.wait()
                    grown[:] = [trees.moved(to_host) for trees in grown]

            grow_batch = partial(self.grow_batch, engine, tick=tick)
            with explaining(engine, "Growing one tree", self.batch_bytes(1), advice):
                for trees in halving.run(grow_batch, *numbers, make_room):
                    grown.append(trees)
            return grown

        def keep(grown: list[Trees]) -> None:
            for trees in grown:
                store.add(trees)
                report(trees.n_trees)

        with store:
            run_in_order(grow_some, batches(), keep, n_threads, given_up)
            return store.trees()
