"""Executions to each well-known NaN, and whether its twin stays quiet.

python benchmarks/nan_reports.py [CASE...] [--runtime torch|onnx|keras] [--trials N]
"""

import argparse
import math
import re
from statistics import median

from common import SCRATCH, campaign, header, row, verdict
from known_nans import nan_bodies, nan_models

EXECUTIONS = 5_000
RUNTIMES = {
    "torch": nan_models.CASES,
    "onnx": nan_bodies.ONNX_CASES,
    "keras": nan_bodies.KERAS_CASES,
}


def torch_case(name):
    case = nan_models.CASES[name]
    return case.cause, case.repair, case.campaign


def body_case(runtime, name):
    def options(safe):
        if runtime == "onnx":
            model = nan_bodies.onnx_model(name, safe, f"{SCRATCH.name}/{name}-{safe}.onnx")
        else:
            model = nan_bodies.keras_model(name, safe)
        return {"model": model, "seeds": nan_bodies.SEEDS, "range": (-3, 3)}

    return RUNTIMES[runtime][name][0], "", options


def first_finding(cause, repair, options, trial):
    """The executions that it took, and its cause, if that and its repair are the right ones."""
    found = campaign(**options(False), executions=EXECUTIONS, seed=trial, max_findings=1)
    if not found.findings:
        return math.inf, "missed"
    finding = found.findings[0]
    assert finding.parent is not None, "A seed fails as it is."
    if not re.search(cause, finding.cause) or repair not in finding.details.get("repair", ""):
        return math.inf, f"WRONG: {finding.cause}: {finding.details}"
    return finding.executions, finding.cause


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--runtime", choices=RUNTIMES, default="torch")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    runtime, medians = arguments.runtime, []
    header("Case", "Cause", "Trials that find it", "Median executions", "Twin", "Target")
    for name in arguments.cases or RUNTIMES[runtime]:
        case = torch_case(name) if runtime == "torch" else body_case(runtime, name)
        results = sorted(first_finding(*case, trial) for trial in range(arguments.trials))
        counts = [executions for executions, _ in results]
        medians.append(median(counts))
        alarms = campaign(**case[-1](True), executions=EXECUTIONS).findings
        row(
            name,
            results[0][1],
            f"{sum(map(math.isfinite, counts))} of {len(counts)}",
            f"{medians[-1]:,.0f}",
            alarms[0].cause if alarms else "quiet",
            verdict(medians[-1] <= EXECUTIONS and not alarms),
        )
    print(f"\n{len(medians)} cases; median {median(medians):,.0f}; slowest {max(medians):,.0f}.")
