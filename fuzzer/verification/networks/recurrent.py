"""The rule for recurrent layers, which are unrolled over the steps of their input."""

from typing import Any

import numpy as np

from fuzzer.graph.forms import Cell, Recur
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.curves import SIGMOID, TANH
from fuzzer.verification.networks.network import MAX, ZERO

State = list[np.ndarray]
"""The hidden neurons, and an LSTM's memory, each as [row, unit]."""
_MIXING_ROUNDINGS = 6


def recur(build: Builder, form: Recur, operands: list[Any]) -> list[Tensor]:
    steps = form.as_steps(build.neurons(build.tensor(operands[0])))
    rows, size = steps.shape[1], form.layers[0][0].on_hidden.shape[1]
    starts = [
        np.full((len(form.layers) * len(form.layers[0]), rows, size), ZERO)
        if place is None
        else build.neurons(build.tensor(operands[place])).reshape(-1, rows, size)
        for place in form.states
    ]
    lasts: list[State] = []
    for cells in form.layers:
        results = np.empty((len(steps), len(cells), rows, size), int)
        for way, cell in enumerate(cells):
            state = [each[len(lasts)] for each in starts]
            for step in range(len(steps))[:: -1 if cell.is_reversed else 1]:
                state = _STEPS[form.kind](build, cell, steps[step], *state)
                results[step, way] = state[0]
            lasts.append(state)
        steps = results.swapaxes(1, 2).reshape(len(steps), rows, -1)
    ends = (np.stack(each) for each in zip(*lasts, strict=True))
    return list(map(Tensor, form.as_results([results, *ends])))


def _lstm(build: Builder, cell: Cell, x: np.ndarray, hidden: np.ndarray, memory: Any) -> State:
    enter, keep, new, show = np.split(_sums(build, cell, slice(None), x, hidden), 4, axis=1)
    enter, keep, show = _bent(build, SIGMOID, np.stack([enter, keep, show]))
    pairs = np.stack([enter, keep], -1), np.stack([_bent(build, TANH, new), memory], -1)
    memory = build.neurons(build.dot(*pairs))
    return [_times(build, show, _bent(build, TANH, memory)), memory]


def _gru(build: Builder, cell: Cell, x: np.ndarray, hidden: np.ndarray) -> State:
    gates, last = slice(2 * hidden.shape[1]), slice(2 * hidden.shape[1], None)
    reset, keep = np.split(_bent(build, SIGMOID, _sums(build, cell, gates, x, hidden)), 2, axis=1)
    if cell.resets_last:
        recalled = _times(build, reset, _sums(build, cell, last, None, hidden))
        total = build.neurons(
            build.add(Tensor(_sums(build, cell, last, x, None)), Tensor(recalled))
        )
    else:
        total = _sums(build, cell, last, x, _times(build, reset, hidden))
    new = Tensor(_bent(build, TANH, total))
    # One product, where (1 - keep) * new + keep * hidden has two.
    kept = build.multiply(Tensor(keep), build.combine([Tensor(hidden), new], [1.0, -1.0]))
    return [build.neurons(build.rounded(build.add(new, kept), _MIXING_ROUNDINGS))]


def _simple(kind: int) -> Any:
    return lambda build, cell, x, h: [_bent(build, kind, _sums(build, cell, slice(None), x, h))]


def _sums(
    build: Builder, cell: Cell, units: slice, x: np.ndarray | None, hidden: np.ndarray | None
) -> np.ndarray:
    """Those units' weighted sums of the input, of the hidden state or of both, with biases."""
    parts = (x, cell.on_input, cell.input_bias), (hidden, cell.on_hidden, cell.hidden_bias)
    reads, kernels, biases = zip(*(part for part in parts if part[0] is not None), strict=True)
    total = build.linear(np.hstack(reads), np.hstack(kernels)[None, units])
    for bias in biases:
        total = build.rescale(total, 1.0, np.asarray(bias, float)[units], roundings=2)
    return build.neurons(total)


def _bent(build: Builder, kind: int, neurons: np.ndarray) -> np.ndarray:
    return build.neurons(build.activate(kind, Tensor(neurons)))


def _times(build: Builder, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return build.neurons(build.multiply(Tensor(left), Tensor(right)))


_STEPS: dict[str, Any] = {"lstm": _lstm, "gru": _gru, "tanh": _simple(TANH), "relu": _simple(MAX)}
