"""The table and the targets, as the structs through which kernels read a row."""

import numpy as np

from gputrees.core.arrays import Array
from gputrees.engines.contract import EncodedTable, Targets
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import Launcher
from gputrees.engines.cuda.signatures import Struct


def table_struct(launcher: Launcher, table: EncodedTable) -> Struct:
    return launcher.struct(
        "Table",
        bins=table.bins,
        bins_by_row=table.bins_by_row,
        codes=table.codes,
        columns=table.columns,
        values=table.values,
        n_rows=table.bins.shape[1],
        n_features=table.bins.shape[0],
        n_coded=table.codes.shape[1],
        row_bytes=table.bins_by_row.shape[1],
    )


def amount_bytes(targets: Targets) -> int:
    """Return the most that `targets_struct` allocates."""
    return 8 * targets.sums.size * (2 if targets.n_classes else 1)


def targets_struct(
    launcher: Launcher,
    targets: Targets,
    threads: int,
    signs: Array | None = None,
    carries_labels: bool = False,
) -> Struct:
    """Convert the sums to integers, with a row's weight and its class or target in one sector.

    Draws that carry their labels need none of these amounts.
    """
    runtime, (n_sets, n_rows, width) = launcher.runtime, targets.sums.shape
    sums, labels = runtime.asarray(targets.sums), runtime.asarray(targets.labels)
    width = 2 if targets.n_classes else width
    amounts = runtime.empty((0 if carries_labels else n_sets, n_rows, width), np.int64)
    launcher.launch(
        programs.GROWTH,
        "make_amounts",
        0 if carries_labels else launcher.shares(1, sums.size, threads),
        threads,
        *(sums, sums.size, targets.n_classes > 0, labels, n_rows, labels.shape[1], amounts),
    )
    return launcher.struct(
        "Targets",
        amounts=amounts,
        labels=labels,
        set_size=n_rows * width if len(amounts) > 1 else 0,
        width=width,
        n_labels=labels.shape[1],
        n_classes=targets.n_classes,
        carries_labels=carries_labels,
        signs=labels if signs is None else runtime.asarray(signs),
    )
