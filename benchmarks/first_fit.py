"""What the first fit on a GPU spends in NVRTC. With CUPY_CACHE_IN_MEMORY=1, every run is a first.

With no card: `PRETEND_GPU_NVRTC=1 CUPY_CACHE_IN_MEMORY=1 ci/pretend-gpu -m benchmarks.first_fit`.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import numpy as np

import gputrees
from benchmarks import datasets, markdown

MODELS = ("RandomForestClassifier", "RandomForestRegressor", "GradientBoostingClassifier")


def compile_seconds(name: str) -> list[float]:
    """The CPU time that each module took."""
    from cupy.cuda import compiler

    seconds, compile_program = [], compiler._compile_using_nvrtc_no_warning

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.thread_time()
        compiled = compile_program(*arguments, **options)
        seconds.append(time.thread_time() - start)
        return compiled

    X, y = datasets.binary(5000, np.random.default_rng(0))
    with mock.patch.object(compiler, "_compile_using_nvrtc_no_warning", timed):
        getattr(gputrees, name)(3, device="cuda").fit(X, y)
    return seconds


if __name__ == "__main__":
    markdown.header(["first fit", "modules", "NVRTC"])
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, seconds in zip(MODELS, pool.map(compile_seconds, MODELS), strict=True):
            markdown.line([name, str(len(seconds)), f"{sum(seconds):.1f} s"])
