"""Run one operator of a TFLite file by itself, as a file of its own."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from fuzzer.graph.forms import Operands
from fuzzer.processes.settings import native_logs_silenced


class OperatorKernel:
    def __init__(self, model: Any, operator: Any, varies: Sequence[bool]) -> None:
        """Operands that do not vary become weights, so that LiteRT picks the kernel it serves."""
        self._model, self._operator, self._varies = model, operator, varies
        self._key: object = None

    def __call__(self, operands: Operands) -> Operands:
        pairs = list(zip(map(np.asarray, operands), self._varies, strict=True))
        key = [(each.shape, varies or each.tobytes()) for each, varies in pairs]
        if key != self._key:
            with native_logs_silenced():
                self._interpreter = Interpreter(model_content=self._file(pairs), num_threads=1)
                self._interpreter.allocate_tensors()
            self._key = key
        for index, (values, varies) in enumerate(pairs):
            if varies:
                self._interpreter.set_tensor(index, values)
        self._interpreter.invoke()
        results = range(len(pairs), len(pairs) + len(self._operator.outputs))
        return list(map(self._interpreter.get_tensor, results))

    def _file(self, operands: Sequence[tuple[np.ndarray, bool]]) -> bytes:
        model, graph, operator = schema.ModelT(), schema.SubGraphT(), copy(self._operator)
        model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
        model.operatorCodes = [self._model.operatorCodes[operator.opcodeIndex]]
        is_given = np.asarray(operator.inputs) >= 0
        graph.tensors = list(map(self._tensor, (*operator.inputs[is_given], *operator.outputs)))
        for tensor, (values, varies) in zip(graph.tensors, operands, strict=False):
            tensor.shape = list(values.shape)
            if not varies:
                tensor.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        operator.opcodeIndex, operator.inputs = (
            0,
            np.where(is_given, is_given.cumsum() - 1, -1).tolist(),
        )
        graph.outputs = operator.outputs = list(range(len(operands), len(graph.tensors)))
        graph.inputs = [index for index, (_, varies) in enumerate(operands) if varies]
        graph.operators, builder = [operator], flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, index: int) -> Any:
        original, tensor = self._model.subgraphs[0].tensors[index], schema.TensorT()
        tensor.name, tensor.type, tensor.shape = original.name, original.type, original.shape
        return tensor
