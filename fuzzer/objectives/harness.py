"""Run a batch through an objective's models, and judge it by the objective and by what fails them
all: an exception, a death, and an output that is not finite."""

from collections.abc import Sequence
from functools import cached_property, reduce
from math import isinf
from pathlib import Path

import numpy as np

from fuzzer.graph.risks import Risks
from fuzzer.objectives import READING, Company, Objective, Results, Run, Verdict
from fuzzer.objectives.protocols import Comparing, Traceable
from fuzzer.objectives.traits import traits_of
from fuzzer.outputs.heads import UNWATCHED
from fuzzer.targets import FURTHER, RAISED
from fuzzer.targets.agreement import are_close, has_floats
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import unread_outputs
from mutators.device import Array, Batch, flat, row_count, take_rows

_NON_FINITE = 1 << 28
"""A signature for each run, above those of the objectives' own checks."""
_SAME_OUTPUTS = 0.01


class Harness:
    def __init__(self, objective: Objective, model: Model) -> None:
        self.objective, self.model = objective, model
        self.runs = list(objective.runs)
        self.models = [run.model or model for run in self.runs]
        self.traits = traits_of(objective)
        self.is_pure = isinstance(objective, Traceable) and objective.is_pure
        self.comparing = objective if isinstance(objective, Comparing) else None
        self._masks = set().union(*map(_output_masks, dict.fromkeys(self.models)))

    @property
    def uncompared(self) -> list[str]:
        """The outputs that no verdict covers, each with the reason."""
        unread = [
            f"{name} of {Path(model.name).name}, which cannot be read"
            for model in dict.fromkeys(self.models)
            for name in unread_outputs(model)
            if self.comparing or name not in model.target.traits.unread_labels
        ]
        if self.traits.judges_finiteness and not unread and set(self.model.outputs) <= {FURTHER}:
            unread = [f"of {Path(self.model.name).name}, which returns no number"]
        return [*unread, *(self.comparing.uncompared if self.comparing else ())]

    def run(self, batch: Batch, extra: Sequence[str] = ()) -> list[Batch]:
        """Give the tensors of each run, with its outputs. The first run also reads `extra`."""
        return [
            run.on(self.model, batch, (*names, *(() if number else extra)))
            for number, (run, names) in enumerate(zip(self.runs, self._names, strict=True))
        ]

    def as_served(
        self, batch: Batch, results: Results, company: Company | None = None
    ) -> list[Batch]:
        """Give the results, with the outputs that a user's own call gives, in `company` if there is
        any.

        Reading an inner tensor can change how a runtime fuses and rounds, and which code it runs.
        """
        served = [{n: v for n, v in each.items() if not n.startswith(READING)} for each in results]
        for number, (run, model) in enumerate(zip(self.runs, self.models, strict=True)):
            tensors = served[number]
            is_mixed = company or (model.mixes_rows and row_count(batch) > 1)
            if run.among is None and (is_mixed or self.is_watched(number, tensors)):
                outputs = self.outputs(number, batch, company)
                tensors.pop(RAISED, None)
                if not are_close(outputs, tensors, _SAME_OUTPUTS, model.device):
                    tensors[UNWATCHED] = model.device.put(np.ones(row_count(batch), bool))
                by_tensor = {model.graph.outputs.get(n, n): v for n, v in outputs.items()}
                tensors |= outputs | {n: v for n, v in by_tensor.items() if n in tensors}
        return served

    def outputs(self, number: int, batch: Batch, company: Company | None = None) -> Batch:
        """Give the outputs that one run's model serves for a batch, or for one row in its
        `company`."""
        run, model = self.runs[number], self.models[number]
        if not (company and model.takes_batches):
            return model.serve(run.inputs(batch))
        company = Company(model.device.put_batch(company.others), company.place)
        return take_rows(model.serve(run.inputs(company.around(batch))), [company.place])

    def is_watched(self, number: int, names: Sequence[str] | Batch) -> bool:
        """Say whether a run that reads these tensors may differ from the call that a user makes."""
        run, graph = self.runs[number], self.models[number].graph
        ends = {*graph.outputs, *graph.outputs.values()}
        inner = (name for name in names if name not in ends)
        return run.as_written or any(n in graph.producers or n in graph.layers for n in inner)

    def judge(self, results: Results) -> Verdict:
        """Judge the results, with every array on the model's device.

        Each kind of fault has its own signature.
        """
        xp = self.model.device.xp
        # An objective may answer in NumPy, wherever the model runs.
        verdict = self.objective.judge(*results).mapped(self._placed)
        if (faults := self._faults(results)) is None:
            return verdict
        # Such a row has no outputs to speak of, so what was measured on them means nothing.
        is_lost, own = faults != 0, 0 if verdict.signatures is None else verdict.signatures
        distances = xp.where(
            is_lost.reshape(-1, *[1] * (verdict.distances.ndim - 1)), xp.inf, verdict.distances
        )
        margins = None if verdict.margins is None else xp.where(is_lost, 0.0, verdict.margins)
        sizes = verdict.differences
        sizes = None if sizes is None else xp.where(is_lost, -1.0, sizes)
        signatures = xp.where(is_lost, faults, own)
        return Verdict(verdict.failed | is_lost, distances, signatures, margins, sizes)

    def non_finite(self, number: int, tensors: Batch) -> dict[str, Array]:
        """Mark, for each of a run's outputs that may hold any, the rows with a NaN or with an
        infinity that is no mask."""
        device, found = self.model.device, {}
        for name in self.models[number].outputs:
            if has_floats(values := tensors[name]):
                is_fine = device.xp.isfinite(values)
                if not (device.is_host and is_fine.all()):
                    is_fine = reduce(
                        lambda fine, mask: fine | (values == mask), self._masks, is_fine
                    )
                    found[name] = device.row_any(flat(~is_fine))
        return found

    def _faults(self, results: Results) -> Array | None:
        """Give each row minus its kind of error, or a signature for non-finite outputs, or 0."""
        xp, faults = self.model.device.xp, []
        for number, tensors in enumerate(results[: len(self.runs)]):
            rows = (
                () if self.traits.judges_finiteness else self.non_finite(number, tensors).values()
            )
            faults += [xp.where(each, _NON_FINITE + number, 0) for each in rows]
        raised = [-self._placed(each[RAISED]) for each in results if RAISED in each]
        faults = raised + faults
        return reduce(lambda a, b: xp.where(a != 0, a, b), faults) if faults else None

    def _placed(self, values: Array) -> Array:
        return self.model.device.put(values) if isinstance(values, np.ndarray) else values

    @cached_property
    def _names(self) -> list[tuple[str, ...]]:
        def with_outputs(run: Run, model: Model) -> tuple[str, ...]:
            added = () if self.traits.judges_finiteness else model.outputs
            return tuple(dict.fromkeys((*run.tensors, *added)))

        return list(map(with_outputs, self.runs, self.models))


def _output_masks(model: Model) -> set[float]:
    """Give the infinities that the model gives on purpose."""
    has_constant = any(isinf(end) for info in model.info.values() for end in info.span or ())
    if not (has_constant or any(op.kind == "log" for op in model.graph.active_ops)):
        return set()
    masks = Risks(model.graph, model.info, gradients=False).masks
    return {value for tensor in model.graph.outputs.values() for value in masks.get(tensor, ())}
