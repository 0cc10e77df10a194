"""A campaign's models and objective at another size than the seeds'.

Each size has models, a domain and a calibration of its own, on the runtimes that are already
loaded. So objectives, attacks, blame and the minimiser all see inputs of one shape.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from corpus.schema import SIZE
from fuzzer.errors import InputError, ModelError, reason
from fuzzer.inputs.resizing import Resizer
from fuzzer.inputs.sizes import FAULTY, REFUSED, SEARCHED, UNREAD, Size, label
from fuzzer.objectives import NON_FINITE, Cause, Company
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.facts import SeedFacts
from fuzzer.processes import ProcessFailure
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.model import Model
from fuzzer.targets.sizes import Answer, answer_of
from fuzzer.triage import death_cause, exception_cause
from fuzzer.triage.replay import Replayer
from mutators.device import Batch, row_count, spread_rows, take_rows
from mutators.domain import Domain

_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 32
_SLIVER = 0.5  # Of a seed.
_KEPT_ACTIVATIONS = 1 << 26  # Of all the open sizes together: a runtime may hold one row's.
_FOR_EVERY_SIZE = ("task", "kinds", "names", "sequence axes", "tolerance of ")
"""How the keys begin of what outputs mean, which a few resized seeds would only blur."""
_UNDER_WINDOW = re.compile(
    r"output size is too small|invalid computed output size|pool.*(negative|smaller than kernel)",
    re.IGNORECASE,
)
_REFUSAL_REPAIR = (
    "Export it with this axis dynamic, and with no size turned into a constant. If it is meant "
    "for fewer sizes, say so with --size or --fixed-size."
)
Build = Callable[[ObjectiveContext, Model | None], Replayer]
"""From a context, and its model at full precision if it is run in less."""


class Site(NamedTuple):
    """One seed at one size, and what judges the inputs that descend from it."""

    seed: Batch
    place: int
    """For the replayer."""
    replayer: Replayer
    domain: Domain


@dataclass(frozen=True)
class Resized:
    """A campaign at one size."""

    resize: Resizer
    outcome: str
    replayer: Replayer
    context: ObjectiveContext | None = None
    """If the size can be searched. Its seeds are only a sample."""


@dataclass(frozen=True)
class _SizedReplayer(Replayer):
    size: Size = field(default_factory=dict)
    faults: Callable[[Batch], list[Cause]] | None = None
    """In place of the objective, at a size for which it cannot be built."""

    def causes(
        self,
        row: Batch,
        seed: int,
        recorded: Mapping[str, Any] | None = None,
        company: Company | None = None,
    ) -> list[Cause]:
        found = self.faults(row) if self.faults else super().causes(row, seed, recorded, company)
        # The goals are those of the seeds' size, where the search goes on.
        return [replace(c, details=c.details | {SIZE: dict(self.size)}, goals=()) for c in found]


class OtherSizes:
    """Opens each size when it is first needed, and keeps the latest."""

    def __init__(self, context: ObjectiveContext, replayer: Replayer, build: Build) -> None:
        self._context, self.replayer, self._build = context, replayer, build
        self._models = [context.model, *context.others]
        self._open: dict[str, Resized] = {}
        self.unjudged: dict[str, str] = {}
        """By label: why the objective could not be built for a size."""

    def site(self, size: Size | None, place: int) -> Site:
        """Give the seed in that `place`, at a size or else as it is."""
        context, seed = self._context, take_rows(self._context.seeds, [place])
        if not size:
            return Site(seed, place, self.replayer, context.domain)
        resized = self.at(size)
        seed, replayer = resized.resize(seed), resized.replayer
        if resized.context:
            context.sizes.calibrations.setdefault(label(size), resized.context.calibration)
            replayer = _for_seed(replayer, replace(resized.context, seeds=seed))
        return Site(seed, 0, replayer, resized.resize.domain)

    def resizer(self, size: Size) -> Resizer:
        return Resizer(self._context.domain, self._context.sizes.axes, size)

    def at(self, size: Size) -> Resized:
        resized = self._open.pop(label(size), None) or self._opened(size)
        self._open[label(size)] = resized
        while len(self._open) > 1 and (self._context.sandboxes or self._is_crowded):
            del self._open[next(iter(self._open))]
        return resized

    def sample_count(self, size: Size) -> int:
        """Give the number of seeds on which a size is calibrated."""
        context = self._context
        count = int(context.batch_size / max(context.sizes.growth(size), 1)) // 4
        return min(max(count, _FEWEST_SAMPLES), _MOST_SAMPLES, row_count(context.seeds))

    @property
    def _is_crowded(self) -> bool:
        contexts = filter(None, (each.context for each in self._open.values()))
        models = (model for each in contexts for model in (each.model, *each.others))
        return sum(model.activations for model in models) > _KEPT_ACTIVATIONS

    def _opened(self, size: Size) -> Resized:
        resize = self.resizer(size)

        def unsearched(outcome: str) -> Resized:
            replayer = _SizedReplayer(**vars(self.replayer), size=size, faults=self._faults)
            return Resized(resize, outcome, replayer)

        row, answers = resize(self._context.model.row), list[Answer]()
        try:
            answers = [answer_of(model, row) for model in self._models]
            if not all(isinstance(each, dict) for each in answers):
                is_refused = self._is_refused(answers, row, resize.domain)
                return unsearched(REFUSED if is_refused else FAULTY)
            context, replayer = self._built(size, resize)
            lost = set(replayer.harness.uncompared) - set(self.replayer.harness.uncompared)
            if not lost:
                sized = _SizedReplayer(**vars(replayer), size=size)
                return Resized(resize, SEARCHED, sized, context)
            why = f"no verdict covers the output {min(lost)}"
        except Exception as error:
            if not (isinstance(error, InputError) or shortage(error)):
                raise
            why = reason(error)
        if answers and self._faults(row):
            return unsearched(FAULTY)
        if answers and self._context.sizes.growth(size) <= _SLIVER:
            return unsearched(UNREAD)
        self.unjudged[label(size)] = why
        return unsearched(why)

    def _built(self, size: Size, resize: Resizer) -> tuple[ObjectiveContext, Replayer]:
        usual, exact = self._context, self.replayer.in_float32
        rows = spread_rows(row_count(usual.seeds), self.sample_count(size))
        seeds, domain = resize(take_rows(usual.seeds, rows)), resize.domain
        model, *others = (each.resized(seeds, domain) for each in self._models)
        calibration = usual.sizes.calibrations.get(label(size)) or {
            k: value for k, value in usual.calibration.items() if k.startswith(_FOR_EVERY_SIZE)
        }
        growth = max(usual.sizes.growth(size), model.activations / usual.model.activations, 1)
        context = replace(
            usual,
            model=model,
            others=others,
            domain=domain,
            seeds=seeds,
            labels=None,
            gauge=None,
            batch_size=1 << max(int(usual.batch_size / growth), 1).bit_length() - 1,
            calibration=dict(calibration),
            usual_calibration=usual.calibration,
        )
        in_float32 = exact.model.resized(seeds, domain) if exact else None
        with np.errstate(all="ignore"):
            return context, self._build(context, in_float32)

    def _is_refused(self, answers: list[Answer], row: Batch, domain: Domain) -> bool:
        """Say whether a size is outside the domain.

        Where one runtime refuses a window that is larger than its input, another gives an empty
        tensor, or pools what there is. So if any model raises, those are refusals too.
        """
        pairs = zip(self._models, answers, strict=True)
        takers = [model for model, answer in pairs if not isinstance(answer, ModelError)]
        if any(isinstance(a, ProcessFailure) for a in answers):
            return False
        errors = (each for each in answers if isinstance(each, ModelError))
        if all(_UNDER_WINDOW.search(f"{each.site} {each.message}") for each in errors):
            takers = [model for model in takers if not _pools(model)]
        return all(_empty(model.resized(row, domain)) - _empty(model) for model in takers)

    def _faults(self, row: Batch) -> list[Cause]:
        """Say why a row fails before any value is judged."""
        answers = [answer_of(model, row) for model in self._models]
        if all(isinstance(each, ModelError) for each in answers):
            return []
        first, outputs = self._models[0], []
        for model, answer in zip(self._models, answers, strict=True):
            other = None if model is first else model.name
            if isinstance(answer, ProcessFailure):
                return [death_cause(answer, other)]
            if isinstance(answer, ModelError):
                cause = exception_cause(answer, other)
                return [replace(cause, details=cause.details | {"repair": _REFUSAL_REPAIR})]
            if lost := _newly_non_finite(model, answer):
                name = NON_FINITE + " in the other model" * bool(other)
                return [Cause(name, {"effect": "output", "outputs": lost})]
            outputs.append(answer)
        others = zip(self._models[1:], outputs[1:], strict=True)
        return [c for each in others if (c := _other_shape(first, outputs[0], *each))][:1]


def _for_seed(replayer: Replayer, context: ObjectiveContext) -> Replayer:
    exact = replayer.in_float32 and _for_seed(replayer.in_float32, context)
    return replace(replayer, facts=SeedFacts(replayer.objective, context), in_float32=exact)


def _newly_non_finite(model: Model, outputs: Batch) -> list[str]:
    usual = model.usual_outputs
    finite = (name for name in model.outputs if np.isfinite(usual[name]).all())
    return [name for name in finite if not np.isfinite(outputs.get(name, 0)).all()]


def _pools(model: Model) -> bool:
    return any("pool" in op.kind.lower() or op.kind == "mean" for op in model.graph.ops)


def _empty(model: Model) -> set[str]:
    """Name the tensors that follow from the input and have no elements."""
    return {name for name, info in model.info.items() if 0 in info.shape} & model.graph.varying


def _other_shape(first: Model, own: Batch, second: Model, theirs: Batch) -> Cause | None:
    """Find outputs that have the same size for the seeds, and another here."""

    def sizes(model: Model, outputs: Batch) -> dict[str, tuple[int, int]]:
        usual = {n: prod(model.info[model.graph.outputs[n]].shape) for n in model.outputs}
        return {name: (size, outputs[name].size) for name, size in usual.items() if name in outputs}

    others = sizes(second, theirs).values()
    for name, (usual, now) in sizes(first, own).items():
        rivals = [size for was, size in others if was == usual]
        if rivals and now not in rivals:
            other = Path(second.name).name
            message = f"gives {now:,} numbers in {name}, and {other} gives {rivals[0]:,}"
            details = {"effect": "shape", "message": message, "repair": _REFUSAL_REPAIR}
            return Cause("another shape in the other model", details)
    return None
