"""A small change to a seed changes the model's answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.objectives import WRONG, Cause, Results
from fuzzer.objectives.checks import Checklist, Clause
from fuzzer.objectives.comparison import (
    SEED,
    Compared,
    Overflowed,
    Side,
    as_fact,
    comparable,
    describe,
    differing,
    measures_for,
    wants_numbers,
)
from fuzzer.objectives.reading import Reading
from fuzzer.objectives.subject import Subject
from fuzzer.outputs.detection import Detections
from fuzzer.outputs.heads import Head, Scores
from fuzzer.outputs.measures import Differences, Measure
from fuzzer.properties.formula import Claim, Formula, Output, all_of, any_of, compare
from fuzzer.properties.names import position_of
from fuzzer.targets.accuracy import label_readings
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch, flat


class Misclassification(Checklist):
    """An input is compared with its seed's own answer. Labels say which seeds are already wrong."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._reading = subject, Reading(subject)
        model, device = subject.model, subject.model.device
        heads = self._reading.heads(classifies=True)
        self._heads = [comparable([head], wants_numbers(subject, heads))[0] for head in heads]
        self._labelled: tuple[Head, dict[str, Measure]] | None = None
        self._codes: dict[str, int] = {}
        main = next((head for head in self._heads if isinstance(head, Scores)), self._heads[0])
        if isinstance(main, Scores) and subject.labels is not None:
            self._heads[self._heads.index(main)] = main = self._with_labels(main, subject.labels)
        self._decisions = [head for head in self._heads if isinstance(head, Scores)]
        shapes = [list(head.shape) for head in self._decisions]
        if subject.settled("decisions", lambda: shapes) != shapes:
            raise InputError(
                f"{model.name} has other classes than the campaign's model. Check --model."
            )
        self.target = self._wanted_class(main)
        is_plain = len(output_sizes(model)) == 1 and isinstance(main, Scores) and main.shape[0] == 1
        self.classifier = main if is_plain and isinstance(main, Scores) else None
        """The only output, if it is one decision."""
        clauses, notes = [], []
        for number, head in enumerate(self._heads):
            samples = head.read(self._reading.sample), None
            target = self.target if head is main else None
            measures = measures_for(subject, str(number), head, samples, target=target)
            seed, own = Side("seed", SEED, head), Side("input", 0, head, model.has_gradients)
            where = f" in {head.name}" * (len(heads) > 1)
            for way, measure in measures.items():
                cause = f"class {subject.aim.target}" if target is not None else way
                clauses.append(
                    Clause(Compared(seed, own, measure, device), cause + where, cause + where)
                )
            clauses.append(Clause(Overflowed(seed, own, device), "non-finite output", None))
            notes.append(("Outputs", describe(head, measures, device)))
            self._labelled = (head, measures) if head is main else self._labelled
        if self.target is not None:
            clauses = [each for each in clauses if each.cause.startswith("class ")]
        super().__init__(model, [self._reading.run], clauses, notes)

    def anchor(self, seeds: Batch, labels: np.ndarray | None) -> Batch:
        assert self._labelled
        tensors, (main, measures) = self._subject.results(self._reading.run, seeds), self._labelled
        facts = {head.name: as_fact(head, tensors, self.device) for head in self._heads}
        own = facts[main.name]
        wrong = ~np.isfinite(flat(self.device.fetch(main.read(tensors)))).all(axis=1)
        if isinstance(main, Scores):
            wrong |= own[:, 0] == self.target
            if labels is not None:
                facts[main.name] = self._classes(main, labels)
                wrong |= (own != facts[main.name]).any(axis=1)
        elif labels is not None and not isinstance(main, Detections) and labels.size == own.size:
            truth = self.device.put(labels.reshape(own.shape).astype(own.dtype))
            wrong |= differing(main, measures, truth, self.device.put(own), self.device)
        return facts | {WRONG: wrong & self._subject.is_searching}

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        """Each finding keeps its seed's classes, so that another model is held to them."""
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
        """The facts that a finding keeps."""
        kept = zip(self._decisions, details.get("expected", ()), strict=False)
        return {head.name: np.array([classes], np.int32) for head, classes in kept}

    def claim(self, facts: Batch) -> Claim:
        """That the one seed of these `facts` cannot be broken, in terms of the real outputs."""
        sizes = output_sizes(self._subject.model)
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
        parts = []
        for check in (each.check for each in self.clauses if isinstance(each.check, Compared)):
            head, measure = check.first.head, check.measure
            if isinstance(head, Detections):
                raise InputError("No oracle reasons about detections. Remove --oracle.")
            cells = [Output(starts[head.name] + n) for n in range(sizes[head.name])]
            kept = facts[head.name][0].tolist()
            if isinstance(head, Scores):
                parts.append(_keeps_class(head, cells, kept, self.target))
                continue
            assert isinstance(measure, Differences)
            tolerances = np.broadcast_to(self.device.fetch(measure.tolerance), len(cells)).tolist()
            for cell, value, room in zip(cells, kept, tolerances, strict=True):
                parts += [compare(cell, "<=", value + room), compare(cell, ">=", value - room)]
        return Claim(all_of(parts))

    def _with_labels(self, head: Scores, labels: np.ndarray) -> Scores:
        """Settle which class each label stands for: the reading that the model agrees with most."""
        labels = flat(labels)
        if labels.shape[1] > 1:
            if labels.shape[1] != head.width:
                raise self._mismatch(head)
            return head

        def best_codes() -> dict[str, int]:
            said = as_fact(head, self._reading.sample, self._subject.model.device)
            readings = [
                each.astype(int)
                for each in label_readings(labels, head.classes, head.shape[1])
                if np.isin(each, np.arange(-1, head.shape[1])).all() and head.shape[0] == 1
            ]
            if not readings:
                raise self._mismatch(head)
            best = max(readings, key=lambda each: (each[self._subject.sample] == said).sum())
            names, first = np.unique(labels, return_index=True)
            return dict(zip(map(str, names), best[first, 0].tolist(), strict=True))

        self._codes = self._subject.settled("classes", best_codes)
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
        if (wanted := self._subject.aim.target) is None:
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
    head: Scores, cells: list[Output], labels: list[int], target: int | None
) -> Formula:
    """A tie is no finding, so it does not stand in the way of a proof."""
    if head.is_binary:
        middle, pairs = 0.5 * head.are_probabilities, zip(cells, labels, strict=True)
        return all_of(compare(cell, ">=" if label else "<=", middle) for cell, label in pairs)
    if target is None:
        return all_of(compare(cells[labels[0]], ">=", cell) for cell in cells)
    return any_of(compare(cell, ">=", cells[target]) for cell in cells if cell != cells[target])
