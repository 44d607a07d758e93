"""Small growth problems with every kind of column, and their growth on any engine."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from gputrees.binning.bins import Binning, encode
from gputrees.binning.pieces import row_padding
from gputrees.core import hashing
from gputrees.core.arithmetic import SUM_BITS
from gputrees.core.arrays import to_host
from gputrees.core.keys import keys_of
from gputrees.core.trees import LEAF, LOW_WORD
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import (
    BINNED,
    BINS_ONLY,
    ENTROPY,
    ERRORS,
    EXACT,
    L1,
    L2,
    MIN_DECREASE,
    MIN_WEIGHT,
    N_LIMITS,
    POISSON,
    RANDOM,
    SIZE,
    SQUARES,
    START,
    TEST,
    TOTAL,
    EncodedTable,
    Rule,
    Targets,
    WholeGrowth,
)
from gputrees.training import fixed_point
from gputrees.training.assembly import Frontiers
from gputrees.training.grower import grow, roots_of
from gputrees.training.level_order import LevelOrder
from gputrees.training.sampling import Sampling, draws_of


class Columns(NamedTuple):
    """A `Table` of separate columns."""

    columns: list[np.ndarray]
    n_levels: np.ndarray
    sparse = None

    @property
    def n_rows(self):
        return len(self.columns[0])

    @property
    def is_integer(self):
        return np.array([column.dtype == np.int64 for column in self.columns])

    def column_blocks(self, max_columns):
        if len({column.dtype for column in self.columns}) == 1:
            return iter([np.stack(self.columns)])
        return (column[None, :] for column in self.columns)

    def uploaded(self, move, most_bytes):
        return self

    def row_block(self, start, stop):
        columns = [column[start:stop] for column in self.columns]
        return np.stack(list(map(keys_of, columns)) if self.is_integer.any() else columns, axis=1)


def mixed_columns(rng, n_rows):
    """Floats of both widths, subnormals, times, few values, a constant, gaps and categories."""

    def with_gaps(values):
        return np.where(rng.random(n_rows) < 0.15, np.nan, values).astype(values.dtype)

    columns = [
        rng.normal(size=n_rows).astype(np.float32),
        with_gaps(rng.normal(size=n_rows)),
        with_gaps((rng.normal(size=n_rows) * 1e-41).astype(np.float32)),
        2**62 + rng.integers(-(10**6), 10**6, n_rows),
        rng.integers(0, 2, n_rows).astype(np.float32),
        with_gaps(rng.integers(0, 40, n_rows).astype(np.float64)),
        np.ones(n_rows),
        with_gaps(np.ones(n_rows)),
        with_gaps(rng.integers(0, 6, n_rows).astype(np.float32)),
        with_gaps(rng.integers(0, 300, n_rows).astype(np.float32)),
    ]
    return Columns(columns, np.array([-1] * 8 + [6, 300]))


class Problem(NamedTuple):
    search: int = BINNED
    criterion: int = SQUARES
    n_classes: int = 2  # 0 for regression
    n_outputs: int = 1
    boosting: bool = False
    n_rows: int = 700
    n_features: int | None = None  # that many plain columns, in place of the mixed ones
    n_trees: int = 2
    max_features: int = 3
    max_depth: int = 2**31 - 1
    max_bins: int = 255
    min_rows_split: int = 2
    min_rows_leaf: int = 1
    min_leaf_share: float = 0.0
    min_decrease: float = 0.0  # for each unit of weight
    has_signs: bool = False
    l1: float = 0.0  # in the heaviest rows
    is_weighted: bool = False
    has_own_weights: bool = False  # each tree
    seed: int = 0

    @property
    def heaviest(self):
        """The most that a row of a boosting round adds to a sum."""
        return 2**SUM_BITS // self.n_rows

    def columns(self, rng):
        if self.n_features is None:
            return mixed_columns(rng, self.n_rows)
        cells = rng.normal(size=(self.n_features, self.n_rows)).astype(np.float32)
        return Columns(list(cells), np.full(self.n_features, -1))

    def targets(self, rng, columns, sampling):
        ranks = [np.argsort(np.argsort(column)) / self.n_rows for column in columns.columns[:10]]
        signal = sum(np.sin(5 * rank) for rank in ranks) + 0.5 * rng.normal(size=self.n_rows)
        if self.boosting:
            shape = self.n_trees, self.n_rows
            gradients = signal + rng.normal(size=shape)
            gradients = np.trunc(gradients / np.abs(gradients).max() * self.heaviest)
            sums = [rng.integers(1, self.heaviest, shape), gradients]
            takes_part = rng.random((self.n_rows, 1)) < 0.8  # The others are passengers.
            return Targets(np.stack(sums, axis=2) * takes_part, np.zeros((self.n_rows, 0), int), 0)
        sets = []
        for _ in range(self.n_trees if self.has_own_weights else 1):
            weights = rng.random(self.n_rows) + 0.01 if self.is_weighted else None
            if self.n_classes:
                labels = np.argsort(np.argsort(signal)) * self.n_classes // self.n_rows
                sets.append(
                    fixed_point.classification(labels, weights, self.criterion, sampling.room)
                )
            else:
                y = np.round(np.cos(signal[:, None] * np.arange(1, self.n_outputs + 1)), 1)
                y = np.maximum(y, 0.0) if self.criterion == POISSON else y
                sets.append(fixed_point.regression(y, weights, self.criterion, sampling.room))
        return sets[0].targets._replace(sums=np.concatenate([each.targets.sums for each in sets]))


SEARCHES = {"exact": EXACT, "binned": BINNED, "random": RANDOM}
TARGETS = {
    "two-classes": Problem(),
    "weighted-classes": Problem(n_classes=5, is_weighted=True),
    "entropy": Problem(n_classes=3, criterion=ENTROPY),
    "errors": Problem(n_classes=4, criterion=ERRORS),
    "regression": Problem(n_classes=0, is_weighted=True, has_own_weights=True),
    "three-targets": Problem(n_classes=0, n_outputs=3),
    "poisson": Problem(n_classes=0, criterion=POISSON, is_weighted=True),
    "two-poisson-targets": Problem(n_classes=0, n_outputs=2, criterion=POISSON),
    "signs": Problem(has_signs=True),
    "entropy-with-signs": Problem(criterion=ENTROPY, has_signs=True),
}
BOOSTING = Problem(search=BINS_ONLY, boosting=True, max_features=10, max_depth=4)


def cases(name, named):
    return pytest.mark.parametrize(name, named.values(), ids=named)


class Ready(NamedTuple):
    """A problem on the host, one step from `Engine.start`."""

    columns: Columns
    table: EncodedTable
    targets: Targets
    rule: Rule
    draws: np.ndarray
    roots: np.ndarray
    limits: np.ndarray

    def assert_sums_are_exact(self):
        sums = self.targets.sums
        assert (sums == np.rint(sums)).all(), "The contract asks for whole numbers."
        for tree, draws in enumerate(np.split(self.draws, self.roots[1:, START])):
            totals = (draws >> 32) @ np.abs(sums[tree % len(sums), draws & LOW_WORD])
            assert totals.max() <= 2**SUM_BITS, "The sums pass the contract's bound."

    def on(self, engine):
        """The arguments of `engine.start`."""
        self.assert_sums_are_exact()

        def copied(array):
            return engine.asarray(array.copy())

        padding = (0, 0), (0, row_padding(engine, len(self.table.bins)))
        table = self.table._replace(bins_by_row=np.pad(self.table.bins_by_row, padding))
        table = EncodedTable(*map(copied, table[:5]), table.host_columns)
        targets = Targets(*map(copied, self.targets[:2]), self.targets.n_classes)
        rule = self.rule.moved(copied)
        rows = map(copied, (self.draws, self.roots, self.limits))
        batch = LevelOrder(engine, self.columns.n_levels).batch(table, targets, *rows)
        return table, targets, rule, batch


def prepare(problem):
    assert problem.boosting or problem.search != BINS_ONLY, "BINS_ONLY is only for boosting."
    rng, host = np.random.default_rng(problem.seed), ArrayEngine()
    columns, n_rows, n_trees = problem.columns(rng), problem.n_rows, problem.n_trees
    sampling = Sampling(problem.seed, n_rows, None if problem.boosting else n_rows, None)
    targets = problem.targets(rng, columns, sampling)
    draws, sizes = draws_of(host, sampling.counts(host, 0, n_trees))
    weight = targets.sums[0, :, 0].sum()
    limits = np.zeros((n_trees, N_LIMITS))
    limits[:, MIN_WEIGHT] = weight * problem.min_leaf_share
    limits[:, MIN_DECREASE] = weight * problem.min_decrease
    limits[:, L2] = problem.heaviest * problem.boosting
    limits[:, L1] = min(int(problem.heaviest * problem.l1), 2**SUM_BITS)
    rule = Rule(
        search=problem.search,
        criterion=problem.criterion,
        max_depth=problem.max_depth,
        max_features=problem.max_features,
        min_rows_split=problem.min_rows_split,
        min_rows_leaf=problem.min_rows_leaf,
        boosting=problem.boosting,
        feature_orders=hashing.feature_orders(problem.seed, len(columns.n_levels)),
        signs=rng.integers(-1, 2, len(columns.n_levels)) if problem.has_signs else None,
        has_l1=problem.l1 > 0,
    )
    table = encode(host, columns, Binning(problem.max_bins, problem.search == BINS_ONLY))
    roots = roots_of(sizes, hashing.root_seeds(problem.seed, 0, n_trees))
    return Ready(columns, table, targets, rule, draws, roots, limits)


def grown(engine, ready):
    """All the nodes, less what the contract leaves open, and then the draws and the places."""
    with engine.scope():
        table, targets, rule, batch = ready.on(engine)
        growth = engine.start(table, targets, rule, batch)
        nodes = np.concatenate(
            [to_host(frontier) for frontier in grow(growth, batch.roots, rule.max_depth)]
        )
        draws, places = to_host(growth.draws()), to_host(batch.places)
    nodes[:, TEST] = np.maximum(nodes[:, TEST], LEAF)
    if targets.sums.shape[2] != 2:
        nodes[:, TOTAL] = 0
    return nodes[nodes[:, SIZE] > 0], draws, places


def assert_same_whole_trees(engine, ready, nodes, draws, copied_bytes):
    """One CPU thread grows a forest depth first, which must give these frontiers' trees."""
    table, targets, rule, batch = ready.on(engine)
    growth = engine.start(table, targets, rule, batch)
    if rule.boosting or not isinstance(growth, WholeGrowth):
        return
    with mock.patch("gputrees.engines.cpu.depth_first._COPIED_BYTES", copied_bytes):
        found = growth.grow_trees(rule, lambda: None)
    frontiers = Frontiers(len(batch.roots))
    frontiers.add(nodes)
    expected, _ = frontiers.sorted()
    for own, wanted in zip(found[:-1], expected[:-1], strict=True):
        np.testing.assert_array_equal(own, wanted, strict=True)
    np.testing.assert_array_equal(growth.draws(), draws)
    labels, starts = targets.labels[draws & LOW_WORD], found.leaf_starts
    n_changes = np.cumsum(np.r_[0, (labels[1:] != labels[:-1]).any(axis=1)])
    assert found.may_be_mixed[n_changes[starts + found.leaf_rows - 1] > n_changes[starts]].all()


def assert_same_growth(engine, problem):
    ready = prepare(problem)
    expected = grown(ArrayEngine(), ready)
    assert len(expected[0]) > problem.n_trees, "Nothing was split."
    for found, wanted in zip(grown(engine, ready), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    # A machine with a GPU may lack Numba, so the CPU engine is not imported here.
    if type(engine).__name__ == "CpuEngine":
        for copied_bytes in (0, ready.table.bins.size // 8):
            assert_same_whole_trees(type(engine)(), ready, *expected[:2], copied_bytes)
