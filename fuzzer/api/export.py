import os
import shutil
from pathlib import Path
from typing import Any

from corpus.store import Store
from fuzzer.api.arguments import PathLike
from fuzzer.api.bundle import located, write_excerpt, write_extras
from fuzzer.api.status import summarise
from fuzzer.api.stored import open_store
from fuzzer.errors import InputError
from fuzzer.report.drafts import drafted
from fuzzer.report.junit import write_junit
from fuzzer.report.npz import write_corpus, write_npz
from fuzzer.report.regression import is_regression_test, regression_test
from fuzzer.report.results import Summary


def export(
    directory: PathLike,
    *,
    npz: PathLike | None = None,
    pytest: PathLike | None = None,
    junit: PathLike | None = None,
    bundle: PathLike | None = None,
) -> int:
    """Write the findings to each file that is named, and return how many there are.

    `npz` holds their exact inputs (of a coverage campaign, the test set),
    `pytest` a regression test, `junit` a report for CI, and `bundle` a zip file with the models
    too. A file is replaced only once the new one is whole.
    """
    wanted = {".npz": npz, ".py": pytest, ".xml": junit, ".zip": bundle}
    files = {suffix: Path(path) for suffix, path in wanted.items() if path is not None}
    if not files:
        raise InputError("Nothing to write. Give --npz, --pytest, --junit or --bundle FILE.")
    for suffix, path in files.items():
        if path.exists() and (path.suffix.lower() != suffix or path.is_dir()):
            raise InputError(f"{path} exists and is not a {suffix} file. Choose another name.")
        if suffix == ".py" and path.exists() and not is_regression_test(path):
            raise InputError(f"{path} exists, and modelfuzz did not write it. Choose another name.")
    with open_store(directory) as store:
        summary = summarise(store)
        for suffix, path in files.items():
            with drafted(path) as draft:
                match suffix:
                    case ".npz" if summary.objective == "coverage":
                        write_corpus(store, draft)
                    case ".npz":
                        write_npz(store, summary.findings, draft)
                    case ".py":
                        _write_pytest(store, summary, draft, path)
                    case ".xml":
                        write_junit(summary, draft)
                    case ".zip":
                        _write_bundle(store, summary, draft)
    is_test_set = npz is not None and summary.objective == "coverage"
    return max(summary.corpus_size, summary.seeds.total) if is_test_set else len(summary.findings)


def _write_bundle(store: Store, summary: Summary, draft: Path) -> None:
    (folder := draft.with_name("bundle")).mkdir()
    write_excerpt(store, summary.findings, folder, with_models=True)
    write_extras(store, summary.findings, folder)
    _zip(folder).replace(draft)


def _write_pytest(store: Store, summary: Summary, draft: Path, path: Path) -> None:
    """`path` is where the test will be."""
    if not summary.findings:
        raise InputError(f"{store.directory} has no finding, so there is nothing to test.")
    meta = store.meta()

    def places(entry: dict[str, Any], option: str) -> list[str]:
        if entry.get("twin"):
            return []
        record, file = located(store, entry["model"], option)
        both = os.path.relpath(file, path.resolve().parent), str(file)
        return [
            Path(each).as_posix() + f":{record.attribute}" * bool(record.attribute) for each in both
        ]

    (folder := draft.with_name("bundle")).mkdir()
    write_excerpt(store, summary.findings, folder, with_models=False)
    text = regression_test(
        _zip(folder).read_bytes(),
        {finding.id: finding.cause for finding in summary.findings},
        places(meta, "model"),
        [places(each, "against") for each in meta.get("against", ())],
        summary.needs_trust,
    )
    draft.write_text(text, "utf-8")


def _zip(folder: Path) -> Path:
    return Path(shutil.make_archive(str(folder), "zip", folder))
