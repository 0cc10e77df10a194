"""ONNX files, run by ONNX Runtime."""

import hashlib
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Form, Native, Rewrite
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.graph.source_lines import recorded_line
from fuzzer.graph.summaries import OUTLINE, Summary
from fuzzer.inputs import FreeAxis, InputSpec
from fuzzer.targets import Conversion, Options, Traits, gpu_facts
from fuzzer.targets.batching import batch_specs, single_rows
from fuzzer.targets.beside import Beside
from fuzzer.targets.onnx.bodies import Bodies
from fuzzer.targets.onnx.files import captured, lift_batch
from fuzzer.targets.onnx.forms import node_form, node_native
from fuzzer.targets.onnx.growth import with_growth
from fuzzer.targets.onnx.kernels import NodeKernel
from fuzzer.targets.onnx.outputs import (
    as_array,
    declared_classes,
    holds_text,
    is_composite,
    unzip_maps,
)
from fuzzer.targets.onnx.precision import with_float16_results, with_rounding
from fuzzer.targets.onnx.served import SessionGraph, rewrites_between, session_models
from fuzzer.targets.onnx.sessions import Sessions, Use
from fuzzer.targets.onnx.summaries import Summariser, parts_of
from fuzzer.targets.onnx.table import STRING, OnnxTable
from fuzzer.targets.onnx.weights import NUMPY_TYPES, Weights, load_apart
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
    shape="Shape Size", product="ReduceProd CumProd", det="Det", logsumexp="ReduceLogSumExp",
    random="RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli",
)  # fmt: skip
_ENCODERS = "OneHotEncoder", "LabelEncoder", "CategoryMapper"
_CUDA = "CUDAExecutionProvider"
_LARGE_ARENA = 1 << 25
_REMEDY = "Export or copy it again."


def open_onnx(path: Path, options: Options) -> "OnnxTarget | OnnxTable":
    """Open a file. One that takes strings is given a table."""
    target = _opened(path, options)
    return OnnxTable(target) if any(each.dtype == STRING for each in target.inputs) else target


def _opened(path: Path, options: Options) -> "OnnxTarget":
    """A reduced precision is emulated by rounding."""
    with as_input_error(f"{path} is not a readable ONNX model", _REMEDY):
        weights = load_apart(path)
    if options.growth:
        weights = replace(weights, model=with_growth(weights, options.growth))
    if options.precision in (None, "float16") and (rounded := with_float16_results(weights.model)):
        if not _wants_cuda(options):
            weights = replace(weights, model=rounded)
        target = OnnxTarget(weights, str(path), options)
        target.environment["precision"] = "float16" + ", emulated" * (weights.model is rounded)
        return target
    if not options.precision:
        return OnnxTarget(weights, str(path), options)
    with as_input_error(f"{path} cannot be run in {options.precision}", "Convert it yourself."):
        weights = replace(weights, model=with_rounding(weights.model, options.precision))
    target = OnnxTarget(weights, f"{path} in {options.precision}", options)
    target.environment["precision"] += ", emulated"
    return target


def _wants_cuda(options: Options) -> bool:
    return options.wants_gpu(_CUDA in onnxruntime.get_available_providers(), "ONNX Runtime")


