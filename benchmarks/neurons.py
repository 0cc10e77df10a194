"""White-box coverage on LeNet-5: python benchmarks/neurons.py [PART...]

It needs dnn-tip.
"""

import tracemalloc
from statistics import median

import keras
import numpy as np
import tensorflow as tf
from common import (
    DATA,
    campaign,
    header,
    keras_forward,
    median_ratio,
    mnist_digits,
    row,
    run_parts,
    side_by_side,
    timed,
    verdict,
)

import fuzzer
from fuzzer.criteria.criteria import CRITERIA, Profile
from fuzzer.options.criteria import CoverageOptions

LENET = DATA / "models/lenet/lenet5.keras"
DIGITS = mnist_digits(10_000)
BATCH = 256


def batches(rows):
    return (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))


def peer_criteria(known):
    from dnn_tip import neuron_coverage as tip

    lows, highs = [each.min(axis=0) for each in known], [each.max(axis=0) for each in known]
    # It counts a value on an edge as beyond it, so its edges are moved out by the least step.
    below = [np.nextafter(each, -1) - 1e-30 for each in lows]
    above = [np.nextafter(each, 1e9) + 1e-30 for each in highs]
    return {
        "neuron": tip.NAC(0),
        "kmnc": tip.KMNC(lows, highs, 100),
        "nbc": tip.NBC(below, above, lows, 0),
        "snac": tip.SNAC(above, lows, 0),
        "tknc": tip.TKNC(1),
    }


def peer_counts(known, activations):
    methods = peer_criteria(known)
    hit = dict.fromkeys(methods, False)
    for layers in activations:
        hit = {name: hit[name] | each(layers)[1].any(axis=0) for name, each in methods.items()}
    return [int(each.sum()) for each in hit.values()]


def own_counts(known, activations):
    ends = np.cumsum([each.shape[1] for each in known])
    layers, usual = list(map(slice, [0, *ends], ends)), np.hstack(known)
    profile = Profile.empty(ends[-1]).including(usual)
    criteria = [kind(layers, CoverageOptions(), profile) for kind in CRITERIA.values()]
    for values in map(np.hstack, activations):
        for each in criteria:
            each.add(values)
    return [int(each.hit.sum()) for each in criteria]


def criteria():
    model, forward = keras.saving.load_model(LENET, compile=False), keras_forward(LENET)
    hidden = [
        e.output for e in model.layers if getattr(e, "activation", 0) is keras.activations.relu
    ]
    tapped, usual = keras.Model(model.inputs[0], hidden), DIGITS[:100] * 0.9
    means = tf.function(
        lambda x: [tf.reduce_mean(t, range(1, len(t.shape) - 1)) for t in tapped(x)]
    )

    def read(rows):
        return [each.numpy() for each in means(rows)]

    def whole():
        result = fuzzer.coverage(LENET, inputs=DIGITS, profile=usual, threads=1)
        return [count.covered for count in result.criteria.values()], result.seconds

    known, given = read(usual), list(map(read, batches(DIGITS)))
    contenders = {
        "Forward pass": lambda _: ([], timed(lambda: list(map(forward, batches(DIGITS))))[1]),
        "modelfuzz": lambda _: whole(),
        "dnn-tip": lambda _: timed(lambda: peer_counts(known, map(read, batches(DIGITS)))),
        "modelfuzz, given activations": lambda _: timed(lambda: own_counts(known, given)),
        "dnn-tip, given activations": lambda _: timed(lambda: peer_counts(known, given)),
    }
    results = side_by_side(5, **contenders)
    seconds = {name: [each[1] for each in found] for name, found in results.items()}
    header("10,000 inputs", "Seconds", "Of a forward pass", "Covered")
    for name, found in results.items():
        share = median_ratio(seconds[name], seconds["Forward pass"])
        row(name, f"{median(seconds[name]):.2f}", f"{share:.2f}", found[0][0])
    for how in ("", ", given activations"):
        lead = median_ratio(seconds[f"dnn-tip{how}"], seconds[f"modelfuzz{how}"])
        print(f"Twice as fast as dnn-tip{how}: {lead:.1f}x, {verdict(lead >= 2)}")


def mcdc():
    shifts = [(down, across) for down in (0, -1, 1, 2) for across in (0, -1, 1)][:10]
    many = np.concatenate([np.roll(DIGITS, shift, (1, 2)) for shift in shifts])
    header("Inputs, for all six criteria", "Seconds", "Peak MB beyond the inputs")
    for rows in (DIGITS, many):
        seconds = fuzzer.coverage(LENET, inputs=rows, criterion="mcdc", threads=1).seconds
        tracemalloc.start()
        fuzzer.coverage(LENET, inputs=rows, criterion="mcdc", threads=1)
        row(f"{len(rows):,}", f"{seconds:.1f}", tracemalloc.get_traced_memory()[1] >> 20)
        tracemalloc.stop()


def generation():
    rules = {"scaled": True, "threshold": 0.75}
    searches = {
        "modelfuzz": {},
        "Natural changes": {"constraint": "natural"},
        "Noise": {"guidance": False, "mutators": "noise"},
    }
    header("From one seed, in 5 s", "Neurons of 226")
    for name, options in searches.items():
        runs = (
            campaign(LENET, objective="coverage", seeds=DIGITS[[n]], time=5, **rules, **options)
            for n in range(3)
        )
        row(name, [run.coverage["covered"] for run in runs])
    row(
        "All 10,000 digits",
        fuzzer.coverage(LENET, inputs=DIGITS, **rules).criteria["neuron"].covered,
    )


def guidance():
    """With the guided stages off, so that coverage does all the steering."""
    unsafe = dict(np.load(DATA / "tensorfuzz/unsafe_loss.seeds.npz"))
    halves = np.load(DATA / "tensorfuzz/classifier.seeds.npz")["x"]
    work = {
        "NaN": (
            DATA / "tensorfuzz/unsafe_loss.keras",
            {n: v[:5] for n, v in unsafe.items()},
            {"range": (-1, 1), "time": 3},
        ),
        "float16": (
            DATA / "tensorfuzz/classifier.keras",
            halves[:50],
            {
                "objective": "quantization",
                "against": "float16",
                "epsilon": 0.4,
                "range": (-1, 1),
                "time": 2,
            },
        ),
        "LeNet-5": (
            LENET,
            DIGITS[:50],
            {"objective": "misclassification", "epsilon": 0.25, "range": (0, 1), "time": 2},
        ),
    }
    header(
        "Coverage",
        *(
            f"{name}: seeds broken of {len(unsafe['label'][:5]) if name == 'NaN' else 50}"
            for name in work
        ),
    )
    for name in ("logits", "neuron", "kmnc", "nbc", "snac", "tknc", "ss", "none"):
        cells = []
        for model, seeds, options in work.values():
            runs = (
                campaign(model, seeds=seeds, coverage=name, guidance=False, seed=n, **options)
                for n in range(2)
            )
            cells.append(sum(run.seeds.broken for run in runs) / 2)
        row(name, *cells)


if __name__ == "__main__":
    keras_forward(LENET)  # Sets the threads before TensorFlow starts.
    run_parts(criteria, mcdc, generation, guidance)
