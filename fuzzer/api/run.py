import re
import shlex
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from corpus.store import DATABASE, Store
from fuzzer.api.preparation import prepare
from fuzzer.api.session import code_files, listed, measure, objects_by_name, search, target_options
from fuzzer.api.source import Source
from fuzzer.api.stored import PathLike, file_hash, store_errors
from fuzzer.demo import EXAMPLES, Example
from fuzzer.engine.coordinator import NO_PROGRESS
from fuzzer.engine.parts import OBJECTIVES, assemble, part_name
from fuzzer.engine.settings import Budget, Settings
from fuzzer.errors import InputError, as_input_error, unknown_name
from fuzzer.inputs.code import split_name
from fuzzer.inputs.domain import Limits, PerInput
from fuzzer.inputs.scaling import Numbers, Scaling
from fuzzer.inputs.spaces import Range
from fuzzer.inputs.spec import SpecSource
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary
from fuzzer.report.text import accuracy_line
from fuzzer.targets.accuracy import measure_accuracy
from fuzzer.targets.opening import is_instance
from mutators.device import row_count

RUNS = Path("fuzz-runs")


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
    mutate: str | Sequence[str] = (),
    freeze: str | Sequence[str] = (),
    gradients: bool = False,
    coverage: Any = "logits",
    threshold: float | None = None,
    index: str = "faiss",
    scheduler: Any = "productive",
    mutators: Any = (),
    guidance: bool = True,
    time: float | str | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    max_corpus: int | None = None,
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
    out: PathLike | None = None,
    verbose: bool = False,
) -> Summary:
    """Search for inputs that break `model`: a path, `FILE.py:NAME`, an object or a function.

    The options are those of `fuzz run`. With no model, the objective's bundled example is used.
    """
    coverage, mutators = listed(coverage) or ["logits"], listed(mutators)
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
        imports=[str(Path(file).resolve()) for file in listed(imports)],
    )
    if isinstance(objective, str) and objective not in OBJECTIVES and not split_name(objective):
        raise unknown_name("objective", objective, [*OBJECTIVES, "FILE.py:NAME"])
    budget = Budget.parse(time, executions, max_findings)
    if out is not None:
        _require_free(Path(out))
    display = Terminal() if verbose else Silent()

    example = _example(settings.objective) if model is None else None
    if example:
        display.say(f"No model given, so this is the bundled example: {example.description}.")
        model, seeds = example.model, example.seeds if seeds is None else seeds
    source = Source.of(model)
    target = source.open(target_options(settings, trust))
    ready = prepare(
        target,
        example.model.name if example else source.name,
        seeds=seeds,
        labels=labels,
        spec=spec,
        scaling=Scaling(scale, mean, std),
        limits=Limits(range, epsilon, str(norm).lower(), listed(mutate), listed(freeze)),
        seed=seed,
    )
    rows = ready.seeds.rows
    if example and (time, executions, max_findings) == (None, None, None):
        budget = replace(budget, findings=row_count(rows))
    objects = objects_by_name([objective, scheduler, *coverage, *mutators])
    parts = assemble(settings, ready.model, ready.domain, objects)
    goals, width = measure(parts, rows)
    accuracy, known = None, {}
    if ready.seeds.labels is not None:
        known = {"labels": ready.seeds.labels}
        accuracy = measure_accuracy(ready.model, rows, ready.seeds.labels, parts.batch_size)
        display.say(accuracy_line(accuracy))
    if seeds is None:
        display.say(
            f"Seeds:    none given, so {row_count(rows)} were drawn at random from the domain"
        )

    with store_errors():
        with as_input_error(f"{out or RUNS} cannot be written", "Choose another --out.", OSError):
            directory = Path(out) if out is not None else _new_directory(source)
            directory.mkdir(parents=True, exist_ok=True)
            if example or is_instance(source.model, "keras", "Model"):
                source = _keep_copy(source, directory)
            record = source.record(target, directory)
            meta = {
                "created": datetime.now().astimezone().isoformat(timespec="seconds"),
                "modelfuzz": version("modelfuzz"),
                "model": record and asdict(record),
                "fingerprint": ready.model.fingerprint,
                "environment": target.environment,
                "settings": asdict(settings),
                "budget": asdict(budget),
                "domain": ready.domain.to_json(),
                "needs_trust": trust or bool(source.attribute or code_files(settings)),
                "seeds": row_count(rows),
                "accuracy": accuracy and asdict(accuracy),
                "goals": goals,
                "coverage_width": width,
            }
            store = Store.create(directory, rows, meta | NO_PROGRESS, known)
        with store:
            return search(parts, store, rows, budget, display)


def _example(objective: str) -> Example:
    if objective not in EXAMPLES:
        raise InputError(f"There is no bundled example for {objective}. Name a model.")
    return EXAMPLES[objective]


def _require_free(directory: Path) -> None:
    with as_input_error(f"{directory} cannot be used", "Choose another --out.", OSError):
        taken = (directory / DATABASE).exists()
    if taken:
        raise InputError(
            f"{directory} already holds a campaign. Choose another --out, or continue it with: "
            f"fuzz resume {shlex.quote(str(directory))}"
        )


def _new_directory(source: Source) -> Path:
    name = re.sub(r"[^\w-]", "", source.path.stem if source.path else source.name)
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    RUNS.mkdir(exist_ok=True)
    for number in count(1):
        directory = RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def _keep_copy(source: Source, directory: Path) -> Source:
    """A Keras model that lives in memory or inside this package is stored with its campaign."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        draft = Path(scratch, "model.keras")
        if source.path:
            shutil.copyfile(source.path, draft)
        else:
            try:
                source.model.save(draft)
            except Exception as error:
                warnings.warn(f"The model cannot be saved with its campaign: {error}", stacklevel=3)
                return source
        return Source(draft.replace(directory / f"model-{file_hash(draft)[:12]}.keras"))
