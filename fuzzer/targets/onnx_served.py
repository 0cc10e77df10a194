"""What ONNX Runtime's default session makes of a graph, beside the graph as it is written."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Rewrite
from fuzzer.processes.scratch import Scratch
from fuzzer.targets.onnx_forms import has_stable_variance
from fuzzer.targets.onnx_kernels import NodeKernel

_COVERED = frozenset(
    """Gemm FusedGemm MatMul FusedMatMul Conv FusedConv Add Mul Clip Pad Cast Identity ReorderInput
    ReorderOutput Reshape Transpose Squeeze Unsqueeze Split Slice Gather Concat Gelu BiasGelu
    FastGelu QuickGelu HardSwish BiasSoftmax IsAllFinite""".split()  # noqa: SIM905
)
"""What a rewrite may bring in. Each computes the same terms as before, in another order at most."""
_LAYER_NORMS = frozenset(
    f"{skip}{kind}LayerNormalization" for skip in ("", "Skip") for kind in ("", "Simplified")
)


def optimised_model(
    model: Any, folder: Path, open_session: Callable[[bytes, bool, Any], Any]
) -> Any:
    """`folder` holds the model's external weights, which the optimiser may leave where they are."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")  # It is never run.
    with Scratch() as scratch:
        options.optimized_model_filepath = str(path := scratch / "served.onnx")
        open_session(model.SerializeToString(), False, options)
        served = onnx.load_model_from_string(path.read_bytes())
    onnx.load_external_data_for_model(served, str(folder))
    return served


class ServedGraph:
    def __init__(
        self, model: Any, providers: Sequence[str], written: Graph, values: Mapping[str, np.ndarray]
    ) -> None:
        """`model` is the optimised one. `values` are those of one run of the written graph."""
        self._written, self._nodes = written, {}
        for node in model.graph.node:
            kind = "shape" if node.op_type in ("Shape", "Size") else node.op_type
            inputs, outputs = (tuple(filter(None, each)) for each in (node.input, node.output))
            self._nodes[Op(kind, node.name, inputs, outputs)] = node
        self._graph = Graph(tuple(self._nodes), written.inputs, written.outputs)
        self._kernels = {op: NodeKernel(node, model, providers) for op, node in self._nodes.items()}
        self._shared = written.varying & self._graph.varying & values.keys()
        self._written_values = values
        self._values = {name: values[name] for name in self._shared}
        self._values |= {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}

    def rewrites(self, nodes: Mapping[Op, Any], ops: Container[Op]) -> Iterator[Rewrite]:
        """One for each tensor that both graphs have, but compute differently.

        `nodes` are the written ones. Only the results of `ops` count.
        """
        covered = _COVERED | (_LAYER_NORMS if has_stable_variance() else frozenset())
        ends = {*self._shared, *self._written.outputs.values()} & self._written.varying
        for result in (t for op in self._written.ops if op in ops for t in op.outputs if t in ends):
            written, served, operands = self._ways_to(result)
            if len(written) == len(served) == 1 and self._is_same(nodes[written[0]], served[0]):
                continue
            known = covered | {nodes[op].op_type for op in written}
            kernels = (self._nodes[op].op_type for op in served)
            unknown = next((kernel for kernel in kernels if kernel not in known), None)
            yield Rewrite(written, result, operands, partial(self._run, served, result), unknown)

    def _ways_to(self, result: str) -> tuple[tuple[Op, ...], tuple[Op, ...], tuple[str, ...]]:
        """Back to the nearest tensors that both graphs start from."""
        stops = self._shared - {result}
        while True:
            written, served = (graph.leading_to([result], stops) for graph in self._graphs)
            left, right = (
                {t for op in ops for t in op.inputs if t in stops} for ops in (written, served)
            )
            if not (unmatched := (left ^ right) - set(self._written.inputs.values())):
                return written, served, tuple(sorted(left | right))
            stops.remove(max(unmatched, key=self._written.tensors.index))

    @property
    def _graphs(self) -> tuple[Graph, Graph]:
        return self._written, self._graph

    def _is_same(self, written: Any, op: Op) -> bool:
        served = self._nodes[op]
        if any(getattr(written, k) != getattr(served, k) for k in ("op_type", "domain", "input")):
            return False
        # The runtime writes out the attributes that were left at their defaults.
        own, given = ({a.name: a for a in node.attribute} for node in (written, served))
        has_more = given.keys() > own.keys() and onnx.defs.has(served.op_type)
        schema = onnx.defs.get_schema(served.op_type) if has_more else None
        defaults = {n: a.default_value for n, a in schema.attributes.items()} if schema else {}
        return (
            own.keys() <= given.keys()
            and all(each == own.get(name, defaults.get(name)) for name, each in given.items())
            and all(
                np.array_equal(self._value(name), self._written_values.get(name, np.nan))
                for name in op.inputs
                if name not in self._shared
            )
        )

    def _run(self, ops: Sequence[Op], result: str, operands: Mapping[str, np.ndarray]) -> Any:
        found = dict(operands)
        for op in ops:
            given = [found[name] if name in found else self._value(name) for name in op.inputs]
            found |= zip(op.outputs, self._kernels[op](given), strict=True)
        return found[result] if result in found else self._value(result)

    def _value(self, tensor: str) -> np.ndarray:
        """In the run that was given."""
        if tensor not in self._values:
            for op in self._graph.leading_to([tensor], self._values, with_constants=True):
                results = self._kernels[op]([self._values[name] for name in op.inputs])
                self._values |= zip(op.outputs, results, strict=True)
        return self._values[tensor]
