"""Streams that run their work as late as CUDA allows: only when something waits for it.

So a missing wait is no rare race here. Whoever reads too early always finds rubbish.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable

from . import machine
from .machine import error, lock

LEGACY, PER_THREAD = 1, 2  # CUDA's own handles. 0 is the legacy stream too.
_MOST_PENDING = 1024  # CUDA's queue of launches has an end too

_streams: dict[object, "Stream"] = {}


def _without_collection(work: Callable[[], object]) -> None:
    """A finalizer that frees memory would run the stream's later work in the middle of this."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        work()
    finally:
        if was_enabled:
            gc.enable()


class Capture:
    """Work that is being recorded as a graph, and not run."""

    def __init__(self, is_relaxed: bool) -> None:
        self.steps: list[Callable[[], object]] = []
        self.is_relaxed, self.is_valid = is_relaxed, True

    def refuse(self, what: str, status: int = machine.REFUSED_IN_CAPTURE) -> None:
        self.is_valid = False
        raise error(status, f"{what} is not allowed while a stream is capturing.")


class Stream:
    def __init__(self, handle: int, is_blocking: bool) -> None:
        self.handle, self.device, self.is_blocking = handle, machine.current.device, is_blocking
        self.pending: deque[Callable[[], object]] = deque()
        self.n_queued = 0
        self.capture: Capture | None = None

    @property
    def n_done(self) -> int:
        return self.n_queued - len(self.pending)

    def _follow_others(self) -> None:
        """The legacy stream and the blocking ones of its device wait for each other."""
        for other in on_device(self.device):
            if other.is_blocking and (other.handle == LEGACY) != (self.handle == LEGACY):
                if other.capture:
                    other.capture.refuse("Using the legacy stream", machine.CAPTURE_IMPLICIT)
                other.run()

    def queue(self, work: Callable[[], object]) -> None:
        with lock:
            if self.capture:
                if not self.capture.is_valid:
                    raise error(machine.CAPTURE_INVALIDATED, "An earlier call broke this capture.")
                self.capture.steps.append(work)
                return
            if self.is_blocking:
                self._follow_others()
            self.pending.append(work)
            self.n_queued += 1
            self.run(self.n_queued - _MOST_PENDING)

    def run(self, n_works: int | None = None) -> None:
        """Catch up with the first `n_works` that were ever queued, or with all."""
        with lock:
            while self.pending and (n_works is None or self.n_done < n_works):
                _without_collection(self.pending.popleft())

    def wait(self) -> None:
        if self.capture:
            self.capture.refuse("Waiting for the stream")
        machine.note("wait", self.handle)
        if self.is_blocking:
            self._follow_others()
        self.run()


def create(is_blocking: bool) -> int:
    handle = next(machine.handles)
    _streams[handle] = Stream(handle, is_blocking)
    return handle


def destroy(handle: int) -> None:
    _streams.pop(handle).run()


def find(handle: int) -> Stream:
    if handle > PER_THREAD:
        return _streams[handle]
    key = machine.current.device, handle == PER_THREAD and threading.get_ident()
    if key not in _streams:
        _streams[key] = Stream(handle or LEGACY, True)
    return _streams[key]


def on_device(device: int) -> list[Stream]:
    return [stream for stream in list(_streams.values()) if stream.device == device]


def refuse_in_strict_capture(what: str) -> None:
    """Only a capture in relaxed mode lets memory come and go."""
    for stream in list(_streams.values()):
        if stream.capture and not stream.capture.is_relaxed:
            stream.capture.refuse(what)
