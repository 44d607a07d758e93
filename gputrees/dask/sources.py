"""The training table, whether it is spread over the cluster or in the client's memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from distributed import Future

from gputrees.core.arrays import Array, to_host
from gputrees.core.keys import floats_of
from gputrees.dask import partitions, workers
from gputrees.dask.cluster import Cluster
from gputrees.dask.workers import Hardware
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest, Job
from gputrees.tables import InputTable, Schema, read_training_table
from gputrees.tables.categories import declared_categories
from gputrees.tables.doubts import warn
from gputrees.tables.names import labelled_schema, match_columns
from gputrees.tables.reading import check_shape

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
        self._groups = {group[0]: self._read((0, self.n_rows), group, declared) for group in groups}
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

    def encode(self, job: Job, hardware: Hardware) -> list[Future]:
        """The pieces of each group of columns. The groups themselves are then let go."""
        kept_rows = self.cluster.send(job.plan.sampling.kept_rows)
        task = partial(workers.encode, hardware=hardware, binning=job.binning)
        groups, self._groups = self._groups, {}
        return [self.cluster.submit(task, group, at, kept_rows) for at, group in groups.items()]

    def rows(self, start: int, stop: int) -> Future:
        return self._read((start, stop), (0, self.schema.n_columns), None)


class _Rows(InputTable):
    """Some rows of a table that is already read."""

    def __init__(self, schema: Schema, cells: np.ndarray) -> None:
        self.schema, self.n_rows, self.gpu, self._cells = schema, len(cells), None, cells

    def _select(self, columns: np.ndarray, schema: Schema) -> InputTable:
        cells = self._cells.take(columns, axis=1)
        lost_keys = self.schema.has_integers and not schema.has_integers
        return _Rows(schema, floats_of(cells) if lost_keys else cells)

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        raise NotImplementedError

    def row_block(self, start: int, stop: int) -> Array:
        return self._cells[start:stop]


class LocalTable:
    """Any table that an estimator takes. It is encoded where it is, and sent in that form."""

    def __init__(self, cluster: Cluster, forest: BaseTreeOrForest, X: Any) -> None:
        is_warm, declared = forest._warm_fit(), forest.categorical_features
        self._table = forest._read(X, True) if is_warm else read_training_table(X, declared)
        self.cluster, self.schema, self.n_rows = cluster, self._table.schema, self._table.n_rows

    def encode(self, job: Job, hardware: Hardware) -> list[Future]:
        # The client may have no GPU, or share it with a worker.
        here = replace(hardware, device="cpu" if self._table.gpu is None else "auto")
        kept_rows = job.plan.sampling.kept_rows
        pieces = workers.encode(
            self._table, 0, kept_rows, hardware=here, binning=job.binning, n_threads=None
        )
        return [self.cluster.send(pieces)]

    def rows(self, start: int, stop: int) -> Future:
        return self.cluster.send(_Rows(self.schema, to_host(self._table.row_block(start, stop))))
