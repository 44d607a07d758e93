"""Finds whether a GPU can be used, and if not, why. Only a job that may use CUDA touches it."""

import os
import shutil
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

from gputrees.core.extras import how_to_install
from gputrees.core.threads import Background
from gputrees.engines.cuda.runtime import is_out_of_memory

LEAST_CAPABILITY = 7, 0  # The kernels need `__match_any_sync`, and lanes that can wait apart.
_INSTALL = (
    f"Install CuPy for your driver: {how_to_install('cuda13')}. Write cuda12 if nvidia-smi shows "
    "CUDA 12."
)
_FORKED = (
    "this process was forked from one that had used CUDA, which cannot be used again in it. "
    'Start workers by the "spawn" or "forkserver" method.'
)
_process_with_cuda: int | None = None


class UnusableGpu(Exception):
    """A GPU cannot be used. The message gives the reason, as the end of a sentence."""


@cache
def has_nvidia_card() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (os.path.exists("/dev/nvidiactl") or bool(shutil.which("nvidia-smi")))


def _do_without_an_unwritable_cache() -> None:
    """Keep kernels in memory if CuPy could not save them, as in a read-only container."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"0")
    except OSError:
        # Its import makes the folder, unless it exists.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=sys.prefix)


def _cupy_failure(error: Exception) -> str:
    if is_out_of_memory(error):
        # Raised, so that it is not remembered: the memory may come free.
        raise UnusableGpu(f"its memory is full ({error}).") from error
    return f"CuPy cannot use it ({error}). It needs an NVIDIA driver. {_INSTALL}"


def _import_all_of_cupy() -> None:
    """Import CuPy, and `cupyx`, which CuPy would otherwise import in the middle of a fit.

    That imports Optuna if it is installed, and Optuna keeps an ImportError for ever. The error's
    traceback holds every frame that was running, and their arrays. So another thread imports.
    """
    Background([lambda: [import_module(name) for name in ("cupy", "cupyx.scipy")]], 1).wait()


@cache
def _driver_problem() -> str | None:
    global _process_with_cuda
    _do_without_an_unwritable_cache()
    try:
        _import_all_of_cupy()
    except ImportError as error:
        return f"CuPy does not import ({error}). {_INSTALL}"
    try:
        sys.modules["cupy"].cuda.runtime.getDeviceCount()
    except Exception as error:  # The driver and the loader each have their own.
        return _cupy_failure(error)
    _process_with_cuda = os.getpid()
    return None


@cache
def _card_problem(index: int) -> str | None:
    import cupy

    if index >= (n_devices := cupy.cuda.runtime.getDeviceCount()):
        return f"this machine has only {n_devices} GPUs, numbered from 0."
    try:
        card = cupy.cuda.runtime.getDeviceProperties(index)
        if (card["major"], card["minor"]) < LEAST_CAPABILITY:
            return (
                f"cuda:{index} ({card['name'].decode()}) has compute capability "
                f"{card['major']}.{card['minor']}, and gputrees needs 7.0 or later."
            )
        with cupy.cuda.Device(index):
            cupy.arange(2).get()  # CuPy compiles this, so it also proves the toolkit.
    except Exception as error:
        return _cupy_failure(error)
    return None


def usable_gpu(index: int | None) -> int:
    """Return `index`, or for None the current GPU's number, or else raise `UnusableGpu`."""
    if _process_with_cuda not in (None, os.getpid()):
        raise UnusableGpu(_FORKED)
    if problem := _driver_problem():
        raise UnusableGpu(problem)
    if index is None:
        index = sys.modules["cupy"].cuda.runtime.getDevice()
    if problem := _card_problem(index):
        raise UnusableGpu(problem)
    return index
