import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.stored import as_named
from fuzzer.inputs.code import short_name
from fuzzer.record.models import ModelFile
from fuzzer.reporting.baseline.verdict import VERDICT, comparison
from fuzzer.reporting.doubts import doubts
from fuzzer.reporting.results import SeedCounts, Summary, fails_unchanged
from fuzzer.verification.scope import FALSE_PROOF, Scope

REPORT = "report.html"


def judged(store: Store) -> Summary:
    """The summary of a search that has ended, whose verdict is then stored."""
    summary = summarise(store)
    if summary.baseline:
        store.commit({VERDICT: asdict(summary.baseline)})
    return summary


def summarise(store: Store) -> Summary:
    meta, findings = store.meta(), store.findings()
    total, broken = meta["seeds"], {finding.seed for finding in findings}
    mutated, wrong = meta["seeds_mutated"], meta.get("seeds_wrong", 0)
    proofs = store.array("proved")
    proved = [] if proofs is None else sorted(set(proofs.nonzero()[0].tolist()) - broken)
    if ranked := meta.get("ranked", False):
        findings.sort(key=lambda finding: -(finding.margin or math.inf))
    report = store.name / REPORT
    unmutated = total - mutated - sum(seed >= mutated for seed in (*broken, *proved))
    unexplained = [
        message
        for cause, message in meta.get("accidents", {}).items()
        if not any(finding.cause.startswith(cause) for finding in findings)
    ]
    return Summary(
        directory=store.name,
        executions=meta["executions"],
        seconds=meta["seconds"],
        corpus_size=meta["corpus_size"],
        seeds=SeedCounts(
            total, len(broken), len(proved), total - len(broken) - len(proved) - wrong, wrong
        ),
        proved=proved,
        unproved=meta.get("unproved") or None,
        covers=Scope(**meta["covers"]) if proved and meta.get("covers") else None,
        findings=findings,
        ranked=ranked,
        unchanged_seeds=_unchanged_seeds(meta, findings),
        largest_differences=meta.get("largest_differences", {}),
        sweep=meta.get("sweep"),
        coverage=meta.get("coverage"),
        objective=short_name(meta["settings"]["objective"]),
        unmutated_seeds=unmutated,
        unexplained=unexplained,
        doubts=list(doubts(meta, unmutated, unexplained)),
        threshold=meta["threshold"] if meta["coverage_width"] and "coverage" not in meta else None,
        stages=meta["stages"],
        needs_trust=meta["needs_trust"],
        accuracy=meta["accuracy"],
        warnings=[
            *model_warnings(store),
            *meta.get("randomness", ()),
            *([FALSE_PROOF] if meta.get("false_proof") else []),
        ],
        baseline=comparison(store, findings),
        report=report if report.is_file() else None,
    )


def _unchanged_seeds(meta: Mapping[str, Any], findings: list[Finding]) -> dict[str, int] | None:
    """It counts findings, so that it cannot contradict them."""
    if not (meta.get("against") and meta["corpus_size"]):
        return None
    differing = {each.seed for each in findings if fails_unchanged(each, meta["seeds"])}
    return {"seeds": min(meta["seeds"], meta["corpus_size"]), "differing": len(differing)}


def model_warnings(store: Store) -> list[str]:
    meta = store.meta()
    others = (each["model"] for each in meta.get("against", ()) if not each["twin"])
    records = [(meta["model"], "model"), *((record, "against") for record in others)]
    lines = (line for each in records for line in file_warnings(store.directory, *each))
    return [as_named(store, line) for line in lines]


def file_warnings(directory: Path, record: Mapping[str, Any] | None, option: str) -> list[str]:
    if record is None:
        return [f"The model was in memory only. Pass it again as `{option}`, or with --{option}."]
    path, unchanged = ModelFile(**record).locate(directory)
    if path is None:
        return [f"{record['path']} is gone. Name its new place with --{option}."]
    return [] if unchanged else [f"{path} has changed since the campaign began."]
