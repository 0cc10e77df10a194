"""Pictures of findings. They are rounded to 8 bits, so they need not fail."""

import numpy as np
from PIL import Image

from mutators.domain import InputDomain
from mutators.domain.tensor import planes

_SIDE = 192


def preview(space: InputDomain, seed: np.ndarray, found: np.ndarray) -> Image.Image:
    """The seed, the finding and their difference, which is stretched to be seen."""
    low, high = space.bounds
    before, after = (
        (each.ravel().astype(float) - low) / np.maximum(high - low, 1e-30) for each in (seed, found)
    )
    difference = 0.5 + (after - before) / (2 * abs(after - before).max() or 1)
    pictures = planes(np.stack([before, after, difference]), space)
    pictures = np.moveaxis(pictures, 1, -1).reshape(3, *pictures.shape[2:4], -1)
    pictures = pictures[..., :3] if pictures.shape[-1] >= 3 else pictures[..., [0, 0, 0]]
    zoom = max(1, _SIDE // max(pictures.shape[1:3]))
    pictures = pictures.repeat(zoom, axis=1).repeat(zoom, axis=2)
    spaced = np.pad(pictures, ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=1)
    return Image.fromarray(np.rint(np.hstack(list(spaced)).clip(0, 1) * 255).astype(np.uint8))
