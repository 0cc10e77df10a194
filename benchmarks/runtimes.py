"""The MLPerf Tiny ResNet in each runtime, beside its bare rate: python benchmarks/runtimes.py"""

import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
from common import (
    DATA,
    SCRATCH,
    calls_per_second,
    campaign,
    header,
    median_ratio,
    rate,
    row,
    side_by_side,
    verdict,
)
from wide_runtimes import onnx_runtime, pytorch

from fuzzer.engine.memory import HeapReserve

ROUNDS = 3
SECONDS = 5
FOLDER = DATA / "models/mlperf_tiny"
IMAGES = np.load(FOLDER / "cifar10_test.npz")["x"][:100].astype(np.float32)


def convert(folder):
    """Write the Keras 2 model in the formats that it is not published in."""
    import keras
    import tf_keras
    import torch
    from torch_twin import TorchTwin

    original = tf_keras.models.load_model(FOLDER / "pretrainedResnet.h5", compile=False)
    original.save(folder / "saved_model")
    keras.saving.load_model(FOLDER / "pretrainedResnet.h5", compile=False).save(folder / "m.keras")
    twin, sample = TorchTwin(original).eval(), (torch.tensor(IMAGES[:8]),)
    np.testing.assert_allclose(twin(*sample).detach(), original(IMAGES[:8]), atol=1e-4)
    program = torch.export.export(twin, sample, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, folder / "m.pt2")
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(twin, sample, folder / "m.onnx", dynamo=False, **axes)


def traced(load):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = load()
    return tf.function(lambda x: model(x))


def keras_2(path):
    import tf_keras

    return traced(lambda: tf_keras.models.load_model(path, compile=False))


def keras_3(path):
    import keras

    return traced(lambda: keras.saving.load_model(path, compile=False))


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    prepared = {}

    def forward(batch):
        if len(batch) not in prepared:
            interpreter.resize_tensor_input(entry["index"], batch.shape)
            interpreter.allocate_tensors()
            prepared.clear()
            prepared[len(batch)] = (batch + entry["quantization"][1]).astype(entry["dtype"])
        interpreter.set_tensor(entry["index"], prepared[len(batch)])
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return forward


RUNTIMES = {
    "Keras 2, .h5": (keras_2, FOLDER / "pretrainedResnet.h5"),
    "Keras 3, .keras": (keras_3, "m.keras"),
    "SavedModel": (keras_2, "saved_model"),
    "LiteRT, float": (litert, FOLDER / "pretrainedResnet.tflite"),
    "LiteRT, int8": (litert, FOLDER / "pretrainedResnet_quant.tflite"),
    "ONNX Runtime": (onnx_runtime, "m.onnx"),
    "PyTorch, .pt2": (pytorch, "m.pt2"),
    "A function around ONNX Runtime": (onnx_runtime, "m.onnx"),
}


def measure(name, folder):
    _reserve = HeapReserve()  # The bare runtime gains from it too.
    opener, file = RUNTIMES[name]
    forward = opener(folder / file)
    model = forward if "function" in name else folder / file

    def bare(size, seconds):
        batch = np.resize(IMAGES, (size, *IMAGES.shape[1:]))
        return size * calls_per_second(lambda: forward(batch), seconds)

    best = max((2, 8, 32, 64, 128), key=lambda size: bare(size, 0.7))
    rates = side_by_side(
        ROUNDS,
        bare=lambda _: bare(best, SECONDS / 2),
        ours=lambda seed: rate(campaign(model, seeds=IMAGES, time=SECONDS, seed=seed, trust=True)),
    )
    share = median_ratio(rates["ours"], rates["bare"])
    row(
        name,
        *(f"{median(each):,.0f}" for each in rates.values()),
        f"{share:.0%}",
        verdict(share >= 0.8),
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        convert(Path(SCRATCH.name))
        header("Runtime", "Bare, inputs/s", "Campaign, executions/s", "Share", "Target, 80%")
        for runtime in RUNTIMES:  # Each in its own process, with no other runtime's threads.
            subprocess.run([sys.executable, __file__, runtime, SCRATCH.name], check=True)
