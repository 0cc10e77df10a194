"""Results as text for people."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from corpus.schema import Finding
from fuzzer.report.results import Reproduction, Summary

if TYPE_CHECKING:
    from fuzzer.targets.accuracy import Accuracy

T = TypeVar("T")
_IDS_SHOWN = 4


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def runtime_text(environment: dict[str, str], batched: bool) -> str:
    names = dict.fromkeys(environment[key] for key in ("runtime", "backend") if key in environment)
    return f"{' on '.join(names)}, {environment['device'].upper()}" + ", one input at a time" * (
        not batched
    )


def accuracy_line(accuracy: "Accuracy") -> str:
    seeds = counted(accuracy.seeds, "labelled seed")
    if accuracy.correct is not None:
        doubt = "; if that is too low, check --scale, --mean and --std" * (accuracy.correct < 0.5)
        return f"Accuracy: {accuracy.correct:.1%} on {seeds}{doubt}"
    if accuracy.mean_error is not None:
        return f"Accuracy: a mean absolute error of {accuracy.mean_error:,.6g} on {seeds}"
    return "Accuracy: unknown, since the labels match none of the model's outputs"


def finding_line(finding: Finding) -> str:
    when = f"after {counted(finding.executions, 'execution')}"
    how = "fails as it is" if finding.parent is None else when
    return f"Found {finding.id}: {finding.cause} (seed {finding.seed} {how})"


def summary_text(summary: Summary) -> str:
    rate = summary.executions / summary.seconds if summary.seconds else 0
    lines = [
        f"{counted(summary.executions, 'execution')} in {summary.seconds:,.1f} s ({rate:,.0f}/s); "
        f"corpus of {summary.corpus_size:,}.",
        f"{counted(len(summary.findings), 'finding')}; "
        f"{summary.seeds.broken:,} of {counted(summary.seeds.total, 'seed')} broken.",
    ]
    for cause, findings in _grouped(summary.findings, lambda finding: finding.cause).items():
        nearest = min(findings, key=lambda finding: finding.change)
        lines += ["", f"{cause}: {counted(len(findings), 'seed')}", *_explanation(nearest.details)]
        if unchanged := sum(finding.parent is None for finding in findings):
            lines.append(f"  {counted(unchanged, 'seed')} failed before any mutation.")
        lines.append(
            f"  Findings: {_ids([f.id for f in sorted(findings, key=lambda f: f.change)])}"
        )
    lines.append("")
    if summary.unmutated_seeds:
        lines.append(
            f"The campaign ended before it mutated {counted(summary.unmutated_seeds, 'seed')}."
        )
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    folder = shlex.quote(str(summary.directory)) + " --trust" * summary.needs_trust
    if summary.findings:
        lines += ["Reproduce with:", f"  fuzz reproduce {folder}"]
    else:
        lines += [
            "Finding nothing is no proof. Search on with:",
            f"  fuzz resume {folder} --time 10m",
        ]
    return "\n".join(lines)


def reproduction_text(result: Reproduction) -> str:
    lines = []
    if not result.same_model:
        lines += [
            f"{result.model} has changed: it is not the model that the campaign searched.",
            "",
        ]
    groups = _grouped(result.replays, lambda replay: (replay.cause, replay.cause_now))
    for (cause, now), replays in groups.items():
        outcome = {None: "no longer fails", cause: "still fails"}.get(now, f"now fails at {now}")
        lines += [f"{cause}: {outcome}", *_explanation(replays[0].details)]
        lines += [f"  Findings: {_ids([replay.id for replay in replays])}", ""]
    if result.differences:
        lines += ["The environment differs:", *(f"  {line}" for line in result.differences), ""]
    elif result.same_model and result.reproduced < result.total:
        lines += ["The model and the environment are as recorded: the model may be random.", ""]
    lines.append(f"{result.reproduced:,} of {counted(result.total, 'finding')} reproduced.")
    return "\n".join(lines)


def _explanation(details: dict[str, Any]) -> Iterator[str]:
    effect = details.get("effect")
    if "input" in details:
        yield f"  Input: {details['input']}"
    if "operation" in details:
        operand = f" for the operand {details['operand']}" if "operand" in details else ""
        verb = "has the gradient" if effect == "gradient" else "gives"
        yield f"  {details['operation']} {verb} {details['result']}{operand}."
    if effect == "exception":
        yield f"  It raises: {details['message']}."
    elif effect == "output":
        yield f"  Non-finite output: {', '.join(details['outputs'])}."
    elif effect == "swallowed":
        yield f"  The outputs look finite: {details['swallowed_by']} silently swallows the NaN."
    if "repair" in details:
        yield f"  Repair: {details['repair']}"


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _ids(ids: Sequence[str]) -> str:
    rest = len(ids) - _IDS_SHOWN
    return ", ".join(ids[:_IDS_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
