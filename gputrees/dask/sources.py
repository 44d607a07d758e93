"""The training table, whether it is spread over the cluster or in the client's memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import attrgetter, call
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from gputrees.core.arrays import Array, to_host
from gputrees.dask import partitions, workers
from gputrees.dask.cluster import Cluster
from gputrees.engines.hardware import Hardware
from gputrees.fitting import executors
from gputrees.fitting.boosting_job import BoostingJob
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.settings import Settings
from gputrees.tables import InputTable, Schema
from gputrees.tables.column_groups import Result, Task
from gputrees.tables.doubts import warn
from gputrees.tables.features import Features
from gputrees.tables.names import match_columns
from gputrees.tables.reading import TrainingReader, check_shape

AnyJob = ForestJob | BoostingJob
_TASK_CELLS = 2**26
_GROUPS_PER_THREAD = 4  # so that a group on its way is a small part of what a worker holds


def spans(length: int, breadth: int, least: int) -> list[tuple[int, int]]:
    """Cut one side of a table into `least` even spans, or more if those would be large."""
    count = min(max(least, -(-length * breadth // _TASK_CELLS)), length)
    # The longer ones come first, so that workers who take them in turn get even shares.
    size, n_longer = divmod(length, count)
    return list(pairwise(size * index + min(index, n_longer) for index in range(count + 1)))


class _Partitions:
    """The rows of a Dask array or frame, computed and left on the workers."""

    def __init__(self, cluster: Cluster, X: Any) -> None:
        self.cluster, self.labels = cluster, partitions.labels_of(X)
        parts = cluster.compute(partitions.row_partitions(X))
        shapes = cluster.gather(cluster.map(partitions.shape_of, parts))
        bounds = np.cumsum([0, *(n_rows for n_rows, _ in shapes)]).tolist()
        self._parts = list(zip(parts, pairwise(bounds), strict=True))
        self.n_rows, self.n_columns = bounds[-1], max(shapes)[1]
        check_shape((self.n_rows, self.n_columns))

    def cut(self, rows: tuple[int, int], columns: slice | np.ndarray) -> list[Future]:
        """What each partition holds of these cells."""
        (top, bottom), parts, slices = rows, [], []
        for part, (start, stop) in self._parts:
            if max(top, start) < min(bottom, stop):
                parts.append(part)
                slices.append(slice(max(top - start, 0), bottom - start))
        return self.cluster.map(partial(partitions.cut, columns=columns), parts, slices)


class Group(NamedTuple):
    """The list of `Piece`s of some columns, and the worker that is meant to hold it."""

    pieces: Future
    worker: str | None


class SpreadTable(_Partitions):
    """A Dask array or frame. Bins depend on all the rows, so it is read by groups of columns."""

    def __init__(self, cluster: Cluster, settings: Settings, X: Any) -> None:
        super().__init__(cluster, X)
        reader = TrainingReader.of(self.n_columns, self.labels, *settings.reading)
        threads = cluster.threads()
        groups = spans(self.n_columns, self.n_rows, _GROUPS_PER_THREAD * sum(threads.values()))
        turns = [
            worker
            for n in range(max(threads.values()))
            for worker in threads
            if threads[worker] > n
        ]
        self._groups: dict[tuple[int, int], tuple[Future, str | None]] = {}
        found = []
        for first in range(0, len(groups), len(turns)):
            wave = []
            for columns, worker in zip(groups[first:], turns, strict=False):
                table = self._read(reader, (0, self.n_rows), columns, worker)
                self._groups[columns] = table, worker
                wave.append(cluster.submit(attrgetter("schema", "doubts"), table, near=worker))
            # One at a time, so that of several errors the same is always raised.
            found += [cluster.gather([future])[0] for future in wave]
        self.schema = reader.joined([schema for schema, _ in found])
        self._reader = TrainingReader(self.schema, order=reader.order)
        warn([doubt for _, doubts in found for doubt in doubts])

    def _read(
        self,
        reader: TrainingReader,
        rows: tuple[int, int],
        columns: tuple[int, int],
        worker: str | None,
    ) -> Future:
        chosen = slice(*columns)
        parts = self.cut(rows, chosen if reader.order is None else np.array(reader.order[chosen]))
        task = partial(workers.read, reader.between(*columns))
        return self.cluster.submit(task, parts, near=worker)

    def over_groups(self, task: Task[Result], join: Callable[[Result, Result], Result]) -> Result:
        sent, totals = self.cluster.send(task), dict[str | None, Future]()
        for (first, _), (table, worker) in self._groups.items():
            own = self.cluster.submit(call, sent, table, first, near=worker)
            if worker in totals:
                own = self.cluster.submit(join, totals[worker], own, near=worker)
            totals[worker] = own
        return reduce(join, (self.cluster.gather([each])[0] for each in totals.values()))

    def _with_features(
        self, table: Future, features: Features, folds: Future, worker: str | None
    ) -> Future:
        sent = self.cluster.send(features, worker)
        return self.cluster.submit(Features.table, sent, table, folds, near=worker)

    def encode(self, job: AnyJob, kept_rows: np.ndarray | None, hardware: Hardware) -> list[Group]:
        kept, folds = map(self.cluster.send, (kept_rows, job.folds))
        task, groups = partial(workers.encode_group, hardware=hardware, binning=job.binning), []
        for columns, (table, worker) in self._groups.items():
            first, features = job.features.between(*columns)
            if len(features):
                cells = self._with_features(table, features, folds, worker)
                pieces = self.cluster.submit(task, cells, first, kept, near=worker)
                groups.append(Group(pieces, worker))
        return groups

    def rows(
        self,
        features: Features,
        folds: np.ndarray | None,
        rows: tuple[int, int],
        worker: str | None,
    ) -> Future:
        """A `Table` of these features of consecutive rows."""
        table = self._read(self._reader, rows, (0, self.schema.n_columns), worker)
        sent = self.cluster.send(None if folds is None else folds[slice(*rows)], worker)
        return self._with_features(table, features, sent, worker)

    def let_go(self, columns: bool = False, rows: bool = False) -> None:
        """Free the groups of columns, or the partitions of rows, once their tasks are done."""
        if columns:
            self._groups.clear()
        if rows:
            self._parts.clear()


class SpreadValidation(_Partitions):
    """A Dask array or frame to validate on. Its cells are checked where they are used."""

    def __init__(self, cluster: Cluster, X: Any, schema: Schema, estimator_name: str) -> None:
        super().__init__(cluster, X)
        match_columns(self.n_columns, self.labels, schema, estimator_name)
        self.schema = schema

    def rows(
        self, features: Features, folds: None, rows: tuple[int, int], worker: str | None
    ) -> Future:
        task = partial(workers.read_validation, self.schema, features, rows[0])
        return self.cluster.submit(task, self.cut(rows, slice(None)), near=worker)


class _Rows(NamedTuple):
    """Some rows of a table that is already read: a `Table`, as far as prediction needs one."""

    cells: np.ndarray
    n_rows: int
    n_levels: np.ndarray
    sparse: None = None

    def row_block(self, start: int, stop: int) -> Array:
        return self.cells[start:stop]

    def uploaded(self, move: object, most_bytes: int) -> "_Rows":
        return self


class LocalTable:
    """Any table that an estimator takes. It is encoded where it is, and sent in that form."""

    def __init__(self, cluster: Cluster, table: InputTable) -> None:
        self.cluster, self._table = cluster, table
        self.schema, self.n_rows = table.schema, table.n_rows

    def over_groups(self, task: Task[Result], join: Callable[[Result, Result], Result]) -> Result:
        return task(self._table, 0)

    def encode(self, job: AnyJob, kept_rows: np.ndarray | None, hardware: Hardware) -> list[Group]:
        # The client may have no GPU, or share it with a worker.
        here = replace(hardware, device="cpu" if self._table.gpu is None else "auto")
        table, addresses = job.features.table(self._table, job.folds), self.cluster.threads()
        pieces = workers.encode(
            table, 0, kept_rows, hardware=here, binning=job.binning, n_threads=None
        )
        return [
            Group(self.cluster.send(pieces[at :: len(addresses)], worker), worker)
            for at, worker in enumerate(addresses)
        ]

    def rows(
        self,
        features: Features,
        folds: np.ndarray | None,
        rows: tuple[int, int],
        worker: str | None,
    ) -> Future:
        table = features.table(self._table, folds)
        cells = to_host(table.row_block(*rows))
        return self.cluster.send(_Rows(cells, len(cells), table.n_levels), worker)

    def let_go(self, columns: bool = False, rows: bool = False) -> None:
        """Free nothing, since the table is the caller's."""


ClusterTable = SpreadTable | LocalTable


def open_table(cluster: Cluster, settings: Settings, X: Any) -> ClusterTable:
    if partitions.is_partitioned(X):
        return SpreadTable(cluster, settings, X)
    on_client = replace(settings, hardware=replace(settings.hardware, device="auto"))
    return LocalTable(cluster, executors.open_table(on_client, X))
