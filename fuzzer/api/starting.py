"""From what `run` was asked to a stored campaign and its first search."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from fuzzer.api.ancestor import Ancestor, domain_options, is_campaign
from fuzzer.api.arguments import PathLike
from fuzzer.api.baseline import Baseline
from fuzzer.api.creation import create_store
from fuzzer.api.lineup import Lineup, Opponent, target_options
from fuzzer.api.preparation import Prepared, load_like, prepare, spare_parameters
from fuzzer.api.reopening import Given
from fuzzer.api.resume import isolated
from fuzzer.api.searching import search
from fuzzer.api.source import Source
from fuzzer.api.stored import store_errors
from fuzzer.engine.executors import Fragile
from fuzzer.engine.hosting import Hosting
from fuzzer.engine.parts import Parts, assemble
from fuzzer.engine.provers import provers_for
from fuzzer.engine.rehearsal import rehearse
from fuzzer.engine.settings import Budget, Settings
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.spec import SpecSource
from fuzzer.objectives.claims import within_condition
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary
from fuzzer.report.text import accuracy_line
from fuzzer.report.wording import counted
from fuzzer.targets.accuracy import Accuracy, measure_accuracy
from mutators.device import row_count


@dataclass(frozen=True, eq=False)
class Request:
    """`run`'s options, before any model or seed is loaded."""

    source: Source
    opponents: Sequence[Opponent]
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
    hosting: Hosting
    trust: bool

    @property
    def needs_trust(self) -> bool:
        """Whether reopening the campaign will run code."""
        sources = [self.source, *(each.source for each in self.opponents if each.source)]
        names_code = any(each.attribute for each in sources) or bool(self.settings.code_files())
        return self.trust or names_code


def start(request: Request, out: PathLike | None, verbose: bool) -> Summary:
    settings, baseline = request.settings, request.baseline
    display = Terminal() if verbose else Silent()
    ancestor = Ancestor(request.seeds) if is_campaign(request.seeds) else None
    options = target_options(settings, request.trust)
    lineup = Lineup(request.source, settings, options, request.hosting)
    ready = _prepared(request, lineup, ancestor)
    parts = _assembled(request, lineup, ready)
    (goals, width), provers = rehearse(parts), provers_for(parts)
    if accuracy := _accuracy(parts, ready):
        display.say(accuracy_line(accuracy))
    if request.seeds is None:
        drawn = row_count(ready.seeds.rows)
        display.say(f"Seeds:    none given, so {drawn} were drawn at random from the domain")
    shaping = domain_options(request.limits, request.spec)
    facts = {
        "domain_options": ancestor.overlaid(shaping) if ancestor else shaping,
        "budget": asdict(request.budget),
        "needs_trust": request.needs_trust,
        "accuracy": accuracy and asdict(accuracy),
        "goals": goals,
        "coverage_width": width,
        **(baseline.record(parts.subject) if baseline else {}),
    }
    # A head start would make the same model look worse than its baseline.
    inheritance = ancestor.inheritance if ancestor and not baseline else None
    if inheritance:
        count = counted(len(inheritance.seeds), "input")
        display.say(f"Seeds:    those of {request.seeds}; {count} that it found will be run first")
    with (
        store_errors(),
        create_store(out, lineup, ready.model, parts, facts, inheritance) as store,
    ):
        given = Given.again(lineup, parts)
        try:
            return search(parts, provers, store, request.budget, given, display)
        except Fragile as fragile:
            carry_on = partial(isolated, store.directory, given, fragile, verbose)
    return carry_on()


def _prepared(request: Request, lineup: Lineup, ancestor: Ancestor | None) -> Prepared:
    target, name, on_host = lineup.open(), lineup.source.name, lineup.needs_host
    if ancestor:
        given = domain_options(request.limits, request.spec)
        return ancestor.prepared(
            target, name, request.labels, given, request.limits, request.scaling, on_host
        )
    others = [each.source for each in request.opponents]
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


def _assembled(request: Request, lineup: Lineup, ready: Prepared) -> Parts:
    settings, seeds = request.settings, ready.seeds
    subject = lineup.subject(
        ready.model, ready.domain, seeds.rows, seeds.labels, request.opponents, request.objects
    )
    if settings.aim.property:
        subject = replace(subject, domain=within_condition(subject))
    if request.baseline:
        subject = request.baseline.applied_to(subject)
    usual = None if request.profile is None else load_like(ready, request.profile, request.scaling)
    return assemble(settings, subject, ready.model if settings.precision else None, usual)


def _accuracy(parts: Parts, ready: Prepared) -> Accuracy | None:
    if (labels := ready.seeds.labels) is None:
        return None
    return measure_accuracy(parts.model, ready.seeds.rows, labels, parts.batch_size)
