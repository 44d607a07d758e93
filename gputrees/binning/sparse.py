"""Encodes a sparse table from its stored cells, with the bins and codes of its dense copy.

Columns of about equally many stored cells are packed into a dense block, in which one zero stands
for all the zeros of its column. `numbers.py` then encodes that block like any other.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, csr_array

from gputrees.binning.cuts import Zeros
from gputrees.binning.numbers import Binning, encode_numbers
from gputrees.binning.pieces import Piece, merge
from gputrees.core.arrays import spread
from gputrees.core.keys import MISSING_CODE, MISSING_KEY
from gputrees.core.threads import run_in_order
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    MISSING_BIN,
    EncodedTable,
    Engine,
    StoredCells,
)

# A block takes some hundred bytes for each of its cells, so it holds a small share of the table.
_N_BLOCKS, _LEAST_BLOCK_CELLS, _MOST_BLOCK_CELLS = 16, 2**14, 2**18
_COLUMN_CELLS = 32  # A column's row of cuts takes about as much room as this many cells.


def _blocks(sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Group the columns so that none has over twice as many stored cells as another beside it."""
    classes = np.frexp(sizes)[1]
    block_cells = min(max(int(sizes.sum()) // _N_BLOCKS, _LEAST_BLOCK_CELLS), _MOST_BLOCK_CELLS)
    for bits in np.unique(classes).tolist():
        columns = np.flatnonzero(classes == bits)
        at_once = block_cells // (2**bits + _COLUMN_CELLS) + 1
        yield from np.split(columns, range(at_once, len(columns), at_once))


def _encode_block(
    engine: Engine, matrix: csc_array, binning: Binning, out: StoredCells, features: np.ndarray
) -> Piece:
    """Write these columns' part of `out`, and return a piece of no rows that describes them."""
    n_rows, sizes = matrix.shape[0], out.starts[features + 1] - out.starts[features]
    at = spread(out.starts[features], sizes)[1]
    # A row of the block has the column's stored cells, then any zero, and NaN as padding.
    is_stored = np.arange(max(sizes.max() + 1, 3)) < sizes[:, None]
    cells = np.full(is_stored.shape, np.nan, matrix.dtype)
    cells[is_stored] = matrix.data[at]
    has_missing = (np.isnan(cells) & is_stored).any(axis=1)
    with_zeros = np.flatnonzero(sizes < n_rows)
    zero_cells = with_zeros, sizes[with_zeros]
    cells[zero_cells] = 0
    n_negative, n_left_out = np.count_nonzero(cells < 0, axis=1), np.maximum(n_rows - sizes - 1, 0)
    zeros = Zeros(n_rows, n_negative[:, None], n_left_out[:, None])
    piece = encode_numbers(engine, engine.asarray(cells), features, binning, zeros).on_host()
    piece.columns[:, HAS_MISSING] = has_missing

    codes = np.where(piece.bins == MISSING_BIN, MISSING_CODE, piece.bins.astype(np.int64))
    codes[piece.columns[:, CODE_COLUMN] >= 0] = piece.codes
    out.zero_codes[features[with_zeros]] = codes[zero_cells]
    out.zero_bins[features[with_zeros]] = piece.bins[zero_cells]
    keys = np.full(is_stored.shape, MISSING_KEY)
    keys[is_stored] = codes[is_stored] << 32 | matrix.indices[at]
    keys = np.sort(keys)[is_stored]
    out.rows[at], out.codes[at] = keys & LOW_WORD, keys >> 32
    # Bins ascend with their codes, so they fall into the same order.
    out.bins[at] = np.sort(np.where(is_stored, piece.bins, MISSING_BIN), kind="stable")[is_stored]
    return piece._replace(bins=piece.bins[:, :0].copy(), codes=piece.codes[:, :0].copy())


def encode_sparse(engine: Engine, rows: csr_array, binning: Binning) -> EncodedTable:
    """Encode a matrix of floats that has no duplicates, and leave it as it is."""
    matrix = rows.tocsc()
    matrix.eliminate_zeros()
    (n_rows, n_features), n_stored = matrix.shape, matrix.nnz
    unfilled = np.empty(0)
    stored = StoredCells(
        matrix.indptr.astype(np.int64),
        *(np.empty(n_stored, kind) for kind in (np.int32, np.int32, np.uint8)),
        *(np.zeros(n_features, kind) for kind in (np.int32, np.uint8)),
        *3 * [unfilled],
    )
    alone, pieces = engine.alone(), list[Piece]()
    run_in_order(
        lambda features: _encode_block(alone, matrix, binning, stored, features),
        _blocks(np.diff(stored.starts)),
        pieces.append,
        engine.n_threads if n_stored > _MOST_BLOCK_CELLS else 1,
    )
    whole = merge(pieces)
    columns = whole.columns[np.argsort(whole.features)]
    pieces.clear()

    matrix.data, matrix.indices[:] = np.arange(n_stored, dtype=np.int32), stored.rows
    by_row = matrix.tocsr()
    stored = stored._replace(
        row_starts=by_row.indptr.astype(np.int64),
        row_features=by_row.indices.astype(np.int32, copy=False),
        row_cells=by_row.data,
    )
    no_bins, values = np.empty((0, n_rows), np.uint8), np.append(whole.values, 0)
    dense = no_bins, no_bins.T, np.empty((n_rows, 0), np.int32), columns, values
    bins, bins_by_row, codes, own_columns, values = map(engine.asarray, dense)
    stored = StoredCells(*map(engine.asarray, stored))
    return EncodedTable(bins, bins_by_row, codes, own_columns, values, columns, stored)
