"""Add the growth of a model's layers to its seeds and their domain."""

from collections.abc import Sequence

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec, plain
from fuzzer.targets import TakesObjects
from fuzzer.targets.growth import Growth
from fuzzer.targets.model import Model
from mutators.device import Batch, row_count
from mutators.domain import Domain
from mutators.domain.weights import GAINS, WEIGHTS, WeightDomain, weight_spaces


def has_input_called_weights(inputs: Sequence[InputSpec]) -> bool:
    """Whether `--mutate weights` names an input or a feature."""
    names = [spec.name for spec in inputs] + [f.name for spec in inputs for f in spec.features]
    return WEIGHTS in map(plain, names)


def growth_in(domain: Domain) -> Growth | None:
    spaces = (s for s in domain.inputs if isinstance(s, WeightDomain) and s.name == GAINS)
    return next((Growth(space.layers, space.depths) for space in spaces), None)


def with_weights(model: Model, found: Growth, seeds: Batch, domain: Domain) -> tuple[Batch, Domain]:
    """Give the seeds and the domain with a gain and offsets for each layer that was `found`."""
    depths = {
        name: depth
        for name, tensor in found.found.items()
        if (depth := _depth(model, name, tensor)) is not None
    }
    if not depths or isinstance(model.target, TakesObjects):
        raise InputError(
            f"--mutate weights: {model.name} shows no layer that could be trained. It needs a "
            "PyTorch module or export, a Keras model or an ONNX file, with float weights and with "
            "no function or processor around it."
        )
    spaces = weight_spaces(tuple(depths), tuple(depths.values()))
    as_they_are = {s.name: np.zeros((row_count(seeds), *s.shape), s.dtype) for s in spaces}
    return seeds | as_they_are, Domain([*domain.inputs, *spaces])


def _depth(model: Model, name: str, tensor: str | None) -> int | None:
    """Count the axes after the batch's in a layer's result. None if it has no rows of its own."""
    graph = model.graph
    if tensor is None or tensor not in graph.producers:
        return 0 if tensor is None or name in graph.layers else None
    shape = model.info[tensor].shape if tensor in graph.varying and tensor in model.info else ()
    return len(shape) - 1 - shape.index(1) if 1 in shape else None