class OnnxTarget:
    device = HOST

    def __init__(self, weights: Weights, name: str, options: Options) -> None:
        gpu = _wants_cuda(options)
        if gpu:
            onnxruntime.preload_dlls()  # It finds the CUDA libraries that pip has installed.
        self._providers = [_CUDA, "CPUExecutionProvider"] if gpu else ["CPUExecutionProvider"]
        self._model, self._weights = weights.model, weights
        self._threads = options.threads
        self._sessions = Sessions(weights, self._providers, options.threads or 0)
        with as_input_error(f"{name} is not a readable ONNX model", _REMEDY):
            self._as_in_file = self._model.SerializeToString()
            classes = declared_classes(self._model)
            unzip_maps(self._model)
            self._as_served = self._model.SerializeToString()
            plain = self._plain
            typed = onnx.shape_inference.infer_shapes(self._model).graph
        self._outputs = tuple(output.name for output in typed.output)
        self._bodies = Bodies(self._model, typed, self._op) if options.opens_bodies else None
        self._unreadable = {
            value.name
            for value in (*typed.value_info, *typed.output)
            if value.type.tensor_type.elem_type not in NUMPY_TYPES
        } - {value.name for value in typed.output if is_composite(value) or holds_text(value)}
        types = {v.name: v.type.tensor_type.elem_type for v in typed.value_info}
        self._sizes = {
            value.name: prod(length.dim_value for length in value.type.tensor_type.shape.dim)
            for value in typed.value_info
        }
        given = {value.name for value in (*typed.input, *typed.initializer, *typed.output)}
        self._summariser = Summariser(
            self._model, {n: t for n, t in types.items() if t in NUMPY_TYPES and n not in given}
        )
        self.traits = Traits(
            layers_channels_first=True,
            has_precisions=True,
            derives_gradients=True,
            may_be_trees=any(node.op_type.startswith("TreeEnsemble") for node in typed.node),
            classes=classes,
            companions=weights.companions,
            texts=frozenset(v.name for v in typed.output if holds_text(v)),
            unread=[output for output in self._outputs if output in self._unreadable],
        )
        fed = {value.name for value in plain.get_inputs()}
        has_categories = len(fed) > 1 or any(node.op_type in _ENCODERS for node in typed.node)
        self.inputs = batch_specs(
            [_declared(value, name, has_categories) for value in typed.input if value.name in fed]
        )
        self._is_lifted = all(spec.batch == 1 for spec in self.inputs)
        if self._is_lifted:
            lift_batch(self._model, typed, fed)
            if weights.are_on_disk:  # Only a finding needs the session of one row again.
                self._sessions.close_plain()
        on_gpu = options.wants_gpu(_CUDA in plain.get_providers(), "ONNX Runtime")
        self.environment = options.environment(
            on_gpu, runtime="onnxruntime", onnxruntime=onnxruntime.__version__
        )
        if on_gpu:  # It does not tell the GPU's name.
            is_rough = plain.get_provider_options()[_CUDA].get("use_tf32", "1") == "1"
            self.environment |= gpu_facts("CUDA", "matmul and conv" if is_rough else "")

    @property
    def model(self) -> Any:
        """The graph that it runs, with no ZipMap."""
        return self._model

    def feed(self, batch: Batch) -> Batch:
        return batch

    def tap(self, fed: Batch, name: str) -> np.ndarray:
        """Compute one tensor in the optimised graph. It may be one of the inputs."""
        return fed[name] if name in fed else self._tapped(fed, False, (name,))[name]

    def describe(self, row: Batch) -> Graph:
        self._nodes = {self._op(node): node for node in self._model.graph.node}
        outputs = {name: name for name in self._outputs if name not in self._unreadable}
        graph = Graph(tuple(self._nodes), {spec.name: spec.name for spec in self.inputs}, outputs)
        self._beside = Beside(self._bodies.tensors if self._bodies else ())
        return self._bodies.added_to(graph) if self._bodies else graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._beside.run(partial(self._tapped, batch, as_written), batch, names)

    def _tapped(self, batch: Batch, as_written: bool, names: tuple[str, ...]) -> Batch:
        inner = frozenset(names).difference(self._outputs, self._unreadable)
        if not (inner or as_written or self._is_lifted):
            return self._run(self._plain, batch, names)
        weights = {n: self._weights.named[n] for n in inner.intersection(self._weights.named)}
        summaries = list(filter(None, map(Summary.named, inner)))
        taps = inner.difference(weights, (each.name for each in summaries))
        taps = taps.union(*map(parts_of, summaries))

        def model() -> Any:
            return self._with_bodies(self._summariser.model_with(summaries), taps)

        is_survey = any(each.kind == OUTLINE for each in summaries)
        if is_rare := is_survey or any(map(Weights.can_map, weights.values())):
            session = self._sessions.for_one_run(taps, as_written, model)
        else:
            session = self._sessions.kept(taps, as_written, model, self._use(names, bool(weights)))
        outputs = (name for name in names if name not in inner)
        found = self._run(session, batch, (*outputs, *taps))
        if is_rare:
            self._weights.release()
        found |= {each.name: self._summariser.assembled(each, found) for each in summaries}
        found |= {
            n: self._weights.array(t) for n, t in weights.items() if t.data_type in NUMPY_TYPES
        }
        return {name: found[name] for name in names if name in found}

    def _use(self, names: tuple[str, ...], has_weights: bool) -> Use:
        """Tell by the names alone, as packing changes the rounding and a campaign must repeat."""
        if has_weights:
            return Use.LOOK
        can_pack = "precision" not in self.environment  # Or its weights are cast in each run.
        # Packing gains little beside activations that are large enough to be summarised.
        is_search = not (set(names).isdisjoint(self._outputs) or any(map(Summary.named, names)))
        return Use.SEARCH if can_pack and is_search else Use.AID

    def summarises(self, summary: Summary) -> bool:
        return self._summariser.can_compute(summary)

    def known_size(self, tensor: str) -> int:
        return self._sizes.get(tensor, 0)

    def weight_span(self, tensor: str) -> tuple[float, float] | None:
        return self._weights.span(tensor)

    def release_memory(self, activation_bytes: int) -> None:
        self._weights.release()
        if activation_bytes >= _LARGE_ARENA and not self._weights.are_on_disk:
            self._sessions.close_plain()  # It is quick to open, and a search may never use it.

    @property
    def _plain(self) -> Any:
        return self._sessions.plain(self._as_served)

    def predict(self, row: Batch) -> Batch:
        return self._run(self._plain, row, self._outputs)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return self.pullback_to(batch, cotangents, None)

    def pullback_to(
        self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...] | None
    ) -> Batch:
        self._sessions.make_room_for_mapping()
        try:
            return self.program.pullback(batch, cotangents, tensors)
        finally:
            self._weights.release()

    @cached_property
    def program(self) -> Any:
        from fuzzer.targets.onnx.gradients import onnx_program  # Many verbs need no gradient.

        model = self._with_bodies(self._model)
        return onnx_program(model, self._weights.array, self._op, self._threads)

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Conversion:
        from fuzzer.targets.onnx.int8 import usual_twin  # The quantizer is slow to import.

        return usual_twin(original, single_rows(self.inputs, sample), folder / "int8.onnx")

    def native(self, op: Op) -> Native:
        return node_native(self._nodes[op], self._kernel(op))

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        operands = [values[name] for name in op.inputs]
        return node_form(op, self._nodes[op], operands, self._kernel(op))

    def digest(self) -> bytes | None:
        if self._weights.are_on_disk:
            return None
        facts = repr((self.inputs, self._providers)).encode()
        return hashlib.sha256(self._model.SerializeToString() + facts).digest()

    def rewrites(
        self, graph: Graph, values: Mapping[str, np.ndarray], ops: Container[Op]
    ) -> list[Rewrite]:
        # The optimiser goes by the declared shapes, which may have been lifted since.
        models = session_models(self._as_in_file, self._weights.folder, self._sessions.open)
        plain, served = (SessionGraph(each, self._providers, graph, values) for each in models)
        return list(rewrites_between(plain, served, graph, ops, values.keys()))

    def _with_bodies(self, model: Any, wanted: Collection[str] | None = None) -> Any:
        return self._bodies.extend(model, wanted) if self._bodies else model

    def _kernel(self, op: Op) -> NodeKernel:
        return NodeKernel(self._nodes[op], self._model, self._providers)

    def _run(self, session: Any, batch: Batch, names: tuple[str, ...]) -> Batch:
        names = tuple(name for name in names if name not in self._unreadable)
        values = session.run(names, batch) if names else []
        return {
            name: as_array(value) if name in self._outputs else value
            for name, value in zip(names, values, strict=True)
            if name in self._outputs or (isinstance(value, np.ndarray) and value.dtype != object)
        }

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
        traces = [each.value for each in node.metadata_props if each.key.endswith("stack_trace")]
        source = recorded_line(traces[0] if traces else node.doc_string)
        return Op(
            kind, layer, tuple(filter(None, inputs)), tuple(filter(None, node.output)), source
        )


def _declared(value: Any, model: str, has_categories: bool) -> InputSpec:
    tensor = value.type.tensor_type
    is_category = has_categories and tensor.elem_type == onnx.TensorProto.STRING
    if not (tensor.elem_type in NUMPY_TYPES or is_category) or not tensor.HasField("shape"):
        raise InputError(
            f"{model}: the input {value.name!r} is not an array of numbers with a declared shape. "
            "Call the model from a function, and name that as FILE.py:NAME."
        )
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name
    shape = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
    free = tuple(FreeAxis(d.dim_param) for d in tensor.shape.dim if d.dim_value <= 0)
    return InputSpec(value.name, dtype, shape, free=free)
