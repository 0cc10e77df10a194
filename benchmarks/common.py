"""What the benchmarks share: the data folder, scratch campaigns, timing and the table."""

import gzip
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import fuzzer

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
DATA = Path(os.environ.get("FUZZ_DATA") or sys.exit("Set FUZZ_DATA to the reference data folder."))
SCRATCH = tempfile.TemporaryDirectory()


def campaign(model, **options):
    """On one thread, with storage on."""
    return fuzzer.run(model, threads=1, out=tempfile.mkdtemp(dir=SCRATCH.name), **options)


def use_cpu_time():
    """Count this process's timings and time limits in CPU seconds, which vary less with load."""
    time.perf_counter = time.process_time


def rate(summary):
    return summary.executions / summary.seconds


def calls_per_second(function, seconds):
    function()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        function()
        calls += 1
    return calls / elapsed


def side_by_side(rounds, **contenders):
    """Each contender's result in each round. Taking turns spreads the machine's noise evenly."""
    results = [{name: run(seed) for name, run in contenders.items()} for seed in range(rounds)]
    return {name: [result[name] for result in results] for name in contenders}


def median_ratio(tops, bottoms):
    return median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def verdict(met):
    return "met" if met else "MISSED"


def keras_forward(path):
    """The bare model: one traced call on one thread, with TensorFlow's optimiser on."""
    import keras
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = keras.saving.load_model(path, compile=False)
    return tf.function(lambda inputs: model(inputs))


def mnist_digits(count):
    with gzip.open(DATA / "mnist/t10k-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(), np.uint8, offset=16)
    return (pixels.reshape(-1, 28, 28, 1)[:count] / 255).astype(np.float32)


def mnist_labels(count):
    with gzip.open(DATA / "mnist/t10k-labels-idx1-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=8)[:count].astype(int)


def seconds_to_break(summary, seeds):
    """When that many seeds had a finding."""
    first = {}
    for finding in sorted(summary.findings, key=lambda finding: finding.seconds):
        first.setdefault(finding.seed, finding.seconds)
    return [*first.values(), *[float("inf")] * seeds][seeds - 1]


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def run_parts(*parts):
    """Those named on the command line, or all."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
