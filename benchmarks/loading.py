"""Time and memory to start with many seeds, and a tenth as many: python benchmarks/loading.py"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, SCRATCH, header, mnist_digits, row, verdict
from PIL import Image

FOLDER = Path(SCRATCH.name)
DIGITS = [DATA / "models/onnx/mnist.onnx", "--scale", "1/255"]
HOUSES = [DATA / "houses/xgb_100_6.json"]
COLUMNS = [
    "sqft_living",
    "bedrooms",
    "sqft_lot",
    "condition",
    "grade",
    "sqft_above",
    "sqft_basement",
]


def pixels(count):
    return np.resize((mnist_digits(10_000)[..., 0] * 255).round().astype(np.uint8), (count, 28, 28))


def write_npy(path, count):
    np.save(path, pixels(count))


def write_pictures(path, count):
    path.mkdir()
    for number, picture in enumerate(pixels(count)):
        Image.fromarray(picture).save(path / f"{number}.png")


def houses(count):
    return pd.read_csv(DATA / "houses/kc_house_data.csv")[COLUMNS].sample(count, replace=True)


CASES = {
    "images.npy": (DIGITS, 60_000, write_npy),
    "pictures": (DIGITS, 60_000, write_pictures),
    "rows.csv": (HOUSES, 1_000_000, lambda path, count: houses(count).to_csv(path, index=False)),
    "rows.parquet": (HOUSES, 1_000_000, lambda path, count: houses(count).to_parquet(path)),
}


def start_up(model, seeds):
    """Seconds and peak megabytes for the command to read and store the seeds, and run one."""
    fuzz = Path(sys.executable).with_name("fuzz")
    line = [fuzz, "run", *model, "--seeds", seeds, "--executions", "1", "--out", f"{seeds}.run"]
    start = time.perf_counter()
    process = subprocess.Popen([*line, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert json.loads(process.stdout.read())["executions"] == 1
    return time.perf_counter() - start, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


if __name__ == "__main__":
    header("Seeds", "A tenth", "All", "Time ratio", "Memory ratio", "Target, 10x at most")
    for name, (model, count, write) in CASES.items():
        results = []
        for size in (count // 10, count):
            write(FOLDER / f"{size}{name}", size)
            results.append(start_up(model, FOLDER / f"{size}{name}"))
        ratios = np.divide(results[1], results[0])
        cells = (f"{seconds:.1f} s, {megabytes:,.0f} MB" for seconds, megabytes in results)
        row(
            f"{count:,} in {name}",
            *cells,
            *(f"{r:.1f}" for r in ratios),
            verdict(max(ratios) <= 10),
        )
