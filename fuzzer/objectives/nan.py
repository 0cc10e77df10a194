"""The NaN objective: drive each risky operation's operand toward its invalid region."""

from functools import cache

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import gradient_name
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.risks import Risks
from fuzzer.graph.softmax import logits
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.goals import Goal, InvalidOperand, Overflow, unmasked
from fuzzer.objectives.overflow import Overflows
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

    traits = Traits(spans_magnitudes=True, judges_finiteness=True, checks_gradients=True)
    is_pure = True

    def __init__(self, context: ObjectiveContext) -> None:
        model, gradients = context.model, context.gradients
        if gradients and not model.has_gradients:
            raise InputError(
                f"--gradients: {model.name} has none in its runtime. Use Keras or PyTorch."
            )
        graph, self._device = model.graph, model.device
        self.has_gradients = model.has_gradients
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

        risky = list(dict.fromkeys(graph.labels[risk.op] for risk in risks.risky))
        none = "no operation" if graph.ops else "operations cannot be seen"
        more = f" and {len(risky) - _RISKS_SHOWN} more" if len(risky) > _RISKS_SHOWN else ""
        shown = ", ".join(risky[:_RISKS_SHOWN]) or f"{none}; watching the outputs"
        self.notes = [("Risky", shown + more)]

        hiding = [op for op, _ in risks.hiding_places]
        names = [
            *self.outputs,
            *(tensor for goal in self._goals for tensor in goal.tensors),
            *self._silent,
            *(operand for _, operand in risks.hiding_places),
            *(guard.condition for op in hiding for guard in sorted(risks.guards[op])),
            *map(gradient_name, self.entrances),
        ]
        if not names and graph.ops:
            raise InputError(
                f"{model.name} has no float result that could be NaN. Export its scores too."
            )
        names = names or list(map(as_given, model.row))
        as_written = bool(risks.risky or hiding or self._silent or gradients)
        self.runs = [Run(tuple(dict.fromkeys(names)), as_written=as_written)]

    def judge(self, *results: Batch) -> Verdict:
        return Verdict(*self._device.compiled(self._judge)(*results))

    def cotangents(self, results: Results, goals: Array) -> list[Batch]:
        return [self._device.compiled(self._cotangents)(*results, goals)]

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
                tensors[operand], self.risks.guards[op], tensors, 0.0, surely=True
            )
            symptoms.append(self._any(xp.isnan(values)))
        pairs = zip(self._operands, invalid, strict=True)
        symptoms += [is_reached for goal, is_reached in pairs if goal.turns[0].wraps]
        if self._silent:
            overflows = [self._any(xp.isinf(tensors[name])) for name in self._silent]
            symptoms.append(xp.any(xp.stack(overflows), axis=0))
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

    def _cotangents(self, tensors: Batch, goals: Array) -> Batch:
        cotangents: Batch = {}
        for number, goal in enumerate(self._goals):
            for tensor, slope in goal.slopes(tensors):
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
