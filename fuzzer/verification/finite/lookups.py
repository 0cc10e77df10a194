"""The rule for an embedding: rows of a constant table, picked by ids that depend on the input."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Graph, Op
from fuzzer.verification.finite.bounds import UNPROVED, Bounds, Known, Precision

SETTINGS = ("padding_idx", "norm_type", "scale_grad_by_freq", "sparse")
"""PyTorch's, which concern only training."""


@dataclass(frozen=True, eq=False)
class TableLookup:
    table: np.ndarray
    ids: str

    @classmethod
    def of(cls, op: Op, graph: Graph, values: Mapping[str, np.ndarray]) -> "TableLookup | None":
        """Recognise one by its shapes, which leave only the table's first axis to pick along."""
        tensors = (*op.inputs[:2], op.outputs[0])
        if op.kind != "gather" or len(tensors) < 3 or any(t not in values for t in tensors):
            return None
        table, ids, result = (values[tensor] for tensor in tensors)
        is_picked = ids.dtype.kind == "i" and result.shape == (*ids.shape, *table.shape[1:])
        is_alone = [t for t in op.inputs if t in graph.varying] == [op.inputs[1]]
        return cls(table, op.inputs[1]) if is_picked and is_alone else None

    def has_rows_for(self, known: Known) -> bool:
        return bool(known[self.ids].low.min() >= 0 and known[self.ids].high.max() < len(self.table))

    def __call__(self, known: Known) -> list[Bounds]:
        if not self.has_rows_for(known):
            return [UNPROVED]
        ids, precision = known[self.ids], Precision(self.table.dtype)
        rows = self.table[int(ids.low.min()) : int(ids.high.max()) + 1]
        low, high = (
            precision.exactly(rows.min(axis=0)).low,
            precision.exactly(rows.max(axis=0)).high,
        )
        return [precision.held(Bounds(low, high))]
