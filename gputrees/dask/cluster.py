"""Puts tasks and data on a cluster so that no worker's death loses them, and takes them off."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self
from weakref import WeakSet

import dask
from distributed import Client, Future, get_client


def current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _receive(value: Any) -> Any:
    return value


def send(client: Client, value: Any) -> Future:
    """`value` on the cluster. Workers copy it from each other, each at most once.

    Scattered data dies with its worker. As a task, the scheduler can hand it out again.
    """
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        # Inside a partial, Dask does not search the value for keys, or rebuild its tuples.
        return client.submit(partial(_receive, value), pure=False)


class Cluster:
    """The futures of one fit. All are released on exit, even those that a traceback holds."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._futures: WeakSet[Future] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future in list(self._futures):
            future.release()

    def _own(self, futures: list[Future]) -> list[Future]:
        self._futures.update(futures)
        return futures

    def threads(self) -> dict[str | None, int]:
        """Each worker's threads. With no worker, one for whichever comes: tasks make it come."""
        return self.client.nthreads() or {None: 1}

    def send(self, value: Any) -> Future:
        return self._own([send(self.client, value)])[0]

    def compute(self, collections: list[Any]) -> list[Future]:
        return self._own(self.client.compute(collections))

    def map(self, task: Callable[..., Any], *arguments: list[Any]) -> list[Future]:
        return self._own(self.client.map(task, *arguments, pure=False))

    def submit(self, task: Callable[..., Any], *arguments: Any, near: str | None = None) -> Future:
        """`near` is the worker to run on, unless it dies or another is idle."""
        place = {"workers": [near], "allow_other_workers": True} if near else {}
        return self._own([self.client.submit(task, *arguments, pure=False, **place)])[0]
