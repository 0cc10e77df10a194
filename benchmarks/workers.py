"""Two workers beside one, and what the coordinator spends.

    python benchmarks/workers.py [ROW ...] [--models FOLDER] [--ray ADDRESS]

`--models` keeps the exports of `large_models.py`; without it, ResNet-50 is left out. With `--ray`,
the two workers are those of that cluster.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import large_models
import numpy as np
from common import DATA, campaign, header, median_ratio, mnist_digits, rate, row, side_by_side

from corpus.store import Store
from fuzzer.engine.coordinator import Coordinator

SECONDS, SLOW_SECONDS = 6, 30
DIGITS = {"seeds": mnist_digits(100), "range": (0, 1), "time": SECONDS}


def sleeping(x):
    """ResNet-50's cost and size of input, on no core at all."""
    time.sleep(0.1 * len(x))
    return x[:, 0, 0, :10]


def cases(models):
    found = {
        "classifier": {
            "model": DATA / "tensorfuzz/classifier.keras",
            "seeds": DATA / "tensorfuzz/classifier.seeds.npz",
            "time": SECONDS,
        },
        "lenet5": {
            "model": DATA / "models/lenet/lenet5.keras",
            "objective": "misclassification",
            "epsilon": 0.05,
            **DIGITS,
        },
        "cnn": {"model": DATA / "radius/cnn.onnx", **DIGITS},
        "sleeping": {
            "model": sleeping,
            "seeds": np.random.default_rng(0).random((8, 3, 224, 224), np.float32),
            "time": SLOW_SECONDS,
        },
    }
    if models:
        large_models.export("resnet50", models)
        files = {"model": models / "resnet50.onnx", "seeds": models / "resnet50.seeds.npz"}
        found["resnet50"] = files | {"time": SLOW_SECONDS}
    return found


search, spent = Coordinator.search, []


def timed_search(*arguments):
    """With workers, all of this process's CPU time is the coordinator's, threads included."""
    start = time.process_time()
    search(*arguments)
    spent.append(time.process_time() - start)


def measured(case, **where):
    def once(seed):
        summary = campaign(**case, **where, seed=seed)
        with Store(summary.directory) as store:
            steps = store.meta()["steps"]
        return rate(summary), 1000 * (spent[-1] if where else summary.seconds) / steps

    return once


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--models", type=Path, metavar="FOLDER")
    parser.add_argument("--ray", metavar="ADDRESS")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    known = cases(given.models)
    Coordinator.search = timed_search
    header(
        "Campaign",
        "One, executions/s",
        "Two",
        "Ratio",
        "A step, ms",
        "The coordinator, ms",
        "Feeds",
    )
    for name in given.rows or known:
        alone, pair = measured(known[name]), measured(known[name], workers=2, ray=given.ray)
        results = side_by_side(given.rounds, one=alone, two=pair)
        (one, step), (two, cost) = (zip(*each, strict=True) for each in results.values())
        rates = (f"{median(each):,.0f}" for each in (one, two))
        costs = (f"{median(each):.1f}" for each in (step, cost))
        row(name, *rates, f"{median_ratio(two, one):.2f}x", *costs, int(median_ratio(step, cost)))
