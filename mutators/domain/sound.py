"""An input that is a waveform."""

from dataclasses import dataclass

import numpy as np

from mutators.device import Device
from mutators.domain.tensor import InputDomain


@dataclass(frozen=True)
class SoundDomain(InputDomain):
    """A recording ends with its last sample that is not 0. What follows that is padding."""

    rate: int = 16_000
    """Samples a second."""
    constraint: str | None = None
    """`NATURAL`, if it may change only as another recording of the same sound could."""

    @property
    def needs_host(self) -> bool:
        return True

    def project(self, values: np.ndarray, seeds: np.ndarray, device: Device) -> np.ndarray:
        rows = super().project(values, seeds, device)
        return rows if self.constraint else np.where(sounding(seeds), rows, 0)

    def describe(self, row: np.ndarray, seed: np.ndarray) -> str | None:
        noise, signal = (loudness(each.reshape(1, -1)).item() for each in (row - 1.0 * seed, seed))
        if not (noise and signal):
            return None
        level = 20 * np.log10(signal / noise)
        return f"its seed, with a change {abs(level):.0f} dB {'below' if level > 0 else 'above'} it"


def lengths(rows: np.ndarray) -> np.ndarray:
    """Count each recording's samples, in a column. One that is all silence fills its row."""
    return rows.shape[-1] - (rows[..., ::-1] != 0).argmax(axis=-1, keepdims=True)


def sounding(rows: np.ndarray) -> np.ndarray:
    return np.arange(rows.shape[-1]) < lengths(rows)


def loudness(rows: np.ndarray) -> np.ndarray:
    """Each row's root mean square, in a column. Digital silence, such as padding, is left out."""
    counts = np.count_nonzero(rows, axis=1).clip(min=1)
    return np.sqrt(np.square(rows, dtype=float).sum(axis=1) / counts).astype(np.float32)[:, None]
