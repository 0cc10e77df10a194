"""VNN-COMP instances against their published verdicts, on one thread.

FOLDER holds clones of the repositories that vnncomp/expected.csv names, as OWNER/NAME. With
--families it holds ChristopherBrix's vnncomp2024_benchmarks and vnncomp2024_results, and the
verdicts are those that alpha,beta-CROWN gave in the competition.
"""

import argparse
import sys
import time
from pathlib import Path

import pandas as pd
from common import DATA, header, row, verdict

from fuzzer import InputError, verify
from fuzzer.verification.networks.search import load_kernels

ALL_DECIDED = ("test", "rl_benchmarks")
SHARES = {
    **dict.fromkeys(("acasxu", "collins_rul", "cora", "dist_shift", "linearizenn"), 0.98),
    **dict.fromkeys(("metaroom", "safenlp", "tllverify"), 0.98),
    **dict.fromkeys(("cgan", "lsnc", "ml4acopf", "nn4sys", "traffic_signs", "vit", "yolo"), 0.8),
    "cctsdb": 0,
}
"""Of what alpha,beta-CROWN decided, by the start of a family's name."""
WORDS = {"unsat": "holds", "sat": "violated"}


def decide(model, vnnlib, seconds):
    """Give the verdict, and the CPU time with loading."""
    start = time.process_time()
    try:
        found = verify(model, vnnlib=vnnlib, timeout=seconds, threads=1)
        answer, why = found.verdict, found.reason or ""
    except InputError as error:
        answer, why = "refused", error
    spent = time.process_time() - start
    print(model.name, vnnlib.name, answer, f"{spent:.2f}", why, file=sys.stderr, flush=True)
    return answer, spent


def judged(instances, seconds):
    answers = [decide(each.onnx, each.vnnlib, seconds) for each in instances.itertuples()]
    instances[["verdict", "seconds"]] = answers
    instances["decided"] = instances.verdict.isin(WORDS.values())
    is_known = instances.decided & instances.expected.notna()
    instances["wrong"] = is_known & (instances.verdict != instances.expected)
    return instances


def earlier_years(options):
    instances = pd.read_csv(DATA / "vnncomp/expected.csv")
    instances["set"] = instances.onnx.str.split("/").str[1]
    for column in ("onnx", "vnnlib"):
        instances[column] = options.folder / (instances.repository + "/" + instances[column])
    instances = judged(instances, options.timeout)
    rest = instances[~instances.set.isin(ALL_DECIDED)]
    header("Set", "Instances", "Decided", "Wrong", "Median CPU s if decided", "")
    for name, part in [*instances.groupby("set", sort=False), ("all but those two", rest)]:
        needed = 1 if name in ALL_DECIDED else 0.6 if part is rest else 0
        is_met = part.decided.mean() >= needed and not part.wrong.any()
        counts = len(part), part.decided.sum(), part.wrong.sum()
        row(name, *counts, f"{part.seconds[part.decided].median():.2f}", verdict(is_met))


def is_pointer(path):
    """Whether a clone holds only the address of a large model."""
    return ".onnx" in path.suffixes and path.stat().st_size < 200


def published(folder):
    """Give the instances of 2024 whose files are there, plain or gzipped."""

    def present(name):
        paths = folder / name, folder / f"{name}.gz"
        return next((path for path in paths if path.exists() and not is_pointer(path)), None)

    columns = "family", "onnx", "vnnlib", "setup", "word", "their_seconds"
    table = pd.read_csv(folder / "vnncomp2024_results/alpha_beta_crown/results.csv", names=columns)
    table = table[~table.onnx.str.contains("/test/")]
    table[["onnx", "vnnlib"]] = table[["onnx", "vnnlib"]].map(present)
    return table.dropna(subset=["onnx", "vnnlib"]).assign(expected=table.word.map(WORDS))


def families(options):
    instances = published(options.folder)
    header("Family", "Files", "Sample", "It decided", "Decided", "Wrong", "Median CPU s", "")
    for name in options.families or SHARES:
        whole = instances[instances.family.str.startswith(name)]
        part = judged(whole.sample(frac=1, random_state=0)[: options.sample], options.timeout)
        theirs, wrong = part.expected.notna().sum(), part.wrong.sum()
        is_met = part.decided.sum() >= SHARES[name] * theirs and not wrong
        is_met &= not (part.verdict == "refused").any()
        counts = len(whole), len(part), theirs, part.decided.sum(), wrong
        row(name, *counts, f"{part.seconds[part.decided].median():.2f}", verdict(is_met))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--timeout", type=float, default=60, help="CPU seconds for each instance")
    parser.add_argument("--families", nargs="*", choices=SHARES, help="of 2024; none means all")
    parser.add_argument("--sample", type=int, default=20, help="instances of each family")
    options = parser.parse_args()
    load_kernels()
    time.monotonic = time.process_time  # So the limit is in CPU time, however busy the machine is.
    (earlier_years if options.families is None else families)(options)


if __name__ == "__main__":
    main()
