"""The rules for ONNX's loops, conditionals and sequences. The tape records the path taken."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from fuzzer.gradients.moves import split
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.files import captured
from fuzzer.targets.onnx.gradients.calls import Call, Rule, without_attributes


def _body(call: Call, name: str, operands: Sequence[Value]) -> Callable[..., list[Value]]:
    """Give a function that runs a graph. After its own, a node's operands are those it captures."""
    site, graph = call.site, call[name]
    program = site.once(name, lambda: site.source.program(site.source, graph))
    names = site.once("captured", lambda: list(captured(site.node)))
    outer = dict(zip(names, operands[len(site.node.input) :], strict=True))
    inputs, outputs = ([each.name for each in ends] for ends in (graph.input, graph.output))
    return lambda *given: program.run(outer | dict(zip(inputs, given, strict=True)), tuple(outputs))


def _if(call: Call, *operands: Value) -> tuple[Value, ...]:
    call.dismiss_all()
    return tuple(_body(call, "then_branch" if operands[0].item() else "else_branch", operands)())


def _loop(call: Call, *operands: Value) -> tuple[Value, ...]:
    body, (most, going, *state) = (
        _body(call, "body", operands),
        operands[: len(call.site.node.input)],
    )
    going, turns = np.array(True) if going is None else going, []
    for turn in count() if most is None else range(most.item()):
        if not going.item():
            break
        going, *results = body(np.array(turn, np.int64), going, *state)
        state, scanned = results[: len(state)], results[len(state) :]
        turns.append(scanned)
    return *state, *map(np.stack, zip(*turns, strict=True))


def _scan(call: Call, *operands: Value) -> tuple[Value, ...]:
    if call.site.opset < 9:
        raise Unsupported("is of an opset that no rule knows")
    body, own = _body(call, "body", operands), operands[: len(call.site.node.input)]
    kept = len(own) - call["num_scan_inputs"]

    def ways(side: str, arrays: Sequence[Any]) -> Any:
        axes, flips = (
            call.get(f"scan_{side}_{n}", [0] * len(arrays)) for n in ("axes", "directions")
        )
        return zip(arrays, axes, (-1 if each else 1 for each in flips), strict=True)

    inputs = [np.moveaxis(x, axis, 0)[::way] for x, axis, way in ways("input", own[kept:])]
    state, turns = own[:kept], []
    for turn in range(len(inputs[0])):
        results = body(*state, *(each[turn] for each in inputs))
        state = tuple(results[:kept])
        turns.append(results[kept:])
    columns = ways("output", list(zip(*turns, strict=True)))
    return *state, *(np.stack(parts[::way], axis) for parts, axis, way in columns)


def _split_to_sequence(call: Call, x: Value, lengths: np.ndarray | None = None) -> list[Value]:
    axis, keeps_axis = call.get("axis", 0), call.get("keepdims", 1) or lengths is not None
    lengths = np.array(1) if lengths is None else lengths
    each = lengths.tolist() if lengths.ndim else [lengths.item()] * -(-x.shape[axis] // lengths)
    return [part if keeps_axis else part.squeeze(axis) for part in split(x, each, axis)]


def _empty(call: Call) -> list[Value]:
    call.dismiss("dtype")
    return []


def _insert(items: list[Value], item: Value, place: np.ndarray | None = None) -> list[Value]:
    at = len(items) if place is None else place.item()
    return [*items[:at], item, *items[at:]]


def _join(call: Call, items: list[Value]) -> Value:
    return (
        np.stack(items, call["axis"])
        if call.get("new_axis")
        else np.concatenate(items, call["axis"])
    )


RULES: dict[str, Rule] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceEmpty": _empty,
    "SequenceConstruct": without_attributes(lambda *items: list(items)),
    "SequenceInsert": without_attributes(_insert),
    "SequenceAt": without_attributes(lambda items, place: items[place.item()]),
    "SequenceLength": without_attributes(lambda items: np.array(len(items), np.int64)),
    "SplitToSequence": _split_to_sequence,
    "ConcatFromSequence": _join,
}
