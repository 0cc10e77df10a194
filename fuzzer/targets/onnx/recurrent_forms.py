"""The form of ONNX's recurrent layers."""

from typing import Any

import numpy as np

from fuzzer.graph.forms import Attributes, Cell, NoForm, Recur

GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
"""Where a node keeps each of a `Cell`'s gates."""
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def recurrent_form(node: Any, given: Attributes, steps: int) -> Recur:
    kind, order = node.op_type, GATES[node.op_type]
    on_input, on_hidden = given["operand 1"], given["operand 2"]
    ways, units, _ = on_hidden.shape
    given.dismiss("hidden_size", "operand 5", "operand 6")
    if given.get("layout") or given.get("input_forget") or "clip" in given or "operand 7" in given:
        raise NoForm("has peepholes, clipping, coupled gates or its batch first")
    if np.any(given.get("operand 4", steps) != steps):
        raise NoForm("has sequences of several lengths")
    names = [each.decode().lower() for each in given.get("activations", ())] or _USUAL[kind] * ways
    is_rectified = kind == "RNN" and set(names) == {"relu"}
    if not is_rectified and names[: ways * len(_USUAL[kind])] != _USUAL[kind] * ways:
        raise NoForm("has other activations than the usual ones")
    biases = given.get("operand 3", np.zeros((ways, 2 * units))).reshape(ways, 2, units)
    picks = np.arange(units).reshape(len(order), -1)[order].ravel()
    is_reverse = given.get("direction") == b"reverse"
    resets_last = bool(given.get("linear_before_reset"))
    cells = [
        Cell(
            on_input[way, picks],
            on_hidden[way, picks],
            biases[way, 0, picks],
            biases[way, 1, picks],
            is_reverse or way > 0,
            resets_last,
        )
        for way in range(ways)
    ]
    # The operands and results that a node leaves out have no names, and no places in its record.
    places = [place for place, name in enumerate(node.input) if name]
    states = tuple(places.index(n) if n in places else None for n in (5, 6)[: 1 + (kind == "LSTM")])
    return Recur(
        names[0] if kind == "RNN" else kind.lower(),
        [cells],
        states,
        lambda x: x,
        lambda results: [each for each, name in zip(results, node.output, strict=False) if name],
    )
