"""Recordings, as rows of samples from -1 to 1 in one channel and at one rate."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.arrays import require_room
from fuzzer.inputs.folders import files_in, folder_labels

SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"}
LONGEST_SECONDS = 30
"""A longer recording is cut into pieces, as Whisper's own are."""
ROOM_SECONDS = 0.5
"""The silence after the longest one, into which a recording can be delayed."""


def holds_sound(path: Path) -> bool:
    """Whether it is a recording, or a folder with any. A cover picture beside them is no seed."""
    return path.suffix.lower() in SUFFIXES if path.is_file() else bool(files_in(path, SUFFIXES))


def read_sounds(
    path: Path, rate: int | None, length: int | None
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Give the rows, each one's sub-folder if all have one, and their rate.

    With no `rate` it is that of most files, and with no `length` the longest one decides.
    """
    import soundfile

    files = [path] if path.is_file() else files_in(path, SUFFIXES)
    facts = []
    for file in files:
        with _reading(file):
            facts.append(soundfile.info(file))
            if not facts[-1].frames:
                raise ValueError("it is empty")
    rate = rate or Counter(each.samplerate for each in facts).most_common(1)[0][0]
    lengths = [math.ceil(each.frames * rate / each.samplerate) for each in facts]
    most = LONGEST_SECONDS * rate
    width = length or min(max(lengths) + round(ROOM_SECONDS * rate), most)
    counts = [-(-each // width) for each in lengths]
    require_room(4 * width * sum(counts), str(path))
    rows, start = np.zeros((sum(counts), width), np.float32), 0
    for file, count in zip(files, counts, strict=True):
        with _reading(file):
            samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
            if not np.isfinite(samples).all():
                raise ValueError("it holds samples that are not finite")
        if abs(samples).max() > 2:
            raise InputError(f"{file} has samples far beyond 1. Save it again, from -1 to 1.")
        mono = resampled(samples.mean(axis=1), own_rate, rate).clip(-1, 1)
        for row, piece in zip(rows[start:], np.array_split(mono, count), strict=False):
            row[: len(piece)] = piece[:width]
        start += count
    labels = folder_labels(path, files)
    return rows, None if labels is None else labels.repeat(counts), rate


def resampled(samples: np.ndarray, rate: int, wanted: int) -> np.ndarray:
    """Change the rate along the last axis."""
    if rate == wanted:
        return samples
    from scipy.signal import resample_poly

    return resample_poly(samples, wanted, rate, axis=-1).astype(np.float32)


def waveform_length(shape: Sequence[int | None], origin: str) -> int | None:
    """How many samples a model takes, if it says."""
    lengths = [each for each in shape if each != 1]
    if len(lengths) != 1:
        raise InputError(
            f"{origin} holds sound, but the model takes no waveform. Name the processor that "
            "computes its features with --processor, or give those as arrays."
        )
    return lengths[0]


def _reading(file: Path) -> Any:
    return as_input_error(f"{file} is not a readable recording", "Remove it, or save it as WAV.")
