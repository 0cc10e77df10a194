"""Say what went wrong inside the operation at fault, and choose the repair that fits it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.graph import Graph, Op
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.kinds import HIDDEN_REPAIR, KINDS, MASK_REPAIR, kind_of
from fuzzer.graph.matrices import Spectral
from fuzzer.graph.narrow import Narrow
from fuzzer.graph.regions import Tails, Zero
from fuzzer.graph.risks import Risk, Risks
from fuzzer.graph.source_lines import source_details
from fuzzer.strict import json_number
from fuzzer.targets.model import Model

_LARGE = 1e4
_ROUNDING = 1e-6  # A kernel and its decomposition may differ by this much.
_GUARDING = ("add", "sub", "max", "min", "clip")
_WEIGHTED = ("gather", "linear", "norm")
_PASSING = ("identity", "reshape", "cast", "to_float16", "sqrt", "neg", *_GUARDING)

_WEIGHTS = "The model holds a NaN weight or constant: retrain it, or restore a checkpoint."
_LARGE_WEIGHT = "A weight is too large for {}: keep this layer in float32, or rescale it."
_NO_ELEMENTS = "It averages over nothing: handle an empty selection, or divide a sum by at least 1."
_ONE_ELEMENT = "The unbiased spread of one element is 0 / 0: pass correction=0, or require two."
_NORM_AT_ZERO = "A norm has no gradient at zero: write it as sqrt(sum(x * x) + epsilon)."
_SMALLER_MASK = (
    "The mask value is so near the limit of float16 that its sum with a score is -inf, and a row "
    "of those gives NaN. Use a smaller mask value, such as -1e4, or half of the type's minimum."
)
# By the name of the operation, without underscores, and the step of its body that fails.
_LIBRARY = {
    "(crossentropy|nllloss|negativeloglikelihood).* div": (
        "It takes a mean over no label, as every target is ignored or has no weight. Sum the "
        "losses, and divide by a count that is at least 1."
    ),
    "attention.* softmax": (
        "A query is masked from every key. Keep one position of each row open, or mask with a "
        "large finite number."
    ),
    "(normalize|lpnorm|cosine|weightnorm).* (div|reciprocal)": (
        "It divides by a norm that is zero: pass a larger eps, or divide by maximum(norm, epsilon)."
    ),
    "(norm|corrcoef).* (div|rsqrt|sqrt|reciprocal)": (
        "It divides by a spread that is zero for a constant input: pass a positive epsilon."
    ),
    "kldiv.* xlogy": "The target must hold probabilities. For their logarithms, pass log_target.",
    "poissonnll.* exp": "It takes the exponential of a log-rate: clip that first.",
    "nanmean": _NO_ELEMENTS,
    "ctcloss ": "A target is too long for its input: pass zero_infinity, or leave such pairs out.",
}


@dataclass(frozen=True)
class Diagnosis:
    """`values` holds the tensors of one failing run, and `exact` is the model in float32."""

    model: Model
    risks: Risks
    values: Mapping[str, np.ndarray]
    exact: Model | None

    def of_value(self, op: Op, result: float, operand: float) -> dict[str, Any]:
        """Give the details that explain a non-finite result."""
        risk = self.reached(op)
        step = risk.step if risk else op
        repair = (
            (self._holds_nan(op) and _WEIGHTS)
            or self._mask_repair(op)
            or (risk and self._epsilon_repair(risk))
            or _library_repair(op, step)
            or self._plain_repair(op, step, result, operand)
        )
        return self._inside(risk) | {"repair": repair}

    def of_gradient(self, op: Op) -> dict[str, Any]:
        risk = self.reached(op)
        step = risk.step if risk else op
        repair = (
            (risk and self._epsilon_repair(risk))
            or (step.kind in ("norm", "abs") and _NORM_AT_ZERO)
            or _library_repair(op, step)
            or kind_of(step).repair
        )
        return self._inside(risk) | {"repair": repair}

    def reached(self, op: Op) -> Risk | None:
        """Give the first of an operation's risks whose operand is invalid, or else all but."""
        least = {
            risk: np.fmin.reduce(self._margins(risk), axis=None, initial=np.inf)
            for risk in self.risks.risky
            if risk.op is op
        }
        found = (risk for limit in (0, _ROUNDING) for risk in least if least[risk] <= limit)
        return next(found, None)

    def _margins(self, risk: Risk) -> np.ndarray:
        values = self.values[risk.operand]
        margins = risk.region.margins(values if self.risks.is_float(risk.operand) else values * 1.0)
        if margins.shape != values.shape:
            return margins
        return kept_elements(margins, self.risks.guards_of(risk), self.values, np.inf, surely=False)

    def _inside(self, risk: Risk | None) -> dict[str, Any]:
        if risk is None:
            return {}
        details: dict[str, Any] = {}
        if risk.step is not risk.op:
            details = {"inner": risk.step.title, **source_details(risk.step.source)}
        if isinstance(risk.region, Spectral) or (details and risk.step.kind.endswith("softmax")):
            return details | {"operand": None}  # No one element is to blame.
        if details and isinstance(risk.region, Tails | Zero):
            value = self.values[risk.operand].flat[np.nanargmin(self._margins(risk))]
            details["operand"] = json_number(value)
        return details

    def _plain_repair(self, op: Op, step: Op, result: float, operand: float) -> str:
        is_masked = any(map(self.risks.is_masked, op.inputs))
        if is_masked and step is op and not any(risk.op is op for risk in self.risks.risky):
            return MASK_REPAIR
        if np.isnan(result) and op.kind in ("mean", "norm") and not abs(operand) > _LARGE:
            return _ONE_ELEMENT if op.kind == "norm" else _NO_ELEMENTS
        is_hidden = step.kind not in KINDS and not abs(operand) > _LARGE
        return HIDDEN_REPAIR if is_hidden else kind_of(step).repair

    def _holds_nan(self, op: Op) -> bool:
        spans = (info.span for t in op.inputs if (info := self.model.info.get(t)))
        return any(span and np.isnan(span[0]) for span in spans)

    def _mask_repair(self, op: Op) -> str | None:
        if op.outputs[0] in Narrow(self.risks).finite_masks and op.kind in ("add", "to_float16"):
            return _SMALLER_MASK
        if not (self.exact and any(map(self.risks.is_masked, op.inputs))):
            return None
        written = _counterpart(op, self.model.graph, self.exact.graph)
        risks = Risks(self.exact.graph, self.exact.info, gradients=False)
        if written is None or any(map(risks.is_masked, written.inputs)):
            return None
        fixed = (tensor for tensor in op.inputs if tensor not in self.model.graph.varying)
        if op.kind in _WEIGHTED and any(map(self.risks.is_masked, fixed)):
            return _LARGE_WEIGHT.format(self._precision(op))
        return (
            f"The mask value is finite as written, but -inf in {self._precision(op)}. Use one "
            "that fits, such as -1e4, or half of the type's minimum."
        )

    def _epsilon_repair(self, risk: Risk) -> str | None:
        for guard, slot in self._constants_before(risk.operand):
            held, precision = self._held(guard, slot), self._precision(guard)
            if held is None or held not in (0, 1, -1) or not precision:
                continue
            written = self._written(guard, slot)
            if written is None and held == 0 and (guard.kind == "add" or risk.step is not risk.op):
                lost = "Its epsilon is lost in {}, which rounds it to 0."
            elif written is not None and 0 < abs(written - held) < 0.01:
                lost = f"The epsilon {abs(written - held):.1g} is lost in {{}}, "
                lost += (
                    f"which rounds {written:.7g} to {held:g}." if held else "which rounds it to 0."
                )
            else:
                continue
            least = "1e-2" if held else "1e-4"
            return f"{lost.format(precision)} Use {least} or more, or compute this in float32."
        return None

    def _constants_before(self, tensor: str) -> Iterator[tuple[Op, int]]:
        """Give the sums and limits with a constant that lead to a tensor, with its place."""
        graph = self.model.graph.opened
        while (op := graph.producers.get(tensor)) and op.kind in _PASSING:
            fixed = [n for n, name in enumerate(op.inputs) if name not in graph.varying]
            yield from ((op, slot) for slot in fixed if op.kind in _GUARDING)
            tensor = next((name for name in op.inputs if name in graph.varying), "")

    def _held(self, op: Op, slot: int) -> float | None:
        """Give a constant operand as the operation's result would hold it."""
        scalar, result = self.model.info[op.inputs[slot]].scalar, self.model.info[op.outputs[0]]
        return None if scalar is None else float(np.array(scalar).astype(result.dtype))

    def _written(self, op: Op, slot: int) -> float | None:
        if self.exact is None:
            return None
        written = _counterpart(op, self.model.graph, self.exact.graph)
        is_alike = written and len(written.inputs) == len(op.inputs)
        info = self.exact.info.get(written.inputs[slot]) if written and is_alike else None
        return info.scalar if info else None

    def _precision(self, op: Op) -> str | None:
        """Name the narrow type that an operation works in, or that its runtime emulates."""
        dtype = self.model.info[op.outputs[0]].dtype.name
        asked = self.model.target.environment.get("precision", "").partition(",")[0]
        return dtype if dtype.endswith("float16") else asked or None


def _library_repair(op: Op, step: Op) -> str | None:
    name = f"{op.title.lower()} {'' if step is op else step.kind}"
    return next((text for pattern, text in _LIBRARY.items() if re.search(pattern, name)), None)


def _counterpart(op: Op, graph: Graph, other: Graph) -> Op | None:
    """Find the same operation in the model at another precision, which has other casts."""

    def places(graph: Graph) -> Iterator[tuple[Op, tuple[str, str, int]]]:
        seen: Counter[tuple[str, str]] = Counter()
        for each in graph.opened.active_ops:
            seen[each.kind, each.layer] += 1
            yield each, (each.kind, each.layer, seen[each.kind, each.layer])

    place = dict(places(graph)).get(op)
    return next((each for each, found in places(other) if found == place), None)
