"""NumPy in place of Thrust and of CUB's device-wide routines, which CuPy ships as machine code."""

import ctypes
import math
from functools import partial

import cupy
import numpy as np
from cupy.cuda import compiler, cub, thrust

from . import machine, streams
from .compiler import compile_module

_REDUCTIONS = {
    cub.CUPY_CUB_SUM: np.sum,
    cub.CUPY_CUB_PROD: np.prod,
    cub.CUPY_CUB_MIN: np.min,
    cub.CUPY_CUB_MAX: np.max,
    cub.CUPY_CUB_ARGMIN: np.argmin,
    cub.CUPY_CUB_ARGMAX: np.argmax,
}
_SCANS = {cub.CUPY_CUB_CUMSUM: np.cumsum, cub.CUPY_CUB_CUMPROD: np.cumprod}


def _memory(address, shape, dtype, order="C"):
    """Device memory as a NumPy array, which does not keep it alive."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * n_bytes).from_address(address), order=order)


def _view(array):
    return _memory(
        array.data.ptr, array.shape, array.dtype, "C" if array.flags.c_contiguous else "F"
    )


def _launch(name, target, compute):
    def work():
        with np.errstate(all="ignore"):
            target[...] = compute()

    stream = streams.find(cupy.cuda.get_current_stream().ptr)
    machine.note("launch", stream.handle, name)
    stream.queue(work)


def _sort(dtype, address, work_space, shape, descending=False):
    assert not descending, "The pretend device sorts only upwards."
    values = _memory(address, shape, dtype)
    _launch("thrust::sort", values, partial(np.sort, values, stable=True))


def _argsort(dtype, indices, address, work_space, shape, descending=False):
    assert not descending, "The pretend device sorts only upwards."
    compute = partial(np.argsort, _memory(address, shape, dtype), stable=True)
    _launch("thrust::argsort", _memory(indices, shape, np.int64), compute)


def _lexsort(dtype, indices, address, n_keys, n_rows):
    compute = partial(np.lexsort, _memory(address, (n_keys, n_rows), dtype))
    _launch("thrust::lexsort", _memory(indices, (n_rows,), np.int64), compute)


def _reduce(array, operation, axes, kept_axes, out=None, keepdims=False, segment_size=0):
    reduce, values, axis = _REDUCTIONS[operation], _view(array), axes if kept_axes else None
    if reduce not in (np.sum, np.prod) and not all(array.shape[axis] for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {reduce.__name__}")
    shape = [size if at in kept_axes else 1 for at, size in enumerate(array.shape)]
    result = cupy.empty(
        shape if keepdims else [shape[at] for at in kept_axes],
        np.int64 if reduce in (np.argmin, np.argmax) else array.dtype,
        "C" if array.flags.c_contiguous else "F",
    )
    _launch("cub::reduce", _view(result), partial(reduce, values, axis, keepdims=bool(keepdims)))
    if out is None:
        return result
    out[...] = result
    return out


def _scan(array, operation):
    values = _view(array)
    _launch("cub::scan", values, partial(_SCANS[operation], values, dtype=array.dtype))
    return array


def replace_libraries():
    """After CuPy's import."""
    compiler._compile_module_with_cache = partial(
        compile_module, compiler._compile_module_with_cache
    )
    thrust.sort, thrust.argsort, thrust.lexsort = _sort, _argsort, _lexsort
    cub.device_reduce = cub.device_segmented_reduce = _reduce
    cub.device_scan = _scan
    cub.cub_histogram = lambda *_: None  # CuPy then takes a kernel of its own.
