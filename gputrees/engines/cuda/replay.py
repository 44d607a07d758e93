"""Records work that queues the same launches every time as a CUDA graph, and replays it.

A boosting round makes about two thousand Python calls. On a million rows, a fast card would spend
more time waiting for those than working.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from array_api_compat import is_cupy_array

from gputrees.core.arrays import Array
from gputrees.core.callers import users_stack_level

Result = TypeVar("Result")

_SHELF_CALLS, _SHELF_BYTES = 256, 2**24  # the most that one allocation for kept results serves
_ALIGNMENT = 256


class Recording(NamedTuple):
    graph: Any
    arguments: list[Array]
    result: Any
    memory: list[Any]  # all that the work allocated: a graph holds only the addresses


class _NeedsHost(Exception):
    """The work that is being recorded must read from the device, which no graph can."""


def needs_host(array: Array) -> None:
    """Say that the caller is about to read from the device of `array`, by design.

    If it is being recorded, the recording ends here, and the work runs without a graph.
    """
    if is_cupy_array(array) and sys.modules["cupy"].cuda.get_current_stream().is_capturing():
        raise _NeedsHost


def record(work: Callable[..., Any], arguments: list[Array], most_bytes: int) -> Recording | None:
    """Record `work(*arguments)` without running it, or return None if that cannot be done.

    Work that calls `needs_host`, or takes too much memory, is not meant to be recorded. Any other
    failure gives a warning, as it costs speed that nothing else would show.
    """
    import cupy

    own_stream, own_allocator = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()
    memory: list[Any] = []

    def allocate(n_bytes: int) -> Any:
        nonlocal most_bytes
        if (most_bytes := most_bytes - n_bytes) < 0:
            raise MemoryError
        with own_stream:  # The graph will run on that one, and allocators keep streams apart.
            memory.append(own_allocator(n_bytes))
        return memory[-1]

    # The default stream cannot be recorded.
    stream = cupy.cuda.Stream(non_blocking=True)
    try:
        with stream, cupy.cuda.using_allocator(allocate):
            stream.begin_capture()
            try:
                result = work(*arguments)
            except BaseException:
                with suppress(RuntimeError):  # A broken recording also fails as it ends.
                    stream.end_capture()
                raise
            return Recording(stream.end_capture(), arguments, result, memory)
    except (_NeedsHost, MemoryError):
        pass
    except RuntimeError as error:
        warnings.warn(
            f"A boosting round could not be recorded as a CUDA graph ({error}). The model will be "
            "the same, but the fit may take several times as long. Another thread that waits for "
            "the whole GPU can cause this.",
            RuntimeWarning,
            stacklevel=users_stack_level(),
        )
    return None


class Replay:
    """Calls `work(*arrays)`, and on a GPU replays it from the second call on, if it can.

    Whatever varies from call to call must be in arrays on the device. The first argument may be
    overwritten, which spares a copy of a large one. A result lasts until the next call, unless it
    goes through `keep`.
    """

    def __init__(self, beside: Array, free_bytes: Callable[[], int]) -> None:
        # The first call loads the kernels and fills the caches, which a graph must not repeat.
        self._n_plain_calls = 1 if is_cupy_array(beside) else -1
        self._free_bytes = free_bytes
        self._recording: Recording | None = None
        self._shelf: Any = None
        self._n_shelf_bytes = 0

    def __call__(self, work: Callable[..., Result], *arrays: Array) -> Result:
        if self._n_plain_calls == 0:
            own = [*arrays[:1], *(array.copy() for array in arrays[1:])]
            self._recording = record(work, own, self._free_bytes() // 4)
        self._n_plain_calls -= 1
        if self._recording is None:
            return work(*arrays)
        for recorded, array in zip(self._recording.arguments, arrays, strict=True):
            if recorded is not array:
                recorded[...] = array
        self._recording.graph.launch()
        return self._recording.result

    def keep(self, *arrays: Array) -> list[Array]:
        """Save parts of a result from the next call, in copies cut from a few large blocks."""
        if self._recording is None:
            return list(arrays)
        import cupy

        sizes = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays]
        if (needed := sum(sizes)) > self._n_shelf_bytes:
            most = min(_SHELF_CALLS * needed, _SHELF_BYTES, self._free_bytes() // 16)
            self._n_shelf_bytes = max(most, needed)
            self._shelf = cupy.cuda.alloc(self._n_shelf_bytes)
        copies = []
        for array, size in zip(arrays, sizes, strict=True):
            copy = cupy.ndarray(array.shape, array.dtype, self._shelf)
            copy[...] = array
            copies.append(copy)
            self._shelf = self._shelf + size
        self._n_shelf_bytes -= needed
        return copies
