"""Executions to each well-known NaN, and whether its twin stays quiet.

python benchmarks/nan_reports.py [CASE...] [--trials N]
"""

import argparse
import math
import re
from statistics import median

from common import campaign, header, row, verdict
from known_nans.nan_models import CASES

EXECUTIONS = 5_000


def first_finding(case, trial):
    """The executions that it took, and its cause, if that and its repair are the right ones."""
    found = campaign(**case.campaign(False), executions=EXECUTIONS, seed=trial, max_findings=1)
    if not found.findings:
        return math.inf, "missed"
    finding = found.findings[0]
    assert finding.stage != "seed", "A seed fails as it is."
    if not re.search(case.cause, finding.cause) or case.repair not in finding.details.get(
        "repair", ""
    ):
        return math.inf, f"WRONG: {finding.cause}: {finding.details}"
    return finding.executions, finding.cause


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    header("Case", "Cause", "Trials that find it", "Median executions", "Twin", "Target")
    for name in arguments.cases:
        results = sorted(first_finding(CASES[name], trial) for trial in range(arguments.trials))
        counts = [executions for executions, _ in results]
        alarms = campaign(**CASES[name].campaign(True), executions=EXECUTIONS).findings
        row(
            name,
            results[0][1],
            f"{sum(map(math.isfinite, counts))} of {len(counts)}",
            f"{median(counts):,.0f}",
            alarms[0].cause if alarms else "quiet",
            verdict(median(counts) <= EXECUTIONS and not alarms),
        )
