"""Vector operations for kernels. They are in LLVM's portable form, and compile for any processor.

A `Quad` is four float64 that + − × ÷ and comparisons treat lane by lane.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from gputrees.engines.cpu.native import intrinsic, operation

Quad: TypeAlias = Any
_I8, _I32, _I64, _F64 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()


class _FourLanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"four_{element}")


@register_model(_FourLanes)
class _FourLanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _FourLanes) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, 4))


_QUAD, _FLAGS = _FourLanes(_F64), _FourLanes(ir.IntType(1))


def _define(function: Any, result: Any, operands: Any, build: Callable[..., Any]) -> None:
    cases = [result(operands, operands)]
    infer_global(function)(type("Lanewise", (ConcreteTemplate,), {"cases": cases}))
    lower_builtin(function, operands, operands)(lambda _, builder, __, pair: build(builder, *pair))


_define(operator.add, _QUAD, _QUAD, ir.IRBuilder.fadd)
_define(operator.sub, _QUAD, _QUAD, ir.IRBuilder.fsub)
_define(operator.mul, _QUAD, _QUAD, ir.IRBuilder.fmul)
_define(operator.truediv, _QUAD, _QUAD, ir.IRBuilder.fdiv)
_define(operator.gt, _FLAGS, _QUAD, lambda builder, *pair: builder.fcmp_ordered(">", *pair))
_define(operator.ge, _FLAGS, _QUAD, lambda builder, *pair: builder.fcmp_ordered(">=", *pair))
_define(operator.eq, _FLAGS, _QUAD, lambda builder, *pair: builder.fcmp_ordered("==", *pair))
_define(operator.and_, _FLAGS, _FLAGS, ir.IRBuilder.and_)
_define(operator.or_, _FLAGS, _FLAGS, ir.IRBuilder.or_)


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
def quad(_: Any, value: Any) -> Any:
    """Return a `Quad` with this number in all four lanes."""
    return operation(_QUAD, (types.float64,), lambda b, x: _vector(b, [x] * 4))


@intrinsic
def lane_numbers(_: Any) -> Any:
    return operation(_QUAD, (), lambda b: ir.Constant(ir.VectorType(_F64, 4), [0.0, 1.0, 2.0, 3.0]))


@intrinsic
def load(_: Any, floats: Any, at: Any) -> Any:
    return operation(
        _QUAD, (floats, types.int64), lambda b, first, at: _load(b, b.gep(first, [at]), _F64, 4)
    )


@intrinsic
def store(_: Any, floats: Any, at: Any, lanes: Any) -> Any:
    return operation(
        types.void,
        (floats, types.int64, _QUAD),
        lambda b, first, at, lanes: _store(b, lanes, b.gep(first, [at])),
    )


@intrinsic
def where(_: Any, flags: Any, yes: Any, no: Any) -> Any:
    return operation(_QUAD, (_FLAGS, _QUAD, _QUAD), ir.IRBuilder.select)


def _reduce(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for swap in ([2, 3, 0, 1], [1, 0, 3, 2]):
        order = ir.Constant(ir.VectorType(_I32, 4), swap)
        lanes = combine(lanes, builder.shuffle_vector(lanes, lanes, order))
    return builder.extract_element(lanes, _I32(0))


@intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    return operation(types.float64, (_QUAD,), lambda b, lanes: _reduce(b, lanes, b.fadd))


@intrinsic
def lane_max(_: Any, lanes: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        return _reduce(
            builder, lanes, lambda x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
        )

    return operation(types.float64, (_QUAD,), build)


@intrinsic
def any_lane(_: Any, flags: Any) -> Any:
    return operation(
        types.boolean, (_FLAGS,), lambda b, x: b.icmp_signed("!=", _mask(b, x), _I64(0))
    )


def _change_bucket(address: Any, amounts: Any, combine: Callable[..., Any]) -> Any:
    def build(builder: Any, at: Any, values: Any) -> None:
        given = _vector(builder, cgutils.unpack_tuple(builder, values))
        _store(builder, combine(builder, _load(builder, at, _F64, len(amounts)), given), at)

    return operation(types.void, (address, amounts), build)


@intrinsic
def add_to_bucket(_: Any, address: Any, amounts: Any) -> Any:
    """Add a tuple of floats to as many in memory, in one instruction."""
    return _change_bucket(address, amounts, ir.IRBuilder.fadd)


@intrinsic
def take_from_bucket(_: Any, address: Any, amounts: Any) -> Any:
    return _change_bucket(address, amounts, ir.IRBuilder.fsub)


@intrinsic
def write_bucket(_: Any, address: Any, amounts: Any) -> Any:
    return _change_bucket(address, amounts, lambda _, __, given: given)


@intrinsic
def read_bucket(_: Any, address: Any, like: Any) -> Any:
    """Read as many floats as the tuple `like` has, in one instruction."""

    def build(builder: Any, at: Any, _: Any) -> Any:
        found = _load(builder, at, _F64, len(like))
        lanes = [builder.extract_element(found, _I32(lane)) for lane in range(len(like))]
        return cgutils.pack_array(builder, lanes)

    return operation(like, (address, like), build)


@intrinsic
def copy_four(_: Any, source: Any, target: Any) -> Any:
    """Copy four bytes in one instruction."""
    return operation(
        types.void, (source, target), lambda b, at, to: _store(b, _load(b, at, _I8, 4), to)
    )


@intrinsic
def copy_pair(_: Any, source: Any, target: Any) -> Any:
    """Copy two floats in one instruction."""
    return operation(
        types.void, (source, target), lambda b, at, to: _store(b, _load(b, at, _F64, 2), to)
    )


def _positive_mask(address: Any, element: Any, n: int) -> Any:
    def build(builder: Any, at: Any) -> Any:
        found = _load(builder, at, element, n)
        return _mask(builder, builder.icmp_signed(">", found, ir.Constant(found.type, None)))

    return operation(types.int64, (address,), build)


@intrinsic
def counted_mask(_: Any, counts: Any) -> Any:
    """Return a bit for each of 32 int32 counts, set if the count is above zero."""
    return _positive_mask(counts, _I32, 32)


@intrinsic
def marked_mask(_: Any, marks: Any) -> Any:
    """Return a bit for each of 64 bytes, set if the byte is above zero."""
    return _positive_mask(marks, _I8, 64)


@intrinsic
def weighted_mask(_: Any, buckets: Any, like: Any) -> Any:
    """Return a bit for each of 8 buckets as wide as `like`, set if the bucket holds weight."""

    def build(builder: Any, at: Any, _: Any) -> Any:
        found = _load(builder, at, _F64, 8 * len(like))
        lanes = ir.Constant(ir.VectorType(_I32, 8), [len(like) * bucket for bucket in range(8)])
        firsts = builder.shuffle_vector(found, found, lanes)
        return _mask(builder, builder.fcmp_ordered(">", firsts, ir.Constant(firsts.type, None)))

    return operation(types.int64, (buckets, like), build)


@intrinsic
def count_below(_: Any, codes: Any, code: Any) -> Any:
    """How many of 16 int32 codes are below `code`."""

    def build(builder: Any, at: Any, value: Any) -> Any:
        flags = builder.icmp_signed(
            "<", _load(builder, at, _I32, 16), _vector(builder, [value] * 16)
        )
        return builder.ctpop(_mask(builder, flags))

    return operation(types.int64, (codes, types.int32), build)
