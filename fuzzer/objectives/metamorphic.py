"""Metamorphic relations: what must hold between the outputs for two related inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs.code import own_part, short_name
from fuzzer.objectives import NON_FINITE, Cause, Run
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.claims import claim_clauses, obligations_of
from fuzzer.objectives.comparison import (
    SEED,
    Compared,
    Pair,
    Side,
    as_fact,
    comparable,
    describe,
    needs_naming,
    wants_numbers,
)
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.function import Holds
from fuzzer.objectives.protocols import Obligation
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.relations import PICTURE_TRANSFORMS, Step, own_step, picture_steps
from fuzzer.objectives.rules import Rulebook
from fuzzer.objectives.sound_relations import SOUND_TRANSFORMS, sound_steps, sounds_in
from fuzzer.objectives.text_relations import TEXT_TRANSFORMS, text_steps, texts_in
from fuzzer.objectives.traits import COMPARING_OPTIONS, Traits
from fuzzer.outputs.heads import Head, Scores
from fuzzer.outputs.limits import TaskHead
from fuzzer.outputs.measures import Decisions, Differences
from fuzzer.outputs.segmentation import Segments
from fuzzer.outputs.tokens import TokenOdds
from fuzzer.outputs.tolerance import STEADY
from fuzzer.targets import RAISED
from mutators.device import Batch, flat, take_rows

BOUNDED, BATCH = "bounded", "batch"
_FORMULAS = ("increasing(y, FEATURE)", "decreasing(y, FEATURE)", "independent(y, FEATURE)")


class Metamorphic(Checklist):
    """An input and a related one break a relation."""

    traits = Traits(
        options=(*COMPARING_OPTIONS, "relation", "sweep", "condition"),
        required={"relation": "a name such as rotate, or FILE.py:NAME"},
        compares_outputs=True,
        takes_restart_noise=True,
    )

    def __init__(self, context: ObjectiveContext) -> None:
        self._context, self._reading = context, Reading(context)
        self._heads, self.coverage = self._reading.heads(), self._reading.coverage
        self._runs, self._kept = [self._reading.run], list[Head]()
        self._rules, self._pairs = Rulebook(context, self._reading), list[Pair]()
        self._lines: dict[str, None] = {}
        self._relations: dict[int, str] = {}
        """By run, for those that change the input or its batch."""
        clauses = [each for name in context.options.relation for each in self._clauses(name)]
        notes = [("Outputs", line) for line in self._lines]
        super().__init__(
            context.model,
            self._runs,
            clauses,
            notes,
            pairs=self._pairs,
            uncompared=self._rules.uncompared,
        )

    def non_finite_cause(self, run: int, row: Batch) -> Cause:
        if run not in self._relations:
            return super().non_finite_cause(run, row)
        return Cause(f"{NON_FINITE}: {self._relations[run]}")

    def anchor(self, seeds: Batch, labels: np.ndarray | None) -> Batch:
        if not self._kept:
            return {}
        return self._reading.facts(self._kept, seeds)

    def obligations(self, facts: Batch | None) -> list[Obligation]:
        return obligations_of(self.clauses)

    def tabulate(self, failing: np.ndarray) -> dict[str, Any]:
        """Give a sweep's counts.

        `failing` says for each seed and goal whether it fails as it is.
        """
        head = next((each for each in self._heads if isinstance(each, Scores)), None)
        seeds, labels = self._context.seeds, self._context.labels
        names: Any = np.full(len(failing), "all")
        if head and labels is not None and labels[0].size == 1:
            names = labels.ravel()
        elif head and head.shape[0] == 1:
            said = as_fact(head, self._context.results(self._reading.run, seeds), self.device)
            names = np.array([head.class_name(number) for number in range(head.shape[1])])[
                said[:, 0]
            ]
        classes, members = np.unique(names, return_inverse=True)
        return {
            "steps": self.plain_goals,
            "classes": classes.tolist(),
            "seeds": np.bincount(members).tolist(),
            "failures": [np.bincount(members, each).astype(int).tolist() for each in failing.T],
        }

    def _clauses(self, relation: str) -> Iterator[Clause]:
        context, name = self._context, relation.partition(":")[0].strip().lower()
        domain, device, laps = context.domain, context.model.device, context.options.sweep
        if own := own_part(relation, context.objects, "__call__", "transform"):
            name = getattr(own, "name", "") or short_name(relation)
            step = own_step(name, getattr(own, "transform", own), domain, device)
            steps = [_repeated(step, lap + 1) for lap in range(laps)] if laps else [step]
            yield from self._stepped(name, steps, getattr(own, "holds", None))
        elif name in TEXT_TRANSFORMS:
            steps = list(text_steps(relation.strip().lower(), domain, laps))
            yield from self._stepped(name, steps, None)
        elif name in SOUND_TRANSFORMS and (sounds_in(domain) or name not in PICTURE_TRANSFORMS):
            steps = list(sound_steps(relation.strip().lower(), domain, laps))
            if SOUND_TRANSFORMS[name].is_geometric:
                self._require_fixed_outputs(name, "gain, noise, clipping or offset")
            yield from self._stepped(name, steps, None)
        elif name in PICTURE_TRANSFORMS:
            if PICTURE_TRANSFORMS[name].is_geometric:
                self._require_fixed_outputs(name, "brightness, contrast, gamma or blur")
            steps = list(picture_steps(relation.strip().lower(), domain, device, laps))
            yield from self._stepped(name, steps, None)
        elif laps:
            raise InputError(f"--sweep repeats a transform, and {relation} is none. Remove one.")
        elif relation.lower() == BOUNDED:
            yield from self._bounded()
        elif relation.lower() == BATCH:
            yield from self._batch()
        elif "(" in relation:
            yield from claim_clauses(context, relation, "--relation", self._runs)
        else:
            transforms = SOUND_TRANSFORMS if sounds_in(domain) else PICTURE_TRANSFORMS
            names = TEXT_TRANSFORMS if texts_in(domain) else transforms
            known = [*names, BOUNDED, BATCH, *_FORMULAS, "FILE.py:NAME"]
            raise unknown_name("relation", relation, known)

    def _stepped(self, name: str, steps: Sequence[Step], holds: Any) -> Iterator[Clause]:
        numerically = wants_numbers(self._context, self._heads)
        for step in steps:
            self._runs.append(Run(self._reading.run.tensors, step.apply, back=step.back))
            run, goal = len(self._runs) - 1, step.label if self._context.options.sweep else name
            self._relations[run] = name
            if holds:
                check = Holds(holds, name, (0, run), self._context.model)
                yield Clause(check, f"violates {name}", goal, run)
                continue
            for clause in self._same(name, ("input", 0), (step.label, run), numerically):
                yield replace(clause, goal=clause.goal and goal, partner=run)

    def _bounded(self) -> Iterator[Clause]:
        kept = (head for head in self._heads if not isinstance(head, TokenOdds))
        self._kept = [comparable([head], numerically=True)[0] for head in kept]
        return self._same(BOUNDED, ("seed", SEED), ("input", 0), numerically=True)

    def _batch(self) -> Iterator[Clause]:
        """Compare each input alone with the same in a batch.

        The company is the first seeds, and a row at the top of the range to stretch any scale that
        the model takes from its batch.
        """
        context, tensors = self._context, self._reading.run.tensors
        company = take_rows(context.seeds, np.arange(3) % len(next(iter(context.seeds.values()))))
        for space in context.domain.mutable:
            if space.reach and not space.needs_host:
                flat(company[space.name])[-1] = space.bounds[1]
        company = context.model.without_raising(company)
        self._runs.append(Run(tensors, among=context.model.device.put_batch(company)))
        self._relations[len(self._runs) - 1] = BATCH
        if not (context.model.batched or context.model.allows_batches):
            self._require_batches(self._runs[-1])
        self._runs.append(Run(tensors, among={}))
        last = len(self._runs) - 1
        clauses = self._same(BATCH, ("alone", last), ("in a batch", last - 1), True, exact=True)
        return (replace(clause, partner=last - 1) for clause in clauses)

    def _same(
        self,
        name: str,
        first: tuple[str, int],
        second: tuple[str, int],
        numerically: bool,
        exact: bool = False,
    ) -> Iterator[Clause]:
        """Require the same outputs on two sides.

        If `exact`, only rounding may differ by default.
        """
        context, device = self._context, self._context.model.device
        for number, head in enumerate(self._heads):
            if first[1] == SEED and isinstance(head, TokenOdds):
                continue  # They are too many to keep for each seed.
            (head,) = comparable([head], numerically)
            measures = self._rules.measures(f"{name} {number}", head, 0 if exact else STEADY)
            self._lines[describe(head, measures, device)] = None
            sloped = context.model.has_gradients and not exact
            one, other = (Side(*each, head, sloped and each[1] != SEED) for each in (first, second))
            where = f" in {head.name}" if needs_naming(self._heads, number) else ""
            for way, measure in measures.items():
                cause = f"{way}{where}: {name}"
                yield Clause(Compared(one, other, measure, device), cause, name)
                if isinstance(measure, Decisions):
                    yield Clause(Compared(other, one, measure, device), cause, name)
                elif type(measure) is Differences:
                    self._pairs.append(Pair(one, other))

    def _require_fixed_outputs(self, name: str, others: str) -> None:
        moves = (
            head
            for head in self._heads
            if sum(n > 4 for n in getattr(head, "shape", (5, 5))) > 1
            and not getattr(head, "is_text", False)
            and (isinstance(head, Segments) or not isinstance(head, TaskHead))
        )
        if head := next(moves, None):
            raise InputError(
                f"{head.name} ({head.meaning}) would rightly move with --relation {name}. "
                f"Say how in a relation of your own, or use {others}."
            )

    def _require_batches(self, run: Run) -> None:
        """Refuse a model that is declared for one input, and so has no batch in which to fail."""
        if self._context.results(run, self._context.model.row)[RAISED].any():
            raise InputError(
                f"{self._context.model.name} takes one input at a time, so --relation batch has "
                "nothing to test. Remove it."
            )


def _repeated(step: Step, laps: int) -> Step:
    def apply(batch: Batch) -> Batch:
        for _ in range(laps):
            batch = step.apply(batch)
        return batch

    return Step(f"{step.label} x{laps}", apply)
