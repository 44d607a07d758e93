"""Turns a table into the integers that engines read: a bin for each cell, and a code where needed.

A column with few distinct values gets a bin for each. In any other, bins merge values, and codes
keep them apart: a float32's own bits, or else the value's rank.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.arrays import (
    Array,
    arange,
    beside,
    flat,
    full,
    lookup,
    namespace,
    put,
    to_host,
    where_true,
)
from gputrees.cells import (
    MISSING_CODE,
    MISSING_KEY,
    Table,
    float32_codes,
    keys_of,
    keys_of_codes,
    midpoints,
)
from gputrees.cuts import choose_cuts, has_long_tail
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    IS_INTEGER,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    N_COLUMN_FIELDS,
    VALUE_START,
    EncodedTable,
    Engine,
)
from gputrees.threads import run_in_order

_LONG_COLUMN = 2**16


class Binning(NamedTuple):
    max_bins: int
    bins_only: bool  # keep the thresholds between bins, and no codes


class Piece(NamedTuple):
    """Some columns, encoded. CODE_COLUMN and VALUE_START count from the start of the piece."""

    features: np.ndarray
    columns: np.ndarray  # (n_features, N_COLUMN_FIELDS)
    bins: Array  # (n_features, n_rows)
    codes: Array  # (n_coded, n_rows)
    values: Array


def _offsets(sizes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Where each chosen item starts if only those take room, and -1 for the others."""
    sizes = sizes * chosen
    return np.where(chosen, np.cumsum(sizes) - sizes, -1)


def _describe(
    n_bins: np.ndarray, is_coded: np.ndarray, is_integer: bool, has_missing: np.ndarray
) -> np.ndarray:
    columns = np.full((len(n_bins), N_COLUMN_FIELDS), -1, np.int64)
    columns[:, N_BINS] = n_bins
    columns[:, CODE_COLUMN] = _offsets(np.ones_like(n_bins), is_coded)
    columns[:, IS_INTEGER] = is_integer
    columns[:, HAS_MISSING] = has_missing
    return columns


def _encode_categories(cells: Array, features: np.ndarray, n_levels: np.ndarray) -> Piece:
    xp = namespace(cells)
    is_missing = xp.isnan(cells)
    levels = xp.where(is_missing, MISSING_CODE, xp.astype(xp.where(is_missing, 0, cells), xp.int32))
    is_coded = n_levels > MISSING_BIN
    n_bins = np.minimum(n_levels, MISSING_BIN)
    return Piece(
        features,
        _describe(n_bins, is_coded, True, to_host(xp.any(is_missing, axis=1))),
        xp.astype(xp.minimum(levels, MISSING_BIN), xp.uint8),
        lookup(levels, beside(cells, np.flatnonzero(is_coded))),
        full(cells, 0, 0, xp.int64),
    )


def _along_rows(sort: Callable[..., Array], keys: Array) -> Array:
    """Sort or argsort each row. Long ones go singly, as CuPy radix-sorts only a flat array."""
    if keys.shape[1] < _LONG_COLUMN:
        return sort(keys, axis=1, stable=False)
    return namespace(keys).stack([sort(keys[at, :], stable=False) for at in range(keys.shape[0])])


def _ranks(keys: Array) -> Array:
    """For each row of int64 keys, how many distinct keys of that row lie below each."""
    xp = namespace(keys)
    n_columns, n_rows = keys.shape
    order = _along_rows(xp.argsort, keys) + (arange(keys, n_columns) * n_rows)[:, None]
    ordered = lookup(flat(keys), order)
    steps = xp.astype(ordered[:, 1:] != ordered[:, :-1], xp.int32)
    ranks = full(keys, n_columns * n_rows, 0, xp.int32)
    in_order = xp.cumulative_sum(steps, axis=1, dtype=xp.int32, include_initial=True)
    put(ranks, flat(order), flat(in_order))
    return xp.where(keys == MISSING_KEY, MISSING_CODE, xp.reshape(ranks, keys.shape))


def _encode_numbers(engine: Engine, cells: Array, features: np.ndarray, binning: Binning) -> Piece:
    xp = engine.xp
    n_columns, n_rows = cells.shape
    is_narrow, is_integer = cells.dtype == xp.float32, cells.dtype == xp.int64
    keys = float32_codes(cells) if is_narrow else keys_of(cells)
    missing = MISSING_CODE if is_narrow else MISSING_KEY

    ordered = _along_rows(xp.sort, keys)
    is_last = ordered != missing
    n_present = xp.count_nonzero(is_last, axis=1)
    is_last[:, :-1] &= ordered[:, 1:] != ordered[:, :-1]
    run_ends = where_true(flat(is_last))
    # One more run, past the block, so that a block of missing values has something to look up.
    run_ends = xp.concat([run_ends, full(keys, 1, n_columns * n_rows, xp.int64)])
    bounds = xp.searchsorted(run_ends, arange(keys, n_columns + 1) * n_rows)

    def distinct(runs: Array, as_keys: bool = True) -> Array:
        found = lookup(flat(ordered), xp.minimum(lookup(run_ends, runs), n_columns * n_rows - 1))
        return keys_of_codes(found) if is_narrow and as_keys else found

    # Shallow boosted trees spend their few splits badly on the tails of a compact column.
    cut_tails = (
        has_long_tail(ordered, n_present, is_integer) if binning.bins_only else n_present > 0
    )
    cuts, in_use = choose_cuts(run_ends, bounds, n_present, n_rows, binning.max_bins, cut_tails)
    padded = full(keys, (n_columns, MISSING_BIN), missing - 1, keys.dtype)
    padded[:, : cuts.shape[1]] = xp.where(in_use, distinct(cuts, as_keys=False), missing - 1)
    bins = engine.assign_bins(keys, padded)

    n_distinct = np.diff(to_host(bounds))
    n_bins = to_host(xp.count_nonzero(in_use, axis=1)) + 1
    is_coded = (n_distinct > n_bins) & (not binning.bins_only)
    columns = _describe(n_bins, is_coded, is_integer, to_host(n_present) < n_rows)
    if binning.bins_only:
        cuts = cuts[in_use]
        values = midpoints(distinct(cuts), distinct(cuts + 1), beside(keys, is_integer))
        columns[:, VALUE_START] = _offsets(n_bins - 1, np.ones(n_columns, bool))
    else:
        is_listed = ~(is_coded & is_narrow)
        values = distinct(where_true(xp.repeat(beside(keys, is_listed), beside(keys, n_distinct))))
        columns[:, VALUE_START] = _offsets(n_distinct, is_listed)
    coded = keys if is_coded.all() else lookup(keys, beside(keys, np.flatnonzero(is_coded)))
    if not is_narrow:
        coded = _ranks(coded) if is_coded.any() else xp.astype(coded, xp.int32)
    return Piece(features, columns, bins, coded, values)


