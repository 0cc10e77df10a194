"""Formulas of the condition language as checks, for any model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.objectives import Results, Run
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.protocols import Obligation
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.rules import Rulebook
from fuzzer.objectives.traits import Traits
from fuzzer.outputs.heads import Values
from fuzzer.outputs.measures import ROUNDING, TINY, Gap
from fuzzer.properties.evaluation import evaluate, evaluate_claim
from fuzzer.properties.formula import Claim, Output, all_of, variables
from fuzzer.properties.language import parse_claims
from fuzzer.properties.names import Names
from fuzzer.properties.region import Region
from fuzzer.properties.syntax import Text
from fuzzer.strict import json_number
from fuzzer.targets import as_given
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.verification.running import names_of
from mutators.device import Array, Batch, flat
from mutators.domain import Domain, TokenDomain

_STEPS = (0.02, 0.2, 1.0)  # Shares of a feature's span.
_MOST_SHIFTS = 7
_MOST_SHOWN = 10
_LONGEST_CAUSE = 60


@dataclass(frozen=True)
class Claimed:
    claim: Claim
    runs: tuple[int, ...]
    """One for each copy of the row."""
    model: Model
    domain: Domain
    names: Names
    tolerance: float | None
    noise: float
    """How far a random model's outputs for one input lie apart."""

    @property
    def has_gradients(self) -> bool:
        return self.model.has_gradients

    def gap(self, results: Results) -> Gap:
        excess = self.model.device.put(self._excess(*self._rows(results)))
        return Gap(excess, self.model.device.xp.clip(excess, 0.0, None))

    def cotangents(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        """Take finite differences in the outputs, of which a formula reads few."""
        if not self.has_gradients:
            return
        device, (inputs, outputs) = self.model.device, self._rows(results)
        cotangents, before = np.zeros_like(outputs), self._excess(inputs, outputs)
        for column in {v.index for v in variables(self.claim.violation) if isinstance(v, Output)}:
            moved, step = outputs.copy(), 1e-6 * abs(outputs[:, column]) + 1e-12
            moved[:, column] += step
            cotangents[:, column] = (before - self._excess(inputs, moved)) / step
        cotangents = (
            np.nan_to_num(cotangents * device.fetch(chosen)[:, None]).clip(-1e6, 1e6).astype("f")
        )
        sizes = output_sizes(self.model, with_decisions=True)
        for run, own in zip(self.runs, np.split(cotangents, len(self.runs), axis=1), strict=True):
            parts = zip(sizes, np.split(own, np.cumsum(list(sizes.values()))[:-1], 1), strict=True)
            floats = (
                (n, v) for n, v in parts if self.model.info[self.model.graph.outputs[n]].is_float
            )
            yield run, {n: device.put(v.reshape(results[run][n].shape)) for n, v in floats}

    def details(self, results: Results) -> dict[str, Any]:
        inputs, outputs = (rows[0] for rows in self._rows(results))
        read = {
            v.index % len(self.names.outputs)
            for v in variables(self.claim.formula)
            if isinstance(v, Output)
        }
        answers = []
        for copy, values in enumerate(np.split(outputs, len(self.runs))):
            features = []
            for place, column in enumerate(self.claim.varied):
                feature = self.names.features[column]
                value = inputs[len(self.names.inputs) + place if copy else column]
                features.append(f"{feature.name} = {feature.text(value)}")
            shown = sorted(read)[:_MOST_SHOWN]
            said = {self.names.outputs[k]: json_number(values[k]) for k in shown}
            answers.append({"of": ", ".join(features) or "input", "outputs": said})
        return {"effect": "difference", "answers": answers}

    def _rows(self, results: Results) -> tuple[np.ndarray, np.ndarray]:
        def joined(run: int, names: Sequence[str]) -> np.ndarray:
            arrays = (flat(self.model.device.fetch(results[run][name])) for name in names)
            return np.concatenate(list(arrays), axis=1, dtype=float)

        first, *rest = (joined(run, input_tensors(self.domain)) for run in self.runs)
        inputs = np.concatenate([first, *(each[:, list(self.claim.varied)] for each in rest)], 1)
        names = list(output_sizes(self.model, with_decisions=True))
        outputs = [joined(run, names) for run in self.runs]
        return inputs, np.concatenate(outputs, axis=1)

    def _excess(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        holds, distance = evaluate_claim(self.claim, inputs, outputs)
        slack: Any = self.tolerance or 0.0
        if self.claim.varied:
            # Another row is the only way to meet the condition, so no distance leads there.
            applies = evaluate(self.claim.condition, inputs, outputs).holds
            distance = np.where(
                applies, evaluate(self.claim.formula, inputs, outputs).distance, np.inf
            )
            if self.tolerance is None:  # Two rows can differ by rounding alone.
                read = [v.index for v in variables(self.claim.formula) if isinstance(v, Output)]
                sizes = np.nan_to_num(abs(outputs[:, read]), posinf=0)
                slack = ROUNDING / 10 * sizes.max(axis=1, initial=0)
            slack = slack + self.noise
        elif not holds.all():
            distance = np.where(
                holds, distance, evaluate(self.claim.formula, inputs, outputs).distance
            )
        return np.where(holds, -abs(distance) - TINY, abs(distance) + TINY) - slack


def input_tensors(domain: Domain) -> list[str]:
    return [as_given(space.name) for space in domain.inputs]


def read_claims(context: ObjectiveContext, text: str, option: str) -> tuple[list[Claim], Names]:
    options = context.options
    if not output_sizes(context.model):
        raise InputError(f"{context.model.name} gives no numbers for {option} to speak of.")
    names = names_of(
        context.model, context.domain, options.output_names, options.decision_threshold
    )
    condition = Text(options.condition, "--condition") if options.condition else None
    return parse_claims(Text(text, option), names, condition), names


def claim_clauses(
    context: ObjectiveContext, text: str, option: str, runs: list[Run]
) -> Iterator[Clause]:
    """Make clauses of a formula.

    The runs that they need are appended to `runs`, whose first is the plain one.
    """
    model, domain = context.model, context.domain
    claims, names = read_claims(context, text, option)
    tensors = [*output_sizes(model, with_decisions=True), *input_tensors(domain)]
    runs[0] = replace(runs[0], tensors=list(dict.fromkeys([*runs[0].tensors, *tensors])))
    line = " ".join(text.split())
    is_short = len(claims) == 1 and "\n" not in text.strip() and len(line) <= _LONGEST_CAUSE
    for claim in claims:
        varied = ", ".join(names.inputs[column] for column in claim.varied)
        title = f"the property on {varied}" if varied else "the property"
        cause = f"violates {line if is_short else title}"
        check = partial(
            Claimed,
            claim,
            model=model,
            domain=domain,
            names=names,
            tolerance=context.options.tolerance,
            noise=_noise(context) if claim.varied and model.is_random else 0.0,
        )
        if not claim.varied:
            yield Clause(check((0,)), cause, cause)
        for change in _changes(Region.of(domain), claim.varied) if claim.varied else ():
            runs.append(Run(tensors, _on_rows(change, context)))
            for order in (0, len(runs) - 1), (len(runs) - 1, 0):
                yield Clause(check(order), cause, cause, partner=len(runs) - 1)


def _noise(context: ObjectiveContext) -> float:
    rules, device = Rulebook(context, Reading(context)), context.model.device
    sizes = output_sizes(context.model)
    return max(float(rules.noise(Values(n, device, (size,))).max()) for n, size in sizes.items())


class Property(Checklist):
    """An input violates a formula."""

    traits = Traits(
        options=("tolerance", "decision_threshold", "condition", "property"),
        required={"property": "a formula such as 'y >= 0'"},
    )

    def __init__(self, context: ObjectiveContext) -> None:
        runs = [Run(())]
        clauses = list(claim_clauses(context, str(context.options.property), "--property", runs))
        super().__init__(context.model, runs, clauses)

    def obligations(self, facts: Batch | None) -> list[Obligation]:
        return obligations_of(self.clauses)


def obligations_of(clauses: Sequence[Clause]) -> list[Obligation]:
    """Give the claims behind the clauses, which must all be formulas."""
    claims = [each.check.claim for each in clauses if isinstance(each.check, Claimed)]
    if not claims or len(claims) < len(clauses):
        raise InputError("Oracles decide only the relations that are formulas. Remove --oracle.")
    return list(map(Obligation, dict.fromkeys(claims)))


def within_condition(context: ObjectiveContext) -> Domain:
    """Give the domain without the values that the condition rules out by themselves."""
    domain, (space, *rest) = context.domain, context.domain.inputs
    claims, _ = read_claims(context, str(context.options.property), "--property")
    if (
        rest
        or isinstance(space, TokenDomain)
        or len(space.shape) != 1
        or any(claim.varied for claim in claims)
    ):
        return domain
    region = Region.of(domain).narrowed(all_of(claim.condition for claim in claims))[0]
    if region.is_empty:
        raise InputError("No valid input meets the --condition. Correct it, or widen the ranges.")
    if (region.low > region.high).any() or space.epsilon is not None:
        return domain
    space = replace(space, low=tuple(region.low.tolist()), high=tuple(region.high.tolist()))
    return Domain([space]) if space.varies else domain


_RowChange = Callable[[np.ndarray], None]


def _changes(region: Region, varied: Sequence[int]) -> Iterator[_RowChange]:
    """Ways to give one of the `varied` features another value."""
    groups = [group for group in region.groups if np.isin(group, varied).any()]
    for group in groups:
        for shift in range(1, min(len(group), _MOST_SHIFTS + 1)):
            yield partial(_roll_group, group, shift)
    for column in (c for c in varied if not any(c in group for group in groups)):
        low, high = region.low[column], region.high[column]
        if (choices := region.choices.get(column)) is not None:
            for shift in range(1, min(len(choices), _MOST_SHIFTS + 1)):
                yield partial(_next_choice, column, choices, shift)
            continue
        sizes = np.multiply(_STEPS, high - low)
        for size in np.unique(np.ceil(sizes) if region.whole[column] else sizes):
            for step in (size, -size):
                yield partial(_move, column, step, low, high)


def _roll_group(group: np.ndarray, shift: int, rows: np.ndarray) -> None:
    rows[:, group] = np.roll(rows[:, group], shift, axis=1)


def _next_choice(column: int, choices: np.ndarray, shift: int, rows: np.ndarray) -> None:
    rows[:, column] = choices[(np.searchsorted(choices, rows[:, column]) + shift) % len(choices)]


def _move(column: int, step: float, low: float, high: float, rows: np.ndarray) -> None:
    rows[:, column] = (rows[:, column] + step).clip(low, high)


def _on_rows(change: _RowChange, context: ObjectiveContext) -> Callable[[Batch], Batch]:
    region, device = Region.of(context.domain), context.model.device

    def apply(batch: Batch) -> Batch:
        rows = region.rows(device.fetch_batch(batch))
        change(rows)
        return device.put_batch(region.batch(rows))

    return apply
