"""LeNet-5 campaigns with oracles, on 100 seeds for 5 minutes each: python benchmarks/oracles.py"""

from common import DATA, campaign, header, mnist_digits, mnist_labels, row

DIGITS = {"seeds": mnist_digits(100), "labels": mnist_labels(100), "range": (0, 1)}
BOTH = ["cert", "branch"]

if __name__ == "__main__":
    header("Epsilon", "Oracles", "Seconds", "Broken", "Proved", "Open")
    for epsilon, oracle in (0.007, BOTH), (0.01, BOTH), (0.1, BOTH), (0.1, []):
        options = {"objective": "misclassification", "epsilon": epsilon, "oracle": oracle}
        run = campaign(DATA / "models/lenet/lenet5.keras", time=300, **options, **DIGITS)
        counts = run.seeds.broken, run.seeds.proved, run.seeds.open
        row(epsilon, ", ".join(oracle) or "none", f"{run.seconds:.0f}", *counts)
