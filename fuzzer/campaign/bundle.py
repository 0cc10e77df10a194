"""Write findings with all that replays them, for another machine."""

import mmap
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.summary import file_warnings
from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.hub import is_on_hub
from fuzzer.inputs.resizing import Resizer
from fuzzer.record import Record
from fuzzer.record.models import ModelEntry, ModelFile, model_files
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
    **{name: name for name in ("jax", "keras", "tensorflow", "torch", "transformers")},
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
    """Write a campaign with only these findings and their seeds.

    The user's own parts come along, as does any model that is kept in the campaign's folder.
    """
    record, numbers = Record.of(store), store.seed_numbers()
    kept = [
        *np.searchsorted(numbers, [each.seed for each in findings]),
        *range(min(_FIRST_SEEDS, len(numbers))),
    ]
    if "int8" in record.settings.objective_options.against:  # It is converted afresh.
        kept += np.searchsorted(numbers, calibration_seeds(record.seeds)).tolist()
    if not all(each.file or each.twin for each in (record.model, *record.against)):
        raise InputError(_IN_MEMORY)
    _write_copy(store, findings, np.unique(kept).astype(int), folder, with_models)


def write_for_workers(store: Store, folder: Path) -> None:
    """Write all that a worker on another machine needs, but for objects in memory."""
    _write_copy(store, (), np.arange(Record.of(store).seeds), folder, with_models=True)


def _write_copy(
    store: Store, findings: Sequence[Finding], rows: np.ndarray, folder: Path, with_models: bool
) -> None:
    record, labels = Record.of(store), store.array("labels")
    files = _Copies(folder, record.modules)

    def packed(entry: ModelEntry, option: str) -> ModelEntry:
        if (processor := entry.processor) and not is_on_hub(processor.path):
            copy = files.add_model(located(store, processor, option, True), processor.companions)
            entry = replace(entry, processor=_moved(processor, copy))
        if not (file := entry.file) or is_on_hub(file.path):
            return entry
        path = located(store, file, option, unchanged=with_models)
        if not with_models:
            if not file.is_kept(store, path):
                return entry
            path = located(store, file, option, unchanged=True)
        copy = files.add_code(path) if file.attribute else files.add_model(path, file.companions)
        return replace(entry, file=_moved(file, copy))

    excerpt = replace(
        record,
        settings=record.settings.with_code_at(store.directory.joinpath).with_code_at(
            files.add_code
        ),
        model=packed(record.model, "model"),
        against=[packed(each, "against") for each in record.against],
        excerpt=True,
    )
    known = {} if labels is None else {"labels": labels[rows]}
    seeds, numbers = take_rows(store.seeds(), rows), store.seed_numbers()[rows].tolist()
    with Store.create(folder, seeds, excerpt.to_json(), known, numbers) as copy:
        copy.commit({}, findings=findings)


def _moved(file: ModelFile, copy: Path) -> ModelFile:
    return replace(file, path=copy.as_posix(), relative_path=copy.as_posix())


def write_extras(store: Store, findings: Sequence[Finding], folder: Path) -> None:
    """Write what makes a bundle useful to a reader: versions, a README, inputs and previews."""
    record = Record.of(store)
    environments = [each.environment for each in (record.model, *record.against)]
    pins = {
        _pin(name, release[0])
        for environment in environments
        for name, version in environment.items()
        if name in _PACKAGES and (release := _VERSION.match(version))
    }
    lines = [f"# Found by modelfuzz {''.join(record.modelfuzz.split())}", *sorted(pins), ""]
    (folder / "requirements.txt").write_text("\n".join(lines), "utf-8")
    trust = " --trust" if record.needs_trust else ""
    (folder / "README.txt").write_text(_README.format(trust=trust))
    write_npz(store, findings, folder / "findings.npz")
    domain = Domain.from_json(record.domain)
    for number, finding in enumerate(findings[:_MOST_PREVIEWS]):
        resize = Resizer(domain, record.sizes.axes, finding.size)
        if space := next((each for each in resize.domain.mutable if each.image), None):
            (folder / "previews").mkdir(exist_ok=True)
            seed = resize.one(store.seed(finding.seed))
            picture = preview(space, seed[space.name], finding.inputs[space.name])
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


def located(store: Store, file: ModelFile, option: str, unchanged: bool = False) -> Path:
    """Find a model's file. If `unchanged`, it must still be the one that the campaign searched."""
    path, is_same = file.locate(store.directory)
    if path is None or (unchanged and not is_same):
        problem = file_warnings(store.directory, file, option)[0].split(". ")[0].rstrip(".")
        raise InputError(f"{problem}. Put the original back, and export again.")
    return path


class _Copies:
    """Copies files into a bundle. Each source folder gets a numbered one, so no names collide."""

    def __init__(self, folder: Path, modules: Mapping[str, Sequence[str]]) -> None:
        self._folder, self._modules = folder, modules
        self._homes: dict[Path, Path] = {}

    def add_model(self, path: Path, companions: Sequence[str]) -> Path:
        if not path.is_dir():
            beside = {*companions, *_weights_beside(path)}
            return self._add(path, {name: own_file(path, name) for name in beside})
        inside = () if companions else path.rglob("*")
        if link := next((p for p in inside if p.is_symlink() and p.is_dir()), None):
            raise InputError(
                f"{link} is a link to a folder. If that is part of the model, put a copy in the "
                "link's place, and run the campaign again."
            )
        names = (each.relative_to(path).as_posix() for each in model_files(path, companions))
        return self._add(path, {f"{path.name}/{name}": own_file(path, name) for name in names})

    def add_code(self, path: Path) -> Path:
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"{path}: no such Python file. Put it back, and export again.")
        real = path.resolve()  # Its imports are found beside that.
        modules = (n for n in self._modules.get(path.name, ()) if (real.parent / n).is_file())
        return self._add(path, {name: own_file(real, name) for name in modules})

    def _add(self, path: Path, others: Mapping[str, Path]) -> Path:
        """Copy a file, and the `others` that come with it, by their names in its folder."""
        home = self._homes.setdefault(path.parent, Path("files", str(len(self._homes))))
        for name, source in {**({} if path.is_dir() else {path.name: path}), **others}.items():
            if not (copy := self._folder / home / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
        return home / path.name


def _may_name_files(path: Path) -> bool:
    """Look for external weights without ONNX, whose import would double a small export's time."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return path.suffix.lower() == ".gz" or content.find(b"location") >= 0


def _weights_beside(path: Path) -> list[str]:
    """List the model's external weights, of which a campaign's record may name too few."""
    if not (is_onnx(path) and _may_name_files(path)):
        return []
    from fuzzer.targets.onnx.files import external_files, load_model

    with as_input_error(f"{path} is not a readable ONNX model", "Export or copy it again."):
        return external_files(load_model(path), path)
