"""Failures that leave every output finite: an overflow that is absorbed, and a cast that wraps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.graph import Op
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.narrow import Narrow
from fuzzer.graph.risks import Risks
from fuzzer.targets.agreement import has_floats
from fuzzer.targets.model import Model
from mutators.device import Batch

_HARMFUL = 0.05
"""Of an output's largest value. Rounding to float16 costs about a hundredth of this."""


@dataclass(frozen=True)
class Silent:
    """`values` holds the tensors of one run."""

    risks: Risks
    values: Mapping[str, np.ndarray]

    def overflows(self) -> dict[Op, tuple[Op, np.ndarray]]:
        """Give the operations that overflow float16 from finite operands, in order, each with
        the step that does it and the elements that are used."""
        graph, narrow = self.risks.graph, Narrow(self.risks)
        found: dict[Op, tuple[Op, np.ndarray]] = {}
        for tensor in filter(narrow.can_do_harm, narrow.growing):
            step, op = graph.opened.producers[tensor], graph.host_of(tensor)
            if np.isinf(self.values[tensor]).any() and self._has_finite_operands(step):
                elements = np.isinf(self._used(op, self.values[tensor]))
                found |= {op: (step, elements)} if elements.any() and op not in found else {}
        return found

    def wrapped(self) -> Iterator[tuple[Op, np.ndarray]]:
        """Give the casts to integers that are wrong, with their elements. Saturating is not."""
        for risk in (risk for risk in self.risks.risky if risk.wraps):
            values, result = self._used(risk.op, self.values[risk.operand]), risk.op.outputs[0]
            limits = np.iinfo(self.risks.info[result].dtype)
            is_clipped = np.where(
                values > 0, self.values[result] == limits.max, self.values[result] == limits.min
            )
            if (elements := (risk.region.margins(values.astype(float)) <= 0) & ~is_clipped).any():
                yield risk.op, elements

    def _has_finite_operands(self, op: Op) -> bool:
        floats = filter(self.risks.is_float, op.inputs)
        return all(np.isfinite(self.values[tensor]).all() for tensor in floats)

    def _used(self, op: Op, values: np.ndarray) -> np.ndarray:
        return kept_elements(values, self.risks.guards[op], self.values, 0.0, surely=True)


def harm(model: Model, exact: Model, row: Batch) -> dict[str, float]:
    """Give the outputs that are far from float32's in the user's own call, and by what share."""
    try:
        given, right = model.predict(row), exact.predict(row)
    except ModelError:
        return {}
    found: dict[str, float] = {}
    for name in (name for name in exact.outputs if name in given and has_floats(right[name])):
        if np.shape(given[name]) != np.shape(right[name]):
            continue
        scale = max(map(_largest, (right[name], exact.usual_outputs[name])))
        error = _largest(np.asarray(given[name], float) - np.asarray(right[name], float))
        found |= {name: error / scale} if scale and error > _HARMFUL * scale else {}
    return found


def _largest(values: np.ndarray) -> float:
    sizes = np.abs(np.asarray(values, float))
    return float(sizes[np.isfinite(sizes)].max(initial=0))
