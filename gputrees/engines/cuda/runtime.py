"""Wraps the little that the engine needs of CuPy and the driver, so tests can emulate it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from gputrees.core.arrays import Array, Namespace, to_gpu, to_host
from gputrees.engines.cuda.replay import needs_host
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sources import COMPILER_OPTIONS, Program

_OUT_OF_MEMORY = 2  # the status, in CUDA's runtime and in its driver


class Limits(NamedTuple):
    """The resources of a device that decide the shapes of launches."""

    n_processors: int
    shared_bytes: int  # the most that one block can ask for


class Runtime(Protocol):
    """Allocates, copies and launches on one device."""

    name: str
    xp: Namespace
    device: Any  # as `xp` names it
    array_type: type
    limits: Limits

    def scope(self) -> AbstractContextManager[Any]:
        """Make the device current."""

    def free_bytes(self) -> int:
        """Return the memory that new arrays can surely take, without asking for any."""

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Array:
        """Make an array whose values are not set."""

    def zeros(self, shape: int | tuple[int, ...], dtype: type) -> Array:
        """Make an array of zeros."""

    def asarray(self, array: Array) -> Array:
        """Bring an array from any device to this one, in C order."""

    def read(self, array: Array) -> np.ndarray:
        """Wait for the device, and copy an array to the host."""

    def run(
        self, program: Program, kernel: str, shape: tuple[int, int, int], arguments: list[Any]
    ) -> None:
        """Queue a kernel on checked arguments. `shape` is blocks, threads and shared bytes."""


class CupyRuntime:
    """The runtime of a GPU, through CuPy."""

    def __init__(self, index: int) -> None:
        import cupy
        from array_api_compat import cupy as xp

        self._cupy = cupy
        self._modules: dict[Program, Any] = {}
        self._kernels: dict[tuple[Program, str], Any] = {}
        self._shared_allowed: dict[tuple[Program, str], int] = {}
        self.name = f"cuda:{index}"
        self.xp: Namespace = xp
        self.device = cupy.cuda.Device(index)
        self.array_type = cupy.ndarray
        attributes = self.device.attributes
        self.limits = Limits(
            attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"]
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        try:
            with self._cupy.cuda.Device(self.device.id):
                yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError(f"{self.name} is out of memory: {error}") from error
            raise

    def free_bytes(self) -> int:
        with self.scope():
            free, _ = self._cupy.cuda.runtime.memGetInfo()
            if pool := _pool_in_use():
                free += pool.free_bytes()
                if pool.get_limit():
                    free = min(free, pool.get_limit() - pool.used_bytes())
        return max(free, 0)

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Array:
        return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: type) -> Array:
        return self._cupy.zeros(shape, dtype)

    def asarray(self, array: Array) -> Array:
        # Devices need not be peers, and a copy between two would wait for neither's stream.
        if not isinstance(array, self.array_type) or array.device.id != self.device.id:
            return to_gpu(to_host(array))
        return self._cupy.asarray(array, order="C")

    def read(self, array: Array) -> np.ndarray:
        needs_host(array)
        return array.get()

    def run(
        self, program: Program, kernel: str, shape: tuple[int, int, int], arguments: list[Any]
    ) -> None:
        n_blocks, n_threads, shared_bytes = shape
        key = program, kernel
        if key not in self._kernels:
            self._kernels[key] = self._module(program).get_function(kernel)
        function = self._kernels[key]
        if shared_bytes > self._shared_allowed.get(key, 0):
            # Static and dynamic memory together may pass 48 KB only by this request.
            allowed = self.limits.shared_bytes - function.shared_size_bytes
            function.max_dynamic_shared_size_bytes = self._shared_allowed[key] = allowed
        values = tuple(_packed(value) if type(value) is Struct else value for value in arguments)
        function((n_blocks,), (n_threads,), values, shared_mem=shared_bytes)

    def _module(self, program: Program) -> Any:
        if program not in self._modules:
            module = self._cupy.RawModule(code=program.source(), options=COMPILER_OPTIONS)
            self._modules[program] = module
        return self._modules[program]


def _packed(struct: Struct) -> np.ndarray:
    """Pack a struct as a NumPy array of one element, which CuPy passes by value."""
    if struct.cached is None:
        struct.cached = struct.packed(lambda array: array.data.ptr)
    return struct.cached


def is_out_of_memory(error: Exception) -> bool:
    """Recognise a lack of memory. A pool raises MemoryError, but CUDA itself gives a status."""
    return isinstance(error, MemoryError) or getattr(error, "status", None) == _OUT_OF_MEMORY


def _pool_in_use() -> Any:
    """Return the CuPy pool that new arrays come from, or None under an allocator such as RMM."""
    import cupy

    pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return pool if isinstance(pool, cupy.cuda.MemoryPool | cupy.cuda.MemoryAsyncPool) else None


def has_in_reserve(device: str, n_bytes: int) -> bool:
    """Find whether the allocator can supply memory that a job needs and `free_bytes` does not show.

    A pool such as RMM's takes a reserve, which the driver counts as used. Only trying tells what is
    left of it. Managed memory is never tried: any size is granted, and too much can hang the card.
    """
    if not device.startswith("cuda:"):
        return False
    import cupy

    with cupy.cuda.Device(int(device[5:])):
        if _pool_in_use():
            return False
        runtime = cupy.cuda.runtime
        try:
            sample = cupy.cuda.alloc(1)
            if runtime.pointerGetAttributes(sample.ptr).type != runtime.memoryTypeDevice:
                return False
            cupy.cuda.alloc(n_bytes)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return False
    return True


def give_back_memory(index: int) -> None:
    """Hand the idle blocks of CuPy's pool to the driver, so that other libraries can have them."""
    import cupy

    with cupy.cuda.Device(index):
        if pool := _pool_in_use():
            pool.free_all_blocks()
