"""ONNX outputs that are no arrays of numbers: ZipMap's dicts, sequences and strings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from fuzzer.targets.texts import encode_texts

_CLASS_LISTS = ("classlabels_ints", "classlabels_int64s", "classlabels_strings")


def declared_classes(model: Any) -> list[Any]:
    """The names of the classes, from the last node that lists them."""
    for node in reversed(model.graph.node):
        for each in node.attribute:
            if each.name in _CLASS_LISTS and (each.ints or each.strings):
                return [*each.ints, *(name.decode(errors="replace") for name in each.strings)]
    return []


def unzip_maps(model: Any) -> None:
    """Make each final ZipMap give its table of scores as it is, and not a dict for each row."""
    outputs = {value.name: value for value in model.graph.output}
    for node in model.graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
            table = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
            outputs[node.output[0]].type.CopyFrom(table)
            if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
                model.opset_import.append(onnx.helper.make_opsetid("", 13))


def is_composite(value: Any) -> bool:
    return value.type.WhichOneof("value") in ("sequence_type", "map_type", "optional_type")


def holds_text(value: Any) -> bool:
    tensors = value.type.tensor_type, value.type.sequence_type.elem_type.tensor_type
    return any(each.elem_type == onnx.TensorProto.STRING for each in tensors)


def as_array(value: Any) -> np.ndarray:
    """One output as numbers. A sequence's tensors lie side by side, and None becomes NaN."""
    if isinstance(value, np.ndarray):
        return encode_texts(value) if value.dtype == object else value
    if isinstance(value, Mapping):
        return as_array(np.array([list(value.values())]))
    if not value:
        return np.full((1, 1), np.nan if value is None else 0.0)
    parts = [np.atleast_1d(as_array(each)) for each in value]
    if isinstance(value[0], Mapping):
        return np.concatenate(parts)
    if len({len(part) for part in parts}) > 1:
        parts = [part[None] for part in parts]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
