"""Crossover between parents."""

from mutators.device import Array
from mutators.domain import InputDomain
from mutators.draws import Draws
from mutators.regions import blocks


def splice(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Replace one box of each row with the same box of another parent."""
    groups, masks = blocks(rows, space, draws)
    return draws.device.overwrite(groups, masks, rows[draws.integers(len(rows), len(masks))])
