"""An int8 twin, made with the model's own framework and calibrated on the seeds."""

import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.targets.model import Model
from fuzzer.targets.opening import is_instance
from fuzzer.targets.startup import native_logs_silenced, start_tensorflow
from mutators.device import Batch, row_count, spread_rows

_CALIBRATION_ROWS = 100
_REMEDY = "Convert it yourself, and name that file with --against."


def to_int8(original: Any, model: Model, sample: Batch, folder: Path) -> Any:
    """`original` is the path or the object behind `model`. The twin is a file in `folder`, or
    for PyTorch an object."""
    runtime = model.target.environment["runtime"]
    with (
        as_input_error(f"{model.name} cannot be converted to int8", _REMEDY),
        native_logs_silenced(),
        redirect_stdout(StringIO()),
        warnings.catch_warnings(action="ignore"),
        _temporary_files_in(folder),
    ):
        if runtime == "onnxruntime":
            return _with_onnxruntime(original, model, sample, folder / "int8.onnx")
        if model.target.environment.get("backend") == "tensorflow":
            with suppress(Exception):
                return _with_litert(model, sample, folder / "int8.tflite", lifted=True)
            # Recurrent layers convert only for one batch size.
            return _with_litert(model, sample, folder / "int8.tflite", lifted=False)
        if is_instance(original, "torch.nn", "Module"):
            from fuzzer.targets.torch.int8 import with_int8_rounding

            return with_int8_rounding(original, sample)
    raise InputError(
        "--against int8 converts ONNX files, torch.nn.Module objects, SavedModels, and Keras "
        f"models on TensorFlow. {model.name} is none of these. {_REMEDY}"
    )


def calibration_seeds(count: int) -> np.ndarray:
    return spread_rows(count, _CALIBRATION_ROWS)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """A converter copies the model several times, and a kill would leave the copies behind."""
    before, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before


def _feeds(model: Model, sample: Batch) -> Iterator[Batch]:
    """One row at a time, in the shape that the model declares."""
    batches = {spec.name: spec.batch for spec in model.target.inputs}
    for row in range(row_count(sample)):
        yield {
            name: rows[row]
            if batches.get(name) == 0
            else np.repeat(rows[row : row + 1], batches.get(name) or 1, axis=0)
            for name, rows in sample.items()
        }


def _with_onnxruntime(original: Path, model: Model, sample: Batch, path: Path) -> Path:
    from onnxruntime import quantization

    from fuzzer.targets.onnx.files import load_model, load_weights

    whole = load_model(original)
    load_weights(whole, original)

    class Reader:
        feeds = _feeds(model, sample)

        def get_next(self) -> Batch | None:
            return next(self.feeds, None)

    logging.disable(logging.WARNING)  # It logs its advice through the root logger.
    try:
        if _reads_sequences(whole.graph):  # Convolutions then need unsigned weights.
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_dynamic(whole, path, per_channel=True, weight_type=unsigned)
        else:
            quantization.quantize_static(whole, path, Reader())
    finally:
        logging.disable(logging.NOTSET)
    if not any(
        re.search("Quantize|^QLinear", each.op_type) for each in load_model(path).graph.node
    ):
        raise ValueError("it has no operation that ONNX Runtime quantizes")
    return path


def _reads_sequences(graph: Any) -> bool:
    """Whether it has attention or an LSTM. No fixed range fits their masks and outliers."""
    weighted: set[str] = set()
    for node in graph.node:
        follows_softmax = not weighted.isdisjoint(node.input)
        if re.search("Attention|LSTM", node.op_type) or (
            follows_softmax and node.op_type in ("MatMul", "Einsum")
        ):
            return True
        if follows_softmax or node.op_type == "Softmax":
            weighted.update(node.output)
    return False


def _with_litert(model: Model, sample: Batch, path: Path, lifted: bool) -> Path:
    tf = start_tensorflow()
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    target: Any = model.target
    first = next(_feeds(model, sample))
    is_open = {spec.name: spec.batch is None for spec in model.target.inputs}
    specs = [
        tf.TensorSpec(
            (None, *v.shape[1:]) if lifted and is_open.get(n, True) else v.shape, v.dtype, n
        )
        for n, v in first.items()
    ]

    def call(*inputs: Any) -> list[Any]:
        outputs = target.traceable(dict(zip(first, inputs, strict=True)), nullcontext)
        return list(outputs.values())

    traced = tf.function(call, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (list(f.values()) for f in _feeds(model, sample))
    path.write_bytes(converter.convert())
    return path
