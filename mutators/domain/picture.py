"""Pictures that may change only in one physical way, after DeepXplore."""

from dataclasses import dataclass

import numpy as np

from mutators.device import Device
from mutators.domain.tensor import InputDomain, planes

NATURAL = "natural"
CONSTRAINTS = (NATURAL, "lighting", "patch", "dirt")
SPECKS = 8
_PATCHES_PER_SIDE = 5
_SPECKS_PER_SIDE = 14


@dataclass(frozen=True)
class PictureDomain(InputDomain):
    """Projects pictures onto one physical change.

    `NATURAL` has no projection, and rests on its mutators.
    """

    constraint: str = NATURAL

    @property
    def needs_host(self) -> bool:
        return True

    @property
    def spot(self) -> tuple[int, int]:
        """The height and width of the patch, or of a speck of dirt."""
        per_side = _PATCHES_PER_SIDE if self.constraint == "patch" else _SPECKS_PER_SIDE
        height, width = planes(np.empty((1, self.size)), self).shape[2:4]
        return max(1, round(height / per_side)), max(1, round(width / per_side))

    def project(self, values: np.ndarray, seeds: np.ndarray, device: Device) -> np.ndarray:
        if self.constraint == "lighting":
            return super().project(seeds + self._light(values, seeds), seeds, device)
        rows = super().project(values, seeds, device)
        if self.constraint == NATURAL:
            return rows
        if self.constraint == "dirt":
            rows = np.minimum(rows, seeds)
        moves = planes(np.abs(rows.astype("f") - seeds).reshape(-1, self.size), self)
        choose = self._patch if self.constraint == "patch" else self._specks
        kept = np.broadcast_to(choose(moves.sum(axis=(1, 4)))[:, None, :, :, None], moves.shape)
        return np.where(kept.reshape(rows.shape), rows, seeds)

    def _light(self, values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The mean change, over the elements that the range did not stop."""
        free = (values != self.bounds[0]) & (values != self.bounds[1])
        free |= ~free.any(axis=-1, keepdims=True)
        unit = self.per_element(self.std).astype(self.working_dtype)  # Light is even before it.
        added = ((values - seeds) * unit).mean(axis=-1, where=free, keepdims=True)
        return np.round(added) if self.whole else added / unit

    def _patch(self, moves: np.ndarray) -> np.ndarray:
        """The window that holds the most change."""
        tall, wide = self.spot
        sums = np.pad(moves.astype(float).cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
        bands = sums[:, tall:] - sums[:, :-tall]
        totals = bands[:, :, wide:] - bands[:, :, :-wide]
        top, left = np.divmod(totals.reshape(len(moves), -1).argmax(axis=1), totals.shape[2])
        down = np.arange(moves.shape[1])[:, None] - top[:, None, None]
        across = np.arange(moves.shape[2]) - left[:, None, None]
        return (down >= 0) & (down < tall) & (across >= 0) & (across < wide)

    def _specks(self, moves: np.ndarray) -> np.ndarray:
        """The squares of a grid that hold the most change."""
        places = [np.arange(length) for length in moves.shape[1:]]
        totals = moves
        for axis, side in enumerate(self.spot):
            totals = np.add.reduceat(totals, places[axis][::side], axis=axis + 1)
        darkest = np.argsort(-totals.reshape(len(moves), -1), axis=1, kind="stable")[:, :SPECKS]
        kept = np.zeros(totals.shape, bool)
        np.put_along_axis(kept.reshape(len(moves), -1), darkest, True, axis=1)
        return kept[:, (places[0] // self.spot[0])[:, None], places[1] // self.spot[1]]
