"""Run one ONNX node by itself."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.graph.forms import Operands

_IR_VERSION = 8


class NodeKernel:
    """Runs one node. Weights are fed like any operand, so equal nodes share a session."""

    def __init__(self, node: Any, model: Any, providers: Sequence[str]) -> None:
        self._node, self._model, self._providers = node, model, tuple(providers)
        self._session: Any = None

    def __call__(self, operands: Operands) -> Operands:
        if self._session is None:
            self._open(tuple(each.dtype for each in operands))
        feeds = zip(self._names, operands, strict=True)
        return self._session.run(None, {name: np.asarray(each) for name, each in feeds})

    def _open(self, dtypes: tuple[np.dtype, ...]) -> None:
        node = self._node
        bare = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
        bare.input.extend(name and f"operand {n}" for n, name in enumerate(node.input))
        bare.output.extend(name and f"result {n}" for n, name in enumerate(node.output))
        opsets = tuple((each.domain, each.version) for each in self._model.opset_import)
        self._names = list(filter(None, bare.input))
        self._session = _session(bare.SerializeToString(), dtypes, opsets, self._providers)


@lru_cache(256)
def _session(
    serialised: bytes,
    dtypes: tuple[np.dtype, ...],
    opsets: tuple[tuple[str, int], ...],
    providers: tuple[str, ...],
) -> Any:
    node, helper = onnx.NodeProto.FromString(serialised), onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(filter(None, node.input), dtypes, strict=True)
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid(*each) for each in opsets],
        ir_version=_IR_VERSION,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = False  # It would keep the largest result that it ever gave.
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )
