"""The reference faults and their repaired twins, 5 s each: python benchmarks/faults.py"""

import csv
import math
from statistics import median

from common import DATA, campaign, header, row, verdict

ROUNDS = 3
SECONDS = 5
VARIANTS = {
    "default": {},
    "coverage off": {"coverage": "none"},
    "guidance off": {"guidance": False},
}


def search(case, seed, options):
    path = DATA / "faults" / f"{case['name']}.onnx"
    return campaign(
        path,
        seeds=path.with_suffix(".seeds.npy"),
        range=(float(case["low"]), float(case["high"])),
        epsilon=float(case["epsilon"]) if case["epsilon"] else None,
        time=SECONDS,
        seed=seed,
        **options,
    )


def blamed(summary):
    return {finding.details["operation"] for finding in summary.findings}


def cell(summaries):
    first = median(s.findings[0].seconds if s.findings else math.inf for s in summaries)
    broken = median(summary.seeds.broken for summary in summaries)
    return f"{broken} ({first:.2f} s)" if broken else "0"


if __name__ == "__main__":
    with (DATA / "faults/cases.csv").open() as file:
        cases = list(csv.DictReader(file))
    print("Seeds broken of 20, and the time to the first finding; medians.")
    header("Model", "Blamed", *VARIANTS)
    all_right = True
    for case in cases:
        runs = {
            name: [search(case, seed, options) for seed in range(ROUNDS)]
            for name, options in VARIANTS.items()
        }
        expected = set(filter(None, [case["faulty_op"]]))
        all_right &= all(blamed(summary) == expected for summary in runs["default"])
        operations = sorted(set().union(*map(blamed, runs["default"])))
        row(case["name"], ", ".join(operations) or "nothing", *map(cell, runs.values()))
    print(f"\nTarget, the right operation in every run, and none on a twin: {verdict(all_right)}")
