"""Recordings that a page can play."""

import base64
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from mutators.domain import SoundDomain
from mutators.domain.sound import lengths

_LOSSLESS_SAMPLES = 1 << 17
"""A longer recording is compressed, so that a page of them stays small."""


@dataclass(frozen=True)
class Sound:
    title: str
    source: str
    """A data URL."""


def playable(title: str, space: SoundDomain, row: np.ndarray) -> Sound:
    import soundfile

    samples = np.nan_to_num(row.ravel() / max(map(abs, space.span))).clip(-1, 1)
    samples = samples[: lengths(samples).item()]
    file, kind = BytesIO(), "flac" if len(samples) <= _LOSSLESS_SAMPLES else "ogg"
    with soundfile.SoundFile(file, "w", space.rate, 1, format=kind) as writer:
        for start in range(0, len(samples), _LOSSLESS_SAMPLES):  # Vorbis encodes on the stack.
            writer.write(samples[start : start + _LOSSLESS_SAMPLES])
    return Sound(title, f"data:audio/{kind};base64,{base64.b64encode(file.getvalue()).decode()}")
