"""TensorFlow Lite's own converter, with some nodes left in float32."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import flatbuffers
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from fuzzer.repairs.conversions.converter import Layer, arithmetic
from fuzzer.repairs.files import MARK
from fuzzer.repairs.probe import Probe
from fuzzer.targets.tensorflow.int8 import RECIPE, converted
from mutators.device import Batch

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_PRODUCTS = ("CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")


class TfliteInt8:
    precision, suffix, is_calibrated = "int8", ".tflite", True

    def __init__(self, probe: Probe) -> None:
        self.recipes, self.costly_recipes = [RECIPE], list[str]()
        self._traceable = probe.target.traceable  # type: ignore[attr-defined]
        self._calibration: Sequence[Batch] = ()
        self._calibrate(probe.feeds(probe.seed_rows(1)))
        model = schema.ModelT.InitFromPackedBuf(self._debugger.calibrated_model)
        self.layers, self._nodes = list[Layer](), dict[str, str]()
        for layer in (_layer(model, each) for each in model.subgraphs[0].operators):
            short = layer.name.partition(";")[0]  # The rest lists all that was fused into it.
            name = layer.name if short in self._nodes else short
            self._nodes[name] = layer.name
            self.layers += [replace(layer, name=name)] if layer.arithmetic else []

    def out_of_range(self, feeds: Sequence[Batch]) -> set[str]:
        return set()

    def convert(
        self, recipe: str, kept: Collection[str], calibration: Sequence[Batch], path: Path
    ) -> Path:
        if calibration is not self._calibration:
            self._calibrate(calibration)
        nodes = [self._nodes[name] for name in kept]
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=nodes)
        self._debugger.options = options
        model = schema.ModelT.InitFromPackedBuf(self._debugger.get_nondebug_quantized_model())
        model.description, builder = MARK, flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path

    def _calibrate(self, feeds: Sequence[Batch]) -> None:
        def debugger(converter: Any) -> Any:
            return tf.lite.experimental.QuantizationDebugger(converter=converter)

        self._calibration, self._debugger = feeds, converted(self._traceable, feeds, debugger)


def _layer(model: Any, operator: Any) -> Layer:
    """Describe an operator. The converter knows it by the name of its result."""
    tensors, code = model.subgraphs[0].tensors, model.operatorCodes[operator.opcodeIndex]
    kind = _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def floats(indexes: Sequence[int]) -> list[Any]:
        given = (tensors[index] for index in indexes if index >= 0)
        return [each for each in given if each.type == schema.TensorType.FLOAT32]

    def size(tensor: Any) -> int:
        return prod(map(int, () if tensor.shape is None else tensor.shape))

    operands, result = floats(operator.inputs), sum(map(size, floats(operator.outputs)))
    weights = sum(size(each) for each in operands if model.buffers[each.buffer].data is not None)
    work = arithmetic(list(map(size, operands)), result, kind in _PRODUCTS)
    return Layer(tensors[operator.outputs[0]].name.decode(), kind, weights, work)
