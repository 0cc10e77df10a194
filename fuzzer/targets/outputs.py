"""The outputs of a model that hold its numbers."""

from math import prod

from fuzzer.targets import RAISED
from fuzzer.targets.model import Model


def output_sizes(model: Model) -> dict[str, int]:
    """By name, in the flat order in which formulas read them."""
    return {
        name: prod(model.info[tensor].shape)
        for name, tensor in model.graph.outputs.items()
        if tensor in model.info and name != RAISED
    }
