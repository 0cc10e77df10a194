"""Quantization and differential testing: models of one task answer differently."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.objectives import Cause, Results
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.comparison import (
    Compared,
    Overflowed,
    Side,
    comparable,
    describe,
    differing,
    measures_for,
    wants_numbers,
)
from fuzzer.objectives.divergence import Divergence
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.subject import Subject
from fuzzer.outputs.measures import Decisions
from mutators.device import Array, Batch

UNCHANGED = "unchanged seeds"
"""In the calibration: how many seeds were compared, and how many of them differ as they are."""


class _Disagreement(Checklist):
    def __init__(self, subject: Subject, twins: bool) -> None:
        first, *rest = readings = [Reading(subject, each) for each in (None, *subject.others)]
        self._subject, self._readings, self._twins = subject, readings, twins
        self.names = _short([subject.model.name, *(other.name for other in subject.others)])
        self.names = subject.settled("names", lambda: self.names)
        self._differs = np.zeros(len(subject.sample), bool)
        heads = first.heads()
        columns = zip(heads, *(each.heads_like(heads, first) for each in rest), strict=True)
        clauses, lines = list[Clause](), list[str]()
        for column in columns:
            runs = [run for run, head in enumerate(column) if head]
            paired = comparable([head for head in column if head], wants_numbers(subject, heads))
            sides = [
                Side(self.names[run], run, head, readings[run].model.has_gradients)
                for run, head in zip(runs, paired, strict=True)
            ]
            described = []
            where = f" in {column[0].name}" * (len(heads) > 1)
            for pair in ((sides[0], s) for s in sides[1:]) if twins else combinations(sides, 2):
                found, line = self._between(*pair, sides, len(lines), where)
                clauses += found
                described.append(line)
            lines.append(next(iter(described), f"{column[0].name}: no other model has it"))
        counts = {"seeds": len(self._differs), "differing": int(self._differs.sum())}
        subject.settled(UNCHANGED, lambda: counts)
        notes = [("Outputs", line) for line in lines]
        super().__init__(subject.model, [each.run for each in readings], clauses, notes, twins)
        self._divergences = {
            run: Divergence(subject, other)
            for run, other in enumerate(subject.others, 1)
            if twins or len(rest) == 1
        }

    def _between(
        self, first: Side, second: Side, sides: Sequence[Side], output: int, where: str
    ) -> tuple[list[Clause], str]:
        subject, device = self._subject, self._subject.model.device
        samples = first.read(self._samples), second.read(self._samples)
        key = f"{output} {first.run} {second.run}"
        measures = measures_for(subject, key, first.head, samples, is_twin=self._twins)
        self._differs |= differing(first.head, measures, *samples, device)
        surrogate = next((side for side in sides if side.has_gradients), None)
        clauses = []
        for way, measure in measures.items():
            who = second.name if self._twins else f"{first.name} and {second.name}"
            cause = f"{way}{where}: {who}"
            goal = cause if self._twins else f"{way}{where}"
            is_one_way = isinstance(measure, Decisions) and not self._twins
            for one, other in permutations((first, second)) if is_one_way else [(first, second)]:
                clauses.append(
                    Clause(Compared(one, other, measure, device, surrogate), cause, goal)
                )
        for sound, broken in [(first, second)] if self._twins else permutations((first, second)):
            clauses.append(
                Clause(Overflowed(sound, broken, device), f"overflow: {broken.name}", None)
            )
        return clauses, describe(first.head, measures, device)

    @property
    def _samples(self) -> Results:
        return [reading.sample for reading in self._readings]

    def cause(
        self, failures: Sequence[tuple[Clause, float]], row: Batch, results: Results
    ) -> Cause:
        cause, check = super().cause(failures, row, results), failures[0][0].check
        assert isinstance(check, Compared | Overflowed)
        if self._twins or len(self.runs) == 2:
            cause.details.update(self._divergences[check.second.run or 1].details(row))
        return cause


class Quantization(_Disagreement):
    """Twins differ wherever the original is unsure, so findings are ranked by how sure it is."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, twins=True)
        precision = subject.others[0].target.environment.get("precision", "").partition(",")[0]
        # The runtime that ran the twin has taught NumPy the name bfloat16.
        self.twin_dtype = np.dtype(precision) if precision in ("float16", "bfloat16") else None

    def ridge(self, results: Results, goals: Array) -> tuple[Array, Array, Batch]:
        """The original's and the twin's lead of one class over another, and the slopes of the
        first if it has gradients. Rows whose goal is no decision have zeros."""
        return self.compiled(self._ridge)(results, goals)

    def _ridge(self, results: Results, goals: Array) -> tuple[Array, Array, Batch]:
        leads: Any = [0.0 * goals, 0.0 * goals]
        slopes: Batch = {}
        for clause, chosen in self.closest(results, goals):
            check = clause.check
            if isinstance(check, Compared) and isinstance(check.measure, Decisions):
                *found, toward = check.measure.ridge(
                    check.first.read(results), check.second.read(results)
                )
                leads = [self.device.xp.where(chosen, *p) for p in zip(found, leads, strict=True)]
                if check.first.has_gradients:
                    own = check.first.head.slopes(toward * chosen[:, None, None], results[0])
                    slopes |= {name: slopes.get(name, 0) + v for name, v in own.items()}
        return leads[0], leads[1], slopes

    @property
    def noise(self) -> float | None:
        """None if no output is a decision."""
        measures = (getattr(clause.check, "measure", None) for clause in self.clauses)
        return next((each.noise for each in measures if isinstance(each, Decisions)), None)


class Differential(_Disagreement):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, twins=False)

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        """With three models or more, the pairs that differ become one cause: the odd one out."""
        if len(self.runs) == 2:
            return super().explain(row, results)
        causes: dict[str, Cause] = {}
        for same in self.failures(results).values():
            clause = same[0][0]
            if (key := clause.goal or clause.cause) in causes:
                continue
            cause = self.cause(same, row, results)
            if isinstance(clause.check, Compared):
                odd, answers = self._vote(clause, results)
                who = f"{odd} is the odd one out" if odd else "no majority"
                details = cause.details | {"answers": answers, "odd_one_out": odd}
                cause = replace(cause, name=f"{clause.goal}: {who}", details=details)
            causes[key] = cause
        return list(causes.values())

    def _vote(self, failed: Clause, results: Results) -> tuple[str | None, list[dict[str, Any]]]:
        """The model that differs from the others, if those agree; and each model's answer."""
        assert isinstance(failed.check, Compared)
        answers: dict[str, dict[str, Any]] = {}
        quarrels: set[frozenset[str]] = set()
        for clause in (failed, *self.clauses):
            check = clause.check
            if clause.goal == failed.goal and isinstance(check, Compared):
                sides = check.first, check.second
                one, other = (side.read(results) for side in sides)
                if differing(check.first.head, {"": check.measure}, one, other, self.device)[0]:
                    quarrels.add(frozenset(side.name for side in sides))
                if not answers.keys() >= {side.name for side in sides}:
                    answers = {
                        each["of"]: each for each in check.details(results)["answers"]
                    } | answers
        common = frozenset.intersection(*quarrels)
        odd = next(iter(common)) if len(common) == 1 else None
        return odd, [answers[name] for name in self.names if name in answers]


def _short(names: Sequence[str]) -> list[str]:
    """Without folders, as far as that keeps them apart: a cause must not depend on a path."""
    short = [Path(name).name for name in names]
    return [
        f"{n} #{short[: i + 1].count(n)}" if short.count(n) > 1 else n for i, n in enumerate(short)
    ]
