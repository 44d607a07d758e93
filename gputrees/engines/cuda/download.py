"""Copies large arrays from a GPU into ordinary host memory, while the GPU goes on working.

Only a copy into pinned memory runs at the bus's speed and behind other work. But a model must not
stay there: a forked process cannot read pinned memory, and pinning takes longer than copying. So
each chunk passes through a small pinned buffer. Writing it to its place is the slow part, as that
touches each new page for the first time, so several threads share the chunks.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array

from gputrees.core.arrays import Array, to_host
from gputrees.core.threads import Background

# Each thread has one chunk of pinned memory at a time, which CuPy keeps for the next.
_CHUNK_BYTES, _N_THREADS = 2**22, 8


def _copy_chunk(stream: Any, source: Array, target: np.ndarray) -> None:
    import cupy

    # A new thread starts on device 0. Going back there, as `with` does, would open that card too.
    source.device.use()
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(_CHUNK_BYTES), np.uint8, source.size)
    source.get(stream, out=pinned)
    target[...] = pinned


def start_download(pairs: Iterable[tuple[Array, np.ndarray]]) -> Background:
    """Begin to copy each array into the contiguous host array that is paired with it.

    The arrays are on the host or on the current device. Small ones are copied at once.
    """
    chunks = []
    for array, target in pairs:
        if is_cupy_array(array) and array.nbytes >= _CHUNK_BYTES:
            source, room = (each.ravel().view(np.uint8) for each in (array, target))
            spans = (slice(at, at + _CHUNK_BYTES) for at in range(0, room.size, _CHUNK_BYTES))
            chunks += [(source[span], room[span]) for span in spans]
        else:
            target[...] = to_host(array)
    if not chunks:
        return Background([], 0)
    import cupy

    cupy.cuda.get_current_stream().synchronize()  # The arrays are finished only after this.
    stream = cupy.cuda.Stream(non_blocking=True)
    return Background([partial(_copy_chunk, stream, *chunk) for chunk in chunks], _N_THREADS)
