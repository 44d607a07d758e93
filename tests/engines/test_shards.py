"""Boosting on rows that are spread over workers, which here are threads that take turns."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputrees import GradientBoostingClassifier as Classifier
from gputrees import GradientBoostingRegressor as Regressor
from gputrees.binning.bins import encode_pieces
from gputrees.binning.pieces import join_pieces
from gputrees.core.arrays import beside, starts_of, to_host
from gputrees.core.shard import Shard
from gputrees.engines.array import ArrayEngine
from gputrees.fitting.boosting_job import Cells
from gputrees.training.ranks import least_reaching
from tests.engines.choice import CUDA, CUPY, MAKERS, assert_same_trees, fit_on


class Threads:
    """Runs one worker at a time, as the emulator needs, and refuses calls that differ in shape."""

    def __init__(self, n_workers):
        self.n_workers, self.turn = n_workers, threading.Lock()
        self.barrier, self.arrays, self.sizes = threading.Barrier(n_workers), {}, []

    def run(self, work):
        def in_turn(rank):
            try:
                with self.turn:
                    return work(ThreadCommunicator(self, rank))
            except BaseException:
                self.barrier.abort()
                raise

        with ThreadPoolExecutor(self.n_workers) as pool:
            futures = [pool.submit(in_turn, rank) for rank in range(self.n_workers)]
        futures.sort(key=lambda each: isinstance(each.exception(), threading.BrokenBarrierError))
        return [future.result() for future in futures]


class ThreadCommunicator:
    def __init__(self, threads, rank):
        self.threads, self.rank, self.n_workers = threads, rank, threads.n_workers

    def sum(self, array):
        threads = self.threads
        threads.arrays[self.rank] = to_host(array).copy()
        threads.sizes += [threads.arrays[self.rank].nbytes] * (self.rank == 0)
        threads.turn.release()
        try:
            threads.barrier.wait(600)
            arrays = list(threads.arrays.values())
            threads.barrier.wait(600)
        finally:
            threads.turn.acquire()
        assert len({(each.shape, each.dtype) for each in arrays}) == 1
        assert arrays[0].dtype in (np.int64, np.float64)
        return beside(array, np.ascontiguousarray(reduce(add, arrays)))


def fit_on_shards(make_engine, threads, model, *data):
    def run_job(self, job, table, held_table, report):
        kept, n_shards = job.training.rows, threads.n_workers
        pieces = encode_pieces(
            ArrayEngine(), job.features.table(table, job.folds), job.binning, kept
        )
        parts, cells = job.training.in_shards(n_shards), job.features.table(held_table)
        held = job.held.in_shards(n_shards) if job.held else [None] * n_shards

        def work(communicator):
            engine, part = make_engine(), parts[communicator.rank]
            own = job._replace(training=part, held=held[communicator.rank]).connected_by(
                communicator
            )
            rows = part.shard.first_row + np.arange(len(part.y))
            with engine.scope():
                encoded = join_pieces(engine, [p.of_rows(rows) for p in pieces], job.plan.n_levels)
                outcome = own.run_encoded(
                    engine, encoded, Cells(None, None, cells), lambda *_: None
                )
                return outcome, "cpu"

        return threads.run(work)[-1]

    with mock.patch("gputrees.fitting.executors.LocalExecutor.boost", run_job):
        return fit_on("array", model, *data)


def sorted_table(n_rows):
    """Sorted by its strongest column, so that most nodes have no rows on some worker."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 18))
    X[:, 0].sort()
    X[:, 1] = generator.integers(4, size=n_rows)
    X[: n_rows // 2, 3:] *= generator.random((n_rows // 2, 15)) < 0.05  # sparse on one worker only
    y = 3 * X[:, 0] + X[:, 1] % 2 + X[:, 3] + generator.normal(size=n_rows)
    X[generator.random(n_rows) < 0.1, 2] = np.nan
    return X, y


X, Y = sorted_table(400)
WEIGHTS = np.random.default_rng(1).random(400) * np.linspace(0, 1, 400) ** 4
SHALLOW = {"n_estimators": 3, "max_depth": 4, "categorical_features": [1], "random_state": 0}
CASES = {
    "squares": (Regressor(**SHALLOW, min_samples_leaf=1, min_samples_split=30), Y),
    "sampled": (Regressor(**SHALLOW, subsample=0.5, max_features=2, n_iter_no_change=2), Y),
    "classes": (Classifier(**SHALLOW, min_samples_leaf=3), np.digitize(Y, [-5, 5])),
    "quantile": (Regressor(**SHALLOW, loss="quantile", min_samples_leaf=3), np.round(Y)),
    "huber": (Regressor(**SHALLOW, loss="huber", min_weight_fraction_leaf=0.02), Y),
    "best first": (Regressor(**SHALLOW, max_leaf_nodes=5, min_samples_leaf=3), Y),
    "monotone": (Regressor(**SHALLOW, monotonic_cst=[1, 0, -1] + 15 * [0]), Y),
    "deep": (Regressor(1, max_depth=None, min_samples_leaf=3, random_state=0), Y),
}


def assert_same_booster(found, expected):
    assert_same_trees(found, expected)
    np.testing.assert_equal(tuple(found._fit.boosted), tuple(expected._fit.boosted))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", ["array", "strict", "cpu", "emulated", CUDA, CUPY])
def test_three_workers_grow_the_trees_of_one(kind, name):
    model, y = CASES[name]
    found = fit_on_shards(MAKERS[kind], Threads(3), model, X, y, WEIGHTS)
    assert_same_booster(found, fit_on("array", model, X, y, WEIGHTS))


@pytest.mark.parametrize("name", ["classes", "deep"])
def test_one_worker_with_little_memory_changes_nothing(name):
    model, y = CASES[name]
    free = iter([2**30, 2**21])

    def make_engine():
        engine, own = MAKERS["cpu"](), next(free)
        engine.free_bytes = lambda: own
        return engine

    found = fit_on_shards(make_engine, Threads(2), model, X, y)
    assert_same_booster(found, fit_on("array", model, X, y))


def test_threads_that_share_a_node_of_a_shard_change_nothing():
    table, y = sorted_table(30_000)
    model = Regressor(2, max_depth=3, max_bins=16, random_state=0)
    found = fit_on_shards(MAKERS["cpu"], Threads(2), model, table, y)
    assert_same_booster(found, fit_on("cpu", model, table, y))


@pytest.mark.parametrize("kind", ["cpu", "emulated"])
def test_what_is_sent_does_not_grow_with_the_rows(kind):
    model, sent = Regressor(2, max_depth=2, max_bins=16, loss="absolute_error"), []
    for n_rows in (300, 3000):
        fit_on_shards(MAKERS[kind], threads := Threads(2), model, *sorted_table(n_rows))
        sent.append(threads.sizes)
    assert sent[0] == sent[1]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.integers(1, 9), st.booleans()), min_size=1)
)
def test_ranks_over_workers_are_those_of_the_sorted_values(rows):
    values, weights, owners = map(np.array, zip(*sorted(rows), strict=True))
    goals = np.arange(1, weights.sum() + 1)[None, :]

    def work(communicator):
        own = owners == communicator.rank
        groups, running = np.zeros(own.sum(), int), starts_of(weights[own])
        order = np.arange(own.sum())
        return least_reaching(Shard(communicator), values[own], order, groups, running, goals)[0]

    for found in Threads(2).run(work):
        np.testing.assert_array_equal(found, values.repeat(weights))
