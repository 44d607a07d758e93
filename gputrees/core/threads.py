"""Runs a function over items on several threads, in order, and leaves no thread behind."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    if n_threads == 1:
        for item in items:
            take(work(item))
        return
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="gputrees")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (pending[0].done() or len(pending) > n_threads + n_threads // 2):
                take(pending.popleft().result())
        while pending:
            take(pending.popleft().result())
    finally:
        if stop is not None:
            stop.set()
        pool.shutdown(cancel_futures=True)
