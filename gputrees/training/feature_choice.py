"""Decides which features a table's columns become, from the rows that a fit trains on."""

from collections.abc import Iterator
from functools import partial
from operator import add, itemgetter
from typing import NamedTuple

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.core.arrays import Array, beside, namespace, pick, to_host
from gputrees.core.keys import MISSING_KEY, keys_of
from gputrees.core.table import MAX_LEVELS
from gputrees.engines.contract import Engine
from gputrees.tables import InputTable, Schema
from gputrees.tables.column_groups import Source, over_groups
from gputrees.tables.containers import device_of
from gputrees.tables.encoding import Encoding
from gputrees.tables.features import N_FOLDS, Features
from gputrees.training.level_statistics import LevelStatistics, count_by
from gputrees.training.partners import find_partners

# A category column keeps its levels, for each tree to search sets of, where no row can sway its
# level's place: if they are very few; if they are few and have some rows each; or if they have
# many rows each and means that clearly differ. As (most levels, least rows for each):
_VERY_FEW, _FEW, _WELL_KNOWN = (4, 0), (16, 20), (255, 100)
_CLEAR_F_RATIO = 20
# Any other column becomes statistics. If it matters through a partner, trees also order those of
# its levels that have so many rows. With more levels, their places would outweigh the trees.
_ORDERED_ROWS, _MOST_ORDERED = 20, 2**12
_SEARCHED_ROWS = 16  # for each level on average, or no partner is sought
# A level is common if it has this share of the rows or this many. Few rows read it as unseen.
_COMMON_SHARE, _COMMON_ROWS = 0.02, 100
# One row's target is a statistic only if this share of the rows has a level that recurs.
_RECURRING_SHARE = 0.1
# In a wider table, constant columns are left out. A sparse one may be nearly all such columns.
_WIDE = 1024
_BLOCK_CELLS, _WINDOW_CELLS = 2**22, 2**18
_WORK_BYTES_PER_ROW = 256  # for a block of levels and the terms of their sums, with room to spare


class Reading(NamedTuple):
    """One feature of a category column."""

    values: np.ndarray | None  # as in `Features.statistics`, or None to read the cells as they are
    is_ordered: bool = False


def needs_targets(schema: Schema) -> bool:
    """Whether the features of some column depend on the targets."""
    return any(len(each.levels or ()) > _VERY_FEW[0] for _, each in schema.encodings)


def _ranks_by_count(counts: np.ndarray) -> np.ndarray:
    """Make the statistic that tells common levels from rare ones, and any two levels apart."""
    ranks = np.empty(len(counts))
    ranks[np.argsort(counts, kind="stable")] = np.arange(len(counts))
    return ranks - np.count_nonzero(counts == 0)


def _masked(values: np.ndarray, is_read: np.ndarray, is_common: np.ndarray) -> np.ndarray:
    """Make one of `Features.statistics` from (N_FOLDS + 1, n_levels) values, or from one row."""
    values = np.where(is_read, values, np.nan).astype(np.float32)
    hidden = np.where([is_common, np.zeros_like(is_common)], values[N_FOLDS - 1], np.nan)
    return np.concatenate([values[:-1], hidden, values[-1:]])


