"""What ONNX Runtime's default session makes of a graph, beside what it runs with no optimiser.

The second is not quite the file: it has functions written out, and casts around 16-bit nodes.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Nudge, Rewrite
from fuzzer.processes.scratch import Scratch
from fuzzer.targets.onnx.files import captured
from fuzzer.targets.onnx.forms import has_stable_variance
from fuzzer.targets.onnx.kernels import NodeKernel

_COVERED = frozenset(
    """Gemm FusedGemm MatMul FusedMatMul Conv FusedConv Add Mul Clip Pad Cast Identity ReorderInput
    ReorderOutput Reshape Transpose Squeeze Unsqueeze Split Slice Gather Concat Gelu BiasGelu
    FastGelu QuickGelu HardSwish""".split()  # noqa: SIM905
)
"""What a rewrite may bring in. Each computes the same terms as before, in another order at most."""
_LAYER_NORMS = frozenset(
    f"{skip}{kind}LayerNormalization" for skip in ("", "Skip") for kind in ("", "Simplified")
)


def session_models(
    serialised: bytes, folder: Path, open_session: Callable[[bytes, bool, Any], Any]
) -> list[Any]:
    """Give the graphs that a session runs, without the optimiser and with it.

    `folder` holds the model's external weights.
    """
    found = []
    with Scratch() as scratch:
        for as_written in True, False:
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.disable_prepacking", "1")  # It is never run.
            options.optimized_model_filepath = str(path := Path(scratch, f"{as_written}.onnx"))
            open_session(serialised, as_written, options)
            found.append(onnx.load_model_from_string(path.read_bytes()))
            onnx.load_external_data_for_model(found[-1], str(folder))
    return found


class SessionGraph:
    """The nodes of a session, any part of which can be run."""

    def __init__(
        self, model: Any, providers: Sequence[str], written: Graph, values: Mapping[str, np.ndarray]
    ) -> None:
        """`values` are those of one run of the written graph."""
        self.nodes = {}
        for node in model.graph.node:
            kind = "shape" if node.op_type in ("Shape", "Size") else node.op_type
            inputs = tuple(filter(None, (*node.input, *captured(node))))
            self.nodes[Op(kind, node.name, inputs, tuple(filter(None, node.output)))] = node
        self.graph = Graph(tuple(self.nodes), written.inputs, written.outputs)
        self._kernels = {op: NodeKernel(node, model, providers) for op, node in self.nodes.items()}
        self._values = {name: values[name] for name in written.varying & values.keys()}
        self._values |= {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}

    def run(
        self,
        ops: Sequence[Op],
        result: str,
        operands: Mapping[str, np.ndarray],
        nudge: Nudge | None = None,
    ) -> np.ndarray:
        found = dict(operands)
        for op in ops:
            given = [found[name] if name in found else self.value(name) for name in op.inputs]
            if nudge:  # A lone constant may be an exponent, which must stay whole.
                pairs = zip(op.inputs, given, strict=True)
                given = [nudge(v) if name in found or v.size > 1 else v for name, v in pairs]
            found |= zip(op.outputs, self._kernels[op](given), strict=True)
        return found[result] if result in found else self.value(result)

    def value(self, tensor: str) -> np.ndarray:
        """A tensor's value in the run that was given."""
        if tensor not in self._values:
            for op in self.graph.leading_to([tensor], self._values, with_constants=True):
                results = self._kernels[op]([self._values[name] for name in op.inputs])
                self._values |= zip(op.outputs, results, strict=True)
        return self._values[tensor]


def rewrites_between(
    plain: SessionGraph,
    served: SessionGraph,
    written: Graph,
    ops: Container[Op],
    readable: Set[str],
) -> Iterator[Rewrite]:
    """List a rewrite for each `readable` result of the `ops` that the sessions compute apart."""
    covered = _COVERED | (_LAYER_NORMS if has_stable_variance() else frozenset())
    shared = written.varying & plain.graph.varying & served.graph.varying & readable
    ends = {*shared, *written.outputs.values()} & written.varying
    for result in (t for op in written.ops if op in ops for t in op.outputs if t in ends):
        before, after, operands = _ways_to(result, shared, plain.graph, served.graph)
        if not _are_same(plain, before, served, after):
            known = covered | {op.kind for op in before}
            yield Rewrite(
                written.leading_to([result], operands),
                operands,
                partial(plain.run, before, result),
                partial(served.run, after, result),
                next((op.kind for op in after if op.kind not in known), None),
            )


def _ways_to(
    result: str, shared: set[str], plain: Graph, served: Graph
) -> tuple[tuple[Op, ...], tuple[Op, ...], tuple[str, ...]]:
    """Each graph's operations, from the nearest tensors that both start from, and those."""
    stops = shared - {result}
    while True:
        ways = [graph.leading_to([result], stops) for graph in (plain, served)]
        left, right = ({t for op in ops for t in op.inputs if t in stops} for ops in ways)
        if not (unmatched := (left ^ right) - set(plain.inputs.values())):
            return ways[0], ways[1], tuple(sorted(left | right))
        stops.remove(max(unmatched, key=plain.tensors.index))


def _are_same(
    plain: SessionGraph, before: Sequence[Op], served: SessionGraph, after: Sequence[Op]
) -> bool:
    def described(graph: SessionGraph, op: Op) -> object:
        attributes = {each.name: each for each in graph.nodes[op].attribute}
        return op.kind, graph.nodes[op].domain, op.inputs, op.outputs, attributes

    constants = {name for op in before for name in op.inputs} - plain.graph.varying
    if [described(plain, op) for op in before] != [described(served, op) for op in after]:
        return False
    return all(plain.value(name).tobytes() == served.value(name).tobytes() for name in constants)
