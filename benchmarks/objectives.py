"""The objectives that compare outputs: python benchmarks/objectives.py [PART...]

It needs foolbox and adversarial-robustness-toolbox.
"""

import time
from statistics import median

import keras
import numpy as np
import tensorflow as tf
import tensorfuzz
from common import (
    DATA,
    campaign,
    header,
    keras_forward,
    mnist_digits,
    mnist_labels,
    row,
    run_parts,
    seconds_to_break,
    timed,
    verdict,
)

from fuzzer.demo import EXAMPLES
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target

LENET = DATA / "models/lenet"
TINY = DATA / "models/mlperf_tiny"
ROUNDS = range(3)


def scores(path, like, **options):
    """A model's only output, as a function of a batch."""
    target = open_target(path, Options(threads=1, **options))
    (spec,), outputs = (
        target.inputs,
        tuple(target.describe({target.inputs[0].name: like[:1]}).outputs.values()),
    )
    return lambda rows: target.run({spec.name: rows}, outputs, False)[outputs[0]].astype("f")


def broken_by_noise(models, seeds, epsilon, limits, seconds):
    generator, broken = np.random.default_rng(0), np.zeros(len(seeds), bool)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        rows = (seeds + generator.uniform(-epsilon, epsilon, seeds.shape)).clip(*limits).astype("f")
        broken |= np.ptp([model(rows).argmax(axis=1) for model in models], axis=0) > 0
    return broken.sum()


def report(runs, seeds):
    broken = median(run.seeds.broken for run in runs)
    return broken, f"{median(seconds_to_break(run, seeds) for run in runs):.2f} s"


def bisected_margins(model, original, twin, seeds, epsilon):
    """The largest margin met while bisecting from each seed to a gradient attack's result."""
    labels, far = original(seeds).argmax(axis=1), seeds
    for _ in range(20):
        with tf.GradientTape() as tape:
            tape.watch(point := tf.constant(far))
            loss = keras.losses.sparse_categorical_crossentropy(labels, model(point), True)
        far = far + epsilon / 8 * np.sign(tape.gradient(loss, point))
        far = far.clip(seeds - epsilon, seeds + epsilon).clip(-1, 1)
    near, margins = seeds, np.zeros(len(seeds))
    for _ in range(30):
        middle = (near + far) / 2
        logits, said = original(middle), twin(middle).argmax(axis=1)
        margins = np.maximum(margins, logits.max(axis=1) - logits[range(len(seeds)), said])
        crossed = (said != labels).reshape(-1, 1, 1, 1)
        near, far = np.where(crossed, near, middle), np.where(crossed, middle, far)
    return margins


def float16():
    path = DATA / "tensorfuzz/classifier.keras"
    seeds = np.load(DATA / "tensorfuzz/classifier.seeds.npz")["x"]
    original, twin = scores(path, seeds), scores(path, seeds, precision="float16")
    options = {"objective": "quantization", "against": "float16", "epsilon": 0.4, "range": (-1, 1)}
    runs = [campaign(path, seeds=seeds, time=10, seed=n, **options) for n in ROUNDS]

    def baseline_breaks(seed):
        def forward(rows):
            rows = rows.clip(seed - 0.4, seed + 0.4)
            logits = original(rows)
            return logits, np.where(logits.argmax(axis=1) == twin(rows).argmax(axis=1), 0, np.nan)

        return tensorfuzz.fuzz(forward, seed[None], -1, 1, 0.1, 0)[1] < 0.1

    margins = bisected_margins(
        keras.saving.load_model(path, compile=False), original, twin, seeds, 0.4
    )
    worst = median(run.findings[0].margin for run in runs)
    header("Against float16, in 10 s", "Seeds of 100", "To 98", "Worst margin", "Median margin")
    typical = median(np.median([each.margin for each in run.findings]) for run in runs)
    row("modelfuzz", *report(runs, 98), f"{worst:.4f}", f"{typical:.4f}")
    row("Bisection", (margins > 0).sum(), "", f"{margins.max():.4f}", f"{np.median(margins):.4f}")
    row("TensorFuzz", sum(map(baseline_breaks, seeds)), "", "", "")
    lead = worst / margins.max()
    print(f"\nTwice bisection's margin: {lead:.2f}x, {verdict(lead >= 2)}")


def int8():
    seeds = np.load(TINY / "cifar10_test.npz")["x"][:20].astype("f")
    twin = TINY / "pretrainedResnet_quant.tflite"
    options = {"objective": "quantization", "against": twin, "epsilon": 2, "range": (0, 255)}
    header("ResNet against int8, in 5 s", "Seeds of 20", "To 20", "Worst margin")
    for name in ("pretrainedResnet.h5", "pretrainedResnet.tflite"):
        runs = [campaign(TINY / name, seeds=seeds, time=5, seed=n, **options) for n in ROUNDS]
        worst = median(run.findings[0].margin for run in runs)
        row(f"modelfuzz, {name}", *report(runs, 20), f"{worst:.1f}")
    models = [scores(path, seeds) for path in (TINY / "pretrainedResnet.h5", twin)]
    row("Noise", broken_by_noise(models, seeds, 2, (0, 255), 5), "", "")


