"""ONNX files, run by ONNX Runtime."""

import hashlib
import weakref
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Form, Native, Rewrite
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.inputs import InputSpec
from fuzzer.processes.scratch import Scratch
from fuzzer.targets import Options, Target, Traits, gpu_facts
from fuzzer.targets.batching import batch_specs, single_rows
from fuzzer.targets.onnx.files import (
    captured,
    external_files,
    lift_batch,
    load_model,
    load_weights,
    locate_weights,
)
from fuzzer.targets.onnx.forms import node_form, node_native
from fuzzer.targets.onnx.kernels import NodeKernel
from fuzzer.targets.onnx.outputs import (
    as_array,
    declared_classes,
    holds_text,
    is_composite,
    unzip_maps,
)
from fuzzer.targets.onnx.precision import with_rounding
from fuzzer.targets.onnx.served import SessionGraph, rewrites_between, session_models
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
    where="Where", is_finite="IsNaN IsInf", logical_and="And", logical_or="Or", logic="Xor Not",
    shape="Shape Size",
    random="RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli",
)  # fmt: skip
_NUMPY_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "efd?bhiqBHIQ"}


def open_onnx(path: Path, options: Options) -> Target:
    return _open_rounded(path, options) if options.precision else OnnxTarget(path, options)


def _open_rounded(path: Path, options: Options) -> Target:
    """Open a copy of the file that emulates `options.precision` by rounding."""
    scratch = Scratch()
    rounded = scratch.path / "rounded.onnx"
    with as_input_error(f"{path} cannot be run in {options.precision}", "Convert it yourself."):
        model = with_rounding(load_model(path), str(options.precision))
        companions = external_files(model, path)
        load_weights(model, path)
        onnx.save(model, rounded, "protobuf", save_as_external_data=True)
    try:
        target = OnnxTarget(rounded, options)
    except InputError as error:
        raise InputError(
            str(error).replace(str(rounded), f"{path} in {options.precision}")
        ) from error
    target.traits = replace(target.traits, companions=companions)
    target.environment["precision"] += ", emulated"
    weakref.finalize(target, scratch.close)
    return target


