"""ONNX files, run by ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Graph, Op
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.inputs import InputSpec
from fuzzer.targets import Options
from mutators.device import HOST, Batch

_KINDS = kinds_by_native_name(
    exp="Exp", sinh="Sinh", cosh="Cosh", log="Log", log_sum="ReduceLogSum", div="Div",
    reciprocal="Reciprocal", mod="Mod", sqrt="Sqrt", pow="Pow", acos="Acos", asin="Asin",
    atanh="Atanh", acosh="Acosh", softmax="Softmax", log_softmax="LogSoftmax", add="Add Sum",
    sub="Sub", mul="Mul", neg="Neg", abs="Abs", linear="MatMul Gemm Conv ConvTranspose Einsum",
    sum="ReduceSum CumSum", mean="ReduceMean GlobalAveragePool",
    norm="ReduceL1 ReduceL2 ReduceSumSquare", relu="Relu", sigmoid="Sigmoid", tanh="Tanh",
    softplus="Softplus", max="Max", min="Min", clip="Clip", reduce_max="ReduceMax",
    reduce_min="ReduceMin", max_pool="MaxPool GlobalMaxPool",
    compare="Equal Less LessOrEqual Greater GreaterOrEqual", identity="Identity Dropout",
    cast="Cast", reshape="Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile",
    concat="Concat", slice="Slice Split Compress", gather="Gather GatherElements GatherND",
    where="Where", is_finite="IsNaN IsInf", logic="And Or Xor Not", shape="Shape Size",
    random="RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli",
)  # fmt: skip
_NUMPY_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "efd?bhiqBHIQ"}


class OnnxTarget:
    device = HOST

    def __init__(self, path: Path, options: Options) -> None:
        cuda = "CUDAExecutionProvider"
        gpu = options.wants_gpu(cuda in onnxruntime.get_available_providers(), "ONNX Runtime")
        self._providers = [cuda] * gpu + ["CPUExecutionProvider"]
        self._threads = options.threads or 0
        self._sessions: dict[tuple[str, ...], Any] = {}
        onnxruntime.set_default_logger_severity(4)
        with as_input_error(f"{path} is not a readable ONNX model", "Export or copy it again."):
            self._model = onnx.load(path, format="protobuf")
            if self._model.functions:
                self._model = onnx.inliner.inline_local_functions(self._model)
            self._outputs = tuple(output.name for output in self._model.graph.output)
            typed = onnx.shape_inference.infer_shapes(self._model).graph
            self._plain = session = self._open(self._model.SerializeToString(), optimised=True)
        self._unreadable = {
            value.name
            for value in (*typed.value_info, *typed.output)
            if value.type.tensor_type.elem_type not in _NUMPY_TYPES
        }
        fed = {value.name for value in session.get_inputs()}
        declared = [value for value in typed.input if value.name in fed]
        self.inputs = [_input_spec(value, path) for value in declared]
        self._batch_size = max((_dimensions(value)[0] or 1 for value in declared), default=1)
        on_gpu = options.wants_gpu(cuda in session.get_providers(), "ONNX Runtime")
        self.environment = {
            "runtime": "onnxruntime",
            "onnxruntime": onnxruntime.__version__,
            "device": "gpu" if on_gpu else "cpu",
            "threads": str(self._threads or "all"),
        }

    def describe(self, row: Batch) -> Graph:
        ops = tuple(self._op(node) for node in self._model.graph.node)
        outputs = {name: name for name in self._outputs if name not in self._unreadable}
        self._graph = Graph(ops, {spec.name: spec.name for spec in self.inputs}, outputs)
        return self._graph

    def run(self, batch: Batch, names: tuple[str, ...]) -> Batch:
        names = tuple(name for name in names if name not in self._unreadable)
        return self._run(self._session(names), batch, names)

    def predict(self, row: Batch) -> Batch:
        return self._run(self._plain, row, tuple(self._graph.outputs))

    def _run(self, session: Any, batch: Batch, names: tuple[str, ...]) -> Batch:
        if self._batch_size > 1:  # A fixed batch is filled with copies of a single row.
            batch = {
                name: np.repeat(rows, self._batch_size, axis=0) for name, rows in batch.items()
            }
        values = session.run(names, batch)
        return {n: v for n, v in zip(names, values, strict=True) if isinstance(v, np.ndarray)}

    def _session(self, names: tuple[str, ...]) -> Any:
        if names not in self._sessions:
            outputs = self._model.graph.output
            outputs.extend(onnx.ValueInfoProto(name=n) for n in names if n not in self._outputs)
            tapped = self._model.SerializeToString()
            del outputs[len(self._outputs) :]
            # Rewriting the graph can hide a NaN, and would remove the tensors that we watch.
            self._sessions[names] = self._open(tapped, optimised=False)
        return self._sessions[names]

    def _open(self, model: bytes, *, optimised: bool) -> Any:
        options = onnxruntime.SessionOptions()
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(model, options, self._providers, enable_fallback=False)

    def _op(self, node: Any) -> Op:
        kind = node.op_type if node.domain else _KINDS.get(node.op_type, node.op_type)
        inputs = [*node.input, *_captured(node)]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if kind == "cast" and attributes["to"].i == onnx.TensorProto.FLOAT16:
            kind = "to_float16"
        if kind == "clip" and attributes:  # Before opset 11, its bounds are not tensors.
            kind = "Clip"
        if kind == "clip" and len(inputs) == 3 and not inputs[1]:
            kind = "min"
        layer = node.name or next(iter(node.output), "")
        return Op(kind, layer, tuple(filter(None, inputs)), tuple(filter(None, node.output)))


def _captured(node: Any) -> Iterator[str]:
    """The outer tensors that the body of an If, Loop or Scan reads."""
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(output for inner in body.node for output in inner.output)
        read = (name for inner in body.node for name in (*inner.input, *_captured(inner)))
        yield from (name for name in read if name not in own)


def _dimensions(value: Any) -> list[int | None]:
    return [d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim]


def _input_spec(value: Any, path: Path) -> InputSpec:
    element, dimensions = value.type.tensor_type.elem_type, _dimensions(value)
    if element not in _NUMPY_TYPES or not dimensions:
        raise InputError(
            f"{path}: the input {value.name!r} is not a batch of numbers with a declared shape. "
            "Export the model with numeric inputs whose first axis is the batch."
        )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    return InputSpec(value.name, np.dtype(dtype).name, tuple(dimensions[1:]))
