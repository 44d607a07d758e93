"""Probes of a service, which answers one raw record at a time."""

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, ordinal_codes
from benchmarks.libraries import with_defaults
from benchmarks.meters import seconds

N_NUMBERS, LEVELS, N_REQUESTS = 16, (2, 4, 8, 15, 50, 500), 500


def raw_frame(data: Dataset) -> tuple[Any, np.ndarray]:
    """Make 16 columns of numbers and 6 of text, with 5% of the cells missing, and two classes."""
    import pandas as pd

    random, y = np.random.default_rng(0), data.y_train
    frame = pd.DataFrame(data.X_train[:, :N_NUMBERS].astype(float).round(3)).add_prefix("x")
    for n_levels in LEVELS:
        codes = random.integers(0, n_levels, len(y))
        y = np.where(random.random(len(y)) < 0.05, codes % 2, y)
        frame[f"one of {n_levels}"] = [f"level {code}" for code in codes]
    return frame.mask(random.random(frame.shape) < 0.05), y


def time_requests(predict: Callable[[Any], object], requests: Iterable[Any]) -> Result:
    _, *times = (seconds(partial(predict, request)) for request in requests)
    return {"seconds": median(times), "slowest_seconds": max(times)}


def serve_file(path: Path, requests: list[Any]) -> Result:
    import gputrees

    return time_requests(gputrees.load(path).predict_proba, requests)


def one_record(case: Case, data: Dataset) -> Result:
    """Time each request but the first. LightGBM's own booster gets rows that are encoded already.

    With the variant "loaded", a new process loads the model and answers the requests.
    """
    frame, y = raw_frame(data)
    model = with_defaults(case, is_classification=True).set_params(n_estimators=case.trees)
    if case.library == "lightgbm":
        rows = ordinal_codes(frame)
        model.fit(rows, y, categorical_feature=list(range(N_NUMBERS, frame.shape[1])))
        return time_requests(
            partial(model.booster_.predict, num_threads=1), rows[:N_REQUESTS, None]
        )
    model.fit(frame, y)
    requests = [[record] for record in frame[:N_REQUESTS].to_dict("records")]
    if case.variant != "loaded":
        return time_requests(model.predict_proba, requests)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        model.save(path := Path(folder, "model"))
        return pool.submit(serve_file, path, requests).result()
