"""The int8 twin of a PyTorch module, against PyTorch's own rounding."""

import numpy as np
import pytest
from models import uniform

import fuzzer

torch = pytest.importorskip("torch")
from fuzzer.targets.torch_int8 import with_int8_rounding  # noqa: E402


def affine(x, low, high):
    step = float(high - low) / 255
    return torch.fake_quantize_per_tensor_affine(x, step, round(-float(low) / step), 0, 255)


def symmetric(weight):
    steps = weight.abs().flatten(1).amax(1) / 127
    zeros = torch.zeros(len(weight), dtype=torch.int32)
    return torch.fake_quantize_per_channel_affine(weight, steps, zeros, 0, -127, 127)


@torch.no_grad()
def test_a_convolution_saturates_beyond_its_calibration():
    torch.manual_seed(0)
    layer, sample = torch.nn.Conv2d(2, 3, 3), uniform(20, 2, 5, 5) - 0.3
    weight, x = layer.weight.clone(), torch.randn(4, 2, 5, 5)
    wanted = torch.conv2d(affine(x, sample.min(), sample.max()), symmetric(weight), layer.bias)
    np.testing.assert_allclose(with_int8_rounding(layer, {"x": sample})(x), wanted, atol=1e-5)
    assert (layer.weight == weight).all()


@torch.no_grad()
def test_each_token_has_its_own_range():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(16, 3), torch.randn(1, 4, 16) * torch.tensor([[1], [9], [1], [99]])
    tokens = torch.stack([affine(each, each.min(), each.max()) for each in x[0]])
    twin = with_int8_rounding(layer, {"x": uniform(2, 4, 16)})
    np.testing.assert_allclose(
        twin(x)[0], tokens @ symmetric(layer.weight).T + layer.bias, atol=1e-4
    )


def test_a_module_with_nothing_to_round_is_refused():
    with pytest.raises(fuzzer.InputError, match="cannot be converted to int8: it has no linear"):
        fuzzer.run(torch.nn.Tanh(), objective="quantization", against="int8", seeds=uniform(2, 3))
