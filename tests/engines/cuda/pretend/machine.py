"""The cards, their memory, and a log of what they are asked to do.

A test changes a field of `cards[n]`. A whole process takes its cards from the environment:
PRETEND_GPU_CAPABILITY=6.1, PRETEND_GPU_MEMORY and PRETEND_GPU_SHARED_MEMORY in bytes, and
CUDA_VISIBLE_DEVICES.
"""

import bisect
import ctypes
import itertools
import mmap
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from cupy_backends.cuda.api.runtime import CUDARuntimeError

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE = 1, 2, 3, 100, 101
NOT_READY, ILLEGAL_ADDRESS = 600, 700
REFUSED_IN_CAPTURE, CAPTURE_INVALIDATED, CAPTURE_IMPLICIT, CAPTURED_EVENT = 900, 901, 906, 907
HOST = "host"
_POISON = 0xA5
_N_CARDS = 2


@dataclass
class Card:
    capability: tuple[int, ...] = tuple(
        map(int, os.environ.get("PRETEND_GPU_CAPABILITY", "9.0").split("."))
    )
    total_bytes: int = int(os.environ.get("PRETEND_GPU_MEMORY", 2**32))
    shared_bytes: int = int(os.environ.get("PRETEND_GPU_SHARED_MEMORY", 227 * 1024))
    n_processors: int = 2
    used_bytes: int = 0


def _count_visible() -> int:
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    return len(list(itertools.takewhile(lambda name: name in map(str, range(_N_CARDS)), named)))


cards = [Card() for _ in range(_count_visible())]
lock = threading.RLock()
handles = itertools.count(16)  # for streams, events, graphs, modules and kernels


class _Current(threading.local):
    device = 0


current = _Current()


def error(status: int, detail: str) -> CUDARuntimeError:
    failure = CUDARuntimeError(status)
    failure.add_note(f"The pretend device says: {detail}")
    return failure


class Entry(NamedTuple):
    """One request to a device."""

    kind: str  # allocate, free, compile, launch, copy, fill, graph or wait
    device: int
    stream: int | None = None
    name: str = ""  # of a kernel, or such as "host to 0" for a copy
    n_bytes: int = 0
    is_pinned: bool = False  # whether a copy's side on the host is


_logs: list[list[Entry]] = []


@contextmanager
def logging():
    """Yields a list that gains an `Entry` for each request, from any thread."""
    _logs.append(log := [])
    try:
        yield log
    finally:
        _logs[:] = [other for other in _logs if other is not log]


def note(
    kind: str, stream: int | None = None, name: str = "", n_bytes: int = 0, is_pinned: bool = False
) -> None:
    for log in _logs:
        log.append(Entry(kind, current.device, stream, name, n_bytes, is_pinned))


class _Allocation(NamedTuple):
    pages: mmap.mmap
    n_bytes: int
    owner: int | str  # a device, or HOST for pinned memory
    is_managed: bool


_allocations: dict[int, _Allocation] = {}
_starts: list[int] = []


def allocate(n_bytes: int, owner: int | str, is_managed: bool = False) -> int:
    """Return the address of new memory, full of rubbish. Managed memory comes in any size."""
    if owner != HOST:
        card = cards[owner]
        if card.used_bytes + n_bytes > card.total_bytes and not is_managed:
            raise error(OUT_OF_MEMORY, f"{n_bytes:,} bytes do not fit.")
        card.used_bytes += n_bytes
        note("allocate", n_bytes=n_bytes)
    pages = mmap.mmap(-1, max(n_bytes, 1), mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    ctypes.memset(start, _POISON, n_bytes)
    _allocations[start] = _Allocation(pages, n_bytes, owner, is_managed)
    bisect.insort(_starts, start)
    return start


def release(start: int) -> None:
    _starts.remove(start)
    _, n_bytes, owner, _ = _allocations.pop(start)
    if owner != HOST:
        cards[owner].used_bytes -= n_bytes
        note("free", n_bytes=n_bytes)


def allocation_at(address: int) -> _Allocation | None:
    with lock:
        start = _starts[bisect.bisect_right(_starts, address) - 1] if _starts else None
        if start and start <= address < start + _allocations[start].n_bytes:
            return _allocations[start]
    return None


def owner_of(address: int) -> int | str | None:
    """Return the device that holds this address, HOST if it is pinned, and else None."""
    return allocation.owner if (allocation := allocation_at(address)) else None
