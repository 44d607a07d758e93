"""The table and the targets, as the structs through which kernels read a row."""

from gputrees.engines.contract import EncodedTable, Targets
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
    )


def targets_struct(launcher: Launcher, targets: Targets) -> Struct:
    n_sets, n_rows, width = targets.sums.shape
    return launcher.struct(
        "Targets",
        sums=launcher.runtime.asarray(targets.sums),
        labels=launcher.runtime.asarray(targets.labels),
        set_size=n_rows * width if n_sets > 1 else 0,
        width=width,
        n_labels=targets.labels.shape[1],
        n_classes=targets.n_classes,
    )
