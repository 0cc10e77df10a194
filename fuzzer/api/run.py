from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.campaign.baseline import Baseline
from fuzzer.campaign.creation import require_free
from fuzzer.campaign.loading import ComparedModel
from fuzzer.campaign.prior import default_objective
from fuzzer.campaign.starting import Request, start
from fuzzer.criteria.options import PAIRED, SINGLE, CoverageOptions
from fuzzer.demo import EXAMPLES
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.settings import Budget, Settings
from fuzzer.errors import InputError
from fuzzer.inputs.code import objects_by_name, part_name
from fuzzer.inputs.domain import Limits, PerInput, Radius, norm_key
from fuzzer.inputs.scaling import Numbers, Range, Scaling
from fuzzer.inputs.spec import SpecSource, output_names
from fuzzer.inputs.words import read_block_list, read_vocabulary
from fuzzer.loading.source import Source
from fuzzer.objectives.metamorphic import BOUNDED
from fuzzer.objectives.options import ObjectiveOptions
from fuzzer.objectives.registry import definition_of
from fuzzer.options.types import PathLike, Paths, listed, paths
from fuzzer.properties.syntax import read_formula
from fuzzer.reporting.live import Terminal
from fuzzer.reporting.results import Summary


def run(
    model: Any = None,
    *,
    objective: Any = None,
    seeds: Any = None,
    labels: Any = None,
    spec: SpecSource | None = None,
    scale: Numbers = None,
    mean: Numbers = None,
    std: Numbers = None,
    range: PerInput[Range] = None,
    epsilon: PerInput[Radius] = None,
    norm: str | float | None = None,
    constraint: str | None = None,
    mutate: str | Sequence[str] = (),
    freeze: str | Sequence[str] = (),
    signature: str | None = None,
    precision: str | None = None,
    gradients: bool = False,
    against: Any = (),
    task: str | None = None,
    tolerance: float | None = None,
    min_margin: float | None = None,
    decision_threshold: float | None = None,
    target: int | str | None = None,
    relation: Any = (),
    sweep: int | None = None,
    condition: str | PathLike | None = None,
    property: str | PathLike | None = None,
    block_list: PathLike | Sequence[str] | None = None,
    vocabulary: Any = None,
    length: int | None = None,
    oracle: Any = (),
    coverage: Any = None,
    threshold: float | None = None,
    scaled: bool = False,
    per_unit: bool = False,
    profile: Any = None,
    sections: int = CoverageOptions.sections,
    top: int = CoverageOptions.top,
    value_ratio: float | None = None,
    value_change: float | None = None,
    distance: float = CoverageOptions.distance,
    index: str = "faiss",
    scheduler: Any = "productive",
    mutators: Any = (),
    guidance: bool = True,
    time: float | str | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    baseline: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    max_corpus: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    isolate: bool = False,
    timeout: float | str | None = None,
    max_memory: int | str | None = None,
    max_disk: int | str | None = None,
    imports: Paths = (),
    trust: bool = False,
    out: PathLike | None = None,
    verbose: bool = False,
) -> Summary:
    """Search for inputs that break `model`: a path, `FILE.py:NAME`, an object or a function.

    The options are those of `fuzz run`. With no model, the objective's bundled example is used.
    """
    if objective is None:
        objective = default_objective(seeds, precision, gradients)
    definition = definition_of(part_name(objective), objects_by_name([objective]))
    if model is None:
        return run(**_with_example(locals()))
    coverage = listed(coverage) or ["logits" if definition.traits.has_findings else "neuron"]
    mutators, relations, oracles = listed(mutators), listed(relation), listed(oracle)
    compared = list(map(ComparedModel.of, listed(against)))
    aim = ObjectiveOptions(
        task=task,
        tolerance=tolerance,
        min_margin=min_margin,
        decision_threshold=decision_threshold,
        against=[each.name for each in compared],
        target=None if target is None else str(target),
        relation=list(map(part_name, relations)),
        sweep=sweep,
        block_list=() if block_list is None else read_block_list(block_list),
        vocabulary=() if vocabulary is None else read_vocabulary(vocabulary),
        length=length,
        condition=None if condition is None else read_formula(condition, "--condition").text,
        property=None if property is None else read_formula(property, "--property").text,
        output_names=output_names(spec) if property or relations else (),
    )
    rules = CoverageOptions(
        0.0, scaled, per_unit, sections, top, value_ratio, value_change, distance
    )
    if coverage[0] in (*SINGLE, *PAIRED):
        rules, threshold = replace(rules, threshold=threshold or 0.0), None
    elif rules != CoverageOptions() or profile is not None:
        raise InputError(
            "These options are for a criterion. Name one with --coverage, as in --coverage kmnc."
        )
    settings = Settings(
        objective=part_name(objective),
        gradients=gradients,
        coverage=list(map(part_name, coverage)),
        threshold=threshold,
        index=index,
        scheduler=part_name(scheduler),
        mutators=list(map(part_name, mutators)),
        guidance=guidance,
        seed=seed,
        threads=threads,
        device=device,
        batch_size=batch_size,
        max_corpus=max_corpus,
        imports=[str(file.resolve()) for file in paths(imports)],
        precision=precision,
        oracles=list(map(part_name, oracles)),
        aim=aim,
        rules=rules,
        signature=signature,
    )
    definition.check(aim, gradients)
    budget = Budget.parse("forever" if sweep and time is None else time, executions, max_findings)
    earlier = None if baseline is None else Baseline(baseline, settings, definition.traits)
    if earlier and time is None and executions is None:
        budget = earlier.budget(max_findings)
    if out is not None:
        require_free(Path(out))
    limits = Limits(
        range,
        epsilon,
        norm_key("inf" if norm is None else norm),
        listed(mutate),
        listed(freeze),
        constraint,
        stay_near=definition.traits.compares_outputs and not sweep,
        is_norm_given=norm is not None,
        keep_categories=definition.traits.uses_labels or BOUNDED in map(str.lower, aim.relation),
    )
    request = Request(
        source=Source.of(model),
        compared=compared,
        objects=objects_by_name([objective, scheduler, *coverage, *mutators, *relations, *oracles]),
        seeds=seeds,
        labels=labels,
        spec=spec,
        profile=profile,
        scaling=Scaling(scale, mean, std),
        limits=limits,
        settings=settings,
        budget=budget,
        baseline=earlier,
        execution=ExecutionOptions.parse(workers, ray, isolate, timeout, max_memory, max_disk).over(
            {}
        ),
        trust=trust,
    )
    return start(request, out, verbose)


def _with_example(options: dict[str, Any]) -> dict[str, Any]:
    """The example fills in what the caller left out."""
    if not (example := EXAMPLES.get(name := part_name(options["objective"]))):
        raise InputError(f"There is no bundled example for {name}. Name a model.")
    if options["verbose"]:
        Terminal().say(f"No model given, so this is the bundled example: {example.description}.")
    unset = {
        key
        for key, value in options.items()
        if value is None or (isinstance(value, dict | tuple | list) and not value)
    }
    if not unset.issuperset(("time", "executions", "max_findings", "baseline")):
        unset -= {"executions", "max_findings"}
    return options | {key: value for key, value in example.options.items() if key in unset}
