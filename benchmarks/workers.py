"""Two workers beside one, and what the coordinator spends: python benchmarks/workers.py"""

import time
from statistics import median

from common import DATA, campaign, header, median_ratio, mnist_digits, rate, row, side_by_side

from corpus.store import Store
from fuzzer.engine.coordinator import Coordinator

ROUNDS, SECONDS = 3, 6
DIGITS = {"seeds": mnist_digits(100), "range": (0, 1)}
CASES = {
    "TensorFuzz's classifier, `nan`": {
        "model": DATA / "tensorfuzz/classifier.keras",
        "seeds": DATA / "tensorfuzz/classifier.seeds.npz",
    },
    "LeNet-5, `misclassification`": {
        "model": DATA / "models/lenet/lenet5.keras",
        "objective": "misclassification",
        "epsilon": 0.05,
        **DIGITS,
    },
    "An ONNX CNN, `nan`": {"model": DATA / "radius/cnn.onnx", **DIGITS},
}
search, spent = Coordinator.search, []


def timed_search(*arguments):
    """With workers, all of this process's CPU time is the coordinator's, threads included."""
    start = time.process_time()
    search(*arguments)
    spent.append(time.process_time() - start)


def measured(case, workers):
    def once(seed):
        summary = campaign(**case, workers=workers, time=SECONDS, seed=seed)
        with Store(summary.directory) as store:
            steps = store.meta()["steps"]
        return rate(summary), 1000 * spent[-1] / steps

    return once


if __name__ == "__main__":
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
    for name, case in CASES.items():
        results = side_by_side(ROUNDS, one=measured(case, 1), two=measured(case, 2))
        (one, step), (two, cost) = (zip(*each, strict=True) for each in results.values())
        rates = (f"{median(each):,.0f}" for each in (one, two))
        costs = (f"{median(each):.1f}" for each in (step, cost))
        row(name, *rates, f"{median_ratio(two, one):.2f}x", *costs, int(median_ratio(step, cost)))
