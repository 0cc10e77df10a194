"""Quantization and differential testing: models of one task answer differently."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, permutations
from pathlib import Path
from typing import Any, cast

import numpy as np

from fuzzer.objectives import UNCHANGED, Cause, Results
from fuzzer.objectives.agreements import agreements_of
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.comparison import (
    Compared,
    Pair,
    Side,
    as_numbers,
    comparable,
    describe,
    differing,
    needs_naming,
    wants_numbers,
)
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.divergence import Divergence
from fuzzer.objectives.gross import (
    ANOTHER_MAGNITUDE,
    GROSS,
    GROSS_FOR_TWINS,
    magnitudes,
    scores_as_numbers,
)
from fuzzer.objectives.mismatches import constant_outputs, extra_outputs, other_forms
from fuzzer.objectives.overflows import overflow_notes
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.rules import ANOTHER_VALUE, Rulebook, twin_noise
from fuzzer.objectives.traits import COMPARING_OPTIONS, Traits
from fuzzer.outputs.agreement import Agreement
from fuzzer.outputs.embedding import Embedding
from fuzzer.outputs.heads import Head, Probabilities, Values
from fuzzer.outputs.measures import Decisions, Differences, Measure
from fuzzer.outputs.tolerance import CONVERTED, FAITHFUL
from fuzzer.targets import FURTHER
from mutators.device import HOST, Array, Batch, flat, row_count

_NUDGE, _NUDGES = 1e-3, 4  # A share of a feature's reach, and how many tries.


class _Disagreement(Checklist):
    def __init__(self, context: ObjectiveContext, twins: bool) -> None:
        models = None, *context.others
        first, *rest = readings = [Reading(context, each, doubts_logits=twins) for each in models]
        self.coverage = first.coverage
        self._context, self._readings, self._twins = context, readings, twins
        self._rules = Rulebook(context, first)
        self.names = _short([context.model.name, *(other.name for other in context.others)])
        self.names = context.settled("names", lambda: self.names)
        heads = first.heads()
        theirs = [each.heads_like(heads, first) for each in rest]
        clauses, lines, pairs = list[Clause](), list[str](), list[Pair]()
        vectors = list[Pair]()
        for number, column in enumerate(zip(heads, *theirs, strict=True)):
            sides = self._sides(
                comparable(list(filter(None, column)), wants_numbers(context, heads)), column
            )
            where = f" in {column[0].name}" if needs_naming(heads, number) else ""
            for one, other in self._paired(sides):
                key = f"{number} {one.run} {other.run}"
                measures = self._measures(key, sides[0].head, one, other)
                clauses += self._between(one, other, measures, sides, where)
                clauses += (gross := list(self._gross(key, one, other, where)))
                pairs += filter(None, [_as_pair(one, other)])
                vectors += [Pair(one, other)] if isinstance(one.head, Embedding) else []
                if len(lines) == number:
                    drift = {c.goal: cast(Compared, c.check).measure for c in gross if c.goal}
                    lines.append(describe(one.head, drift | measures, context.model.device))
            if len(lines) == number:
                lines.append(f"{column[0].name}: no other model has it")
        for name, reading, own in zip(self.names[1:], rest, theirs, strict=True):
            lines += extra_outputs(name, reading, own)
            lines += other_forms(name, heads, own, twins)
        notes = [("Outputs", line) for line in lines]
        if context.is_searching and not context.usual_calibration:
            notes += overflow_notes(self.names[1:], context.others, context.model.row)
        uncompared = [
            f"{head.name}, which {name} does not give"
            for name, own in zip(self.names[1:], theirs, strict=True)
            for head, match in zip(heads, own, strict=True)
            if not match and head.name != FURTHER
        ]
        uncompared += self._rules.uncompared
        runs = [each.run for each in readings]
        super().__init__(context.model, runs, clauses, notes, pairs, uncompared)
        if (
            constant := list(constant_outputs([*pairs, *vectors], readings))
        ) and not self._fails_on_seeds():
            self.uncompared = [*uncompared, *constant]
        self._divergences = {
            run: Divergence(context, other)
            for run, other in enumerate(context.others, 1)
            if twins or len(rest) == 1
        }

    def _fails_on_seeds(self) -> bool:
        first, *rest = (dict(reading.sample) for reading in self._readings)
        first[UNCHANGED] = self.device.put(np.ones(row_count(first), bool))
        with np.errstate(all="ignore"):
            return bool(self.device.fetch(self.judge(first, *rest).failed).any())

    def _sides(self, heads: Sequence[Head], column: Sequence[Head | None]) -> list[Side]:
        runs = (run for run, head in enumerate(column) if head)
        return [
            Side(self.names[run], run, head, self._readings[run].model.has_gradients)
            for run, head in zip(runs, heads, strict=True)
        ]

    def _paired(self, sides: Sequence[Side]) -> Iterable[tuple[Side, Side]]:
        return ((sides[0], s) for s in sides[1:]) if self._twins else combinations(sides, 2)

    def _measures(self, key: str, reference: Head, first: Side, second: Side) -> dict[str, Measure]:
        context = self._context
        measures = self._rules.measures(key, reference, CONVERTED if self._twins else FAITHFUL)
        (way, measure), *_ = measures.items()
        if not (self._twins and isinstance(measure, Decisions)):
            return measures
        samples = [reading.sample for reading in self._readings]
        both = (context.model.device.fetch(side.read(samples)) for side in (first, second))
        return {
            way: replace(measure, noise=context.settled(f"noise {key}", lambda: twin_noise(*both)))
        }

    def _between(
        self,
        first: Side,
        second: Side,
        measures: dict[str, Measure],
        sides: Sequence[Side],
        where: str,
    ) -> Iterator[Clause]:
        device = self._context.model.device
        surrogate = next((side for side in sides if side.has_gradients), None)
        for way, measure in measures.items():
            cause = self._cause_name(way + where, first, second)
            goal = cause if self._twins else way + where
            if self._twins or not isinstance(measure, Decisions):
                yield Clause(Compared(first, second, measure, device, surrogate), cause, goal)
            else:
                for one, other in permutations((first, second)):
                    own = replace(measure, tie_fails=getattr(one.head, "has_margins", False))
                    yield Clause(Compared(one, other, own, device, surrogate), cause, goal)
            if isinstance(measure, Decisions) and not measure.min_margin:
                strict = Compared(
                    first, second, replace(measure, is_strict=True, noise=None), device
                )
                yield Clause(strict, cause, None)

    def _gross(self, key: str, first: Side, second: Side, where: str) -> Iterator[Clause]:
        if first.run:
            return
        samples = self._readings[0].sample, self._readings[second.run].sample
        options, device = self._context.options, self._context.model.device
        share, goal = GROSS_FOR_TWINS if self._twins else GROSS, None
        if numbers := scores_as_numbers(first.head, second.head, samples, options, self._twins):
            way = ANOTHER_VALUE
            if self._counts_drift:
                share, goal = FAITHFUL, way + where
            measure = self._rules.differences(f"of scores {key}", numbers[0], share)
        elif numbers := magnitudes(first.head, second.head, options, self._twins):
            way = ANOTHER_MAGNITUDE
            measure = Differences(device, *(device.put(np.full(1, n, "f")) for n in (0, share)))
        else:
            return
        one, other = (replace(s, head=h) for s, h in zip((first, second), numbers, strict=True))
        cause = self._cause_name(way + where, first, second)
        yield Clause(Compared(one, other, measure, device), cause, goal)

    @cached_property
    def _counts_drift(self) -> bool:
        """Whether scores are searched as numbers too, as they are for the models of tables.

        A campaign that has already stored their gross tolerance keeps to that.
        """
        context = self._context
        if self._twins or not any(r.model.target.traits.may_be_trees for r in self._readings):
            return False
        is_settled = any(key.startswith("tolerance of scores") for key in context.calibration)
        return context.settled("drift", lambda: not is_settled)

    def agreements(self) -> dict[tuple[int, int], Agreement]:
        return agreements_of(self.clauses)

    def _cause_name(self, what: str, first: Side, second: Side) -> str:
        return f"{what}: {second.name if self._twins else f'{first.name} and {second.name}'}"

    def failures(self, results: Results) -> dict[str, list[tuple[Clause, float]]]:
        """Scores that differ grossly are worth a cause only if nothing else is."""
        found = super().failures(results)
        searched = {clause.cause for clause in self.clauses if clause.goal}
        return {cause: each for cause, each in found.items() if cause in searched} or found

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        failures = self.failures(results)
        if UNCHANGED not in results[0]:
            failures = {k: v for k, v in failures.items() if not self._is_a_tie(v[0][0], row)}
        return self._causes(failures, row, results)

    def _causes(
        self, failures: dict[str, list[tuple[Clause, float]]], row: Batch, results: Results
    ) -> list[Cause]:
        return [self.cause(same, row, results) for same in failures.values()]

    def _is_a_tie(self, clause: Clause, row: Batch) -> bool:
        """Say whether rounding decided a label.

        A label has no margin to show that rounding decided it. But then the models agree again as
        soon as the input moves a little.
        """
        check, domain = clause.check, self._context.domain
        assert isinstance(check, Compared)
        heads = check.first.head, check.second.head
        has_margins = any(
            getattr(h, "has_margins", not getattr(h, "are_whole", False)) for h in heads
        )
        if self._twins or has_margins or any(each.mixes_rows for each in self._context.others):
            return False
        row, generator, nudged = self.device.fetch_batch(row), np.random.default_rng(0), {}
        for space in domain.mutable:
            steps = generator.choice([-_NUDGE, _NUDGE], (_NUDGES, space.size)) * np.ravel(
                space.reaches
            )
            nudged[space.name] = flat(row[space.name]) + steps
        batch = self.device.put_batch(domain.project(nudged, row, HOST))
        results = [run.on(self._context.model, batch, run.tensors) for run in self.runs]
        return not (self.device.fetch(check.gap(results).excess) > 0).any()

    def cause(
        self, failures: Sequence[tuple[Clause, float]], row: Batch, results: Results
    ) -> Cause:
        cause, check = super().cause(failures, row, results), failures[0][0].check
        assert isinstance(check, Compared)
        return replace(cause, details=cause.details | self._divergence(check.second.run, row))

    def non_finite_cause(self, run: int, row: Batch) -> Cause:
        if self._twins and not run:
            return super().non_finite_cause(run, row)
        return Cause(f"overflow: {self.names[run]}", self._divergence(run, row))

    def _divergence(self, run: int, row: Batch) -> dict[str, Any]:
        return self._divergences[run or 1].details(row) if self._divergences else {}


class Quantization(_Disagreement):
    """Twins differ wherever the original is unsure, so findings are ranked by how sure it is."""

    traits = Traits(
        options=(*COMPARING_OPTIONS, "against"),
        required={"against": "the converted file, float16, bfloat16 or int8"},
        compares_outputs=True,
        varies_sizes=True,
        compares_twins=True,
        is_ranked=True,
        takes_restart_noise=True,
    )

    def __init__(self, context: ObjectiveContext) -> None:
        super().__init__(context, twins=True)
        twin = context.options.against[0]
        # The runtime that ran the twin has taught NumPy the name bfloat16.
        self.twin_dtype = np.dtype(twin) if twin in ("float16", "bfloat16") else None
        checks = (clause.check for clause in self.clauses)
        measures = (check.measure for check in checks if isinstance(check, Compared))
        self.noise = next((each.noise for each in measures if isinstance(each, Decisions)), None)

    def ridge(self, results: Results, goals: Array) -> tuple[Array, Array, Batch]:
        """Give the original's and the twin's lead of one class over another, and the slopes of the
        first if it has gradients.

        Rows whose goal is no decision have zeros.
        """
        return self.compiled(self._ridge)(results, goals)

    def _ridge(self, results: Results, goals: Array) -> tuple[Array, Array, Batch]:
        leads: Any = [0.0 * goals, 0.0 * goals]
        cotangents: Batch = {}
        for clause, chosen in self.closest(results, goals):
            check = clause.check
            if isinstance(check, Compared) and isinstance(check.measure, Decisions):
                *found, toward = check.measure.ridge(
                    check.first.read(results), check.second.read(results)
                )
                leads = [self.device.xp.where(chosen, *p) for p in zip(found, leads, strict=True)]
                if check.first.has_gradients:
                    own = check.first.head.cotangents(toward * chosen[:, None, None], results[0])
                    cotangents |= {name: cotangents.get(name, 0) + v for name, v in own.items()}
        return leads[0], leads[1], cotangents


class Differential(_Disagreement):
    """Any two of several models for one task answer differently."""

    traits = Traits(
        options=(*COMPARING_OPTIONS, "against"),
        required={"against": "the other model"},
        compares_outputs=True,
        varies_sizes=True,
        takes_restart_noise=True,
    )

    def __init__(self, context: ObjectiveContext) -> None:
        super().__init__(context, twins=False)

    def _causes(
        self, failures: dict[str, list[tuple[Clause, float]]], row: Batch, results: Results
    ) -> list[Cause]:
        """Name the failures.

        With three models or more, the pairs that differ become one cause: the odd one out.
        """
        if len(self.runs) == 2:
            return super()._causes(failures, row, results)
        causes: dict[str, Cause] = {}
        for same in failures.values():
            clause = same[0][0]
            if (key := clause.goal or clause.cause) in causes:
                continue
            cause = self.cause(same, row, results)
            if clause.goal:
                odd, answers = self._vote(clause, results)
                who = f"{odd} is the odd one out" if odd else "no majority"
                details = cause.details | {"answers": answers, "odd_one_out": odd}
                cause = replace(cause, name=f"{clause.goal}: {who}", details=details)
            causes[key] = cause
        return list(causes.values())

    def _vote(self, failed: Clause, results: Results) -> tuple[str | None, list[dict[str, Any]]]:
        """Give the model that differs from the others, if those agree; and each model's answer."""
        assert isinstance(failed.check, Compared)
        answers: dict[str, dict[str, Any]] = {}
        differing_pairs: set[frozenset[str]] = set()
        for clause in (failed, *self.clauses):
            check = clause.check
            if clause.goal == failed.goal and isinstance(check, Compared):
                sides = check.first, check.second
                one, other = (side.read(results) for side in sides)
                if differing(check.first.head, {"": check.measure}, one, other, self.device)[0]:
                    differing_pairs.add(frozenset(side.name for side in sides))
                if not answers.keys() >= {side.name for side in sides}:
                    answers = {
                        each["of"]: each for each in check.details(results)["answers"]
                    } | answers
        common = frozenset.intersection(*differing_pairs)
        odd = next(iter(common)) if len(common) == 1 else None
        return odd, [answers[name] for name in self.names if name in answers]


def _as_pair(first: Side, second: Side) -> Pair | None:
    """Give the two sides as numbers whose difference means something, if they are."""
    one, other = as_numbers([first.head, second.head])
    has_margins = all(getattr(side.head, "has_margins", True) for side in (first, second))
    if not (has_margins and isinstance(one, Values | Probabilities)) or getattr(
        one, "is_text", False
    ):
        return None
    return Pair(replace(first, head=one), replace(second, head=other))


def _short(names: Sequence[str]) -> list[str]:
    """Drop the folders, as far as that keeps the names apart: a cause must not depend on a path."""
    short = [Path(name).name for name in names]
    return [
        f"{n} #{short[: i + 1].count(n)}" if short.count(n) > 1 else n for i, n in enumerate(short)
    ]
