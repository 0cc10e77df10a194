"""TFLite files, run by LiteRT. Values are real numbers on our side, whatever the model stores."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Form, Native, Unsupported
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.inputs import InputSpec
from fuzzer.processes.machine import cores
from fuzzer.processes.settings import native_logs_silenced
from fuzzer.targets import Options, Traits
from fuzzer.targets.batching import batch_specs
from fuzzer.targets.signatures import UNRECORDED, chosen_signature, signature_facts
from fuzzer.targets.tflite import compat, forms
from fuzzer.targets.tflite.kernels import OperatorKernel
from mutators.device import HOST, Batch

_KINDS = kinds_by_native_name(
    exp="EXP", log="LOG", div="DIV", floor_div="FLOOR_DIV", mod="FLOOR_MOD", sqrt="SQRT",
    rsqrt="RSQRT", pow="POW", softmax="SOFTMAX", log_softmax="LOG_SOFTMAX", add="ADD ADD_N",
    sub="SUB", mul="MUL", neg="NEG", abs="ABS", square="SQUARE",
    squared_difference="SQUARED_DIFFERENCE", sum="SUM CUMSUM", mean="MEAN", relu="RELU",
    sigmoid="LOGISTIC", tanh="TANH", max="MAXIMUM", min="MINIMUM", reduce_max="REDUCE_MAX",
    reduce_min="REDUCE_MIN", max_pool="MAX_POOL_2D", cast="CAST", identity="DEQUANTIZE",
    compare="EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL",
    reshape="RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE BROADCAST_TO TILE", concat="CONCATENATION PACK",
    slice="SLICE STRIDED_SLICE SPLIT_V UNPACK", gather="GATHER GATHER_ND", where="SELECT SELECT_V2",
    logical_and="LOGICAL_AND", logical_or="LOGICAL_OR", logic="LOGICAL_NOT",
    shape="SHAPE RANK ZEROS_LIKE",
    random="RANDOM_UNIFORM RANDOM_STANDARD_NORMAL",
)  # fmt: skip
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ACTIVATIONS = {
    code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()
}


class TfliteTarget:
    device = HOST
    traits = Traits(derives_gradients=True)

    def __init__(self, path: Path, options: Options) -> None:
        options.wants_gpu(False, "LiteRT")
        self._threads = options.threads or cores()
        self._prepared = lru_cache(maxsize=16)(self._prepare)
        with as_input_error(f"{path} is not a readable TFLite model", "Convert or copy it again."):
            self._content = path.read_bytes()
            with native_logs_silenced():
                plain = Interpreter(model_content=self._content)
                self._model = schema.ModelT.InitFromPackedBuf(self._content)
                signature, facts = _signature(self._model, path, options.signature)
                if signature and (index := signature.subgraphIndex):
                    self._content = compat.with_first_subgraph(self._content, index)
                    self._model = schema.ModelT.InitFromPackedBuf(self._content)
                    plain = Interpreter(model_content=self._content)
                _allocate(plain, path)
        self._details = {str(each["index"]): each for each in plain.get_tensor_details()}
        is_quantized = any(each["quantization"][0] for each in self._details.values())
        self.traits = replace(self.traits, is_quantized=is_quantized)
        subgraph = self._model.subgraphs[0]
        self._inputs = self._named(subgraph.inputs, signature and signature.inputs, "input")
        self._outputs = self._named(subgraph.outputs, signature and signature.outputs, "output")
        self._has_variables = "ASSIGN_VARIABLE" in map(_operator, self._model.operatorCodes)
        self.inputs = batch_specs([self._declared(*end, path) for end in self._inputs.items()])
        self.environment = options.environment(
            False, runtime="litert", litert=version("ai-edge-litert"), **facts
        )

    def describe(self, row: Batch) -> Graph:
        operators = self._model.subgraphs[0].operators
        ops = tuple(map(self._op, operators))
        self._operators = dict(zip(ops, operators, strict=True))
        self._computed = {tensor for op in ops for tensor in op.outputs}
        self._graph = Graph(ops, self._inputs, self._outputs)
        return self._graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        names = tuple(
            name for name in names if np.dtype(self._details[name]["dtype"]).kind in "fiub"
        )
        taps = tuple(name for name in names if name in self._computed)
        # Resetting does not reach resource variables; a new interpreter does.
        prepare = self._prepare if self._has_variables else self._prepared
        interpreter = prepare(taps, tuple(batch[name].shape for name in self._inputs))
        interpreter.reset_all_variables()
        fed = {tensor: self._stored(tensor, batch[name]) for name, tensor in self._inputs.items()}
        for tensor, values in fed.items():
            interpreter.set_tensor(int(tensor), values)
        interpreter.invoke()
        return {
            n: self._real(n, fed[n] if n in fed else interpreter.get_tensor(int(n))) for n in names
        }

    def predict(self, row: Batch) -> Batch:
        tensors = self.run(row, tuple(self._outputs.values()), False)
        return {
            name: tensors[tensor] for name, tensor in self._outputs.items() if tensor in tensors
        }

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        found = self.program.pullback(self._by_tensor(batch), cotangents)
        return {name: found[tensor] for name, tensor in self._inputs.items() if tensor in found}

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self.program.pullback(self._by_tensor(batch), cotangents, tensors)

    @cached_property
    def program(self) -> Any:
        from fuzzer.targets.tflite.gradients import tflite_program  # Many verbs need no gradient.

        operators = list(map(_operator, self._model.operatorCodes))
        return tflite_program(self._model, self._content, operators, self._threads)

    def native(self, op: Op) -> Native:
        return Native.of(self._name(op), forms.options_of(self._operators[op]), self._kernel(op))

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        native, name = self.native(op), self._name(op)
        unfused, operands = replace(op, kind=_KINDS.get(name, name)), [values[t] for t in op.inputs]
        return forms.operator_form(unfused, name, native.attributes, operands, native.run)

    def _name(self, op: Op) -> str:
        return _operator(self._model.operatorCodes[self._operators[op].opcodeIndex])

    def _kernel(self, op: Op) -> OperatorKernel:
        if self._obstacle:
            raise Unsupported(f"is in a file that {self._obstacle}")
        varies = [tensor in self._graph.varying for tensor in op.inputs]
        return OperatorKernel(self._model, self._operators[op], varies)

    @cached_property
    def _obstacle(self) -> str | None:
        """Say why the file's operators are not the float32 functions that their forms stand for."""
        tensors = self._model.subgraphs[0].tensors
        scales = (each.quantization.scale for each in tensors if each.quantization)
        if any(each is not None and len(each) for each in scales):
            return "is quantized"
        if self._has_variables or any(each.isVariable for each in tensors):
            return "keeps state"
        if any(each.name == b"reduced_precision_support" for each in self._model.metadata or ()):
            return "may be run in 16 bits"
        return None

    def _by_tensor(self, batch: Batch) -> Batch:
        return {tensor: batch[name] for name, tensor in self._inputs.items()}

    def _prepare(self, taps: tuple[str, ...], shapes: tuple[tuple[int, ...], ...]) -> Any:
        outputs = list(dict.fromkeys(map(int, (*self._outputs.values(), *taps))))
        with native_logs_silenced():
            interpreter = Interpreter(
                model_content=compat.with_outputs(self._content, outputs), num_threads=self._threads
            )
            for tensor, shape in zip(self._inputs.values(), shapes, strict=True):
                if shape != tuple(self._details[tensor]["shape"]):
                    interpreter.resize_tensor_input(int(tensor), shape, strict=True)
            interpreter.allocate_tensors()
        return interpreter

    def _stored(self, tensor: str, values: np.ndarray) -> np.ndarray:
        dtype, (scale, zero) = self._details[tensor]["dtype"], self._details[tensor]["quantization"]
        if not scale:
            return values
        return (
            (np.rint(values / scale) + zero)
            .clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            .astype(dtype)
        )

    def _real(self, tensor: str, values: np.ndarray) -> np.ndarray:
        scale, zero = self._details[tensor]["quantization"]
        return (values.astype(np.float32) - zero) * np.float32(scale) if scale else values

    def _named(self, indexes: Any, signed: Any, role: str) -> dict[str, str]:
        """Inputs or outputs, under the signature's names. A stripped file has no names at all."""
        names = {entry.tensorIndex: entry.name.decode() for entry in signed or ()}
        ends: dict[str, str] = {}
        for place, index in enumerate(indexes):
            name = names.get(index) or self._details[str(index)]["name"]
            ends[name if name and name not in ends else f"{role}_{place}"] = str(index)
        return ends

    def _declared(self, name: str, tensor: str, path: Path) -> InputSpec:
        details = self._details[tensor]
        dtype = np.dtype(np.float32 if details["quantization"][0] else details["dtype"])
        if dtype.kind not in "fiub":
            raise InputError(
                f"{path}: the input {name!r} is not numbers. Wrap the model as FILE.py:NAME."
            )
        return InputSpec(
            name,
            dtype.name,
            tuple(n if n > 0 else None for n in details["shape_signature"].tolist()),
        )

    def _op(self, operator: Any) -> Op:
        native = _operator(self._model.operatorCodes[operator.opcodeIndex])
        inputs, outputs = (
            tuple(
                str(index)
                for index in (() if indexes is None else indexes)
                if str(index) in self._details
            )
            for indexes in (operator.inputs, operator.outputs)
        )
        result: Any = self._details[outputs[0]] if outputs else {"name": "", "quantization": (0, 0)}
        # A fused activation changes what the operation gives, and integers hold no NaN.
        activation = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
        is_fused = activation and native != "DIV"
        is_integer = result["quantization"][0] and native not in ("SOFTMAX", "LOGISTIC", "RESHAPE")
        kind = _KINDS.get(native) if not (is_fused or is_integer) else None
        fused = f"+{_ACTIVATIONS[activation].title()}" if activation else ""
        return Op(kind or native.title() + fused, result["name"].split(";")[0], inputs, outputs)


def _signature(model: Any, path: Path, wanted: str | None) -> tuple[Any, dict[str, str]]:
    """The one to run, if the file has any, and what the environment records of it."""
    by_name = {(each.signatureKey or b"").decode(): each for each in model.signatureDefs or ()}
    if wanted == UNRECORDED:
        return next((each for each in by_name.values() if not each.subgraphIndex), None), {}
    chosen = chosen_signature(path, list(by_name), wanted)
    signature = None if chosen is None else by_name[chosen]
    return signature, signature_facts(list(by_name), chosen, wanted)


def _operator(code: Any) -> str:
    return _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")


def _allocate(interpreter: Any, path: Path) -> None:
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        if custom := re.search(r"unresolved custom op: (\w+)|\((Flex\w+)\)", str(error)):
            raise InputError(
                f"{path} uses the custom operation {custom[1] or custom[2]}, which LiteRT does not "
                "have. Run it from a function that registers it, and name that as FILE.py:NAME."
            ) from error
        # A free axis has the length 1 until it is resized, which may be too short for the model.
        if not any(-1 in each["shape_signature"][1:] for each in interpreter.get_input_details()):
            raise
