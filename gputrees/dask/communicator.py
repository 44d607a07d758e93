"""Sums over workers, carried by Dask's own connections between them.

A worker keeps one connection to each other, and asks for no reply, which would double the messages.
"""

import asyncio
import math
import time
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import reduce
from queue import Empty, SimpleQueue
from typing import Self, cast

import numpy as np
from distributed import get_worker
from distributed.comm import Comm, connect
from distributed.core import Status
from distributed.protocol import to_serialize
from tornado.platform.asyncio import BaseAsyncIOLoop

from gputrees.core.arrays import Array, beside, to_host
from gputrees.dask.cluster import worker_loss

_OPERATION = "gputrees_stream"
_WAIT_SECONDS = 0.1  # between looks at whether the fit still goes on
_GRACE_SECONDS = 10.0  # for a worker that hangs up to tell the client of its own error
_SMALL_BYTES = 2**17  # Up to this, a second trip costs more than sending it all to all.

_Inbox = SimpleQueue[np.ndarray | None]  # what has come from one worker; None when it hangs up
# By fit and rank, those for each rank. Workers may be threads of one process.
_inboxes: dict[tuple[str, int], list[_Inbox]] = {}


async def _take_stream(comm: Comm, fit: str, sender: int, receiver: int) -> bool:
    """On the receiver's event loop, until the sender hangs up. False if its task has not begun."""
    if not (inboxes := _inboxes.get((fit, receiver))):
        return False
    await comm.write(True)
    with suppress(OSError):
        while True:
            inboxes[sender].put((await comm.read())[0])
    inboxes[sender].put(None)
    return True


def listen() -> None:
    """Let this worker accept streams. All must do so before any opens a `DaskCommunicator`."""
    get_worker().handlers[_OPERATION] = _take_stream


class DaskCommunicator:
    """Connects one task to the other workers. Every wait ends soon after the task is cancelled."""

    def __init__(self, fit: str, addresses: list[str]) -> None:
        self._fit, self._addresses, self._worker = fit, addresses, get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._loop = cast(BaseAsyncIOLoop, self._worker.loop).asyncio_loop
        self.rank, self.n_workers = addresses.index(self._worker.address), len(addresses)
        self._inboxes: list[_Inbox] = [SimpleQueue() for _ in addresses]
        self._comms: dict[int, Comm] = {}

    def __enter__(self) -> Self:
        _inboxes[self._fit, self.rank] = self._inboxes
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        del _inboxes[self._fit, self.rank]
        asyncio.run_coroutine_threadsafe(self._hang_up(error_type is None), self._loop)

    @property
    def is_cancelled(self) -> bool:
        """Whether the task was cancelled, by an error elsewhere, Ctrl-C or a lost client."""
        is_closing = self._worker.status in (Status.closing, Status.closed, Status.failed)
        return is_closing or self._task.state not in ("executing", "long-running")

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    def _loss_of(self, rank: int) -> RuntimeError:
        return worker_loss(self._addresses[rank], f"is out of reach of {self._worker.address}")

    async def _connect(self, receiver: int) -> None:
        comm = await connect(self._addresses[receiver], **self._worker.connection_args)
        self._comms[receiver] = comm
        call = {"op": _OPERATION, "fit": self._fit, "sender": self.rank, "receiver": receiver}
        while True:
            await comm.write(dict(call))  # A receiver in this process takes the very dict apart.
            if await comm.read():
                return
            await asyncio.sleep(_WAIT_SECONDS / 10)

    async def _hang_up(self, is_finished: bool) -> None:
        for comm in self._comms.values():
            if is_finished:  # The last array may still be on its way out.
                with suppress(OSError):
                    await comm.close()
            comm.abort()

    async def _send(self, parts: dict[int, np.ndarray]) -> None:
        for receiver, part in parts.items():
            try:
                if receiver not in self._comms:
                    await self._connect(receiver)
                await self._comms[receiver].write([to_serialize(part)])
            except OSError as error:
                raise self._loss_of(receiver) from error

    def _receive(self, sender: int, sending: Future[None]) -> np.ndarray:
        deadline = math.inf
        while time.monotonic() < deadline:
            self.check()
            if sending.done():
                sending.result()
            with suppress(Empty):
                if (part := self._inboxes[sender].get(timeout=_WAIT_SECONDS)) is not None:
                    return part
                deadline = time.monotonic() + _GRACE_SECONDS
        raise self._loss_of(sender)

    def _exchange(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        """Give each worker its part, and get each one's part for this worker."""
        others = [(self.rank + turn) % self.n_workers for turn in range(1, self.n_workers)]
        sending = asyncio.run_coroutine_threadsafe(
            self._send({rank: parts[rank] for rank in others}), self._loop
        )
        try:
            received = {rank: self._receive(rank, sending) for rank in others}
            # Dask packs a large array on another thread, so that the next could overtake it.
            while not sending.done():
                self.check()
                with suppress(TimeoutError):
                    sending.exception(_WAIT_SECONDS)
            sending.result()
        finally:
            sending.cancel()
        return [received.get(rank, part) for rank, part in enumerate(parts)]

    def sum(self, array: Array) -> Array:
        # What is sent must never change: it may wait in a queue, or be shared with the receiver.
        own = to_host(array).flatten()
        if self.n_workers == 2 or own.nbytes * self.n_workers <= _SMALL_BYTES:
            total = reduce(np.add, self._exchange([own] * self.n_workers))
        else:  # Each worker adds up one part, so none sends over twice the array.
            part = reduce(np.add, self._exchange(np.array_split(own, self.n_workers)))
            total = np.concatenate(self._exchange([part] * self.n_workers))
        return beside(array, total.reshape(array.shape))
