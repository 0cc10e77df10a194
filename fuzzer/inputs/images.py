"""Pictures: which inputs are ones, and reading a folder of them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import shape_text
from fuzzer.inputs.arrays import require_room
from fuzzer.inputs.folders import files_in, folder_labels
from mutators.domain.tensor import FIRST, LAST

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SMALLEST_SIDE = 8
_FILES_SAMPLED = 100

Shape = tuple[int | None, ...]


def layout(shape: Shape) -> str | None:
    """Where the channels of such a row are, if it can be a picture."""
    if len(shape) == 2:
        return LAST
    if len(shape) == 3 and (shape[2] in _MODES or shape[0] in _MODES):
        return LAST if shape[2] in _MODES else FIRST
    return None


def looks_like_picture(shape: tuple[int, ...]) -> bool:
    sides = shape[1:] if layout(shape) == FIRST else shape[:2]
    is_plausible = len(shape) == 3 or len(set(shape)) == 1
    return bool(layout(shape)) and is_plausible and min(sides) >= _SMALLEST_SIDE


def read_images(
    path: Path, shape: Shape, sizing: Callable[[np.ndarray], np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The pictures as 8-bit rows of `shape`, and each one's sub-folder if all have one.

    An open length is taken from the first picture. A processor's `sizing` comes first.
    """
    from PIL import Image, ImageOps

    files = _picture_files(path)
    if len(shape) == 1 and shape[0] and round(shape[0] ** 0.5) ** 2 == shape[0]:
        side = round(shape[0] ** 0.5)
        rows, labels = read_images(path, (side, side))
        return rows.reshape(len(rows), -1), labels
    if not layout(shape):
        raise InputError(
            f"{path} holds pictures, but the model takes {shape_text(shape)}. Give arrays."
        )
    is_first = layout(shape) == FIRST
    height, width, channels = (*shape[1:], shape[0]) if is_first else (*shape, 1)[:3]

    def read(file: Path) -> np.ndarray:
        with (
            as_input_error(f"{file} is not a readable picture", "Remove it."),
            Image.open(file) as opened,
        ):
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits per channel")
            picture = picture.convert(_MODES[channels or 3])
            picture = Image.fromarray(sizing(np.asarray(picture))) if sizing else picture
            size = width or picture.width, height or picture.height
            return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))

    height, width, channels = read(files[0]).shape
    require_room(4 * len(files) * height * width * channels, str(path))
    rows = np.empty((len(files), height, width, channels), np.uint8)

    def fill(numbers: np.ndarray) -> None:
        for number in numbers:
            rows[number] = read(files[number])

    with ThreadPoolExecutor(1 if height * width < 10_000 else None) as pool:
        list(pool.map(fill, np.array_split(np.arange(len(files)), 64)))
    return np.moveaxis(rows, 3, 1) if is_first else rows, folder_labels(path, files)


def channels_in(path: Path) -> int:
    """Count a folder's channels: 1 if the first pictures are all grey, and else 3."""
    from PIL import Image

    for file in _picture_files(path)[:_FILES_SAMPLED]:
        with (
            as_input_error(f"{file} is not a readable picture", "Remove it."),
            Image.open(file) as picture,
        ):
            if picture.mode not in ("1", "L", "LA"):
                return 3
    return 1


def _picture_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not (files := files_in(path, SUFFIXES)):
        raise InputError(f"{path} holds no pictures. Name a folder of them, or a file of seeds.")
    return files
