"""A pool of threads that share one kernel call, by claiming its tasks from a *board*.

A board is a small array. It counts the tasks that are claimed and done, and lists where each phase
of tasks ends. A task can be claimed only when all earlier phases are done. The caller starts at
once and helper threads join when they wake, so a slow or absent one delays nobody.

A kernel may also add phases as it goes: see `run_unplanned`.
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
    atomic_store,
    inline,
    routine,
)

FINISHED, WAITING = -1, -2
_UNPLANNED = 2**60  # the tasks of a last phase that stands for all that are still to come
_CLAIMED, _DONE, _ENDED, _N_PHASES, _ENDS = range(5)
_SPINS = 2**17  # some tenths of a millisecond: after that, a waiting thread gives up its core
_LEAST_SHARED_COST = 2**16  # nanoseconds: less work is done before another thread has woken
# A helper thread ends after this many idle seconds, as Ctrl-C can keep `__exit__` from running.
_PATIENCE = 0.25

# A job takes a board and its thread's number (0 for the caller), and returns FINISHED or WAITING.
Job = Callable[[np.ndarray, int], int]


@routine
def claim(board: Pointer) -> int:
    """Claim a task and return its number over all phases, or else return FINISHED or WAITING."""
    for _ in range(_SPINS):
        task, n_done = atomic_load(ahead(board, _CLAIMED)), atomic_load(ahead(board, _DONE))
        n_tasks = atomic_load(ahead(board, _ENDS + board[_N_PHASES] - 1))
        if n_done == n_tasks:
            return FINISHED
        needed = 0
        for phase in range(board[_N_PHASES]):
            end = atomic_load(ahead(board, _ENDS + phase))
            if end <= task:
                needed = end
        if task < n_tasks and n_done >= needed and atomic_advance(ahead(board, _CLAIMED), task):
            return task
    return WAITING


@inline
def claim_next(board: Pointer) -> int:
    """Report a task done, and claim another."""
    atomic_increment(ahead(board, _DONE))
    return claim(board)


@inline
def end_of_phase(board: Pointer) -> int:
    """Say that a task's work is over, in a job of `run_unplanned`.

    The last thread to say so gets the number of the next task, and any other 0. It must call
    `open_phase` before `claim_next`, and has the shared data to itself until then.
    """
    end = atomic_load(ahead(board, _ENDS))
    return end if atomic_increment(ahead(board, _ENDED)) == end - 1 else 0


@inline
def open_phase(board: Pointer, n_tasks: int) -> None:
    """Let this many more tasks be claimed. With none, the job is finished."""
    atomic_store(ahead(board, _ENDS + (n_tasks == 0)), board[_ENDS] + n_tasks)


def _work(job: Job, board: np.ndarray, thread: int) -> None:
    while job(board, thread) == WAITING and (thread == 0 or board[_CLAIMED] < board[-1]):
        time.sleep(0)


def _help(job: Job, board: np.ndarray) -> None:
    # Without room for its work space, a helper leaves the tasks to the others.
    with suppress(MemoryError):
        _work(job, board, threading.get_ident())


class ThreadPool:
    """The calling thread, and helper threads that start when needed and end with the `with`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: Helpers | None = None

    def __enter__(self) -> "ThreadPool":
        self._helpers = self._helpers or Helpers(_PATIENCE)
        return self

    def __exit__(self, *_: object) -> None:
        helpers, self._helpers = self._helpers, None
        if helpers:
            helpers.close()

    def run(self, job: Job, cost: int, *phases: int) -> None:
        """Run `job` until all tasks are done. `phases` gives the number of tasks in each.

        `cost` estimates their nanoseconds in all, and decides how many threads are worth waking.
        """
        self._run(job, phases, min(max(phases) - 1, cost // _LEAST_SHARED_COST))

    def run_unplanned(self, job: Job, n_threads: int) -> None:
        """Run a job that has one task at first, and adds its phases with `open_phase`."""
        self._run(job, (1, _UNPLANNED), n_threads - 1)

    def _run(self, job: Job, phases: tuple[int, ...], n_helpers: int) -> None:
        board = np.array([0, 0, 0, len(phases), *accumulate(phases)], np.int64)
        n_wanted = min(self.size - 1, n_helpers)
        if self._helpers and n_wanted > 0:
            for _ in range(self._helpers.start(n_wanted)):
                self._helpers.calls.put(partial(_help, job, board))
        _work(job, board, 0)
