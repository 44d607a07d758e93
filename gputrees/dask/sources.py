"""The training table, whether it is spread over the cluster or in the client's memory."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from gputrees.core.arrays import Array, to_host
from gputrees.dask import partitions, workers
from gputrees.dask.cluster import Cluster
from gputrees.dask.workers import Hardware
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest, Job
from gputrees.tables import Schema, read_training_table
from gputrees.tables.categories import declared_categories
from gputrees.tables.doubts import warn
from gputrees.tables.features import Features
from gputrees.tables.names import labelled_schema, match_columns
from gputrees.tables.reading import check_shape
from gputrees.training.feature_choice import FeatureChoice

_TASK_CELLS = 2**26


def spans(length: int, breadth: int, least: int) -> list[tuple[int, int]]:
    """One side of a table in even spans: `least` if it is that long, and more if they are large."""
    count = min(max(least, -(-length * breadth // _TASK_CELLS)), length)
    return list(pairwise(length * index // count for index in range(count + 1)))


def _some_columns(schema: Schema, start: int, stop: int) -> Schema:
    """The schema of these columns, in which errors still name them as in the whole table."""
    tags = schema.tags[start:stop] if schema.tags else tuple(map(str, range(start, stop)))
    encodings = tuple((at - start, each) for at, each in schema.encodings if start <= at < stop)
    if schema.names:
        return Schema(stop - start, names=schema.names[start:stop], encodings=encodings)
    return Schema(stop - start, tags=tags, encodings=encodings)


class SpreadTable:
    """A Dask array or frame. Bins depend on all the rows, so it is read by groups of columns."""

    def __init__(self, cluster: Cluster, forest: BaseTreeOrForest, X: Any) -> None:
        self.cluster, labels = cluster, partitions.labels_of(X)
        parts = cluster.compute(partitions.row_partitions(X))
        shapes = cluster.client.gather(cluster.map(partitions.shape_of, parts))
        bounds = np.cumsum([0, *(n_rows for n_rows, _ in shapes)]).tolist()
        self._parts = list(zip(parts, pairwise(bounds), strict=True))
        self.n_rows, n_columns = bounds[-1], max(shapes)[1]
        check_shape((self.n_rows, n_columns))

        self._order, declared = None, None
        if earlier := forest._warm_fit():
            self.schema = earlier.schema
            self._order = match_columns(n_columns, labels, self.schema, type(forest).__name__)
        else:
            self.schema = labelled_schema(n_columns, labels)
            declared = declared_categories(forest.categorical_features, self.schema)
        groups = spans(n_columns, self.n_rows, sum(cluster.threads().values()))
        self._groups = {group: self._read((0, self.n_rows), group, declared) for group in groups}
        schemas = cluster.map(attrgetter("schema"), list(self._groups.values()))
        # One at a time, so that of several errors the same is always raised.
        joined = Schema.join(schema.result() for schema in schemas)
        self.schema = replace(self.schema, encodings=joined.encodings)
        doubts = cluster.map(attrgetter("doubts"), list(self._groups.values()))
        warn([doubt for group in doubts for doubt in group.result()])
        if not getattr(forest, "oob_score", False):
            self._parts.clear()

    def _read(
        self, rows: tuple[int, int], columns: tuple[int, int], declared: set[int] | None
    ) -> Future:
        (top, bottom), (left, right) = rows, columns
        parts, slices = [], []
        for part, (start, stop) in self._parts:
            if max(top, start) < min(bottom, stop):
                parts.append(part)
                slices.append(slice(max(top - start, 0), bottom - start))
        chosen = slice(left, right) if self._order is None else np.array(self._order[left:right])
        cuts = self.cluster.map(partial(partitions.cut, columns=chosen), parts, slices)
        if declared is not None:
            declared = {column - left for column in declared if left <= column < right}
        schema = _some_columns(self.schema, left, right)
        return self.cluster.submit(partial(workers.read, schema=schema, declared=declared), cuts)

    def choose(self, choice: FeatureChoice) -> Features:
        sent = self.cluster.send(choice)
        found = [self.cluster.submit(FeatureChoice.of, sent, g) for g in self._groups.values()]
        starts = [start for start, _ in self._groups]
        return Features.join([*zip(starts, self.cluster.client.gather(found), strict=True)])

    def _with_features(self, table: Future, features: Features, folds: Any) -> Future:
        return self.cluster.submit(Features.table, self.cluster.send(features), table, folds)

    def encode(self, job: Job, hardware: Hardware) -> list[Future]:
        """The pieces of each group of columns. The groups themselves are then let go."""
        kept_rows, folds = map(self.cluster.send, (job.plan.sampling.kept_rows, job.folds))
        task = partial(workers.encode, hardware=hardware, binning=job.binning)
        groups, self._groups, pieces = self._groups, {}, []
        for columns, group in groups.items():
            first, features = job.features.between(*columns)
            if len(features):
                table = self._with_features(group, features, folds)
                pieces.append(self.cluster.submit(task, table, first, kept_rows))
        return pieces

    def rows(self, job: Job, start: int, stop: int) -> Future:
        """These rows, as the model's trees read them out of bag."""
        table = self._read((start, stop), (0, self.schema.n_columns), None)
        folds = None if job.folds is None else job.folds[start:stop]
        return self._with_features(table, job.foundation.features, self.cluster.send(folds))


class _Rows(NamedTuple):
    """Some rows of a table that is already read: a `Table`, as far as prediction needs one."""

    cells: np.ndarray
    n_rows: int
    n_levels: np.ndarray

    def row_block(self, start: int, stop: int) -> Array:
        return self.cells[start:stop]


class LocalTable:
    """Any table that an estimator takes. It is encoded where it is, and sent in that form."""

    def __init__(self, cluster: Cluster, forest: BaseTreeOrForest, X: Any) -> None:
        is_warm, declared = forest._warm_fit(), forest.categorical_features
        self._table = forest._read(X, True) if is_warm else read_training_table(X, declared)
        self.cluster, self.schema, self.n_rows = cluster, self._table.schema, self._table.n_rows

    def choose(self, choice: FeatureChoice) -> Features:
        return choice.of(self._table)

    def encode(self, job: Job, hardware: Hardware) -> list[Future]:
        # The client may have no GPU, or share it with a worker.
        here = replace(hardware, device="cpu" if self._table.gpu is None else "auto")
        table, kept_rows = job.features.table(self._table, job.folds), job.plan.sampling.kept_rows
        pieces = workers.encode(
            table, 0, kept_rows, hardware=here, binning=job.binning, n_threads=None
        )
        return [self.cluster.send(pieces)]

    def rows(self, job: Job, start: int, stop: int) -> Future:
        table = job.foundation.features.table(self._table, job.folds)
        cells = to_host(table.row_block(start, stop))
        return self.cluster.send(_Rows(cells, len(cells), table.n_levels))
