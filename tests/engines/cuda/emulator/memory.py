"""Copies of a launch's arrays that touch an unreadable page, so that an overrun faults."""

import ctypes
import mmap

import numpy as np

POISON = 0xA5

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Fenced:
    """Memory between two unreadable pages."""

    def __init__(self, n_bytes: int) -> None:
        self.size = max(1 << n_bytes.bit_length(), 1 << 20)
        self.bytes = np.frombuffer(mmap.mmap(-1, self.size + 2 * mmap.PAGESIZE), np.uint8)
        self.start = self.bytes.ctypes.data + mmap.PAGESIZE
        for fence in (self.start - mmap.PAGESIZE, self.start + self.size):
            _libc.mprotect(fence, mmap.PAGESIZE, 0)


_regions: dict[int, _Fenced] = {}


class GuardedCopies:
    """For one launch at a time. Arrays touch the fence after them, or the one before."""

    def __init__(self, fence_before: bool) -> None:
        self._fence_before = fence_before
        self._addresses: dict[tuple[int, int], int] = {}
        self._writable: dict[int, np.ndarray] = {}

    def reserve(self, n_bytes: int, key: int = 0) -> int:
        """The address of `n_bytes` of guarded memory."""
        slot = len(self._addresses)
        if slot not in _regions or _regions[slot].size < n_bytes:
            _regions[slot] = _Fenced(n_bytes)
        region = _regions[slot]
        address = region.start if self._fence_before else region.start + region.size - n_bytes
        self._addresses[key, n_bytes] = address
        return address

    def address_of(self, array: np.ndarray, writable: bool) -> int:
        """Where the copy of `array` lies."""
        original = array.__array_interface__["data"][0]
        address = self._addresses.get((original, array.nbytes))
        if address is None:
            address = self.reserve(array.nbytes, original)
            ctypes.memmove(address, original, array.nbytes)
        if writable and array.nbytes:
            self._writable[address] = array
        return address

    def copy_back(self) -> None:
        """Bring what the kernel wrote to the original arrays."""
        for address, array in self._writable.items():
            ctypes.memmove(array.ctypes.data, address, array.nbytes)
