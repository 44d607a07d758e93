"""CUDA's driver, as CuPy wraps it. Each public function replaces CuPy's of the same name."""

import ctypes
import itertools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cupy_backends.cuda.api import driver

from . import machine, streams
from .build import scheduler
from .machine import cards, current, error

_DEFAULT_SHARED_BYTES = 48 * 1024
_MOST_THREADS = 1024
_shared_memory = ctypes.create_string_buffer(2**18 + 16)
_seeds = itertools.count()


class Module(NamedTuple):
    library: ctypes.CDLL
    device: int
    is_cupys: bool  # one of CuPy's own kernels, and not a RawModule


@dataclass
class _Kernel:
    name: str
    module: Module
    parameter_sizes: list[int]
    most_shared_bytes: int = _DEFAULT_SHARED_BYTES


modules: dict[int, Module] = {}  # `compiler.py` adds to them
_kernels: dict[int, _Kernel] = {}


def moduleLoadData(image):
    return next(machine.handles)


def moduleUnload(handle):
    modules.pop(handle, None)


def moduleGetFunction(handle, name):
    module = modules[handle]
    sizes = getattr(module.library, f"sizes_{name}")
    sizes.restype = ctypes.POINTER(ctypes.c_int)
    function = next(machine.handles)
    _kernels[function] = _Kernel(name, module, list(itertools.takewhile(bool, sizes())))
    return function


def funcGetAttribute(attribute, function):
    """g++ does not say how many registers or how much static shared memory a card would need."""
    if attribute == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return _kernels[function].most_shared_bytes
    return _MOST_THREADS if attribute == driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK else 0


def funcSetAttribute(function, attribute, value):
    if attribute == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        if value > cards[current.device].shared_bytes:
            raise error(machine.INVALID_VALUE, f"A block cannot have {value:,} shared bytes.")
        _kernels[function].most_shared_bytes = value


def launchKernel(
    function, n_blocks, grid_y, grid_z, n_threads, block_y, block_z, shared_bytes, handle, at, extra
):
    kernel, stream = _kernels[function], streams.find(handle)
    if (grid_y, grid_z, block_y, block_z) != (1, 1, 1, 1):
        raise NotImplementedError("The pretend device has grids and blocks of one dimension.")
    if n_threads > _MOST_THREADS or shared_bytes > kernel.most_shared_bytes:
        shape = f"{n_threads} threads and {shared_bytes:,} shared bytes"
        raise error(machine.INVALID_VALUE, f"{kernel.name} cannot have {shape}.")
    if not kernel.module.device == stream.device == current.device:
        raise error(machine.INVALID_VALUE, f"{kernel.name} or its stream is another device's.")
    addresses = (ctypes.c_void_p * len(kernel.parameter_sizes)).from_address(at)
    arguments = list(map(ctypes.string_at, addresses, kernel.parameter_sizes))
    machine.note("launch", stream.handle, kernel.name)
    stream.queue(partial(_run, kernel, arguments, n_blocks, n_threads, shared_bytes))


def _run(kernel, arguments, n_blocks, n_threads, shared_bytes):
    failure = scheduler().launch(
        getattr(kernel.module.library, f"run_{kernel.name}"),
        (ctypes.c_char_p * len(arguments))(*arguments),
        *(n_blocks, n_threads, (ctypes.addressof(_shared_memory) + 15) & -16, shared_bytes),
        *(next(_seeds), kernel.module.is_cupys),
    )
    if failure:
        raise error(machine.ILLEGAL_ADDRESS, f"{kernel.name}: {failure.decode()}")
