"""VNN-COMP instances against their published verdicts, on one thread.

FOLDER holds clones of the repositories that vnncomp/expected.csv names, as OWNER/NAME.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from common import DATA, header, row, verdict

from fuzzer import verify

ALL_DECIDED = ("test", "rl_benchmarks")


def decide(folder, instance, seconds):
    model, vnnlib = (folder / instance.repository / p for p in (instance.onnx, instance.vnnlib))
    start = time.process_time()
    found = verify(model, vnnlib=vnnlib, timeout=seconds, threads=1)
    return found.verdict, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each instance")
    options = parser.parse_args()
    instances = pd.read_csv(DATA / "vnncomp/expected.csv")
    instances[["verdict", "seconds"]] = [
        decide(options.folder, each, options.timeout) for each in instances.itertuples()
    ]
    instances["set"] = instances.onnx.str.split("/").str[1]
    instances["decided"] = instances.verdict != "unknown"
    instances["wrong"] = instances.decided & (instances.verdict != instances.expected)
    rest = instances[~instances.set.isin(ALL_DECIDED)]
    header("Set", "Instances", "Decided", "Wrong", "Median CPU s if decided", "")
    for name, part in [*instances.groupby("set", sort=False), ("all but those two", rest)]:
        needed = 1 if name in ALL_DECIDED else 0.6 if part is rest else 0
        is_met = part.decided.mean() >= needed and not part.wrong.any()
        counts = len(part), part.decided.sum(), part.wrong.sum()
        row(name, *counts, f"{part.seconds[part.decided].median():.2f}", verdict(is_met))


if __name__ == "__main__":
    main()
