"""Arrays as pictures inside a page."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

_LONGEST_SIDE = 256
_LARGEST_EXACT = 64 * 64
_SHADES = 7
_LESS, _MORE = (47, 111, 237), (229, 72, 60)


@dataclass(frozen=True)
class Picture:
    title: str
    uri: Markup
    width: int
    height: int


def photo(title: str, pixels: np.ndarray) -> Picture:
    """Encode 8-bit (height, width, colour) as a picture."""
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.BOX)
    if image.width * image.height > _LARGEST_EXACT:
        return _embedded(title, image, "jpeg", quality=85)
    return _embedded(title, image, "png")


def signed_map(title: str, values: np.ndarray) -> Picture:
    """Draw (height, width) from -1 to 1: blue below 0 and red above, over any background.

    No value but 0 vanishes, however faint it is or however far the picture is reduced.
    """
    shades = (np.sign(values) * np.ceil(abs(values).clip(max=1) * _SHADES)).astype(np.int8)
    for axis, length in enumerate(shades.shape):
        starts = np.arange(0, length, -(-max(shades.shape) // _LONGEST_SIDE))
        if len(starts) < length:
            low, high = (pool.reduceat(shades, starts, axis) for pool in (np.minimum, np.maximum))
            shades = np.where(high >= -low, high, low)
    palette = [
        (*(_MORE if shade > 0 else _LESS), 30 + 27 * abs(shade) if shade else 0)
        for shade in range(-_SHADES, _SHADES + 1)
    ]
    image = Image.fromarray((shades + _SHADES).astype(np.uint8))
    image.putpalette(np.array(palette, np.uint8).tobytes(), "RGBA")
    return _embedded(title, image, "png", compress_level=3)


def _embedded(title: str, image: Image.Image, kind: str, **options: Any) -> Picture:
    image.save(buffer := io.BytesIO(), kind, **options)
    text = base64.b64encode(buffer.getvalue()).decode()
    return Picture(title, Markup(f"data:image/{kind};base64,{text}"), *image.size)
