"""Threads that share one kernel call, by claiming its tasks from a board.

A board counts the tasks claimed and done, and lists where each phase ends. A task can be claimed
only when all earlier phases are done. The caller starts at once and helpers join when they wake,
so a slow or absent helper delays nobody.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from queue import SimpleQueue

import numpy as np

from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    atomic_advance,
    atomic_increment,
    atomic_load,
    inline,
    routine,
)

FINISHED, WAITING = -1, -2
_CLAIMED, _DONE, _N_PHASES, _ENDS = 0, 1, 2, 3
_SPINS = 2**17  # some tenths of a millisecond: after that, a waiting thread gives up its core
_LEAST_SHARED_COST = 2**16  # in nanoseconds, roughly: less is done before a helper has woken

# Takes a board and the number of the worker, and returns FINISHED or WAITING.
Job = Callable[[np.ndarray, int], int]


@routine
def claim(board: Pointer) -> int:
    """The number of a task, counted over all phases, or FINISHED or WAITING."""
    n_tasks = board[_ENDS + board[_N_PHASES] - 1]
    for _ in range(_SPINS):
        task, n_done = atomic_load(ahead(board, _CLAIMED)), atomic_load(ahead(board, _DONE))
        if n_done == n_tasks:
            return FINISHED
        needed = 0
        for phase in range(board[_N_PHASES]):
            if board[_ENDS + phase] <= task:
                needed = board[_ENDS + phase]
        if task < n_tasks and n_done >= needed and atomic_advance(ahead(board, _CLAIMED), task):
            return task
    return WAITING


@inline
def claim_next(board: Pointer) -> int:
    """Report a task done, and claim another."""
    atomic_increment(ahead(board, _DONE))
    return claim(board)


def _work(job: Job, board: np.ndarray, worker: int) -> None:
    while job(board, worker) == WAITING and (worker == 0 or board[_CLAIMED] < board[-1]):
        time.sleep(0)


class Team:
    """The calling thread, and helpers that start on first need and end with the `with` block."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: list[threading.Thread] = []
        self._jobs: SimpleQueue[tuple[Job, np.ndarray] | None] | None = None

    def __enter__(self) -> "Team":
        self._jobs = SimpleQueue()
        return self

    def __exit__(self, *_: object) -> None:
        jobs, self._jobs = self._jobs, None
        if jobs is not None:
            for _helper in self._helpers:
                jobs.put(None)
        while self._helpers:
            self._helpers.pop().join()

    def _help(self, jobs: SimpleQueue[tuple[Job, np.ndarray] | None], worker: int) -> None:
        while (posted := jobs.get()) is not None:
            # Without room for its work space, a helper leaves the tasks to the others.
            with suppress(MemoryError):
                _work(*posted, worker)
            del posted

    def run(self, job: Job, cost: int, *phases: int) -> None:
        """Do phases of this many tasks each. `cost` is about how many nanoseconds they take."""
        board = np.array([0, 0, len(phases), *accumulate(phases)], np.int64)
        if self._jobs is not None:
            n_helpers = min(self.size - 1, max(phases) - 1, cost // _LEAST_SHARED_COST)
            while len(self._helpers) < n_helpers:
                arguments = (self._jobs, len(self._helpers) + 1)
                helper = threading.Thread(target=self._help, args=arguments, name="gputrees")
                helper.start()
                self._helpers.append(helper)
            for _ in range(n_helpers):
                self._jobs.put((job, board))
        _work(job, board, 0)
