"""What a text may become, which depends on what the objective asks of it."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mutators.device import spread_rows
from mutators.domain import InputDomain, TextDomain
from mutators.domain.lexicon import language_of

Wording = Literal["same meaning", "free", "extreme"]
"""An extreme text is a free one that may also be very long."""
_VERY_LONG = 2048  # In characters, each of which can be a token.
_MOST_CHARACTERS = 1 << 26  # Of all the seeds, with their room to grow.
_SEEDS_READ = 200


def with_wording(
    space: TextDomain, seeds: np.ndarray, wording: Wording, has_limit: bool
) -> TextDomain:
    """Fit a text's domain to the objective. `has_limit` if the spec says how long it may be."""
    if wording == "same meaning":
        sample = space.present(seeds[spread_rows(len(seeds), _SEEDS_READ)])
        return replace(space, language=language_of(sample), keeps_meaning=True)
    if wording != "extreme" or space.epsilon is not None or not space.varies:
        return space
    usual = max(2 * int((seeds != space.pad).sum(axis=1).max()), 32)
    longest = space.max_length if has_limit else min(_VERY_LONG, _MOST_CHARACTERS // len(seeds))
    if longest <= usual or usual < space.min_length:
        return space
    return replace(space, shape=(longest,), max_length=longest, usual_length=usual)


def fitted(space: InputDomain, rows: np.ndarray) -> np.ndarray:
    """Pad texts, or cut them, to the width of their domain. Other rows stay as they are."""
    if not isinstance(space, TextDomain) or rows.shape[1] == space.size:
        return rows
    return np.pad(rows[:, : space.size], [(0, 0), (0, max(space.size - rows.shape[1], 0))])
