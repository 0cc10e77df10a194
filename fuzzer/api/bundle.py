"""Findings with all that replays them, for another machine."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.api.status import file_warnings
from fuzzer.api.stored import ModelFile
from fuzzer.engine.settings import Settings
from fuzzer.errors import InputError
from fuzzer.report.npz import write_npz
from fuzzer.report.previews import preview
from fuzzer.targets.int8 import calibration_seeds
from mutators.device import take_rows
from mutators.domain import Domain

_FIRST_SEEDS = 3  # The batch relation runs an input among them.
_MOST_PREVIEWS = 200
_PACKAGES = {"sklearn": "scikit-learn", "litert": "ai-edge-litert"}
_NOT_PACKAGES = ("runtime", "backend", "device", "threads", "precision", "python")
_IN_MEMORY = "The model was in memory only. Save it, and run the campaign on the file."
_README = """\
Findings of modelfuzz. With modelfuzz and the versions in requirements.txt installed:

    fuzz reproduce BUNDLE.zip{trust}

findings.npz holds the exact inputs. The pictures in previews/ (seed, finding, difference) are
rounded to 8 bits, and need not fail.
"""


def write_excerpt(
    store: Store, findings: Sequence[Finding], folder: Path, with_models: bool
) -> None:
    """A campaign with only these findings and their seeds. The user's own parts come along, as
    does any model that is kept in the campaign's folder."""
    meta, numbers = store.meta(), store.seed_numbers()
    kept = [
        *np.searchsorted(numbers, [each.seed for each in findings]),
        *range(min(_FIRST_SEEDS, len(numbers))),
    ]
    if "int8" in Settings.from_json(meta["settings"]).aim.against:  # It is converted afresh.
        kept += np.searchsorted(numbers, calibration_seeds(meta["seeds"])).tolist()
    if meta["model"] is None or any(not (e["model"] or e["twin"]) for e in meta.get("against", ())):
        raise InputError(_IN_MEMORY)
    _write_copy(store, findings, np.unique(kept).astype(int), folder, with_models)


def write_for_workers(store: Store, folder: Path) -> None:
    """All that a worker needs on a machine that shares no files, but for objects in memory."""
    _write_copy(store, (), np.arange(store.meta()["seeds"]), folder, with_models=True)


def _write_copy(
    store: Store, findings: Sequence[Finding], rows: np.ndarray, folder: Path, with_models: bool
) -> None:
    meta, labels = store.meta(), store.array("labels")
    files = _Copies(folder, meta.get("modules", {}))

    def packed(entry: dict[str, Any], option: str) -> dict[str, Any]:
        if not entry["model"]:
            return entry
        record, path = located(store, entry["model"], option, unchanged=with_models)
        if with_models or path.parent == store.directory.resolve():
            copy = files.add(path, record.companions).as_posix()
            return entry | {"model": asdict(replace(record, path=copy, relative_path=copy))}
        return entry

    settings = Settings.from_json(meta["settings"]).with_code_at(store.directory.joinpath)
    settings = settings.with_code_at(files.add)
    meta = packed(meta, "model") | {
        "against": [packed(each, "against") for each in meta.get("against", ())],
        "settings": asdict(settings),
        "excerpt": True,
    }
    known = {} if labels is None else {"labels": labels[rows]}
    seeds, numbers = take_rows(store.seeds(), rows), store.seed_numbers()[rows].tolist()
    with Store.create(folder, seeds, meta, known, numbers) as copy:
        copy.commit({}, findings=findings)


def write_extras(store: Store, findings: Sequence[Finding], folder: Path) -> None:
    """What makes a bundle useful to a reader."""
    meta = store.meta()
    environments = [meta["environment"], *(each["environment"] for each in meta.get("against", ()))]
    pins = {
        _pin(name, version)
        for environment in environments
        for name, version in environment.items()
        if name not in _NOT_PACKAGES
    }
    lines = [f"# Found by modelfuzz {meta['modelfuzz']}", *sorted(pins), ""]
    (folder / "requirements.txt").write_text("\n".join(lines), "utf-8")
    (folder / "README.txt").write_text(_README.format(trust=" --trust" * meta["needs_trust"]))
    write_npz(store, findings, folder / "findings.npz")
    space = next((each for each in Domain.from_json(meta["domain"]).mutable if each.image), None)
    if space and findings:
        (folder / "previews").mkdir()
        seeds, numbers = store.seeds()[space.name], store.seed_numbers()
        for number, finding in enumerate(findings[:_MOST_PREVIEWS]):
            picture = preview(
                space, seeds[np.searchsorted(numbers, finding.seed)], finding.inputs[space.name]
            )
            picture.save(folder / "previews" / f"{number:03}-seed-{finding.seed:d}.png")


def _pin(name: str, version: str) -> str:
    package = "tf-keras" if (name, version[0]) == ("keras", "2") else _PACKAGES.get(name, name)
    return f"{package}=={version.partition('+')[0]}"


def located(
    store: Store, record: Any, option: str, unchanged: bool = False
) -> tuple[ModelFile, Path]:
    """`unchanged`: whether it must still be the file that the campaign searched."""
    if record is None:
        raise InputError(_IN_MEMORY)
    path, is_same = ModelFile(**record).locate(store.directory)
    if path is None or (unchanged and not is_same):
        problem = file_warnings(store.directory, record, option)[0].split(". ")[0].rstrip(".")
        raise InputError(f"{problem}. Put the original back, and export again.")
    return ModelFile(**record), path


class _Copies:
    """Each source folder gets a numbered one, so that files of one name do not collide."""

    def __init__(self, folder: Path, modules: Mapping[str, Sequence[str]]) -> None:
        self._folder, self._modules = folder, modules
        self._homes: dict[Path, Path] = {}

    def add(self, path: Path, companions: Sequence[str] = ()) -> Path:
        home = self._homes.setdefault(path.parent, Path("files", str(len(self._homes))))
        modules = (n for n in self._modules.get(path.name, ()) if (path.parent / n).is_file())
        for name in (path.name, *companions, *modules):
            source, copy = path.parent / name, self._folder / home / name
            if not Path(os.path.normpath(copy)).is_relative_to(self._folder / home):
                raise InputError(f"{path} needs {name}, outside its folder. Save it in one piece.")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
        return home / path.name
