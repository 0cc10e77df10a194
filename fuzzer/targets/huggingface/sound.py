"""Waveforms, as a model's own feature extractor reads them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import SOUND, Entry, InputSpec
from fuzzer.inputs.sounds import resampled
from fuzzer.targets.huggingface.processor import Processor
from mutators.device import Batch
from mutators.domain import InputDomain, SoundDomain
from mutators.domain.sound import lengths

_TOKENS_A_SECOND = 7  # Twice what fast English takes.
_SHORTEST_SECONDS = 0.1  # A convolution needs some samples.


class SoundProcessor(Processor):
    def __init__(self, native: Any, declared: Sequence[InputSpec], name: str) -> None:
        super().__init__(declared, name)
        self._native, self._rate = native, native.sampling_rate
        length = next((spec.shape[0] for spec in declared if len(spec.shape) == 1), None)
        self.spec = InputSpec(SOUND, "float32", (length,), entry=Entry(SOUND, rate=self._rate))
        self.runs_alone = not (length or hasattr(native, "n_samples"))

    def use_space(self, space: InputDomain) -> None:
        if len(space.shape) != 1:
            raise InputError(f"{self._name} takes a waveform. Give recordings as the seeds.")
        super().use_space(space)
        self._given_rate = space.rate if isinstance(space, SoundDomain) else self._rate
        self.tokens_to_write = math.ceil(_TOKENS_A_SECOND * (1 + space.size / self._given_rate))

    def encode(self, rows: np.ndarray, is_watched: bool = False) -> Batch:
        return self.widest(self._unpadded(rows))

    def widest(self, row: np.ndarray) -> Batch:
        rows = resampled(row, self._given_rate, self._rate)
        arrays = dict(self._native(list(rows), sampling_rate=self._rate, return_tensors="np"))
        if self._declared:
            arrays.setdefault("attention_mask", np.ones(rows.shape))
        return self._as_declared(arrays)

    def back(self, rows: np.ndarray, gradients: Batch) -> np.ndarray:
        features = _DIFFERENTIABLE.get(type(self._native).__name__)
        if not features or self._given_rate != self._rate:
            raise NotImplementedError
        import torch

        (slope,) = gradients.values()
        with torch.enable_grad():
            samples = torch.tensor(self._unpadded(rows), requires_grad=True)
            features(self._native, samples).backward(torch.tensor(slope, dtype=torch.float32))
        return np.pad(samples.grad.numpy(), ((0, 0), (0, rows.shape[1] - samples.shape[1])))

    def _unpadded(self, rows: np.ndarray) -> np.ndarray:
        length = max(lengths(rows).max(), round(_SHORTEST_SECONDS * self._given_rate))
        return rows[:, :length] if self.runs_alone else rows


def _standardised(native: Any, samples: Any) -> Any:
    if not native.do_normalize:
        return samples
    centred = samples - samples.mean(dim=1, keepdim=True)
    return centred / (centred.square().mean(dim=1, keepdim=True) + 1e-7).sqrt()


def _log_mel(native: Any, samples: Any) -> Any:
    import torch

    padded = torch.nn.functional.pad(samples, (0, native.n_samples - samples.shape[1]))
    window = torch.hann_window(native.n_fft)
    waves = padded.stft(native.n_fft, native.hop_length, window=window, return_complex=True)
    power = torch.view_as_real(waves[..., :-1]).square().sum(dim=-1)
    levels = (samples.new_tensor(native.mel_filters).T @ power).clamp(min=1e-10).log10()
    return (levels.maximum(levels.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4


_DIFFERENTIABLE = {"Wav2Vec2FeatureExtractor": _standardised, "WhisperFeatureExtractor": _log_mel}
"""The library's extractors leave no trace for gradients, so these repeat them in PyTorch."""
