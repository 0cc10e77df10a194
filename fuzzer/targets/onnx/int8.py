"""Quantizes an ONNX file to int8 with ONNX Runtime's own tools."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxruntime import quantization

from fuzzer.targets.onnx.files import load_model, load_weights
from mutators.device import Batch


def quantize(original: Path, feeds: Iterator[Batch], path: Path) -> Path:
    """Write the int8 model to `path`. Static quantization calibrates on `feeds`."""
    whole = load_model(original)
    load_weights(whole, original)

    class Reader:
        def get_next(self) -> Batch | None:
            return next(feeds, None)

    with _root_logger_muted():
        if _reads_sequences(whole.graph):  # Convolutions then need unsigned weights.
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_dynamic(whole, path, per_channel=True, weight_type=unsigned)
        else:
            quantization.quantize_static(whole, path, Reader())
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
