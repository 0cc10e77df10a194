"""`--mutate weights`: a model that takes a gain and offsets for each layer, beside its inputs.

They act on the result of the layer's affine step. That equals scaling its weights and moving its
biases, but leaves the parameters as they are, and lets each row of a batch have its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec
from mutators.device import Batch
from mutators.domain.weights import GAINS, MOST_DOUBLINGS, OFFSETS

LN2 = log(2)
BOUND = MOST_DOUBLINGS + 1
"""A gain's exponent is clipped to this, which shows that its `exp` is no risk."""


@dataclass
class Growth:
    """The layers that grow. With none, an adapter only says which ones it has."""

    layers: Sequence[str] = ()
    depths: Sequence[int] = ()
    found: dict[str, str | None] = field(default_factory=dict)
    """The adapter's layers, each with the tensor of its result if the graph has to show that."""

    def places(self) -> dict[str, int]:
        """Give the column of each layer that was found. A rebuilt model may have other names."""
        if set(self.layers) <= self.found.keys():
            return {name: place for place, name in enumerate(self.layers)}
        if len(self.layers) != len(self.found):
            absent = next(name for name in self.layers if name not in self.found)
            raise InputError(
                f"The campaign changes the weights of {absent!r}, and the model has no such layer. "
                "Start a new campaign."
            )
        return {name: place for place, name in enumerate(self.found)}

    def with_inputs(self, declared: Sequence[InputSpec]) -> list[InputSpec]:
        """Add the gains and the offsets to the inputs, if a model declares any."""
        if not (declared and self.layers):
            return list(declared)
        batches = [spec.batch for spec in declared]
        batch = None if None in batches else max(each or 1 for each in batches)
        shapes = {GAINS: (len(self.layers),), OFFSETS: (len(self.layers), 2)}
        return [*declared, *(InputSpec(n, "float32", shape, batch) for n, shape in shapes.items())]


def own_inputs(batch: Batch) -> Batch:
    return {name: rows for name, rows in batch.items() if name not in (GAINS, OFFSETS)}


def parities(units: int) -> np.ndarray:
    """Give the column of the offsets that each unit takes."""
    return np.arange(units) % 2
