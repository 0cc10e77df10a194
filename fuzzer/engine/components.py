"""Turn settings into the parts that a search is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus.novelty import Index
from corpus.schedulers import SCHEDULERS, Scheduler
from fuzzer.criteria import Coverage
from fuzzer.criteria.activations import Activations
from fuzzer.criteria.coverage import CriterionCoverage
from fuzzer.criteria.criteria import Profile
from fuzzer.criteria.neurons import Neurons
from fuzzer.criteria.survey import profile_of
from fuzzer.engine.placement import new_index
from fuzzer.errors import unknown_name
from fuzzer.inputs.code import own_part
from fuzzer.objectives import Objective
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.facts import SeedFacts
from fuzzer.objectives.harness import Harness
from fuzzer.objectives.protocols import SuggestsCoverage
from fuzzer.objectives.registry import definition_of
from fuzzer.objectives.traits import Traits
from fuzzer.options.criteria import CLUSTERS, PROFILED
from fuzzer.record.settings import Settings
from fuzzer.targets.model import Model
from fuzzer.triage.replay import Replayer
from fuzzer.triage.sizes import OtherSizes
from mutators import Mutator, built_in_mutators
from mutators.device import Batch
from mutators.domain import Domain
from mutators.thresholds import Thresholds


@dataclass(frozen=True)
class Components:
    settings: Settings
    context: ObjectiveContext
    replayer: Replayer
    coverage: Coverage | None
    mutators: Mapping[str, Mutator]
    scheduler: Scheduler
    sizes: OtherSizes

    @property
    def model(self) -> Model:
        return self.context.model

    @property
    def domain(self) -> Domain:
        return self.context.domain

    @property
    def batch_size(self) -> int:
        return self.context.batch_size

    @property
    def objective(self) -> Objective:
        return self.replayer.objective

    @property
    def is_ranked(self) -> bool:
        return self.replayer.is_ranked

    @property
    def traits(self) -> Traits:
        return self.harness.traits

    @property
    def facts(self) -> SeedFacts:
        return self.replayer.facts

    @property
    def harness(self) -> Harness:
        return self.replayer.harness

    @property
    def randomness(self) -> list[str]:
        """A sentence for each model that is random."""
        return [
            f"{Path(model.name).name} is random. {self._treatment_of_noise(model)}"
            for model in dict.fromkeys(self.harness.models)
            if model.is_random
        ]

    def _treatment_of_noise(self, model: Model) -> str:
        if model.repeats and not (model.batched and self.harness.comparing):
            return "It is made to draw the same noise in every call."
        if model is self.model and self.harness.comparing:
            return "Only differences beyond its own noise count."
        return "Its noise cannot be fixed, so a finding may not reproduce."

    def new_index(self, width: int) -> Index:
        return new_index(self.settings.index, self.model.device, width)


def assemble(
    settings: Settings,
    context: ObjectiveContext,
    in_float32: Model | None,
    profile: Batch | None = None,
) -> Components:
    """Build the objective, the coverage, the mutators and the scheduler.

    `profile` has the inputs that set each neuron's range, if those are not the seeds.
    """
    if settings.criterion:
        context = replace(context, gauge=_gauge(settings, context, profile or context.seeds))
    objects, replayer = context.objects, replayer_for(settings, context, in_float32)
    coverage: Coverage | None = context.gauge
    names = ["logits" if name == CLUSTERS else name for name in settings.coverage]
    if names != ["none"] and not coverage and (context.model.outputs or names != ["logits"]):
        if names == ["logits"] and isinstance(replayer.objective, SuggestsCoverage):
            names = replayer.objective.coverage
        coverage = own_part(names[0], objects, "vectors") or Activations(context.model, names)
    known = built_in_mutators(context.domain) | _at_thresholds(context)
    mutators = {
        name: own_part(name, objects, "__call__") or _built_in("mutator", name, known)
        for name in settings.mutators or known
    }
    scheduler = own_part(settings.scheduler, objects, "__call__")
    scheduler = scheduler or _built_in("scheduler", settings.scheduler, SCHEDULERS)
    sizes = other_sizes(settings, context, replayer)
    return Components(settings, context, replayer, coverage, mutators, scheduler, sizes)


def _at_thresholds(context: ObjectiveContext) -> dict[str, Mutator]:
    """Give the mutator for the splits of trees that are compared, if any can be read."""
    trees = [m for m in (context.model, *context.others) if m.target.traits.may_be_trees]
    if not (context.others and trees):
        return {}
    from fuzzer.verification.trees.loading import thresholds_of

    found = (thresholds_of(model, context.domain) for model in trees)
    mutator = Thresholds(context.domain, list(filter(None, found)))
    return {"threshold": mutator} if mutator.pools else {}


def other_sizes(settings: Settings, context: ObjectiveContext, replayer: Replayer) -> OtherSizes:
    return OtherSizes(context, replayer, partial(replayer_for, settings))


def _gauge(settings: Settings, context: ObjectiveContext, known: Batch) -> CriterionCoverage:
    name, profile = str(settings.criterion), None
    neurons = Neurons(context.model, settings.coverage_options)

    def ranges() -> list[list[float]]:
        found = profile_of(context.model, neurons, known, context.batch_size)
        return [found.low.tolist(), found.high.tolist()]

    if name in PROFILED:
        profile = Profile(*np.array(context.settled("profile", ranges), np.float32))
    return CriterionCoverage(name, neurons, profile)


def replayer_for(
    settings: Settings, context: ObjectiveContext, in_float32: Model | None
) -> Replayer:
    definition = definition_of(settings.objective, context.objects)
    objective = definition.build(context)
    exact = None
    if in_float32:
        exact = replayer_for(settings, replace(context, model=in_float32, is_searching=False), None)
    facts = SeedFacts(objective, context)
    return Replayer(Harness(objective, context.model), definition.name, facts, exact)


def _built_in(role: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise unknown_name(role, name, [*known, "FILE.py:NAME"])
    return known[name]
