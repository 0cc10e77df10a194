"""The rule for an embedding: rows of a constant table, picked by ids that depend on the input."""

from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Op
from fuzzer.graph.forms import Unsupported
from fuzzer.verification.finite.bounds import UNPROVED, Bounds, Known, Precision
from fuzzer.verification.trace import Trace

_FOR_TRAINING = ("padding_idx", "norm_type", "scale_grad_by_freq", "sparse")


@dataclass(frozen=True, eq=False)
class TableLookup:
    table: np.ndarray
    ids: str

    @classmethod
    def of(cls, op: Op, trace: Trace) -> "TableLookup | None":
        """Recognise a gather along a table's first axis, whose only varying operand is the ids."""
        tensors = (*op.inputs[:2], op.outputs[0])
        if op.kind != "gather" or len(tensors) < 3 or any(t not in trace.values for t in tensors):
            return None
        if [t for t in op.inputs if t in trace.graph.varying] != [op.inputs[1]]:
            return None
        try:
            settings = trace.native(op).attributes
        except Unsupported:
            return None
        settings.dismiss(*_FOR_TRAINING)
        table, ids, result = (trace.values[tensor] for tensor in tensors)
        # Some runtimes give the axis as a third operand.
        axes = [settings.get("axis", 0), *(trace.values.get(t, 1) for t in op.inputs[2:])]
        is_picked = ids.dtype.kind == "i" and result.shape == (*ids.shape, *table.shape[1:])
        return cls(table, op.inputs[1]) if is_picked and not any(map(np.any, axes)) else None

    def has_rows_for(self, known: Known) -> bool:
        return bool(known[self.ids].low.min() >= 0 and known[self.ids].high.max() < len(self.table))

    def __call__(self, known: Known) -> list[Bounds]:
        if not self.has_rows_for(known):
            return [UNPROVED]
        ids, precision = known[self.ids], Precision(self.table.dtype)
        rows = self.table[int(ids.low.min()) : int(ids.high.max()) + 1]
        least, most = precision.exactly(rows.min(axis=0)), precision.exactly(rows.max(axis=0))
        return [precision.held(Bounds(least.low, most.high))]
