"""Lets a worker use freed arrays again while it fits.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, under which glibc hands every array of over 128 kB back to
the system. Each new one is then faulted in page by page, which costs more than sending it does.
That is lifted only while a task computes: for a whole fit, it would raise the peak by a quarter.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import get_worker

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for them
_threads: set[int] = set()  # that keep blocks now
_lock = threading.Lock()


def _set_thresholds(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, trim)
    libc.mallopt(_MMAP_THRESHOLD, mmap)
    libc.malloc_trim(0)


@contextmanager
def keeping_freed_blocks() -> Iterator[None]:
    """Let glibc keep freed blocks, as is its default. The last task to end releases them."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (trim.isdigit() and get_worker().nanny and platform.libc_ver()[0] == "glibc"):
        yield
        return
    with _lock:
        if not _threads:
            _set_thresholds(2**26, 2**25)
        _threads.add(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _threads.remove(threading.get_ident())
            if not _threads:
                _set_thresholds(int(trim), int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
