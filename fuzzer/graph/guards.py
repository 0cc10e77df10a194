"""Which elements of a tensor a later `where` discards."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from fuzzer.graph.kinds import kind_of
from fuzzer.graph.records import Graph, Op
from mutators.device import Array, flat, namespace


@dataclass(frozen=True, order=True)
class Guard:
    """A tensor matters only where `condition` equals `kept_when`."""

    condition: str
    kept_when: bool
    elementwise: bool = True
    """False when elements are mixed on the way, so that only leading axes can be matched."""


def find_guards(graph: Graph) -> dict[Op, frozenset[Guard]]:
    """For each operation, the guards on every path from its operands to the outputs."""
    of_tensor: dict[str, frozenset[Guard]] = dict.fromkeys(graph.outputs.values(), frozenset())
    of_op = {}
    for op in reversed(graph.active_ops):
        used = [of_tensor[tensor] for tensor in op.outputs if tensor in of_tensor]
        guards = frozenset.intersection(*used) if used else frozenset()
        if not kind_of(op).elementwise:
            guards = frozenset(replace(guard, elementwise=False) for guard in guards)
        of_op[op] = guards
        for slot, tensor in enumerate(op.inputs):
            path = guards | _own_guard(op, slot)
            of_tensor[tensor] = of_tensor.get(tensor, path) & path
    return of_op


def _own_guard(op: Op, slot: int) -> set[Guard]:
    if op.kind == "where" and slot > 0:
        return {Guard(op.inputs[0], slot == 1)}
    if op.kind in ("logical_and", "logical_or") and len(op.inputs) == 2:
        return {Guard(op.inputs[1 - slot], op.kind == "logical_and")}
    return set()


def tests_its_own_branch(graph: Graph, op: Op) -> bool:
    """Whether `op` is the comparison in `where(y == y, y, 0)`, which discards a NaN on purpose."""
    if op.kind != "compare":
        return False
    conditions = graph.downstream(
        op.outputs, lambda later: later.kind.startswith(("logic", "reshape", "cast"))
    )
    values = graph.downstream(graph.varying.intersection(op.inputs))
    return any(
        where.kind == "where" and not values.isdisjoint(where.inputs[1:])
        for condition in conditions
        for where in graph.consumers[condition]
    )


def kept_elements(
    values: Array,
    guards: Iterable[Guard],
    tensors: Mapping[str, Array],
    fill: float,
    *,
    surely: bool,
) -> Array:
    """`values`, with `fill` in the elements that are discarded.

    Where a condition cannot be matched to the elements, they are kept `surely` only if it keeps
    all.
    """
    xp = namespace(values)
    for guard in guards:
        kept = xp.astype(tensors[guard.condition], xp.bool)
        kept = kept if guard.kept_when else ~kept
        leading = tuple(length for length in kept.shape[1:] if length > 1)
        if guard.elementwise and _fits(kept.shape[1:], values.shape[1:]):
            shape = (1,) * (values.ndim - kept.ndim) + tuple(kept.shape[1:])
        else:
            if leading != tuple(values.shape[1 : 1 + len(leading)]):
                kept, leading = (xp.all if surely else xp.any)(flat(kept), axis=1), ()
            shape = leading + (1,) * (values.ndim - 1 - len(leading))
        values = xp.where(kept.reshape(len(kept), *shape), values, fill)
    return values


def _fits(mask: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(mask), reversed(shape), strict=False)
    return len(mask) <= len(shape) and all(small in (1, large) for small, large in pairs)
