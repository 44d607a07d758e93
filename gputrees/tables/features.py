"""Features are what trees split on. Most are a table's columns as they are.

A column that can split nothing may have no feature. A category column of many levels has several,
each a *statistic*: one number for each level. A split on a statistic is still a set of levels.
A time column may also give some of its calendar parts.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gputrees.core.arrays import Array, beside, lookup, namespace, pick, starts_of
from gputrees.core.keys import floats_of
from gputrees.core.table import MAX_COLUMNS, Table
from gputrees.tables.blocks import InputTable, Move, as_cells, by_strips
from gputrees.tables.calendar import LocalTimes, Part
from gputrees.tables.containers import device_of
from gputrees.tables.encoding import FLOAT, Encoding
from gputrees.tables.schema import Schema

N_FOLDS = 5
# In training, the rows of the last fold read levels as missing, so that trees learn what to do with
# unseen ones. So they get one of the first two of these numbers. A row in no fold gets the third.
HIDES_RARE, HIDES_ALL, NO_FOLD = range(N_FOLDS, N_FOLDS + 3)


def unhidden(folds: np.ndarray | None) -> np.ndarray | None:
    """Return folds in which the training rows read their levels as new rows would."""
    if folds is None:
        return None
    return np.where((folds == HIDES_RARE) | (folds == HIDES_ALL), np.uint8(N_FOLDS - 1), folds)


@dataclass(frozen=True, eq=False)
class Features:
    """Says how each feature is read from a column.

    `statistics` are float32 by feature, with NaN for a level that counts as missing.

    Each is (1, n_levels) in a model. In training it may be (NO_FOLD + 1, n_levels): what the rows
    of each fold get, and last what any other row gets. In training too, those of the `ordered`
    features hold each level's own number, or NaN. So they only hide levels, which trees then order.
    """

    columns: np.ndarray  # (n_features,) int64: the column from which each is read
    statistics: dict[int, np.ndarray] = field(default_factory=dict)
    ordered: frozenset[int] = frozenset()
    calendar: dict[int, Part] = field(default_factory=dict)  # by feature, in their order

    def __len__(self) -> int:
        return len(self.columns)

    @staticmethod
    def join(parts: Sequence[tuple[int, "Features"]]) -> "Features":
        """Join the features of some groups of columns, each given with its first column."""
        statistics: dict[int, np.ndarray] = {}
        ordered: set[int] = set()
        calendar: dict[int, Part] = {}
        n_before = 0
        for _, part in parts:
            statistics |= {n_before + at: values for at, values in part.statistics.items()}
            ordered |= {n_before + at for at in part.ordered}
            calendar |= {n_before + at: each for at, each in part.calendar.items()}
            n_before += len(part)
        columns = np.concatenate([first + part.columns for first, part in parts])
        return Features(columns, statistics, frozenset(ordered), calendar)

    def with_calendar(self, found: dict[int, list[Part]]) -> "Features":
        """Put these calendar parts of some columns after those columns' own features."""
        pieces, start = [], 0
        for column, parts in sorted(found.items()):
            own = Features(np.zeros(len(parts), np.int64), calendar=dict(enumerate(parts)))
            pieces += [(start, self.between(start, column + 1)[1]), (column, own)]
            start = column + 1
        return Features.join([*pieces, (start, self.between(start, MAX_COLUMNS)[1])])

    def between(self, start: int, stop: int) -> tuple[int, "Features"]:
        """Return the number of the first feature of these columns, and their features."""
        first, end = self.columns.searchsorted([start, stop]).tolist()
        statistics = {at - first: each for at, each in self.statistics.items() if first <= at < end}
        ordered = frozenset(at - first for at in self.ordered if first <= at < end)
        calendar = {at - first: each for at, each in self.calendar.items() if first <= at < end}
        return first, Features(self.columns[first:end] - start, statistics, ordered, calendar)

    def are_columns(self, schema: Schema) -> bool:
        return len(self) == schema.n_columns and self._are_in_place

    @cached_property
    def _are_in_place(self) -> bool:
        is_derived = self.statistics or self.calendar
        return not is_derived and np.array_equal(self.columns, np.arange(len(self)))

    @property
    def _numeric(self) -> dict[int, np.ndarray]:
        """The statistics that trees split as numbers."""
        return {at: each for at, each in self.statistics.items() if at not in self.ordered}

    def n_levels(self, schema: Schema) -> np.ndarray:
        """Count each feature's levels, with -1 for a number or a statistic."""
        return self._by_feature(schema, lambda encoding: len(encoding.levels or ()) or -1)

    def is_integer(self, schema: Schema) -> np.ndarray:
        return self._by_feature(schema, lambda encoding: encoding.step is not None)

    def _by_feature(self, schema: Schema, describe: Callable[[Encoding], int]) -> np.ndarray:
        """Describe each feature's column, at a cost that does not grow with the other columns."""
        listed = np.array([*(column for column, _ in schema.encodings), schema.n_columns])
        found = np.array([*(describe(each) for _, each in schema.encodings), describe(FLOAT)])
        at = listed.searchsorted(self.columns)
        at[listed[at] != self.columns] = at[list(self._numeric)] = -1
        return found[at]

    def signs(self, of_columns: np.ndarray | None) -> np.ndarray | None:
        """Turn the columns' monotone constraints into `Rule.signs`."""
        return None if of_columns is None else of_columns[self.columns].astype(np.int64)

    def for_prediction(self) -> "Features":
        statistics = {at: each[-1:].copy() for at, each in self._numeric.items()}
        return Features(self.columns, statistics, calendar=self.calendar)

    def identities(self) -> list[tuple[int, bytes]]:
        """Return values that are equal for features that give the same cells in a prediction."""
        values = {at: each[-1].tobytes() for at, each in self._numeric.items()}
        for at, part in self.calendar.items():
            values[at] = f"{part.name} in {part.encoding.zone}".encode()
        return [(column, values.get(at, b"")) for at, column in enumerate(self.columns.tolist())]

    def merged(self, later: "Features") -> tuple["Features", np.ndarray]:
        """Append those of `later` that are new. Also return the number that each of them has."""
        unmatched: dict[tuple[int, bytes], list[int]] = {}
        for at, identity in enumerate(self.identities()):
            unmatched.setdefault(identity, []).append(at)
        columns, numbers = self.columns.tolist(), []
        for identity in later.identities():
            if not unmatched.get(identity):
                unmatched[identity] = [len(columns)]
                columns.append(identity[0])
            numbers.append(unmatched[identity].pop(0))
        statistics = self.statistics | {numbers[at]: each for at, each in later.statistics.items()}
        ordered = frozenset(numbers[at] for at in later.ordered)
        for at in ordered:
            # A level that no new tree orders may have a place in the earlier ones.
            own = np.arange(statistics[at].shape[1], dtype=np.float32)
            statistics[at] = np.where(np.isnan(statistics[at][-1]), own, statistics[at])
        calendar = self.calendar | {numbers[at]: each for at, each in later.calendar.items()}
        merged = Features(np.array(columns), dict(sorted(statistics.items())), ordered, calendar)
        return merged, np.array(numbers)

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lay the statistics end to end, before a NaN. Give each one's start and fold stride."""
        each = self.statistics.values()
        values = np.concatenate([*(part.ravel() for part in each), np.full(1, np.nan, np.float32)])
        starts = starts_of(np.array([part.size for part in each]))[:-1]
        return values, starts, np.array([part.shape[1] * (len(part) > 1) for part in each])

    def read_statistics(self, levels: Array, which: np.ndarray, folds: Array | None) -> Array:
        """Look up these k of `statistics` for (n_rows, k) cells of levels."""
        xp, (values, starts, strides) = namespace(levels), self._lookup
        is_missing = xp.isnan(levels)
        at = xp.astype(xp.where(is_missing, 0, levels), xp.int64) + beside(levels, starts[which])
        at += beside(levels, strides[which]) * (NO_FOLD if folds is None else folds[:, None])
        return lookup(beside(levels, values), xp.where(is_missing, len(values) - 1, at))

    def table(self, source: InputTable, folds: np.ndarray | None = None) -> Table:
        """View `source` with a column for each feature. Only a training table has `folds`."""
        return source if self.are_columns(source.schema) else FeatureTable(source, self, folds)


