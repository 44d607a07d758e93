"""Puts tasks and data on a cluster so that no worker's death loses them, and takes them off."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self
from weakref import WeakSet

import dask
from distributed import Client, Future, get_client, wait

_WAIT_SECONDS = 0.5  # between looks at the workers
# Dask itself waits five minutes for a silent worker, and for ever for one that is out of memory.
_SILENT_SECONDS = 45.0


def current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _receive(value: Any) -> Any:
    return value


def send(client: Client, value: Any, **place: Any) -> Future:
    """Put a value on the cluster. Workers copy it from each other, each at most once.

    Scattered data dies with its worker. As a task, the scheduler can hand it out again.
    """
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        # Inside a partial, Dask does not search the value for keys, or rebuild its tuples.
        return client.submit(partial(_receive, value), pure=False, **place)


class Cluster:
    """The futures of one fit. All are released on exit, even those that a traceback holds."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._futures: WeakSet[Future] = WeakSet()
        # For each worker that the fit cannot do without: its last heartbeat, and when it came.
        self._needed: dict[str, tuple[float, float]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future in list(self._futures):
            future.release()

    def _own(self, futures: list[Future]) -> list[Future]:
        self._futures.update(futures)
        return futures

    def threads(self) -> dict[str | None, int]:
        """Count each worker's threads. An empty cluster counts one, so that tasks summon it."""
        return self.client.nthreads() or {None: 1}

    def _place(self, worker: str | None, only: bool = False) -> dict[str, Any]:
        may_move = not (only or worker in self._needed)
        return {"workers": [worker], "allow_other_workers": may_move} if worker else {}

    def send(self, value: Any, near: str | None = None) -> Future:
        return self._own([send(self.client, value, **self._place(near))])[0]

    def compute(self, collections: list[Any]) -> list[Future]:
        return self._own(self.client.compute(collections))

    def map(self, task: Callable[..., Any], *arguments: list[Any]) -> list[Future]:
        return self._own(self.client.map(task, *arguments, pure=False))

    def submit(
        self, task: Callable[..., Any], *arguments: Any, near: str | None = None, only: bool = False
    ) -> Future:
        """Run a task on the worker `near`, or on an idle one unless that is the `only` one."""
        place = self._place(near, only)
        return self._own([self.client.submit(task, *arguments, pure=False, **place)])[0]

    def depend_on(self, workers: Iterable[str]) -> None:
        """Keep later tasks on these workers, and make `wait` fail if one of them is lost."""
        self._needed = dict.fromkeys(workers, (0.0, time.monotonic()))

    def _check_workers(self, may_pause: bool) -> None:
        """Dask starts no task on a worker that it has paused, but lets those under way go on."""
        found, now = self.client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
        for address, (heartbeat, seen) in self._needed.items():
            if not (state := found.get(address)):
                raise worker_loss(address, "died or left the cluster")
            is_paused = state["status"] == "paused" and not may_pause
            if state["last_seen"] != heartbeat and not is_paused:
                self._needed[address] = state["last_seen"], now
            elif now - seen > _SILENT_SECONDS:
                how = "paused for lack of memory" if is_paused else "silent"
                raise worker_loss(address, f"has been {how} for {_SILENT_SECONDS:.0f} seconds")

    def wait(self, futures: list[Future], look: Callable[[], bool] = lambda: False) -> None:
        """Until all are done. Raises the first error, or the loss of a worker that is needed.

        `look` is called now and then, and tells whether all these tasks are under way.
        """
        next_look = time.monotonic() + _WAIT_SECONDS
        while futures:
            with suppress(TimeoutError):
                wait(futures, _WAIT_SECONDS, "FIRST_COMPLETED")
            failed = [future for future in futures if future.status in ("error", "cancelled")]
            if self._needed and (failed or time.monotonic() > next_look):
                self._check_workers(may_pause=look())
                next_look = time.monotonic() + _WAIT_SECONDS
            if failed:
                failed[0].result()
            futures = [future for future in futures if future.status != "finished"]

    def gather(self, futures: list[Future]) -> list[Any]:
        if self._needed:
            self.wait(futures)
        return self.client.gather(futures)


def worker_loss(address: str, what: str) -> RuntimeError:
    return RuntimeError(
        f"The worker at {address} {what}, and boosting cannot go on without its rows. Its log may "
        "tell why. Fit again; with warm_start=True, a long fit can be made in stages."
    )
