"""Real files from other projects. Their accuracy shows that they are read and fed rightly."""

import numpy as np
import pytest

import fuzzer
from fuzzer.graph.softmax import logits
from fuzzer.targets import Options
from fuzzer.targets.adapting import adapted
from fuzzer.targets.opening import open_target
from mutators.domain import Domain, InputDomain

DIGITS = {"seeds": "mnist/t10k-images-idx3-ubyte.gz", "labels": "mnist/t10k-labels-idx1-ubyte.gz"}
CIFAR = {"seeds": "models/mlperf_tiny/cifar10_test.npz"}
WAKE_WORD = {"seeds": "models/mlperf_tiny/str_ww_calibration_samples.npz"}


@pytest.mark.parametrize(
    ("name", "files", "scale", "least"),
    [
        ("keras2/mnist2.h5", DIGITS, 1 / 255, 0.97),
        ("keras2/mnist_lstm.h5", DIGITS, 1 / 255, 0.97),
        ("lenet/lenet5.keras", DIGITS, 1 / 255, 0.97),
        ("onnx/mnist.onnx", DIGITS, 1 / 255, 0.97),
        ("tflite_micro/trained_lstm_int8.tflite", DIGITS, 1 / 255, 0.97),
        ("mlperf_tiny/pretrainedResnet.h5", CIFAR, 1, 0.85),
        ("mlperf_tiny/pretrainedResnet.tflite", CIFAR, 1, 0.85),
        ("mlperf_tiny/pretrainedResnet_quant.tflite", CIFAR, 1, 0.85),
        ("mlperf_tiny/str_ww_ref_model.h5", WAKE_WORD, None, 0.85),
        ("mlperf_tiny/str_ww_ref_model.tflite", WAKE_WORD, None, 0.85),
    ],
)
def test_classifiers_are_as_accurate_as_their_authors_found(data, name, files, scale, least):
    paths = {option: data / file for option, file in files.items()}
    summary = fuzzer.run(data / "models" / name, **paths, scale=scale, executions=600)
    assert summary.accuracy["correct"] > least and not summary.findings


@pytest.mark.parametrize(
    "name",
    [
        "mlperf_tiny/kws_ref_model",
        "mlperf_tiny/kws_ref_model.tflite",
        "mlperf_tiny/kws_ref_model_float32.tflite",
        "tflite_micro/hello_world_float.tflite",
        "tflite_micro/hello_world_int8.tflite",
    ],
)
def test_models_run_on_drawn_seeds(data, name):
    summary = fuzzer.run(data / "models" / name, range=(0, 6), executions=500)
    assert summary.corpus_size > summary.seeds.total and not summary.findings


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("keras2/weights_only.h5", "only weights"),
        ("tflite_micro/audio_preprocessor_int8.tflite", "custom operation SignalWindow"),
    ],
)
def test_models_that_cannot_run_are_refused_by_their_cause(data, name, cause):
    with pytest.raises(fuzzer.InputError, match=cause):
        fuzzer.inspect(data / "models" / name)


def test_a_batch_of_one_is_lifted(data):
    assert fuzzer.inspect(data / "models/onnx/mnist.onnx").batched


def test_the_existing_spec_format_is_read(data):
    options = {"spec": data / "houses/input_output.json", "executions": 5000}
    assert fuzzer.run(data / "houses/xgb_100_6.json", **options).corpus_size > 100


@pytest.mark.parametrize(
    "name", ["pretrainedResnet", "pretrainedResnet_quant", "kws_ref_model_float32"]
)
def test_a_tflite_files_gradient_foretells_what_litert_computes(data, name):
    folder = data / "models/mlperf_tiny"
    rows, step = np.load(folder / "cifar10_test.npz")["x"][:1].clip(1, 254).astype("f"), 1
    if name.startswith("kws"):
        rows, step = rows.ravel()[:490].reshape(1, 49, 10, 1) / 50, 0.05
    domain = Domain([InputDomain("x", rows.shape[1:], "float32", 0, 255)])
    target = open_target(folder / f"{name}.tflite", Options())
    model = adapted(target, {"x": rows}, name, domain)
    ((tensor, before),) = model.run({"x": rows}, logits(model.graph)).items()
    slope = np.eye(before.shape[1], dtype="f")[[3]]
    gradient = model.pullback({"x": rows}, {tensor: slope})["x"]
    after = model.run({"x": rows + step * np.sign(gradient)}, [tensor])[tensor]
    assert 0.4 < (after - before)[0, 3] / (step * abs(gradient).sum()) < 1.2
