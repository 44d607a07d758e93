"""Fills CuPy's disk cache on every core, so that the GPU tests spend their time on testing.

Run it as `python -m tests.engines.cuda.warm`.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import cupy
import joblib
import numpy as np

from gputrees.engines.cuda import cuda_engine, cupy_array_engine
from tests.engines.cuda import test_devices, test_fits
from tests.engines.problems import BOOSTING, SEARCHES, TARGETS, grown, prepare

_MOST_PROCESSES = 16  # Each has a context of several hundred megabytes on the card.


def grow(problem):
    grown(cuda_engine(0), prepare(problem._replace(max_depth=min(problem.max_depth, 8))))


def fit_on_engine(make_engine, model):
    test_fits.results(make_engine(0), model, move=cupy.asarray)


def fit_as_a_user(model, dtype):
    model, X = test_devices.fitted(model, cupy.asarray, dtype)
    test_devices.outputs(model, cupy.asarray(X))


def jobs():
    """No list names CuPy's kernels or the searches' variants, so small fits stand for them."""
    yield grow, BOOSTING
    for search in SEARCHES.values():
        for problem in TARGETS.values():
            yield grow, problem._replace(search=search)
    for model in test_fits.MODELS:
        for make_engine in (cuda_engine, cupy_array_engine):
            yield fit_on_engine, make_engine, model
    for model in test_devices.MODELS:
        for dtype in (np.float32, np.float64):
            yield fit_as_a_user, model, dtype


if __name__ == "__main__":
    n_processes = min(joblib.cpu_count(), _MOST_PROCESSES)
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(*job) for job in jobs()]:
            future.result()
