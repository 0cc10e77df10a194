"""Pictures in 8-bit levels, at the size to which a model's processor brings them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from fuzzer.errors import InputError
from fuzzer.inputs import PICTURES, Entry, InputSpec
from fuzzer.targets.huggingface.processor import Processor
from mutators.device import Batch
from mutators.domain import InputDomain

PIXELS = "pixel_values"
_COLOUR_STEPS = ("do_rescale", "do_normalize", "do_flip_channel_order", "include_top")
_PROBED_SIZES = (96, 128), (128, 96)
_PROBED_PIXELS = 2000


class PictureProcessor(Processor):
    """The library resizes and crops each seed once. What it then does to colours is done here."""

    def __init__(self, native: Any, declared: Sequence[InputSpec], name: str) -> None:
        super().__init__(declared, name)
        self._native = native
        self._sizing = {step: False for step in _COLOUR_STEPS if getattr(native, step, False)}
        shape = max((spec.shape for spec in declared), key=len, default=(3, None, None))
        self._is_channels_last = shape[-1] == 3
        sides = shape[:2] if self._is_channels_last else shape[1:]
        self._sides: Any = sides if all(sides) and len(sides) == 2 else None
        noise = np.random.default_rng(0)
        probes = [noise.integers(256, size=(*size, 3), dtype=np.uint8) for size in _PROBED_SIZES]
        self._colours, self._offsets = self._colour_map(probes[0])
        first, second = (self.sized(each).shape[:2] for each in probes)
        self._sides = first if first == second else None
        entry = Entry(PICTURES, "int", 0, 255)
        size = self._sides or (None, None)
        self.spec = InputSpec(PICTURES, "float32", (3, *size), entry=entry, sizing=self.sized)

    def sized(self, picture: np.ndarray) -> np.ndarray:
        """Resize and crop an 8-bit picture with its channels last."""
        levels = self._processed(picture, self._sizing).round().clip(0, 255).astype(np.uint8)
        if self._sides and self._sides != levels.shape[:2]:
            return np.asarray(Image.fromarray(levels).resize(self._sides[::-1]))
        return levels

    def use_space(self, space: InputDomain) -> None:
        if len(space.shape) != 3 or space.shape[0] != 3 or not space.whole:
            raise InputError(
                f"{self._name} takes pictures in 8-bit levels, and the model under test takes "
                "other values. Give that one a --processor, or test them in the other order."
            )
        super().use_space(space)

    def encode(self, rows: np.ndarray, is_watched: bool = False) -> Batch:
        if self._must_resize:
            pictures = np.moveaxis(rows, 1, -1).astype(np.uint8)
            rows = np.moveaxis(np.stack(list(map(self.sized, pictures))), -1, 1)
        values = self._colours @ rows.reshape(len(rows), 3, -1) + self._offsets
        values = values.reshape(rows.shape)
        arrays = {PIXELS: np.moveaxis(values, 1, -1).copy() if self._is_channels_last else values}
        for mask in (spec for spec in self._declared if "pixel_mask" in spec.name):
            sides = (own or side for own, side in zip(mask.shape, rows.shape[2:], strict=True))
            arrays["pixel_mask"] = np.ones((len(rows), *sides))
        return self._as_declared(arrays)

    def back(self, rows: np.ndarray, gradients: Batch) -> np.ndarray:
        if self._must_resize:
            raise NotImplementedError
        slope = max(gradients.values(), key=np.ndim).astype(np.float32)
        slope = np.moveaxis(slope, -1, 1) if self._is_channels_last else slope
        return (self._colours.T @ slope.reshape(len(rows), 3, -1)).reshape(rows.shape)

    @property
    def _must_resize(self) -> bool:
        """Whether it is compared with a model of another size, which the seeds were cut for."""
        return self._sides not in (None, self.space.shape[1:])

    def _processed(self, picture: np.ndarray, steps: dict[str, bool]) -> np.ndarray:
        values = self._native(Image.fromarray(picture), return_tensors="np", **steps).get(PIXELS)
        if np.shape(values)[:-2] != (1, 3):
            raise self._unsupported("gives other arrays than one picture in three colours")
        return np.moveaxis(np.asarray(values[0], float), 0, -1)

    def _colour_map(self, probe: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the linear map from levels to the network's values to what the library computes."""
        levels, values = (self._processed(probe, s).reshape(-1, 3) for s in (self._sizing, {}))
        stride = max(1, len(levels) // _PROBED_PIXELS)
        levels = np.pad(levels, ((0, 0), (0, 1)), constant_values=1)
        fit = np.linalg.lstsq(levels[::stride], values[::stride])[0]
        if abs(levels @ fit - values).max() > 1e-4 * abs(values).max():
            raise self._unsupported("does more to a picture than resize, crop and scale it")
        fit[abs(fit) < 1e-5 * abs(fit[:3]).max()] = 0
        return fit[:3].T.astype(np.float32), fit[3, :, None].astype(np.float32)

    def _unsupported(self, cause: str) -> InputError:
        return InputError(
            f"The processor of {self._name} {cause}. Call both from a function, and name that as "
            "FILE.py:NAME."
        )
