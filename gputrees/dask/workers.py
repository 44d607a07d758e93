"""What runs on the workers. Only host arrays enter or leave a task."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from dask.sizeof import sizeof
from distributed import Worker, get_worker

from gputrees.binning.bins import Binning, encode_pieces
from gputrees.binning.pieces import Piece, join_pieces
from gputrees.core.arrays import to_host
from gputrees.core.table import Table
from gputrees.core.trees import Trees, join
from gputrees.dask.partitions import stack
from gputrees.engines.choice import choose_gpu, make_engine
from gputrees.engines.contract import Engine
from gputrees.model import prediction
from gputrees.tables import InputTable, Schema
from gputrees.tables.features import FeatureTable
from gputrees.tables.reading import read_columns
from gputrees.training.bagging import ForestGrower, ForestPlan
from gputrees.training.memory import refusal
from gputrees.training.sampling import Sampling

_turns: WeakKeyDictionary[Worker, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Hardware:
    """An estimator's `engine`, `device` and `n_jobs`, which each worker reads for itself."""

    engine: str
    device: str
    n_jobs: int | None

    def make_engine(self, n_threads: int | None, data_gpu: int | None = None) -> Engine:
        gpu = choose_gpu(self.device, data_gpu, True)
        return make_engine(self.engine, gpu, n_threads if self.n_jobs is None else self.n_jobs)


@contextmanager
def _whole_worker() -> Iterator[Worker]:
    """Tasks that use all of a worker's threads take turns."""
    worker = get_worker()
    with _turns.setdefault(worker, threading.Lock()):
        yield worker


@sizeof.register((InputTable, FeatureTable))
def _table_bytes(table: Table) -> int:
    """Without a size, Dask would take a table for nothing to move or to keep."""
    return sizeof(list(vars(table).values()))


def read(parts: list[Any], schema: Schema, declared: set[int] | None) -> InputTable:
    return read_columns(stack(parts), schema, declared)


def encode(
    table: Table,
    first_feature: int,
    kept_rows: np.ndarray | None,
    *,
    hardware: Hardware,
    binning: Binning,
    n_threads: int | None = 1,
) -> list[Piece]:
    engine = hardware.make_engine(n_threads, table.gpu)
    with engine.scope():
        return [
            Piece(features + first_feature, columns, *map(to_host, arrays))
            for features, columns, *arrays in encode_pieces(engine, table, binning, kept_rows)
        ]


class Grown(NamedTuple):
    trees: Trees
    device: str
    seconds: float


class WorkerGrower:
    """All that growing trees takes. Dask copies it to each worker, and frees it after the fit.

    A copy joins its pieces on the worker's device at the first batch, and keeps that table.
    """

    def __init__(self, plan: ForestPlan, groups: list[list[Piece]], hardware: Hardware) -> None:
        self.plan, self.groups, self.hardware = plan, groups, hardware
        # Workers that are threads of one process share this object.
        self._growers: dict[str, ForestGrower] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerGrower, (self.plan, self.groups, self.hardware)

    def __sizeof__(self) -> int:
        return self.plan.y.nbytes + sum(array.nbytes for p in self._pieces() for array in p)

    def _pieces(self) -> list[Piece]:
        return [piece for group in self.groups for piece in group]

    def _make_grower(self, worker: Worker) -> ForestGrower:
        engine, pieces = self.hardware.make_engine(worker.state.nthreads), self._pieces()
        needed = sum(2 * p.bins.nbytes + p.codes.nbytes + p.values.nbytes for p in pieces)
        with engine.scope():
            if needed > (free := engine.free_bytes()):
                advice = (
                    "Each worker holds all of it. Use fewer rows or columns, or larger workers."
                )
                place = f"{engine.name} of {worker.address}"
                raise refusal("The encoded table", needed, free, place, advice)
            return ForestGrower(engine, join_pieces(engine, pieces, self.plan.n_levels), self.plan)

    def grow(self, start: int, stop: int) -> Grown:
        with _whole_worker() as worker:
            if worker.address not in self._growers:
                self._growers[worker.address] = self._make_grower(worker)
            grower, began = self._growers[worker.address], time.perf_counter()
            with grower.engine.scope():
                trees = grower.grow(start, stop).moved(to_host)
            return Grown(trees, grower.engine.name, time.perf_counter() - began)


def join_batches(earlier: Trees, batches: list[Grown]) -> Trees:
    return join([earlier] * bool(earlier.n_trees) + [batch.trees for batch in batches])


def out_of_bag(
    trees: Trees,
    table: Table,
    sampling: Sampling,
    first_row: int,
    *,
    hardware: Hardware,
    n_outputs: int,
    mode: int,
) -> np.ndarray:
    with _whole_worker() as worker:
        engine, model = hardware.make_engine(worker.state.nthreads), prediction.Model(trees)
        with engine.scope():
            return prediction.out_of_bag(engine, model, table, sampling, n_outputs, mode, first_row)
