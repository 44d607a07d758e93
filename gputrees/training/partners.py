"""Finds the column through which a category's levels matter, as a store's do through the weekday.

A level's mean hides that, and a tree that orders the levels once finds it only slowly. So the
category gets a statistic for each value of that column, its *partner*: the level's mean there.
A row's own value of the partner is not read, so each such statistic is still a function of the
category alone, and keeps to `interaction_cst` and `monotonic_cst`.
"""

from functools import partial
from operator import or_

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import to_host
from gputrees.tables import InputTable
from gputrees.tables.column_groups import Source, key_blocks, over_groups

# A partner's values are merged with their neighbours into `_N_VALUES` at most. If it has more than
# `_FEW_VALUES`, a number is cut into a few ranges, and a category is no partner.
_N_VALUES, _FEW_VALUES, _N_RANGES = 12, 64, 4
_FIRST_ROWS, _SAMPLED_ROWS, _SAMPLED_CELLS = 256, 2**15, 2**19
# An interaction must explain this share of the variance within levels, and beat chance by so many
# standard errors.
_LEAST_SHARE, _LEAST_ERRORS = 0.05, 5.0
_SWEEPS = 4  # that take the two main effects out, each of which hides part of the other


def sample_rows(n_rows: int, size: int) -> np.ndarray:
    """Draw about so many rows, in order. Evenly spaced ones could all fall on one weekday."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.unique(hashing.below(hashing.row_lots(0, np.arange(size)), n_rows))


def _cuts(table: InputTable, first: int, rows: np.ndarray) -> dict[int, np.ndarray]:
    """For each column that could be a partner, give keys that divide its values in these rows."""
    found = {}
    for chosen, keys in key_blocks(table, np.flatnonzero(table.n_levels <= _FEW_VALUES), rows):
        for column, ordered in zip(chosen.tolist(), np.sort(to_host(keys), axis=1), strict=True):
            if n_cuts := len(cuts := ordered[:-1][ordered[1:] != ordered[:-1]]):
                stride = n_cuts // (_N_VALUES if n_cuts < _FEW_VALUES else _N_RANGES) + 1
                found[first + column] = cuts[stride - 1 :: stride]
    return found


def _keys(
    table: InputTable, first: int, columns: list[int], rows: np.ndarray | None
) -> dict[int, np.ndarray]:
    """Fetch these rows of those of the ascending columns that are in this group."""
    own = np.array([at - first for at in columns if 0 <= at - first < table.n_columns], np.int64)
    return {
        first + column: each
        for chosen, keys in key_blocks(table, own, rows)
        for column, each in zip(chosen.tolist(), to_host(keys), strict=True)
    }


def _shares_explained(levels: np.ndarray, candidates: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Measure each candidate's interaction with the levels, by a two-way analysis of variance.

    `candidates` are (n_candidates, n_rows) values. The share is 0 unless it clearly beats chance.
    """
    counts, n_rows = np.bincount(levels), len(y)
    residuals = y - (np.bincount(levels, y) / counts)[levels]
    shape = len(candidates), _N_VALUES, len(counts)
    cells = (candidates + _N_VALUES * np.arange(shape[0])[:, None]) * len(counts) + levels
    sizes, sums = (
        np.bincount(cells.ravel(), terms, np.prod(shape)).reshape(shape)
        for terms in (None, np.tile(residuals, shape[0]))
    )
    total, n_cells = (residuals * residuals).sum(), np.count_nonzero(sizes, axis=(1, 2))
    freedoms = np.maximum([n_cells - len(counts), n_rows - n_cells], 1)

    def squares() -> np.ndarray:
        return (sums * sums / np.maximum(sizes, 1)).sum(axis=(1, 2))

    chance = (total - squares()) * freedoms[0] / freedoms[1]
    for axis in _SWEEPS * [2, 1]:
        means = sums.sum(axis, keepdims=True) / np.maximum(sizes.sum(axis, keepdims=True), 1)
        sums -= sizes * means
    excess = squares() - chance
    is_clear = excess > _LEAST_ERRORS * chance * np.sqrt((2 / freedoms).sum(axis=0))
    return np.where(is_clear & (n_rows > 2 * n_cells), excess / (total or 1.0), 0.0)


def find_partners(
    table: Source, columns: list[int], rows: np.ndarray | None, y: np.ndarray, barred: int | None
) -> dict[int, np.ndarray]:
    """For those of these category columns that have a partner, number its value in each row.

    `y` is one float target for each of the `rows`, or for all if that is None. The search reads
    only a sample of them. The `barred` column is never a partner.
    """

    def in_table(chosen: np.ndarray) -> np.ndarray:
        return chosen if rows is None else rows[chosen]

    def fetched(wanted: set[int], rows: np.ndarray | None) -> dict[int, np.ndarray]:
        return over_groups(table, partial(_keys, columns=sorted(wanted), rows=rows), or_)

    cuts = over_groups(table, partial(_cuts, rows=in_table(sample_rows(len(y), _FIRST_ROWS))), or_)
    if not (candidates := sorted(cuts.keys() - {barred})):
        return {}
    chosen = sample_rows(len(y), min(_SAMPLED_ROWS, _SAMPLED_CELLS // len(candidates)))
    keys, partners = fetched({*candidates, *columns}, in_table(chosen)), {}
    values = np.stack([cuts[each].searchsorted(keys[each]) for each in candidates])
    for column in columns:
        levels = np.unique(keys[column], return_inverse=True)[1]
        if (shares := _shares_explained(levels, values, y[chosen])).max() > _LEAST_SHARE:
            partners[column] = candidates[shares.argmax()]
    keys = fetched(set(partners.values()), rows) if partners else {}
    return {
        column: cuts[each].searchsorted(keys[each]).astype(np.uint8)
        for column, each in partners.items()
    }
