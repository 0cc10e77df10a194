"""Each runtime of the wide pass, alone: how its files are named, and how it loads and calls one."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass


def tensorflow():
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


def keras_file(path):
    import keras

    if (backend := keras.backend.backend()) == "tensorflow":
        compiled = tensorflow().function
    elif backend == "jax":
        from jax import jit as compiled
    else:
        import torch

        compiled = torch.no_grad()
    model = keras.saving.load_model(path, compile=False)
    forward = compiled(lambda batch: model(batch))
    return lambda batch: keras.ops.convert_to_numpy(forward(batch))


def saved_model(path):
    model = tensorflow().saved_model.load(path)
    return lambda batch: model.serve(batch)


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def forward(batch):
        if interpreter.get_input_details()[0]["shape"][0] != len(batch):
            interpreter.resize_tensor_input(entry["index"], batch.shape)
            interpreter.allocate_tensors()
        interpreter.set_tensor(entry["index"], batch)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return forward


def onnx_runtime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    dtype = "int64" if "int64" in session.get_inputs()[0].type else "float32"
    return lambda batch: session.run(None, {"x": batch.astype(dtype, copy=False)})[0]


def pytorch(path):
    import torch

    torch.set_num_threads(1)
    module = torch.export.load(path).module()
    return torch.inference_mode()(lambda batch: module(torch.from_numpy(batch)))


def estimator(path):
    import joblib

    return joblib.load(path).predict_proba


def xgboost_file(path):
    import xgboost

    booster = xgboost.Booster(model_file=path)
    return lambda frame: booster.inplace_predict(frame.to_numpy(), validate_features=False)


def lightgbm_file(path):
    import lightgbm

    booster = lightgbm.Booster(model_file=path)
    return lambda frame: booster.predict(frame.to_numpy())


def function(name):
    import numpy as np

    path, _, attribute = name.rpartition(":")
    forward = runpy.run_path(path)[attribute]
    return lambda batch: np.asarray(forward(batch))


@dataclass(frozen=True)
class Runtime:
    title: str
    file: str
    """With a place for the task."""
    load: Callable
    twin: str | None = None
    """What `quantization` compares it with."""
    backend: str = "tensorflow"
    is_network: bool = True
    is_tabular: bool = False

    @property
    def trust(self):
        return {"trust": True} if self.file.endswith((".pt2", ".joblib", ".py:{}")) else {}


def trees(title, file, load):
    return Runtime(title, file, load, is_network=False, is_tabular=True)


RUNTIMES = {
    "keras": Runtime("Keras on TensorFlow", "{}.keras", keras_file, "int8"),
    "keras-jax": Runtime("Keras on JAX", "{}.keras", keras_file, "float16", "jax"),
    "keras-torch": Runtime("Keras on PyTorch", "{}.keras", keras_file, "bfloat16", "torch"),
    "savedmodel": Runtime("SavedModel", "{}.saved", saved_model, "pictures_int8.tflite"),
    "onnx": Runtime("ONNX", "{}.onnx", onnx_runtime, "int8"),
    "tflite": Runtime("TFLite", "{}.tflite", litert, "pictures_int8.tflite"),
    "torch": Runtime("PyTorch", "{}.pt2", pytorch, "bfloat16"),
    "jax": Runtime("A JAX function", "jitted.py:{}", function, is_network=False),
    "function": Runtime("A NumPy function", "plain.py:{}", function, is_network=False),
    "sklearn": trees("scikit-learn", "{}.joblib", estimator),
    "xgboost": trees("XGBoost", "{}.ubj", xgboost_file),
    "lightgbm": trees("LightGBM", "{}.lgb", lightgbm_file),
}