class FeatureTable:
    """A `Table` whose blocks are made from those of another, on its device."""

    def __init__(self, source: InputTable, features: Features, folds: np.ndarray | None) -> None:
        self.n_rows, self.gpu = source.n_rows, source.gpu
        self._derived = np.array(list(features.statistics), np.int64)
        self.n_levels = source.n_levels[features.columns]
        self.n_levels[list(features.statistics.keys() - features.ordered)] = -1
        self.is_integer = source.is_integer[features.columns]
        self._features, self._folds, self._columns = features, folds, features.columns
        if 2 * len(features) < source.n_columns:
            used, self._columns = np.unique(features.columns, return_inverse=True)
            source = source.select(used)
        self._source = source

    @cached_property
    def sparse(self) -> csr_array | None:
        if self._source.entries is None or len(self._derived):
            return None
        used, order = np.unique(self._columns, return_inverse=True)
        rows = self._source.select(used).sparse
        if rows is None or np.array_equal(used, self._columns):
            return rows
        return rows[:, order].sorted_indices()

    def uploaded(self, move: Move, most_bytes: int) -> Table:
        table = copy(self)
        table._source = self._source.uploaded(move, most_bytes)
        table.gpu = table._source.gpu
        return table

    def _derive(self, cells: Array, first_feature: int, first_row: int) -> Array:
        """In the (n_rows, k) cells of consecutive features, put statistics and calendar parts."""
        n_rows, n_features = cells.shape
        which = np.arange(*self._derived.searchsorted([first_feature, first_feature + n_features]))
        if len(which):
            at, are_keys = beside(cells, self._derived[which] - first_feature), cells.dtype == "i8"
            levels = floats_of(pick(cells, at)) if are_keys else pick(cells, at)
            folds = self._folds
            if folds is not None:
                folds = beside(cells, folds[first_row : first_row + n_rows])
            values = self._features.read_statistics(levels, which, folds)
            cells[:, at] = as_cells(values, cells.dtype)
        times: dict[int, LocalTimes] = {}
        for feature, part in self._features.calendar.items():
            if 0 <= (at := feature - first_feature) < n_features:
                if (column := int(self._columns[feature])) not in times:
                    times[column] = LocalTimes(cells[:, at], part.encoding)
                cells[:, at] = times[column].part(part.name)
        return cells

    def column_blocks(self, max_columns: int) -> Iterator[Array]:
        """Yield the features in order. Their columns must ascend, as a training table's do."""
        start = 0
        for block in self._source.column_blocks(max_columns):
            first, end = self._columns.searchsorted([start, start + block.shape[0]]).tolist()
            for low in range(first, end, max_columns):
                with device_of(block):
                    chosen = self._columns[low : min(low + max_columns, end)] - start
                    cells = self._derive(block[beside(block, chosen)].T, low, 0).T
                yield cells
            start += block.shape[0]

    def row_block(self, start: int, stop: int) -> Array:
        if self._source.builds_on_host:
            return by_strips(self._rows, start, min(stop, self.n_rows), len(self._columns))
        return self._rows(start, stop)

    def _one_row(self, block: np.ndarray) -> np.ndarray:
        """Look up a row's statistics one by one, which is sooner done than a dozen array calls."""
        cells = block.take(self._columns, axis=1)
        for at, values in self._features.statistics.items():
            if not math.isnan(level := cells[0, at]):
                cells[0, at] = values[-1, int(level)]
        return cells

    def _rows(self, start: int, stop: int) -> Array:
        block = self._source.row_block(start, stop)
        is_on_host = isinstance(block, np.ndarray)
        if is_on_host and len(block) == 1 and self._folds is None and block.dtype.kind == "f":
            return self._one_row(block)
        with device_of(block):
            return self._derive(pick(block, beside(block, self._columns)), 0, start)
