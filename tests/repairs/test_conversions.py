"""A conversion is made again with few layers in float32, and checked on the real runtime."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import onnx_file
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16

import fuzzer
from fuzzer.repairs.conversions.sensitivity import sensitivities
from fuzzer.targets.onnx.files import normalised

RANDOM = np.random.default_rng(0)
SEEDS = RANDOM.uniform(0.2, 1, (16, 32)).astype("f")
FIRST, LAST = (RANDOM.uniform(0.01, 0.06, (32, n)).astype("f") for n in (32, 2))


def boxes_and_scores():
    return onnx_file(
        "model.onnx",
        """(float[N, 32] x) => (float[N, 4] y) {
            h = MatMul(x, first)\n b = MatMul(h, boxes)\n s = MatMul(h, scores)
            y = Concat<axis=1>(b, s)
        }""",
        first=FIRST,
        boxes=900 * LAST,
        scores=LAST,
    )


def overflowing():
    """Past float16's range for large inputs, and back within it after a normalisation."""
    return onnx_file(
        "model.onnx",
        """(float[N, 32] x) => (float[N, 2] y) {
            h = MatMul(x, first)\n b = MatMul(h, last)\n n = ReduceL1(b, axes)\n y = Div(b, n)
        }""",
        first=300 * FIRST,
        last=150 * LAST,
        axes=np.array([1]),
    )


def run(path, rows):
    return onnxruntime.InferenceSession(path).run(None, {"x": rows})[0]


def test_int8_keeps_only_the_operation_that_wipes_out_a_column():
    model = boxes_and_scores()
    options = {"objective": "quantization", "against": "int8", "executions": 500}
    summary = fuzzer.run(model, seeds=SEEDS, **options)
    result = fuzzer.repair(summary.directory, out="fixed.onnx", report="trade.html")
    assert result.repaired and [each.operation for each in result.changes[1:]] == ["y"]
    assert (result.before.agreement, result.after.agreement) == (0, 1)
    assert np.allclose(run("fixed.onnx", SEEDS), run(model, SEEDS), 0.03)
    weights = [each for each in onnx.load("fixed.onnx").graph.initializer if len(each.dims) == 2]
    assert {each.data_type for each in weights} == {onnx.TensorProto.INT8}
    assert max(result.layers, key=lambda each: each.error).name == "y"
    assert "sensitivity" in Path("trade.html").read_text()
    assert fuzzer.reproduce(summary.directory, against="fixed.onnx").verdict == "pass"


def test_a_goal_that_cannot_be_met_leaves_the_best_model_within_the_limit():
    options = {"objective": "quantization", "against": "int8", "tolerance": 1e-4, "executions": 200}
    summary = fuzzer.run(boxes_and_scores(), seeds=SEEDS, **options)
    result = fuzzer.repair(summary.directory, out="best.onnx", max_float=0.2)
    assert result.verdict == "fail" and result.after.findings and "best.onnx" in result.remaining[0]
    assert max(result.float_share.values()) <= 0.2 and result.after.error < result.before.error
    assert np.allclose(run("best.onnx", SEEDS), run("model.onnx", SEEDS), 0.03)


def test_a_float16_file_is_judged_with_the_rounding_that_the_cpu_leaves_out():
    half = convert_float_to_float16(onnx.load(overflowing()), keep_io_types=True)
    onnx.save(half, "half.onnx")
    summary = fuzzer.run("half.onnx", seeds=SEEDS / 4, range=(0.05, 2), executions=2000)
    rows = np.stack([each.inputs["x"] for each in summary.findings])
    assert np.isfinite(run("model.onnx", rows)).all()
    with np.errstate(all="ignore"):  # ONNX's own evaluator computes in NumPy's float16.
        answers = ReferenceEvaluator(normalised(half)).run(None, {"x": rows})[0]
    assert np.isnan(answers).any(axis=1).all()


