"""Work that queues the same launches every time, recorded once as a CUDA graph.

A boosting round makes about two thousand Python calls. On a million rows, a fast card would spend
more time waiting for those than working.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from array_api_compat import is_cupy_array

from gputrees.core.arrays import Array

Result = TypeVar("Result")

_SHELF_CALLS, _SHELF_BYTES = 256, 2**24  # the most that one allocation for kept results serves
_ALIGNMENT = 256


class Recording(NamedTuple):
    graph: Any
    arguments: list[Array]
    result: Any
    memory: list[Any]  # all that the work allocated: a graph holds only the addresses


def record(work: Callable[..., Any], arguments: list[Array], most_bytes: int) -> Recording | None:
    """Nothing runs. None if the work moves data to or from the host, or takes too much memory."""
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
    with suppress(RuntimeError, MemoryError), stream, cupy.cuda.using_allocator(allocate):
        stream.begin_capture()
        try:
            result = work(*arguments)
        finally:
            graph = stream.end_capture()
        return Recording(graph, arguments, result, memory)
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
        """Parts of a result, safe from the next call. Copies are cut from a few large blocks."""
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
