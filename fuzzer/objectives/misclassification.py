"""A small change to a seed changes the model's answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.objectives import UNANSWERED, WRONG, Cause, Results
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.comparison import (
    SEED,
    Compared,
    Pair,
    Side,
    as_fact,
    comparable,
    describe,
    differing,
    needs_naming,
    wants_numbers,
)
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.protocols import Obligation
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.rules import Rulebook
from fuzzer.objectives.traits import COMPARING_OPTIONS, Traits
from fuzzer.outputs.detection import Matches
from fuzzer.outputs.heads import Head, Probabilities, Scores, Values
from fuzzer.outputs.limits import TaskHead
from fuzzer.outputs.measures import Decisions, Differences, Measure
from fuzzer.outputs.tokens import TokenOdds
from fuzzer.outputs.tolerance import STEADY
from fuzzer.properties.formula import Claim, Formula, Output, all_of, any_of, compare
from fuzzer.properties.names import position_of
from fuzzer.targets.accuracy import label_readings
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch, flat


class Misclassification(Checklist):
    """An input is compared with its seed's own answer. Labels say which seeds are already wrong."""

    traits = Traits(
        options=(*COMPARING_OPTIONS, "target"),
        compares_outputs=True,
        uses_labels=True,
        takes_restart_noise=True,
    )

    def __init__(self, context: ObjectiveContext) -> None:
        self._context, self._reading = context, Reading(context)
        self.coverage = self._reading.coverage
        model, device = context.model, context.model.device
        heads = self._reading.heads(classifies=True)
        heads = [head for head in heads if not isinstance(head, TokenOdds)]  # Too many to keep.
        self._heads = [comparable([head], wants_numbers(context, heads))[0] for head in heads]
        self._labelled: tuple[Head, dict[str, Measure]] | None = None
        self._codes: dict[str, int] = {}
        main = next((head for head in self._heads if isinstance(head, Scores)), self._heads[0])
        if isinstance(main, Scores) and context.labels is not None:
            self._heads[self._heads.index(main)] = main = self._with_labels(main, context.labels)
        self._decisions = [head for head in self._heads if isinstance(head, Scores)]
        shapes = [list(head.shape) for head in self._decisions]
        if context.settled("decisions", lambda: shapes) != shapes:
            raise InputError(
                f"{model.name} has other classes than the campaign's model. Check --model."
            )
        self.target = self._wanted_class(main)
        is_plain = len(model.outputs) == 1 and type(main) is Scores and main.shape[0] == 1
        self.classifier = main if is_plain and isinstance(main, Scores) else None
        """The only output, if it is one decision."""
        clauses, notes, pairs, rules = [], [], [], Rulebook(context, self._reading)
        for number, head in enumerate(self._heads):
            target = self.target if head is main else None
            measures = rules.measures(str(number), head, STEADY, target)
            seed, own = Side("seed", SEED, head), Side("input", 0, head, model.has_gradients)
            where = f" in {head.name}" if needs_naming(heads, number) else ""
            for way, measure in measures.items():
                if isinstance(measure, Decisions) and target is None:
                    measure = replace(measure, exact_tie_fails=True)
                if isinstance(measure, Matches):
                    measure = replace(measure, is_first_fixed=True)
                cause = f"class {context.options.target}" if target is not None else way
                clauses.append(
                    Clause(Compared(seed, own, measure, device), cause + where, cause + where)
                )
                pairs += [Pair(seed, own)] if type(measure) is Differences else []
            notes.append(("Outputs", describe(head, measures, device)))
            self._labelled = (head, measures) if head is main else self._labelled
        if self.target is not None:
            clauses = [each for each in clauses if each.cause.startswith("class ")]
        super().__init__(
            model, [self._reading.run], clauses, notes, pairs=pairs, uncompared=rules.uncompared
        )

    def anchor(self, seeds: Batch, labels: np.ndarray | None) -> Batch:
        assert self._labelled
        main, measures = self._labelled
        facts = self._reading.facts(self._heads, seeds)
        own = facts[main.name]
        wrong = np.zeros(len(own), bool)
        if isinstance(main, Scores):
            wrong |= own[:, 0] == self.target
            if labels is not None:
                facts[main.name] = self._classes(main, labels)
                wrong |= (own != facts[main.name]).any(axis=1)
        elif (
            labels is not None
            and isinstance(main, Values | Probabilities)
            and labels.size == own.size
        ):
            truth = self.device.put(labels.reshape(own.shape).astype(own.dtype))
            wrong |= differing(main, measures, truth, self.device.put(own), self.device)
        return facts | {WRONG: wrong & ~facts[UNANSWERED] & self._context.is_searching}

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        """Name the failures.

        Each finding keeps its seed's classes, so that another model is held to them.
        """
        expected = [
            self.device.fetch(results[SEED][head.name])[0].tolist() for head in self._decisions
        ]
        causes = super().explain(row, results)
        return (
            [replace(c, details=c.details | {"expected": expected}) for c in causes]
            if expected
            else causes
        )

    def recalled(self, details: Mapping[str, Any]) -> Batch:
        """Give the facts that a finding keeps."""
        kept = zip(self._decisions, details.get("expected", ()), strict=False)
        return {head.name: np.array([classes], np.int32) for head, classes in kept}

    def obligations(self, facts: Batch | None) -> list[Obligation]:
        """State that the one seed of these `facts` keeps its answer, in the real outputs."""
        assert facts
        sizes = output_sizes(self._context.model, with_decisions=True)
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
        parts = []
        for check in (each.check for each in self.clauses if isinstance(each.check, Compared)):
            head, measure = check.first.head, check.measure
            pick = head.pick if isinstance(head, Scores) else None
            name = pick.name if pick and pick.codes is None else head.name
            if name not in sizes or getattr(head, "padding", None) or isinstance(head, TaskHead):
                raise InputError(f"No oracle reasons about {head.meaning}. Remove --oracle.")
            outputs = [Output(starts[name] + n) for n in range(sizes[name])]
            kept = facts[head.name][0].tolist()
            if isinstance(head, Scores):
                parts.append(_keeps_class(head, outputs, kept, self.target))
                continue
            assert isinstance(measure, Differences)
            tolerances = np.broadcast_to(
                self.device.fetch(measure.tolerance), len(outputs)
            ).tolist()
            for output, value, room in zip(outputs, kept, tolerances, strict=True):
                parts += [compare(output, "<=", value + room), compare(output, ">=", value - room)]
        return [Obligation(Claim(all_of(parts)))]

    def _with_labels(self, head: Scores, labels: np.ndarray) -> Scores:
        """Settle which class each label stands for: the reading that the model agrees with most."""
        labels = flat(labels)
        if labels.shape[1] > 1:
            if labels.shape[1] != head.width:
                raise self._mismatch(head)
            return head

        def best_codes() -> dict[str, int]:
            said = as_fact(head, self._reading.sample, self._context.model.device)
            readings = [
                each.astype(int)
                for each in label_readings(labels, head.classes, head.shape[1])
                if np.isin(each, np.arange(-1, head.shape[1])).all() and head.shape[0] == 1
            ]
            if not readings:
                raise self._mismatch(head)
            best = max(readings, key=lambda each: (each[self._context.sample] == said).sum())
            names, first = np.unique(labels, return_index=True)
            return dict(zip(map(str, names), best[first, 0].tolist(), strict=True))

        self._codes = self._context.settled("classes", best_codes)
        if head.classes or labels.dtype.kind in "fiub":
            return head
        names = {code: name for name, code in self._codes.items()}
        return replace(head, classes=[names.get(n, n) for n in range(head.shape[1])])

    def _classes(self, head: Scores, labels: np.ndarray) -> np.ndarray:
        labels = flat(labels)
        if labels.shape[1] == 1:
            return np.array([[self._codes.get(str(each), -1)] for each in labels[:, 0]], np.int32)
        return (labels > 0.5 if head.is_binary else labels.argmax(axis=1)[:, None]).astype(np.int32)

    def _mismatch(self, head: Scores) -> InputError:
        return InputError(
            f"The labels do not fit {head.name} ({head.meaning}). Give class numbers from 0, or "
            "names of all the classes; or give none, and each seed's own prediction is its label."
        )

    def _wanted_class(self, head: Head) -> int | None:
        if (wanted := self._context.options.target) is None:
            return None
        if not isinstance(head, Scores) or head.shape[0] > 1:
            raise InputError(
                f"--target needs classes, and {head.name} is {head.meaning}. Check --task."
            )
        names: Sequence[Any] = [head.class_name(number) for number in range(head.shape[1])]
        if (position := position_of(wanted, names)) is None:
            raise unknown_name("class", wanted, map(str, names))
        return position


def _keeps_class(
    head: Scores, outputs: list[Output], labels: list[int], target: int | None
) -> Formula:
    """State that the class stays, as the model decides it: a tie goes to the first class, and a
    score at the cut means no."""
    if head.pick and head.pick.codes is None:
        pairs = zip(outputs, labels, strict=True)
        is_kept = all_of(compare(output, "==", label) for output, label in pairs)
        return is_kept if target is None else compare(outputs[0], "!=", target)
    if head.is_binary or head.threshold is not None:
        pairs = zip(outputs[-len(labels) :], labels, strict=True)
        return all_of(compare(output, ">" if label else "<=", head.cut) for output, label in pairs)
    if target is None:
        return all_of(_beats(outputs[labels[0]], output) for output in outputs)
    return any_of(
        _beats(output, outputs[target]) for output in outputs if output != outputs[target]
    )


def _beats(own: Output, rival: Output) -> Formula:
    return compare(own, ">" if rival.index < own.index else ">=", rival)
