"""Lists and tensors as NumPy or CuPy arrays, without a copy where possible."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from gputrees.core.arrays import Array
from gputrees.tables.columns import FLOAT64_WHOLE

# DLPack's device types: plain and pinned host memory, then CUDA and CUDA managed memory.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)


def gpu_of(array: Array) -> int | None:
    return None if isinstance(array, np.ndarray) else int(array.device.id)


def device_of(array: Array) -> AbstractContextManager[Any]:
    """Make the device of `array` current. CuPy computes on that device, not on the array's."""
    return nullcontext() if isinstance(array, np.ndarray) else array.device


def on_device(gpu: int | None) -> AbstractContextManager[Any]:
    return nullcontext() if gpu is None else sys.modules["cupy"].cuda.Device(gpu)


def namespace_on(gpu: int | None) -> Any:
    return np if gpu is None else sys.modules["cupy"]


def is_sparse(data: Any) -> bool:
    modules = map(sys.modules.get, ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module.issparse(data) for module in modules if module)


def check_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported in {name}. Pass the real and imaginary parts separately."
        )


def as_array(data: Any, name: str) -> Array:
    """Convert `data` to NumPy, or to CuPy if it is on a GPU. A mask stays if it hides a value."""
    array = _unwrap(data, name)
    check_real(array.dtype, name)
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
    if is_sparse(data):
        return data.toarray()
    if hasattr(data, "__dlpack__"):
        return _from_dlpack(data, name)
    if hasattr(data, "__cuda_array_interface__"):
        return _import_cupy(name).asarray(data)
    return np.asarray(data)


def _from_sequence(rows: list | tuple, name: str) -> np.ndarray:
    try:
        objects = _objects_if_text(rows)
        array = np.asarray(rows) if objects is None else objects
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged: its rows differ in length, or a cell holds a sequence. "
            "Give every row one value for each column, with None for missing."
        ) from error
    kind = array.dtype.kind
    if kind in "biucO" or (kind in "mM" and isinstance(rows[0], np.ndarray)):
        return array
    if kind == "f" and not (np.abs(array) >= np.float64(FLOAT64_WHOLE)).any():
        return array
    # NumPy's common type would round large integers, and merge times of different kinds.
    return np.array(rows, dtype=object)


def _objects_if_text(rows: list | tuple) -> np.ndarray | None:
    """NumPy would turn numbers beside text into text, and give each cell the longest one's room."""
    if all(isinstance(row, np.ndarray) and row.dtype.kind not in "SU" for row in rows):
        return None
    objects = np.array(rows, dtype=object)
    types = set(map(type, objects.flat))
    if types & {list, tuple}:
        raise ValueError("A cell holds a sequence.")
    return objects if any(issubclass(each, str | bytes) for each in types) else None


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
