"""PyTorch modules and exported programs, as functions that `TorchTarget` can watch."""

import inspect
import linecache
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Graph
from fuzzer.graph.source_lines import Frame, SourceLine, recorded_line
from fuzzer.inputs import InputSpec, parameter_names
from fuzzer.processes.settings import native_logs_silenced
from fuzzer.targets import Conversion, Options, Scope, Target, named_leaves
from fuzzer.targets.batching import batch_specs
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.adapter import TorchTarget
from fuzzer.targets.torch.growth import Growing
from fuzzer.targets.torch.int8 import RECIPE, with_int8_rounding
from fuzzer.targets.torch.moving import is_quantized, module_on, program_on
from fuzzer.targets.torch.ops import tensors_in
from fuzzer.targets.torch.symbols import free_axis
from mutators.device import Batch

_DTYPES = ("float16", "bfloat16", "float32")


def open_export(path: Path, options: Options) -> Target:
    problem = f"{path} is not a readable torch.export file"
    with as_input_error(problem, "Export or copy it again."), native_logs_silenced():
        program = torch.export.load(path)
    return open_module(program, options)


def open_module(model: Any, options: Options) -> Target:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            "A TorchScript module hides its layers. Pass the original, or `lambda x: module(x)`."
        )
    if is_quantized(model):
        options = options.on_cpu
    if isinstance(model, torch.nn.Module):
        return ModuleTarget(model, options)
    return TorchTarget(partial(_loaded, _Exported, model, options), options)


def _loaded(kind: "type[_Module | _Exported]", model: Any, options: Options, device: Any) -> Any:
    loaded = kind(model, device, _Precision(options, device))
    return Growing(loaded, loaded._module, options.growth) if options.growth else loaded


class ModuleTarget(TorchTarget):
    """A `torch.nn.Module`, which may run other code when it is served than when it is watched."""

    def __init__(self, module: Any, options: Options) -> None:
        super().__init__(partial(_loaded, _Module, module, options), options)
        self._module = cast(_Module, self._model)
        self.traits = replace(self.traits, parameters=self._module.parameters)

    def describe(self, row: Batch) -> Graph:
        graph, module = super().describe(row), self._module
        labels = [name for name, may_be_nan in module.unread.items() if not may_be_nan]
        self.traits = replace(
            self.traits,
            unread=list(module.unread),
            unread_labels=labels,
            has_fast_path=module.has_fast_path,
        )
        return graph

    @contextmanager
    def serving(self) -> Iterator[Any]:
        """Give the module for calls of one's own, on its device and in its precision."""
        with torch.no_grad(), self._module.ready(nullcontext) as module:
            yield module

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Conversion:
        return Conversion(with_int8_rounding(original, sample), RECIPE)

    def first_non_finite_layer(self, row: Batch) -> tuple[str, str] | None:
        """Give its name and class. A global hook finds it, as others turn the fast paths off."""
        names = {id(layer): name for name, layer in self._module.layers.items()}
        found = []

        def note(layer: Any, _: Any, result: Any) -> None:
            dense = (each for each in tensors_in(result) if not each.is_nested)
            if id(layer) in names and not all(each.isfinite().all() for each in dense):
                found.append((names[id(layer)], type(layer).__name__))

        with torch.nn.modules.module.register_module_forward_hook(note):
            self._served(row)
        return next(iter(found), None)


class _Precision:
    def __init__(self, options: Options, device: Any) -> None:
        self.is_reduced = bool(options.precision)
        self._autocasts_on = device.type if options.precision == "autocast" else None
        self.dtype = (
            getattr(torch, options.precision or "") if options.precision in _DTYPES else None
        )

    def inputs(self, inputs: Batch, otherwise: Any = None) -> Batch:
        dtype = self.dtype or otherwise
        return {n: t.to(dtype) if dtype and t.is_floating_point() else t for n, t in inputs.items()}

    def context(self) -> Any:
        return torch.autocast(self._autocasts_on) if self._autocasts_on else nullcontext()


