"""A PyTorch module that rounds its weights and activations as an int8 runtime does.

The scheme is the usual one for post-training quantization. The sums between the roundings are
taken in floating point, so the twin runs on any device and keeps the module's layers.
"""

import copy
import inspect
import math
from typing import Any

import torch
from torch import nn

from mutators.device import Batch, row_count

RECIPE = "emulated, with a scale for each channel of the weights"
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_WITH_ROUNDED_INPUT = (nn.Linear, *_CONVOLUTIONS, *_TRANSPOSED)
_QUANTIZED = (*_WITH_ROUNDED_INPUT, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_CALIBRATION_BATCH = 8
_LEAST_STEP = 1e-12


def with_int8_rounding(module: Any, sample: Batch) -> Any:
    """A copy of `module`, whose activations' ranges are those that `sample` gives."""
    twin = copy.deepcopy(module).cpu().eval()
    layers = [
        each for each in twin.modules() if isinstance(each, _QUANTIZED) or _is_gpt2_linear(each)
    ]
    if not layers:
        raise ValueError("it has no linear, convolutional, recurrent or attention layer")
    roundings = []
    for layer in layers:
        if isinstance(layer, _WITH_ROUNDED_INPUT) or _is_gpt2_linear(layer):
            roundings.append(_InputRounding())
            layer.register_forward_pre_hook(roundings[-1])
    with torch.no_grad():
        _run(twin, sample)
        for layer in layers:
            is_transposed = isinstance(layer, _TRANSPOSED) or _is_gpt2_linear(layer)
            for weight in (each for each in layer.parameters() if each.ndim > 1):
                _round_weight(weight.transpose(0, 1) if is_transposed else weight)
    for rounding in roundings:
        rounding.is_calibrating = False
    return twin


def _is_gpt2_linear(layer: Any) -> bool:
    """Whether it is GPT-2's linear layer, which transformers writes with its weight transposed."""
    return type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers.")


def _run(module: Any, sample: Batch) -> None:
    dtype = next(each.dtype for each in module.parameters() if each.is_floating_point())
    by_name = (
        len(sample) > 1 or sample.keys() <= inspect.signature(module.forward).parameters.keys()
    )
    for start in range(0, row_count(sample), _CALIBRATION_BATCH):
        rows = {n: torch.tensor(v[start : start + _CALIBRATION_BATCH]) for n, v in sample.items()}
        rows = {n: v.to(dtype) if v.is_floating_point() else v for n, v in rows.items()}
        module(**rows) if by_name else module(*rows.values())


def _round_weight(weight: Any) -> None:
    """Round a weight in place, symmetrically, with a step for each output channel."""
    largest = weight.float().abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
    step = (largest / 127).clamp(min=_LEAST_STEP)
    weight.copy_((weight / step).round() * step)


class _InputRounding:
    """Rounds a layer's input to 256 levels, over the range that calibration saw.

    A linear layer on a sequence takes each token's own range, as in dynamic quantization: one
    range for all would be set by a transformer's few outliers. So does a layer that was never run.
    """

    def __init__(self) -> None:
        self.is_calibrating = True
        self._low, self._high = math.inf, -math.inf

    def __call__(self, layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if not arguments or not arguments[0].numel():
            return None
        x = arguments[0].detach().float()
        if self.is_calibrating:
            finite = x.nan_to_num(0, 0, 0)
            self._low = min(self._low, finite.min().item())
            self._high = max(self._high, finite.max().item())
            return None
        is_linear = isinstance(layer, nn.Linear) or _is_gpt2_linear(layer)
        if (is_linear and x.ndim > 2) or self._low > self._high:
            low, high = x.aminmax(dim=-1, keepdim=True)
        else:
            low, high = x.new_tensor(self._low), x.new_tensor(self._high)
        low, high = low.clamp(max=0), high.clamp(min=0)  # Zero must stay exact, for padding.
        step = ((high - low) / 255).clamp(min=_LEAST_STEP)
        first = (low / step).round()
        rounded = (x / step).round_().clamp_(first, first + 255).mul_(step).to(arguments[0].dtype)
        if arguments[0].requires_grad:  # The gradient passes straight through.
            rounded = rounded + (arguments[0] - arguments[0].detach())
        return rounded, *arguments[1:]
