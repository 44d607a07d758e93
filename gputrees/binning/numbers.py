"""Encodes a block of numeric columns.

A column with few distinct values gets a bin for each. In any other, bins merge values, and codes
keep them apart: a float32's own bits, or else the value's rank.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputrees.binning.cuts import Zeros, choose_cuts, has_long_tail, runs_at, wide_gaps
from gputrees.binning.pieces import Piece, offsets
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
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    IS_INTEGER,
    MISSING_BIN,
    N_BINS,
    N_COLUMN_FIELDS,
    VALUE_START,
    Engine,
)

_LONG_COLUMN = 2**16


class Binning(NamedTuple):
    max_bins: int
    bins_only: bool  # keep the thresholds between bins, and no codes


def describe(
    n_bins: np.ndarray, is_coded: np.ndarray, is_integer: bool, has_missing: np.ndarray
) -> np.ndarray:
    columns = np.full((len(n_bins), N_COLUMN_FIELDS), -1, np.int64)
    columns[:, N_BINS] = n_bins
    columns[:, CODE_COLUMN] = offsets(np.ones_like(n_bins), is_coded)
    columns[:, IS_INTEGER] = is_integer
    columns[:, HAS_MISSING] = has_missing
    return columns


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


def encode_numbers(
    engine: Engine, cells: Array, features: np.ndarray, binning: Binning, zeros: Zeros | None = None
) -> Piece:
    """Encode (n_columns, n_rows) cells. `zeros` are those that a sparse table has beside them."""
    xp = engine.xp
    n_columns, n_rows = cells.shape
    zeros = zeros or Zeros(n_rows, 0, 0)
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
    n_whole = n_present[:, None] + zeros.counts
    if binning.bins_only and n_distinct.max() > max_bins:
        # Shallow boosted trees spend their few splits badly on the tails of a compact column.
        cut_tails = has_long_tail(ordered, n_whole, zeros, is_integer)
        gaps = wide_gaps(ordered, n_whole, zeros, is_integer)
    cuts, in_use = choose_cuts(run_ends, bounds, n_whole, zeros, n_rows, max_bins, cut_tails, gaps)
    highest = distinct(cuts[in_use])
    padded = np.full((n_columns, MISSING_BIN), missing - 1, highest.dtype)
    padded[:, : cuts.shape[1]][in_use] = highest
    bins = engine.assign_bins(keys, beside(keys, padded))

    n_bins = np.count_nonzero(in_use, axis=1) + 1
    is_coded = (n_distinct > n_bins) & (not binning.bins_only)
    columns = describe(n_bins, is_coded, is_integer, n_present < n_rows)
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
