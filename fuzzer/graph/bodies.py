"""What happens inside a library operation, a loop or a conditional.

The operation stays one record, and its own kernel gives its result. Its body is computed beside
it, from the same operands, and only steers the search and explains a failure.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fuzzer.graph.kinds import kind_of
from fuzzer.graph.records import Graph, Op

MOST_TURNS = 64
"""Of a loop, that its body is unrolled for."""


def with_bodies(graph: Graph, bodies: Mapping[Op, Iterable[Op]]) -> Graph:
    """Give operations their bodies, less the steps that lead to nothing that can fail.

    A step's `layer` is its place in the body, which the turns of a loop share.
    """
    whole = replace(graph, bodies={op.outputs[0]: tuple(body) for op, body in bodies.items()})
    kept = {}
    for host, body in whole.bodies.items():
        needed, steps = set[str](), []
        for step in reversed(body):
            is_risky = can_fail(step) and not whole.varying.isdisjoint(step.inputs)
            if is_risky or not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        if steps:
            kept[host] = tuple(reversed(steps))
    return replace(graph, bodies=kept)


def can_fail(step: Op) -> bool:
    """A cast back to float16 shows in the result of the operation itself."""
    return bool(kind_of(step).invalid) and step.kind != "to_float16"
