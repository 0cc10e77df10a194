"""A campaign's results as text for people."""

from __future__ import annotations

import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from fuzzer.inputs.sizes import label
from fuzzer.reporting.baseline import MARGIN, NEW_CAUSE, SHARE, Comparison, Difference
from fuzzer.reporting.differences import difference_table
from fuzzer.reporting.explanation import explanation
from fuzzer.reporting.results import Summary, fails_unchanged
from fuzzer.reporting.sizes import size_list, size_text, total_lines
from fuzzer.reporting.wording import aligned, counted, listing

if TYPE_CHECKING:  # The commands that need no NumPy print with this too.
    from corpus.schema import Finding
    from fuzzer.targets.accuracy import Accuracy

T = TypeVar("T")
_IDS_SHOWN = 4
_CLASSES_SHOWN = 12


def runtime_text(environment: dict[str, str], batched: bool) -> str:
    names = dict.fromkeys(environment[key] for key in ("runtime", "backend") if key in environment)
    facts = [" on ".join(names), environment["device"].upper(), environment.get("precision")]
    text = ", ".join(filter(None, [*facts, None if batched else "one input at a time"]))
    return f"{text}; {environment['recipe']}" if "recipe" in environment else text


def accuracy_line(accuracy: Accuracy) -> str:
    seeds = counted(accuracy.seeds, "labelled seed")
    if accuracy.correct is not None:
        doubt = (
            "; if that is too low, check --scale, --mean and --std"
            if accuracy.correct < 0.5
            else ""
        )
        return f"Accuracy: {accuracy.correct:.1%} on {seeds}{doubt}"
    if accuracy.mean_error is not None:
        return f"Accuracy: a mean absolute error of {accuracy.mean_error:,.6g} on {seeds}"
    return "Accuracy: unknown, since the labels match none of the model's outputs"


def finding_line(finding: Finding) -> str:
    when = f"after {counted(finding.executions, 'execution')}"
    how = "fails as it is" if finding.parent is None else when
    size = f", with {size_text(finding.size)}" if finding.size else ""
    return f"Found {finding.id}: {finding.cause} (seed {finding.seed} {how}{size})"


def summary_text(summary: Summary) -> str:
    rate = summary.executions / summary.seconds if summary.seconds else 0
    lines = [
        f"{counted(summary.executions, 'execution')} in {summary.seconds:,.1f} s ({rate:,.0f}/s); "
        f"corpus of {summary.corpus_size:,}.",
        f"{counted(len(summary.findings), 'finding')}; "
        f"{summary.seeds.broken:,} of {counted(summary.seeds.total, 'seed')} broken.",
    ]
    if summary.is_test_set and not summary.findings:
        del lines[1]
    if coverage := summary.coverage:
        lines.append(
            f"{coverage['criterion']} coverage: {coverage['covered']:,} of {coverage['total']:,} "
            f"({coverage['covered'] / max(coverage['total'], 1):.1%}); "
            f"the seeds alone cover {coverage['by_seeds']:,}."
        )
    if summary.proved or summary.unproved:
        why = (
            f" (not proved: {summary.unproved})" if summary.unproved and summary.seeds.open else ""
        )
        lines.append(f"{summary.seeds.proved:,} proved; {summary.seeds.open:,} open{why}.")
        if summary.covers:
            lines.append(str(summary.covers))
    if summary.seeds.wrong:
        lines.append(f"Left out: {counted(summary.seeds.wrong, 'seed')}, wrong before any change.")
    if counts := summary.unchanged_seeds:
        lines.append(
            f"On the unchanged seeds, the models differ in {counts['differing']:,} of "
            f"{counts['seeds']:,} ({counts['differing'] / counts['seeds']:.1%})."
        )
    if table := difference_table(summary.largest_differences, summary.seed_differences):
        lines += ["", *aligned(table)]
    lines += total_lines(summary.sizes)
    if summary.sweep:
        lines += ["", *_sweep_lines(**summary.sweep)]
    for cause, findings in by_cause(summary.findings).items():
        lines += [
            "",
            f"{cause}: {counted(len(findings), 'seed')}",
            *cause_lines(findings, summary),
        ]
    lines.append("")
    lines += (f"No answer: {each}" if not summary.findings else each for each in summary.doubts)
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    if summary.report:
        lines.append(f"Report: {summary.report}")
    is_bundle = summary.directory.is_file()  # It cannot be resumed.
    if summary.findings:
        lines += ["Reproduce with:", f"  {reproduce_command(summary)}"]
    elif summary.is_test_set:
        lines += [
            "Write the test set with:",
            f"  fuzz export {shlex.quote(str(summary.directory))} --npz tests.npz",
        ]
    elif summary.proved and not (summary.seeds.open or summary.doubts):
        if summary.sizes:
            lines.append("Proved at the seeds' shapes. The other sizes were only tried.")
        else:
            lines.append("Proved: no input that the campaign could reach fails.")
    elif summary.seeds.open and not (summary.sweep or summary.baseline or is_bundle):
        lines += [
            "Finding nothing is no proof. Search on with:",
            f"  fuzz resume {_folder(summary)} --time 10m",
        ]
    if summary.baseline:
        if lines[-1]:
            lines.append("")
        lines += baseline_lines(summary, summary.baseline)
    return "\n".join(lines)


