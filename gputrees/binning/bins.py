"""Turns a table into the integers that engines read: a bin for each cell, and a code where needed.

A column with few distinct values gets a bin for each. In any other, bins merge values, and codes
keep them apart: a float32's own bits, or else the value's rank.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.binning.cuts import choose_cuts, has_long_tail, runs_at, wide_gaps
from gputrees.binning.pieces import Piece, join_pieces, merge, offsets
from gputrees.core.arrays import (
    Array,
    arange,
    beside,
    fetch,
    flat,
    full,
    lookup,
    namespace,
    put,
    spread,
    to_host,
    where_true,
)
from gputrees.core.keys import (
    MISSING_CODE,
    MISSING_KEY,
    float32_codes,
    keys_of,
    keys_of_codes,
    midpoints,
)
from gputrees.core.table import Table
from gputrees.core.threads import run_in_order
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    IS_INTEGER,
    MISSING_BIN,
    N_BINS,
    N_COLUMN_FIELDS,
    VALUE_START,
    EncodedTable,
    Engine,
)

_LONG_COLUMN = 2**16
_LEAST_BLOCK_CELLS = 2**17  # Under this, the fixed cost of a block outweighs its sort.
_MERGED_BYTES = 2**25
_UPLOAD_SHARE = 6  # raw cells take at most one part in this many of a GPU's free memory
_SORT_BYTES_PER_ROW = 64  # while one column is encoded


class Binning(NamedTuple):
    max_bins: int
    bins_only: bool  # keep the thresholds between bins, and no codes


def _describe(
    n_bins: np.ndarray, is_coded: np.ndarray, is_integer: bool, has_missing: np.ndarray
) -> np.ndarray:
    columns = np.full((len(n_bins), N_COLUMN_FIELDS), -1, np.int64)
    columns[:, N_BINS] = n_bins
    columns[:, CODE_COLUMN] = offsets(np.ones_like(n_bins), is_coded)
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
    rows = [sort(keys[at, :], stable=False)[None, :] for at in range(keys.shape[0])]
    return namespace(keys).concat(rows) if len(rows) > 1 else rows[0]


def _ranks(keys: Array) -> Array:
    """Count, in each row of int64 keys, the distinct keys of that row that lie below each."""
    xp = namespace(keys)
    n_columns, n_rows = keys.shape
    order = _along_rows(xp.argsort, keys) + (arange(keys, n_columns) * n_rows)[:, None]
    ordered = lookup(flat(keys), order)
    rises = xp.astype(ordered[:, 1:] != ordered[:, :-1], xp.int32)
    ranks = full(keys, n_columns * n_rows, 0, xp.int32)
    in_order = xp.cumulative_sum(rises, axis=1, dtype=xp.int32, include_initial=True)
    put(ranks, flat(order), flat(in_order))
    return xp.where(keys == MISSING_KEY, MISSING_CODE, xp.reshape(ranks, keys.shape))


def _encode_numbers(engine: Engine, cells: Array, features: np.ndarray, binning: Binning) -> Piece:
    xp = engine.xp
    n_columns, n_rows = cells.shape
    is_narrow, is_integer = cells.dtype == xp.float32, cells.dtype == xp.int64
    keys = float32_codes(cells) if is_narrow else keys_of(cells)
    missing = MISSING_CODE if is_narrow else MISSING_KEY

    ordered = _along_rows(xp.sort, keys)
    listed = flat(ordered)
    # One more run ends past the block, so that a block of missing values has one to look up.
    is_last = full(keys, n_columns * n_rows + 1, True, xp.bool)
    is_last[:-2] = listed[1:] != listed[:-1]
    is_last[n_rows - 1 :: n_rows] = True
    is_last[:-1] &= listed != missing
    run_ends, starts = where_true(is_last), np.arange(n_columns + 1) * n_rows
    bounds = runs_at(run_ends, starts)
    n_distinct = np.diff(bounds)
    ends = fetch(run_ends, np.maximum(bounds[1:] - 1, 0)) + 1
    n_present = np.where(n_distinct > 0, ends - starts[:-1], 0)

    def distinct(runs: np.ndarray) -> np.ndarray:
        return fetch(listed, np.minimum(fetch(run_ends, runs), n_columns * n_rows - 1))

    def as_keys(found: Array) -> Array:
        return keys_of_codes(found) if is_narrow else found

    cut_tails, gaps, max_bins = n_present > 0, None, binning.max_bins
    if binning.bins_only and n_distinct.max() > max_bins:
        # Shallow boosted trees spend their few splits badly on the tails of a compact column.
        cut_tails = has_long_tail(ordered, n_present, is_integer)
        gaps = wide_gaps(ordered, n_present, is_integer)
    cuts, in_use = choose_cuts(run_ends, bounds, n_present, n_rows, max_bins, cut_tails, gaps)
    highest = distinct(cuts[in_use])
    padded = np.full((n_columns, MISSING_BIN), missing - 1, highest.dtype)
    padded[:, : cuts.shape[1]][in_use] = highest
    bins = engine.assign_bins(keys, beside(keys, padded))

    n_bins = np.count_nonzero(in_use, axis=1) + 1
    is_coded = (n_distinct > n_bins) & (not binning.bins_only)
    columns = _describe(n_bins, is_coded, is_integer, n_present < n_rows)
    if binning.bins_only:
        above = distinct(cuts[in_use] + 1)
        values = beside(keys, midpoints(as_keys(highest), as_keys(above), np.array(is_integer)))
        columns[:, VALUE_START] = offsets(n_bins - 1, np.ones(n_columns, bool))
    elif is_narrow:
        # A coded column needs no list. Any other has a value for each bin, so these are few.
        firsts, sizes = bounds[:-1][~is_coded], n_distinct[~is_coded]
        values = beside(keys, keys_of_codes(distinct(spread(firsts, sizes)[1])))
        columns[:, VALUE_START] = offsets(n_distinct, ~is_coded)
    else:
        values = lookup(listed, run_ends[:-1])
        columns[:, VALUE_START] = offsets(n_distinct, np.ones(n_columns, bool))
    coded = keys if is_coded.all() else lookup(keys, beside(keys, np.flatnonzero(is_coded)))
    if not is_narrow:
        coded = _ranks(coded) if is_coded.any() else xp.astype(coded, xp.int32)
    return Piece(features, columns, bins, coded, values)


def encode_pieces(
    engine: Engine, table: Table, binning: Binning, kept_rows: np.ndarray | None = None
) -> list[Piece]:
    """Encode `table` a few columns at a time, so that a device need not hold all its raw cells."""
    if is_cupy_namespace(engine.xp):
        table = table.uploaded(engine.asarray, engine.free_bytes() // _UPLOAD_SHARE)
    n_levels = table.n_levels
    kept = None if kept_rows is None else engine.asarray(kept_rows)
    alone = engine.alone()

    def numbered_blocks() -> Iterator[tuple[int, Array]]:
        start = 0
        wanted = max(engine.batch_draws() // 4, _LEAST_BLOCK_CELLS)
        block_cells = min(wanted, engine.free_bytes() // 256)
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

    merged: list[Piece] = []
    waiting: list[Piece] = []
    waiting_bytes = 0

    def keep(pieces: list[Piece]) -> None:
        nonlocal waiting_bytes
        waiting.extend(pieces)
        waiting_bytes += 4 * sum(piece.codes.size for piece in pieces)
        # A heap keeps small freed arrays from the system, but hands large ones back.
        if waiting_bytes > _MERGED_BYTES:
            merged.append(merge(waiting))
            waiting.clear()
            waiting_bytes = 0

    n_threads = 1
    if table.n_rows * len(n_levels) > 2**18:
        n_with_room = engine.free_bytes() // (4 * _SORT_BYTES_PER_ROW * table.n_rows)
        n_threads = max(min(engine.n_threads, n_with_room), 1)
    run_in_order(encode, numbered_blocks(), keep, n_threads)
    return merged + waiting


def encode(
    engine: Engine, table: Table, binning: Binning, kept_rows: np.ndarray | None = None
) -> EncodedTable:
    return join_pieces(engine, encode_pieces(engine, table, binning, kept_rows), table.n_levels)
