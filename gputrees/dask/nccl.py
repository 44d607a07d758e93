"""NCCL carries sums from device to device, between workers that each have a GPU."""

import threading
from typing import Any, Self

import numpy as np
from array_api_compat import is_cupy_array

from gputrees.core.arrays import Array
from gputrees.dask.communicator import DaskCommunicator

_ID_BYTES = 128  # NCCL_UNIQUE_ID_BYTES, which CuPy does not export
_WAIT_SECONDS = 0.5  # between looks at whether the fit still goes on
_STUCK_SECONDS = 5.0  # after which a call to NCCL is taken to wait for a lost worker


def check_nccl() -> None:
    from cupy.cuda import nccl

    if not nccl.available:
        raise RuntimeError(
            "Boosting on several GPUs needs NCCL, which CuPy does not find on a worker. Install it "
            "on each: pip install nvidia-nccl-cu13, or nvidia-nccl-cu12 for CUDA 12."
        )


class NcclCommunicator:
    """Sums arrays of the current device. A sum is queued on the current stream, like a kernel."""

    def __init__(self, on_host: DaskCommunicator) -> None:
        import cupy
        from cupy.cuda import nccl

        self._on_host, self.rank, self.n_workers = on_host, on_host.rank, on_host.n_workers
        # Making an id starts a thread and a socket that end only when it is used, so only the first
        # worker makes one. It reaches the others as a sum, after which all are known to be here.
        own = nccl.get_unique_id() if self.rank == 0 else bytes(_ID_BYTES)
        shared = on_host.sum(np.frombuffer(own, np.uint8).astype(np.int64))
        self._communicator = nccl.NcclCommunicator(
            self.n_workers, shared.astype(np.uint8).tobytes(), self.rank
        )
        self._has_ended, self._has_failed = threading.Event(), True
        self._in_call, device = threading.Lock(), cupy.cuda.Device()
        self._watcher = threading.Thread(target=self._watch, args=(device,), daemon=True)

    def _watch(self, device: Any) -> None:
        """A sum that waits for a lost worker would hold the GPU for ever, unless it is aborted."""
        device.use()
        while not (self._has_ended.wait(_WAIT_SECONDS) or self._on_host.is_cancelled):
            pass
        # An abort frees the communicator, so a call that is under way ends first, if it can.
        if self._in_call.acquire(timeout=_STUCK_SECONDS):
            self._in_call.release()
        (self._communicator.abort if self._has_failed else self._communicator.destroy)()

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._has_failed = error_type is not None
        self._has_ended.set()
        self._watcher.join()

    def sum(self, array: Array) -> Array:
        if not is_cupy_array(array):
            return self._on_host.sum(array)
        import cupy
        from cupy.cuda import nccl

        own, total = cupy.ascontiguousarray(array), cupy.empty(array.shape, array.dtype)
        kind = {"int64": nccl.NCCL_INT64, "float64": nccl.NCCL_FLOAT64}[own.dtype.name]
        stream = cupy.cuda.get_current_stream().ptr
        with self._in_call:
            self._on_host.check()
            self._communicator.allReduce(
                own.data.ptr, total.data.ptr, own.size, kind, nccl.NCCL_SUM, stream
            )
        return total