class OnnxTarget:
    device = HOST

    def __init__(self, path: Path, options: Options) -> None:
        cuda = "CUDAExecutionProvider"
        gpu = options.wants_gpu(cuda in onnxruntime.get_available_providers(), "ONNX Runtime")
        self._providers = [cuda, "CPUExecutionProvider"] if gpu else ["CPUExecutionProvider"]
        self._threads, self._path = options.threads or 0, path.absolute()
        self._sessions: dict[Any, Any] = {}
        with as_input_error(f"{path} is not a readable ONNX model", "Export or copy it again."):
            self._model = load_model(path)
            companions, classes = external_files(self._model, path), declared_classes(self._model)
            unzip_maps(self._model)
            self._folder = str(locate_weights(self._model, path))
            self._plain = self._open(self._model.SerializeToString(), as_written=False)
            typed = onnx.shape_inference.infer_shapes(self._model).graph
        self._outputs = tuple(output.name for output in typed.output)
        self._unreadable = {
            value.name
            for value in (*typed.value_info, *typed.output)
            if value.type.tensor_type.elem_type not in _NUMPY_TYPES
        } - {value.name for value in typed.output if is_composite(value) or holds_text(value)}
        self.traits = Traits(
            layers_channels_first=True,
            has_precisions=True,
            classes=classes,
            companions=companions,
            texts=frozenset(v.name for v in typed.output if holds_text(v)),
            unread=[name for name in self._outputs if name in self._unreadable],
        )
        fed = {value.name for value in self._plain.get_inputs()}
        self.inputs = batch_specs(
            [_declared(value, path) for value in typed.input if value.name in fed]
        )
        if all(spec.batch == 1 for spec in self.inputs):
            lift_batch(self._model, typed, fed)
        else:
            self._sessions[frozenset(), False] = self._plain
        on_gpu = options.wants_gpu(cuda in self._plain.get_providers(), "ONNX Runtime")
        self.environment = options.environment(
            on_gpu, runtime="onnxruntime", onnxruntime=onnxruntime.__version__
        )
        if on_gpu:  # It does not tell the GPU's name.
            is_rough = self._plain.get_provider_options()[cuda].get("use_tf32", "1") == "1"
            self.environment |= gpu_facts("CUDA", "matmul and conv" if is_rough else "")

    def describe(self, row: Batch) -> Graph:
        self._nodes = {self._op(node): node for node in self._model.graph.node}
        outputs = {name: name for name in self._outputs if name not in self._unreadable}
        return Graph(tuple(self._nodes), {spec.name: spec.name for spec in self.inputs}, outputs)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        taps = frozenset(names).difference(self._outputs, self._unreadable)
        # A session is slow to open and holds all the weights, so the same taps share one.
        if (key := (taps, as_written)) not in self._sessions:
            outputs = self._model.graph.output
            outputs.extend(onnx.ValueInfoProto(name=name) for name in sorted(taps))
            self._sessions[key] = self._open(self._model.SerializeToString(), as_written)
            del outputs[len(self._outputs) :]
        return self._run(self._sessions[key], batch, names)

    def predict(self, row: Batch) -> Batch:
        return self._run(self._plain, row, self._outputs)

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Any:
        from fuzzer.targets.onnx.int8 import quantize  # The quantizer is slow to import.

        return quantize(original, single_rows(self.inputs, sample), folder / "int8.onnx")

    def native(self, op: Op) -> Native:
        return node_native(self._nodes[op], self._kernel(op))

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        operands = [values[name] for name in op.inputs]
        return node_form(op, self._nodes[op], operands, self._kernel(op))

    def digest(self) -> bytes | None:
        if self.traits.companions:
            return None
        facts = repr((self.inputs, self._providers)).encode()
        return hashlib.sha256(self._model.SerializeToString() + facts).digest()

    def rewrites(
        self, graph: Graph, values: Mapping[str, np.ndarray], ops: Container[Op]
    ) -> list[Rewrite]:
        # The file again, as the optimiser goes by its declared shapes, which may have been lifted.
        written = load_model(self._path)
        models = session_models(written, locate_weights(written, self._path), self._open)
        plain, served = (SessionGraph(each, self._providers, graph, values) for each in models)
        return list(rewrites_between(plain, served, graph, ops, values.keys()))

    def _kernel(self, op: Op) -> NodeKernel:
        return NodeKernel(self._nodes[op], self._model, self._providers)

    def _run(self, session: Any, batch: Batch, names: tuple[str, ...]) -> Batch:
        names = tuple(name for name in names if name not in self._unreadable)
        values = session.run(names, batch)
        return {
            name: as_array(value) if name in self._outputs else value
            for name, value in zip(names, values, strict=True)
            if name in self._outputs or (isinstance(value, np.ndarray) and value.dtype != object)
        }

    def _open(self, model: bytes, as_written: bool, options: Any = None) -> Any:
        options = options or onnxruntime.SessionOptions()
        if as_written:  # The optimiser hides NaN, but makes convolutional networks much faster.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", self._folder
        )
        return onnxruntime.InferenceSession(model, options, self._providers, enable_fallback=False)

    def _op(self, node: Any) -> Op:
        kind = node.op_type if node.domain else _KINDS.get(node.op_type, node.op_type)
        inputs = [*node.input, *captured(node)]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if kind == "cast" and attributes["to"].i == onnx.TensorProto.FLOAT16:
            kind = "to_float16"
        if kind == "clip" and attributes:  # Before opset 11, its bounds are not tensors.
            kind = "Clip"
        if kind == "clip" and len(inputs) == 3 and not inputs[1]:
            kind = "min"
        layer = node.name or next(iter(node.output), "")
        return Op(kind, layer, tuple(filter(None, inputs)), tuple(filter(None, node.output)))


def _declared(value: Any, path: Path) -> InputSpec:
    tensor = value.type.tensor_type
    if tensor.elem_type not in _NUMPY_TYPES or not tensor.HasField("shape"):
        raise InputError(
            f"{path}: the input {value.name!r} is not an array of numbers with a declared shape. "
            "Call the model from a function, and name that as FILE.py:NAME."
        )
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name
    shape = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
    return InputSpec(value.name, dtype, shape)
