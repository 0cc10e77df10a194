"""The NaN objective: drive each risky operation's operand toward its invalid region."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import gradient_name
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.records import STEP_FAULT
from fuzzer.graph.risks import Risks
from fuzzer.graph.softmax import logits
from fuzzer.graph.steps import NO_STEP, StepFault
from fuzzer.graph.summaries import EXTREMES, Summary
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.goals import Goal, InvalidOperand, Overflow, unmasked
from fuzzer.objectives.overflow import Overflows
from fuzzer.objectives.summarising import Need, names_for, whole_or_summary
from fuzzer.objectives.traits import Traits
from fuzzer.targets import as_given
from mutators.device import Array, Batch, flat, row_count

_RISKS_SHOWN = 4


@cache
def _sign_weights(count: int) -> np.ndarray:
    """Summed over the signs that a row shows, they give each combination its own number."""
    return np.random.default_rng(0).integers(1 << 20, size=(count, 1), dtype=np.int32)


class NonFinite:
    """One goal per risky operation, and then some for overflow in plain arithmetic.

    A row that fails here is a suspect; triage follows it through the whole graph.
    """

    traits = Traits(
        spans_magnitudes=True, judges_finiteness=True, checks_gradients=True, varies_sizes=True
    )
    is_pure = True

    def __init__(self, context: ObjectiveContext) -> None:
        model, gradients = context.model, context.gradients
        if gradients and not model.has_gradients:
            raise InputError(
                f"--gradients: {model.name} has none in its runtime. Use Keras or PyTorch."
            )
        graph, self._device = model.graph, model.device
        spans = {space.name: space.span for space in context.domain.inputs}
        self.risks = risks = Risks(graph, model.info, gradients, model.target, spans)
        self.outputs = [t for t in dict.fromkeys(graph.outputs.values()) if risks.is_float(t)]
        self.entrances = self._entrances() if gradients else []
        """Where gradients are watched: the float inputs, and the first floats from integers."""
        self._operands = [InvalidOperand(turns, risks, model.device) for turns in risks.pursued]
        self._goals: list[Goal] = [*self._operands]
        if scores := [t for t in logits(graph) if risks.is_float(t) and t in graph.varying]:
            self._goals.append(Overflow("overflow", scores, risks, model.device))
        overflows = Overflows(context, risks)
        self._goals += overflows.goals()
        self._silent = overflows.silent
        self.goal_names = [goal.name for goal in self._goals]
        self.has_gradients = bool(self._goals) and model.has_gradients  # Asking costs a pass.

        risky = list(dict.fromkeys(graph.labels[risk.op] for risk in risks.risky))
        none = "no operation" if graph.ops else "operations cannot be seen"
        more = f" and {len(risky) - _RISKS_SHOWN} more" if len(risky) > _RISKS_SHOWN else ""
        shown = ", ".join(risky[:_RISKS_SHOWN]) or f"{none}; watching the outputs"
        shown = f"the {len(graph.steps)} steps of the pipeline" if graph.steps else shown
        self.notes = [("Risky", shown + more)]

        hiding = [op for op, _ in risks.hiding_places]
        needs: list[Need] = [
            *((tensor, None) for tensor in self.outputs),
            *(need for goal in self._goals for need in goal.needs),
            *((tensor, EXTREMES) for tensor in self._silent),
            *((t, None if risks.guards[op] else EXTREMES) for op, t in risks.hiding_places),
            *((guard.condition, None) for op in hiding for guard in sorted(risks.guards[op])),
        ]
        names = [*names_for(model, needs), *map(gradient_name, self.entrances)]
        names += [STEP_FAULT] if graph.steps else []
        if not names and graph.ops:
            raise InputError(
                f"{model.name} has no float result that could be NaN. Export its scores too."
            )
        self._model, self._is_summarised = model, any(map(Summary.named, names))
        if self._is_summarised or not names:
            names += map(as_given, model.row)
        as_written = bool(risks.risky or hiding or self._silent or gradients)
        self.runs = [Run(tuple(dict.fromkeys(names)), as_written=as_written)]

    def judge(self, *results: Batch) -> Verdict:
        return Verdict(*self._device.compiled(self._judge)(*results))

    def cotangents(self, results: Results, goals: Array) -> list[Batch]:
        if not self._is_summarised:
            return [self._device.compiled(self._cotangents)(*results, goals)]
        # A slope needs the tensors whole, so those of the goals in hand are read in another run.
        tensors, numbers = results[0], np.unique(goals).tolist()
        needed = (tensor for number in numbers for tensor, _ in self._goals[number].needs)
        if missing := sorted(set(needed) - tensors.keys()):
            batch = {name: tensors[as_given(name)] for name in self._model.row}
            tensors = tensors | self._model.attempt(batch, missing, self.runs[0].as_written)
        return [self._cotangents(tensors, goals, numbers)]

    def _judge(self, tensors: Batch) -> tuple[Array, Array, Array]:
        xp = self._device.xp
        distances = [goal.distance(tensors) for goal in self._goals]
        invalid = [
            g.is_reached(tensors, d) for g, d in zip(self._operands, distances, strict=False)
        ]

        symptoms = [self._bad_output(name, tensors, invalid) for name in self.outputs]
        symptoms += [
            self._any(~xp.isfinite(tensors[gradient_name(name)])) for name in self.entrances
        ]
        for op, operand in self.risks.hiding_places:
            values = kept_elements(
                whole_or_summary(tensors, operand, EXTREMES),
                self.risks.guards[op],
                tensors,
                0.0,
                surely=True,
            )
            symptoms.append(self._any(xp.isnan(values)))
        pairs = zip(self._operands, invalid, strict=True)
        symptoms += [is_reached for goal, is_reached in pairs if goal.turns[0].wraps]
        if self._silent:
            silent = (whole_or_summary(tensors, name, EXTREMES) for name in self._silent)
            overflows = [self._any(xp.isinf(values)) for values in silent]
            symptoms.append(xp.any(xp.stack(overflows), axis=0))
        if self.risks.graph.steps:
            fault = StepFault(*tensors[STEP_FAULT].T)
            symptoms.append(fault.swallower != NO_STEP)
            invalid = [fault.maker == n for n in range(len(self.risks.graph.steps))]
        symptoms = symptoms or [np.zeros(row_count(tensors), bool)]
        signs = xp.stack([*symptoms, *invalid])
        failed = xp.any(signs[: len(symptoms)], axis=0)
        signatures = xp.sum(signs * self._device.put(_sign_weights(len(signs))), axis=0)
        table = (
            xp.stack(distances, axis=1)
            if distances
            else xp.zeros_like(signs.T[:, :0], dtype=xp.float32)
        )
        return failed, table, signatures

    def _cotangents(self, tensors: Batch, goals: Array, only: Sequence[int] = ()) -> Batch:
        cotangents: Batch = {}
        for number in only or range(len(self._goals)):
            for tensor, slope in self._goals[number].slopes(tensors):
                own = self._device.xp.where((goals == number)[:, None], flat(slope), 0.0)
                cotangents[tensor] = cotangents.get(tensor, 0.0) + own.reshape(
                    tensors[tensor].shape
                )
        return cotangents

    def _bad_output(self, name: str, tensors: Batch, invalid: list[Array]) -> Array:
        xp = self._device.xp
        bad = self._any(~xp.isfinite(unmasked(self.risks, name, tensors, self._device)))
        if self.risks.masks[name] and invalid:  # A real infinity can look like a mask.
            bad |= self._any(xp.isinf(tensors[name])) & xp.any(xp.stack(invalid), axis=0)
        return bad

    def _any(self, elements: Array) -> Array:
        return self._device.row_any(flat(elements))

    def _entrances(self) -> list[str]:
        risks, graph = self.risks, self.risks.graph
        floats = [tensor for tensor in graph.inputs.values() if risks.is_float(tensor)]
        converted = [
            op.outputs[0]
            for op in graph.active_ops
            if risks.is_float(op.outputs[0])
            and {
                risks.info[t].dtype.kind
                for t in op.inputs
                if t in graph.varying and t in risks.info
            }
            in ({"i"}, {"u"})
        ]
        if not floats + converted:
            raise InputError(
                "--gradients: the model computes nothing that has one. Remove the option."
            )
        return floats + converted
