"""What training may do to a model's layers, as two more inputs of each row."""

from dataclasses import dataclass, replace

import numpy as np

from mutators.domain.tensor import InputDomain

WEIGHTS = "weights"
"""What `--mutate` calls them."""
GAINS, OFFSETS = "log2_gains", "bias_offsets"
MOST_DOUBLINGS = 10.0
"""Of all the layers together, or the growth of a deep model would overflow whatever its loss."""
LARGEST_OFFSET = 64.0


@dataclass(frozen=True)
class WeightDomain(InputDomain):
    """For each layer, the power of two by which it grows, or the offsets of its biases.

    Its even and its odd units each have an offset, since a softmax would hide a common one.
    """

    layers: tuple[str, ...] = ()
    depths: tuple[int, ...] = ()
    """How many axes follow the batch's in each layer's result, where a runtime needs to know."""


def weight_spaces(layers: tuple[str, ...], depths: tuple[int, ...]) -> list[WeightDomain]:
    count, most, far = len(layers), MOST_DOUBLINGS, LARGEST_OFFSET
    gains = WeightDomain(GAINS, (count,), "float32", -most, most, layers=layers, depths=depths)
    offsets = WeightDomain(OFFSETS, (count, 2), "float32", -far, far)
    return [replace(gains, epsilon=most, norm="1"), offsets]


def changed_layers(
    layers: tuple[str, ...], gains: np.ndarray, offsets: np.ndarray
) -> list[dict[str, object]]:
    """Describe each layer that one row changes, and first the one that has grown most."""
    order = np.lexsort((-abs(offsets).max(axis=1), -gains))
    return [
        {
            "layer": layers[n],
            "gain": float(f"{2 ** gains[n]:.4g}"),
            "offsets": [float(f"{each:.4g}") for each in offsets[n]],
        }
        for n in order.tolist()
        if gains[n] or offsets[n].any()
    ]
