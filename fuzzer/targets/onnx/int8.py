"""Quantizes an ONNX file to int8 with ONNX Runtime's own tools."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from fuzzer.processes.scratch import Scratch
from fuzzer.targets.onnx.files import load_model, load_weights
from fuzzer.targets.onnx.weights import Weights, load_apart
from mutators.device import Batch


def quantize(original: Path, feeds: Iterator[Batch], path: Path) -> Path:
    """Write the int8 model to `path`. Static quantization calibrates on `feeds`."""
    weights = load_apart(original)
    reads_sequences = _reads_sequences(weights.model.graph)
    apart = {"use_external_data_format": weights.are_on_disk}  # One file holds at most 2 GB.

    class Reader:
        def get_next(self) -> Batch | None:
            return next(feeds, None)

    with _root_logger_muted(), weights.scratch or Scratch() as folder:
        # The quantizer writes beside the file that it is given, and copies a model in memory twice.
        _save(weights, original, copy := folder / "original.onnx")
        if reads_sequences:  # Convolutions then need unsigned weights.
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_dynamic(
                copy, path, per_channel=True, weight_type=unsigned, **apart
            )
        else:
            quantization.quantize_static(copy, path, Reader(), **apart)
    if not any(
        re.search("Quantize|^QLinear", each.op_type) for each in load_model(path).graph.node
    ):
        raise ValueError("it has no operation that ONNX Runtime quantizes")
    return path


def _save(weights: Weights, original: Path, path: Path) -> None:
    """Save a model in its own scratch folder, or else in any with a copy of its external data."""
    if weights.companions:
        load_weights(model := load_model(original), original)
        onnx.save(model, path, "protobuf", save_as_external_data=True)
    else:
        onnx.save(weights.model, path, "protobuf")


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


@contextmanager
def _root_logger_muted() -> Iterator[None]:
    """Drop the quantizer's advice, whose `logging.warning` would also add a root handler."""
    root, handler = logging.getLogger(), logging.NullHandler()
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.setLevel(level)
        root.removeHandler(handler)
