"""TensorFlow: the traced graph shows every operation, inside custom layers too."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fuzzer.graph import Graph, Op, gradient_source
from fuzzer.graph.bodies import risky_names, with_bodies
from fuzzer.graph.forms import Form, Native
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.graph.source_lines import calling_line
from fuzzer.processes.settings import log_only_errors
from fuzzer.targets import Options, Traceable, Traits, gpu_facts
from fuzzer.targets.beside import Beside
from fuzzer.targets.tensorflow import compat
from fuzzer.targets.tensorflow.bodies import Bodies
from fuzzer.targets.tensorflow.forms import operation_form, operation_native
from fuzzer.targets.tensorflow.int8 import quantize
from mutators.device import ALIGNMENT, HOST, Batch

_KINDS = kinds_by_native_name(
    exp="Exp", expm1="Expm1", sinh="Sinh", cosh="Cosh", log="Log", log1p="Log1p", xlogy="Xlogy",
    div="RealDiv Div", reciprocal="Reciprocal Inv", floor_div="FloorDiv",
    mod="FloorMod Mod TruncateMod", sqrt="Sqrt", rsqrt="Rsqrt", pow="Pow", acos="Acos",
    asin="Asin", atanh="Atanh", acosh="Acosh", atan2="Atan2", gamma="Lgamma Digamma",
    softmax="Softmax", log_softmax="LogSoftmax", add="Add AddV2 AddN BiasAdd", sub="Sub",
    mul="Mul", neg="Neg", abs="Abs ComplexAbs",
    square="Square", squared_difference="SquaredDifference",
    linear="MatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv2D Conv3D DepthwiseConv2dNative",
    sum="Sum Cumsum", mean="Mean AvgPool AvgPool3D", norm="EuclideanNorm", relu="Relu",
    sigmoid="Sigmoid", tanh="Tanh", softplus="Softplus", max="Maximum", min="Minimum",
    clip="ClipByValue", reduce_max="Max", reduce_min="Min", max_pool="MaxPool MaxPoolV2 MaxPool3D",
    compare="Equal NotEqual Less LessEqual Greater GreaterEqual",
    identity="Identity StopGradient EnsureShape", cast="Cast",
    reshape="Reshape Squeeze ExpandDims Transpose BroadcastTo Tile ReverseV2",
    concat="ConcatV2 Pack", slice="Slice StridedSlice SplitV Split Unpack",
    gather="GatherV2 GatherNd", where="Select SelectV2", is_finite="IsNan IsInf IsFinite",
    logical_and="LogicalAnd", logical_or="LogicalOr", logic="LogicalNot",
    erfinv="Erfinv", angle="Angle", product="Prod Cumprod", cholesky="Cholesky", qr="Qr",
    inverse="MatrixInverse", solve="MatrixSolve MatrixTriangularSolve", det="MatrixDeterminant",
    slogdet="LogMatrixDeterminant", svd="Svd", eigh="SelfAdjointEigV2",
    shape="Shape ShapeN Size Rank ZerosLike OnesLike",
    random="RandomStandardNormal RandomUniform StatelessRandomNormalV2 StatelessRandomUniformV2",
)  # fmt: skip
_RISKY = risky_names(_KINDS)
_DATA_OPERANDS = {"ConcatV2": slice(-1), "Split": slice(1, None)}  # The other one is an axis.
_REACHES_OUTSIDE = re.compile(
    "File|Reader|Save|Restore|Checkpoint|PyFunc|Print|Dataset|Summary|Rpc|Debug|ImportEvent"
    "|ImmutableConst|LoadAndRemap|VocabRemapping|RecordInput|Skipgram|FixedUnigram"
)


class TensorFlowTarget:
    device = HOST
    traits = Traits()

    def __init__(self, load: Callable[[], Traceable], options: Options) -> None:
        log_only_errors(tf.get_logger())
        gpus = tf.config.list_physical_devices("GPU")
        on_gpu = options.wants_gpu(bool(gpus), "TensorFlow")
        configure(options.threads, gpus)
        self._place = "/GPU:0" if on_gpu else "/CPU:0"
        with tf.device(self._place):
            self.traceable = load()
        self.inputs = self.traceable.inputs
        self._signature: dict[str, Any] = {}
        self._inline = True
        self._as_written = compat.unoptimised_call_options()
        self._options = options
        threads = str(tf.config.threading.get_intra_op_parallelism_threads() or "all")
        versions = {
            **self.traceable.environment,
            "backend": "tensorflow",
            "tensorflow": tf.__version__,
        }
        if on_gpu:
            tf32 = "matmul and conv" if compat.allows_tf32() else ""
            versions |= gpu_facts(compat.gpu_name(gpus[0]), tf32)
        self.environment = options.environment(on_gpu, **versions) | {"threads": threads}

    def describe(self, row: Batch) -> Graph:
        self.traceable.build(row)
        self._functions: dict[Any, Any] = {}
        fixed = {spec.name for spec in self.inputs if spec.batch is not None}
        liftable = all(spec.batch == 1 for spec in self.inputs)
        # Prefer any batch size to a fixed one. A nested tf.function that relies on AutoGraph for
        # an `if` or a loop cannot be inlined.
        *attempts, last = product([set(), fixed] if liftable else [fixed], (True, False))
        for attempt in attempts:
            with suppress(Exception):
                return self._describe(row, *attempt)
        return self._describe(row, *last)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._beside.run(partial(self._tapped, batch, as_written), batch, names)

    def _tapped(self, batch: Batch, as_written: bool, names: tuple[str, ...]) -> Batch:
        def with_gradients(traced: Batch, cotangents: Batch) -> Batch:
            tensors = {name: traced[gradient_source(name) or name] for name in names}
            wanted = {name: tensor for name, tensor in tensors.items() if gradient_source(name)}
            terms = [traced[name] for name in self._graph.loss_terms]
            return _numeric(
                tensors | _gradients([t for t in terms if t.dtype.is_floating], None, wanted)
            )

        is_unoptimised = as_written or self._has_groups
        with compat.call_options(self._as_written) if is_unoptimised else nullcontext():
            if any(map(gradient_source, names)):
                return self._call(names, with_gradients, batch, {})
            return self._read(names, batch)

    def predict(self, row: Batch) -> Batch:
        with tf.device(self._place):
            outputs = self.traceable(_constants(row), nullcontext)
        return {name: np.asarray(values) for name, values in outputs.items()}

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return self._pulled_to(batch, cotangents, self._graph.inputs)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._pulled_to(batch, cotangents, {name: name for name in tensors})

    def _pulled_to(self, batch: Batch, cotangents: Batch, at: Mapping[str, str]) -> Batch:
        def pulled(traced: Batch, cotangents: Batch) -> Batch:
            tensors = [traced[name] for name in cotangents]
            weights = [
                tf.cast(s, t.dtype) for s, t in zip(cotangents.values(), tensors, strict=True)
            ]
            floats = {
                n: traced[tensor] for n, tensor in at.items() if traced[tensor].dtype.is_floating
            }
            return _gradients(tensors, weights, floats)

        with compat.call_options(self._as_written):
            return self._call((frozenset(cotangents), tuple(at)), pulled, batch, cotangents)

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Any:
        return quantize(self.traceable, sample, folder / "int8.tflite")

    def native(self, op: Op) -> Native:
        return operation_native(*self._with_places(op))

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        return operation_form(op, *self._with_places(op), [values[name] for name in op.inputs])

    def _with_places(self, op: Op) -> tuple[Any, range]:
        native = self._natives[op]
        return native, range(len(native.inputs))[_DATA_OPERANDS.get(native.type, slice(None))]

    def _describe(self, row: Batch, fixed: set[str], inline: bool) -> Graph:
        self._inline = inline
        self._signature = {
            name: tf.TensorSpec(
                rows.shape if name in fixed else (None, *rows.shape[1:]), rows.dtype
            )
            for name, rows in row.items()
        }

        def note_graph(inputs: Batch) -> None:
            traced, outputs, bodies = self._trace(inputs)
            names = {tensor.name: name for name, tensor in traced.items()}
            natives = dict.fromkeys(tensor.op for tensor in traced.values())
            self._natives = {
                self._op(native, names): native for native in natives if native not in bodies.copies
            }
            self._has_groups = any(map(_is_grouped_convolution, natives))
            fed, ends = ({key: names[t.name] for key, t in e.items()} for e in (inputs, outputs))
            self._graph, self._traced = Graph(tuple(self._natives), fed, ends), traced
            self._graph = self._with_bodies(bodies, names)
            self._beside = Beside({names[t.name] for op in bodies.copies for t in op.outputs})

        function = tf.function(note_graph, autograph=False).get_concrete_function(self._signature)
        self._forward, definition = function.graph, function.graph.as_graph_def()
        order = [placeholder.name for placeholder in function.inputs]
        self._feeds = sorted(row, key=lambda name: order.index(self._traced[f"input {name}"].name))
        refuse_side_effects(
            [definition.node, *(f.node_def for f in definition.library.function)], self._options
        )
        return self._graph

    def _with_bodies(self, bodies: Bodies, names: dict[str, str]) -> Graph:
        steps: dict[Op, list[Op]] = {}
        for native, copy in bodies.copies.items():
            when = tuple((names[tensor.name], held) for tensor, held in copy.when)
            step = replace(self._op(native, names), layer=copy.path, when=when, source=None)
            steps.setdefault(self._graph.producers[names[copy.host.outputs[0].name]], []).append(
                step
            )
        return with_bodies(self._graph, steps, (names[each.name] for each in bodies.branches))

    def _op(self, op: Any, names: dict[str, str]) -> Op:
        kind = _KINDS.get(op.type, op.type)
        if kind == "cast" and op.outputs[0].dtype == tf.float16 != op.inputs[0].dtype:
            kind = "to_float16"
        operands = list(op.inputs)[_DATA_OPERANDS.get(op.type, slice(None))]
        inputs, outputs = (tuple(names[t.name] for t in each) for each in (operands, op.outputs))
        stack = reversed(op.traceback) if inputs and op.traceback else ()
        source = calling_line((frame.filename, frame.lineno) for frame in stack)
        return Op(kind, self.traceable.layer_of(op.name), inputs, outputs, source)

    def _trace(self, inputs: Batch) -> tuple[Batch, Batch, Bodies]:
        """Every tensor, the outputs, and what was copied out of loops and conditionals.

        Tensors are named by their order, which is the same in every trace; TensorFlow's own
        names are not.
        """
        graph, eager = tf.compat.v1.get_default_graph(), tf.config.functions_run_eagerly()
        start = len(graph.get_operations())
        tf.config.run_functions_eagerly(self._inline)  # Nested functions join this graph.
        try:
            with tf.device(self._place):
                outputs = self.traceable(inputs, tf.name_scope)
        finally:
            tf.config.run_functions_eagerly(eager)
        with tf.device(self._place):
            bodies = Bodies(
                graph.get_operations()[start:] if self._options.opens_bodies else [], _RISKY
            )
        made = enumerate(graph.get_operations()[start:])
        traced = {f"{number}:{t.value_index}": t for number, op in made for t in op.outputs}
        return (
            {f"input {name}": tensor for name, tensor in inputs.items()} | traced,
            outputs,
            bodies,
        )

    def _read(self, names: tuple[str, ...], batch: Batch) -> Batch:
        """Compute any choice of tensors from the one trace, since tracing a layer is slow."""
        if names not in self._functions:
            taps = _numeric({name: self._traced[name] for name in names})
            specs = [self._signature[name] for name in self._feeds]
            function = compat.function_of(self._forward, specs, list(taps.values()))
            self._functions[names] = function, list(taps)
        function, found = self._functions[names]
        for name, spec in self._signature.items():
            spec.shape.assert_is_compatible_with(batch[name].shape)
        results = function(*(_constant(batch[name]) for name in self._feeds))
        return dict(zip(found, map(np.asarray, results or ()), strict=True))

    def _call(
        self, key: Any, finish: Callable[[Batch, Batch], Batch], batch: Batch, cotangents: Batch
    ) -> Batch:
        """Run `finish` on a trace of its own, as a gradient rewrites the loops that it crosses."""
        if key not in self._functions:

            def traced(inputs: Batch, weights: Batch) -> Batch:
                tensors, *_ = self._trace(inputs)
                with tf.device(self._place):
                    return finish(tensors, weights)

            specs = {n: tf.TensorSpec([None] * s.ndim, s.dtype) for n, s in cotangents.items()}
            function = tf.function(traced, autograph=False)
            self._functions[key] = function.get_concrete_function(self._signature, specs)
        results = self._functions[key](_constants(batch), _constants(cotangents))
        return {name: np.asarray(tensor) for name, tensor in results.items()}


def refuse_side_effects(bodies: Iterable[Any], options: Options, allowed: str = "^$") -> None:
    """Ask for --trust if a graph can read or write files. Each body is a list of nodes."""
    for node in (node for nodes in bodies for node in nodes):
        if _REACHES_OUTSIDE.search(node.op) and not re.search(allowed, node.op):
            options.require_trust("The model", f"has a {node.op} operation")


def _is_grouped_convolution(op: Any) -> bool:
    """Detect a grouped convolution, which the optimiser fuses into a kernel that refuses groups."""
    if op.type != "Conv2D":
        return False
    channels = op.inputs[0].shape[1 if op.get_attr("data_format") == b"NCHW" else -1]
    return channels != op.inputs[1].shape[-2]


def _numeric(tensors: Batch) -> Batch:
    return {name: t for name, t in tensors.items() if t.dtype.is_numeric or t.dtype.is_bool}


def _constants(arrays: Batch) -> Batch:
    return {name: _constant(values) for name, values in arrays.items()}


def _constant(values: np.ndarray) -> Any:
    if values.size and values.flags.carray and values.ctypes.data % ALIGNMENT == 0:
        return compat.tensor_view(values)
    return tf.constant(values)


def _gradients(tensors: list[Any], weights: list[Any] | None, at: Batch) -> Batch:
    found = tf.gradients(tensors, list(at.values()), weights, unconnected_gradients="zero")
    return {name: tf.convert_to_tensor(g) for name, g in zip(at, found, strict=True)}


def configure(threads: int | None, gpus: list[Any]) -> None:
    compat.allocate_on_demand(gpus)
    if threads:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        except RuntimeError:
            warnings.warn(
                "TensorFlow has already started, so its threads stay as they are.", stacklevel=1
            )
