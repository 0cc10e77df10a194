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
from fuzzer.api.session import Source, code_files, measure, objects_by_name, search, weights_hash
from fuzzer.api.stored import ModelFile, PathLike, file_hash, store_errors
from fuzzer.demo import EXAMPLES, Example
from fuzzer.engine.coordinator import NO_PROGRESS
from fuzzer.engine.parts import OBJECTIVES, assemble, part_file, part_name
from fuzzer.engine.settings import Budget, Settings
from fuzzer.errors import InputError, as_input_error, unknown_name
from fuzzer.inputs.domain import PerInput, Range, build_domain
from fuzzer.inputs.seeds import SeedSource, fit_seeds, read_seeds
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary
from fuzzer.targets.model import Model
from mutators.device import row_count

RUNS = Path("fuzz-runs")


def run(
    model: Any = None,
    *,
    objective: Any = "nan",
    seeds: SeedSource | None = None,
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
    """Search for inputs that break `model`: a .keras or .onnx file, or a Keras model in memory.

    The options are those of `fuzz run`. With no model, the objective's bundled example is used.
    """
    coverage, mutators = _listed(coverage) or ["logits"], _listed(mutators)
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
        imports=[str(Path(file).resolve()) for file in _listed(imports)],
    )
    if isinstance(objective, str) and objective not in OBJECTIVES and not part_file(objective):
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
    if seeds is None:
        raise InputError(
            f"{source.name} needs seeds. Give a few real inputs with --seeds FILE.npy."
        )
    arrays, origin = read_seeds(seeds)
    target = source.open(settings, trust)
    rows = fit_seeds(arrays, target.inputs, origin)
    if example and (time, executions, max_findings) == (None, None, None):
        budget = replace(budget, findings=row_count(rows))
    domain = build_domain(
        rows,
        origin,
        ranges=range,
        epsilon=epsilon,
        norm=str(norm).lower(),
        mutate=_listed(mutate),
        freeze=_listed(freeze),
    )
    loaded = Model(
        target,
        rows,
        source.path.name if example and source.path else source.name,
        on_host=domain.needs_64_bits,
    )
    parts = assemble(
        settings, loaded, domain, objects_by_name([objective, scheduler, *coverage, *mutators])
    )
    goals, width = measure(parts, rows)

    unwritable = as_input_error(
        f"{out or RUNS} cannot be written", "Choose another --out.", OSError
    )
    with store_errors():
        with unwritable:
            directory = Path(out) if out is not None else _new_directory(source)
            directory.mkdir(parents=True, exist_ok=True)
            file = source.path if source.path and not example else _keep_copy(source, directory)
            meta = {
                "created": datetime.now().astimezone().isoformat(timespec="seconds"),
                "modelfuzz": version("modelfuzz"),
                "model": file and asdict(ModelFile.of(file, directory)),
                "weights_sha256": weights_hash(source.model),
                "environment": target.environment,
                "settings": asdict(settings),
                "budget": asdict(budget),
                "domain": [asdict(space) for space in domain.inputs],
                "needs_trust": trust or bool(code_files(settings)),
                "seeds": row_count(rows),
                "goals": goals,
                "coverage_width": width,
            }
            store = Store.create(directory, rows, meta | NO_PROGRESS)
        with store:
            return search(parts, store, budget, display)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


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
    stem = f"{Path(source.name).stem}-{datetime.now():%Y%m%d-%H%M%S}"
    RUNS.mkdir(exist_ok=True)
    for number in count(1):
        directory = RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def _keep_copy(source: Source, directory: Path) -> Path | None:
    """A model that lives in memory or inside this package is stored with its campaign."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        draft = Path(scratch, "model.keras")
        if source.path:
            shutil.copyfile(source.path, draft)
        else:
            try:
                source.model.save(draft)
            except Exception as error:
                warnings.warn(f"The model cannot be saved with its campaign: {error}", stacklevel=3)
                return None
        return draft.replace(directory / f"model-{file_hash(draft)[:12]}.keras")
