"""CuPy picks a loop for its operands with no GPU, so its choices can be held to NumPy's."""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees.engines.array import ArrayEngine
from tests.engines.cuda.test_fits import MODELS, results

cupy = pytest.importorskip("cupy")

pytestmark = pytest.mark.filterwarnings("ignore:.*in every tree's bag")

_SCATTER_TYPES = {"add": ("int32", "int64", "uint64", "float64"), "maximum": ("int32", "uint64")}
_calls = set()


def _plain(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, Watched) else value


def _watched(value):
    if isinstance(value, tuple):
        return tuple(map(_watched, value))
    return value.view(Watched) if isinstance(value, np.ndarray) else value


def _kind(operand):
    """An array's dtype, or a Python scalar with its type, as 1 and 1.0 are equal."""
    return operand.dtype if hasattr(operand, "dtype") else (type(operand), operand)


class Watched(np.ndarray):
    """An array that records the types in each elementwise operation on it, or on its results."""

    def __array_ufunc__(self, ufunc, method, *operands, **options):
        options = {name: _plain(value) for name, value in options.items()}
        result = getattr(ufunc, method)(*_plain(operands), **options)
        if method == "at":
            assert operands[0].dtype.name in _SCATTER_TYPES[ufunc.__name__]
        elif method == "__call__":
            _calls.add((ufunc.__name__, tuple(map(_kind, operands)), result.dtype))
        return _watched(result)

    def __array_function__(self, function, types, arguments, options):
        result = function(*_plain(arguments), **{k: _plain(v) for k, v in options.items()})
        if function is np.where:
            _calls.add(("where", tuple(map(_kind, arguments)), result.dtype))
        return _watched(result)


class _WatchedNumPy:
    def __getattr__(self, name):
        found = getattr(np, name)
        if name in ("arange", "empty", "full", "zeros"):
            return lambda *arguments, **options: _watched(found(*arguments, **options))
        return found


class _WatchedEngine(ArrayEngine):
    def asarray(self, array):
        return _watched(super().asarray(array))


def _stand_in(kind):
    """What CuPy's dispatch takes for an operand. The array's memory is never touched."""
    if isinstance(kind, tuple):
        return cupy._core._scalar.CScalar(kind[1])
    memory = cupy.cuda.UnownedMemory(512, 8, None, device_id=0)
    return cupy.ndarray((1,), kind, cupy.cuda.MemoryPointer(memory, 0))


def cupy_result_type(name, kinds):
    """The dtype that CuPy would return. Raises if it has no loop, or a scalar does not fit it."""
    ufunc = cupy._sorting.search._where_ufunc if name == "where" else getattr(cupy, name)
    operands = list(map(_stand_in, kinds))
    loop = ufunc._ops.guess_routine(name, {}, operands, None, ufunc._out_ops)
    for kind, dtype in zip(kinds, loop.in_types, strict=True):
        if isinstance(kind, tuple):
            np.asarray(kind[1], dtype)
    return np.dtype(loop.out_types[0])


def test_a_scalar_that_cupy_cannot_hold_is_noticed():
    assert cupy_result_type("add", (np.dtype(np.uint64), (int, 2**63))) == np.uint64
    with pytest.raises(OverflowError):
        cupy_result_type("where", (np.dtype(bool), (int, 2**31), np.dtype(np.int32)))


def test_cupy_gives_every_elementwise_operation_of_a_fit_numpys_type():
    _calls.clear()
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(300, 2)), rng.integers(2**60, 2**62, (300, 2))
    counts = gputrees.GradientBoostingRegressor(2, loss="poisson")
    with mock.patch("gputrees.core.arrays.np", _WatchedNumPy()):
        for model in MODELS:
            results(_WatchedEngine(), model)
        with mock.patch("gputrees.estimators.base.make_engine", lambda *_: _WatchedEngine()):
            for model in [*MODELS, counts]:
                for X in wide:
                    clone(model).fit(X, np.arange(300) % 2).predict(X)
    assert len(_calls) > 200
    found = {(name, kinds, cupy_result_type(name, kinds)) for name, kinds, _ in _calls}
    assert found == _calls
