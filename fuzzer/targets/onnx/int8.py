"""Quantizes an ONNX file to int8 with ONNX Runtime's own tools."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx.version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

from fuzzer.processes.scratch import Scratch
from fuzzer.targets import Conversion
from fuzzer.targets.onnx.files import external_files, load_model, load_weights
from fuzzer.targets.onnx.kernels import NodeKernel
from fuzzer.targets.onnx.weights import Weights, load_apart
from mutators.device import Batch

_FIRST_WITH_CHANNELS = 13
_LARGEST_FILE = 2_000_000_000


@dataclass(frozen=True)
class Recipe:
    """Every recipe gives the weights a scale for each channel."""

    is_dynamic: bool = False
    has_signed_weights: bool = True
    has_7_bit_weights: bool = False
    is_16_bit: bool = False

    def __str__(self) -> str:
        weights = (
            "7-bit" if self.has_7_bit_weights else "int8" if self.has_signed_weights else "uint8"
        )
        activations = "int16" if self.is_16_bit else "8-bit"
        way = "dynamic" if self.is_dynamic else "static"
        return f"{way}, with {weights} weights scaled by channel and {activations} activations"


def recipes_for(model: Any) -> list[Recipe]:
    """List the recipes that suit a model, the usual one first."""
    is_narrow = _products_saturate()
    if not _reads_sequences(model.graph):
        whole = [] if is_narrow else [Recipe()]
        return [*whole, Recipe(has_7_bit_weights=True), Recipe(is_16_bit=True)]
    has_convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    unsigned = Recipe(is_dynamic=True, has_signed_weights=False)  # ConvInteger takes only these.
    signed = Recipe(is_dynamic=True, has_7_bit_weights=is_narrow)
    return [unsigned] if has_convolutions else [unsigned, signed]


def _products_saturate() -> bool:
    """Whether this processor clips sums of products with int8 weights, as x86 does without VNNI."""
    node = onnx.helper.make_node("MatMulInteger", ["x", "weights"], ["y"])
    opsets = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", _FIRST_WITH_CHANNELS)])
    x, weights = np.full((16, 16), 255, np.uint8), np.full((16, 16), 127, np.int8)
    (y,) = NodeKernel(node, opsets, ["CPUExecutionProvider"])([x, weights])
    return not np.array_equal(y, x.astype(np.int32) @ weights)


def for_channels(model: Any) -> Any:
    """Give the model in an opset that can hold a scale for each channel."""
    opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if opset >= _FIRST_WITH_CHANNELS or _reads_sequences(model.graph):
        return model
    model = onnx.version_converter.convert_version(model, _FIRST_WITH_CHANNELS)
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    return model


def usual_twin(original: Path, feeds: Iterator[Batch], path: Path) -> Conversion:
    weights = load_apart(original)
    recipe = recipes_for(weights.model)[0]
    # The quantizer copies a model in memory twice, and writes beside a file that it is given.
    with weights.scratch or Scratch() as folder:
        _save(weights, original, copy := folder / "original.onnx")
        quantize(copy, recipe, feeds, path, has_external_data=weights.are_on_disk)
    if not any(
        re.search("Quantize|^QLinear", each.op_type) for each in load_model(path).graph.node
    ):
        raise ValueError("it has no operation that ONNX Runtime quantizes")
    _join_if_it_fits(path)
    return Conversion(path, str(recipe))


def _join_if_it_fits(path: Path) -> None:
    """Bring the weights into the file, which a campaign can then keep and merge like any other."""
    model = load_model(path)
    parts = [path.with_name(name) for name in external_files(model, path)]
    if parts and sum(each.stat().st_size for each in (path, *parts)) < _LARGEST_FILE:
        load_weights(model, path)
        onnx.save(model, path, "protobuf")
        for each in parts:
            each.unlink()


def _save(weights: Weights, original: Path, path: Path) -> None:
    """Save a model in its own scratch folder, or else in any with a copy of its external data."""
    if weights.companions:
        load_weights(model := for_channels(load_model(original)), original)
        onnx.save(model, path, "protobuf", save_as_external_data=True)
    else:
        onnx.save(for_channels(weights.model), path, "protobuf")


def quantize(
    model: Any,
    recipe: Recipe,
    feeds: Iterator[Batch],
    path: Path,
    kept: Sequence[str] = (),
    ranges: Path | None = None,
    has_external_data: bool = False,
) -> None:
    """Write the int8 model to `path`, with the `kept` nodes in float.

    A static recipe calibrates on `feeds`, unless it has left their `ranges` in that file before.
    """

    class Reader:
        def get_next(self) -> Batch | None:
            return next(feeds, None)

    shared = {
        "per_channel": True,
        "reduce_range": recipe.has_7_bit_weights,
        "weight_type": QuantType.QInt8 if recipe.has_signed_weights else QuantType.QUInt8,
        "nodes_to_exclude": list(kept),
        "use_external_data_format": has_external_data,  # One file holds at most 2 GB.
    }
    with _root_logger_muted():
        if recipe.is_dynamic:
            quantization.quantize_dynamic(model, path, **shared)
            return
        activations = QuantType.QInt16 if recipe.is_16_bit else QuantType.QInt8
        quantization.quantize_static(
            model,
            path,
            Reader(),
            activation_type=activations,
            calibration_cache_path=ranges,
            **shared,
        )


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
