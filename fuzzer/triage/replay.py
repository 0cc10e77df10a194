"""Run one input alone on the real runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fuzzer.objectives import Cause, Explained, Objective, Results, Verdict, execute
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.facts import SeedFacts
from fuzzer.objectives.misclassification import Misclassification
from fuzzer.objectives.nan import NonFinite
from fuzzer.targets import RAISED
from fuzzer.targets.model import Model
from fuzzer.triage import death_cause, exception_cause
from fuzzer.triage.blame import Blame
from mutators.device import Batch, row_count


@dataclass(frozen=True)
class Replayer:
    """Seeds are given by their place among those that `facts` knows."""

    model: Model
    objective: Objective
    name: str
    facts: SeedFacts
    in_float32: "Replayer | None" = None
    """The same test at full precision, if the model is run in less."""

    @property
    def is_ranked(self) -> bool:
        """Whether the best finding is the one with the largest margin, and not the nearest."""
        return getattr(self.objective, "ranked", False)

    def causes(
        self, row: Batch, seed: int, recorded: Mapping[str, Any] | None = None
    ) -> list[Cause]:
        """Why the batch of one `row` fails, if it does.

        Kernels round differently in a batch, so only a failure that survives this is a finding.
        `recorded` are the details of a finding that is being replayed.
        """
        with np.errstate(all="ignore"):
            causes = self._causes(self.model.device.put_batch(row), seed, recorded or {})
        if not (causes and self.in_float32):
            return causes
        facts = {
            "precision": self.model.target.environment["precision"],
            "float32_fails_too": bool(self.in_float32.causes(row, seed)),
        }
        return [replace(cause, details=cause.details | facts) for cause in causes]

    def verdict(self, batch: Batch, seed: int) -> Verdict:
        """On many inputs of one seed at once, in NumPy. It proves nothing."""
        batch, fetch = self.model.device.put_batch(batch), self.model.device.fetch
        with np.errstate(all="ignore"):
            results = execute(self.objective, self.model, batch, self._raised)
            verdict = self.objective.judge(*results, *self._facts(seed, row_count(batch)))
        found = verdict.including(results[0].get(RAISED))
        return Verdict(*(None if each is None else fetch(each) for each in vars(found).values()))

    @property
    def _raised(self) -> list[str]:
        return [RAISED] * (RAISED in self.model.graph.outputs)

    def _causes(self, row: Batch, seed: int, recorded: Mapping[str, Any]) -> list[Cause]:
        model, objective = self.model, self.objective
        for run in objective.runs:
            sandbox = (run.model or model).sandbox
            if sandbox and (death := sandbox.fate(partial(run.on, model, names=run.tensors), row)):
                return [death_cause(death, run.model.name if run.model else None)]
        if isinstance(objective, NonFinite):
            if error := model.error(row):
                return [exception_cause(error)]
            return [cause] if (cause := Blame(model, objective, row).cause()) else []
        results = execute(objective, model, row, self._raised)
        if self._raised and results[0][RAISED].any() and (error := model.error(row)):
            return [exception_cause(error)]
        if isinstance(objective, Checklist):
            results = self._as_the_user_sees(row, results)
        results += self._facts(seed, 1)
        if isinstance(objective, Misclassification):
            results[-1] |= self.model.device.put_batch(objective.recalled(recorded))
        if isinstance(objective, Explained):
            return objective.explain(row, results)
        verdict = objective.judge(*results)
        failed = model.device.fetch(verdict.failed)[0]
        return [Cause(self.name, goals=(0,) * (verdict.distances.ndim == 1))] * bool(failed)

    def _as_the_user_sees(self, row: Batch, results: Results) -> list[Batch]:
        """Reading an inner tensor can change how a runtime fuses and rounds the outputs."""
        plain = []
        for run, tensors in zip(self.objective.runs, results, strict=True):
            graph = (run.model or self.model).graph
            outputs = [name for name in run.tensors if name in graph.outputs]
            is_tapped = any(name in graph.producers for name in set(run.tensors) - set(outputs))
            plain.append(tensors | run.on(self.model, row, outputs) if is_tapped else tensors)
        return plain

    def _facts(self, seed: int, rows: int) -> list[Batch]:
        facts = self.facts.of(np.full(rows, seed))
        return [] if facts is None else [self.model.device.put_batch(facts)]
