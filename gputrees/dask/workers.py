"""What runs on the workers. Only host arrays enter or leave a task."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import distributed
import numpy as np
from dask.sizeof import sizeof
from distributed import Worker, get_worker

from gputrees.binning.bins import Binning, encode_pieces
from gputrees.binning.pieces import Piece, join_pieces
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.table import Table
from gputrees.core.trees import Trees, join
from gputrees.dask.heap import keeping_freed_blocks
from gputrees.dask.partitions import stack
from gputrees.engines.cuda.runtime import give_back_memory
from gputrees.engines.hardware import Hardware
from gputrees.model import prediction
from gputrees.model.kept_targets import leaves_of
from gputrees.tables import InputTable, Schema, read_table
from gputrees.tables.doubts import warnings_to
from gputrees.tables.features import Features, FeatureTable
from gputrees.tables.reading import TrainingReader
from gputrees.training.bagging import ForestGrower, ForestPlan
from gputrees.training.loads import LoadGrower
from gputrees.training.memory import fit_bytes, free_for
from gputrees.training.sampling import Sampling

_turns: WeakKeyDictionary[Worker, threading.Lock] = WeakKeyDictionary()


@contextmanager
def _whole_worker() -> Iterator[Worker]:
    """Tasks that use all of a worker's threads take turns."""
    worker = get_worker()
    with _turns.setdefault(worker, threading.Lock()), keeping_freed_blocks():
        yield worker


@sizeof.register((InputTable, FeatureTable))
def _table_bytes(table: Table) -> int:
    """Tell Dask a table's size. It would otherwise think that moving one costs nothing."""
    return sizeof(list(vars(table).values()))


def read(reader: TrainingReader, parts: list[Any]) -> InputTable:
    return reader.read(stack(parts))


def read_validation(schema: Schema, features: Features, first_row: int, parts: list[Any]) -> Table:
    try:
        # A worker's own warnings would end in its log, and not reach the client.
        with warnings_to(distributed.warn):
            return features.table(read_table(stack(parts), schema))
    except ValueError as error:
        message = f"In the validation data, counting from its row {first_row:,}: {error}"
        raise ValueError(message) from error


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
    if engine.name != "cpu" and 2 * fit_bytes(engine, table, binning) > engine.free_bytes():
        engine = replace(hardware, device="cpu").make_engine(n_threads)
    with engine.scope():
        pieces = encode_pieces(engine, table, binning, kept_rows)
        return [p.on_host()._replace(features=p.features + first_feature) for p in pieces]


def encode_group(*arguments: Any, **settings: Any) -> list[Piece]:
    with keeping_freed_blocks():
        return encode(*arguments, **settings)


def give_back(engine_name: str) -> None:
    """Call it once a fit's arrays are gone, so that other libraries can have the GPU's memory."""
    if engine_name.startswith("cuda:"):
        give_back_memory(int(engine_name[5:]))


def joining_bytes(pieces: list[Piece]) -> int:
    """What these pieces take as a table, at the moment when they are joined."""
    return sum(2 * (p.bins.nbytes + p.codes.nbytes + p.values.nbytes) for p in pieces)


def free_bytes(hardware: Hardware, needed: int) -> int:
    """Return the room for a table of `needed` bytes, which passes through the host to a device."""
    return min(free_for(hardware.make_engine(1), needed), free_host_bytes())


def take_rows(pieces: list[Piece], rows: np.ndarray | slice) -> list[Piece]:
    numbers = np.r_[rows]  # A slice travels as two numbers.
    return [piece.of_rows(numbers) for piece in pieces]


class Grown(NamedTuple):
    trees: Trees
    device: str
    seconds: float


class _Growers:
    """What the workers of one process have made of one `WorkerGrower`. It never travels."""

    def __init__(self) -> None:
        self.by_worker: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Growers, ()

    def __del__(self) -> None:
        names = {grower.engine.name for grower in self.by_worker.values()}
        self.by_worker.clear()
        for name in names:
            give_back(name)


_growers: WeakValueDictionary[str, _Growers] = WeakValueDictionary()


class WorkerGrower:
    """Holds all that growing trees takes. Dask copies it to each worker for one fit.

    A worker joins the `groups` on its device at its first batch, and keeps that table. Without
    them, each batch brings its own load.
    """

    def __init__(
        self, plan: ForestPlan, groups: list[list[Piece]], hardware: Hardware, name: str
    ) -> None:
        self.plan, self.groups, self.hardware, self.name = plan, groups, hardware, name
        self._growers = _growers.setdefault(name, _Growers())

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerGrower, (self.plan, self.groups, self.hardware, self.name)

    def __sizeof__(self) -> int:
        return self.plan.y.nbytes + joining_bytes(collect(self.groups)) // 2

    def anchor(self) -> _Growers:
        """While this result lives, the worker keeps its table.

        Dask drops its copy of this object whenever it finds the worker between two batches.
        """
        return self._growers

    def _make_grower(self, worker: Worker) -> ForestGrower | LoadGrower:
        engine, plan = self.hardware.make_engine(worker.state.nthreads), self.plan
        if not self.groups:
            return LoadGrower(engine, plan)
        with engine.scope():
            return ForestGrower(
                engine, join_pieces(engine, collect(self.groups), plan.n_levels), plan
            )

    def grow(self, start: int, stop: int, load: list[list[Piece]]) -> Grown:
        with _whole_worker() as worker:
            growers = self._growers.by_worker
            if worker.address not in growers:
                growers[worker.address] = self._make_grower(worker)
            grower, began = growers[worker.address], time.perf_counter()
            with grower.engine.scope():
                trees = (
                    grower.grow(collect(load), start, stop) if load else grower.grow(start, stop)
                )
                return Grown(trees, grower.engine.name, time.perf_counter() - began)


def collect(groups: list[list[Piece]]) -> list[Piece]:
    return [piece for group in groups for piece in group]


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


def leaves(trees: Trees, table: Table, *, hardware: Hardware) -> np.ndarray:
    with _whole_worker() as worker:
        engine = hardware.make_engine(worker.state.nthreads)
        with engine.scope():
            return leaves_of(engine, trees, table)
