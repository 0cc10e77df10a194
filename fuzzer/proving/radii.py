"""Work out each input's radii for `certify`: both, or the upper one if no bound can be computed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs.domain import Limits
from fuzzer.loading.preparation import Prepared
from fuzzer.outputs.decision import decision_of
from fuzzer.outputs.heads import Scores
from fuzzer.processes.phases import each_in_phase, phase
from fuzzer.properties.region import Region
from fuzzer.reporting.certification import Certificate
from fuzzer.targets.accuracy import label_readings
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.fuzzing.nearest import NearestSearch
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.classifier import Classifier
from fuzzer.verification.networks.radius import Bracket, RadiusSearch
from mutators.device import Batch

_ANY_CLASS = 1 << 16
"""How many there may be, if a model gives only the index of its class."""


@dataclass(frozen=True)
class Radii:
    ready: Prepared
    limits: Limits
    target: int | None
    seconds: float
    """For each input."""

    @property
    def units(self) -> np.ndarray:
        """Each element's step of 1 in the units of the radii, which apply before --std."""
        spaces = self.ready.domain.inputs
        return np.concatenate([np.broadcast_to(abs(s.per_element(s.std)), s.size) for s in spaces])

    def proved(
        self, classifier: Classifier, bounder: Bounder, method: str, attacks: bool
    ) -> tuple[list[Certificate], bool]:
        """Give the certificates, and whether the runtime refuted one."""
        centres, norm = classifier.lowered.rows(self.ready.seeds.rows), float(self.limits.norm)
        self._require_valid(centres, len(classifier.scores))
        low, high = (end * self.units for end in self._clipping())
        search = RadiusSearch(classifier, norm, (low, high), ~self._moving(), self.target, bounder)
        predicted = classifier.predict(centres)
        brackets, todo = self._brackets(centres, predicted, len(classifier.scores))
        at_once, seconds = (1, self.seconds) if method == "complete" else (bounder.batch_size, inf)
        with phase("Certifying", len(todo)) as certifying:
            for start in np.arange(0, len(todo), at_once):
                batch = todo[start : start + at_once]
                search.run(batch, method, attacks, seconds)
                search.audit(batch)
                certifying.advance(len(batch))
        if fault := any(each.is_refuted for each in brackets):
            brackets = [replace(each, radius=0.0, steps=[]) for each in brackets]
        return self._certificates(brackets, predicted, classifier.lowered.batch), fault

    def searched(self, head: Scores, threshold: float | None) -> list[Certificate]:
        """Give certificates that have only the nearest counterexample that fuzzing finds."""
        ready, region, (low, high) = self.ready, Region.of(self.ready.domain), self._clipping()
        is_integer = [np.full(s.size, "float" not in s.dtype) for s in ready.domain.inputs]
        whole = np.concatenate(is_integer)  # Their own range keeps them within their dtype.
        low, high = np.where(whole, (region.low, region.high), (low, high))
        region = Region(ready.domain, low, high, whole, np.zeros_like(whole))
        decision = decision_of(ready.model, threshold, ready.seeds.labels)
        settings = ~self._moving(), float(self.limits.norm), self.units, self.target
        search = NearestSearch(ready.model, head, decision, region, *settings)
        centres = region.rows(ready.seeds.rows)
        classes = len(decision.classes) or _ANY_CLASS
        self._require_valid(centres, classes)
        predicted = np.array(list(map(search.predict, centres)))
        brackets, todo = self._brackets(centres, predicted, classes)
        for each in each_in_phase("Searching for counterexamples", todo):
            row = search.nearest(each.centre, each.label, Deadline(self.seconds))
            if row is not None:
                each.upper, each.counterexample = search.distance(each.centre, row), row
        return self._certificates(brackets, predicted, region.batch)

    def _require_valid(self, centres: np.ndarray, classes: int) -> None:
        if self.target is not None and not 0 <= self.target < classes:
            raise InputError(
                f"--target {self.target} is no class of {self.ready.model.name}. "
                f"Use 0 to {classes - 1}."
            )
        if (gaps := np.flatnonzero(~np.isfinite(centres).all(axis=1))).size:
            raise InputError(
                f"Input {gaps[0]} holds a value that is not finite. Fill or remove it."
            )

    def _moving(self) -> np.ndarray:
        spaces = self.ready.domain.inputs
        return np.concatenate([np.full(space.size, not space.frozen) for space in spaces])

    def _clipping(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the limits of the elements that were given a range. Their own span is no limit."""
        parts, region = [], Region.of(self.ready.domain)
        for space in self.ready.domain.inputs:
            names = [feature.name for feature in getattr(space, "features", ())] or [space.name]
            given = [bool(self.limits.range_of(name, space.name)) for name in names]
            parts.append(np.broadcast_to(given, space.size))
        # A limit covers what it is cast to, as in `verify`.
        low = np.minimum(region.low, region.low.astype(np.float32))
        high = np.maximum(region.high, region.high.astype(np.float32))
        is_clipped = np.concatenate(parts)
        return np.where(is_clipped, low, -inf), np.where(is_clipped, high, inf)

    def _brackets(
        self, centres: np.ndarray, predicted: np.ndarray, classes: int
    ) -> tuple[list[Bracket], list[Bracket]]:
        """Give a bracket for each input, and those of them that are not skipped."""
        wanted = self._labels(predicted, classes)
        brackets = [Bracket(*each) for each in zip(centres, wanted.tolist(), strict=True)]
        rows = np.flatnonzero((wanted == predicted) & (wanted != self.target))
        return brackets, [brackets[row] for row in rows]

    def _labels(self, predicted: np.ndarray, classes: int) -> np.ndarray:
        """Read the labels as classes. Without any, each input keeps its predicted class."""
        ready, labels = self.ready, self.ready.seeds.labels
        if labels is None:
            return predicted
        readings = label_readings(labels.reshape(len(labels), -1), (), classes)
        readings = [
            each.argmax(axis=1) if each.shape[1] == classes else each.ravel() for each in readings
        ]
        valid = [
            r for r in readings if len(r) == len(labels) and np.isin(r, np.arange(classes)).all()
        ]
        if not valid:
            raise InputError(
                f"The labels of {ready.seeds.origin} are not classes of {ready.model.name}. Give "
                f"numbers from 0 to {classes - 1}; without labels, the model's own answers "
                "are used."
            )
        return max(valid, key=lambda reading: (reading == predicted).sum()).astype(int)

    def _certificates(
        self, brackets: list[Bracket], predictions: np.ndarray, batch: Callable[[np.ndarray], Batch]
    ) -> list[Certificate]:
        results = []
        for row, (bracket, predicted) in enumerate(
            zip(brackets, predictions.tolist(), strict=True)
        ):
            label, point, found = bracket.label, bracket.counterexample, None
            skipped = "its class is the target" if label == self.target else None
            upper = None if point is None else bracket.upper
            if predicted != label:
                skipped, upper = "misclassified", 0.0 if self.target in (None, predicted) else None
            if point is not None:
                found = {name: rows[0] for name, rows in batch(point[None]).items()}
            radius, steps = float(bracket.radius), bracket.steps
            results.append(Certificate(row, label, predicted, radius, upper, found, skipped, steps))
        return results
