"""Helper threads for one caller, which no error or Ctrl-C leaves behind.

Ctrl-C can strike between any two calls. `threading.Thread.start` and futures take their locks in
Python, so it can leave one held and a thread stuck on it. Here each operation on a lock or a queue
is a single call into C.
"""

import _thread
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Helpers:
    """Threads that run the functions put in `calls`.

    They end when they get None, or have been idle for `patience` seconds.
    """

    def __init__(self, patience: float | None = None) -> None:
        self.calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._patience, self._is_closed = patience, False
        self._running: list[_thread.LockType] = []  # each is held until its thread ends

    def _serve(self, running: _thread.LockType) -> None:
        try:
            with suppress(Empty):
                while (call := self.calls.get(timeout=self._patience)) and not self._is_closed:
                    call()
                    del call  # It may hold large arrays.
                self.calls.put(None)  # for the next thread
        finally:
            running.release()

    def start(self, n_threads: int) -> int:
        """Start threads until `n_threads` run or the system refuses, and return how many run."""
        self._running = [running for running in self._running if running.locked()]
        with suppress(RuntimeError, MemoryError):
            while len(self._running) < n_threads:
                running = _thread.allocate_lock()
                running.acquire()
                _thread.start_new_thread(self._serve, (running,))
                self._running.append(running)
        return min(len(self._running), n_threads)

    def close(self) -> None:
        """Drop the calls that have not started, and wait for those that have."""
        self._is_closed = True
        self.calls.put(None)
        while self._running:
            self._running.pop().acquire()


def _attempt(work: Callable[[Item], object], item: Item, outcome: SimpleQueue[Any]) -> None:
    try:
        outcome.put((work(item), None))
    except BaseException as error:
        outcome.put((None, error))


def _result(outcome: SimpleQueue[Any]) -> Any:
    result, error = outcome.get()
    if error is None:
        return result
    try:
        raise error
    finally:
        del error  # Its traceback holds this frame, and a cycle would keep every array alive.


class Background:
    """Calls that run on helper threads while the caller does something else."""

    def __init__(self, calls: list[Callable[[], object]], n_threads: int) -> None:
        self._helpers, self._n_left = Helpers(), len(calls)
        self._outcomes: SimpleQueue[Any] = SimpleQueue()
        # Queued first, so that the threads end by themselves even if Ctrl-C strikes here.
        for call in calls:
            self._helpers.calls.put(partial(_attempt, operator.call, call, self._outcomes))
        self._helpers.calls.put(None)
        if not self._helpers.start(min(n_threads, len(calls))):
            while attempt := self._helpers.calls.get():
                attempt()

    def wait(self) -> None:
        """Wait for all the calls, or raise the first error among them."""
        try:
            while self._n_left:
                self._n_left -= 1
                _result(self._outcomes)
        finally:
            self.close()

    def close(self) -> None:
        """Drop the calls that have not started, and wait for those that have."""
        self._helpers.close()
        self._helpers, self._n_left = Helpers(), 0  # The old queue may hold large arrays.


def run_in_order(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    take: Callable[[Result], object],
    n_threads: int,
    stop: threading.Event | None = None,
) -> None:
    """Call `take(work(item))` for each item. Only a few results wait at a time.

    `stop` is set on the way out, so that long `work` can give up after an error or Ctrl-C.
    """
    helpers = Helpers()
    pending: deque[SimpleQueue[Any]] = deque()
    try:
        n_helpers = helpers.start(n_threads) if n_threads > 1 else 0
        for item in items:
            if not n_helpers:
                take(work(item))
                continue
            pending.append(SimpleQueue())
            helpers.calls.put(partial(_attempt, work, item, pending[-1]))
            while pending and (not pending[0].empty() or len(pending) > n_helpers * 3 // 2):
                take(_result(pending.popleft()))
        while pending:
            take(_result(pending.popleft()))
    finally:
        helpers.calls.put(None)  # First, as Ctrl-C can keep a Python function from starting.
        if stop is not None:
            stop.set()
        helpers.close()
