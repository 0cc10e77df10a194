"""Which cells of a tensor a later `where` discards."""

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
    cellwise: bool = True
    """False when cells are mixed on the way, so that only a wholly discarded row is known."""


def find_guards(graph: Graph) -> dict[Op, frozenset[Guard]]:
    """For each operation, the guards on every path from its operands to the outputs."""
    of_tensor: dict[str, frozenset[Guard]] = dict.fromkeys(graph.outputs.values(), frozenset())
    of_op = {}
    for op in reversed(graph.active_ops):
        used = [of_tensor[tensor] for tensor in op.outputs if tensor in of_tensor]
        guards = frozenset.intersection(*used) if used else frozenset()
        if not kind_of(op).cellwise:
            guards = frozenset(replace(guard, cellwise=False) for guard in guards)
        of_op[op] = guards
        for slot, tensor in enumerate(op.inputs):
            is_branch = op.kind == "where" and slot > 0
            path = guards | {Guard(op.inputs[0], slot == 1)} if is_branch else guards
            of_tensor[tensor] = of_tensor.get(tensor, path) & path
    return of_op


def tests_its_own_branch(graph: Graph, op: Op) -> bool:
    """Whether `op` is the comparison in `where(y == y, y, 0)`, which discards a NaN on purpose."""
    if op.kind != "compare":
        return False
    conditions = graph.downstream(
        op.outputs, lambda later: later.kind in ("logic", "reshape", "cast")
    )
    values = graph.downstream(graph.varying.intersection(op.inputs))
    return any(
        where.kind == "where" and not values.isdisjoint(where.inputs[1:])
        for condition in conditions
        for where in graph.consumers[condition]
    )


def kept_cells(
    values: Array, guards: Iterable[Guard], tensors: Mapping[str, Array], fill: float
) -> Array:
    """`values`, with `fill` in the cells that are discarded."""
    xp = namespace(values)
    for guard in guards:
        kept = xp.astype(tensors[guard.condition], xp.bool)
        kept = kept if guard.kept_when else ~kept
        if not (guard.cellwise and _fits(kept.shape[1:], values.shape[1:])):
            kept = xp.any(flat(kept), axis=1)
        padding = (1,) * (values.ndim - kept.ndim)
        values = xp.where(kept.reshape(len(kept), *padding, *kept.shape[1:]), values, fill)
    return values


def _fits(mask: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(mask), reversed(shape), strict=False)
    return len(mask) <= len(shape) and all(small in (1, large) for small, large in pairs)
