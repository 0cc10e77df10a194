"""Changes that a microphone, a line or an editor makes to a recording.

Each takes flat rows in NumPy, and one amount, or a column with one for each row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mutators.domain import SoundDomain
from mutators.domain.sound import lengths, loudness, sounding
from mutators.draws import Draws

_LONGEST_DROPOUT = 0.02  # Seconds: one packet of a call, which a listener does not miss.


def gained(rows: np.ndarray, decibels: Any) -> np.ndarray:
    return rows * np.float32(10 ** (decibels / 20))


def noisy(rows: np.ndarray, ratio: Any, noise: np.ndarray) -> np.ndarray:
    """Add `noise` of unit power at a signal-to-noise `ratio` in decibels."""
    return offset(rows, noise * gained(loudness(rows), -ratio))


def offset(rows: np.ndarray, added: Any) -> np.ndarray:
    return np.where(sounding(rows), rows + added, 0)


def clipped(rows: np.ndarray, decibels: Any) -> np.ndarray:
    """Cut off what comes within so many decibels of the peak."""
    ceiling = gained(abs(rows).max(axis=1, keepdims=True), -decibels)
    return rows.clip(-ceiling, ceiling)


def delayed(rows: np.ndarray, samples: Any) -> np.ndarray:
    """Start later, or earlier if `samples` is negative, with silence in the gap."""
    moved, width = np.zeros_like(rows), rows.shape[1]
    steps = np.broadcast_to(np.round(samples).astype(int).clip(-width, width), (len(rows), 1))
    for row, given, (step,) in zip(moved, rows, steps, strict=True):
        row[max(step, 0) : width + min(step, 0)] = given[max(-step, 0) : width - max(step, 0)]
    return moved


def _gain(rows: np.ndarray, space: SoundDomain, decibels: np.ndarray, draws: Draws) -> np.ndarray:
    return gained(rows, decibels)


def _noise(rows: np.ndarray, space: SoundDomain, ratio: np.ndarray, draws: Draws) -> np.ndarray:
    return noisy(rows, ratio, draws.normal(*rows.shape))


def _silence(rows: np.ndarray, space: SoundDomain, share: np.ndarray, draws: Draws) -> np.ndarray:
    """Mute a stretch: this share of the longest that may go."""
    ends = lengths(rows)
    muted = share.clip(max=1) * (_LONGEST_DROPOUT * space.rate if _is_gentle(space) else ends)
    places = np.arange(space.size) - draws.uniform(len(rows), 1) * (ends - muted)
    return np.where((places >= 0) & (places < muted), np.float32(0), rows)


def _clipping(rows: np.ndarray, space: SoundDomain, depth: np.ndarray, draws: Draws) -> np.ndarray:
    return clipped(rows, depth)


def _offset(rows: np.ndarray, space: SoundDomain, share: np.ndarray, draws: Draws) -> np.ndarray:
    return offset(rows, share * min(space.reach, space.span[1]))


def _shift(rows: np.ndarray, space: SoundDomain, seconds: np.ndarray, draws: Draws) -> np.ndarray:
    return delayed(rows, seconds * space.rate)


@dataclass(frozen=True)
class _ByRandomAmounts:
    change: Callable[[np.ndarray, SoundDomain, np.ndarray, Draws], np.ndarray]
    gentle: tuple[float, float]
    """The amounts that leave a recording saying the same."""
    wild: tuple[float, float]

    def __call__(self, rows: np.ndarray, space: SoundDomain, draws: Draws) -> np.ndarray:
        low, high = self.gentle if _is_gentle(space) else self.wild
        return self.change(rows, space, low + (high - low) * draws.uniform(len(rows), 1), draws)


def _is_gentle(space: SoundDomain) -> bool:
    return bool(space.constraint) or space.epsilon is not None


CHANGES = {
    "gain": _ByRandomAmounts(_gain, (-12, 6), (-140, 60)),
    "noise": _ByRandomAmounts(_noise, (25, 50), (-20, 60)),
    "silence": _ByRandomAmounts(_silence, (0, 1), (0, 1.25)),
    "clipping": _ByRandomAmounts(_clipping, (0, 6), (0, 60)),
    "offset": _ByRandomAmounts(_offset, (-0.02, 0.02), (-1, 1)),
    "shift": _ByRandomAmounts(_shift, (-0.01, 0.1), (-2, 2)),
}
