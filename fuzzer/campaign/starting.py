"""From what `run` was asked to a stored campaign and its first search."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from fuzzer.campaign.baseline import Baseline
from fuzzer.campaign.creation import create_store
from fuzzer.campaign.loading import ComparedModel, ModelLoader, target_options
from fuzzer.campaign.prior import PriorCampaign, domain_options, is_campaign
from fuzzer.campaign.reopening import Overrides
from fuzzer.campaign.resuming import isolated
from fuzzer.campaign.searching import search
from fuzzer.campaign.stored import store_errors
from fuzzer.engine.components import Components, assemble
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.executors import NeedsIsolation
from fuzzer.engine.provers import provers_for
from fuzzer.engine.settings import Budget, Settings
from fuzzer.engine.warm_up import warm_up
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.spec import SpecSource
from fuzzer.loading.preparation import Prepared, load_like, prepare, spare_parameters
from fuzzer.loading.source import Source
from fuzzer.objectives.claims import within_condition
from fuzzer.objectives.registry import definition_of
from fuzzer.options.types import PathLike
from fuzzer.reporting.live import Silent, Terminal
from fuzzer.reporting.results import Summary
from fuzzer.reporting.text import accuracy_line
from fuzzer.reporting.wording import counted
from fuzzer.targets.accuracy import Accuracy, measure_accuracy
from mutators.device import row_count


@dataclass(frozen=True, eq=False)
class Request:
    """`run`'s options, before any model or seed is loaded."""

    source: Source
    compared: Sequence[ComparedModel]
    objects: Mapping[str, Any]
    """The user's own parts, by name."""
    seeds: Any
    labels: Any
    spec: SpecSource | None
    profile: Any
    scaling: Scaling
    limits: Limits
    settings: Settings
    budget: Budget
    baseline: Baseline | None
    execution: ExecutionOptions
    trust: bool

    @property
    def needs_trust(self) -> bool:
        """Whether reopening the campaign will run code."""
        sources = [self.source, *(each.source for each in self.compared if each.source)]
        names_code = any(each.attribute for each in sources) or bool(self.settings.code_files())
        return self.trust or names_code


def start(request: Request, out: PathLike | None, verbose: bool) -> Summary:
    settings, baseline = request.settings, request.baseline
    display = Terminal() if verbose else Silent()
    prior = PriorCampaign(request.seeds) if is_campaign(request.seeds) else None
    traits = definition_of(settings.objective, request.objects).traits
    options = target_options(settings, traits, request.trust)
    loader = ModelLoader(request.source, settings, traits, options, request.execution)
    ready = _prepared(request, loader, prior)
    parts = _assembled(request, loader, ready)
    (goals, width), provers = warm_up(parts), provers_for(parts)
    if accuracy := _accuracy(parts, ready):
        display.say(accuracy_line(accuracy))
    if request.seeds is None:
        drawn = row_count(ready.seeds.rows)
        display.say(f"Seeds:    none given, so {drawn} were drawn at random from the domain")
    shaping = domain_options(request.limits, request.spec)
    facts = {
        "domain_options": prior.overlaid(shaping) if prior else shaping,
        "budget": asdict(request.budget),
        "needs_trust": request.needs_trust,
        "accuracy": accuracy and asdict(accuracy),
        "goals": goals,
        "coverage_width": width,
        **(baseline.record(parts.context) if baseline else {}),
    }
    # A head start would make the same model look worse than its baseline.
    inheritance = prior.inheritance if prior and not baseline else None
    if inheritance:
        count = counted(len(inheritance.seeds), "input")
        display.say(f"Seeds:    those of {request.seeds}; {count} that it found will be run first")
    with (
        store_errors(),
        create_store(out, loader, ready.model, parts, facts, inheritance) as store,
    ):
        given = Overrides.again(loader, parts)
        try:
            return search(parts, provers, store, request.budget, given, display)
        except NeedsIsolation as needed:
            carry_on = partial(isolated, store.directory, given, needed, verbose)
    return carry_on()


def _prepared(request: Request, loader: ModelLoader, prior: PriorCampaign | None) -> Prepared:
    target, name, on_host = loader.open(), loader.source.name, loader.needs_host
    if prior:
        given = domain_options(request.limits, request.spec)
        return prior.prepared(
            target, name, request.labels, given, request.limits, request.scaling, on_host
        )
    others = [each.source for each in request.compared]
    return prepare(
        target,
        name,
        seeds=request.seeds,
        labels=request.labels,
        spec=request.spec,
        scaling=request.scaling,
        limits=request.limits,
        seed=request.baseline.drawn_with if request.baseline else request.settings.seed,
        on_host=on_host,
        withheld=spare_parameters(request.source, others) if request.limits.stay_near else (),
    )


def _assembled(request: Request, loader: ModelLoader, ready: Prepared) -> Components:
    settings, seeds = request.settings, ready.seeds
    context = loader.context(
        ready.model, ready.domain, seeds.rows, seeds.labels, request.compared, request.objects
    )
    if settings.aim.property:
        context = replace(context, domain=within_condition(context))
    if request.baseline:
        context = request.baseline.applied_to(context)
    usual = None if request.profile is None else load_like(ready, request.profile, request.scaling)
    return assemble(settings, context, ready.model if settings.precision else None, usual)


def _accuracy(parts: Components, ready: Prepared) -> Accuracy | None:
    if (labels := ready.seeds.labels) is None:
        return None
    return measure_accuracy(parts.model, ready.seeds.rows, labels, parts.batch_size)
