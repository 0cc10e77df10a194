"""A campaign as a JUnit file: one test for each cause, and one for the baseline."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from fuzzer.reporting.results import Summary
from fuzzer.reporting.text import (
    baseline_lines,
    by_cause,
    cause_lines,
    reproduce_command,
)
from fuzzer.reporting.wording import counted, printable


def write_junit(summary: Summary, path: Path) -> None:
    """Write a report that fails when the exit code does: with a baseline, known causes pass."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="modelfuzz", time=f"{summary.seconds:.3f}")
    causes, baseline = by_cause(summary.findings), summary.baseline

    def add(name: str, outcome: str | None, message: str, lines: list[str]) -> None:
        group = printable(f"modelfuzz.{summary.objective}")
        case = SubElement(suite, "testcase", classname=group, name=printable(name))
        if outcome:
            SubElement(case, outcome, message=message).text = printable("\n".join(lines))
        elif lines:
            SubElement(case, "system-out").text = printable("\n".join([message, *lines]))

    for cause, findings in causes.items():
        fails = not baseline or any(each.cause == cause for each in baseline.failures)
        seeds = f"{len(findings):,} of {counted(summary.seeds.total, 'seed')} broken"
        lines = [*map(str.strip, cause_lines(findings, summary)), reproduce_command(summary)]
        add(cause, "failure" if fails else None, seeds, lines)
    if baseline:
        outcome, message = {
            "pass": (None, "No worse than the baseline."),
            "fail": ("failure", "Worse than the baseline."),
            "undecided": ("error", f"Undecided: {baseline.reason}."),
        }[baseline.verdict]
        add("no worse than the baseline", outcome, message, list(baseline_lines(summary, baseline)))
    elif not (causes or summary.doubts):
        add("no finding", None, "", [])
    for number, doubt in enumerate(summary.doubts if summary.verdict == "undecided" else (), 1):
        add(f"an answer ({number})" if number > 1 else "an answer", "error", printable(doubt), [])
    for key, tag in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(key, str(len(suite.findall(tag))))
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)
