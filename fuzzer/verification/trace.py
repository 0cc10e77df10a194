"""What two runs show of a model, and the operations for which no run can speak."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from fuzzer.graph import Op
from fuzzer.graph.forms import MOVING_KINDS, HasForms, Unsupported
from fuzzer.graph.kinds import KINDS
from fuzzer.targets.model import Model
from fuzzer.verification.probes import probe_operands
from mutators.device import Batch, row_count, take_rows

Values = Mapping[str, np.ndarray]
_KEEPS_SIZES = re.compile(
    "(arg)?(max|min|sort)|topk|.*(pool|norm|normalization|normalize|conv|convtranspose|dropout)"
    r"(\dd)?|.*(elu|relu6|silu|mish|swish|sigmoid|tanh|softplus)|pad|erf|a?(sin|cos|tan)|round|sign"
    "|floor|ceil|any|all|clip|logsumexp"
)
"""Operations with no kind whose results have sizes that follow from those of their operands."""


class Trace:
    """Two runs of a model. It raises `Unsupported` for one that no proof can read."""

    def __init__(self, model: Model, samples: Batch) -> None:
        if not model.outputs:
            raise Unsupported("has no output that can be read as numbers")
        if not isinstance(model.target, HasForms) or not model.graph.ops:
            raise Unsupported("is not a Keras, ONNX, TFLite or PyTorch network")
        if any((spec.batch or 1) > 1 for spec in model.target.inputs):
            raise Unsupported("takes a fixed batch of several rows, and not one or any number")
        if model.target.traits.has_fast_path:
            raise Unsupported(
                "is compiled or has a fast path, and so serves other code than is read"
            )
        self.model, self.target = model, model.target
        self.graph = model.written_graph.pruned()
        self.native = cache(self.target.native)
        rows = (take_rows(samples, [row]) for row in (0, row_count(samples) - 1))
        try:
            self.runs: list[dict[str, np.ndarray]] = list(map(model.values_as_written, rows))
        except Exception as error:
            raise Unsupported(
                "fails on a valid input, or has tensors whose size depends on it"
            ) from error
        self.values = self.runs[0]

    def label(self, op: Op) -> str:
        labels = (
            graph.labels for graph in (self.model.graph, self.graph, self.model.written_graph)
        )
        return next((each[op] for each in labels if op in each), f"{op.title} in {op.layer}")

    def probes(self, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        return probe_operands({name: self.values[name] for name in tensors})

    @staticmethod
    def each_probe(probes: Values) -> Iterator[Values]:
        for number in range(len(next(iter(probes.values())))):
            yield {name: values[number, ...] for name, values in probes.items()}

    def run(self, ops: Sequence[Op], operands: Values) -> dict[str, np.ndarray]:
        """Each operation by itself in its runtime. What is not given is as in the first run."""
        found = dict(operands)
        for op in ops:
            given = [found[name] if name in found else self.values[name] for name in op.inputs]
            found |= zip(op.outputs, self.native(op).run(given), strict=False)
        return found

    def doubts(self, ops: Collection[Op], steerable: Container[Op] = ()) -> dict[Op, str]:
        """Those of the operations for which even a right rule proves nothing, each with a text
        that completes 'it ...'. The caller answers for the sizes of their own results, and
        for the positions or masks that the `steerable` ones read."""
        unsteady = self._unsteady(ops)
        found = {op: unsteady[t] for op in ops for t in op.inputs if t in unsteady}
        found |= {op: "is random" for op in ops if op.kind == "random"}
        found |= {
            op: "has sizes or positions that depend on the input"
            for op in ops
            if op not in steerable and self._is_steered(op)
        }
        return found

    def _unsteady(self, ops: Collection[Op]) -> dict[str, str]:
        """What passes for a constant, and yet can differ between calls."""
        whole, found = self.model.written_graph, {}
        if self.model.is_random and not whole.is_random:  # Its noise may have been fixed.
            raise Unsupported("is random, or keeps state that changes from one call to the next")
        for tensor, values in self.values.items():
            if tensor not in whole.varying and self.runs[1][tensor].tobytes() != values.tobytes():
                found[tensor] = "reads a value that changes from one call to the next"
        for op in whole.ops:  # Such as `full_like`, with a fill that is computed.
            if op.kind == "shape" and not whole.varying.isdisjoint(op.inputs[1:]):
                found |= dict.fromkeys(op.outputs, "reads a constant that depends on the input")
        for op in whole.active_ops:
            if op not in ops and self._may_change_size(op):
                why = f"the size of {self.label(op)}, which may depend on the input's values"
                if self._is_eager(op):
                    raise Unsupported(f"has Python code that can read {why}")
                found |= dict.fromkeys(whole.downstream(op.outputs) - whole.varying, f"reads {why}")
        for op in whole.ops:
            if reason := next((found[t] for t in op.inputs if t in found), None):
                found |= {t: reason for t in op.outputs if t not in whole.varying}
        return found

    def _may_change_size(self, op: Op) -> bool:
        if op.outputs[0] in self.graph.inputs.values():
            return False
        try:
            name = self.native(op).name
        except Unsupported:
            return True
        return self._is_steered(op) or not (op.kind in KINDS or _KEEPS_SIZES.fullmatch(name))

    def _is_steered(self, op: Op) -> bool:
        """Whether an operand that holds sizes, axes or positions depends on the input."""
        if op.kind in ("concat", "linear") or (op.kind in KINDS and KINDS[op.kind].elementwise):
            return False
        info = self.model.info
        return any(
            op.kind in (*MOVING_KINDS, "OneHot") or name not in info or not info[name].is_float
            for name in self.model.written_graph.varying.intersection(op.inputs[1:])
        )

    def _is_eager(self, op: Op) -> bool:
        try:
            return self.native(op).is_eager
        except Unsupported:
            return True
