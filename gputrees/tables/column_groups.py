"""Reads a training table by groups of its columns, which may lie on the workers of a cluster."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from gputrees.core.arrays import Array, beside, pick
from gputrees.core.keys import float32_codes, keys_of
from gputrees.tables.blocks import InputTable, Move
from gputrees.tables.containers import device_of
from gputrees.tables.schema import Schema

_BLOCK_CELLS = 2**20

Result = TypeVar("Result")
# A task takes a group, and the number of its first column.
Task: TypeAlias = Callable[[InputTable, int], Result]


class RemoteTable(Protocol):
    """A table whose cells are elsewhere."""

    schema: Schema
    n_rows: int

    def over_groups(self, task: Task[Result], join: Callable[[Result, Result], Result]) -> Result:
        """Run the task on each group of the columns, and join the results in any order."""


Source: TypeAlias = InputTable | RemoteTable


def over_groups(
    table: Source, task: Task[Result], join: Callable[[Result, Result], Result]
) -> Result:
    """Run the task where the table is. A table in this process is one group."""
    return task(table, 0) if isinstance(table, InputTable) else table.over_groups(task, join)


def as_integers(cells: Array) -> Array:
    """Return int64 numbers that sort as the cells of one column do, with 0 for 0."""
    if cells.dtype == np.float32:
        return float32_codes(cells).astype(np.int64)
    return keys_of(cells) if cells.dtype == np.float64 else cells.astype(np.int64, copy=False)


def key_blocks(
    table: InputTable, columns: np.ndarray, rows: np.ndarray | None, move: Move | None = None
) -> Iterator[tuple[np.ndarray, Array]]:
    """Yield some of the columns at a time, with the (n_columns, n_rows) integers of these rows."""
    is_gathered = rows is not None and 4 * len(rows) < table.n_rows
    at_once = _BLOCK_CELLS // (len(rows) if rows is not None and is_gathered else table.n_rows) + 1
    for start in range(0, len(columns), at_once):
        chosen = columns[start : start + at_once]
        part = table.select(chosen)
        if rows is not None and is_gathered:
            part = part.of_rows(rows)
        for block in (part.uploaded(move, 0) if move else part).column_blocks(at_once):
            with device_of(block):
                keys = as_integers(block)
                is_whole = rows is None or is_gathered
                yield chosen[: len(keys)], keys if is_whole else pick(keys, beside(keys, rows))
            chosen = chosen[len(keys) :]
