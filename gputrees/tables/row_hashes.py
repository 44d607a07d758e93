"""Hashes the rows of a table, so that equal rows can be found.

A row's hash is the sum of its cells' hashes, so those of a table's groups of columns add up. A cell
of zero adds nothing, so a sparse table is hashed from its stored entries. Hashes can be compared
only within one table: they depend on the types of its columns.
"""

import numpy as np

from gputrees.core.arrays import Array, arange, beside, flat, lookup, namespace, to_host
from gputrees.core.hashing import derive
from gputrees.tables.blocks import InputTable, Move
from gputrees.tables.column_groups import as_integers, key_blocks

_SAMPLED_ROWS, _TELLING_COLUMNS = 256, 2
_HASH_OF_ZERO = int(derive(np.zeros(1, np.int64), 0)[0])


def _cell_hashes(keys: Array, columns: Array) -> Array:
    factors = (derive(columns, 1) | 1).view(np.uint64)
    return (derive(keys, 0) - _HASH_OF_ZERO).view(np.uint64) * factors


def _most_varied(table: InputTable, columns: np.ndarray) -> np.ndarray:
    """Choose the few of these columns that have the most values in a sample of the rows."""
    rows = np.arange(0, table.n_rows, table.n_rows // _SAMPLED_ROWS + 1)
    n_values = [
        np.count_nonzero(np.diff(np.sort(to_host(keys), axis=1)), axis=1)
        for _, keys in key_blocks(table, columns, rows)
    ]
    order = np.argsort(-np.concatenate([np.zeros(0, int), *n_values]), kind="stable")
    return np.sort(columns[order[:_TELLING_COLUMNS]])


def hash_rows(
    table: InputTable,
    first_column: int,
    rows: np.ndarray | None,
    move: Move | None = None,
    is_rough: bool = False,
    is_shuffled: bool = False,
) -> np.ndarray:
    """Return a uint64 hash of each of these rows, or of all. Identifiers are left out.

    `first_column` is the table's place in a wider one, and `move` sends its cells to a GPU. A rough
    hash may read only a few columns, so many unequal rows can share one. In a shuffle, column c is
    first rotated by c of the rows, which makes new rows from the same cells.
    """
    hashes = np.zeros(table.n_rows if rows is None else len(rows), np.uint64)
    identifiers = np.flatnonzero(table.n_levels == table.n_rows)
    if (entries := table.entries) is not None:
        stored = (entries if rows is None else entries[rows]).tocoo()
        is_read = ~np.isin(stored.col, identifiers)
        columns, values = stored.col[is_read].astype(np.int64) + first_column, stored.data[is_read]
        keys = as_integers(values.astype(np.float64) if values.dtype.kind == "f" else values)
        at = (stored.row[is_read] - columns * is_shuffled) % len(hashes)
        np.add.at(hashes, at, _cell_hashes(keys, columns))
        return hashes
    columns = np.delete(np.arange(table.n_columns), identifiers)
    if is_rough:
        columns = _most_varied(table, columns)
    for chosen, keys in key_blocks(table, columns, rows, move):
        numbers, n_rows = beside(keys, chosen + first_column)[:, None], len(hashes)
        if is_shuffled:
            at = (arange(keys, n_rows) + numbers) % n_rows
            keys = lookup(flat(keys), at + n_rows * arange(keys, len(keys))[:, None])
        hashes += to_host(namespace(keys).sum(_cell_hashes(keys, numbers), axis=0))
    return hashes
