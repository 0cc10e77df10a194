"""Make a new campaign's folder, with a copy of each model that would not last elsewhere."""

import re
import shlex
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path

from corpus.store import DATABASE
from fuzzer import demo
from fuzzer.campaign.loading import ModelLoader
from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.hub import is_on_hub
from fuzzer.loading.source import Source
from fuzzer.options.types import PathLike
from fuzzer.processes.scratch import Scratch, sweep
from fuzzer.record.models import HASH_IN_NAME, file_hash
from fuzzer.targets.opening import is_instance

RUNS = Path("fuzz-runs")


def require_free(directory: Path) -> None:
    with as_input_error(f"{directory} cannot be used", "Choose another --out.", OSError):
        taken = (directory / DATABASE).exists()
    if taken:
        raise InputError(
            f"{directory} already holds a campaign. Choose another --out, or continue it with: "
            f"fuzz resume {shlex.quote(str(directory))}"
        )


@contextmanager
def new_folder(out: PathLike | None, loader: ModelLoader) -> Iterator[Path]:
    """Make the folder, and point `loader` to the copies of its models that are kept there."""
    sweep()
    with as_input_error(f"{out or RUNS} cannot be written", "Choose another --out.", OSError):
        directory = Path(out) if out is not None else _new_directory(loader.source)
        directory.mkdir(parents=True, exist_ok=True)
        loader.source = _lasting(loader.source, directory)
        loader.compared = [
            replace(each, source=each.source and _lasting(each.source, directory, bool(each.twin)))
            for each in loader.compared
        ]
        yield directory


def _new_directory(source: Source) -> Path:
    name = source.path.stem if source.path else source.name
    name = re.sub(r"[^\w-]", "", Path(source.name).name if is_on_hub(source.path) else name)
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
    """Store a Keras model in memory, a bundled one or a converted one with the campaign."""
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
                warnings.warn(f"The model cannot be saved with its campaign: {error}", stacklevel=2)
                return source
        kept = directory / f"{draft.stem}-{file_hash(draft)[:HASH_IN_NAME]}{draft.suffix}"
        if source.path and (weights := source.path.with_name(f"{draft.name}.data")).exists():
            # A twin that is too large for one file names this one, so the two get a folder.
            (kept := kept.with_suffix("") / kept.name).parent.mkdir(exist_ok=True)
            shutil.copyfile(weights, kept.with_name(weights.name))
        return Source(draft.replace(kept), processor=source.processor)
