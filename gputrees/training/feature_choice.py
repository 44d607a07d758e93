"""Decides which features a table's columns become, from the rows that a fit trains on."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, pick, to_host
from gputrees.core.keys import MISSING_KEY, keys_of
from gputrees.core.table import MAX_LEVELS
from gputrees.tables import InputTable, Schema
from gputrees.tables.containers import device_of
from gputrees.tables.encoding import Encoding
from gputrees.tables.features import N_FOLDS, Features
from gputrees.training.level_statistics import LEAST_ROWS, LevelStatistics, ranks_by_count

# A category column keeps its levels, for each tree to search sets of, where no row can sway its
# level's place: if they are very few; if they are few and have some rows each; or if they have
# many rows each and means that clearly differ. As (most levels, least rows for each):
_VERY_FEW, _FEW, _WELL_KNOWN = (4, 0), (16, 20), (255, 100)
_CLEAR_F_RATIO = 20
# In a wider table, constant columns are left out. A sparse one may be nearly all such columns.
_WIDE = 1024
_BLOCK_CELLS = 2**22


class RemoteTable(Protocol):
    """A table whose cells are elsewhere."""

    schema: Schema
    n_rows: int

    def choose(self, choice: "FeatureChoice") -> Features:
        """`choice.of` for each group of its columns, joined."""


Source: TypeAlias = InputTable | RemoteTable


class FeatureChoice(NamedTuple):
    """Everything but the cells that decides the features. Each column is judged by itself."""

    statistics: LevelStatistics
    rows: np.ndarray | None  # those that are trained on, if not all
    n_columns: int  # of the whole table

    def folds(self, features: Features, n_rows: int) -> np.ndarray | None:
        """Each row's fold, and N_FOLDS for a row that is not trained on."""
        if not features.statistics:
            return None
        folds = np.full(n_rows, N_FOLDS, np.uint8)
        folds[slice(None) if self.rows is None else self.rows] = self.statistics.folds
        return folds

    def _blocks(self, table: InputTable, columns: np.ndarray) -> Iterator[Array]:
        if len(columns):
            for block in table.select(columns).column_blocks(_BLOCK_CELLS // table.n_rows + 1):
                with device_of(block):
                    yield block if self.rows is None else pick(block, beside(block, self.rows))

    def _numbers(self, table: InputTable) -> np.ndarray:
        """The columns of numbers or times that are worth a feature."""
        is_wide = self.n_columns > _WIDE
        columns = table.columns_in_use() if is_wide else np.arange(table.n_columns)
        columns = np.setdiff1d(columns[table.n_levels[columns] < 0], table.schema.empty_columns)
        if not is_wide and self.rows is None:
            return columns
        is_useful = [np.zeros(0, bool)]
        for cells in self._blocks(table, columns):
            xp = namespace(cells)
            if is_wide:  # By their bits, as a GPU takes tiny floats for zero.
                keys = keys_of(xp.asarray(cells, copy=True))
                is_idle = to_host(xp.all(keys == keys[:, :1], axis=1))
            else:
                is_missing = cells == MISSING_KEY if cells.dtype == xp.int64 else xp.isnan(cells)
                is_idle = to_host(xp.all(is_missing, axis=1))
            is_useful.append(~is_idle)
        return columns[np.concatenate(is_useful)]

    def _of_category(self, cells: np.ndarray, encoding: Encoding) -> list[np.ndarray | None]:
        """The statistics that stand for a column, or one None if it keeps its levels."""
        if encoding.ranks:
            return [np.array([encoding.ranks], np.float32)]
        n_levels = len(encoding.levels or ())
        levels = np.where(np.isnan(cells), n_levels, cells).astype(np.int64)
        counts = np.bincount(levels, minlength=n_levels + 1)[:-1]
        n_present = int(np.count_nonzero(counts))

        def are(most_levels: int, least_rows: int) -> bool:
            is_few = 0 < n_present <= most_levels and n_levels <= MAX_LEVELS
            return is_few and int(counts.sum()) >= least_rows * n_present

        if are(*_VERY_FEW) or are(*_FEW):
            return [None]
        if counts.max() < LEAST_ROWS:
            return []
        means = [each for each in self.statistics.means(levels, counts) if each.differ]
        if are(*_WELL_KNOWN) and any(each.f_ratio > _CLEAR_F_RATIO for each in means):
            return [None]
        return [*(each.values for each in means), ranks_by_count(counts)]

    def of(self, table: InputTable) -> Features:
        """The features of these columns, in their order. There may be none."""
        categories = np.flatnonzero(table.n_levels > 0)
        cells = (row for block in self._blocks(table, categories) for row in to_host(block))
        found = [
            (column, statistic)
            for column, own in zip(categories, cells, strict=True)
            for statistic in self._of_category(own, table.schema.encoding(int(column)))
        ]
        numbers, columns = self._numbers(table), np.array([c for c, _ in found], np.int64)
        features = (np.arange(len(found)) + numbers.searchsorted(columns)).tolist()
        statistics = {at: s for at, (_, s) in zip(features, found, strict=True) if s is not None}
        return Features(np.sort(np.concatenate([numbers, columns])), statistics)

    def features(self, source: Source) -> Features:
        """The features of a whole table. Engines need one, if only one that splits nothing."""
        features = self.of(source) if isinstance(source, InputTable) else source.choose(self)
        if len(features):
            return features
        levels = source.schema.encoding(0).levels
        missing = {0: np.full((1, len(levels)), np.nan, np.float32)} if levels else {}
        return Features(np.zeros(1, np.int64), missing)
