"""What the array API lacks: scatters, bit casts and moves between devices.

NumPy and CuPy do these natively. Any other namespace borrows NumPy's through DLPack.
"""

import math
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_cupy_array

Array: TypeAlias = Any
Namespace: TypeAlias = Any
_NUMPY = (np.ndarray, np.generic)
_UNSTAGED_BYTES = 2**20


def namespace(array: Array) -> Namespace:
    """The array API namespace of `array`. NumPy's own is standard, and quicker than a wrapper."""
    return np if isinstance(array, _NUMPY) else array_namespace(array)


def to_host(array: Array) -> np.ndarray:
    """Return `array` in NumPy. For an array on a GPU, this waits for the device."""
    if isinstance(array, _NUMPY):
        return np.asarray(array)
    if is_cupy_array(array):
        with array.device:  # Each device has a current stream of its own.
            return array.get()
    xp = namespace(array)
    return np.from_dlpack(array.to_device(xp.__array_namespace_info__().default_device()))


def to_gpu(values: np.ndarray) -> Array:
    """Return `values` as a CuPy array on the current device, in C order."""
    import cupy

    if values.nbytes >= _UNSTAGED_BYTES and values.flags.c_contiguous and values.dtype.isnative:
        # `asarray` would pin as much host memory again, and CuPy would never release it.
        copy = cupy.empty(values.shape, values.dtype)
        copy.set(values)
        return copy
    return cupy.asarray(values, order="C")


def beside(array: Array, values: Any) -> Array:
    """Return host `values` as an array on the device of `array`."""
    if not isinstance(array, _NUMPY) and isinstance(values, np.ndarray) and is_cupy_array(array):
        with array.device:
            return to_gpu(values)
    return namespace(array).asarray(values, device=array.device)


def arange(array: Array, stop: int) -> Array:
    """Return the int64 numbers from 0 up to `stop`, on the device of `array`."""
    xp = namespace(array)
    return xp.arange(stop, dtype=xp.int64, device=array.device)


def full(array: Array, shape: int | tuple[int, ...], value: float, dtype: Any) -> Array:
    """A new array filled with `value`, on the device of `array`."""
    return namespace(array).full(shape, value, dtype=dtype, device=array.device)


def _is_native(array: Array) -> bool:
    return isinstance(array, _NUMPY) or is_cupy_array(array)


def bit_cast(array: Array, dtype: str) -> Array:
    """The bits of `array`, read as another type of the same width."""
    if _is_native(array):
        return array.view(dtype)
    return beside(array, to_host(array).view(dtype))


def lookup(values: Array, indices: Array) -> Array:
    """`values[indices]` along the first axis, for indices of any shape."""
    if _is_native(values):
        return values.take(indices, axis=0)
    xp = namespace(values)
    taken = xp.take(values, flat(indices), axis=0)
    return xp.reshape(taken, (*indices.shape, *values.shape[1:]))


def fetch(values: Array, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]` in NumPy, for flat values and host indices. It waits for a GPU."""
    return to_host(lookup(values, beside(values, indices.ravel()))).reshape(indices.shape)


def pick(values: Array, indices: Array) -> Array:
    """`values[..., indices]`, for one-dimensional indices."""
    if _is_native(values):
        return values.take(indices, axis=-1)
    return namespace(values).take(values, indices, axis=values.ndim - 1)


def flat(array: Array) -> Array:
    return array.reshape(-1) if _is_native(array) else namespace(array).reshape(array, (-1,))


def put(target: Array, indices: Array, values: Array) -> None:
    """`target[indices] = values` along the first axis, for distinct indices."""
    if _is_native(target):
        target[indices] = values
    else:
        changed = to_host(target).copy()
        changed[to_host(indices)] = to_host(values)
        target[...] = beside(target, changed)


def sum_by(groups: Array, values: Array, n_groups: int) -> Array:
    """The sum of `values` in each group. Exact in any order for whole numbers under 2**53."""
    if not _is_native(values):
        return beside(values, sum_by(to_host(groups), to_host(values), n_groups))
    sums = full(values, n_groups, 0, values.dtype)
    namespace(values).add.at(sums, groups, values)
    return sums


def max_by(groups: Array, values: Array, n_groups: int, empty: int) -> Array:
    """The largest of `values` in each group, and at least `empty`. CuPy needs int32 or uint64."""
    if not _is_native(values):
        return beside(values, max_by(to_host(groups), to_host(values), n_groups, empty))
    largest = full(values, n_groups, empty, values.dtype)
    namespace(values).maximum.at(largest, groups, values)
    return largest


def sum_in_order(terms: Array) -> Array:
    """The rows of a float matrix, added first to last. A library sum would choose its own order."""
    total = terms[0, :]
    for row in range(1, terms.shape[0]):
        total = total + terms[row, :]
    return total


def sum_over_rows(terms: Array) -> Array:
    """Sum (k, n_rows, ...) whole numbers over their rows, in two stages.

    CuPy gives each result of a sum along an axis to one block, which would leave a GPU idle.
    """
    xp, (k, n_rows, *others) = namespace(terms), terms.shape
    side = math.isqrt(n_rows)
    square = xp.reshape(terms[:, : side * side, ...], (k, side, side, *others))
    return xp.sum(xp.sum(square, axis=2), axis=1) + xp.sum(terms[:, side * side :, ...], axis=1)


def starts_of(sizes: Array) -> Array:
    """Where consecutive segments of these sizes start, with their total at the end."""
    xp = namespace(sizes)
    if xp is np:  # Its standard function makes two more copies.
        starts = np.zeros(len(sizes) + 1, np.int64)
        starts[1:] = sizes
        return starts.cumsum(out=starts)
    return xp.cumulative_sum(xp.astype(sizes, xp.int64, copy=False), include_initial=True)


def spread(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """List the elements of the segments `[start, start + size)`: their segments and positions.

    Starts of 5 and 20 with sizes of 2 and 3 give `0 0 1 1 1` and `5 6 20 21 22`.
    """
    xp = namespace(sizes)
    segments = xp.repeat(arange(sizes, sizes.shape[0]), sizes)
    shifts = starts - starts_of(sizes)[:-1]
    return segments, arange(sizes, segments.shape[0]) + lookup(shifts, segments)


def runs(costs: Array, budget: int) -> list[slice]:
    """Divide consecutive items into runs, each of which costs under `budget` without its last."""
    xp = namespace(costs)
    starts = starts_of(costs)
    marks = arange(costs, -(-int(starts[-1]) // budget)) * budget
    bounds = sorted({*to_host(xp.searchsorted(starts, marks)).tolist(), costs.shape[0]})
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def where_true(mask: Array) -> Array:
    """Return the positions at which a one-dimensional mask holds. It waits for a GPU."""
    return namespace(mask).nonzero(mask)[0]
