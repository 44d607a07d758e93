"""Threads that share one kernel call, by claiming its tasks from a board.

A board counts the tasks claimed and done, and lists where each phase ends. A task can be claimed
only when all earlier phases are done. The caller starts at once and helpers join when they wake,
so a slow or absent helper delays nobody.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate

import numpy as np

from gputrees.core.threads import Helpers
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
_PATIENCE = 0.25  # seconds. Idle helpers leave, because Ctrl-C can keep `__exit__` from starting.

# Takes a board and a number for the thread, 0 for the caller, and returns FINISHED or WAITING.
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


def _help(job: Job, board: np.ndarray) -> None:
    # Without room for its work space, a helper leaves the tasks to the others.
    with suppress(MemoryError):
        _work(job, board, threading.get_ident())


class Team:
    """The calling thread, and helpers that start on first need and end with the `with` block."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: Helpers | None = None

    def __enter__(self) -> "Team":
        self._helpers = self._helpers or Helpers(_PATIENCE)
        return self

    def __exit__(self, *_: object) -> None:
        helpers, self._helpers = self._helpers, None
        if helpers:
            helpers.close()

    def run(self, job: Job, cost: int, *phases: int) -> None:
        """Do phases of this many tasks each. `cost` is about how many nanoseconds they take."""
        board = np.array([0, 0, len(phases), *accumulate(phases)], np.int64)
        n_wanted = min(self.size - 1, max(phases) - 1, cost // _LEAST_SHARED_COST)
        if self._helpers and n_wanted > 0:
            for _ in range(self._helpers.start(n_wanted)):
                self._helpers.calls.put(partial(_help, job, board))
        _work(job, board, 0)
