"""A user's own adapter, for a runtime that has none here. docs/plugins.md describes it."""

import platform
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.inputs import InputSpec
from fuzzer.targets import Options, Traits
from mutators.device import HOST, Batch


def is_adapter(model: Any) -> bool:
    return all(callable(getattr(model, method, None)) for method in ("describe", "run"))


def open_adapter(adapter: Any, options: Options) -> "OwnTarget":
    adapter = adapter() if isinstance(adapter, type) else adapter
    return (DifferentiableOwnTarget if hasattr(adapter, "pullback") else OwnTarget)(
        adapter, options
    )


class OwnTarget:
    """Fills in all of the `Target` protocol but `describe` and `run`."""

    device = HOST
    traits = Traits()

    def __init__(self, adapter: Any, options: Options) -> None:
        options.wants_gpu(False, "an adapter chooses its own device, so modelfuzz")
        self._adapter = adapter
        self.inputs: list[InputSpec] = []
        self.environment = options.environment(
            False, runtime="python", python=platform.python_version()
        )

    def describe(self, row: Batch) -> Graph:
        graph = self._adapter.describe(row)
        if not isinstance(graph, Graph) or graph.inputs.keys() != row.keys():
            raise InputError(
                f"{self._name}.describe must give a fuzzer.Graph with the seeds' inputs: "
                f"{', '.join(row)}."
            )
        self._graph = graph
        return graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        given = {tensor: batch[name] for name, tensor in self._graph.inputs.items()}
        tensors = given | self._adapter.run(batch, tuple(n for n in names if n not in given))
        if absent := [name for name in names if name not in tensors]:
            raise InputError(f"{self._name}.run gave no {absent[0]!r}, which its graph names.")
        return {name: np.asarray(tensors[name]) for name in names}

    def predict(self, row: Batch) -> Batch:
        tensors = self.run(row, tuple(self._graph.outputs.values()), False)
        return {name: tensors[tensor] for name, tensor in self._graph.outputs.items()}

    @property
    def _name(self) -> str:
        return type(self._adapter).__name__


class DifferentiableOwnTarget(OwnTarget):
    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return {
            name: np.asarray(g) for name, g in self._adapter.pullback(batch, cotangents).items()
        }
