"""Plans memory before it is allocated, and refuses what cannot fit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.core.arrays import Array, to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.keys import floats_of
from gputrees.core.table import Table
from gputrees.engines.contract import EncodedTable, Engine, Rule, Targets

_SAMPLE_ROWS = 2048
_TREE_BYTES_PER_ROW = 64  # targets, draws and their copy during a partition
_MOST_CELL_BYTES = 12  # of a code and a distinct value
_ROUND_BYTES_PER_DRAW = 24  # a round's derivatives and draws
_GROWN_NODE_BYTES = 320  # a boosting node's record, and its copies until it is in a flat tree
_KEPT_NODE_BYTES = 27
_MOST_ASSEMBLY_BYTES = 2**24
_MOST_BLOCK_BYTES = 2**27  # a block of predictions, and its copy
SMALLER_TREES = "limit the trees with min_samples_leaf or max_depth"


class Refusal(MemoryError):
    """A MemoryError that already says what happened and what to do."""


def refusal(what: str, needed: int, free: int, device: str, advice: str) -> MemoryError:
    return Refusal(
        f"{what} needs at least {needed:,} bytes, but {device} has {free:,} bytes free. {advice}"
    )


def _failure(what: str, needed: int, engine: Engine, error: MemoryError, advice: str) -> Refusal:
    """For an allocation that failed although the plan allowed it."""
    free = f"{engine.name} now has {engine.free_bytes():,} bytes free"
    if engine.name != "cpu":
        free += f", and the host {free_host_bytes():,}"
    cause = str(error).rstrip(".") or "an allocation failed"
    return Refusal(
        f"{what} ran out of memory: {cause}. It was expected to take {needed:,} bytes, and {free}. "
        f"{advice}"
    )


@contextmanager
def explaining(engine: Engine, what: str, needed: int, advice: str) -> Iterator[None]:
    """Turns a bare MemoryError into one that says what to do."""
    try:
        yield
    except Refusal:
        raise
    except MemoryError as error:
        raise _failure(what, needed, engine, error, advice) from error


def _smaller_job(engine: Engine, n_outputs: int = 1) -> str:
    elsewhere = "free some memory" if engine.name == "cpu" else 'set device="cpu"'
    if n_outputs > 2:
        return (
            f"Boosting grows a tree on all the rows for each of the {n_outputs:,} classes. "
            f"Use fewer rows, columns or classes, or a forest, or {elsewhere}."
        )
    return f"Use fewer rows or columns, or {elsewhere}."


def _fit_on(n_rows: int, n_columns: int | None) -> str:
    return f"A fit on {n_rows:,} rows" + (f" and {n_columns:,} columns" if n_columns else "")


def least_bytes(n_rows: int, n_columns: int, n_outputs: int = 1) -> int:
    """The least that any table of this shape takes to fit, with `n_outputs` trees in a round."""
    return n_rows * (2 * n_columns + _TREE_BYTES_PER_ROW * n_outputs)


def refuse_shape(n_rows: int, n_columns: int | None, make_engine: Callable[[], Engine]) -> None:
    """Refuse a table that neither the host nor the engine's device can fit, before it is read.

    `n_columns` is None for a sparse table, as only a scan shows which of them are in use.
    """
    needed = least_bytes(n_rows, n_columns or 0)
    if needed > 2**20 and needed > free_host_bytes():
        engine = make_engine()
        if needed > (free := engine.free_bytes()):
            advice = "Use fewer rows or columns, or a machine with more memory."
            raise refusal(_fit_on(n_rows, n_columns), needed, free, engine.name, advice)


def _codes_and_values(table: Table, binning: Binning, n_rows: int) -> tuple[int, int]:
    """From some rows: how many columns keep codes, and about how many distinct values they list."""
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


def fit_bytes(table: Table, binning: Binning, n_outputs: int = 1, n_kept: int | None = None) -> int:
    """The least that the encoded table and the smallest batch take. It reads a few rows.

    `n_kept` is the number of rows that are trained on, if not all are.
    """
    n_rows, n_columns = n_kept or table.n_rows, len(table.n_levels)
    n_coded, n_values = (0, 0) if binning.bins_only else _codes_and_values(table, binning, n_rows)
    codes = 4 * n_rows * n_coded + 8 * n_values
    # While the pieces are joined, the codes and their values exist twice.
    return max(least_bytes(n_rows, n_columns, n_outputs) + codes, n_rows * n_columns + 2 * codes)


@contextmanager
def refusing(
    engine: Engine, table: Table, binning: Binning, n_outputs: int = 1, n_kept: int | None = None
) -> Iterator[None]:
    """Refuse at once a fit that cannot fit, and explain a MemoryError that comes all the same."""
    n_rows, n_columns, free = n_kept or table.n_rows, len(table.n_levels), engine.free_bytes()
    what, advice = _fit_on(n_rows, n_columns), _smaller_job(engine, n_outputs)
    most = least_bytes(n_rows, n_columns, n_outputs) + 2 * _MOST_CELL_BYTES * n_rows * n_columns
    if most > free and (needed := fit_bytes(table, binning, n_outputs, n_kept)) > free:
        raise refusal(what, needed, free, engine.name, advice)
    with explaining(engine, what, least_bytes(n_rows, n_columns, n_outputs), advice):
        yield


def one_tree_refusal(engine: Engine, needed: int, error: MemoryError) -> MemoryError:
    advice = f"{_smaller_job(engine)} A lower max_samples or max_depth needs less too."
    return _failure("Growing one tree", needed, engine, error, advice)


def refuse_out_of_bag(n_rows: int, n_outputs: int) -> None:
    """Refuse, before any tree is grown, out-of-bag predictions that the host cannot hold."""
    kept = 8 * n_rows * n_outputs
    needed = kept + min(kept // 4, _MOST_BLOCK_BYTES)
    if needed > (free := free_host_bytes()):
        what = f"Keeping {n_rows:,} × {n_outputs:,} out-of-bag predictions"
        raise refusal(what, needed, free, "the host", "Set oob_score=False, or use fewer rows.")


class RoundBudget:
    """The memory for a boosting fit's trees. How large they grow is known only as they do."""

    def __init__(self, engine: Engine, table: EncodedTable, rule: Rule, n_outputs: int) -> None:
        self.engine, self.free = engine, engine.free_bytes()
        n_columns, n_rows = table.bins.shape
        like = Targets(np.empty((n_outputs, 0, 2)), np.empty((0, 0), np.int64), 0)
        self.taken = engine.work_bytes(table, like, rule, n_outputs * n_rows)
        self.taken += _ROUND_BYTES_PER_DRAW * n_outputs * n_rows
        if self.taken > self.free:
            what = f"Beside its table, a round on {n_rows:,} rows and {n_columns:,} columns"
            raise refusal(what, self.taken, self.free, engine.name, _smaller_job(engine, n_outputs))
        # Of grown rounds, before they are turned into flat trees.
        self.assembly_bytes = min((self.free - self.taken) // 32, _MOST_ASSEMBLY_BYTES)
        self.n_rounds = 0

    def watch(self, frontiers: Iterable[Array]) -> list[Array]:
        """A round's frontiers, unless they outgrow what the earlier rounds have left."""
        grown, n_nodes = [], 0
        for nodes in frontiers:
            grown.append(nodes)
            n_nodes += nodes.shape[0]
            if (needed := self.taken + _GROWN_NODE_BYTES * n_nodes) > self.free:
                what = f"With {n_nodes:,} nodes in round {self.n_rounds + 1:,}, boosting"
                advice = f"Use fewer {'rounds' if self.n_rounds else 'rows'}, or {SMALLER_TREES}."
                raise refusal(what, needed, self.free, self.engine.name, advice)
        self.n_rounds += 1
        if self.engine.name == "cpu":  # From a GPU, finished trees can move away.
            self.taken += _KEPT_NODE_BYTES * n_nodes
        return grown
