"""Proofs, by an interval for each element, that a model's operations stay finite in a region."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Op
from fuzzer.graph.forms import Unsupported
from fuzzer.graph.kinds import kind_of
from fuzzer.graph.risks import Risks
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.finite.attack import Attack
from fuzzer.verification.finite.bounds import UNPROVED, Bounds, Known, Precision
from fuzzer.verification.finite.plan import Plan, Points
from fuzzer.verification.trace import Trace
from mutators.device import Batch

__all__ = ["Finiteness", "FinitenessProver"]


@dataclass(frozen=True, eq=False)
class Finiteness:
    safe: frozenset[Op]
    """The operations of `model.graph` that give no NaN and no infinity in the region."""
    reason: str = ""
    """Why the whole model is not proved."""
    refutation: np.ndarray | None = None
    """A flat row on which the runtime contradicted the bounds, which is a fault in them."""

    @property
    def is_finite(self) -> bool:
        return not self.reason


class FinitenessProver:
    def __init__(self, model: Model, sample: Batch) -> None:
        """The first and last rows of `sample` are run, to read the model."""
        self._model, self._refusal = model, ""
        try:
            trace = Trace(model, sample)
            with np.errstate(all="ignore"):
                self._plan = Plan(trace)
        except Unsupported as error:
            self._refusal = f"{model.name} {error}"
            return
        self._graph, self._values, self._label = trace.graph, trace.values, trace.label
        self._unproved = {
            tensor: UNPROVED.spread(np.shape(self._values.get(tensor, 0)))
            for tensor in self._graph.varying
        }

    def over(self, region: Region, risks: Risks) -> Finiteness:
        if risks.gradients:
            return Finiteness(frozenset(), "gradients are not bounded")
        if self._refusal:
            return Finiteness(frozenset(), self._refusal)
        known = self.bounds(region)
        safe = frozenset(
            op
            for op in self._model.graph.active_ops
            if op not in self._plan.refusals and all(known[t].is_finite for t in self._used(op))
        )
        result = Finiteness(safe, next(self._doubts(known), ""))
        with np.errstate(all="ignore"):
            hit = Attack(self._model, risks.risky).hit(region, known, safe, result.is_finite)
        return result if hit is None else Finiteness(frozenset(), "its bounds were false", hit)

    def bounds(self, region: Region) -> Known:
        """The bounds of each tensor that varies; none, if the model cannot be read."""
        if self._refusal:
            return {}
        known = Points(self._values)
        known.update(self._unproved)
        with np.errstate(all="ignore"):
            known.update(self._inputs(region))
            for op, rule in self._plan.rules.items():
                known.update(zip(op.outputs, rule(known), strict=False))
        return known

    def _inputs(self, region: Region) -> Iterator[tuple[str, Bounds]]:
        start = 0
        for space in region.domain.inputs:
            columns, start = slice(start, start + space.size), start + space.size
            tensor = self._graph.inputs[space.name]
            like, precision = self._values[tensor], Precision(self._values[tensor].dtype)
            box = Bounds.of(region.low[columns], region.high[columns])
            box = box.provided((box.low <= box.high) & ~region.missing[columns].astype(bool))
            low, high = precision.held(box)
            yield tensor, Bounds(low.reshape(like.shape), high.reshape(like.shape))

    def _used(self, op: Op) -> list[str]:
        return [op.outputs[0], *(t for t in op.outputs[1:] if self._graph.consumers[t])]

    def _doubts(self, known: Known) -> Iterator[str]:
        graph = self._graph
        for name, tensor in graph.inputs.items():
            if not known[tensor].is_proved:
                yield f"the input {name!r} may be missing, or has no limits"
        discarded = self._discarded(known)
        for op in self._plan.ops:
            is_proved = op in self._plan.rules and all(known[t].is_proved for t in self._used(op))
            if op not in discarded and not is_proved:
                yield f"{self._label(op)} {self._plan.refusals.get(op) or self._trouble(op, known)}"
        for name, tensor in graph.outputs.items():
            if tensor not in self._values or not known[tensor].is_finite:
                yield f"the output {name!r} may not be finite"

    def _discarded(self, known: Known) -> set[Op]:
        """The operations that only a proved `where` reads, which thus drops what they get wrong."""
        graph = self._graph
        found: set[Op] = set()

        def drops(reader: Op, tensor: str) -> bool:
            if reader.kind == "where" and known[reader.outputs[0]].is_proved:
                return tensor != reader.inputs[0]
            return reader in found and kind_of(reader).nan == "keeps"

        for op in reversed(self._plan.rules):
            tensor = op.outputs[0]
            is_inner = kind_of(op).elementwise and tensor not in graph.outputs.values()
            is_inner = is_inner and self._model.info[tensor].is_float
            if is_inner and all(drops(reader, tensor) for reader in graph.consumers[tensor]):
                found.add(op)
        return found

    def _trouble(self, op: Op, known: Known) -> str:
        invalid, info = kind_of(op).invalid, self._model.info
        if not all(known[tensor].is_finite for tensor in op.inputs):
            return "may get an operand that is not finite"
        if (lookup := self._plan.lookups.get(op)) and not lookup.has_rows_for(known):
            return f"may get an id outside its table of {len(lookup.table):,} rows"
        for slot, region in invalid([info[t] for t in op.inputs], False) if invalid else ():
            low, high = known[op.inputs[slot]]
            if region.touches((low.min(), high.max())):
                return (
                    f"may fail: its operand is bounded only by {low.min():.3g} and {high.max():.3g}"
                )
        return "may overflow"