def baseline_lines(summary: Summary, found: Comparison) -> Iterator[str]:
    """Describe the comparison. The verdict comes last, where a CI log is read first."""
    yield f"Baseline {found.directory} ({counted(found.baseline_executions, 'execution')}):"
    for each in sorted(found.differences, key=lambda each: each.failed):
        yield f"  {'WORSE' if each.failed else 'ok':7}{difference_line(each, found.seeds)}"
    if found.verdict == "undecided":
        yield f"Undecided: {found.reason}."
        if found.executions < found.baseline_executions:
            yield f"  fuzz resume {_folder(summary)} --executions {found.baseline_executions}"
        else:
            yield "Run it again without --time and --executions, to match the baseline."
    elif found.verdict == "fail":
        yield "Failed: worse than the baseline."
    elif summary.doubts:
        yield "Undecided: nothing is new or significantly worse, but the search gave no answer."
    else:
        if any(each.kind == SHARE and each.before == found.seeds for each in found.differences):
            yield "  Every seed broke in the baseline. A smaller --epsilon would show more."
        yield "Passed: nothing is new or significantly worse."


def difference_line(found: Difference, seeds: int) -> str:
    p = "" if found.p is None else f" (p = {found.p:.1g})" if found.p > 1e-9 else " (p < 1e-9)"
    after = f"after {counted(found.executions, 'execution')}"
    if found.kind == NEW_CAUSE:
        luck = ", too few to tell from chance" if not found.failed else ""
        late = "" if found.p is None else f" {after}"
        return f"New cause, {found.cause}: {counted(int(found.now), 'seed')}{late}{luck}{p}"
    if found.kind == MARGIN:
        return f"Median margin of {found.cause}: {found.now:.3g}, was {found.before:.3g}{p}"
    what = f"Seeds failing {after if found.executions else 'as they are'}"
    why = f" for {found.cause}" if found.cause else ""
    return f"{what}{why}: {found.now:,} of {seeds:,}, was {found.before:,}{p}"


def reproduce_command(summary: Summary) -> str:
    return f"fuzz reproduce {_folder(summary)}"


def _folder(summary: Summary) -> str:
    return shlex.quote(str(summary.directory)) + (" --trust" if summary.needs_trust else "")


def by_cause(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    return grouped(findings, lambda finding: finding.cause)


def intricacy(finding: Finding) -> tuple[float, float]:
    return finding.details.get("features", math.inf), finding.change


def cause_lines(findings: list[Finding], summary: Summary) -> Iterator[str]:
    """Describe a cause by its first finding: the worst, or else the simplest."""
    if not (ranked := summary.ranked):
        findings.sort(key=intricacy)
    first = findings[0]
    if "answers" in first.details or "text" in first.details:
        yield f"  {'Worst' if ranked else 'Example'}: seed {first.seed}, finding {first.id}"
    yield from explanation(first.details)
    if len(sizes := {label(each.size): each.size for each in findings if each.size}) > 1:
        yield f"  Other sizes that fail: {size_list(list(sizes.values()))}."
    if ties := sum(finding.details.get("tie", False) for finding in findings):
        yield f"  {ties:,} of these {'is a tie' if ties == 1 else 'are ties'} in the twin."
    if unchanged := sum(fails_unchanged(each, summary.seeds.total) for each in findings):
        yield f"  {counted(unchanged, 'seed')} failed before any mutation."
    yield f"  Findings: {id_list([finding.id for finding in findings])}"


def _sweep_lines(
    steps: list[str], classes: list[Any], seeds: list[int], failures: list[list[int]]
) -> Iterator[str]:
    shown = worst_classes(seeds, failures, _CLASSES_SHOWN)
    table = [["Share failing", "all", *(str(classes[n]) for n in shown)]]
    table.append(["(seeds)", f"{sum(seeds):,}", *(f"{seeds[n]:,}" for n in shown)])
    for step, row in zip(steps, failures, strict=True):
        table.append(
            [step, f"{sum(row) / sum(seeds):.1%}", *(f"{row[n] / seeds[n]:.0%}" for n in shown)]
        )
    return aligned(table)


def worst_classes(seeds: list[int], failures: list[list[int]], most: int) -> list[int]:
    """Return the places of the classes that fail most in a sweep; none if there is only one."""
    worst = sorted(range(len(seeds)), key=lambda n: -sum(row[n] for row in failures) / seeds[n])
    return sorted(worst[:most]) if len(seeds) > 1 else []


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def id_list(ids: Sequence[str]) -> str:
    return listing(ids, _IDS_SHOWN)
