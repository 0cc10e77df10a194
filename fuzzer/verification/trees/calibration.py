"""The link of a calibrated binary classifier: the mean of one rising curve for each margin."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.verification.trees.links import Link

_LARGEST = 1e30


@dataclass(frozen=True, eq=False)
class Calibrator:
    response: Link
    """From the margin to the score that is calibrated."""
    predict: Callable[[np.ndarray], np.ndarray]
    """The library's own, from that score to a probability."""
    roundings: float
    """How far rounding may move its result, in units of epsilon."""
    wobbles: bool = False
    """Whether rounding makes it fall somewhere."""


@dataclass(frozen=True)
class Calibrated(Link):
    kind: str = "calibrated"
    pair: bool = True
    members: tuple[Calibrator, ...] = ()

    @cached_property
    def wobbles(self) -> bool:
        return any(each.wobbles for each in self.members)

    def source(self, output: int) -> tuple[Any, int]:
        return slice(None), 2 * output - 1

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        pairs = zip(self.members, margins.T, strict=True)
        mean = np.mean([_calibrated(each, each.response.curve(own)) for each, own in pairs], axis=0)
        return np.stack([1 - mean, mean], axis=1)

    def share(self, member: int, margins: np.ndarray, side: int, dtype: str) -> np.ndarray:
        """The most (`side` 1) or the least (-1) that one member may add to the probability."""
        each = self.members[member]
        found = _calibrated(each, each.response.envelope(margins, side, dtype))
        error = each.roundings * float(np.finfo(dtype).eps)
        return np.clip(found + side * error, 0, 1) / len(self.members)


def _calibrated(calibrator: Calibrator, scores: np.ndarray) -> np.ndarray:
    found = calibrator.predict(scores.clip(-_LARGEST, _LARGEST).ravel())
    return found.astype(np.float64).reshape(scores.shape)
