"""Numba's compile options, and the few machine operations that it does not offer.

Kernels allocate nothing and count no references, so threads never contend for a counter. Hot
loops index raw pointers, which skip the test for a negative index.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gputrees.engines.cpu.cache import KernelCache

Pointer: TypeAlias = Any
Record: TypeAlias = Any
# Numba's own annotations know neither its private options nor how an intrinsic is called.
njit: Any = numba.njit
intrinsic: Callable[[Any], Callable[..., Any]] = numba.extending.intrinsic

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder can be written, as in a read-only container.
        compiled._cache = KernelCache(function)
    return compiled


def _called_from_kernels(function: Callable[..., Any], is_inlined: bool) -> Callable[..., Any]:
    compiled: Any = njit(no_cpython_wrapper=True, forceinline=is_inlined, **_OPTIONS)(function)
    # Numba would compile the function again for each constant that is passed to it.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda given, named: resolve(
        tuple(map(types.unliteral, given)), named
    )
    return compiled


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return _called_from_kernels(function, False)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into each of the kernels and routines that call it."""
    return _called_from_kernels(function, True)


def by_type(stub: Callable[..., Any]) -> Callable[..., Any]:
    """Give `stub` the body that the decorated function chooses from its arguments' types."""
    # Not Numba's own inlining: after it, a store through a pointer's last use is dropped as dead.
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return numba.extending.overload(stub, jit_options=options, strict=False)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that one compiled kernel serves writable and mapped arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_zeros(n_floats: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two lines."""
    floats = np.zeros(n_floats + 7)
    return floats[-floats.ctypes.data // 8 % 8 :][:n_floats]


_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()


def operation(result: Any, arguments: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """Return the signature and code generator of an intrinsic that `build` writes in LLVM.

    `build` is called with the IR builder and the value of each argument.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        built = build(builder, *values)
        return context.get_dummy_value() if result is types.void else built

    return result(*arguments), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def compile_apart(_: Any) -> Any:
    """Stop the calling routine from being inlined, which would make compiling far slower."""
    return operation(types.void, (), lambda b: b.function.attributes.add("noinline"))


@intrinsic
def keep_loops_plain(_: Any) -> Any:
    """Stop the calling routine's loops from being unrolled or vectorised: they are too short."""
    return operation(types.void, (), lambda b: b.function.attributes.add("optsize"))


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def ahead(_: Any, address: Any, n: Any) -> Any:
    """The address that lies `n` elements after `address`."""
    return operation(address, (address, types.int64), lambda b, at, n: b.gep(at, [n]))


@intrinsic
def distance(_: Any, start: Any, stop: Any) -> Any:
    """How many floats lie from one address to another."""

    def build(builder: Any, *addresses: Any) -> Any:
        first, last = (builder.ptrtoint(address, _I64) for address in addresses)
        return builder.ashr(builder.sub(last, first), _I64(3))

    return operation(types.int64, (start, stop), build)


@intrinsic
def as_floats(_: Any, address: Any) -> Any:
    """The same address, as a pointer to float64."""
    result = types.CPointer(types.float64)
    return operation(result, (address,), lambda b, at: b.bitcast(at, _F64.as_pointer()))


@intrinsic
def as_words(_: Any, address: Any) -> Any:
    """The same address, as a pointer to uint32. The low word of an int64 comes first."""
    result = types.CPointer(types.uint32)
    return operation(result, (address,), lambda b, at: b.bitcast(at, _I32.as_pointer()))


@intrinsic
def copy_bytes(_: Any, source: Any, target: Any, n: Any) -> Any:
    arguments = source, target, types.int64
    return operation(
        types.void, arguments, lambda b, at, to, n: cgutils.raw_memcpy(b, to, at, n, 1)
    )


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def build(builder: Any, at: Any) -> None:
        at = builder.bitcast(at, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(3), _I32(1))

    return operation(types.void, (address,), build)


@intrinsic
def select(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes if condition else no` with no branch, for a condition that is hard to predict."""
    kind = types.unliteral(yes)

    def build(builder: Any, *values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return operation(kind, (types.boolean, kind, kind), build)


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    result = types.int32 if value == types.float32 else types.int64
    return operation(result, (value,), lambda b, x: b.bitcast(x, ir.IntType(value.bitwidth)))


@intrinsic
def float64_of(_: Any, bits: Any) -> Any:
    return operation(types.float64, (types.int64,), lambda b, x: b.bitcast(x, _F64))


@intrinsic
def float32_of(_: Any, bits: Any) -> Any:
    return operation(types.float32, (types.int32,), lambda b, x: b.bitcast(x, ir.FloatType()))


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    """The nearest whole number, with ties going to the even one."""
    kind = types.float64
    return operation(kind, (kind,), lambda b, x: _call(b, "llvm.rint.f64", _F64, x))


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    kind = types.int64
    return operation(kind, (kind,), lambda b, x: b.cttz(x, cgutils.true_bit))


@intrinsic
def highest_bit(_: Any, mask: Any) -> Any:
    kind = types.int64
    return operation(kind, (kind,), lambda b, x: b.xor(b.ctlz(x, cgutils.true_bit), _I64(63)))


@intrinsic
def atomic_load(_: Any, address: Any) -> Any:
    return operation(types.int64, (address,), lambda b, at: b.load_atomic(at, "acquire", 8))


@intrinsic
def atomic_advance(_: Any, address: Any, expected: Any) -> Any:
    """Add one if the value is still `expected`, and say whether it was."""

    def build(builder: Any, at: Any, old: Any) -> Any:
        outcome = builder.cmpxchg(at, old, builder.add(old, _I64(1)), "seq_cst", "seq_cst")
        return builder.extract_value(outcome, 1)

    return operation(types.boolean, (address, types.int64), build)


@intrinsic
def atomic_increment(_: Any, address: Any) -> Any:
    """Add one, and return the value from before."""
    return operation(
        types.int64, (address,), lambda b, at: b.atomic_rmw("add", at, _I64(1), "seq_cst")
    )


@intrinsic
def atomic_store(_: Any, address: Any, value: Any) -> Any:
    return operation(
        types.void, (address, types.int64), lambda b, at, x: b.store_atomic(x, at, "release", 8)
    )
