"""Meters for time, memory and size."""

import ctypes
import gc
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter

# A case that has run for this long is not repeated: its noise is already small beside it.
LONG_SECONDS = 3.0


def seconds(action: Callable[[], object], device: str = "cpu") -> float:
    """The wall time of `action`, with all the work that it queued on the device."""
    synchronize(device)
    start = perf_counter()
    action()
    synchronize(device)
    return perf_counter() - start


def best_of(repeats: int, attempt: Callable[[], float]) -> float:
    """The least of up to `repeats` times that `attempt` reports."""
    times = [attempt()]
    while len(times) < repeats and sum(times) < LONG_SECONDS:
        times.append(attempt())
    return min(times)


def synchronize(device: str) -> None:
    if device == "cuda":
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


def watch_memory() -> Callable[[], int | None]:
    """Return a function that tells how far resident memory has peaked above its present level.

    It reads Linux's high-water mark, which misses no short peak and takes no time from the fit.
    Elsewhere it gives None.
    """
    gc.collect()
    # Pages that malloc kept from the warm-up would be used again without being counted.
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        start = high_water_mark()
    except (OSError, IndexError):
        return lambda: None
    return lambda: high_water_mark() - start


def high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class ByteCounter:
    """A file that keeps only its length, as a pickled forest can take gigabytes."""

    total = 0

    def write(self, data: bytes) -> None:
        self.total += memoryview(data).nbytes


def pickled_bytes(model: object) -> int:
    counter = ByteCounter()
    pickle.dump(model, counter, protocol=5)
    return counter.total