def _leaves(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The outputs by name. A distribution gives its parameters, and a decoder's cache is none."""
    for path, leaf in named_leaves(result, name):
        if isinstance(leaf, torch.distributions.Distribution):
            held = {key: value for key, value in vars(leaf).items() if not key.startswith("_")}
            yield from (each for each in _leaves(held, path) if torch.is_tensor(each[1]))
        elif not type(leaf).__name__.endswith("Cache"):
            yield path, leaf


def _tensor_outputs(result: Any) -> Batch:
    return {name: leaf for name, leaf in _leaves(result) if torch.is_tensor(leaf)}


def _has_fast_path(layer: Any) -> bool:
    return compat.is_compiled(layer) or isinstance(layer, torch.nn.MultiheadAttention)


class _Module:
    """Calls a module in evaluation mode, and leaves its device and training mode as they were."""

    def __init__(self, module: Any, device: Any, precision: _Precision) -> None:
        weights = [*module.parameters(), *module.buffers()]
        self._module, self._precision = module_on(module, device, precision.dtype), precision
        self._float = next((each.dtype for each in weights if each.is_floating_point()), None)
        self.layers = dict(self._module.named_modules())
        self.has_fast_path = any(map(_has_fast_path, self.layers.values()))
        self.unread: dict[str, bool] = {}
        """The outputs that are no tensors, and whether each could hold a NaN."""
        self.inputs: list[InputSpec] = []
        # A compiled module's own forward takes anything.
        self.parameters = parameter_names(compat.original_module(module).forward)
        self.environment = {"runtime": "torch"}

    def build(self, row: Batch) -> None:
        parameters = inspect.signature(self._module.forward).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        self._by_name = row.keys() <= parameters.keys() or (len(row) > 1 and takes_any)
        if len(row) > 1 and not self._by_name:
            raise InputError(
                f"The seeds hold {', '.join(row)}, but the module's forward takes "
                f"{', '.join(parameters)}. Name each array after its parameter."
            )

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        inputs = self._precision.inputs(inputs, self._float)
        with self.ready(scope):
            result = self._module(**inputs) if self._by_name else self._module(*inputs.values())
        others = ((name, leaf) for name, leaf in _leaves(result) if not torch.is_tensor(leaf))
        self.unread = {name: not isinstance(leaf, str | int) for name, leaf in others}
        return _tensor_outputs(result)

    def layer_of(self, scopes: str) -> str:
        return scopes

    @contextmanager
    def ready(self, scope: Scope) -> Iterator[Any]:
        with self._evaluating(scope), self._precision.context():
            yield self._module

    @contextmanager
    def _evaluating(self, scope: Scope) -> Iterator[None]:
        def scoped(forward: Any, name: str) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                with scope(name):
                    return forward(*args, **kwargs)

            return call

        with ExitStack() as undo:
            for name, layer in self.layers.items():
                if layer.training:
                    undo.callback(setattr, layer, "training", True)
                    layer.training = False
                if scope is not nullcontext:  # A new `forward` would be compiled anew.
                    own = vars(layer)
                    undo.callback(own.update, {k: own[k] for k in ["forward"] if k in own})
                    own["forward"] = scoped(layer.forward, name)
                    undo.callback(own.pop, "forward")
            yield


class _Exported:
    """Runs the graph without its shape guards, so that a batch of 1 is lifted where it can be."""

    def __init__(self, program: Any, device: Any, precision: _Precision) -> None:
        self._module = program_on(program, device).module(check_guards=False)
        self._precision = precision
        if precision.dtype:
            self._module = module_on(self._module, device, precision.dtype)
        if precision.is_reduced:
            compat.remove_dtype_checks(self._module.graph)
        self._nested = compat.result_builder(program)
        self._arguments = self._module.graph.find_nodes(op="placeholder")
        self._current, self._scope = ExitStack(), cast(Scope, nullcontext)
        self._mark_layers()
        self._traces = {node.name: node.stack_trace for node in self._module.graph.nodes}
        declared = []
        for node in self._arguments:
            if isinstance(value := node.meta.get("val"), torch.Tensor):
                shape = tuple(length if isinstance(length, int) else None for length in value.shape)
                dtype = str(value.dtype).removeprefix("torch.")
                if dtype == "bfloat16":
                    raise InputError(
                        f"The input {node.name!r} is bfloat16. Export it with float32 inputs."
                    )
                free = (free_axis(n, program) for n in value.shape if not isinstance(n, int))
                declared.append(InputSpec(node.name, dtype, shape, free=tuple(free)))
        self.inputs = batch_specs(declared)
        self.environment = {"runtime": "torch"}

    def build(self, row: Batch) -> None: ...

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        self._scope, inputs = scope, self._precision.inputs(inputs)
        arguments = (inputs.get(node.name, node.meta.get("val")) for node in self._arguments)
        with self._current, self._precision.context():
            results = self._module.forward(*arguments)
        return _tensor_outputs(self._nested(results))

    def layer_of(self, scopes: str) -> str:
        return scopes

    def line_of(self, stack: list[Frame]) -> SourceLine | None:
        """Each line of the generated code assigns to the name of its node."""
        code = self._module.forward.__code__.co_filename
        line = next((linecache.getline(*frame) for frame in stack if frame[0] == code), "")
        return recorded_line(self._traces.get(line.partition("=")[0].strip()) or "")

    def _mark_layers(self) -> None:
        """Make an export's code say which layer it is in, as it has no modules left to hook."""

        def enter_layer(name: str) -> None:
            self._current.close()
            self._current.enter_context(self._scope(name))

        graph, last = self._module.graph, ""
        for node in [node for node in graph.nodes if node.op == "call_function"]:
            stack = list(node.meta.get("nn_module_stack", {}).values())
            if (layer := stack[-1][0] if stack else "") != last:
                with graph.inserting_before(node):
                    graph.call_function(enter_layer, (last := layer,))
        graph.set_codegen(torch.fx.graph.CodeGen())  # Flat arguments and results.
        self._module.recompile()
