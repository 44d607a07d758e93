"""Plans memory before it is allocated, and keeps finished trees where there is room."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil

from gputrees.binning.bins import Binning
from gputrees.core.arrays import to_host
from gputrees.core.table import Table
from gputrees.core.trees import Trees, join
from gputrees.engines.contract import Engine

_SAMPLE_ROWS = 2048
_TREE_BYTES_PER_ROW = 64  # targets, draws and their copy during a partition


def refusal(what: str, needed: int, free: int, device: str, advice: str) -> MemoryError:
    return MemoryError(
        f"{what} needs at least {needed:,} bytes, but {device} has {free:,} bytes free. {advice}"
    )


def _smaller_job(engine: Engine) -> str:
    elsewhere = "free some memory" if engine.name == "cpu" else 'set device="cpu"'
    return f"Use fewer rows or columns, or {elsewhere}."


def _fit_bytes(table: Table, binning: Binning, n_outputs: int) -> int:
    """The least that the encoded table and the smallest batch take."""
    n_columns, n_coded = len(table.n_levels), 0
    if not binning.bins_only:
        n_rows = min(table.n_rows, _SAMPLE_ROWS, 2**22 // n_columns + 1)
        sample = np.sort(to_host(table.row_block(0, n_rows)), axis=0)
        n_coded = int(((sample[1:] > sample[:-1]).sum(axis=0) >= binning.max_bins).sum())
    # While the pieces are joined, the codes exist twice.
    beside_table = max(_TREE_BYTES_PER_ROW * n_outputs, 4 * n_coded)
    return table.n_rows * (2 * n_columns + 4 * n_coded + beside_table)


@contextmanager
def refusing(engine: Engine, table: Table, binning: Binning, n_outputs: int = 1) -> Iterator[None]:
    """Refuse at once a fit that cannot fit, and explain a MemoryError that comes all the same."""
    n_columns, free = len(table.n_levels), engine.free_bytes()
    what = f"A fit on {table.n_rows:,} rows and {n_columns:,} columns"
    most = table.n_rows * (10 * n_columns + _TREE_BYTES_PER_ROW * n_outputs)
    if most > free and (needed := _fit_bytes(table, binning, n_outputs)) > free:
        raise refusal(what, needed, free, engine.name, _smaller_job(engine))
    try:
        yield
    except MemoryError as error:
        needed = max(_fit_bytes(table, binning, n_outputs), free + 1)
        raise refusal(what, needed, free, engine.name, _smaller_job(engine)) from error


def one_tree_refusal(engine: Engine, needed: int) -> MemoryError:
    advice = f"{_smaller_job(engine)} A lower max_samples or max_depth needs less too."
    return refusal("Growing one tree", needed, engine.free_bytes(), engine.name, advice)


class TreeStore:
    """Collects finished trees in order: on a GPU while it has room, and else on the host."""

    def __init__(self, engine: Engine, n_trees: int) -> None:
        self.engine, self.n_trees = engine, n_trees
        self.on_device: list[Trees] = []
        self.on_host: Trees | None = None
        self.n_added = self.n_bytes = 0

    def add(self, trees: Trees) -> None:
        is_first = not self.n_added
        self.n_added += trees.n_trees
        self.n_bytes += trees.nbytes
        expected = self.n_bytes * self.n_trees // self.n_added
        if is_first and expected > 2**28:
            free = psutil.virtual_memory().available
            if expected - self.n_bytes > free:
                advice = "Use fewer trees, or limit them with min_samples_leaf or max_depth."
                raise refusal(
                    f"A model of {self.n_trees:,} trees", expected, free, "the host", advice
                )
        self.on_device.append(trees)
        # Joining them doubles them for a moment, and batches need room too.
        if self.engine.name == "cpu" or self.on_host or 4 * expected > self.engine.free_bytes():
            self.move_to_host()

    def move_to_host(self) -> None:
        while self.on_device:
            self._append(self.on_device.pop(0).moved(to_host))

    def _append(self, trees: Trees) -> None:
        if self.on_host is None:
            self.on_host = trees.moved(np.array)
            return
        # Resized in place, a large array is remapped, so the model never exists twice.
        for name, kept, added in zip(Trees._fields, self.on_host, trees, strict=True):
            if name == "level_starts":
                continue
            if name.endswith("_starts"):
                added = added[1:] + kept[-1]
            n_kept = len(kept)
            kept.resize((n_kept + len(added), *kept.shape[1:]), refcheck=False)
            kept[n_kept:] = added

    def trees(self) -> Trees:
        if self.on_host:
            return self.on_host
        trees = join(self.on_device)
        # Wait for the device: the model may next be read from another stream.
        to_host(trees.tree_starts[-1:])
        return trees
