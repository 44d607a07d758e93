"""Picks the device and the engine. CUDA is touched only when a fit or a prediction may use it."""

import os
import shutil
import sys
import warnings
from functools import cache

import joblib

from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import Engine

_INSTALL = (
    'Install CuPy for your driver: pip install ".[cuda13]" in a clone of gputrees, or ".[cuda12]" '
    "if nvidia-smi shows CUDA 12."
)
# A forked child cannot use its parent's CUDA context and may have other cores, so the cached
# answers below are keyed by process.


@cache
def _usable_cores(_process: int) -> int:
    return joblib.cpu_count()


def count_threads(n_jobs: int | None) -> int:
    """None and -1 mean all usable cores, -2 all but one, and so on."""
    n_jobs = -1 if n_jobs is None else int(n_jobs)
    return n_jobs if n_jobs > 0 else max(_usable_cores(os.getpid()) + 1 + n_jobs, 1)


@cache
def _gpu_problem(_process: int, index: int | None) -> str | None:
    """Why that GPU, or else the current one, cannot be used. None if it can."""
    try:
        import cupy
    except ImportError as error:
        return f"CuPy does not import ({error}). {_INSTALL}"
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
        if index is not None and index >= n_devices:
            return f"this machine has only {n_devices} GPUs, numbered from 0."
        with cupy.cuda.Device(index):
            int(cupy.arange(2).sum())  # CuPy compiles this, so it also proves the toolkit.
    except Exception as error:  # The driver, the loader and the compiler each have their own.
        return f"CuPy cannot use it ({error}). It needs an NVIDIA driver. {_INSTALL}"
    return None


@cache
def _has_nvidia_card() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (os.path.exists("/dev/nvidiactl") or bool(shutil.which("nvidia-smi")))


@cache
def _warn_once(problem: str) -> None:
    message = (
        f'Using the CPU, though this machine has an NVIDIA card: {problem} device="cpu" is silent.'
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def choose_gpu(device: str, data_gpu: int | None, is_required: bool) -> int | None:
    """The GPU to use, or None for the CPU. A named GPU that is unusable is an error if required."""
    if device == "cpu":
        return None
    index = int(device[5:]) if device.startswith("cuda:") else data_gpu
    if device == "auto" and data_gpu is None and not _has_nvidia_card():
        return None
    problem = _gpu_problem(os.getpid(), index)
    if problem is None:
        return sys.modules["cupy"].cuda.Device(index).id
    if is_required and device != "auto":
        raise RuntimeError(f'device="{device}" needs a GPU, but {problem} Or set device="cpu".')
    if is_required:
        _warn_once(problem)
    return None


def make_engine(kind: str, gpu: int | None, n_jobs: int | None) -> Engine:
    """`kind` is "fused" or "array"."""
    if gpu is not None:
        from gputrees.engines import cuda

        return cuda.cuda_engine(gpu) if kind == "fused" else cuda.cupy_array_engine(gpu)
    if kind == "array":
        return ArrayEngine(n_threads=count_threads(n_jobs))
    from gputrees.engines.cpu import CpuEngine  # Importing Numba takes a while.

    return CpuEngine(count_threads(n_jobs))
