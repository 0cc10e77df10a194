"""Operands on which an operation shows all that it does, whatever the model feeds it."""

from collections.abc import Mapping
from functools import cache
from math import ceil

import numpy as np

from fuzzer.graph import TensorInfo

_PATTERNS = 4
_FEWEST_VALUES, _MOST_ROUNDS = 32, 6
_BANK = 2**14 + 1  # No stride of a tensor is likely to repeat it.


def probe_operands(likes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Several values for each tensor, along a new first axis.

    Floats are of both signs, all negative, all positive, and of sizes from 1e-3 to 1e4. No two
    neighbours are alike, so a weight, border or window that is misread changes the result.
    Integers may be positions or divisors, so they are only shuffled.
    """
    smallest = min((each.size for each in likes.values()), default=1)
    rounds = min(ceil(_FEWEST_VALUES / max(smallest, 1)), _MOST_ROUNDS)
    found, start = {}, 0
    for name, like in likes.items():
        count, shape = rounds * like.size, (_PATTERNS * rounds, *like.shape)
        values = _bank().take(np.arange(start, start + count), axis=1, mode="wrap")
        if like.dtype == bool:
            values = np.broadcast_to(values[0] > 0, values.shape)
        elif not TensorInfo(like.dtype, ()).is_float:
            values = like.ravel()[np.argsort(values.reshape(len(values) * rounds, -1), axis=1)]
        found[name], start = values.astype(like.dtype, order="C").reshape(shape), start + count + 1
    return found


@cache
def _bank() -> np.ndarray:
    generator = np.random.default_rng(0)
    mixed = generator.normal(0, 2, _BANK)
    wide = generator.choice([-1, 1], _BANK) * 10 ** generator.uniform(-3, 4, _BANK)
    return np.array(
        [mixed, generator.uniform(-200, -20, _BANK), generator.random(_BANK), wide], "f"
    )
