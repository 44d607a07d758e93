"""Estimates of the memory that a fit takes, for `core.memory` to refuse it by."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.binning.pieces import row_padding
from gputrees.core.arrays import Array, to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.keys import floats_of
from gputrees.core.memory import SMALL_BYTES, explaining, require
from gputrees.core.table import Table
from gputrees.engines.contract import EncodedTable, Engine, Rule, Targets
from gputrees.engines.cuda.runtime import has_in_reserve

_SAMPLE_ROWS = 2048
_TREE_BYTES_PER_ROW = 64  # targets, draws and their copy during a partition
_MOST_CELL_BYTES = 12  # of a code and a distinct value
_STORED_CELL_BYTES = 17  # of an encoded sparse table
_ROUND_BYTES_PER_DRAW = 24  # a round's derivatives and draws
_GROWN_NODE_BYTES = 320  # a boosting node's record, and its copies until it is in a flat tree
_KEPT_NODE_BYTES = 27
_MOST_ASSEMBLY_BYTES = 2**24
SMALLER_TREES = "limit the trees with min_samples_leaf or max_depth"


def smaller_job(engine: Engine, n_outputs: int = 1) -> str:
    elsewhere = "free some memory" if engine.name == "cpu" else 'set device="cpu"'
    if n_outputs > 2:
        return (
            f"Boosting grows a tree on all the rows for each of the {n_outputs:,} classes. "
            f"Use fewer rows, columns or classes, or a forest, or {elsewhere}."
        )
    return f"Use fewer rows or columns, or {elsewhere}."


def free_for(engine: Engine, needed: int) -> int:
    """Return the engine's free memory, or else `needed` if its allocator has that in reserve."""
    free = engine.free_bytes()
    return needed if needed > free and has_in_reserve(engine.name, needed) else free


def _fit_on(n_rows: int, n_columns: int | None) -> str:
    return f"A fit on {n_rows:,} rows" + (f" and {n_columns:,} columns" if n_columns else "")


def least_bytes(n_rows: int, n_columns: int, n_outputs: int = 1) -> int:
    """The least that any table of this shape takes to fit, with `n_outputs` trees in a round."""
    return n_rows * (2 * n_columns + _TREE_BYTES_PER_ROW * n_outputs)


def refuse_shape(
    make_engine: Callable[[], Engine],
    n_rows: int,
    n_columns: int | None,
    n_outputs: int = 1,
    more_bytes: int = 0,
) -> None:
    """Refuse a fit that neither the host nor the engine's device has room for, by its shape alone.

    `n_columns` is None where they are not known, as in a sparse table that has not been scanned.
    """
    needed = least_bytes(n_rows, n_columns or 0, n_outputs) + more_bytes
    if needed > SMALL_BYTES and needed > free_host_bytes():
        engine, what = make_engine(), _fit_on(n_rows, n_columns)
        require(what, needed, smaller_job(engine, n_outputs), free_for(engine, needed), engine.name)


