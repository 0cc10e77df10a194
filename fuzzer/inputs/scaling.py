"""How a file's values become the model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import shape_text
from fuzzer.inputs.images import layout
from mutators.domain.tensor import FIRST

Numbers = float | Sequence[float] | None


@dataclass(frozen=True)
class Scaling:
    """(value * scale - mean) / std. Each is one number, or one per channel or feature."""

    scale: Numbers = None
    mean: Numbers = None
    std: Numbers = None

    def __bool__(self) -> bool:
        return any(each is not None for each in vars(self).values())

    @property
    def is_per_channel(self) -> bool:
        return any(np.size(each) > 1 for each in vars(self).values())

    def apply(self, rows: np.ndarray, dtype: str) -> np.ndarray:
        if rows.dtype == np.uint8 and self.scale is not None and np.min(self.scale) > 2:
            factor = np.min(self.scale)
            raise InputError(
                f"--scale multiplies, and these are 8-bit values. "
                f"To divide, write --scale 1/{factor:g}."
            )
        wide = np.result_type(dtype, np.float32)
        scaled = rows.astype(wide, order="C")
        by_channel = np.moveaxis(scaled, 1, -1) if layout(rows.shape[1:]) == FIRST else scaled
        # Dividing by 255 gives the very floats of training; multiplying by its inverse does not.
        steps = ("scale", np.divide), ("mean", np.subtract), ("std", np.divide)
        for option, operation in steps:
            if (given := getattr(self, option)) is None:
                continue
            numbers = np.asarray(given, np.float64)
            if not np.isfinite(numbers).all() or (option != "mean" and not numbers.all()):
                raise InputError(
                    f"--{option} {given} is not valid. Give finite numbers that are not 0."
                )
            if numbers.size not in (1, by_channel.shape[-1]):
                raise InputError(
                    f"--{option} has {numbers.size} numbers, but rows are "
                    f"{shape_text(rows.shape[1:])}. Give one, or one per channel."
                )
            operation(
                by_channel,
                (1 / numbers if option == "scale" else numbers).astype(wide),
                out=by_channel,
            )
        return scaled
