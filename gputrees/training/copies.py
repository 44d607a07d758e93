"""Finds the rows that are copies of one another, as oversampling or a join makes them.

A copy hands its target to the original through any statistic, and across any split of the rows.
But in a table of few values, independent rows are often equal too, and to keep those together
would itself leak their targets. So equal rows are copies only if chance does not explain them.
"""

from operator import add

import numpy as np
from array_api_compat import is_cupy_namespace

from gputrees.core import hashing
from gputrees.engines.contract import Engine
from gputrees.tables.column_groups import Source, over_groups
from gputrees.tables.row_hashes import hash_rows

# Equal rows are a common kind of row, and not copies, if they are over this many and this share.
_MANY_ROWS, _COMMON_SHARE = 10, 0.02
_MOST_CHANCE_ROWS = 0.1  # the share of the rows that chance may have made equal to another
_MOST_REMADE = 0.01  # the share of shuffled rows that may equal a repeated row
_SHUFFLED_ROWS = 1024
_WORK_BYTES_PER_ROW = 128


def _hashes(
    table: Source, engine: Engine | None, rows: np.ndarray | None, **how: bool
) -> np.ndarray:
    move, needed = None, _WORK_BYTES_PER_ROW * max(table.n_rows, 2**20)
    if engine is not None and is_cupy_namespace(engine.xp) and needed <= engine.free_bytes():
        move = engine.asarray
    return over_groups(table, lambda group, first: hash_rows(group, first, rows, move, **how), add)


def _suspects(hashes: np.ndarray) -> np.ndarray:
    """Find the hashes that occur more than once, and a few others that share their low bits."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(0, np.int64)
    is_marked = np.zeros(min(2 ** (64 * len(repeated)).bit_length(), 2**24), bool)
    low_bits = np.uint64(len(is_marked) - 1)
    is_marked[(repeated & low_bits).view(np.int64)] = True
    return np.flatnonzero(is_marked[(hashes & low_bits).view(np.int64)])


def find_copies(
    table: Source,
    rows: np.ndarray | None,
    y: np.ndarray,
    engine: Engine | None = None,
) -> np.ndarray | None:
    """Number these rows, or all, so that copies share a number. Return None if there are none.

    `y` holds the targets of those rows, in any number of columns. The numbers count from 0 in order
    of first appearance. A GPU's `engine` hashes the cells, and changes no result.
    """
    n_rows, y = len(y), y.reshape(len(y), -1)
    suspects = _suspects(_hashes(table, engine, rows, is_rough=True))
    if not len(suspects):
        return None
    in_table = suspects if rows is None else rows[suspects]
    hashes, sets, sizes = np.unique(
        _hashes(table, engine, in_table), return_inverse=True, return_counts=True
    )
    most = max(_MANY_ROWS, _COMMON_SHARE * n_rows)
    is_repeated = (sizes > 1) & (sizes <= most)
    if not is_repeated.any():
        return None
    firsts = np.full(len(sizes), n_rows)
    np.minimum.at(firsts, sets, suspects)

    # Equal rows with different targets are equal by chance, and show how many more are.
    is_mixed = np.bincount(sets, (y[suspects] != y[firsts[sets]]).any(axis=1)) > 0
    if n_mixed := np.minimum(sizes[is_mixed], most).sum():
        others = hashing.below(hashing.row_lots(0, np.arange(n_rows)), n_rows)
        if n_mixed > _MOST_CHANCE_ROWS * np.count_nonzero((y != y[others]).any(axis=1)):
            return None
    is_repeated &= ~is_mixed
    if not is_repeated.any():
        return None

    # Where the cells decide the target, no such rows occur. But if the columns allow few
    # combinations, a shuffle of their cells makes many of the same rows again.
    originals = firsts[is_repeated]
    sample = originals[np.argsort(hashing.row_lots(0, originals))[:_SHUFFLED_ROWS]]
    shuffled = _hashes(table, engine, sample if rows is None else rows[sample], is_shuffled=True)
    if np.isin(shuffled, hashes[is_repeated]).mean() > _MOST_REMADE:
        return None

    original = np.arange(n_rows)
    original[suspects] = np.where(is_repeated[sets], firsts[sets], suspects)
    return _in_order(original)


def first_rows(numbers: np.ndarray) -> np.ndarray:
    """Find where each number first appears, if they count from 0 in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def renumbered(numbers: np.ndarray) -> np.ndarray:
    """Make some numbers count from 0 in order of first appearance. Equal ones stay equal."""
    firsts = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(firsts, numbers, np.arange(len(numbers)))
    return _in_order(firsts[numbers])


def _in_order(firsts: np.ndarray) -> np.ndarray:
    """Number the sets of rows from 0, given for each row the first row of its set."""
    return (np.cumsum(firsts == np.arange(len(firsts))) - 1)[firsts]
