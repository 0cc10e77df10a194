"""The rules for ONNX's recurrent layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer.gradients import layers, recurrent
from fuzzer.gradients.recurrent import Activation
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.gradients.calls import Call, Rule, first

_ACTIVATIONS: dict[str, Activation] = {
    "sigmoid": layers.sigmoid,
    "tanh": np.tanh,
    "relu": layers.relu,
    "softplus": layers.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "hardsigmoid": lambda x: (0.2 * x + 0.5).clip(0, 1),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _layer(kind: str) -> Rule:
    def rule(call: Call, x: Value, weights: Value, *operands: Value) -> tuple[Value, ...]:
        looped, biases, lengths, hidden, memory, peepholes = first(6, operands)
        if call.get("input_forget") or call.get("layout"):
            raise Unsupported("couples its gates or has its batch first, which no rule knows")
        call.dismiss("hidden_size")
        ways, gates, size = looped.shape
        zeros = np.zeros((ways, x.shape[1], size), x.dtype)
        states = [
            zeros if each is None else each for each in (hidden, memory)[: 1 + (kind == "LSTM")]
        ]
        biases = np.zeros((ways, 2 * gates), x.dtype) if biases is None else biases
        is_reverse, results = call.get("direction") == "reverse", []
        for way in range(ways):
            bias, looped_bias = biases[way, :gates], biases[way, gates:]
            matrix, activations = looped[way].T, _activations(call, kind, way)
            if kind == "GRU":
                resets_last = bool(call.get("linear_before_reset"))
                cell = recurrent.gru_cell(matrix, looped_bias, activations, resets_last)
            elif kind == "LSTM":
                eyes = None if peepholes is None else peepholes[way]
                cell = recurrent.lstm_cell(matrix, activations, eyes)
            else:
                cell = recurrent.simple_cell(matrix, *activations)
            inputs = x @ weights[way].T + (bias if kind == "GRU" else bias + looped_bias)
            state = [each[way] for each in states]
            results.append(recurrent.unrolled(cell, inputs, state, is_reverse or way > 0, lengths))
        steps, lasts = zip(*results, strict=True)
        return np.stack(steps, 1), *map(np.stack, zip(*lasts, strict=True))

    return rule


def _activations(call: Call, kind: str, way: int) -> list[Activation]:
    count = len(_USUAL[kind])
    names = [each.decode().lower() for each in call.get("activations", ())] or _USUAL[kind] * 2
    for name in set(names) - set(_ACTIVATIONS):
        raise Unsupported(f"has the activation {name!r}, which no rule knows")
    return [_ACTIVATIONS[name] for name in names[way * count : (way + 1) * count]]


def _quantized_lstm(call: Call, x: Value, weights: Any, looped: Any, *operands: Any) -> Any:
    def real(codes: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
        scale, zero = (each.reshape(len(codes), 1, -1) for each in (scale, zero))
        return layers.dequantized(codes, scale, zero).mT

    weights, looped = real(weights, *operands[5:7]), real(looped, *operands[7:9])
    return RULES["LSTM"](call, x, weights, looped, *operands[:5])


RULES: dict[str, Callable[..., Any]] = {kind: _layer(kind) for kind in _USUAL}
RULES["DynamicQuantizeLSTM"] = _quantized_lstm
