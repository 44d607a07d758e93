"""Times a fit on a GPU, and checks it at a size that no test reaches."""

import warnings
from functools import partial

from benchmarks import probes
from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, Table
from benchmarks.libraries import Estimator, build
from benchmarks.meters import LONG_SECONDS, seconds

_SIGNAL_COLUMNS = 10  # The others of a generated set are noise.


def widened(X: Table, n_columns: int) -> Table:
    """Add columns of noise on the device, as drawing and saving gigabytes on the host is slow.

    Each is one of the set's own columns of noise, moved down by its own number of rows.
    """
    import cupy

    X, n_own = cupy.asarray(X), X.shape[1]
    wide = cupy.empty((len(X), n_columns), X.dtype)
    wide[:, :n_own] = X
    for column in range(n_own, n_columns):
        noise = X[:, _SIGNAL_COLUMNS + column % (n_own - _SIGNAL_COLUMNS)]
        wide[:, column] = cupy.roll(noise, column)
    return wide


def checked_fit(case: Case, data: Dataset) -> tuple[Estimator, Result]:
    """Time gputrees, and compare each repeat's model with the first. Only a race can change it."""
    from benchmarks.replays import counting_replays
    from gputrees import same_model

    first, times, n_replayed, n_same = None, [], [], 0
    with warnings.catch_warnings(record=True) as caught:
        # Even a long fit is repeated once.
        while len(times) < case.repeats and (len(times) < 2 or sum(times) < LONG_SECONDS):
            model = build(case, data.is_classification)
            with counting_replays() as launches:
                times.append(seconds(partial(model.fit, data.X_train, data.y_train), case.device))
            n_replayed.append(launches["trees"])
            first = model if first is None else first
            n_same += model is first or same_model(model, first)
    n_rows, n_columns = data.X_train.shape
    figures = {
        "fit_seconds": min(times),
        "rows": n_rows,
        "columns": n_columns,
        "model_bytes": int(first.trees_.nbytes),
        "same_fits": f"{n_same} of {len(times)}",
    }
    if case.model == "boosting":
        figures["replayed_rounds"] = min(n_replayed)
    if caught:
        figures["note"] = str(caught[0].message)
    if n_same < len(times):
        figures["problem"] = "failed: the same fit gave different models, so kernels race"
    return first, figures


def fit(case: Case, data: Dataset) -> Result:
    if case.columns > data.X_train.shape[1]:
        X_train, X_test = (widened(X, case.columns) for X in (data.X_train, data.X_test))
        data = data._replace(X_train=X_train, X_test=X_test)
    return probes.fit(case, data, checked_fit if case.library == "gputrees" else probes.timed_fit)