def _codes_and_values(table: Table, binning: Binning, n_rows: int) -> tuple[int, int]:
    """Judge from the first rows how many columns keep codes, and how many values they list."""
    n_read = min(table.n_rows, _SAMPLE_ROWS, 2**19 // len(table.n_levels) + 1)
    cells = np.sort(to_host(table.row_block(0, n_read)), axis=0)
    floats = floats_of(cells) if cells.dtype == np.int64 else cells
    with np.errstate(over="ignore", invalid="ignore"):
        is_wide = table.is_integer | (np.abs(floats.astype(np.float32) - floats) > 0).any(axis=0)
    is_edge = np.pad(cells[1:] > cells[:-1], ((1, 1), (0, 0)), constant_values=True)
    n_seen, n_once = is_edge[1:].sum(axis=0), (is_edge[:-1] & is_edge[1:]).sum(axis=0)
    n_twice = (is_edge[:-2] & ~is_edge[1:-1] & is_edge[2:]).sum(axis=0)
    # The values seen once and twice tell how many are unseen (Chao's estimate), however common
    # zeros or missing cells are. At most, new ones keep coming at the same rate.
    most = np.minimum(n_seen + n_once * max(n_rows - n_read, 0) // n_read, n_rows)
    least = np.minimum(n_seen + n_once * (n_once - 1) // (2 * n_twice + 2), most)
    is_coded = least > binning.max_bins
    return int(is_coded.sum()), int(np.where(n_twice, least, most)[is_coded & is_wide].sum())


def fit_bytes(
    engine: Engine, table: Table, binning: Binning, n_outputs: int = 1, n_kept: int | None = None
) -> int:
    """The least that the encoded table and the smallest batch take. It reads a few rows.

    `n_kept` is the number of rows that are trained on, if not all are.
    """
    n_rows, n_columns = n_kept or table.n_rows, len(table.n_levels)
    n_coded, n_values = (0, 0) if binning.bins_only else _codes_and_values(table, binning, n_rows)
    codes = 4 * n_rows * n_coded + 8 * n_values
    joined = least_bytes(n_rows, n_columns, n_outputs) + n_rows * row_padding(engine, n_columns)
    # While the pieces are joined, the codes and their values exist twice.
    return max(joined + codes, n_rows * n_columns + 2 * codes)


@contextmanager
def refusing(
    engine: Engine, table: Table, binning: Binning, n_outputs: int = 1, n_kept: int | None = None
) -> Iterator[None]:
    """Refuse at once a fit that cannot fit, and explain a MemoryError that comes all the same."""
    n_rows, n_columns = n_kept or table.n_rows, len(table.n_levels)
    what, advice = _fit_on(n_rows, n_columns), smaller_job(engine, n_outputs)
    least = least_bytes(n_rows, n_columns, n_outputs)
    if (stored := table.sparse) is not None:
        n_cells = stored.nnz * n_rows // table.n_rows
        least = least_bytes(n_rows, 0, n_outputs) + _STORED_CELL_BYTES * n_cells
        require(what, least, advice, free_for(engine, least), engine.name)
    elif least + 2 * _MOST_CELL_BYTES * n_rows * n_columns > engine.free_bytes():
        needed = fit_bytes(engine, table, binning, n_outputs, n_kept)
        require(what, needed, advice, free_for(engine, needed), engine.name)
    with explaining(engine, what, least, advice):
        yield


class RoundBudget:
    """The memory for a boosting fit's trees. How large they grow is known only as they do."""

    def __init__(self, engine: Engine, table: EncodedTable, rule: Rule, n_outputs: int) -> None:
        n_columns, n_rows = len(table.host_columns), table.bins.shape[1]
        like = Targets(np.empty((n_outputs, 0, 2)), np.empty((0, 0), np.int64), 0)
        self.taken = engine.work_bytes(table, like, rule, n_outputs * n_rows)
        self.taken += _ROUND_BYTES_PER_DRAW * n_outputs * n_rows
        self.engine, self.free = engine, free_for(engine, self.taken)
        what = f"Beside its table, a round on {n_rows:,} rows and {n_columns:,} columns"
        require(what, self.taken, smaller_job(engine, n_outputs), self.free, engine.name)
        # Grown rounds may take this much before they are turned into flat trees.
        self.assembly_bytes = min((self.free - self.taken) // 32, _MOST_ASSEMBLY_BYTES)
        self.n_rounds = 0

    def watch(self, frontiers: Iterable[Array]) -> list[Array]:
        """A round's frontiers, unless they outgrow what the earlier rounds have left."""
        grown, n_nodes = [], 0
        for nodes in frontiers:
            grown.append(nodes)
            n_nodes += nodes.shape[0]
            needed = self.taken + _GROWN_NODE_BYTES * n_nodes
            if needed > self.free and has_in_reserve(self.engine.name, needed - self.taken):
                self.free = needed
            if needed > self.free:
                what = f"With {n_nodes:,} nodes in round {self.n_rounds + 1:,}, boosting"
                advice = f"Use fewer {'rounds' if self.n_rounds else 'rows'}, or {SMALLER_TREES}."
                require(what, needed, advice, self.free, self.engine.name)
        self.n_rounds += 1
        if self.engine.name == "cpu":  # From a GPU, finished trees can move away.
            self.taken += _KEPT_NODE_BYTES * n_nodes
        return grown
