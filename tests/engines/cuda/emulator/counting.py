"""Counts the host reads that array code would cause on a GPU, the implicit ones included."""

import contextlib
import sys
from collections import Counter

import numpy as np

from gputrees.core.arrays import to_host
from tests.engines.cuda.emulator.runtime import EmulatedRuntime

# In CuPy these wait for the device, mostly because their data decide the size of their result.
_WAITING_FUNCTIONS = {np.nonzero, np.flatnonzero, np.unique, np.unique_values, np.bincount}
_REPEAT = np.repeat.__wrapped__.__code__
_VIEWS = {np.reshape, np.permute_dims, np.broadcast_to}

_events = Counter()


def _plain(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


def _on_device(value):
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).view(DeviceArray)
    return value


def _has_mask(index):
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts)


def _reading(name):
    def method(self):
        _events["reads"] += 1
        return getattr(_plain(self), name)()

    return method


class DeviceArray(np.ndarray):
    """An array whose values the host cannot know. Whatever is computed from it is one too."""

    __bool__, __int__, __float__ = map(_reading, ("__bool__", "__int__", "__float__"))
    item, tolist, nonzero = map(_reading, ("item", "tolist", "nonzero"))

    def __getitem__(self, index):
        _events["reads"] += _has_mask(index)
        return _on_device(_plain(self)[_plain(index)])

    def __setitem__(self, index, value):
        _events.update(operations=1, reads=_has_mask(index))
        _plain(self)[_plain(index)] = _plain(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function, types, arguments, options):
        repeats_unevenly = function is np.repeat and isinstance(arguments[1], np.ndarray)
        _events["reads"] += function in _WAITING_FUNCTIONS or repeats_unevenly
        _events["operations"] += function not in _VIEWS
        options = {name: _plain(value) for name, value in options.items()}
        return _on_device(function(*_plain(arguments), **options))


class _Namespace:
    """NumPy, but that a copy on the device stays there."""

    def __getattr__(self, name):
        return getattr(np, name)

    def asarray(self, array, **options):
        _events["operations"] += 1
        return _on_device(np.asarray(array, **options))


def _watch_calls(frame, event, _):
    if event == "call" and frame.f_code is to_host.__code__:
        _events["reads"] += isinstance(frame.f_locals["array"], DeviceArray)
    # NumPy does not dispatch on the counts of `repeat`.
    if event == "call" and frame.f_code is _REPEAT:
        _events["reads"] += isinstance(frame.f_locals["repeats"], DeviceArray)


class CountingRuntime(EmulatedRuntime):
    """An emulated device that also sees the array code that runs inside `counting`."""

    xp = _Namespace()

    def zeros(self, shape, dtype):
        return _on_device(super().zeros(shape, dtype))

    def asarray(self, array):
        return _on_device(super().asarray(_plain(array)))

    def _totals(self):
        return Counter(
            launches=self.launches.total(),
            reads=self.n_reads + _events["reads"],
            allocations=self.n_allocations,
            operations=_events["operations"],
        )

    @contextlib.contextmanager
    def counting(self):
        """Yields a counter that ends with the launches, reads, allocations and array operations."""
        counts, before, profiler = Counter(), self._totals(), sys.getprofile()
        sys.setprofile(_watch_calls)
        try:
            yield counts
        finally:
            sys.setprofile(profiler)
        counts.update(self._totals() - before)
