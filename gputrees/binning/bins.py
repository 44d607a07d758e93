"""Turns a table into integers for the engines: a bin for each cell, and a code where needed."""

from collections.abc import Iterator

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.binning.numbers import Binning, describe, encode_numbers
from gputrees.binning.pieces import Piece, join_pieces, merge
from gputrees.binning.sparse import encode_sparse
from gputrees.core.arrays import (
    Array,
    beside,
    full,
    lookup,
    namespace,
    to_host,
)
from gputrees.core.keys import (
    MISSING_CODE,
)
from gputrees.core.table import Table
from gputrees.core.threads import run_in_order
from gputrees.engines.contract import (
    MISSING_BIN,
    EncodedTable,
    Engine,
)

_LEAST_BLOCK_CELLS = 2**17  # Under this, the fixed cost of a block outweighs its sort.
_MERGED_BYTES = 2**25
_UPLOAD_SHARE = 6  # raw cells take at most one part in this many of a GPU's free memory
_SORT_BYTES_PER_ROW = 64  # while one column is encoded


def _encode_categories(cells: Array, features: np.ndarray, n_levels: np.ndarray) -> Piece:
    xp = namespace(cells)
    is_missing = xp.isnan(cells)
    levels = xp.where(is_missing, MISSING_CODE, xp.astype(xp.where(is_missing, 0, cells), xp.int32))
    is_coded = n_levels > MISSING_BIN
    n_bins = np.minimum(n_levels, MISSING_BIN)
    return Piece(
        features,
        describe(n_bins, is_coded, True, to_host(xp.any(is_missing, axis=1))),
        xp.astype(xp.minimum(levels, MISSING_BIN), xp.uint8),
        lookup(levels, beside(cells, np.flatnonzero(is_coded))),
        full(cells, 0, 0, xp.int64),
    )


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
            pieces.append(encode_numbers(alone, cells, start + numbers, binning))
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
    if (rows := table.sparse) is not None:
        return encode_sparse(engine, rows if kept_rows is None else rows[kept_rows], binning)
    return join_pieces(engine, encode_pieces(engine, table, binning, kept_rows), table.n_levels)
