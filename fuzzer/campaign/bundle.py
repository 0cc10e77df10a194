"""Findings with all that replays them, for another machine."""

import mmap
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.summary import file_warnings
from fuzzer.engine.settings import Settings
from fuzzer.errors import InputError, as_input_error
from fuzzer.record.models import ModelFile, model_files
from fuzzer.reporting.npz import write_npz
from fuzzer.reporting.previews import preview
from fuzzer.targets.int8 import calibration_seeds
from fuzzer.targets.model_files import own_file
from fuzzer.targets.opening import is_onnx
from mutators.device import take_rows
from mutators.domain import Domain

_FIRST_SEEDS = 3  # The batch relation runs an input among them.
_MOST_PREVIEWS = 200
# An environment also tells of the device and the like. These of its keys are packages.
_PACKAGES = {
    **{name: name for name in ("jax", "keras", "tensorflow", "torch")},
    **{name: name for name in ("lightgbm", "onnxruntime", "xgboost")},
    "litert": "ai-edge-litert",
    "sklearn": "scikit-learn",
}
_VERSION = re.compile(r"\d[\w.]*", re.ASCII)  # Without a build's label, such as +cpu.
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
        if not with_models:
            if not record.is_kept(store, path):
                return entry
            record, path = located(store, entry["model"], option, unchanged=True)
        copy = (
            files.add_code(path) if record.attribute else files.add_model(path, record.companions)
        )
        place = copy.as_posix()
        return entry | {"model": asdict(replace(record, path=place, relative_path=place))}

    settings = Settings.from_json(meta["settings"]).with_code_at(store.directory.joinpath)
    settings = settings.with_code_at(files.add_code)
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
        _pin(name, release[0])
        for environment in environments
        for name, version in environment.items()
        if name in _PACKAGES and (release := _VERSION.match(version))
    }
    lines = [f"# Found by modelfuzz {''.join(meta['modelfuzz'].split())}", *sorted(pins), ""]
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


def is_bundle(path: Path) -> bool:
    opening = _README.partition(".")[0].encode()
    with (
        suppress(zipfile.BadZipFile, KeyError, RuntimeError),
        zipfile.ZipFile(path) as archive,
        archive.open("README.txt") as readme,
    ):
        return readme.read(len(opening)) == opening
    return False


def _pin(name: str, version: str) -> str:
    package = "tf-keras" if (name, version[0]) == ("keras", "2") else _PACKAGES[name]
    return f"{package}=={version}"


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

    def add_model(self, path: Path, companions: Sequence[str]) -> Path:
        if not path.is_dir():
            beside = {*companions, *_weights_beside(path)}
            return self._add(path, {name: own_file(path, name) for name in beside})
        if link := next((p for p in path.rglob("*") if p.is_symlink() and p.is_dir()), None):
            raise InputError(
                f"{link} is a link to a folder. If that is part of the model, put a copy in the "
                "link's place, and run the campaign again."
            )
        names = (each.relative_to(path).as_posix() for each in model_files(path))
        return self._add(path, {f"{path.name}/{name}": own_file(path, name) for name in names})

    def add_code(self, path: Path) -> Path:
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"{path}: no such Python file. Put it back, and export again.")
        real = path.resolve()  # Its imports are found beside that.
        modules = (n for n in self._modules.get(path.name, ()) if (real.parent / n).is_file())
        return self._add(path, {name: own_file(real, name) for name in modules})

    def _add(self, path: Path, others: Mapping[str, Path]) -> Path:
        """`others` are the real files that come with it, by their names in its folder."""
        home = self._homes.setdefault(path.parent, Path("files", str(len(self._homes))))
        for name, source in {**({} if path.is_dir() else {path.name: path}), **others}.items():
            if not (copy := self._folder / home / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
        return home / path.name


def _may_name_files(path: Path) -> bool:
    """Importing ONNX would double the time that a small model's export takes."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return path.suffix.lower() == ".gz" or content.find(b"location") >= 0


def _weights_beside(path: Path) -> list[str]:
    """The model is asked, since a campaign's record may name too few."""
    if not (is_onnx(path) and _may_name_files(path)):
        return []
    from fuzzer.targets.onnx.files import external_files, load_model

    with as_input_error(f"{path} is not a readable ONNX model", "Export or copy it again."):
        return external_files(load_model(path), path)
