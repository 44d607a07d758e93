"""Decides which features a table's columns become, from the rows that a fit trains on."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.core.arrays import Array, beside, namespace, pick, to_host
from gputrees.core.keys import MISSING_KEY, keys_of
from gputrees.core.table import MAX_LEVELS
from gputrees.engines.contract import Engine
from gputrees.tables import InputTable, Schema
from gputrees.tables.containers import device_of
from gputrees.tables.encoding import Encoding
from gputrees.tables.features import N_FOLDS, Features
from gputrees.training.copies import RemoteColumns
from gputrees.training.level_statistics import LEAST_ROWS, LevelStatistics, count_by, ranks_by_count

# A category column keeps its levels, for each tree to search sets of, where no row can sway its
# level's place: if they are very few; if they are few and have some rows each; or if they have
# many rows each and means that clearly differ. As (most levels, least rows for each):
_VERY_FEW, _FEW, _WELL_KNOWN = (4, 0), (16, 20), (255, 100)
_CLEAR_F_RATIO = 20
# In a wider table, constant columns are left out. A sparse one may be nearly all such columns.
_WIDE = 1024
_BLOCK_CELLS, _WINDOW_CELLS = 2**22, 2**18
_WORK_BYTES_PER_ROW = 256  # for a block of levels and the terms of their sums, with room to spare


class RemoteTable(RemoteColumns, Protocol):
    """A table whose cells are elsewhere."""

    schema: Schema
    n_rows: int

    def choose(self, choice: "FeatureChoice") -> Features:
        """`choice.of` for each group of its columns, joined."""


Source: TypeAlias = InputTable | RemoteTable


def _empty_among(table: InputTable, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Find those of the columns that hold no value in these ascending rows.

    One value clears a column, so the first window of rows usually clears them all. The windows
    come in a shuffled order, since the missing values of a column often lie together.
    """
    step = _WINDOW_CELLS // table.n_columns + 1
    starts = np.arange(0, table.n_rows, step)
    suspects = table.select(columns)
    for start in np.random.default_rng(0).permutation(starts).tolist():
        if not len(columns):
            break
        low, high = rows.searchsorted([start, start + step])
        cells = to_host(suspects.row_block(start, start + step))[rows[low:high] - start]
        is_empty = (cells == MISSING_KEY if cells.dtype == np.int64 else np.isnan(cells)).all(0)
        if not is_empty.all():
            columns, suspects = columns[is_empty], suspects.select(np.flatnonzero(is_empty))
    return columns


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

    def _blocks(self, table: InputTable) -> Iterator[Array]:
        """Yield the cells of the rows that are trained on, a few columns at a time."""
        rows = None
        for block in table.column_blocks(_BLOCK_CELLS // table.n_rows + 1):
            with device_of(block):
                if rows is None and self.rows is not None:
                    rows = beside(block, self.rows)
                yield block if rows is None else pick(block, rows)

    def _numbers(self, table: InputTable) -> np.ndarray:
        """Find the columns of numbers or times that are worth a feature."""
        is_wide = self.n_columns > _WIDE
        columns = table.columns_in_use() if is_wide else np.arange(table.n_columns)
        columns = np.setdiff1d(columns[table.n_levels[columns] < 0], table.schema.empty_columns)
        if not is_wide:
            if self.rows is None:
                return columns
            return np.setdiff1d(columns, _empty_among(table, columns, self.rows))
        varies = [np.zeros(0, bool)]
        for cells in self._blocks(table.select(columns)):
            xp = namespace(cells)
            # By their bits, as a GPU takes tiny floats for zero.
            keys = keys_of(xp.asarray(cells, copy=True))
            varies.append(~to_host(xp.all(keys == keys[:, :1], axis=1)))
        return columns[np.concatenate(varies)]

    def _of_category(self, cells: Array, encoding: Encoding) -> list[np.ndarray | None]:
        """Return the statistics that stand for a column, or one None if it keeps its levels."""
        if encoding.ranks:
            return [np.array([encoding.ranks], np.float32)]
        xp, n_levels = namespace(cells), len(encoding.levels or ())
        levels = xp.where(xp.isnan(cells), n_levels, cells).astype(np.int64)
        counts = count_by(levels, n_levels + 1)[:-1]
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

    def _of_categories(self, table: InputTable) -> Iterator[list[np.ndarray | None]]:
        """Yield `_of_category` for each column of a table that has only categories."""
        choice, columns = None, (cells for block in self._blocks(table) for cells in block)
        for column, cells in enumerate(columns):
            choice = choice or self._replace(statistics=self.statistics.beside(cells))
            yield choice._of_category(cells, table.schema.encoding(column))

    def of(self, table: InputTable, engine: Engine | None = None) -> Features:
        """Return the features of these columns, in their order. There may be none.

        If `engine` is a GPU's and has room, the rows of a host table's levels are summed there.
        """
        categories = np.flatnonzero(table.n_levels > 0)
        of_levels = table.select(categories)
        if len(categories) and engine is not None and is_cupy_namespace(engine.xp):
            needed = _WORK_BYTES_PER_ROW * table.n_rows + self.statistics.nbytes
            if needed <= engine.free_bytes():
                of_levels = of_levels.uploaded(engine.asarray, 0)
        found = [
            (column, statistic)
            for column, own in zip(categories, self._of_categories(of_levels), strict=True)
            for statistic in own
        ]
        numbers, columns = self._numbers(table), np.array([c for c, _ in found], np.int64)
        features = (np.arange(len(found)) + numbers.searchsorted(columns)).tolist()
        statistics = {at: s for at, (_, s) in zip(features, found, strict=True) if s is not None}
        return Features(np.sort(np.concatenate([numbers, columns])), statistics)

    def features(self, source: Source, engine: Engine | None = None) -> Features:
        """The features of a whole table. Engines need one, if only one that splits nothing."""
        features = (
            self.of(source, engine) if isinstance(source, InputTable) else source.choose(self)
        )
        if len(features):
            return features
        levels = source.schema.encoding(0).levels
        missing = {0: np.full((1, len(levels)), np.nan, np.float32)} if levels else {}
        return Features(np.zeros(1, np.int64), missing)
