"""Summarise what a stored campaign has found."""

import math
from dataclasses import asdict, replace
from pathlib import Path

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.stored import as_named
from fuzzer.inputs.code import short_name
from fuzzer.record import Record
from fuzzer.record.models import ModelFile
from fuzzer.reporting.baseline import Comparison
from fuzzer.reporting.differences import quantiles
from fuzzer.reporting.doubts import doubts
from fuzzer.reporting.results import SeedCounts, Summary, fails_unchanged
from fuzzer.reporting.sizes import size_totals
from fuzzer.verification.scope import FALSE_PROOF

REPORT = "report.html"


def judged(store: Store) -> Summary:
    """Summarise a search that has ended, and store its verdict against the baseline."""
    summary = summarise(store)
    if summary.baseline:
        record = Record.of(store)
        store.commit(replace(record, baseline=asdict(summary.baseline)).changes_from(record))
    return summary


def summarise(store: Store) -> Summary:
    record, findings = Record.of(store), store.findings()
    total, broken = record.seeds, {finding.seed for finding in findings}
    mutated, wrong = record.seeds_mutated, record.seeds_wrong
    proofs = store.array("proved")
    proved = [] if proofs is None else sorted(set(proofs.nonzero()[0].tolist()) - broken)
    if ranked := record.ranked:
        findings.sort(key=lambda finding: -(finding.margin or math.inf))
    report = store.name / REPORT
    unmutated = total - mutated - sum(seed >= mutated for seed in (*broken, *proved))
    unexplained = [
        message
        for cause, message in record.accidents.items()
        if not any(finding.cause.startswith(cause) for finding in findings)
    ]
    return Summary(
        directory=store.name,
        executions=record.executions,
        seconds=record.seconds,
        corpus_size=record.corpus_size,
        seeds=SeedCounts(
            total, len(broken), len(proved), total - len(broken) - len(proved) - wrong, wrong
        ),
        proved=proved,
        unproved=record.unproved or None,
        covers=record.covers if proved else None,
        findings=findings,
        ranked=ranked,
        unchanged_seeds=_unchanged_seeds(record, findings),
        largest_differences=record.largest_differences,
        seed_differences={name: quantiles(each) for name, each in record.seed_differences.items()},
        sizes=size_totals(record.sizes),
        sweep=record.sweep,
        coverage=record.coverage,
        objective=short_name(record.settings.objective),
        is_test_set=record.is_test_set,
        unmutated_seeds=unmutated,
        unexplained=unexplained,
        doubts=list(doubts(record, unmutated, unexplained)),
        threshold=record.threshold if record.coverage_width and not record.coverage else None,
        stages=record.stages,
        needs_trust=record.needs_trust,
        accuracy=record.accuracy,
        warnings=[
            *_model_warnings(store, record),
            *record.randomness,
            *([FALSE_PROOF] if record.false_proof else []),
        ],
        baseline=_against_baseline(store, record, findings),
        report=report if report.is_file() else None,
    )


def _against_baseline(store: Store, record: Record, findings: list[Finding]) -> Comparison | None:
    if not record.baseline_reference:
        return None
    from fuzzer.reporting.baseline.verdict import comparison  # Late, so `status` is quick.

    return comparison(store, record, findings)


def _unchanged_seeds(record: Record, findings: list[Finding]) -> dict[str, int] | None:
    """Count the seeds on which the models differ, from the findings, so that the two agree."""
    if not (record.against and record.corpus_size):
        return None
    differing = {each.seed for each in findings if fails_unchanged(each, record.seeds)}
    return {"seeds": min(record.seeds, record.corpus_size), "differing": len(differing)}


def _model_warnings(store: Store, record: Record) -> list[str]:
    others = ((each.file, "against") for each in record.against if not each.twin)
    files = [(record.model.file, "model"), *others]
    lines = (line for each in files for line in file_warnings(store.directory, *each))
    return [as_named(store, line) for line in lines]


def file_warnings(directory: Path, file: ModelFile | None, option: str) -> list[str]:
    if file is None:
        return [f"The model was in memory only. Pass it again as `{option}`, or with --{option}."]
    path, unchanged = file.locate(directory)
    if path is None:
        return [f"{file.path} is gone. Name its new place with --{option}."]
    return [] if unchanged else [f"{path} has changed since the campaign began."]