def test_float16_keeps_the_operations_that_would_overflow():
    options = {"range": (0.05, 2), "precision": "float16", "executions": 2000}
    summary = fuzzer.run(overflowing(), seeds=SEEDS / 4, **options)
    result = fuzzer.repair(summary.directory, out="fixed.onnx")
    assert result.repaired and {each.operation for each in result.changes[1:]} == {"b", "n", "y"}
    worst = np.full((1, 32), 2, "f")
    answer = ReferenceEvaluator("fixed.onnx").run(None, {"x": worst})[0]
    assert np.allclose(answer, run("model.onnx", worst), 1e-2)
    types = {e.name: e.data_type for e in onnx.load("fixed.onnx").graph.initializer}
    assert types["first"] == onnx.TensorProto.FLOAT16


def test_pytorch_gets_a_file_that_keeps_a_silently_overflowing_module_in_float32():
    torch = pytest.importorskip("torch")

    class Norm(torch.nn.Module):
        def forward(self, x):
            return x * torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + 1e-4)

    model = torch.nn.Sequential(torch.nn.Linear(32, 32, bias=False), Norm())
    model[0].weight.data = torch.tensor(200 * FIRST)
    options = {"range": (0.05, 2), "precision": "float16", "executions": 1000}
    summary = fuzzer.run(model, seeds=SEEDS / 4, **options)
    assert fuzzer.repair(summary.directory, model=model, out="half.py").repaired
    written, worst = runpy.run_path("half.py"), torch.full((1, 32), 2.0)
    assert written["KEEP_IN_FLOAT32"] == ["1"] and "fuzzer" not in Path("half.py").read_text()
    half = written["convert"](model)
    assert half[0].weight.dtype == torch.float16 != model[0].weight.dtype
    assert torch.allclose(half(worst), model(worst), 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "convolutional"])
def test_pytorch_gets_a_file_that_makes_real_int8_kernels(kind):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, rows = torch.nn, torch.tensor(SEEDS)[:, None]
    first = nn.Conv1d(1, 1, 1) if kind == "convolutional" else nn.Identity()
    model = nn.Sequential(
        first, nn.Flatten(), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 3)
    ).eval()
    options = {"objective": "quantization", "against": "int8", "task": "regression"}
    summary = fuzzer.run(model, seeds=rows.numpy(), tolerance=1e-4, executions=200, **options)
    fuzzer.repair(summary.directory, model=model, out="int8.py")
    convert = runpy.run_path("int8.py")["convert"]
    twin = convert(model, [(rows,)]) if kind == "convolutional" else convert(model)
    assert any("quantized" in type(layer).__module__ for layer in twin.modules())
    assert torch.allclose(twin(rows), model(rows), atol=0.02)


@pytest.mark.slow
def test_keras_gets_a_tflite_file():
    import keras
    from ai_edge_litert.interpreter import Interpreter

    x = keras.Input((32,))
    hidden = keras.layers.Dense(32, use_bias=False)(x)
    ends = [keras.layers.Dense(2, use_bias=False)(hidden) for _ in range(2)]
    model = keras.Model(x, keras.layers.Concatenate()(ends))
    model.set_weights([FIRST, 900 * LAST, LAST])
    options = {"objective": "quantization", "against": "int8", "executions": 300}
    summary = fuzzer.run(model, seeds=SEEDS, **options)
    result = fuzzer.repair(summary.directory, out="fixed.tflite")
    assert result.repaired and result.float_share["weights"] < 0.1
    runtime = Interpreter("fixed.tflite")
    runtime.allocate_tensors()
    runtime.set_tensor(runtime.get_input_details()[0]["index"], SEEDS[:1])
    runtime.invoke()
    answer = runtime.get_tensor(runtime.get_output_details()[0]["index"])
    assert np.allclose(answer, model(SEEDS[:1]), 0.03)


@pytest.mark.parametrize("most", [16, 200])
def test_the_sensitive_layers_are_found_with_few_conversions(most):
    errors = dict.fromkeys(map(str, range(100)), 0.001) | {"17": 0.5, "62": 0.2}
    calls = []

    def error_of(group):
        calls.append(group)
        return float(np.linalg.norm([errors[name] for name in group]))

    found = sensitivities(list(errors), error_of, error_of(errors), most)
    assert sorted(found, key=found.get)[-2:] == ["62", "17"] and len(calls) <= most + 1
