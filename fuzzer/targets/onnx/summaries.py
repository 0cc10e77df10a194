"""Compute summaries of tensors inside an ONNX graph, so that no tensor outlives its last use."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from fuzzer.graph.summaries import EXTREMES, LEAST_SIZE, OUTLINE, UNMASKED, Summary

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_FIRST_WITH_NEGATIVE_AXES = 11
_FIRST_WITH_AXES_AS_OPERAND = {"ReduceSum": 13, "ReduceMin": 18, "ReduceMax": 18, "ReduceL1": 18}
# The runtime's minimum and maximum may drop a NaN, but its sum of absolute values keeps one.
_RECIPES = {
    OUTLINE: [["Shape"]],
    EXTREMES: [["ReduceMin"], ["ReduceMax"], ["ReduceL1"]],
    LEAST_SIZE: [["Abs", "ReduceMin"], ["ReduceL1"]],
    UNMASKED: [["Equal", "Not", "Cast", "ReduceSum"]],
}
"""For each kind, the chains of nodes that lead from the tensor to the summary's parts."""


class Summariser:
    def __init__(self, model: Any, types: Mapping[str, int]) -> None:
        """`types` has the element type of each inner tensor for which it is known."""
        self._model, self._types = model, types
        standard = (each for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self._opset = next((each.version for each in standard), 0)

    def can_compute(self, summary: Summary) -> bool:
        if summary.kind == OUTLINE:
            return self._opset > 0 and summary.tensor in self._types
        return (
            self._opset >= _FIRST_WITH_NEGATIVE_AXES and self._types.get(summary.tensor) in _FLOATS
        )

    def model_with(self, summaries: Sequence[Summary]) -> Any:
        """Copy the model, with each summary's nodes right behind the node that it reads."""
        if not summaries:
            return self._model
        added: dict[str, list[Any]] = defaultdict(list)
        for summary in sorted(summaries):
            for part, chain in zip(parts_of(summary), _RECIPES[summary.kind], strict=True):
                results = [*(f"{part}/{op_type}" for op_type in chain[:-1]), part]
                for step in zip(chain, [summary.tensor, *results], results, strict=False):
                    added[summary.tensor] += self._nodes(*step)
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.node[:]
        for node in self._model.graph.node:
            model.graph.node.extend([node, *(new for name in node.output for new in added[name])])
        return model

    def assembled(self, summary: Summary, found: Mapping[str, np.ndarray]) -> np.ndarray:
        """Make a summary of the parts that a session has `found`."""
        *parts, last = (found[name] for name in parts_of(summary))
        if summary.kind == OUTLINE:
            dtype = helper.tensor_dtype_to_np_dtype(self._types[summary.tensor])
            return np.empty(summary.shape(tuple(last)), dtype)
        return np.where(np.isnan(last), last, np.concat(parts, axis=-1)) if parts else last

    def _nodes(self, op_type: str, operand: str, result: str) -> list[Any]:
        attributes: dict[str, Any] = {"to": TensorProto.FLOAT} if op_type == "Cast" else {}
        constant = None
        if op_type == "Equal":
            constant = np.array(-np.inf, helper.tensor_dtype_to_np_dtype(self._types[operand]))
        elif first := _FIRST_WITH_AXES_AS_OPERAND.get(op_type):
            if self._opset >= first:
                constant = np.array([-1], np.int64)
            else:
                attributes["axes"] = [-1]
        if constant is None:
            return [helper.make_node(op_type, [operand], [result], **attributes)]
        second, value = f"{result}/operand", onnx.numpy_helper.from_array(constant)
        return [
            helper.make_node("Constant", [], [second], value=value),
            helper.make_node(op_type, [operand, second], [result]),
        ]


def parts_of(summary: Summary) -> list[str]:
    """Name the tensors that a session gives for a summary."""
    return [f"{summary.name}/{number}" for number in range(len(_RECIPES[summary.kind]))]
