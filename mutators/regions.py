"""Which features of a row a mutation touches."""

from functools import partial
from math import gcd

import numpy as np

from mutators.device import Array
from mutators.domain import InputDomain
from mutators.draws import Draws

_MOST_ELEMENTS = 16
_BLOCK_PATTERNS = 64


def elements(rows: int, space: InputDomain, draws: Draws) -> Array:
    """A few column numbers for each row."""
    most = min(_MOST_ELEMENTS, max(1, space.size // 2))
    count = 1 << draws.one_of(range(most.bit_length()))
    return draws.integers(space.size, rows, count)


def blocks(rows: Array, space: InputDomain, draws: Draws) -> tuple[Array, Array]:
    """`rows` in groups, and a mask for each member of a group.

    A mask is a box: a patch, a stripe, a channel, a prefix or a suffix.

    Groups share the masks, since building one per row costs more than applying it.
    """
    count = gcd(len(rows), _BLOCK_PATTERNS)
    masks = draws.device.put(np.ones((count, 1), bool))
    for length in (length for length in space.shape if length > 1):
        inside = draws.drawn(partial(_stretches, count, length))
        masks = (masks[:, :, None] & inside[:, None, :]).reshape(count, -1)
    return rows.reshape(-1, count, space.size), masks


def _stretches(count: int, length: int, generator: np.random.Generator) -> np.ndarray:
    # Ends drawn past the edges make boxes that touch an edge, or span the axis, common.
    ends = np.sort(generator.uniform(-0.3, 1.3, (2, count, 1)), axis=0)
    first, last = (ends * length).clip(0, length - 1).astype(int)
    return (first <= np.arange(length)) & (np.arange(length) <= last)
