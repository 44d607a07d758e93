"""Lists, sparse matrices and tensors as NumPy or CuPy arrays, without a copy where possible."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import psutil
from array_api_compat import is_cupy_array, is_torch_array

from gputrees.core.arrays import Array
from gputrees.tables.columns import FLOAT64_WHOLE

# DLPack's device types: plain and pinned host memory, then CUDA and CUDA managed memory.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)


def gpu_of(array: Array) -> int | None:
    return None if isinstance(array, np.ndarray) else int(array.device.id)


def device_of(array: Array) -> AbstractContextManager[Any]:
    """The context to work on `array` in: CuPy computes on the current device, not the array's."""
    return nullcontext() if isinstance(array, np.ndarray) else array.device


def as_array(data: Any, name: str) -> Array:
    """`data` in NumPy, or in CuPy if it is on a GPU. It is masked only if it hides a value."""
    array = _unwrap(data, name)
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported in {name}. Pass the real and imaginary parts separately."
        )
    if _is_exotic_float(array.dtype):
        with device_of(array):
            return array.astype(np.float32)
    return array


def _is_exotic_float(dtype: Any) -> bool:
    return str(dtype).rpartition(".")[2].startswith(("bfloat", "float8", "float6_", "float4"))


def _unwrap(data: Any, name: str) -> Array:
    if isinstance(data, np.ndarray):
        if isinstance(data, np.ma.MaskedArray) and (data.dtype.names or data.mask.any()):
            return data
        return np.asarray(data)
    if isinstance(data, list | tuple):
        return _from_sequence(data, name)
    if is_cupy_array(data):
        return data
    for module in ("scipy.sparse", "cupyx.scipy.sparse"):
        if module in sys.modules and sys.modules[module].issparse(data):
            return _from_sparse(data, name)
    if hasattr(data, "__dlpack__"):
        return _from_dlpack(data, name)
    if hasattr(data, "__cuda_array_interface__"):
        return _import_cupy(name).asarray(data)
    return np.asarray(data)


def _from_sequence(rows: list | tuple, name: str) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged: its rows differ in length, or a cell holds a sequence. "
            "Give every row one value for each column, with None for missing."
        ) from error
    kind = array.dtype.kind
    if kind in "biuc" or (kind in "mM" and isinstance(rows[0], np.ndarray)):
        return array
    if kind == "f" and not (np.abs(array) >= np.float64(FLOAT64_WHOLE)).any():
        return array
    # NumPy's common type would round large integers, and turn numbers beside text into text.
    return np.array(rows, dtype=object)


def _from_sparse(matrix: Any, name: str) -> Array:
    needed = int(np.prod(matrix.shape, dtype=object)) * matrix.dtype.itemsize
    free = psutil.virtual_memory().available
    # The other half is for the encoded table and the model.
    if needed > free // 2:
        raise ValueError(
            f"{name} is a sparse matrix of shape {matrix.shape}, and trees need it dense. That "
            f"takes {needed:,} bytes, over half of the {free:,} that are free. Use fewer rows or "
            "columns, or pass categories as they are and not one-hot encoded."
        )
    return matrix.toarray()


def _from_dlpack(tensor: Any, name: str) -> Array:
    if is_torch_array(tensor):
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if _is_exotic_float(tensor.dtype):
            tensor = tensor.float()
    elif _is_exotic_float(getattr(tensor, "dtype", None)):
        tensor = tensor.astype("float32")
    try:
        device_type = tensor.__dlpack_device__()[0]
        if device_type in _HOST_DEVICES:
            return np.from_dlpack(tensor)
        if device_type in _CUDA_DEVICES:
            return _import_cupy(name).from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise ValueError(
            f"{name} cannot be shared through DLPack ({error}). Pass a dense array on one device."
        ) from error
    raise ValueError(f"{name} is on a device that is neither a CPU nor CUDA. Move it to the CPU.")


def _import_cupy(name: str) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ValueError(
            f"{name} is on a GPU, but CuPy is not installed. Install gputrees[cuda12] or "
            f"gputrees[cuda13], or move {name} to the CPU."
        ) from error
    return cupy
