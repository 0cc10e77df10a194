"""The form of PyTorch's recurrent layers and cells."""

import numpy as np

from fuzzer.graph.forms import Attributes, Cell, NoForm, Operands, Recur

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CELLS = tuple(f"{name}_cell" for name in LAYERS)


def recurrent_form(native: str, given: Attributes, operands: Operands) -> Recur:
    """The operands are the input, the first states, and then the weights of each cell in turn."""
    kind = native.removeprefix("rnn_").removesuffix("_cell")
    states = (1, 2) if kind == "lstm" else (1,)
    weights = operands[1 + len(states) :]
    if native in CELLS:
        cells = [[_cell(weights, False)]]
        return Recur(
            kind, cells, states, lambda x: x[None], lambda found: [s[0] for s in found[1:]]
        )
    if operands[1].dtype.kind != "f":
        raise NoForm("takes packed sequences")
    if all((given["dropout"], given["training"])):
        raise NoForm("is in training mode")
    ways, each = 1 + given["bidirectional"], 2 + 2 * given["has_biases"]
    if len(weights) != given["num_layers"] * ways * each:
        raise NoForm("projects its hidden state")
    layers = [
        [_cell(weights[first + way * each :][:each], way > 0) for way in range(ways)]
        for first in range(0, len(weights), ways * each)
    ]
    step_axis = int(given["batch_first"])

    def as_results(found: Operands) -> Operands:
        steps = found[0].swapaxes(1, 2)
        return [steps.reshape(*steps.shape[:2], -1).swapaxes(0, step_axis), *found[1:]]

    return Recur(kind, layers, states, lambda x: x.swapaxes(0, step_axis), as_results)


def _cell(weights: Operands, is_reversed: bool) -> Cell:
    on_input, on_hidden, *biases = weights
    input_bias, hidden_bias = biases or np.zeros((2, len(on_input)))
    return Cell(on_input, on_hidden, input_bias, hidden_bias, is_reversed)
