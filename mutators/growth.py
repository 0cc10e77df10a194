"""Mutate what training may do to the weights."""

import numpy as np

from mutators.device import Array
from mutators.domain import WeightDomain
from mutators.draws import Draws

GROW = "grow-layer"


def grow_layer(rows: Array, space: WeightDomain, draws: Draws) -> Array:
    """Let one layer grow, which makes the finding that is the easiest to read.

    The last is chosen most often, as no normalisation undoes its growth.
    """
    last = space.size - 1
    chosen = draws.choice(np.append(np.arange(space.size), [last] * last).astype(int), len(rows), 1)
    is_chosen = chosen == draws.device.put(np.arange(space.size))
    return is_chosen * draws.uniform(len(rows), 1) * space.radius
