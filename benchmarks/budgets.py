"""How well the command keeps its time limits, and how soon it speaks when piped.

    python benchmarks/budgets.py [ROW ...] [--models FOLDER] [--vnncomp FOLDER] [--time 60]

`--models` keeps the exports of `large_models.py`. `--vnncomp` is a clone of
ChristopherBrix/vnncomp2024_benchmarks. A row is skipped if its folder is not given.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import large_models
import numpy as np
from common import header, row, verdict

FUZZ = Path(sys.executable).with_name("fuzz")
NEARBY = ["--range", "-1", "1", "--epsilon", "0.004"]
CAMPAIGNS = {
    "resnet50-misclassification": ("resnet50", "--objective", "misclassification", *NEARBY),
    "resnet50-int8": ("resnet50", "--objective", "quantization", "--against", "int8", *NEARBY),
    "whisper-nan": ("whisper_encoder", "--objective", "nan"),
}
YOLO = "benchmarks/yolo_2023"
TIMEOUT = 10


def slow(x):
    time.sleep(0.5 * len(x))
    return x


def timed_lines(*arguments):
    """Run the command, and give each line of its two streams with the seconds since its start."""
    command, start = [FUZZ, *map(str, arguments), "--json"], time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams) as process:
        lines = [(time.perf_counter() - start, line) for line in process.stdout]
    facts = json.loads(lines[-1][1])
    return sys.exit(facts["error"]) if "error" in facts else (lines, facts)


def show(name, limit, taken, lines, call, note=""):
    is_met = taken <= 1.1 * limit + call
    cells = f"{limit:g}", f"{taken:.1f}", f"{lines[-1][0]:.1f}"
    row(name, *cells, f"{lines[0][0]:.1f}", note, verdict(is_met))


def campaign(name, seconds, model, seeds, *options):
    with TemporaryDirectory() as out:
        common = "--seeds", seeds, "--time", seconds, "--threads", 1, "--out", out
        lines, facts = timed_lines("run", model, *common, *options)
    began = next(at for at, line in lines if line.startswith("Campaign:"))
    unmutated = next(filter(None, (re.search(r"before it mutated (\d+)", x) for _, x in lines)), "")
    note = (
        f"{facts['executions']:,} executions, {(unmutated and unmutated[1]) or 0} seeds unmutated"
    )
    show(name, seconds, lines[-1][0] - began, lines, facts["seconds"] / facts["executions"], note)


def sleeping_row():
    with TemporaryDirectory() as folder:
        np.save(seeds := f"{folder}/seeds.npy", np.random.default_rng(0).random((8, 4), "f"))
        campaign("sleeping", 5, f"{__file__}:slow", seeds)


def yolo_row(folder):
    model = folder / YOLO / "onnx/TinyYOLO.onnx.gz"
    vnnlib = folder / YOLO / "vnnlib/TinyYOLO_prop_000003_eps_1_255.vnnlib.gz"
    options = "--vnnlib", vnnlib, "--timeout", TIMEOUT, "--threads", 1
    lines, facts = timed_lines("verify", model, *options)
    show("yolo", TIMEOUT, facts["seconds"], lines, 0, facts["verdict"])


def main():
    names = ["sleeping", *CAMPAIGNS, "yolo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(names))
    parser.add_argument("--models", type=Path, metavar="FOLDER")
    parser.add_argument("--vnncomp", type=Path, metavar="FOLDER")
    parser.add_argument("--time", type=float, default=60, help="each large model's budget")
    given = parser.parse_args()
    header("Row", "Limit, s", "Taken, s", "Whole command, s", "First line, s", "Result", "")
    for name in given.rows or names:
        if name == "sleeping":
            sleeping_row()
        elif name == "yolo" and given.vnncomp:
            yolo_row(given.vnncomp)
        elif name in CAMPAIGNS and given.models:
            stem, *options = CAMPAIGNS[name]
            large_models.export(stem, given.models)
            files = (given.models / f"{stem}.{suffix}" for suffix in ("onnx", "seeds.npz"))
            campaign(name, given.time, *files, *options)


if __name__ == "__main__":
    main()
