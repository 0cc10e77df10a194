"""How a file's values become the model's, and with them the range and the radius."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec, is_label
from fuzzer.inputs.channels import by_channel, channel_axis, plain_numbers
from fuzzer.inputs.images import looks_like_picture

Numbers = float | Sequence[float] | None
Range = tuple[Any, Any]
UNITS = (
    "--range and --epsilon apply before --mean and --std, as in --range 0 1 --epsilon 8/255. "
    "Convert limits that are in the model's units: value * std + mean, and epsilon * std."
)
_SLACK = 0.01  # For a scale of 0.0039 or 1/256.


@dataclass(frozen=True)
class Scaling:
    """(value * scale - mean) / std. Each is one number, or one per channel or feature.

    Users give ranges and radii in the units between the two steps: scaled, and not standardised.
    """

    scale: Numbers = None
    mean: Numbers = None
    std: Numbers = None
    is_applied: bool = False
    """Whether the seeds are already the model's values."""

    def __post_init__(self) -> None:
        for option, numbers in self.given.items():
            if not np.isfinite(numbers).all() or (option != "mean" and not numbers.all()):
                raise InputError(
                    f"--{option} {getattr(self, option)} is not valid. "
                    "Give finite numbers that are not 0."
                )
        if len({numbers.size for numbers in self.given.values()} - {1}) > 1:
            raise InputError(
                "--scale, --mean and --std differ in length. Give each one number, or one per "
                "channel."
            )

    def __bool__(self) -> bool:
        return bool(self.given)

    @property
    def given(self) -> dict[str, np.ndarray]:
        options = {"scale": self.scale, "mean": self.mean, "std": self.std}
        return {
            key: np.ravel(each).astype(float) for key, each in options.items() if each is not None
        }

    @property
    def standardises(self) -> bool:
        return self.mean is not None or self.std is not None

    @property
    def is_per_channel(self) -> bool:
        return any(numbers.size > 1 for numbers in self.given.values())

    @property
    def units(self) -> dict[str, Any]:
        """`mean` and `std`, as a domain records them."""
        return {key: plain_numbers(each) for key, each in self.given.items() if key != "scale"}

    def by_input(self, specs: Sequence[InputSpec]) -> dict[str, "Scaling"]:
        """Assign the scaling to the floats of several axes, or else to all the floats."""
        floats = [s for s in specs if np.dtype(s.dtype).kind == "f" and not is_label(s, specs)]
        if self and not floats:
            raise InputError("The model takes only integers. Remove --scale, --mean and --std.")
        return {spec.name: self for spec in [s for s in floats if len(s.shape) > 1] or floats}

    def of_feature(self, column: int) -> "Scaling":
        own: dict[str, Any] = {key: each[column % each.size] for key, each in self.given.items()}
        return replace(self, **own)

    def axis(self, shape: tuple[int, ...]) -> int:
        """The axis of a row along which the numbers are given."""
        sizes = [(numbers.size, f"--{option}") for option, numbers in self.given.items()]
        return channel_axis(shape, *max(sizes, default=(1, "")))

    def apply(self, rows: np.ndarray, dtype: str) -> np.ndarray:
        if rows.dtype == np.uint8 and self.scale is not None and np.min(self.scale) > 2:
            factor = np.min(self.scale)
            raise InputError(
                f"--scale multiplies, and these are 8-bit values. "
                f"To divide, write --scale 1/{factor:g}."
            )
        scaled = rows.astype(np.result_type(dtype, np.float32), order="C")
        if not self.is_applied:
            self._in_place(by_channel(scaled, self.axis(rows.shape[1:])))
        return scaled

    def model_range(self, given: Range | None, dtype: str) -> Range | None:
        """A user's range as the model gets it, rounded exactly as the seeds are."""
        if given is None or not self.standardises:
            return given
        if not np.all(np.less_equal(*given)):
            raise InputError(f"{given[0]} to {given[1]} is not a range. Give the low end first.")
        return replace(self, scale=None).applied_to_range(given, dtype)

    def applied_to_range(self, ends: Range, dtype: str) -> Range:
        """A range of a file's values as the model gets it."""
        low, high, *_ = np.broadcast_arrays(*map(np.ravel, ends), *self.given.values())
        both = np.stack([low, high]).astype(np.result_type(dtype, np.float32))
        with np.errstate(over="ignore"):
            self._in_place(both)
        return plain_numbers(both.min(axis=0)), plain_numbers(both.max(axis=0))

    def capacity(self, rows: np.ndarray) -> tuple[float, float] | None:
        """The least and the greatest value that such a file can hold, in the user's units."""
        if self.is_applied or not rows.size or rows.dtype.kind not in "iuf":
            return None
        if rows.dtype.kind in "iu" and rows.dtype.itemsize <= 2:
            ends = np.iinfo(rows.dtype).min, np.iinfo(rows.dtype).max
        elif looks_like_picture(rows.shape[1:]) and rows.min() >= 0 and rows.max() <= 255:
            ends = 0, 1 if rows.max() <= 1 else 255
            if 1 < rows.max() <= 127:
                return None
        else:
            return None
        scaled = np.outer(ends, self.given.get("scale", 1))
        return float(scaled.min()), float(scaled.max())

    def were_whole(self, values: np.ndarray) -> bool:
        """Whether one feature's values were whole numbers before they were standardised."""
        mean, std = self.given.get("mean", 0), self.given.get("std", 1)
        before = values[~np.isnan(values)].astype(float) * std + mean
        rounding = 4 * np.finfo(values.dtype).eps * (abs(before) + abs(mean))
        return bool(np.all((abs(before - before.round()) <= rounding) & (rounding < 0.25)))

    def _in_place(self, channels_last: np.ndarray) -> None:
        # Dividing by 255 gives the very floats of training; multiplying by its inverse does not.
        for option, numbers in self.given.items():
            operation = np.subtract if option == "mean" else np.divide
            operand = (1 / numbers if option == "scale" else numbers).astype(channels_last.dtype)
            operation(channels_last, operand, out=channels_last)


def require_held(given: Range | None, capacity: tuple[float, float] | None, origin: str) -> None:
    """Refuse a range that no file could reach, which is most likely in the model's units."""
    if given is None or capacity is None:
        return
    (low, high), slack = capacity, _SLACK * (capacity[1] - capacity[0])
    if np.min(given[0]) < low - slack or np.max(given[1]) > high + slack:
        raise InputError(
            f"--range {np.min(given[0]):g} {np.max(given[1]):g} goes beyond the {low:g} to "
            f"{high:g} that {origin} can hold. {UNITS}"
        )
