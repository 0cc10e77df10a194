"""The NaN objective: drive each risky operation's operand toward its invalid region."""

from collections.abc import Iterable
from functools import cache
from math import inf

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Op, gradient_name
from fuzzer.graph.guards import Guard, kept_elements
from fuzzer.graph.regions import Region
from fuzzer.graph.risks import Risk, Risks
from fuzzer.graph.softmax import logits
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.traits import Traits
from fuzzer.targets import as_given
from fuzzer.targets.model import Model
from mutators.device import Array, Batch, flat, row_count

_RISKS_SHOWN = 4
_ARITHMETIC = ("linear", "add", "sub", "mul", "square", "squared_difference", "pow", "sum")
_MOST_CROWDED = 4
_ORDINARY = 1 / 4  # Of the exponent's range: up to 4e9 in float32.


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
        self.risks = risks = Risks(graph, model.info, gradients, model.target)
        self.outputs = [t for t in dict.fromkeys(graph.outputs.values()) if risks.is_float(t)]
        self.entrances = self._entrances() if gradients else []
        """Where gradients are watched: the float inputs, and the first floats from integers."""
        scores = [t for t in logits(graph) if risks.is_float(t) and t in graph.varying]
        crowded = [t for t in self._nearest_overflow(model) if t not in scores]
        self._growing = ([scores] if scores else []) + [[tensor] for tensor in crowded]
        """For each goal of overflow, the tensors that it watches."""
        self.goal_names = [graph.labels[risk.op] for risk in risks.risky]
        self.goal_names += ["overflow"] if scores else []
        self.goal_names += [f"overflow of {graph.labels[graph.producers[t]]}" for t in crowded]

        risky = list(dict.fromkeys(self.goal_names[: len(risks.risky)]))
        none = "no operation" if graph.ops else "operations cannot be seen"
        more = f" and {len(risky) - _RISKS_SHOWN} more" if len(risky) > _RISKS_SHOWN else ""
        shown = ", ".join(risky[:_RISKS_SHOWN]) or f"{none}; watching the outputs"
        self.notes = [("Risky", shown + more)]

        watched = [*(risk.op for risk in risks.risky), *(op for op, _ in risks.hiding_places)]
        names = [
            *self.outputs,
            *scores,
            *crowded,
            *(tensor for risk in risks.risky for tensor in (risk.operand, risk.pre_activation)),
            *(operand for _, operand in risks.hiding_places),
            *(guard.condition for op in watched for guard in self._guards(op)),
            *map(gradient_name, self.entrances),
        ]
        if not names and graph.ops:
            raise InputError(
                f"{model.name} has no float result that could be NaN. Export its scores too."
            )
        names = names or list(map(as_given, model.row))
        self.runs = [Run(tuple(dict.fromkeys(names)), as_written=bool(watched or gradients))]

    def judge(self, *results: Batch) -> Verdict:
        return Verdict(*self._device.compiled(self._judge)(*results))

    def cotangents(self, results: Results, goals: Array) -> list[Batch]:
        return [self._device.compiled(self._cotangents)(*results, goals)]

    def _judge(self, tensors: Batch) -> tuple[Array, Array, Array]:
        xp = self._device.xp
        distances, invalid = [], []
        for risk in self.risks.risky:
            distance = self._distance(
                risk.op, risk.pre_activation, risk.pre_activation_region, tensors
            )
            distances.append(distance)
            if risk.pre_activation != risk.operand:
                distance = self._distance(risk.op, risk.operand, risk.region, tensors)
            invalid.append(distance <= 0)
        distances += [self._headroom(group, tensors) for group in self._growing]

        symptoms = [self._bad_output(name, tensors, invalid) for name in self.outputs]
        symptoms += [
            self._any(~xp.isfinite(tensors[gradient_name(name)])) for name in self.entrances
        ]
        for op, operand in self.risks.hiding_places:
            values = kept_elements(
                tensors[operand], self.risks.guards[op], tensors, 0.0, surely=True
            )
            symptoms.append(self._any(xp.isnan(values)))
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
        xp = self._device.xp
        cotangents: Batch = {}

        def add(tensor: str, slope: Array, goal: int) -> None:
            slope = xp.where((goals == goal)[:, None], slope, 0.0).reshape(tensors[tensor].shape)
            cotangents[tensor] = cotangents.get(tensor, 0.0) + slope

        for goal, risk in enumerate(self.risks.risky):
            if self.risks.is_float(risk.pre_activation):
                add(risk.pre_activation, self._risk_slope(risk, tensors), goal)
        for goal, group in enumerate(self._growing, len(self.risks.risky)):
            for tensor in group:
                values = self._unmasked(tensor, tensors)
                largest = xp.abs(values) == xp.max(xp.abs(values), axis=1, keepdims=True)
                add(tensor, -xp.sign(values) * largest, goal)
        return cotangents

    def _guards(self, op: Op) -> Iterable[Guard]:
        return sorted(self.risks.guards[op])

    def _floats(self, name: str, tensors: Batch) -> Array:
        """PyTorch takes the log of an integer, and divides by one."""
        values = tensors[name]
        return values if self.risks.is_float(name) else self._device.cast(values, "float32")

    def _margins(self, op: Op, tensor: str, region: Region, tensors: Batch) -> Array:
        values = self._floats(tensor, tensors)
        margins = region.margins(flat(values))
        # A `where` discards a value but not its gradient.
        if self.risks.guards[op] and not self.entrances and margins.shape == flat(values).shape:
            margins = flat(
                kept_elements(
                    margins.reshape(values.shape), self._guards(op), tensors, inf, surely=False
                )
            )
        return margins

    def _distance(self, op: Op, tensor: str, region: Region, tensors: Batch) -> Array:
        return self._device.row_min(self._margins(op, tensor, region, tensors))

    def _risk_slope(self, risk: Risk, tensors: Batch) -> Array:
        xp = self._device.xp
        margins = self._margins(risk.op, risk.pre_activation, risk.pre_activation_region, tensors)
        least = xp.min(margins, axis=1, keepdims=True)
        # Near a margin of 1e-30, a slope of 1 underflows on the way back, and 1e30 overflows.
        size = xp.clip(least, 1e-36, 1.0) ** -0.5
        return (
            risk.pre_activation_region.slopes(flat(tensors[risk.pre_activation]))
            * (margins == least)
            * size
        )

    def _nearest_overflow(self, model: Model) -> list[str]:
        """Give the float16 results that are largest on a seed.

        A normalisation after one of them would keep its growth from showing in the scores.
        """
        risks = self.risks
        results = [op.outputs[0] for op in risks.graph.active_ops if op.kind in _ARITHMETIC]
        narrow = [t for t in results if risks.is_float(t) and risks.info[t].dtype == np.float16]
        found = model.run(model.row, narrow) if narrow else {}
        sizes = {abs(model.device.fetch(values)).max(initial=0): t for t, values in found.items()}
        # What is nearer than this on a seed is a mask, or has been clipped.
        least, most = (
            2 ** (np.finfo(np.float16).maxexp * _ORDINARY),
            np.finfo(np.float16).max * 0.95,
        )
        return [
            sizes[size]
            for size in sorted(s for s in sizes if least < s < most)[::-1][:_MOST_CROWDED]
        ]

    def _headroom(self, group: list[str], tensors: Batch) -> Array:
        """Give how often these can double before they overflow; infinite if they are ordinary."""
        xp = self._device.xp
        rooms = []
        for tensor in group:
            largest = -self._device.row_min(-xp.abs(self._unmasked(tensor, tensors)))
            doublings, most = xp.log2(largest + 1), self.risks.info[tensor].limits.maxexp
            rooms.append(xp.where(doublings > most * _ORDINARY, most - doublings, inf))
        return xp.min(xp.stack(rooms), axis=0)

    def _unmasked(self, name: str, tensors: Batch) -> Array:
        values = flat(tensors[name])
        for mask in sorted(self.risks.masks[name]):
            values = self._device.xp.where(values == mask, 0.0, values)
        return values

    def _bad_output(self, name: str, tensors: Batch, invalid: list[Array]) -> Array:
        xp = self._device.xp
        bad = self._any(~xp.isfinite(self._unmasked(name, tensors)))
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
