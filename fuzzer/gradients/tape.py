"""An array that records the NumPy calls made on it, and the walk back over that record."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fuzzer.gradients.slopes import FLAT_FUNCTIONS, SLOPES
from fuzzer.graph.forms import Unsupported

Value = Any
"""A NumPy array, or a `Traced` one."""
Pullback = Callable[[np.ndarray], Any]
"""From a result's cotangent to an operand's, which may still be broadcast, or be a `_Part`."""

_numbers = count()


class Node:
    """A result's place on the tape. It does not hold the result, which can so be freed early."""

    def __init__(self, shape: tuple[int, ...], edges: list[tuple["Node", Pullback]]) -> None:
        self.shape, self.edges, self.number = shape, edges, next(_numbers)


class _Part(NamedTuple):
    """A cotangent that is zero but at `key`. A loop over a sequence makes one for each turn."""

    key: Any
    cotangent: np.ndarray


class Traced(NDArrayOperatorsMixin):
    def __init__(self, value: np.ndarray, edges: Iterable[tuple[Node, Pullback]] = ()) -> None:
        self.value = value = np.asarray(value)
        self.shape, self.ndim = value.shape, value.ndim
        self.size, self.dtype = value.size, value.dtype
        self.node = Node(value.shape, list(edges))

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise Unsupported("has a weight or a setting that depends on the input")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Value) -> Value:
        if ufunc is np.matmul:
            return _matmul(*operands)
        values = [plain(each) for each in operands]
        result = getattr(ufunc, method)(*values)
        if result.dtype.kind != "f" or ufunc in FLAT_FUNCTIONS:
            return result
        edges = [
            (operand.node, times(slope(result, *values)))
            for operand, slope in zip(operands, SLOPES[ufunc.__name__], strict=True)
            if isinstance(operand, Traced)
        ]
        return Traced(result, edges)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        if function in FLAT_FUNCTIONS:
            return function(*map(plain, args), **kwargs)
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](*args, **kwargs)
        return getattr(args[0], function.__name__)(*args[1:], **kwargs)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Value:
        return record(self.value[key], (self, lambda g: _Part(key, g)))

    def reshape(self, *shape: Any) -> Value:
        before = self.shape
        return record(self.value.reshape(*shape), (self, lambda g: g.reshape(before)))

    def squeeze(self, axis: Any = None) -> Value:
        return self.reshape(self.value.squeeze(axis).shape)

    def transpose(self, axes: Sequence[int] | None = None) -> Value:
        back = None if axes is None else np.argsort(np.mod(axes, self.ndim))
        return record(self.value.transpose(axes), (self, lambda g: g.transpose(back)))

    def swapaxes(self, one: int, other: int) -> Value:
        return record(self.value.swapaxes(one, other), (self, lambda g: g.swapaxes(one, other)))

    def astype(self, dtype: Any, copy: bool = False) -> Value:
        """A cast to whole numbers ends the trace."""
        result, before = self.value.astype(dtype, copy=copy), self.dtype
        if result.dtype.kind != "f":
            return result
        return record(result, (self, lambda g: g.astype(before, copy=False)))

    def clip(self, low: Value, high: Value) -> Value:
        if isinstance(low, Traced) or isinstance(high, Traced):
            return np.minimum(np.maximum(self, low), high)
        result = self.value.clip(low, high)
        return record(result, (self, times(result == self.value)))

    def sum(self, axis: Any = None, keepdims: bool = False) -> Value:
        result, shape = self.value.sum(axis, keepdims=True), self.shape
        total = record(result, (self, lambda g: np.broadcast_to(g, shape)))
        return total if keepdims else total.squeeze(axis)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Value:
        total = self.sum(axis, keepdims)
        return total * (total.size / self.size)

    def max(self, axis: Any = None, keepdims: bool = False) -> Value:
        result = self.value.max(axis, keepdims=True)
        is_top = self.value == result
        ties = is_top.sum(axis, result.dtype, keepdims=True).clip(min=1)
        top = record(result, (self, lambda g: g / ties * is_top))
        return top if keepdims else top.squeeze(axis)

    def min(self, axis: Any = None, keepdims: bool = False) -> Value:
        return -(-self).max(axis, keepdims)

    def prod(self, axis: Any = None, keepdims: bool = False) -> Value:
        result = self.value.prod(axis, keepdims=True)
        slope = np.nan_to_num(result / self.value, posinf=0, neginf=0)
        product = record(result, (self, times(slope)))
        return product if keepdims else product.squeeze(axis)

    def cumsum(self, axis: int) -> Value:
        def pullback(g: np.ndarray) -> np.ndarray:
            return np.flip(np.flip(g, axis).cumsum(axis), axis)

        return record(self.value.cumsum(axis), (self, pullback))


def plain(x: Value) -> Any:
    """The value, without its trace."""
    return x.value if isinstance(x, Traced) else x


def record(result: np.ndarray, *operands: tuple[Value, Pullback]) -> Value:
    """Put a result on the tape, if any of its operands is there."""
    edges = [(each.node, pullback) for each, pullback in operands if isinstance(each, Traced)]
    return Traced(result, edges) if edges else result


