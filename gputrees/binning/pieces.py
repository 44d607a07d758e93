"""Encoded groups of columns, and how they are joined into one table."""

from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import (
    Array,
    namespace,
    put,
    starts_of,
    to_host,
)
from gputrees.core.keys import MISSING_CODE
from gputrees.core.threads import run_in_order
from gputrees.engines.contract import (
    CODE_COLUMN,
    LEVEL_START,
    N_COLUMN_FIELDS,
    VALUE_START,
    EncodedTable,
    Engine,
)


class Piece(NamedTuple):
    """Some columns, encoded. CODE_COLUMN and VALUE_START count from the start of the piece."""

    features: np.ndarray
    columns: np.ndarray  # (n_features, N_COLUMN_FIELDS)
    bins: Array  # (n_features, n_rows)
    codes: Array  # (n_coded, n_rows)
    values: Array

    def on_host(self) -> "Piece":
        return Piece(self.features, self.columns, *map(to_host, self[2:]))

    def of_rows(self, rows: np.ndarray) -> "Piece":
        """Take some rows of a piece on the host, with their bins and only the values they need."""
        columns, codes = self.columns.copy(), self.codes.take(rows, axis=1)
        piece = self._replace(columns=columns, bins=self.bins.take(rows, axis=1), codes=codes)
        listed = np.flatnonzero(columns[:, VALUE_START] >= 0)
        if not (columns[listed, CODE_COLUMN] >= 0).any():
            return piece
        values = np.split(self.values, columns[listed[1:], VALUE_START])
        for at, coded in enumerate(columns[listed, CODE_COLUMN]):
            if coded >= 0:  # Its codes are ranks, which can close up.
                is_present = codes[coded] != MISSING_CODE
                used, ranks = np.unique(codes[coded, is_present], return_inverse=True)
                values[at], codes[coded, is_present] = values[at][used], ranks
        columns[listed, VALUE_START] = starts_of(np.array([len(each) for each in values]))[:-1]
        return piece._replace(values=np.concatenate(values))


def offsets(sizes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return where each chosen item starts if only those take room, and -1 for the others."""
    sizes = sizes * chosen
    return np.where(chosen, np.cumsum(sizes) - sizes, -1)


def _shifted_columns(pieces: list[Piece]) -> np.ndarray:
    """Return the `columns` of these pieces, as if their codes and values were joined."""
    shifted, n_coded, n_values = [], 0, 0
    for piece in pieces:
        shifted.append(columns := piece.columns.copy())
        for field, shift in ((CODE_COLUMN, n_coded), (VALUE_START, n_values)):
            columns[columns[:, field] >= 0, field] += shift
        n_coded, n_values = n_coded + piece.codes.shape[0], n_values + piece.values.shape[0]
    return np.concatenate(shifted)


def merge(pieces: list[Piece]) -> Piece:
    features, _, *arrays = zip(*pieces, strict=True)
    joined = map(namespace(pieces[0].bins).concat, arrays)
    return Piece(np.concatenate(features), _shifted_columns(pieces), *joined)


def join_pieces(engine: Engine, pieces: list[Piece], n_levels: np.ndarray) -> EncodedTable:
    """Join pieces from any device into one table. The list is emptied on the way, to free them."""
    xp, n_rows = engine.xp, pieces[0].bins.shape[1]
    columns = np.empty((len(n_levels), N_COLUMN_FIELDS), np.int64)
    columns[np.concatenate([piece.features for piece in pieces])] = _shifted_columns(pieces)
    columns[:, LEVEL_START] = level_starts(n_levels)
    spare = engine.asarray(np.zeros(1, np.int64))
    values = xp.concat([*(engine.asarray(piece.values) for piece in pieces), spare])
    bins = xp.empty((len(n_levels), n_rows), dtype=xp.uint8, device=spare.device)
    coded = [engine.asarray(piece.codes) for piece in pieces]
    while pieces:
        put(bins, engine.asarray(pieces[-1].features), engine.asarray(pieces.pop().bins))
    codes = _by_row(engine, coded)
    del coded
    bins_by_row = _by_row(engine, [bins], row_padding(engine, len(n_levels)))
    return EncodedTable(bins, bins_by_row, codes, engine.asarray(columns), values, columns)


def row_padding(engine: Engine, n_features: int) -> int:
    """Return the bytes to add to each row of bins, so that it spans as few sectors as it can.

    With sectors of 32 bytes, a row of 5 bins takes 8 bytes, one of 28 takes 32, and one of 54, 64.
    """
    return -n_features % min(engine.sector_bytes, 1 << (n_features - 1).bit_length())


def _by_row(engine: Engine, blocks: list[Array], padding: int = 0) -> Array:
    """Transpose (columns, n_rows) blocks and set them side by side, before `padding` zeros.

    They are copied in strips of rows that fit in the cache.
    """
    xp, n_rows = engine.xp, blocks[0].shape[1]
    n_columns = sum(block.shape[0] for block in blocks)
    allocate = xp.zeros if padding else xp.empty
    by_row = allocate((n_rows, n_columns + padding), dtype=blocks[0].dtype, device=blocks[0].device)
    blocks = [block for block in blocks if block.shape[0]]
    strip_rows = max(2 * engine.batch_draws() // max(n_columns, 1), 1024)

    def copy(start: int) -> None:
        stop = min(start + strip_rows, n_rows)
        by_row[start:stop, :n_columns] = xp.concat([block[:, start:stop] for block in blocks]).T

    starts = range(0, n_rows, strip_rows) if blocks else range(0)
    run_in_order(copy, starts, lambda _: None, engine.n_threads if len(starts) > 64 else 1)
    return by_row


def level_starts(n_levels: np.ndarray) -> np.ndarray:
    """Return where each column's levels start among those of all columns, or -1 if it has none."""
    return offsets(n_levels, n_levels > 0)