def differential():
    seeds, (first, *others) = mnist_digits(200), (LENET / f"lenet{n}.keras" for n in (1, 4, 5))
    options = {"objective": "differential", "against": others, "epsilon": 0.2, "range": (0, 1)}
    runs = [campaign(first, seeds=seeds, time=5, seed=n, **options) for n in ROUNDS]
    header("Three LeNets, in 5 s", "Seeds of 200", "To 198")
    row("modelfuzz", *report(runs, 198))
    models = [scores(path, seeds) for path in (first, *others)]
    row("Noise", broken_by_noise(models, seeds, 0.2, (0, 1), 5), "")


def attack_lenet(model, seed, **budget):
    data = {"seeds": mnist_digits(100), "labels": mnist_labels(100), "range": (0, 1)}
    return campaign(model, objective="misclassification", epsilon=0.1, seed=seed, **data, **budget)


def gradients():
    import foolbox

    model = keras.saving.load_model(LENET / "lenet5.keras", compile=False)
    model.layers[-1].activation = keras.activations.linear
    peer = foolbox.TensorFlowModel(tf.function(model), (0, 1))
    data = tf.constant(mnist_digits(100)), tf.constant(mnist_labels(100))
    runs = [attack_lenet(LENET / "lenet5.keras", n, time=3) for n in range(5)]
    header(
        "LeNet-5 with gradients", "Seeds of 100", "Seconds", "modelfuzz to as many, and 66", "Ratio"
    )
    for name, options in {"Foolbox PGD-40": {}, "Tuned": {"rel_stepsize": 0.25}}.items():
        attack = foolbox.attacks.LinfPGD(steps=40, **options)
        results = [timed(lambda a=attack: a(peer, *data, epsilons=0.1)[2]) for _ in range(4)][1:]
        broken, seconds = median(int(np.sum(r)) for r, _ in results), median(s for _, s in results)
        ours = median(seconds_to_break(run, max(broken, 66)) for run in runs)
        row(name, broken, f"{seconds:.2f}", f"{ours:.2f}", f"{seconds / ours:.1f}x")
    row("modelfuzz", median(run.seeds.broken for run in runs), 3, "", "")


def no_gradients():
    from art.attacks.evasion import SquareAttack
    from art.estimators.classification import BlackBoxClassifierNeuralNetwork

    forward, seeds, labels = (
        keras_forward(LENET / "lenet5.keras"),
        mnist_digits(100),
        mnist_labels(100),
    )

    def predict(rows):
        return forward(rows.astype("f")).numpy()

    peer = BlackBoxClassifierNeuralNetwork(predict, (28, 28, 1), 10, False, clip_values=(0, 1))
    runs = [attack_lenet(predict, n, time=10) for n in ROUNDS]
    header("LeNet-5 as a function", "Seeds of 100", "Seconds", "modelfuzz to as many", "Ratio")
    for steps in (100, 1000):
        np.random.seed(0)
        attack = SquareAttack(peer, eps=0.1, max_iter=steps, verbose=False)
        rows, seconds = timed(lambda a=attack: a.generate(seeds, np.eye(10)[labels]))
        broken = int((predict(rows).argmax(axis=1) != labels).sum())
        ours = median(seconds_to_break(run, broken) for run in runs)
        row(
            f"Square Attack, {steps} steps",
            broken,
            f"{seconds:.1f}",
            f"{ours:.2f}",
            f"{seconds / ours:.1f}x",
        )
    row("modelfuzz", median(run.seeds.broken for run in runs), 10, "", "")


def text():
    def random_prompts(parents, draws):
        shape = parents["prompt"].shape
        letters = draws.generator.choice(list(b"abcdefghijklmnopqrstuvwxyz    "), shape)
        return {"prompt": letters * (np.arange(shape[1]) <= draws.integers(shape[1], shape[0], 1))}

    example = dict(EXAMPLES["text"].options)
    licence = (example["model"].parents[2] / "LICENSE").read_text().lower().split()
    long = sorted({word for word in licence if word.isalpha() and len(word) > 7})
    lists = long, sorted(long, key=len)[-16:]
    path, blind = example.pop("model"), {"coverage": "none", "guidance": False}
    header("Character LSTM, 4,000 prompts", *(f"Said, of {len(each)} words" for each in lists))
    for name, options in {"modelfuzz": {}, "Random": {"mutators": random_prompts, **blind}}.items():
        said = []
        for words in lists:
            given = example | options | {"objective": "text", "block_list": words}
            runs = (campaign(path, seed=n, **given) for n in ROUNDS)
            said.append(median(len({each.cause for each in run.findings}) for run in runs))
        row(name, *said)


if __name__ == "__main__":
    keras_forward(LENET / "lenet5.keras")  # Sets the threads before TensorFlow starts.
    run_parts(float16, int8, differential, gradients, no_gradients, text)
