"""Recurrent layers. A cell takes one step's projected input and the state, and gives the next."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.gradients.moves import split
from fuzzer.gradients.tape import Value

Activation = Callable[[Value], Value]
Cell = Callable[..., Sequence[Value]]


def unrolled(
    cell: Cell,
    inputs: Value,
    state: Sequence[Value],
    is_reversed: bool = False,
    lengths: np.ndarray | None = None,
) -> tuple[Value, Sequence[Value]]:
    """Run over (step, row, feature). Give the first part of each step's state, and the last state.

    A row gives zeros past its length, and keeps its state.
    """
    results: list[Value] = [None] * len(inputs)
    for step in range(len(inputs))[:: -1 if is_reversed else 1]:
        after = cell(inputs[step], *state)
        results[step] = after[0]
        if lengths is not None and not (is_live := step < lengths[:, None]).all():
            results[step] = np.where(is_live, after[0], 0)
            after = [np.where(is_live, new, old) for new, old in zip(after, state, strict=True)]
        state = after
    return np.stack(results), state


def simple_cell(recurrent: Value, activation: Activation) -> Cell:
    return lambda x, hidden: [activation(x + hidden @ recurrent)]


def lstm_cell(
    recurrent: Value,
    activations: Sequence[Activation],
    peepholes: np.ndarray | None = None,
    limit: float | None = None,
) -> Cell:
    """Gates come in the order input, output, forget, cell. `limit` clips the cell's state."""
    gate, squash_input, squash_output = activations
    eyes = [None] * 3 if peepholes is None else np.split(peepholes, 3)

    def cell(x: Value, hidden: Value, memory: Value) -> list[Value]:
        sums = split(x + hidden @ recurrent, [memory.shape[1]] * 4, 1)

        def opening(number: int) -> Value:
            eye = eyes[number]
            return gate(sums[number] if eye is None else sums[number] + eye * memory)

        memory = opening(2) * memory + opening(0) * squash_input(sums[3])
        memory = memory.clip(-limit, limit) if limit else memory
        return [opening(1) * squash_output(memory), memory]

    return cell


def gru_cell(
    recurrent: Value, bias: Value, activations: Sequence[Activation], resets_last: bool
) -> Cell:
    """Gates come in the order update, reset, hidden. `bias` goes with the `recurrent` weights."""
    gate, squash = activations
    size = len(recurrent)
    gates, new = slice(2 * size), slice(2 * size, None)

    def cell(x: Value, hidden: Value) -> list[Value]:
        opened = gate(x[:, gates] + hidden @ recurrent[:, gates] + bias[gates])
        update, reset = split(opened, [size, size], 1)
        if resets_last:
            recalled = reset * (hidden @ recurrent[:, new] + bias[new])
        else:
            recalled = (reset * hidden) @ recurrent[:, new] + bias[new]
        return [(1 - update) * squash(x[:, new] + recalled) + update * hidden]

    return cell
