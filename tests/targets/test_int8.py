"""Built int8 twins, against the runtimes' own arithmetic."""

import numpy as np
import onnx
import pytest
from models import onnx_file, predict, uniform

import fuzzer

torch = pytest.importorskip("torch")
from fuzzer.targets.torch.int8 import with_int8_rounding  # noqa: E402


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


@pytest.mark.slow
@torch.no_grad()
def test_gpt2s_transposed_layer_is_rounded_as_a_linear_one_is():
    from transformers.pytorch_utils import Conv1D

    torch.manual_seed(0)
    linear, transposed, x = torch.nn.Linear(16, 3), Conv1D(3, 16), torch.randn(1, 4, 16)
    transposed.load_state_dict({"weight": linear.weight.T, "bias": linear.bias})
    own, other = (with_int8_rounding(each, {"x": x.numpy()})(x) for each in (linear, transposed))
    np.testing.assert_allclose(own, other, atol=1e-6)


def test_a_masked_attention_keeps_its_answers():
    graph = """(float[N, 4, 8] x) => (float[N, 4, 8] y) {
        c = Conv(x, kernel)  q = MatMul(c, w)  k = Transpose<perm = [0, 2, 1]>(q)  s = MatMul(q, k)
        m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, q)
    }"""
    weights = {
        "w": uniform(8, 8) - 0.5,
        "kernel": uniform(4, 4, 1),
        "mask": np.float32([0, 0, 0, -1e9]),
    }
    path, seeds = onnx_file("m.onnx", graph, **weights), uniform(8, 4, 8)
    summary = fuzzer.run(path, objective="quantization", against="int8", seeds=seeds, executions=8)
    (twin,) = summary.directory.glob("int8-*.onnx")
    assert {"ConvInteger", "MatMulInteger"} <= {n.op_type for n in onnx.load(twin).graph.node}
    np.testing.assert_allclose(predict(twin, seeds), predict(path, seeds), atol=0.05)


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_static_twin_does_not_saturate_on_this_processor(is_forced, monkeypatch):
    if is_forced:
        monkeypatch.setattr("fuzzer.targets.onnx.int8._products_saturate", lambda: True)
    graph = "(float[N, 64] x) => (float[N, 8] y) { y = MatMul(x, w) }"
    # Inputs and weights near the top of their ranges give the largest products.
    path, seeds = onnx_file("m.onnx", graph, w=1 + uniform(64, 8) / 9), 1 + uniform(8, 64) / 9
    options = {"objective": "quantization", "against": "int8", "task": "regression"}
    (twin,) = fuzzer.run(path, seeds=seeds, executions=8, **options).directory.glob("int8-*.onnx")
    np.testing.assert_allclose(predict(twin, seeds), predict(path, seeds), rtol=0.02)
    if is_forced:
        stored = map(onnx.numpy_helper.to_array, onnx.load(twin).graph.initializer)
        assert max(each.max() for each in stored if each.shape == (64, 8)) == 64


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_model_with_nothing_to_round_is_refused(runtime):
    graph = "(float[N, 3] x) => (float[N, 3] y) { y = Sin(x) }"
    model = torch.nn.Tanh() if runtime == "torch" else onnx_file("m.onnx", graph)
    with pytest.raises(fuzzer.InputError, match="cannot be converted to int8: it has no "):
        fuzzer.run(model, objective="quantization", against="int8", seeds=uniform(2, 3))
