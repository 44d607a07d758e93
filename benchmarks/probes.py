"""The measurements themselves. Each runs in a process of its own and returns its figures."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, Table
from benchmarks.libraries import Estimator, build
from benchmarks.meters import best_of, pickled_bytes, seconds, watch_memory
from benchmarks.spread_probes import local_client

WARM_UP_ROWS = 2_000
BULK_ROWS = 20_000


def predictor(model: Estimator, data: Dataset) -> Callable[[Table], Any]:
    return model.predict_proba if data.is_classification else model.predict


def prepare(case: Case, data: Dataset) -> Dataset:
    """Put the data where and how the library wants it, and warm the library up."""
    if case.device == "cuda" and case.variant != "from NumPy":
        import cupy

        moved = ("X_train", "y_train", "X_test")
        data = data._replace(**{name: cupy.asarray(getattr(data, name)) for name in moved})
    brief = case._replace(trees=2, out_of_bag=False)
    model = build(brief, data.is_classification)
    model.fit(data.X_train[:WARM_UP_ROWS], data.y_train[:WARM_UP_ROWS])
    if case.library == "gputrees" or case.device == "cuda":
        # Some kernels are compiled or loaded only when a table is large.
        if case.model == "tree":
            model.set_params(max_depth=2)
        model.fit(data.X_train, data.y_train)
    predictor(model, data)(data.X_test[:WARM_UP_ROWS])
    return data


def timed_fit(case: Case, data: Dataset) -> tuple[Estimator, Result]:
    """The fitted model, with its best time and the peak memory of its first fit."""
    latest, peaks = [], []

    def attempt() -> float:
        latest[:] = [build(case, data.is_classification)]
        peak = watch_memory()
        elapsed = seconds(lambda: latest[0].fit(data.X_train, data.y_train), case.device)
        peaks.append(peak())
        return elapsed

    figures: Result = {"fit_seconds": best_of(case.repeats, attempt)}
    figures["rows"], figures["columns"] = data.X_train.shape
    if hasattr(data.X_train, "nnz"):
        figures["entries"] = int(data.X_train.nnz)
    figures["throughput"] = figures["rows"] * case.trees / figures["fit_seconds"]
    # The meter sees only the host's memory, which would flatter a fit on the GPU.
    figures["peak_bytes"] = peaks[0] if case.device == "cpu" else None
    if case.library == "gputrees":
        figures["model_bytes"] = int(latest[0].trees_.nbytes)
    return latest[0], figures


def quality(data: Dataset, predictions: Any) -> Result:
    """`score` is accuracy or R², and `loss` is log loss or RMSE."""
    predicted = np.asarray(predictions.get() if hasattr(predictions, "get") else predictions, float)
    if data.is_classification:
        likelihoods = np.maximum(predicted[np.arange(len(predicted)), data.y_test], 1e-15)
        accuracy = np.mean(predicted.argmax(axis=1) == data.y_test)
        return {"score": accuracy, "loss": -np.log(likelihoods).mean()}
    squared_error = np.mean((predicted - data.y_test) ** 2)
    return {"score": 1 - squared_error / data.y_test.var(), "loss": np.sqrt(squared_error)}


def fit(case: Case, data: Dataset, time_fit: Callable[..., Any] = timed_fit) -> Result:
    """Fit, bulk prediction, memory, size and held-out quality."""
    data = prepare(case, data)
    model, figures = time_fit(case, data)
    predict = predictor(model, data)
    figures |= quality(data, predict(data.X_test))
    # A few hundred held-out rows would time the call's overhead, so they are repeated.
    n_test = len(data.y_test)
    rows = np.arange(max(n_test, round(BULK_ROWS * min(case.scale, 1)))) % n_test
    bulk = data.X_test[rows]
    figures["predict_rows"] = len(rows)
    figures["predict_seconds"] = best_of(
        case.repeats, lambda: seconds(lambda: predict(bulk), case.device)
    )
    if case.device == "cpu":
        figures["pickle_bytes"] = pickled_bytes(model)
    return figures


def fit_only(case: Case, data: Dataset) -> Result:
    return timed_fit(case, prepare(case, data))[1]


def one_row(case: Case, data: Dataset) -> Result:
    """The median time to predict a row, over many different rows."""
    model = build(case, data.is_classification).fit(data.X_train, data.y_train)
    predict = predictor(model, data)
    times = [seconds(lambda row=row: predict(row)) for row in data.X_test[:50, np.newaxis]]
    return {"row_seconds": median(times)}


def start_up(case: Case, data: Dataset) -> Result:
    """Import and fit with no warm-up. The figure is the runner's time for the whole process."""
    build(case, data.is_classification).fit(data.X_train, data.y_train)
    return {}


def read_frame(case: Case, data: Dataset) -> Result:
    from gputrees.tables import read_training_table

    def read() -> None:
        for _ in read_training_table(data.X_train).column_blocks(16):
            pass

    read()
    return {"read_seconds": best_of(case.repeats, lambda: seconds(read))}


def cluster_fit(case: Case, data: Dataset) -> Result:
    """A fit on one-thread Dask workers. With `trees=0`, on as many trees as take a minute."""
    from gputrees import dask

    def fit_seconds(trees: int) -> float:
        forest = build(case._replace(trees=trees), data.is_classification)
        return seconds(lambda: dask.fit(forest, data.X_train, data.y_train, client=client))

    with local_client(case.workers) as client:
        fit_seconds(4 * case.workers)
        trees = case.trees
        if not trees:
            # The difference leaves out the fixed cost of sending and encoding the table.
            few, many = fit_seconds(4), fit_seconds(24)
            per_tree = max(many - few, many / 4) / 20
            trees = 2 * max(1, round(30 * min(case.scale, 1) / per_tree))
        return {"trees": trees, "rows": len(data.y_train), "fit_seconds": fit_seconds(trees)}


def wide_fit(case: Case, data: None) -> Result:
    """A few shallow trees on a memory-mapped table, scored on its last rows."""
    n_rows, n_columns, piece = max(1_000, round(2_200_000 * case.scale)), 1_000, 50_000
    random = np.random.default_rng(0)
    with TemporaryDirectory(prefix="gputrees-wide-") as folder:
        X = np.memmap(Path(folder, "table"), np.uint8, "w+", shape=(n_rows, n_columns))
        for start in range(0, n_rows, piece):
            block = X[start : start + piece]
            block[:] = random.integers(0, 250, block.shape, dtype=np.uint8)
        # In either layout the last cells of the last column lie past 2**31, so an offset that
        # overflows shows in the score.
        y = np.asarray((X[:, -1] > 80) & (X[:, 0] > 60), dtype=np.int32)
        model = build(case, is_classification=True).set_params(max_depth=3, max_features=None)
        elapsed = seconds(lambda: model.fit(X, y))
        score = np.mean(model.predict(X)[-piece:] == y[-piece:])
    return {"rows": n_rows, "cells": n_rows * n_columns, "fit_seconds": elapsed, "score": score}
