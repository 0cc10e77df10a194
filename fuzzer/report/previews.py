"""Pictures of findings. They are rounded to 8 bits, so they need not fail."""

import numpy as np
from PIL import Image

from mutators.domain import InputDomain
from mutators.domain.tensor import planes

_SIDE = 192


def pixels(space: InputDomain, row: np.ndarray) -> np.ndarray:
    """As (height, width, RGB), with the valid range from black to white."""
    return _colours(space, _shares(space, row))


def preview(space: InputDomain, seed: np.ndarray, found: np.ndarray) -> Image.Image:
    """The seed, the finding and their difference, which is stretched to be seen."""
    before, after = _shares(space, seed), _shares(space, found)
    difference = 0.5 + (after - before) / (2 * abs(after - before).max() or 1)
    pictures = np.stack([_colours(space, each) for each in (before, after, difference)])
    zoom = max(1, _SIDE // max(pictures.shape[1:3]))
    pictures = pictures.repeat(zoom, axis=1).repeat(zoom, axis=2)
    spaced = np.pad(pictures, ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=255)
    return Image.fromarray(np.hstack(list(spaced)))


def _shares(space: InputDomain, row: np.ndarray) -> np.ndarray:
    low, high = space.bounds
    return (row.ravel().astype(float) - low) / np.maximum(high - low, 1e-30)


def _colours(space: InputDomain, shares: np.ndarray) -> np.ndarray:
    picture = planes(np.rint(shares.clip(0, 1) * 255).astype(np.uint8)[None], space)[0]
    picture = np.moveaxis(picture, 0, -1).reshape(*picture.shape[1:3], -1)
    return picture[..., :3] if picture.shape[-1] >= 3 else picture[..., [0, 0, 0]]
