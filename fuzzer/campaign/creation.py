"""A new campaign's folder, and the record of its models."""

import re
import shlex
import shutil
import warnings
from dataclasses import asdict, replace
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from corpus.store import DATABASE, Store
from fuzzer import demo
from fuzzer.campaign.loading import ModelLoader
from fuzzer.engine.components import Components
from fuzzer.engine.inheritance import Inheritance
from fuzzer.engine.progress import NO_PROGRESS
from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.code import modules_beside
from fuzzer.loading.source import Source
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.options.types import PathLike
from fuzzer.processes.scratch import Scratch, sweep
from fuzzer.record.models import HASH_IN_NAME, file_hash
from fuzzer.targets.model import Model
from fuzzer.targets.opening import is_instance
from mutators.device import row_count

RUNS = Path("fuzz-runs")


def require_free(directory: Path) -> None:
    with as_input_error(f"{directory} cannot be used", "Choose another --out.", OSError):
        taken = (directory / DATABASE).exists()
    if taken:
        raise InputError(
            f"{directory} already holds a campaign. Choose another --out, or continue it with: "
            f"fuzz resume {shlex.quote(str(directory))}"
        )


def create_store(
    out: PathLike | None,
    loader: ModelLoader,
    model: Model,
    parts: Components,
    facts: dict[str, Any],
    inheritance: Inheritance | None,
) -> Store:
    """`model` is at full precision. `facts` join the record."""
    sweep()
    context = parts.context
    loader.execution.disk_for(sum(rows.nbytes for rows in context.seeds.values()))
    with as_input_error(f"{out or RUNS} cannot be written", "Choose another --out.", OSError):
        directory = Path(out) if out is not None else _new_directory(loader.source)
        directory.mkdir(parents=True, exist_ok=True)
        loader.source = _lasting(loader.source, directory)
        loader.compared = [
            replace(each, source=each.source and _lasting(each.source, directory, bool(each.twin)))
            for each in loader.compared
        ]
        meta = {
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            "modelfuzz": version("modelfuzz"),
            **model_entries(loader, model, context, directory),
            "environment": context.model.target.environment,
            "settings": asdict(parts.settings),
            "domain": context.domain.to_json(),
            "seeds": row_count(context.seeds),
            "calibration": context.calibration,
            "ranked": parts.is_ranked,
            "modules": _modules(loader, parts),
            "hosting": loader.execution.record(),
        }
        if inheritance and len(inheritance.seeds):
            inheritance.keep_in(directory)
            meta |= {"inherited": len(inheritance.seeds), "head_start": True}
        known = {} if context.labels is None else {"labels": context.labels}
        return Store.create(directory, context.seeds, meta | facts | NO_PROGRESS, known)


def _modules(loader: ModelLoader, parts: Components) -> dict[str, list[str]]:
    """By the name of each Python file in use, those that it may need from beside it."""
    sources = (loader.source, *(each.source for each in loader.compared))
    files = [each.path for each in sources if each and each.path and each.attribute]
    found: dict[str, list[str]] = {}
    for file in (*files, *parts.settings.code_files()):
        found.setdefault(file.name, []).extend(modules_beside(file))
    return found


def model_entries(
    loader: ModelLoader, model: Model, context: ObjectiveContext, directory: Path
) -> dict[str, Any]:
    def entry(source: Source | None, loaded: Model) -> dict[str, Any]:
        record = source and source.record(loaded.target, directory)
        return {"model": record and asdict(record), "fingerprint": loaded.fingerprint}

    against = [
        entry(each.source, other) | {"twin": each.twin, "environment": other.target.environment}
        for each, other in zip(loader.compared, context.others, strict=True)
    ]
    return entry(loader.source, model) | {"against": against}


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


def _lasting(source: Source, directory: Path, is_temporary: bool = False) -> Source:
    """A Keras model in memory, a bundled one and a converted one are stored with the campaign."""
    if not (
        is_instance(source.model, "keras", "Model")
        or (source.path and (is_temporary or source.path.parent == demo.FOLDER))
    ):
        return source
    with Scratch(directory) as scratch:
        draft = Path(scratch, source.path.name if source.path else "model.keras")
        if source.path:
            shutil.copyfile(source.path, draft)
        else:
            try:
                source.model.save(draft)
            except Exception as error:
                warnings.warn(f"The model cannot be saved with its campaign: {error}", stacklevel=3)
                return source
        kept = directory / f"{draft.stem}-{file_hash(draft)[:HASH_IN_NAME]}{draft.suffix}"
        return Source(draft.replace(kept))
