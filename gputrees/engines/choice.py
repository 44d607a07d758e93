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
from gputrees.engines.small import SmallBatchEngine

# NumPy takes about as long for the first number of walks of a row down a tree as Numba takes to
# load. Up to the second number it takes a few milliseconds, which is never worth that pause.
_WALKS_WITHOUT_KERNELS, _SMALL_WALKS = 2**18, 2**15
_n_walks_so_far, _serves_without_kernels = 0, False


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
    """Decide for a prediction. Small ones never make a process import Numba or compile.

    If the first came before Numba was imported, the later ones keep to NumPy too: other work, such
    as an explanation, may have imported it without loading the kernel that predicts.
    """
    global _n_walks_so_far, _serves_without_kernels
    is_imported = "gputrees.engines.cpu" in sys.modules
    if n_walks <= _SMALL_WALKS:
        _serves_without_kernels |= not is_imported
        return not _serves_without_kernels
    _n_walks_so_far += n_walks
    return is_imported or _n_walks_so_far > _WALKS_WITHOUT_KERNELS


def make_engine(kind: str, gpu: int | None, n_jobs: int | None) -> Engine:
    """Make an engine of the kind "fused" or "array", or on the CPU "small"."""
    if gpu is not None:
        return cuda.cuda_engine(gpu) if kind == "fused" else cuda.cupy_array_engine(gpu)
    if kind == "array":
        return ArrayEngine(n_threads=count_threads(n_jobs))
    if kind == "small":
        return SmallBatchEngine()
    from gputrees.engines.cpu import CpuEngine  # Importing Numba takes a while.

    return CpuEngine(count_threads(n_jobs))
