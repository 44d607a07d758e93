"""The two answers to a lack of memory: refuse a job at once, or do it in smaller pieces.

Whatever can estimate its size passes that to `require` before it allocates. Whatever can be divided
runs through `Halving`. `engines.hardware` adds the last resort, which is the CPU in place of a GPU.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from gputrees.core.host_memory import free_host_bytes

Result = TypeVar("Result")
HOST = "the host"
SMALL_BYTES = 2**20  # Asking how much is free takes longer than allocating this much.


class Device(Protocol):
    """The part of an engine that tells of its memory."""

    name: str

    def free_bytes(self) -> int: ...


class Refusal(MemoryError):
    """A MemoryError that already says what happened and what to do."""

    is_of_host = False  # If the host lacks the room, no other device can take the job.


def require(what: str, needed: int, advice: str, free: int | None = None, of: str = HOST) -> None:
    """Refuse `what` if it needs more bytes than are free: by default, than the host has now."""
    if free is None:
        free = free_host_bytes() if needed > SMALL_BYTES else needed
    if needed > free:
        error = Refusal(
            f"{what} needs at least {needed:,} bytes, but {of} has {free:,} bytes free. {advice}"
        )
        error.is_of_host = of == HOST
        raise error


@contextmanager
def explaining(device: Device, what: str, needed: int, advice: str) -> Iterator[None]:
    """Say what to do about an allocation that fails although the estimate allowed it."""
    try:
        yield
    except Refusal:
        raise
    except MemoryError as error:
        free = f"{device.name} now has {device.free_bytes():,} bytes free"
        if device.name != "cpu":
            free += f", and the host {free_host_bytes():,}"
        cause = str(error).rstrip(".") or "an allocation failed"
        raise Refusal(
            f"{what} ran out of memory: {cause}. It was expected to take {needed:,} bytes, and "
            f"{free}. {advice}"
        ) from error


class Halving:
    """Works through rows or trees in pieces, which get half as large after each MemoryError."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(
        self,
        work: Callable[[int, int], Result],
        start: int,
        stop: int,
        make_room: Callable[[], None] = lambda: None,
    ) -> Iterator[Result]:
        """Yield `work(first, end)` for each piece. A piece of one is tried twice at most."""
        is_last_try = False
        while start < stop:
            size = min(self.size, stop - start)
            try:
                yield work(start, start + size)
            except MemoryError:
                if is_last_try:
                    raise
                self.size, is_last_try = max(size // 2, 1), size == 1
                make_room()
            else:
                start, is_last_try = start + size, False
