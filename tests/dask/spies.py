"""Watching and killing the workers of the tests' own cluster."""

import os
import time
from contextlib import contextmanager
from itertools import chain
from pkgutil import resolve_name
from unittest import mock

import numpy as np

_calls = []
_patches = []


def _patch(target, before):
    owner, _, name = target.rpartition(".")
    original = getattr(resolve_name(owner), name)

    def spy(*arguments, **keywords):
        _calls.append(before(*arguments))
        return original(*arguments, **keywords)

    _calls.clear()
    _replace(target, spy)


def _replace(target, replacement):
    _patches.append(mock.patch(target, replacement))
    _patches[-1].start()


def _restore():
    if _patches:  # A worker that has restarted has none.
        _patches.pop().stop()


def _recorded():
    return _calls


@contextmanager
def spying(client, target, before=lambda *_: None):
    """Workers call `before` ahead of `target`. Yields a function that lists each one's results."""
    client.run(_patch, target, before)
    try:
        yield lambda: list(client.run(_recorded).values())
    finally:
        client.run(_restore, on_error="ignore")


@contextmanager
def patching(client, target, replacement):
    client.run(_replace, target, replacement)
    try:
        yield
    finally:
        client.run(_restore, on_error="ignore")


def die_once(marker):
    """End this worker's process on the spot, unless another has made `marker` and done so."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os._exit(1)


def meet(folder, n_workers):
    """Wait until this many workers are here, so that a fast one cannot take all the work."""
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 30
    while len(os.listdir(folder)) < n_workers and time.monotonic() < deadline:
        time.sleep(0.01)


class WorkersOnly(np.ndarray):
    """An array that refuses to be unpickled in the process of the tests."""

    forbidden_process = None

    def __reduce_ex__(self, protocol):
        return _arrive, (np.asarray(self),)


def _arrive(array):
    assert os.getpid() != WorkersOnly.forbidden_process, "A partition reached the client."
    return array.view(WorkersOnly)


def held_keys(client):
    """What the workers still hold once releases, which are asynchronous, have had time to land."""
    deadline = time.monotonic() + 10
    while True:
        held = client.run(lambda dask_worker: list(dask_worker.data)).values()
        keys = {key for some in held for key in some}
        if not keys or time.monotonic() > deadline:
            return keys
        time.sleep(0.02)


def running_tasks(client):
    """The tasks that workers still run, cancelled ones too, once they have had time to end."""

    def own(dask_worker):
        return list(dask_worker.active_threads.values())

    deadline = time.monotonic() + 30
    while (keys := list(chain(*client.run(own).values()))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return keys
