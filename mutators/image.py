"""Changes to pictures that a camera could make, by random amounts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from mutators import transforms
from mutators.device import Array, flat
from mutators.domain import InputDomain
from mutators.draws import Draws

MAX_ROTATION = 15
MAX_SHIFT = 0.1
MAX_ZOOM = 1.15
MAX_SHEAR = 0.2
_WARPS = 32


def brightness(rows: Array, space: InputDomain, draws: Draws) -> Array:
    added = (2 * draws.uniform(len(rows), 1) - 1) * (0.3 * space.reach)
    return transforms.brightness(rows, space, draws.device, added)


def contrast(rows: Array, space: InputDomain, draws: Draws) -> Array:
    return transforms.contrast(rows, space, draws.device, draws.scales(0.5, 2.0, len(rows), 1))


def gamma(rows: Array, space: InputDomain, draws: Draws) -> Array:
    return transforms.gamma(rows, space, draws.device, draws.scales(0.5, 2.0, len(rows), 1))


def blur(rows: Array, space: InputDomain, draws: Draws) -> Array:
    return transforms.blur(rows, space, draws.device, draws.uniform(len(rows), 1))


@dataclass(frozen=True)
class _Warp:
    place: transforms.Placement
    amount: Callable[[np.ndarray], np.ndarray]
    """From numbers between -1 and 1."""
    smooth: bool = False

    def __call__(self, rows: Array, space: InputDomain, draws: Draws) -> Array:
        shape = 2, gcd(len(rows), _WARPS)
        amounts = draws.drawn(lambda each: self.amount(each.uniform(-1, 1, shape)).astype("f"))
        return transforms.warp(rows, space, draws.device, self.place, amounts, self.smooth)


rotate = _Warp(transforms.rotation, lambda drawn: drawn * MAX_ROTATION)
shift = _Warp(transforms.shifting, lambda drawn: drawn * MAX_SHIFT)
scale = _Warp(transforms.scaling, lambda drawn: MAX_ZOOM**drawn)
shear = _Warp(transforms.shearing, lambda drawn: drawn * MAX_SHEAR)
flip = _Warp(transforms.flipping, lambda drawn: drawn)

_Change = Callable[[Array, InputDomain, Draws], Array]
LIGHT: dict[str, _Change] = {
    change.__name__: change for change in (brightness, contrast, gamma, blur)
}
GEOMETRY = {"rotate": rotate, "shift": shift, "scale": scale, "shear": shear, "flip": flip}
_GENTLE: dict[str, _Change] = {
    name: replace(each, smooth=True) for name, each in GEOMETRY.items() if each is not flip
}


def moved_and_lit(rows: Array, space: InputDomain, draws: Draws) -> Array:
    for changes in (list(_GENTLE.values()), list(LIGHT.values())):
        rows = flat(draws.one_of(changes)(rows, space, draws))
    return rows


NATURAL: dict[str, _Change] = {**LIGHT, **_GENTLE, "moved-and-lit": moved_and_lit}
"""The changes that keep a picture's class. A flip may not."""
