"""Numba's compile options, and the few machine operations that it does not offer.

Kernels allocate nothing and count no references, so threads never contend for a counter. Hot
loops index raw pointers, which skip the test for a negative index. Vector operations are written
in LLVM's portable form, and compile for any processor.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any
Record: TypeAlias = Any

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]
routine: Decorator = njit(no_cpython_wrapper=True, **_OPTIONS)  # called from kernels
inline: Decorator = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)

_HERE = Path(__file__).parent
_CONSTANTS = ("cells.py", "elementary.py", "hashing.py", "trees.py", "engines/contract.py")
_SOURCES = [*sorted(_HERE.glob("*.py")), *(_HERE.parents[1] / name for name in _CONSTANTS)]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba's cache watches only the kernel's own file. After an upgrade it would go on serving
    # the routines and constants of the others as they were, unless the name changes with them.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written, as in a read-only container.
        return njit(**_OPTIONS)(function)


_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()


def _operation(result: Any, arguments: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """What `intrinsic` expects, for `build(builder, *values)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        built = build(builder, *values)
        return context.get_dummy_value() if result is types.void else built

    return result(*arguments), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _load(builder: Any, address: Any, element: Any, n: int) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(element, n).as_pointer()), align=1)


def _store(builder: Any, vector: Any, address: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


def _mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def ahead(_: Any, address: Any, n: Any) -> Any:
    """The address `n` elements on."""
    return _operation(address, (address, types.int64), lambda b, at, n: b.gep(at, [n]))


@intrinsic
def as_floats(_: Any, address: Any) -> Any:
    """The same address, for float64."""
    result = types.CPointer(types.float64)
    return _operation(result, (address,), lambda b, at: b.bitcast(at, _F64.as_pointer()))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def build(builder: Any, at: Any) -> None:
        at = builder.bitcast(at, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(3), _I32(1))

    return _operation(types.void, (address,), build)


@intrinsic
def select(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for a condition that a branch predictor would get wrong."""
    kind = types.unliteral(yes)

    def build(builder: Any, *values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return _operation(kind, (types.boolean, kind, kind), build)


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    result = types.int32 if value == types.float32 else types.int64
    return _operation(result, (value,), lambda b, x: b.bitcast(x, ir.IntType(value.bitwidth)))


@intrinsic
def float64_of(_: Any, bits: Any) -> Any:
    return _operation(types.float64, (types.int64,), lambda b, x: b.bitcast(x, _F64))


@intrinsic
def float32_of(_: Any, bits: Any) -> Any:
    return _operation(types.float32, (types.int32,), lambda b, x: b.bitcast(x, ir.FloatType()))


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    """The nearest whole number, ties to even."""
    kind = types.float64
    return _operation(kind, (kind,), lambda b, x: _call(b, "llvm.rint.f64", _F64, x))


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    kind = types.int64
    return _operation(kind, (kind,), lambda b, x: b.cttz(x, cgutils.true_bit))


@intrinsic
def add_cell(_: Any, address: Any, amounts: Any) -> Any:
    """Add a tuple of floats to as many in memory, in one instruction."""

    def build(builder: Any, at: Any, values: Any) -> None:
        added = _vector(builder, cgutils.unpack_tuple(builder, values))
        _store(builder, builder.fadd(_load(builder, at, _F64, len(amounts)), added), at)

    return _operation(types.void, (address, amounts), build)


@intrinsic
def counted_mask(_: Any, counts: Any) -> Any:
    """A bit for each of 32 int32 counts: whether it is above zero."""

    def build(builder: Any, at: Any) -> Any:
        found = _load(builder, at, _I32, 32)
        return _mask(builder, builder.icmp_signed(">", found, ir.Constant(found.type, None)))

    return _operation(types.int64, (counts,), build)


@intrinsic
def weighted_mask(_: Any, cells: Any, like: Any) -> Any:
    """A bit for each of 8 cells as wide as the tuple `like`: whether its first is above zero."""

    def build(builder: Any, at: Any, _: Any) -> Any:
        found = _load(builder, at, _F64, 8 * len(like))
        lanes = ir.Constant(ir.VectorType(_I32, 8), [len(like) * cell for cell in range(8)])
        firsts = builder.shuffle_vector(found, found, lanes)
        return _mask(builder, builder.fcmp_ordered(">", firsts, ir.Constant(firsts.type, None)))

    return _operation(types.int64, (cells, like), build)


@intrinsic
def count_below(_: Any, codes: Any, code: Any) -> Any:
    """How many of 16 int32 codes are below `code`."""

    def build(builder: Any, at: Any, value: Any) -> Any:
        flags = builder.icmp_signed(
            "<", _load(builder, at, _I32, 16), _vector(builder, [value] * 16)
        )
        return builder.ctpop(_mask(builder, flags))

    return _operation(types.int64, (codes, types.int32), build)


@intrinsic
def four_squares(_: Any, scores: Any, weights: Any, totals: Any, sums: Any, limit: Any) -> Any:
    """Store `scores.squares` for four left sides. Those from `limit` on score -1. Returns the top.

    `sums` holds what to add to the left weights and totals, the node's own two, and l2.
    """

    def build(builder: Any, out: Any, weights: Any, totals: Any, sums: Any, limit: Any) -> Any:
        more_weight, more_total, weight, total, l2 = (
            _vector(builder, [value] * 4) for value in cgutils.unpack_tuple(builder, sums)
        )
        left_weight = builder.fadd(_load(builder, weights, _F64, 4), more_weight)
        left = builder.fadd(_load(builder, totals, _F64, 4), more_total)
        right_weight = builder.fadd(builder.fsub(weight, left_weight), l2)
        left_weight = builder.fadd(left_weight, l2)
        difference = builder.fsub(
            builder.fmul(left, right_weight), builder.fmul(builder.fsub(total, left), left_weight)
        )
        found = builder.fdiv(
            builder.fmul(difference, difference), builder.fmul(left_weight, right_weight)
        )
        lanes = ir.Constant(ir.VectorType(_I64, 4), [0, 1, 2, 3])
        in_range = builder.icmp_signed("<", lanes, _vector(builder, [limit] * 4))
        found = builder.select(in_range, found, ir.Constant(found.type, [-1.0] * 4))
        _store(builder, found, out)
        for lanes in ([2, 3, 0, 1], [1, 0, 3, 2]):
            other = builder.shuffle_vector(found, found, ir.Constant(ir.VectorType(_I32, 4), lanes))
            found = builder.select(builder.fcmp_ordered(">", found, other), found, other)
        return builder.extract_element(found, _I32(0))

    return _operation(types.float64, (scores, weights, totals, sums, types.int64), build)


@intrinsic
def atomic_load(_: Any, address: Any) -> Any:
    return _operation(types.int64, (address,), lambda b, at: b.load_atomic(at, "acquire", 8))


@intrinsic
def atomic_advance(_: Any, address: Any, expected: Any) -> Any:
    """Add one if the value is still `expected`, and say whether it was."""

    def build(builder: Any, at: Any, old: Any) -> Any:
        outcome = builder.cmpxchg(at, old, builder.add(old, _I64(1)), "seq_cst", "seq_cst")
        return builder.extract_value(outcome, 1)

    return _operation(types.boolean, (address, types.int64), build)


@intrinsic
def atomic_increment(_: Any, address: Any) -> Any:
    return _operation(
        types.void, (address,), lambda b, at: b.atomic_rmw("add", at, _I64(1), "seq_cst")
    )
