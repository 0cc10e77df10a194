"""Trace a non-finite value back to the operation that made it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.graph import Op, gradient_name
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.kinds import kind_of, skips_nan
from fuzzer.graph.records import STEP_FAULT
from fuzzer.graph.source_lines import source_details
from fuzzer.graph.steps import NO_STEP, StepFault, step_label
from fuzzer.objectives import Cause, Company
from fuzzer.objectives.protocols import WatchesRisks
from fuzzer.strict import json_number
from fuzzer.targets import TracesServedCall
from fuzzer.targets.branches import Branches
from fuzzer.targets.model import Model
from fuzzer.targets.raising import as_model_error
from fuzzer.targets.windows import TensorWindows
from fuzzer.triage import exception_cause
from fuzzer.triage.repairs import Diagnosis
from fuzzer.triage.silent import Silent, harm
from mutators.device import Batch, take_rows

_GRADIENT_REPAIR = "A `where` after it does not protect its gradient: guard the operand itself."
_SERVED_REPAIR = (
    "The runtime fuses or compiles the model into code that fails where the written code does not. "
    "Turn that optimisation off, or report it to the runtime's makers."
)
_FAST_PATH_REPAIR = (
    "On PyTorch's inference fast path, a fully masked row of the attention gives NaN. Keep one "
    "position unmasked, or call torch.backends.mha.set_fastpath_enabled(False)."
)
_MEANT_GAP = " If the value is to count as missing, have the step give np.nan by name."
_WAYS = ("", "overflow of ", "mask of ")
_WRAPPED_REPAIR = "Clip the operand to the integer type's range first, or cast to a wider type."
_SILENT_REPAIR = "Compute this part in float32, or scale down the values that reach it."


@dataclass(frozen=True)
class _Origin:
    op: Op
    elements: np.ndarray
    """The elements of its result that lead to the failure."""
    tensor: str


class Blame:
    """The search for the operation at fault, over every tensor of one input's run.

    Each tensor keeps a leading axis of length 1.
    """

    def __init__(
        self,
        model: Model,
        objective: WatchesRisks,
        row: Batch,
        exact: Model | None = None,
        company: Company | None = None,
    ) -> None:
        """`exact` is the model in float32, if it is run in less."""
        self._company = company
        self._model, self._objective, self._row, self._exact = model, objective, row, exact
        self._graph, self._risks = model.graph, objective.risks
        readable = (tensor for tensor in model.graph.tensors if tensor in model.info)
        self._values = TensorWindows(model, readable, self._read)
        self._diagnosis = Diagnosis(model, self._risks, self._values, exact)
        self._silent = Silent(self._risks, self._values)

    def cause(self) -> Cause | None:
        bad = {name: ~np.isfinite(self._values[name]) for name in self._objective.outputs}
        bad = {name: elements for name, elements in bad.items() if elements.any()}
        return (
            self._output_cause(bad)
            or self._swallowed_cause(any(np.isnan(self._values[t]).any() for t in bad))
            or self._gradient_cause()
            or self._wrapped_cause()
            or self._overflow_cause()
        )

    def cause_of(self, names: list[str]) -> Cause | None:
        """Blame an operation for outputs that the user's own call has shown not to be finite."""
        tensors = (self._graph.outputs[name] for name in names)
        origin = self._origin({tensor: ~np.isfinite(self._values[tensor]) for tensor in tensors})
        return self._cause(origin, "", effect="output", outputs=names) if origin else None

    def _read(self, names: list[str]) -> dict[str, np.ndarray]:
        device, company = self._model.device, self._company
        if company is None:
            return device.fetch_batch(self._model.run(self._row, names, as_written=True))
        batch = device.put_batch(company.around(device.fetch_batch(self._row)))
        found = device.fetch_batch(self._model.run(batch, names, as_written=True))
        return take_rows(found, [company.place])

    def _output_cause(self, bad: dict[str, np.ndarray]) -> Cause | None:
        if not bad:
            return None
        # Taps change how a runtime fuses and rounds, so the user's own call has the last word.
        try:
            plain, outputs = self._model.predict(self._row), self._graph.outputs
        except ModelError as error:  # An eager call may refuse what a compiled one takes.
            return exception_cause(error)
        names = [n for n, t in outputs.items() if t in bad and not np.isfinite(plain[n]).all()]
        if names and not self._graph.ops:
            effect = {"effect": "output", "outputs": names}
            if (fault := self._step_fault()).maker == NO_STEP:
                return Cause(f"non-finite {names[0]}", effect)
            name, details = fault.described(self._graph.steps)
            return Cause(name, details | effect)
        return self._branch_cause(names) or self.cause_of(names)

    def _branch_cause(self, names: list[str]) -> Cause | None:
        """Blame an operation that the graph lacks, as the first seed took another branch."""
        target = self._model.target
        if not (isinstance(target, Branches) and (found := target.fault_off_the_graph(self._row))):
            return None
        op, result = found
        details = self._details(op) | {"effect": "output", "outputs": names}
        return Cause(
            f"{op.title} in {op.layer or 'the model'}", details | {"result": json_number(result)}
        )

    def _swallowed_cause(self, once_fused: bool) -> Cause | None:
        """Find a NaN that a later operation hides.

        `once_fused`: the NaN reaches an output as written, but not in the user's own call.
        """
        if (fault := self._step_fault()).swallower != NO_STEP:
            name, details = fault.described(self._graph.steps)
            by = step_label(self._graph.steps[int(fault.swallower)])
            details |= {"effect": "swallowed", "swallowed_by": by}
            details["repair"] += _MEANT_GAP
            return Cause(f"{name}, swallowed by {by}", details)
        if not self._risks.hiding_places:
            return None
        floats = filter(self._risks.is_float, self._values)
        with_nan = {name for name in floats if np.isnan(self._values[name]).any()}
        for op in self._graph.active_ops:
            operands = with_nan.intersection(op.inputs)
            passes = not once_fused and with_nan.intersection(op.outputs)
            if not operands or passes or not self._risks.may_hide_nan(op):
                continue
            guards = self._risks.guards[op]
            bad = {
                t: np.isnan(kept_elements(self._values[t], guards, self._values, 0.0, surely=True))
                for t in operands
            }
            if origin := self._origin(bad):
                by = self._graph.labels[op]
                return self._cause(
                    origin, f", swallowed by {by}", effect="swallowed", swallowed_by=by
                )
        return None

    def _step_fault(self) -> StepFault:
        return StepFault(*self._values[STEP_FAULT][0]) if self._graph.steps else StepFault()

    def _wrapped_cause(self) -> Cause | None:
        for op, elements in self._silent.wrapped():
            details = self._details(op) | self._sample(_Origin(op, elements, op.outputs[0]))
            details |= {"effect": "wrapped", "repair": _WRAPPED_REPAIR}
            return Cause(f"{self._graph.labels[op]}, out of range", details, self._goals(op))
        return None

    def _overflow_cause(self) -> Cause | None:
        """Find an overflow that leaves the outputs finite, and far from those of float32."""
        if not (self._exact and (overflows := self._silent.overflows())):
            return None
        if not (errors := harm(self._model, self._exact, self._row)):
            return None
        host, (step, elements) = next(iter(overflows.items()))
        op = self._as_written(host)
        details = self._details(op) | self._sample(_Origin(step, elements, step.outputs[0]))
        details |= {"inner": step.title} if step is not host else {}
        details |= self._all_overflows() | {"repair": _SILENT_REPAIR, "effect": "overflow"}
        details |= {"outputs": list(errors), "error": max(errors.values())}
        return Cause(f"{self._graph.labels[op]}, silent overflow", details, self._goals(op))

    def _all_overflows(self) -> dict[str, Any]:
        labels = list(
            dict.fromkeys(
                self._graph.labels[self._as_written(op)] for op in self._silent.overflows()
            )
        )
        return {"overflows": labels} if len(labels) > 1 else {}

    def _gradient_cause(self) -> Cause | None:
        if not self._objective.entrances:
            return None
        written = (*self._graph.inputs.values(), *self._graph.producers)
        floats = [t for t in written if self._risks.is_float(t) and t in self._graph.varying]
        found = self._read([gradient_name(tensor) for tensor in floats])
        bad = {tensor: ~np.isfinite(found[gradient_name(tensor)]) for tensor in floats}
        broken = {tensor for tensor, elements in bad.items() if elements.any()}
        entered = broken.intersection(self._objective.entrances)
        reached = self._graph.downstream(entered, lambda op: not broken.isdisjoint(op.outputs))
        suspects = [
            op
            for op in self._graph.active_ops
            if not reached.isdisjoint(op.inputs)
            and broken.isdisjoint(op.outputs)
            and op.kind != "shape"
        ]
        if not suspects:
            return None
        # An operand that several operations share got its gradient from the one that is singular.
        op = max(reversed(suspects), key=lambda op: bool(self._diagnosis.reached(op)))
        operand = self._operand(op)
        operand = operand if operand in broken else next(t for t in op.inputs if t in broken)
        details = self._details(op) | {
            "effect": "gradient",
            "operand": json_number(self._values[operand][bad[operand]][0]),
            "result": json_number(found[gradient_name(operand)][bad[operand]][0]),
        }
        details = _without_blanks(details | self._diagnosis.of_gradient(op))
        if self._risks.guards[op]:
            details["repair"] = f"{_GRADIENT_REPAIR} {details['repair']}"
        return Cause(f"gradient of {self._graph.labels[op]}", details, self._goals(op))

    def _origin(self, bad: dict[str, np.ndarray]) -> _Origin | None:
        """Give the first operation that made a `bad` element non-finite; None if all come from
        masks."""
        bad, first = dict(bad), None
        for op in reversed(self._graph.active_ops):
            for tensor in op.outputs:
                if tensor not in bad or not bad[tensor].any():
                    continue
                elements = bad[tensor]
                sources = self._bad_operands(op, elements)
                for source, source_elements in sources.items():
                    bad[source] = bad.get(source, False) | source_elements
                # An earlier operation that made its own infinity replaces this one later on.
                if self._is_at_fault(op, tensor, elements, sources):
                    first = _Origin(op, elements, tensor)
        return first

    def _is_at_fault(
        self, op: Op, tensor: str, elements: np.ndarray, sources: dict[str, np.ndarray]
    ) -> bool:
        """Passing on a NaN or a mask is no fault. Turning a mask into NaN, or into a result, is."""
        results = self._values[tensor][elements]
        computed = (t for t in sources if t in self._graph.varying and t in self._graph.producers)
        inherits_nan = any(np.isnan(self._values[name][sources[name]]).any() for name in computed)
        if np.isnan(results).any() and not inherits_nan:
            return True
        are_masks = np.isin(results[np.isinf(results)], list(self._risks.masks[tensor])).all()
        return not (are_masks and (sources or self._risks.makes_mask(op)))

    def _bad_operands(self, op: Op, elements: np.ndarray) -> dict[str, np.ndarray]:
        """Mark the non-finite elements of `op`'s operands that lead to these `elements`."""
        sources: dict[str, np.ndarray] = {}
        for slot, tensor in enumerate(map(self._readable, op.inputs)):
            if not self._risks.is_float(tensor) or skips_nan(op):
                continue
            bad = ~np.isfinite(self._values[tensor])
            if kind_of(op).elementwise and bad.any():
                used = elements
                if op.kind == "where" and slot:
                    used = elements & (_spread(self._values[op.inputs[0]], elements) == (slot == 1))
                bad &= _gathered(used, bad)
            if bad.any():
                sources[tensor] = sources.get(tensor, False) | bad
        return sources

    def _readable(self, tensor: str) -> str:
        """Look behind a cast to a type that the runtime cannot hand over, such as bfloat16."""
        cast = None if tensor in self._values else self._graph.producers.get(tensor)
        return cast.inputs[0] if cast and cast.kind == "cast" else tensor

    def _cause(self, origin: _Origin, suffix: str, **effect: Any) -> Cause:
        op, sample = self._as_written(origin.op), self._sample(origin)
        if op is not origin.op or op.kind == "linear":  # No one term of a sum is to blame.
            sample.pop("operand", None)
        found = self._diagnosis.of_value(
            op, float(sample["result"]), float(sample.get("operand", 0))
        )
        details = self._details(op) | effect | sample | found | self._all_overflows()
        return Cause(self._graph.labels[op] + suffix, _without_blanks(details), self._goals(op))

    def _as_written(self, op: Op) -> Op:
        """Look behind a cast that emulates rounding, and behind the reading of a loop's list."""
        for before in filter(None, map(self._graph.producers.get, op.inputs)):
            is_listed = any(t in before.outputs and t not in self._values for t in op.inputs)
            if _rounds(op, before) or (is_listed and self._diagnosis.reached(before)):
                return before
        return op

    def _sample(self, origin: _Origin) -> dict[str, Any]:
        """Give one element that fails, and its operand."""
        op, elements = origin.op, origin.elements
        sample = {"result": json_number(self._values[origin.tensor][elements][0])}
        if (operand := self._values.get(self._operand(op))) is not None and operand.size:
            if kind_of(op).elementwise:
                value = _spread(operand, elements)[elements][0]
            else:
                value = operand.flat[np.abs(operand * 1.0).argmax()]
            sample["operand"] = json_number(value)
        return sample

    def _details(self, op: Op) -> dict[str, Any]:
        details = {"operation": op.title, "layer": op.layer, "repair": kind_of(op).repair}
        return details | source_details(op.source)

    def _operand(self, op: Op) -> str:
        at_risk = (risk.operand for risk in self._risks.risky if risk.step is op)
        at_risk = (tensor for tensor in at_risk if tensor in op.inputs)
        return next(at_risk, None) or max(
            op.inputs, key=lambda t: (self._risks.is_float(t), t in self._graph.varying)
        )

    def _goals(self, op: Op) -> tuple[int, ...]:
        names = self._objective.goal_names
        readers = self._graph.consumers[op.outputs[0]]
        labels = [self._graph.labels[e] for e in (op, *readers) if e is op or _rounds(e, op)]
        own = {f"{way}{label}" for label in labels for way in _WAYS}
        return tuple(goal for goal, name in enumerate(names) if name in own)


def served_cause(model: Model, row: Batch, cause: Cause) -> Cause:
    """Explain an output that is finite as the model is written, and not as it is served."""
    details, name = cause.details | {"repair": _SERVED_REPAIR}, cause.name
    target = model.target
    with suppress(ModelError), as_model_error():
        if isinstance(target, TracesServedCall) and (found := target.first_non_finite_layer(row)):
            layer, kind = found
            details, name = details | {"layer": layer}, f"{kind} in {layer or 'the model'}"
            if re.search("Attention|Transformer", kind):
                details["repair"] = _FAST_PATH_REPAIR
    return Cause(f"{name}, only as served", details | {"served": True})


def _rounds(cast: Op, op: Op) -> bool:
    return cast.kind == "to_float16" and cast.layer == f"{op.layer}/float16"


def _without_blanks(details: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in details.items() if value is not None}


def _spread(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Give an operand, broadcast to the shape of the result."""
    return np.broadcast_to(values[0], like.shape[1:])[None]


def _gathered(elements: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Give the elements of an operand that are broadcast to `elements` of the result."""
    hit = np.zeros(like.size, bool)
    hit[_spread(np.arange(like.size).reshape(like.shape), elements)[elements]] = True
    return hit.reshape(like.shape)