def _empty_among(table: InputTable, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Find those of the columns that hold no value in these ascending rows.

    One value clears a column, so the first window of rows usually clears them all. The windows
    come in a shuffled order, since the missing values of a column often lie together.
    """
    at_once = _WINDOW_CELLS // table.n_columns + 1
    starts = np.arange(0, table.n_rows, at_once)
    suspects = table.select(columns)
    for start in np.random.default_rng(0).permutation(starts).tolist():
        if not len(columns):
            break
        low, high = rows.searchsorted([start, start + at_once])
        cells = to_host(suspects.row_block(start, start + at_once))[rows[low:high] - start]
        is_empty = (cells == MISSING_KEY if cells.dtype == np.int64 else np.isnan(cells)).all(0)
        if not is_empty.all():
            columns, suspects = columns[is_empty], suspects.select(np.flatnonzero(is_empty))
    return columns


class FeatureChoice(NamedTuple):
    """Holds all that decides the features, but for the cells."""

    statistics: LevelStatistics | None  # if `needs_targets`
    rows: np.ndarray | None  # those that are trained on, if not all
    n_columns: int  # of the whole table
    offset_column: int | None = None  # It is no feature, and no partner.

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
        surely = np.zeros(0, np.int64)
        if (stored := table.select(columns).sparse) is not None:
            # A column that has both zeros and other cells varies, so only full ones are read.
            stored = stored if self.rows is None else stored[self.rows]
            counts = np.bincount(stored.indices[stored.data != 0], minlength=len(columns))
            is_full = counts == stored.shape[0]
            surely, columns = columns[(counts > 0) & ~is_full], columns[is_full]
        varies = [np.zeros(0, bool)]
        for cells in self._blocks(table.select(columns)):
            xp = namespace(cells)
            # By their bits, as a GPU takes tiny floats for zero.
            keys = keys_of(xp.asarray(cells, copy=True))
            varies.append(~to_host(xp.all(keys == keys[:, :1], axis=1)))
        return np.union1d(surely, columns[np.concatenate(varies)])

    def _of_category(
        self, cells: Array, encoding: Encoding, partner: np.ndarray | None
    ) -> list[Reading]:
        """Return the features of one category column. An identifier has none."""
        if encoding.ranks:
            return [Reading(np.array([encoding.ranks], np.float32))]
        xp, n_levels = namespace(cells), len(encoding.levels or ())
        levels = xp.where(xp.isnan(cells), n_levels, cells).astype(np.int64)
        counts = count_by(levels, n_levels + 1)[:-1]
        n_present, n_rows = int(np.count_nonzero(counts)), int(counts.sum())

        def are(most_levels: int, least_rows: int) -> bool:
            is_few = 0 < n_present <= most_levels and n_levels <= MAX_LEVELS
            return is_few and n_rows >= least_rows * n_present

        if are(*_VERY_FEW) or are(*_FEW):
            return [Reading(None)]
        if counts.max() < 2 or not self.statistics:
            return []
        others, all_means = self.statistics.summarize(levels, n_levels)
        means = [each for each in all_means if each.differ]

        # A row reads its level as missing if the other folds have too few of its rows. The same
        # rule holds for a new row, so what trees learn from the training rows is true of it.
        recur = counts[counts > 1].sum() >= _RECURRING_SHARE * n_rows
        is_read = others >= (1 if recur else 2)
        if not means:  # A level of one row then has nothing to say.
            is_read &= counts > 1
        if not (is_read & (others < counts)).any():
            return []
        is_common = counts >= min(_COMMON_SHARE * len(levels), _COMMON_ROWS)
        masked, numbers = partial(_masked, is_common=is_common), np.arange(n_levels)
        by_partner = [] if partner is None else self.statistics.means_by(partner, levels, n_levels)
        readings = [Reading(masked(each.values, is_read)) for each in by_partner if each.differ]
        if are(*_WELL_KNOWN) and any(each.f_ratio > _CLEAR_F_RATIO for each in means):
            return [*readings, Reading(masked(numbers, is_read), True)]
        values = [*(each.values for each in means), _ranks_by_count(counts)]
        readings += [Reading(masked(each, is_read)) for each in values]
        if partner is not None:
            is_read &= self.statistics.count_unusual(levels, n_levels) >= _ORDERED_ROWS
            if np.count_nonzero(is_read[-1]) > 1:
                readings.append(Reading(masked(numbers, is_read), True))
        return readings

    def _of_categories(
        self, table: InputTable, partners: list[np.ndarray | None]
    ) -> Iterator[list[Reading]]:
        """Yield `_of_category` for each column of a table that has only categories."""
        given = self.statistics
        choice, columns = None, (cells for block in self._blocks(table) for cells in block)
        for column, cells in enumerate(columns):
            choice = choice or self._replace(statistics=given and given.beside(cells))
            yield choice._of_category(cells, table.schema.encoding(column), partners[column])

    def of(
        self, table: InputTable, partners: dict[int, np.ndarray], engine: Engine | None
    ) -> Features:
        """Return the features of these columns, in their order. There may be none.

        If `engine` is a GPU's and has room, the rows of a host table's levels are summed there.
        """
        categories = np.flatnonzero(table.n_levels > 0)
        of_levels = table.select(categories)
        if len(categories) and engine is not None and is_cupy_namespace(engine.xp):
            of_targets = self.statistics.nbytes if self.statistics else 0
            if _WORK_BYTES_PER_ROW * table.n_rows + of_targets <= engine.free_bytes():
                of_levels = of_levels.uploaded(engine.asarray, 0)
        readings_of = self._of_categories(of_levels, list(map(partners.get, categories.tolist())))
        found = [
            (column, reading)
            for column, own in zip(categories, readings_of, strict=True)
            for reading in own
        ]
        numbers, columns = self._numbers(table), np.array([c for c, _ in found], np.int64)
        features = (np.arange(len(found)) + numbers.searchsorted(columns)).tolist()
        readings = dict(zip(features, (reading for _, reading in found), strict=True))
        return Features(
            np.sort(np.concatenate([numbers, columns])),
            {at: each.values for at, each in readings.items() if each.values is not None},
            frozenset(at for at, each in readings.items() if each.is_ordered),
        )

    def _partners(self, source: Source) -> dict[int, np.ndarray]:
        """Look for the partners of the columns that have many levels, and many rows of each."""
        if not self.statistics or self.n_columns > _WIDE:
            return {}
        n_levels, most = source.schema.n_levels, len(self.statistics.folds) // _SEARCHED_ROWS
        columns = np.flatnonzero((n_levels > _FEW[0]) & (n_levels <= min(most, _MOST_ORDERED)))
        if not len(columns):
            return {}
        y = self.statistics.first_target()
        return find_partners(source, columns.tolist(), self.rows, y, self.offset_column)

    def features(self, source: Source, engine: Engine | None = None) -> Features:
        """Choose the features of a whole table. Engines need one, even if it splits nothing."""
        partners = self._partners(source)
        here = engine if isinstance(source, InputTable) else None

        def choose(group: InputTable, first: int) -> list[tuple[int, Features]]:
            own = {column - first: each for column, each in partners.items()}
            return [(first, self.of(group, own, here))]

        features = Features.join(sorted(over_groups(source, choose, add), key=itemgetter(0)))
        if (column := self.offset_column) is not None:
            spans = (0, column), (column + 1, self.n_columns)
            features = Features.join([(span[0], features.between(*span)[1]) for span in spans])
            if not len(features):
                raise ValueError("Beside its offset_column, X has no column to learn from.")
        if len(features):
            return features
        levels = source.schema.encoding(0).levels
        missing = {0: np.full((1, len(levels)), np.nan, np.float32)} if levels else {}
        return Features(np.zeros(1, np.int64), missing)
