"""Check `run`'s options, and turn them into settings, before any model or seed is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from corpus.novelty import INDEXES
from fuzzer.campaign.baseline import Baseline
from fuzzer.campaign.folder import require_free
from fuzzer.campaign.loading import ComparedModel
from fuzzer.campaign.prior import is_campaign, with_earlier_processor
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs.code import objects_by_name, part_name
from fuzzer.inputs.domain import Limits, norm_key, whole_sizes
from fuzzer.inputs.spec import output_names
from fuzzer.inputs.texts import Wording
from fuzzer.inputs.words import read_block_list, read_vocabulary
from fuzzer.loading.options import scaling_of
from fuzzer.loading.processors import beside_another, with_processor
from fuzzer.loading.source import Source
from fuzzer.objectives.metamorphic import BOUNDED
from fuzzer.objectives.registry import Definition
from fuzzer.objectives.traits import Traits
from fuzzer.options import keywords
from fuzzer.options.criteria import PAIRED, SINGLE, CoverageOptions, CriterionOptions
from fuzzer.options.objective import ObjectiveOptions, PlainObjectiveOptions
from fuzzer.options.run import RunOptions
from fuzzer.options.search import PrecisionOptions, SearchOptions
from fuzzer.options.shared import RuntimeOptions
from fuzzer.options.types import listed, paths
from fuzzer.properties.syntax import read_formula
from fuzzer.record.settings import Budget, Settings
from fuzzer.targets import PRECISIONS


@dataclass(frozen=True, eq=False)
class Request:
    """What a new campaign is asked to do."""

    options: RunOptions
    settings: Settings
    traits: Traits
    source: Source
    compared: Sequence[ComparedModel]
    objects: Mapping[str, Any]
    """The user's own parts, by name."""
    limits: Limits
    budget: Budget
    baseline: Baseline | None
    execution: ExecutionOptions
    inherits: bool = True
    """Whether seeds that are a campaign bring along what that has found."""

    @classmethod
    def of(cls, options: RunOptions, objective: Definition) -> "Request":
        compared = list(map(ComparedModel.of, listed(options.against)))
        settings = _settings(options, objective.traits, compared)
        objective.check(settings.objective_options, settings.gradients)
        is_endless = options.sweep and options.time is None
        budget = Budget.parse(replace(options, time="forever") if is_endless else options)
        baseline = None
        if options.baseline is not None:
            baseline = Baseline(options.baseline, settings, objective.traits)
            if options.time is None and options.executions is None:
                budget = baseline.budget(options.max_findings)
        if options.out is not None:
            require_free(Path(options.out))
        several = options.coverage, options.mutators, options.relation, options.oracle
        parts = [options.objective, options.scheduler, *(p for ps in several for p in listed(ps))]
        source = _source(options)
        return cls(
            options=options,
            settings=settings,
            traits=objective.traits,
            source=source,
            compared=[
                replace(each, source=each.source and beside_another(each.source, source))
                for each in compared
            ],
            objects=objects_by_name(parts),
            limits=_limits(options, settings, objective.traits),
            budget=budget,
            baseline=baseline,
            execution=ExecutionOptions.parse(options).completed(),
        )

    @property
    def needs_trust(self) -> bool:
        """Whether reopening the campaign will run code."""
        sources = [self.source, *(each.source for each in self.compared if each.source)]
        names_code = any(each.attribute for each in sources) or bool(self.settings.code_files())
        return self.options.trust or names_code


def _source(options: RunOptions) -> Source:
    source, seeds = Source.of(options.model), options.seeds
    if options.processor is None and is_campaign(seeds):
        return with_earlier_processor(source, seeds)
    seeds = seeds if options.vocabulary is None else None
    return with_processor(source, options.processor, seeds, scaling_of(options))


def _settings(options: RunOptions, traits: Traits, compared: Sequence[ComparedModel]) -> Settings:
    if options.precision not in (None, *PRECISIONS):
        raise unknown_name("precision", str(options.precision), PRECISIONS)
    if options.index not in INDEXES:
        raise unknown_name("index", options.index, INDEXES)
    coverage = _names(options.coverage) or ["logits" if traits.has_findings else "neuron"]
    coverage_options = CoverageOptions(**keywords(options, CriterionOptions))
    threshold = options.threshold
    if coverage[0] in (*SINGLE, *PAIRED):
        coverage_options, threshold = replace(coverage_options, threshold=threshold or 0.0), None
    elif coverage_options != CoverageOptions() or options.profile is not None:
        raise InputError(
            "These options are for a criterion. Name one with --coverage, as in --coverage kmnc."
        )
    return Settings(
        **keywords(options, SearchOptions, RuntimeOptions, PrecisionOptions),
        objective=part_name(options.objective),
        objective_options=_objective_options(options, compared),
        coverage=coverage,
        coverage_options=coverage_options,
        threshold=threshold,
        scheduler=part_name(options.scheduler),
        mutators=_names(options.mutators),
        oracles=_names(options.oracle),
        imports=[str(file.resolve()) for file in paths(options.imports)],
    )


def _objective_options(options: RunOptions, compared: Sequence[ComparedModel]) -> ObjectiveOptions:
    condition, claim, relations = options.condition, options.property, _names(options.relation)
    return ObjectiveOptions(
        **keywords(options, PlainObjectiveOptions),
        against=[each.name for each in compared],
        target=None if options.target is None else str(options.target),
        relation=relations,
        block_list=() if options.block_list is None else read_block_list(options.block_list),
        vocabulary=() if options.vocabulary is None else read_vocabulary(options.vocabulary),
        condition=None if condition is None else read_formula(condition, "--condition").text,
        property=None if claim is None else read_formula(claim, "--property").text,
        output_names=output_names(options.spec) if claim or relations else (),
    )


def _limits(options: RunOptions, settings: Settings, traits: Traits) -> Limits:
    is_bounded = BOUNDED in map(str.lower, settings.objective_options.relation)
    if options.size and (
        options.sweep or options.property or traits.generates_text or not traits.has_findings
    ):
        raise InputError(
            "--size is not for a sweep, a property, generated text or a test set, which are about "
            "the seeds' shapes. Remove it, or give seeds of the size that you want."
        )
    return Limits(
        range=options.range,
        epsilon=options.epsilon,
        norm=norm_key("inf" if options.norm is None else options.norm),
        mutate=listed(options.mutate),
        freeze=listed(options.freeze),
        constraint=options.constraint,
        size=whole_sizes(options.size or {}),
        fixed_size=options.fixed_size,
        stay_near=traits.compares_outputs and not options.sweep,
        is_norm_given=options.norm is not None,
        keep_categories=traits.uses_labels or is_bounded,
        tries_unseen=traits.judges_finiteness,
        wording=_wording(traits),
    )


def _wording(traits: Traits) -> Wording:
    if traits.judges_finiteness or "against" in traits.options:
        return "extreme"
    return "same meaning" if traits.compares_outputs else "free"


def _names(parts: object) -> list[str]:
    return list(map(part_name, listed(parts)))
