"""Every engine that the tests hold to the array engine's bits, and a way to fit on any of them."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

from gputrees.engines.array import ArrayEngine

# Under `ci/pretend-gpu`. That device is as slow as the emulator, so its problems are small too.
IS_PRETEND = find_spec("pretend_gpu") is not None


# Each engine is imported on first use, so that the GPU tests need none of the others' packages.
def _strict():
    import array_api_strict

    return ArrayEngine(array_api_strict, array_api_strict.Device("device1"), "strict")


def _cpu():
    from gputrees.engines.cpu import CpuEngine

    return CpuEngine(2)


def _emulated():
    from tests.engines.cuda.emulator import emulated_engine

    return emulated_engine()


def _on_gpu(factory):
    from gputrees.engines import cuda

    return getattr(cuda, factory)(0)


MAKERS = {
    "array": ArrayEngine,
    "strict": _strict,
    "cpu": _cpu,
    "emulated": _emulated,
    "cuda": lambda: _on_gpu("cuda_engine"),
    "cupy": lambda: _on_gpu("cupy_array_engine"),
}
CUDA, CUPY = (pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cupy"))
THREE_ENGINES = ["array", "cpu", "emulated", CUDA]
OTHERS = ["cpu", "emulated", "strict", CUDA, CUPY]


@contextmanager
def using(engine):
    """Make every fit and prediction run on this engine, or on the one of this name."""
    make = MAKERS[engine] if isinstance(engine, str) else lambda: engine
    with mock.patch("gputrees.engines.choice.make_engine", lambda *_: make()):
        yield


def fit_on(engine, estimator, *data, **more):
    with using(engine):
        return clone(estimator).fit(*data, **more)


def assert_same_trees(model, expected):
    for name, found, wanted in zip(
        model.trees_._fields, model.trees_, expected.trees_, strict=True
    ):
        np.testing.assert_array_equal(found, wanted, err_msg=name, strict=True)