def encode_pieces(
    engine: Engine, table: Table, binning: Binning, kept_rows: np.ndarray | None = None
) -> list[Piece]:
    """Encode `table` a few columns at a time, so that no device ever holds all its raw cells."""
    n_levels = table.n_levels
    kept = None if kept_rows is None else engine.asarray(kept_rows)
    alone = engine.alone()

    def numbered_blocks() -> Iterator[tuple[int, Array]]:
        start = 0
        block_cells = min(engine.batch_draws() // 4, engine.free_bytes() // 256)
        # Each column also has a row of cuts, however few its values are.
        for block in table.column_blocks(max(block_cells // (table.n_rows + 64), 1)):
            yield start, block
            start += block.shape[0]

    def encode(numbered: tuple[int, Array]) -> list[Piece]:
        start, block = numbered
        cells = engine.asarray(block)
        if kept is not None:
            cells = engine.xp.take(cells, kept, axis=1)
        levels = n_levels[start : start + cells.shape[0]]
        numbers, categories = np.flatnonzero(levels < 0), np.flatnonzero(levels >= 0)
        pieces = []
        if len(categories):
            some = lookup(cells, beside(cells, categories))
            pieces.append(_encode_categories(some, start + categories, levels[categories]))
            cells = lookup(cells, beside(cells, numbers))
        if len(numbers):
            pieces.append(_encode_numbers(alone, cells, start + numbers, binning))
        return pieces

    pieces: list[Piece] = []
    is_large = table.n_rows * len(n_levels) > 2**18
    run_in_order(encode, numbered_blocks(), pieces.extend, engine.n_threads if is_large else 1)
    return pieces


def join_pieces(engine: Engine, pieces: list[Piece], n_levels: np.ndarray) -> EncodedTable:
    """One table from pieces on any device. The list is emptied on the way, to free them."""
    xp, n_rows = engine.xp, pieces[0].bins.shape[1]
    values = xp.concat(
        [*(engine.asarray(p.values) for p in pieces), engine.asarray(np.zeros(1, int))]
    )
    device = values.device
    columns = np.empty((len(n_levels), N_COLUMN_FIELDS), np.int64)
    bins = xp.empty((len(n_levels), n_rows), dtype=xp.uint8, device=device)
    n_coded, n_values = sum(piece.codes.shape[0] for piece in pieces), values.shape[0] - 1
    codes = xp.empty((n_rows, n_coded), dtype=xp.int32, device=device)
    while pieces:
        piece = pieces.pop()
        n_coded -= piece.codes.shape[0]
        n_values -= piece.values.shape[0]
        described = piece.columns.copy()
        for field, shift in ((CODE_COLUMN, n_coded), (VALUE_START, n_values)):
            described[described[:, field] >= 0, field] += shift
        columns[piece.features] = described
        put(bins, engine.asarray(piece.features), engine.asarray(piece.bins))
        if piece.codes.shape[0]:
            codes[:, n_coded : n_coded + piece.codes.shape[0]] = engine.asarray(piece.codes).T
    columns[:, LEVEL_START] = level_starts(n_levels)
    return EncodedTable(bins, _transposed(bins), codes, engine.asarray(columns), values, columns)


def _transposed(bins: Array) -> Array:
    xp = namespace(bins)
    by_row = xp.empty(bins.shape[::-1], dtype=bins.dtype, device=bins.device)
    # In strips that fit a cache, unless that would take many calls.
    step = max(2**18 // bins.shape[0], bins.shape[1] // 256, 64)
    for start in range(0, bins.shape[1], step):
        stop = min(start + step, bins.shape[1])
        by_row[start:stop, :] = bins[:, start:stop].T
    return by_row


def level_starts(n_levels: np.ndarray) -> np.ndarray:
    """Where each column's levels start among those of all columns, or -1 if it has none."""
    return _offsets(n_levels, n_levels > 0)


def encode(
    engine: Engine, table: Table, binning: Binning, kept_rows: np.ndarray | None = None
) -> EncodedTable:
    return join_pieces(engine, encode_pieces(engine, table, binning, kept_rows), table.n_levels)
