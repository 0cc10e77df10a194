"""How often `--baseline` fails a sound model, and how often a damaged one.

    python benchmarks/baseline.py [misclassification] [metamorphic] [quantization] [nan]

Each of the sound model's campaigns is the baseline of every other campaign. The campaigns run
once, and the verdicts are worked out from their stores.
"""

import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from common import DATA, SCRATCH, campaign, header, mnist_digits, mnist_labels, row, run_parts
from onnx.numpy_helper import from_array, to_array

from corpus.store import Store
from fuzzer.record import Record
from fuzzer.reporting.baseline.standing import Standing
from fuzzer.reporting.baseline.verdict import comparison

SOUND_RUNS, DAMAGED_RUNS, SEEDS = 10, 5, 100
MLP = DATA / "radius/mlp.onnx"
DIGITS = {"seeds": mnist_digits(SEEDS).reshape(-1, 1, 28, 28), "range": (0, 1)}


def altered(path, change):
    """A copy with `change` applied to each weight matrix."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2:
            tensor.CopyFrom(from_array(change(to_array(tensor)).astype("f"), tensor.name))
    copy = Path(tempfile.mkdtemp(dir=SCRATCH.name), path.name)
    onnx.save(model, copy)
    return copy


def noisy(share, seed):
    generator = np.random.default_rng(seed)
    return altered(MLP, lambda w: w + share * w.std() * generator.normal(size=w.shape))


def rounded(bits):
    def change(weights):
        step = abs(weights).max() / (2 ** (bits - 1) - 1)
        return np.round(weights / step) * step

    return altered(MLP, change)


def verdict(before, now):
    """As if `now` had been given `before` as its baseline."""
    with Store(before.directory) as store:
        standing = asdict(Standing.of(store, Record.of(store), store.findings()))
    with Store(now.directory, write=True) as store:
        reference = Record.of(store).baseline_reference
        store.commit({"baseline_reference": reference | {"standing": standing}})
        return comparison(store, Record.of(store), store.findings())


def table(title, sound, damaged, **options):
    """`sound` and each of `damaged` give a campaign's models for its random seed."""
    first = campaign(**sound(0), **options)
    options |= {"baseline": first.directory}
    header(title, "Seeds failing", "Verdicts", "Failed", "By")
    baselines = []
    for name, models in {"The same model": sound, **damaged}.items():
        seeds = range(200, 200 + DAMAGED_RUNS) if baselines else range(100, 100 + SOUND_RUNS)
        runs = [campaign(**models(seed), **options, seed=seed) for seed in seeds]
        baselines = baselines or runs
        found = [verdict(a, b) for a, b in product(baselines, runs) if a is not b]
        failing = sorted(each.seeds.broken + each.seeds.wrong for each in runs)
        failed = sum(each.verdict == "fail" for each in found)
        kinds = sorted({each.kind for one in found for each in one.failures})
        row(name, f"{failing[0]} to {failing[-1]}", len(found), failed, ", ".join(kinds))


def _noise_levels(*shares):
    return {f"Weight noise {s:.0%}": lambda seed, s=s: {"model": noisy(s, seed)} for s in shares}


def misclassification():
    for epsilon in (0.03, 0.15):
        table(
            f"Misclassification, epsilon {epsilon}",
            lambda _: {"model": MLP},
            _noise_levels(0.1, 0.5, 0.75, 1.0),
            objective="misclassification",
            **DIGITS,
            labels=mnist_labels(SEEDS),
            epsilon=epsilon,
            executions=30_000,
        )
    table(
        "Misclassification, natural changes",
        lambda _: {"model": MLP},
        _noise_levels(1.0),
        objective="misclassification",
        **DIGITS,
        labels=mnist_labels(SEEDS),
        constraint="natural",
        executions=10_000,
    )


def metamorphic():
    table(
        "Rotation and brightness",
        lambda _: {"model": MLP},
        _noise_levels(0.5, 0.75, 1.0),
        objective="metamorphic",
        relation=["rotate:5", "brightness"],
        **DIGITS,
        epsilon=0.03,
        executions=60_000,
    )


def quantization():
    def twin(bits):
        return lambda _: {"model": MLP, "against": rounded(bits)}

    table(
        "Against 8-bit weights",
        twin(8),
        {f"{bits}-bit weights": twin(bits) for bits in (7, 4)},
        objective="quantization",
        **DIGITS,
        epsilon=0.1,
        executions=40_000,
    )


def nan():
    faulty = DATA / "faults/softmax_overflow.onnx"
    options = DIGITS | {"seeds": DATA / "faults/softmax_overflow.seeds.npy", "epsilon": 0.25}
    options |= {"executions": 60_000}

    def scaled(factor):
        return lambda _: {"model": altered(faulty, lambda weights: weights * factor)}

    larger = {f"Weights x{factor}": scaled(factor) for factor in (1.2, 1.5)}
    table("NaN, a known overflow", scaled(1), larger, **options)
    safe = {"model": DATA / "faults/softmax_safe.onnx"}
    table("NaN, none known", lambda _: safe, {"An unsafe softmax": scaled(1)}, **options)


if __name__ == "__main__":
    run_parts(misclassification, metamorphic, quantization, nan)
