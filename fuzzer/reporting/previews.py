"""Pictures of findings. They are rounded to 8 bits, so they need not fail."""

from typing import Any

import numpy as np
from PIL import Image

from mutators.domain import InputDomain
from mutators.domain.tensor import planes

LIMITLESS = 2.0**53
"""A limit that is this far out stands for none."""
_SIDE = 192


def pixels(space: InputDomain, row: np.ndarray) -> np.ndarray:
    """Convert to (height, width, RGB), from black to white over the valid range or its own."""
    is_limited = max(map(abs, space.span)) < LIMITLESS
    return _colours(space, _shares(row, *(space.bounds if is_limited else (row.min(), row.max()))))


def preview(space: InputDomain, seed: np.ndarray, found: np.ndarray) -> Image.Image:
    """Draw the seed, the finding and their difference, which is stretched to be seen."""
    before, after = _shares(seed, *space.bounds), _shares(found, *space.bounds)
    difference = 0.5 + (after - before) / (2 * abs(after - before).max() or 1)
    pictures = np.stack([_colours(space, each) for each in (before, after, difference)])
    zoom = max(1, _SIDE // max(pictures.shape[1:3]))
    pictures = pictures.repeat(zoom, axis=1).repeat(zoom, axis=2)
    spaced = np.pad(pictures, ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=255)
    return Image.fromarray(np.hstack(list(spaced)))


def _shares(row: np.ndarray, low: Any, high: Any) -> np.ndarray:
    return (row.ravel().astype(float) - low) / np.maximum(high - low, 1e-30)


def _colours(space: InputDomain, shares: np.ndarray) -> np.ndarray:
    picture = planes(np.rint(shares.clip(0, 1) * 255).astype(np.uint8)[None], space)[0]
    picture = np.moveaxis(picture, 0, -1).reshape(*picture.shape[1:3], -1)
    return picture[..., :3] if picture.shape[-1] >= 3 else picture[..., [0, 0, 0]]
