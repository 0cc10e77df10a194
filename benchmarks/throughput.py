"""Executions per second, beside the bare model and TensorFuzz: python benchmarks/throughput.py"""

from statistics import median

import numpy as np
import tensorfuzz
from common import (
    DATA,
    calls_per_second,
    campaign,
    header,
    keras_forward,
    median_ratio,
    mnist_digits,
    rate,
    row,
    side_by_side,
    verdict,
)

import fuzzer
from corpus.store import Store

ROUNDS = 5
SECONDS = 5
CLASSIFIER = DATA / "tensorfuzz/classifier.keras"
CLASSIFIER_SEEDS = np.load(DATA / "tensorfuzz/classifier.seeds.npz")["x"]


def bare_rate(forward, seeds):
    """At the batch size that suits the model best, on tensors that it already holds."""
    import tensorflow as tf

    def at(size, seconds):
        batch = tf.constant(np.resize(seeds, (size, *seeds.shape[1:])))
        return size * calls_per_second(lambda: forward(batch).numpy(), seconds)

    best = max((128, 512, 1024, 2048, 4096), key=lambda size: at(size, 0.5))
    return lambda _: at(best, SECONDS / 2)


def compare(name, path, seeds, least_multiple, least_share):
    forward = keras_forward(path)

    def baseline(seed):
        def logits_and_output(batch):
            output = forward(batch).numpy()
            return output, output

        low, high = seeds.min(), seeds.max()
        executions, seconds = tensorfuzz.fuzz(logits_and_output, seeds, low, high, SECONDS, seed)
        return executions / seconds

    def ours(**options):
        return lambda seed: rate(campaign(path, seeds=seeds, time=SECONDS, seed=seed, **options))

    rates = side_by_side(
        ROUNDS,
        bare=bare_rate(forward, seeds),
        TensorFuzz=baseline,
        default=ours(),
        **{"coverage off": ours(coverage="none"), "guidance off": ours(guidance=False)},
    )
    header(name, "Executions/s", "Against TensorFuzz", "Of the bare model")
    for contender, values in rates.items():
        multiple, share = (median_ratio(values, rates[peer]) for peer in ("TensorFuzz", "bare"))
        row(contender, f"{median(values):,.0f}", f"{multiple:.1f}x", f"{share:.0%}")
    multiple, share = (
        median_ratio(rates["default"], rates[peer]) for peer in ("TensorFuzz", "bare")
    )
    if least_multiple:
        print(f"\nTarget, {least_multiple}x TensorFuzz: {verdict(multiple >= least_multiple)}")
    print(f"Target, {least_share:.0%} of the bare model: {verdict(share >= least_share)}")


def rate_with_corpus(size, seed):
    """Fill a corpus by admitting every mutant, let the threshold settle, then measure."""
    filled = campaign(CLASSIFIER, seeds=CLASSIFIER_SEEDS, threshold=0, executions=size, seed=seed)
    while filled.corpus_size < size:
        missing = size - filled.corpus_size
        filled = fuzzer.resume(filled.directory, executions=filled.executions + missing)
    with Store(filled.directory, write=True) as store:
        store.commit({"settings": store.meta()["settings"] | {"threshold": None}})
    settled = fuzzer.resume(filled.directory, executions=filled.executions + 50_000)
    done = fuzzer.resume(filled.directory, time=2)
    return (done.executions - settled.executions) / (done.seconds - settled.seconds)


def corpus_sizes():
    rates = side_by_side(
        3,
        small=lambda seed: rate_with_corpus(1_000, seed),
        large=lambda seed: rate_with_corpus(100_000, seed),
    )
    share = median_ratio(rates["large"], rates["small"])
    header("Corpus at the start", "Executions/s", "Ratio")
    row("1,000", f"{median(rates['small']):,.0f}", "")
    row("100,000", f"{median(rates['large']):,.0f}", f"{share:.2f}")
    print(f"\nTarget, half: {verdict(share >= 0.5)}")


if __name__ == "__main__":
    compare("classifier.keras", CLASSIFIER, CLASSIFIER_SEEDS, 25, 0.8)
    compare("lenet5.keras", DATA / "models/lenet/lenet5.keras", mnist_digits(100), None, 0.85)
    corpus_sizes()
