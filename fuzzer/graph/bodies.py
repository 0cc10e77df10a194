"""What happens inside a library operation, a loop or a conditional.

The operation stays one record, and its own kernel gives its result. Its body is computed beside
it, from the same operands, and only steers the search and explains a failure.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from fuzzer.graph.kinds import KINDS, kind_of
from fuzzer.graph.records import CONDITIONS, Graph, Op

INSIDE = " > "
"""Between the name of an operation's first result and that of something in its body."""
_MOST_TURNS, _UNCOUNTED_TURNS, _MOST_STEPS = 64, 16, 1500
_COMBINING = frozenset(
    "logical_and logical_or logic all any is_all_true reshape identity cast".split()  # noqa: SIM905
)


def unrolled_turns(steps: int, count: int | None) -> int:
    """Give how many turns to unroll, of a loop that has `count` turns of so many `steps`."""
    is_counted = count is not None and count < 1 << 31  # The largest integer means no limit.
    wanted = count if count is not None and is_counted else _UNCOUNTED_TURNS
    return min(wanted, _MOST_TURNS, max(1, _MOST_STEPS // max(steps, 1)))


def with_bodies(
    graph: Graph, bodies: Mapping[Op, Iterable[Op]], branches: Iterable[str] = ()
) -> Graph:
    """Give operations their bodies, less the steps that lead to nothing that can fail.

    A step's `layer` is its place in the body, which the turns of a loop share. `branches` are the
    tensors that the model branches on. A comparison with a constant behind one becomes two steps
    of the operation that it tests, so that a search aims for either side.
    """
    whole = replace(graph, bodies={op.outputs[0]: tuple(body) for op, body in bodies.items()})
    tested = dict(whole.bodies)
    for test in dict.fromkeys(_comparisons(whole.opened, branches)):
        if test.inputs[0] in whole.opened.producers and whole.varying.isdisjoint(test.inputs[1:]):
            host = whole.host_of(test.inputs[0]).outputs[0]
            sides = (replace(test, kind=kind, layer=test.outputs[0]) for kind in CONDITIONS)
            tested[host] = (*tested.get(host, ()), *sides)
    kept = {}
    for host, body in tested.items():
        needed, steps = set[str](), []
        for step in reversed(body):
            is_risky = can_fail(step) and not whole.varying.isdisjoint(step.inputs)
            if is_risky or not needed.isdisjoint(step.outputs):
                needed.update(step.inputs, dict(step.when))
                steps.append(step)
        if steps:
            kept[host] = tuple(reversed(steps))
    return replace(graph, bodies=kept)


def _comparisons(graph: Graph, conditions: Iterable[str]) -> Iterator[Op]:
    for op in filter(None, map(graph.producers.get, conditions)):
        if op.kind == "compare" and len(op.inputs) == 2:
            yield op
        elif op.kind in _COMBINING:
            yield from _comparisons(graph, op.inputs)


def risky_names(kinds: Mapping[str, str]) -> set[str]:
    """Give the names in an adapter's table for which it is worth opening a loop."""
    return {native for native, kind in kinds.items() if KINDS[kind].invalid}


def can_fail(step: Op) -> bool:
    """A cast back to float16 shows in the result of the operation itself."""
    return bool(kind_of(step).invalid) and step.kind != "to_float16"
