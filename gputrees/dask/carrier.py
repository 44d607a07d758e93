"""Sums over workers, carried by the connections that Dask's workers have to each other."""

import asyncio
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import reduce
from queue import Empty, SimpleQueue
from typing import Self, cast

import numpy as np
from distributed import get_worker
from distributed.core import Status
from distributed.protocol import to_serialize
from tornado.platform.asyncio import BaseAsyncIOLoop

from gputrees.core.arrays import Array, beside, to_host
from gputrees.dask.cluster import worker_loss

_OPERATION = "gputrees_deliver"
_WAIT_SECONDS = 0.1  # between looks at whether the fit still goes on
_SMALL_BYTES = 2**17  # Up to this, a second trip costs more than sending it all to all.

# By fit and rank, what has come from each rank. Workers may be threads of one process.
_inboxes: dict[tuple[str, int], list[SimpleQueue[np.ndarray]]] = {}


def _deliver(fit: str, sender: int, receiver: int, array: np.ndarray) -> bool:
    """On the receiver's event loop. False if its task has not begun, or has ended."""
    if inboxes := _inboxes.get((fit, receiver)):
        inboxes[sender].put(array)
    return bool(inboxes)


def listen() -> None:
    """Each worker must run this before any opens a `DaskCarrier`."""
    get_worker().handlers[_OPERATION] = _deliver


class DaskCarrier:
    """For the task that makes it. Every wait ends soon after that task is cancelled."""

    def __init__(self, fit: str, addresses: list[str]) -> None:
        self._fit, self._addresses, self._worker = fit, addresses, get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._loop = cast(BaseAsyncIOLoop, self._worker.loop).asyncio_loop
        self.rank, self.n_workers = addresses.index(self._worker.address), len(addresses)
        self._inboxes: list[SimpleQueue[np.ndarray]] = [SimpleQueue() for _ in addresses]

    def __enter__(self) -> Self:
        _inboxes[self._fit, self.rank] = self._inboxes
        return self

    def __exit__(self, *_: object) -> None:
        del _inboxes[self._fit, self.rank]

    @property
    def is_cancelled(self) -> bool:
        """As after an error elsewhere, Ctrl-C, or the loss of the client."""
        is_closing = self._worker.status in (Status.closing, Status.closed, Status.failed)
        return is_closing or self._task.state not in ("executing", "long-running")

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    async def _send(self, receiver: int, array: np.ndarray) -> None:
        address, message = self._addresses[receiver], {"fit": self._fit, "sender": self.rank}
        deliver = getattr(self._worker.rpc(address), _OPERATION)
        try:
            while not await deliver(**message, receiver=receiver, array=to_serialize(array)):
                await asyncio.sleep(_WAIT_SECONDS / 10)
        except OSError as error:
            raise worker_loss(address, f"is out of reach of {self._worker.address}") from error

    async def _send_all(self, parts: list[np.ndarray]) -> None:
        others = [(self.rank + step) % self.n_workers for step in range(1, self.n_workers)]
        await asyncio.gather(*(self._send(rank, parts[rank]) for rank in others))

    def _receive(self, sender: int) -> np.ndarray:
        while True:
            self.check()
            with suppress(Empty):
                return self._inboxes[sender].get(timeout=_WAIT_SECONDS)

    def _exchange(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        """Give each worker its part, and get each one's part for this worker."""
        sending = asyncio.run_coroutine_threadsafe(self._send_all(parts), self._loop)
        try:
            while not sending.done():
                self.check()
                with suppress(TimeoutError):
                    sending.exception(_WAIT_SECONDS)
            sending.result()
        finally:
            sending.cancel()
        ranks = range(self.n_workers)
        return [parts[rank] if rank == self.rank else self._receive(rank) for rank in ranks]

    def sum(self, array: Array) -> Array:
        # Workers in one process get the very arrays that were sent, so those must never change.
        own = to_host(array).flatten()
        if self.n_workers == 2 or own.nbytes * self.n_workers <= _SMALL_BYTES:
            total = reduce(np.add, self._exchange([own] * self.n_workers))
        else:  # Each worker adds up one part, so none sends over twice the array.
            part = reduce(np.add, self._exchange(np.array_split(own, self.n_workers)))
            total = np.concatenate(self._exchange([part] * self.n_workers))
        return beside(array, total.reshape(array.shape))
