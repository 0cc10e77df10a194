import os
from collections.abc import Callable
from pathlib import Path

from defusedxml import ElementTree

from corpus.store import Store
from fuzzer.campaign.bundle import is_bundle, located, write_excerpt, write_extras
from fuzzer.campaign.stored import open_store
from fuzzer.campaign.summary import summarise
from fuzzer.errors import InputError
from fuzzer.inputs.hub import is_on_hub
from fuzzer.options import takes
from fuzzer.options.stored import ExportOptions
from fuzzer.record import Record
from fuzzer.record.models import ModelEntry
from fuzzer.reporting.archives import pack
from fuzzer.reporting.drafts import drafted, require_replaceable
from fuzzer.reporting.junit import write_junit
from fuzzer.reporting.npz import is_npz_export, mark_export, write_corpus, write_npz
from fuzzer.reporting.regression import is_regression_test, regression_test
from fuzzer.reporting.results import Summary


@takes(ExportOptions)
def export(options: ExportOptions) -> int:
    """Write the findings to each file that is named, and return how many there are.

    `npz` holds their exact inputs (of a coverage campaign, the test set),
    `pytest` a regression test, `junit` a report for CI, and `bundle` a zip file with the models
    too. Each replaces only an earlier export of its kind, and only once the new one is whole.
    """
    files = options.files
    if not files:
        raise InputError("Nothing to write. Give --npz, --pytest, --junit or --bundle FILE.")
    if len({os.path.realpath(path) for path in files.values()}) < len(files):
        raise InputError("Two exports are to be the same file. Give each its own name.")
    for kind, path in files.items():
        problem = f"`fuzz export --{kind}` did not write it. Choose another name, or remove it."
        require_replaceable(path, _IS_EXPORT[kind], problem)
    with open_store(options.directory) as store:
        summary = summarise(store)
        for kind, path in files.items():
            with drafted(path) as draft:
                match kind:
                    case "npz":
                        _write_npz(store, summary, draft)
                    case "pytest":
                        _write_pytest(store, summary, draft, path)
                    case "junit":
                        write_junit(summary, draft)
                    case "bundle":
                        _write_bundle(store, summary, draft)
    is_test_set = options.npz is not None and summary.is_test_set
    return max(summary.corpus_size, summary.seeds.total) if is_test_set else len(summary.findings)


def _is_junit_export(path: Path) -> bool:
    """Whether a report holds our suite alone. With others too, it is the user's."""
    try:
        return [suite.get("name") for suite in ElementTree.parse(path).getroot()] == ["modelfuzz"]
    except (ElementTree.ParseError, ValueError, LookupError):
        return False


_IS_EXPORT: dict[str, Callable[[Path], bool]] = {
    "npz": is_npz_export,
    "pytest": is_regression_test,
    "junit": _is_junit_export,
    "bundle": is_bundle,
}


def _write_npz(store: Store, summary: Summary, draft: Path) -> None:
    if summary.is_test_set:
        write_corpus(store, draft)
    else:
        write_npz(store, summary.findings, draft)
    mark_export(draft)


def _write_bundle(store: Store, summary: Summary, draft: Path) -> None:
    (folder := draft.with_name("bundle")).mkdir()
    write_excerpt(store, summary.findings, folder, with_models=True)
    write_extras(store, summary.findings, folder)
    pack(folder, draft)


def _write_pytest(store: Store, summary: Summary, draft: Path, path: Path) -> None:
    """Write a regression test in `draft`, with paths that hold once it is at `path`."""
    if not summary.findings:
        raise InputError(f"{store.name} has no finding, so there is nothing to test.")
    record = Record.of(store)

    def places(entry: ModelEntry, option: str) -> list[str]:
        if entry.twin or not (file := entry.file) or is_on_hub(file.path):
            return []
        if file.is_kept(store, found := located(store, file, option)):
            return []
        both = os.path.relpath(found, path.resolve().parent), str(found)
        suffix = f":{file.attribute}" if file.attribute else ""
        return [Path(each).as_posix() + suffix for each in both]

    (folder := draft.with_name("bundle")).mkdir()
    write_excerpt(store, summary.findings, folder, with_models=False)
    text = regression_test(
        pack(folder, folder.with_suffix(".zip")).read_bytes(),
        {finding.id: finding.cause for finding in summary.findings},
        places(record.model, "model"),
        [places(each, "against") for each in record.against],
        summary.needs_trust,
    )
    draft.write_text(text, "utf-8")
