"""A campaign as a JUnit file: one failed test for each cause."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from fuzzer.report.results import Summary
from fuzzer.report.text import by_cause, cause_lines, counted, printable, reproduce_command


def write_junit(summary: Summary, path: Path) -> None:
    causes = by_cause(summary.findings)
    is_undecided = bool(summary.unmutated_seeds and not causes)
    counts = {"tests": len(causes) or 1, "failures": len(causes), "errors": int(is_undecided)}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {key: str(n) for key, n in counts.items()})
    suite.attrib |= {"name": "modelfuzz", "time": f"{summary.seconds:.3f}"}
    group = printable(f"modelfuzz.{summary.objective}")
    for cause, findings in causes.items():
        case = SubElement(suite, "testcase", classname=group, name=printable(cause))
        seeds = f"{len(findings):,} of {counted(summary.seeds.total, 'seed')} broken"
        lines = [*cause_lines(findings, summary.ranked), reproduce_command(summary)]
        SubElement(case, "failure", message=seeds).text = printable(
            "\n".join(map(str.strip, lines))
        )
    if not causes:
        case = SubElement(suite, "testcase", classname=group, name="no finding")
        if is_undecided:
            SubElement(case, "error", message="The campaign ended before it mutated every seed.")
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)
