from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from fuzzer.api.ancestor import Ancestor, is_campaign
from fuzzer.api.arguments import PathLike, Paths, listed, paths
from fuzzer.api.baseline import Baseline
from fuzzer.api.creation import create_store, require_free
from fuzzer.api.lineup import Lineup, Opponent, target_options
from fuzzer.api.preparation import load_like, prepare
from fuzzer.api.reopening import Given
from fuzzer.api.resume import isolated
from fuzzer.api.searching import search
from fuzzer.api.source import Source
from fuzzer.api.stored import store_errors
from fuzzer.coverage.rules import PAIRED, SINGLE, Rules
from fuzzer.demo import EXAMPLES
from fuzzer.engine.executors import Fragile
from fuzzer.engine.hosting import Hosting
from fuzzer.engine.parts import OBJECTIVES, assemble, objects_by_name, part_name
from fuzzer.engine.provers import provers_for
from fuzzer.engine.rehearsal import rehearse
from fuzzer.engine.settings import Budget, Settings
from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs.code import split_name
from fuzzer.inputs.domain import Limits, PerInput
from fuzzer.inputs.scaling import Numbers, Scaling
from fuzzer.inputs.spaces import Range
from fuzzer.inputs.spec import SpecSource, output_names
from fuzzer.inputs.words import read_block_list, read_vocabulary
from fuzzer.objectives.aim import Aim, compares_outputs
from fuzzer.objectives.claims import within_condition
from fuzzer.properties.syntax import read_formula
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary
from fuzzer.report.text import accuracy_line
from fuzzer.report.wording import counted
from fuzzer.targets.accuracy import measure_accuracy
from mutators.device import row_count


def run(
    model: Any = None,
    *,
    objective: Any = "nan",
    seeds: Any = None,
    labels: Any = None,
    spec: SpecSource | None = None,
    scale: Numbers = None,
    mean: Numbers = None,
    std: Numbers = None,
    range: PerInput[Range] = None,
    epsilon: PerInput[float] = None,
    norm: str | float = "inf",
    constraint: str | None = None,
    mutate: str | Sequence[str] = (),
    freeze: str | Sequence[str] = (),
    precision: str | None = None,
    gradients: bool = False,
    against: Any = (),
    task: str | None = None,
    tolerance: float | None = None,
    min_margin: float | None = None,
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
    sections: int = Rules.sections,
    top: int = Rules.top,
    value_ratio: float | None = None,
    value_change: float | None = None,
    distance: float = Rules.distance,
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
    if isinstance(objective, str) and objective not in OBJECTIVES and not split_name(objective):
        raise unknown_name("objective", objective, [*OBJECTIVES, "FILE.py:NAME"])
    if model is None:
        return run(**_with_example(locals()))
    coverage = listed(coverage) or ["neuron" if objective == "coverage" else "logits"]
    mutators, relations, oracles = listed(mutators), listed(relation), listed(oracle)
    opponents = list(map(Opponent.of, listed(against)))
    aim = Aim(
        task=task,
        tolerance=tolerance,
        min_margin=min_margin,
        against=[each.name for each in opponents],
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
    rules = Rules(0.0, scaled, per_unit, sections, top, value_ratio, value_change, distance)
    if coverage[0] in (*SINGLE, *PAIRED):
        rules, threshold = replace(rules, threshold=threshold or 0.0), None
    elif rules != Rules() or profile is not None:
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
    )
    aim.check(settings.objective)
    budget = Budget.parse("forever" if sweep and time is None else time, executions, max_findings)
    earlier = None if baseline is None else Baseline(baseline, settings)
    if earlier and time is None and executions is None:
        budget = earlier.budget(max_findings)
    if out is not None:
        require_free(Path(out))
    display = Terminal() if verbose else Silent()
    hosting = Hosting.parse(workers, ray, isolate, timeout, max_memory, max_disk).over({})
    ancestor = Ancestor(seeds) if is_campaign(seeds) else None

    lineup = Lineup(Source.of(model), settings, target_options(settings, trust), hosting)
    limits = Limits(range, epsilon, str(norm).lower(), listed(mutate), listed(freeze), constraint)
    limits = replace(
        limits,
        stay_near=compares_outputs(settings.objective) and not sweep,
        keep_categories=objective == "misclassification" or "bounded" in relations,
    )
    opened, name, scaling = lineup.open(), lineup.source.name, Scaling(scale, mean, std)
    if ancestor:
        ready = ancestor.prepared(opened, name, labels, spec, limits, lineup.needs_host)
    else:
        ready = prepare(
            opened,
            name,
            seeds=seeds,
            labels=labels,
            spec=spec,
            scaling=scaling,
            limits=limits,
            seed=earlier.drawn_with if earlier else seed,
            on_host=lineup.needs_host,
        )
    rows, known = ready.seeds.rows, ready.seeds.labels
    objects = objects_by_name([objective, scheduler, *coverage, *mutators, *relations, *oracles])
    subject = lineup.subject(ready.model, ready.domain, rows, known, opponents, objects)
    if aim.property:
        subject = replace(subject, domain=within_condition(subject))
    subject = earlier.applied_to(subject) if earlier else subject
    usual = None if profile is None else load_like(ready, profile, scaling)
    parts = assemble(settings, subject, ready.model if precision else None, usual)
    (goals, width), provers = rehearse(parts), provers_for(parts)
    accuracy = (
        None if known is None else measure_accuracy(parts.model, rows, known, parts.batch_size)
    )
    if accuracy:
        display.say(accuracy_line(accuracy))
    if seeds is None:
        display.say(
            f"Seeds:    none given, so {row_count(rows)} were drawn at random from the domain"
        )
    sources = [lineup.source, *(each.source for each in opponents if each.source)]
    facts = {
        "budget": asdict(budget),
        "needs_trust": trust
        or any(each.attribute for each in sources)
        or bool(settings.code_files()),
        "accuracy": accuracy and asdict(accuracy),
        "goals": goals,
        "coverage_width": width,
        **(earlier.record(parts.subject) if earlier else {}),
    }
    # A head start would make the same model look worse than its baseline.
    inheritance = ancestor.inheritance if ancestor and not earlier else None
    if inheritance:
        count = counted(len(inheritance.seeds), "input")
        display.say(f"Seeds:    those of {seeds}; {count} that it found will be run first")
    with (
        store_errors(),
        create_store(out, lineup, ready.model, parts, facts, inheritance) as store,
    ):
        given = Given.again(lineup, parts)
        try:
            return search(parts, provers, store, budget, given, display)
        except Fragile as fragile:
            carry_on = partial(isolated, store.directory, given, fragile, verbose)
    return carry_on()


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
