"""A device made of NumPy arrays and g++."""

import contextlib
import ctypes
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np

from gputrees.core.arrays import to_host
from gputrees.engines.cuda.runtime import Limits
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sources import Program
from tests.engines.cuda.emulator.build import library_of, scheduler
from tests.engines.cuda.emulator.memory import POISON, GuardedCopies

# The guarded memory is global.
_one_launch_at_a_time = threading.Lock()


class KernelError(RuntimeError):
    """A kernel touched memory that it does not own, or its threads disagreed at a barrier."""


@cache
def _library(program: Program, edit: Callable[[str], str], preempt: bool) -> ctypes.CDLL:
    return library_of(edit(program.source()), preempt)


class EmulatedRuntime:
    """Runs kernels, and counts their launches.

    `edit` changes the source, to plant a fault. For `preempt`, see `library_of`.
    """

    name = "cuda:emulated"
    xp = np
    device = "cpu"
    array_type = np.ndarray

    def __init__(self, edit=str, preempt=False, shared_bytes=64 * 1024):
        self.limits = Limits(n_processors=2, shared_bytes=shared_bytes)
        self.launches = Counter()
        self._edit = edit
        self._preempt = preempt

    def scope(self):
        return contextlib.nullcontext()

    def free_bytes(self):
        return 2**31

    def empty(self, shape, dtype):
        array = self.zeros(shape, dtype)
        ctypes.memset(array.ctypes.data, POISON, array.nbytes)
        return array

    def zeros(self, shape, dtype):
        return np.zeros(shape, dtype)

    def asarray(self, array):
        return np.asarray(to_host(array), order="C")

    def read(self, array):
        return np.array(array)

    def run(self, program, kernel, shape, arguments):
        n_blocks, n_threads, shared_bytes = shape
        library = _library(program, self._edit, self._preempt)
        self.launches[kernel] += 1
        with _one_launch_at_a_time:
            copies = GuardedCopies(fence_before=self.launches[kernel] % 3 == 0)
            shared = copies.reserve(shared_bytes)
            cells = [_cell(value, copies) for value in arguments]
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            entry, seed = getattr(library, f"run_{kernel}"), self.launches.total()
            failure = scheduler().launch(
                entry, pointers, n_blocks, n_threads, shared, shared_bytes, seed, False
            )
            if failure:
                raise KernelError(f"{kernel}: {failure.decode()}")
            copies.copy_back()


def _cell(value, copies):
    """The bytes that the kernel receives for one argument."""

    def address_of(array):
        return copies.address_of(array, array.flags.writeable)

    if isinstance(value, Struct):
        return value.packed(address_of)
    if isinstance(value, np.ndarray):
        return np.array([address_of(value)], np.uint64)
    return np.array([value])
