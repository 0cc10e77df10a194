"""Teaches Numba the records of `structs`.

They are plain pointers, grown with `realloc`, so the code is small and counts no references.
"""

import operator
from collections.abc import Callable
from inspect import signature
from typing import Any, TypeVar, get_args, get_origin

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
)

from fuzzer.verification.compiling import INNER_OPTIONS, inner
from fuzzer.verification.timed.kernel.layout import Search
from fuzzer.verification.timed.kernel.structs import Row, Rows, Tail, Words

Function = TypeVar("Function", bound=Callable[..., Any])
_WORD = ir.IntType(64)
_DECLARED: list[Any] = []


class _StructType(types.Type):
    def __init__(self, layout: Any) -> None:
        annotations = (get_origin(layout) or layout).__annotations__
        self.fields = {
            name: get_args(layout)[0] if kind is Row else kind for name, kind in annotations.items()
        }
        inner = [_numba_type(kind).name for kind in get_args(layout)]
        super().__init__("_".join([layout.__name__, *inner]))


def _numba_type(kind: Any) -> Any:
    plain = {int: types.int64, bool: types.boolean, None: types.none}
    if kind in (Words, Tail):
        return types.CPointer(types.int64)
    return plain[kind] if kind in plain else _StructType(kind)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct: _StructType) -> None:
        super().__init__(manager, struct, _WORD.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return _numba_type(struct.fields[name])


def _field(context: Any, builder: Any, struct: _StructType, pointer: Any, name: str) -> Any:
    word = builder.gep(pointer, [_WORD(list(struct.fields).index(name))])
    if struct.fields[name] == Tail:
        return word
    content = context.get_value_type(_numba_type(struct.fields[name]))
    return builder.bitcast(word, content.as_pointer())


@lower_getattr_generic(_StructType)
def _get(context: Any, builder: Any, struct: _StructType, pointer: Any, name: str) -> Any:
    field = _field(context, builder, struct, pointer, name)
    return field if struct.fields[name] == Tail else builder.load(field)


@lower_setattr_generic(_StructType)
def _set(context: Any, builder: Any, call: Any, args: Any, name: str) -> None:
    struct, given = call.args
    value = context.cast(builder, args[1], given, _numba_type(struct.fields[name]))
    builder.store(value, _field(context, builder, struct, args[0], name))


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer, `offset` words on."""
    return pointer(pointer, types.int64), lambda _, builder, __, args: builder.gep(
        args[0], args[1:]
    )


@intrinsic
def search_at(_: Any, address: Any) -> Any:
    """The `Search` that lies at an address."""
    return _numba_type(Search)(types.int64), lambda _, builder, __, args: builder.inttoptr(
        args[0], _WORD.as_pointer()
    )


@intrinsic
def _reallocated(_: Any, pointer: Any, size: Any) -> Any:
    """The new pointer, and whether there was memory for it."""
    result = types.Tuple([pointer, types.boolean])

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type, _WORD])
        moved = builder.call(ir.Function(builder.module, kind, "PyMem_RawRealloc"), args)
        found = builder.icmp_unsigned("!=", moved, moved.type(None))
        return context.make_tuple(builder, result, [moved, found])

    return result(pointer, types.int64), generate


@overload(operator.getitem, jit_options=INNER_OPTIONS, strict=False, inline="never")
def _row(rows: Any, index: Any) -> Any:
    if isinstance(rows, _StructType):
        return lambda rows, index: at(rows.data, index * rows.width)
    return None


@inner
def append(rows: Rows[Row]) -> Row:
    """A new last row, with any content. Pointers to the other rows are void afterwards."""
    if rows.count == rows.capacity:
        moved, found = _reallocated(rows.data, 8 * rows.width * (2 * rows.count + 8))
        if not found:
            raise MemoryError
        rows.data = moved
        rows.capacity = 2 * rows.count + 8
    rows.count += 1
    return rows[rows.count - 1]


def typed(function: Function) -> Function:
    """Declare a function that `compile_declared` compiles, for exactly its annotated types."""
    _DECLARED.append(inner(function))
    return _DECLARED[-1]


def compile_declared() -> None:
    """Compile in the order of declaration, which puts each function before its callers."""
    while _DECLARED:
        function = _DECLARED.pop(0)
        declared = signature(function.py_func)
        arguments = (_numba_type(each.annotation) for each in declared.parameters.values())
        function.compile(_numba_type(declared.return_annotation)(*arguments))
        function.disable_compile()
