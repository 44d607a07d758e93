"""Picks the device, the engine and the number of threads."""

import os
import sys
import warnings
from functools import cache

import joblib

from gputrees.core.callers import users_stack_level
from gputrees.engines import cuda, gpus
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import Engine

# The array engine takes about as long for this many walks of a row down a tree as Numba takes to
# load. Each call counts as a 32nd of them at least.
_WALKS_WITHOUT_KERNELS, _LEAST_WALKS = 2**18, 2**13
_n_walks_so_far = 0


@cache
def _usable_cores(_affinity: frozenset[int]) -> int:
    """Ask joblib, once for each affinity. It reads a container's quota, which is slow."""
    return joblib.cpu_count()


def count_threads(n_jobs: int | None) -> int:
    """Turn `n_jobs` into a count: -1 is all usable cores, and -2 is all but one.

    None is all of them too, but at most OMP_NUM_THREADS.
    """
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    affinity = os.sched_getaffinity(0) if sys.platform == "linux" else ()
    n_cores = _usable_cores(frozenset(affinity))
    if n_jobs is not None:
        return max(n_cores + 1 + int(n_jobs), 1)
    # joblib and Dask set this in their workers. "4,2" is for nested loops, the outermost first.
    most = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(n_cores, int(most) or n_cores) if most.isdecimal() else n_cores


@cache
def _warn_once(problem: str) -> None:
    message = (
        f'Using the CPU, though this machine has an NVIDIA card: {problem} device="cpu" is silent.'
    )
    warnings.warn(message, RuntimeWarning, stacklevel=users_stack_level())


def choose_gpu(device: str, data_gpu: int | None, is_required: bool) -> int | None:
    """The GPU to use, or None for the CPU. A named GPU that is unusable is an error if required."""
    if device == "cpu" or (device == "auto" and data_gpu is None and not gpus.has_nvidia_card()):
        return None
    try:
        return gpus.usable_gpu(int(device[5:]) if device.startswith("cuda:") else data_gpu)
    except gpus.UnusableGpu as problem:
        if is_required and device != "auto":
            message = f'device="{device}" needs a GPU, but {problem} Or set device="cpu".'
            raise RuntimeError(message) from problem.__cause__
        if is_required:
            _warn_once(str(problem))
        return None


def are_cpu_kernels_worth_loading(n_walks: int) -> bool:
    """Count a prediction's walks, and say whether the process should now use the CPU kernels.

    So a process that only ever predicts a few rows never imports Numba or compiles.
    """
    global _n_walks_so_far
    _n_walks_so_far += max(n_walks, _LEAST_WALKS)
    return "gputrees.engines.cpu" in sys.modules or _n_walks_so_far > _WALKS_WITHOUT_KERNELS


def make_engine(kind: str, gpu: int | None, n_jobs: int | None) -> Engine:
    """Make the engine of this `kind`, "fused" or "array", for a GPU's number or for the CPU."""
    if gpu is not None:
        return cuda.cuda_engine(gpu) if kind == "fused" else cuda.cupy_array_engine(gpu)
    if kind == "array":
        return ArrayEngine(n_threads=count_threads(n_jobs))
    from gputrees.engines.cpu import CpuEngine  # Importing Numba takes a while.

    return CpuEngine(count_threads(n_jobs))
