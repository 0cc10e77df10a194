"""A Python function that may be written in JAX, in which case its operations are watched."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax

from fuzzer.graph import Graph
from fuzzer.inputs import InputSpec
from fuzzer.targets import Options, Scope, named_leaves
from fuzzer.targets.jax.adapter import JaxTarget
from fuzzer.targets.python.function import FunctionTarget
from mutators.device import Batch


class JaxFunctionTarget(FunctionTarget):
    """Verdicts come from calling the function, and everything inside it from its trace.

    A function that does not return JAX's arrays, or that cannot be traced, stays opaque.
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        self._options = options
        self._trace: JaxTarget | None = None

    def describe(self, row: Batch) -> Graph:
        opaque, self._trace = super().describe(row), None
        given = jax.tree.leaves(self.domain.present(row))
        if not (self._gives_jax_arrays and all(hasattr(each, "dtype") for each in given)):
            return opaque
        with suppress(Exception):  # It may branch on a value, or call NumPy.
            trace = JaxTarget(_Traceable(self._function), self._options.on_cpu)
            graph = trace.describe(row)
            self._outputs = {name: graph.outputs[name] for name in opaque.outputs}
            trace.run(row, graph.tensors, True)
            # The trace is of one row, so only the function's own call shows what a batch does.
            self._trace, self.traits = trace, replace(self.traits, has_fast_path=True)
            return replace(graph, outputs=self._outputs)
        return opaque

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        if not self._trace:
            return super().run(batch, names, as_written)
        if as_written or not set(names) <= set(self._outputs.values()):
            return self._trace.run(batch, names, as_written)
        served = {self._outputs[name]: rows for name, rows in self.predict(batch).items()}
        return {name: served[name] for name in names}

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return self._traced().pullback(batch, cotangents)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._traced().pullback_to(batch, cotangents, tensors)

    def _traced(self) -> JaxTarget:
        if not self._trace:
            raise NotImplementedError("A function that was not traced has no gradients.")
        return self._trace

    def _call(self, batch: Batch) -> Any:
        result = super()._call(batch)
        first = next((leaf for _, leaf in named_leaves(result)), None)
        self._gives_jax_arrays = isinstance(first, jax.Array)
        return result


class _Traceable:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.inputs: list[InputSpec] = []
        self.environment: dict[str, str] = {}

    def build(self, row: Batch) -> None: ...

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        result = self._function(**inputs) if len(inputs) > 1 else self._function(*inputs.values())
        return dict(named_leaves(result))

    def layer_of(self, scopes: str) -> str:
        return "/".join(filter(None, scopes.split("/")))