def times(slope: Any) -> Pullback:
    """The pullback of an elementwise function. A slope of None is 1."""
    return lambda g: g if slope is None else g * slope


def gradients(
    ends: Iterable[tuple[Traced, np.ndarray]], sources: Sequence[Traced]
) -> list[np.ndarray]:
    """Pull the cotangents of some results back to each source, which uses up the tape."""
    sums, found = _Sums(), {each.node: np.zeros(each.shape, each.dtype) for each in sources}
    for result, cotangent in ends:
        sums.add(result.node, cotangent.astype(result.dtype).reshape(result.shape))
    while sums.waiting:
        node, cotangent = sums.pop_latest()
        if node in found:
            found[node][...] = cotangent
        while node.edges:
            operand, pullback = node.edges.pop()
            sums.add(operand, pullback(cotangent))
    return [found[each.node] for each in sources]


def pulled(
    function: Callable[..., Value], operands: Sequence[np.ndarray], cotangent: np.ndarray
) -> list[np.ndarray]:
    """Give the gradient at each operand of a function that is written in NumPy."""
    sources = [Traced(each) for each in operands]
    return gradients([(function(*sources), cotangent)], sources)


class _Sums:
    """The cotangents that have reached each node so far."""

    def __init__(self) -> None:
        self.waiting: list[tuple[int, Node]] = []
        self._sums: dict[Node, np.ndarray] = {}
        self._owned: set[Node] = set()  # The others may be views, or be shared between nodes.

    def pop_latest(self) -> tuple[Node, np.ndarray]:
        node = heapq.heappop(self.waiting)[1]
        return node, self._sums.pop(node)

    def add(self, node: Node, term: Any) -> None:
        known = self._sums.get(node)
        if known is None:
            heapq.heappush(self.waiting, (-node.number, node))
        if not isinstance(term, _Part):
            term = _unbroadcast(term, node.shape)
            self._sums[node] = term if known is None else known + term
            return
        if known is None:
            known = np.zeros_like(term.cotangent, shape=node.shape)
        elif node not in self._owned:
            known = np.array(known)
        self._sums[node] = known
        self._owned.add(node)
        keys = term.key if isinstance(term.key, tuple) else (term.key,)
        if any(np.ndim(each) for each in keys):  # Only an array can name an element twice.
            np.add.at(known, *term)
        else:
            known[term.key] += term.cotangent


def _unbroadcast(cotangent: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if cotangent.shape == shape:
        return cotangent
    padded = (1,) * (cotangent.ndim - len(shape)) + shape
    return cotangent.sum(tuple(a for a, n in enumerate(padded) if n == 1)).reshape(shape)


def _matmul(first: Value, second: Value) -> Value:
    if second.ndim == 1:
        return (first @ second[:, None])[..., 0]
    if first.ndim == 1:
        return (first[None] @ second)[..., 0, :]
    if first.ndim > 2 == second.ndim:  # One large product is quicker than one for each row.
        rows = first.reshape(prod(first.shape[:-1]), first.shape[-1])
        return (rows @ second).reshape(*first.shape[:-1], second.shape[-1])
    a, b = plain(first), plain(second)
    return record(a @ b, (first, lambda g: g @ b.mT), (second, lambda g: a.mT @ g))


def _concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    result = np.concatenate([plain(part) for part in parts], axis)
    ends, before = np.cumsum([part.shape[axis] for part in parts]), axis % result.ndim

    def piece(start: int, stop: int) -> Pullback:
        return lambda g: g[(slice(None),) * before + (slice(start, stop),)]

    pieces = map(piece, [0, *ends], ends)
    return record(result, *zip(parts, pieces, strict=True))


def _where(condition: Value, yes: Value, no: Value) -> Value:
    chosen = plain(condition)
    return record(
        np.where(chosen, plain(yes), plain(no)),
        (yes, lambda g: np.where(chosen, g, 0)),
        (no, lambda g: np.where(chosen, 0, g)),
    )


def _expand_dims(x: Value, axis: Any) -> Value:
    return x.reshape(np.expand_dims(plain(x), axis).shape)


def _moveaxis(x: Traced, source: Any, place: Any) -> Value:
    return record(np.moveaxis(x.value, source, place), (x, lambda g: np.moveaxis(g, place, source)))


def _take_along_axis(x: Traced, places: np.ndarray, axis: int) -> Value:
    key: list[Any] = list(np.indices(x.shape, sparse=True))
    key[axis] = places
    return x[tuple(key)]


_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.broadcast_to: lambda x, shape: record(np.broadcast_to(x.value, shape), (x, times(None))),
    np.concatenate: _concatenate,
    np.expand_dims: _expand_dims,
    np.flip: lambda x, axis: record(np.flip(x.value, axis), (x, lambda g: np.flip(g, axis))),
    np.moveaxis: _moveaxis,
    np.stack: lambda parts, axis=0: _concatenate([_expand_dims(p, axis) for p in parts], axis),
    np.take: lambda x, places, axis: x[(slice(None),) * (axis % x.ndim) + (places,)],
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}
"""Those that are no method of an array."""
