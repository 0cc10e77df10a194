"""A SIMD vector type for Numba, so that one sweep through a network serves 16 rows.

Numba's own vectoriser gives up on loops this short. An array of lanes is C-contiguous float32,
shaped [n, LANES]. Arithmetic takes lanes or numbers, and is in float64 if either lanes are.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.cgutils import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mutators.device import ALIGNMENT

LANES = 16
Lanes: TypeAlias = Any


def lane_array(*shape: int) -> np.ndarray:
    """Allocate zeros, with each vector on one cache line."""
    size = int(np.prod(shape)) * LANES
    space = np.zeros(size + ALIGNMENT, np.float32)
    start = -space.ctypes.data % ALIGNMENT // space.itemsize
    return space[start : start + size].reshape(*shape, LANES)


class _Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"lanes({element})")


_NARROW, _WIDE, _MASK = map(_Vector, (types.float32, types.float64, types.boolean))
_ELEMENTS = {_NARROW: ir.FloatType(), _WIDE: ir.DoubleType(), _MASK: ir.IntType(1)}
_INDEX = ir.IntType(32)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_ELEMENTS[vector], LANES))


def _converted(context: Any, builder: Any, value: Any, given: Any, wanted: _Vector) -> Any:
    vector = context.get_value_type(wanted)
    if given in (wanted, _MASK):
        return value
    if isinstance(given, _Vector):
        return (builder.fpext if wanted == _WIDE else builder.fptrunc)(value, vector)
    number = context.cast(builder, value, given, wanted.element)
    first = builder.insert_element(vector(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _lowering(emit: Callable[..., Any], to: _Vector | None = None) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = to or _common(signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_converted(context, builder, *pair, wanted) for pair in pairs))

    return lower


def _common(operands: Any) -> _Vector:
    return _WIDE if _WIDE in operands else _NARROW


def _define(functions: list[Any], emit: Callable[..., Any], result: _Vector | None = None) -> None:
    def typer(left: Any, right: Any) -> _Vector | None:
        has_lanes = isinstance(left, _Vector) or isinstance(right, _Vector)
        return (result or _common((left, right))) if has_lanes else None

    for function in functions:
        type_callable(function)(lambda context: typer)
        for pair in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
            lower_builtin(function, *pair)(_lowering(emit))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        bits = 32 if value.type.element == ir.FloatType() else 64
        signature = ir.FunctionType(value.type, [value.type])
        full_name = f"llvm.{name}.v{LANES}f{bits}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, full_name), [value]
        )

    return emit


_FUSED = ["contract"]
_define([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FUSED))
_define([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=_FUSED))
_define([operator.mul], lambda b, x, y: b.fmul(x, y, flags=_FUSED))
_define([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_define([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), _MASK)
_define([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), _MASK)


@intrinsic
def narrow(typing: Any, value: Any) -> Any:
    """Lanes or a number, as float32 lanes."""
    return _NARROW(value), _lowering(lambda builder, lanes: lanes, _NARROW)


@intrinsic
def wide(typing: Any, value: Any) -> Any:
    return _WIDE(value), _lowering(lambda builder, lanes: lanes, _WIDE)


@intrinsic
def magnitude(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), _lowering(_llvm("fabs"))


@intrinsic
def root(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), _lowering(_llvm("sqrt"))


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return _common((chosen, other))(mask, chosen, other), _lowering(ir.IRBuilder.select)


@intrinsic
def greater(typing: Any, left: Any, right: Any) -> Any:
    """The maximum, which is `right` wherever either is NaN."""
    emit = _lowering(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
    return _common((left, right))(left, right), emit


@intrinsic
def lesser(typing: Any, left: Any, right: Any) -> Any:
    emit = _lowering(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
    return _common((left, right))(left, right), emit


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    bits = ir.IntType(LANES)
    emit = _lowering(lambda b, lanes: b.icmp_unsigned("!=", b.bitcast(lanes, bits), bits(0)))
    return types.boolean(mask), emit


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    vectors = builder.bitcast(array.data, context.get_value_type(_NARROW).as_pointer())
    return builder.gep(vectors, [row])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _NARROW(array, row), lower


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = _converted(context, builder, values[2], signature.args[2], _NARROW)
        builder.store(lanes, _address(context, builder, signature, values), align=4)

    return types.void(array, row, value), lower
