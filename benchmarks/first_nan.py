"""Effort to the first NaN on the TensorFuzz paper's model: python benchmarks/first_nan.py"""

import math
from statistics import median

import keras
import numpy as np
import tensorflow as tf
import tensorfuzz
from common import DATA, campaign, header, keras_forward, row, verdict

MODEL = DATA / "tensorfuzz/unsafe_loss.keras"
SEEDS = dict(np.load(DATA / "tensorfuzz/unsafe_loss.seeds.npz"))
TRIALS = 20
EXECUTIONS = 300_000
NEVER = math.inf, math.inf


def ours(trial, **options):
    seed = {name: rows[[trial]] for name, rows in SEEDS.items()}
    limits = {"max_findings": 1, "executions": EXECUTIONS}
    findings = campaign(MODEL, seeds=seed, range=(-1, 1), seed=trial, **limits, **options).findings
    return (findings[0].executions, findings[0].seconds) if findings else NEVER


def baseline_on(model):
    tapped = keras.Model(model.input, [model.get_layer("logits").output, model.output["loss"]])
    traced = tf.function(lambda inputs: tapped(inputs))

    def baseline(trial):
        def forward(images):
            labels = np.full(len(images), SEEDS["label"][trial])
            logits, loss = traced({"image": images, "label": labels})
            # The paper's coverage for this experiment. With the logits themselves, every mutant
            # is new and the baseline all but stops.
            return np.abs(logits).sum(axis=1, keepdims=True), loss.numpy()

        seed = SEEDS["image"][[trial]]
        executions, seconds = tensorfuzz.fuzz(forward, seed, -1, 1, math.inf, trial, EXECUTIONS)
        return (executions, seconds) if executions < EXECUTIONS else NEVER

    return baseline


if __name__ == "__main__":
    keras_forward(MODEL)  # Sets the threads before TensorFlow starts.
    contenders = {
        "default": ours,
        "coverage off": lambda trial: ours(trial, coverage="none"),
        "guidance off": lambda trial: ours(trial, guidance=False),
        "both off": lambda trial: ours(trial, guidance=False, coverage="none"),
        "TensorFuzz": baseline_on(keras.saving.load_model(MODEL)),
    }
    header("Search", f"Seeds broken within {EXECUTIONS:,}", "Median executions", "Median seconds")
    results = {}
    for name, search in contenders.items():
        executions, seconds = zip(*map(search, range(TRIALS)), strict=True)
        broken, _ = results[name] = sum(map(math.isfinite, executions)), median(executions)
        row(name, f"{broken} of {TRIALS}", f"{median(executions):,.0f}", f"{median(seconds):.2f}")
    broken, typical = results["default"]
    print(
        f"\nTarget, all seeds and a median under 500: {verdict(broken == TRIALS and typical < 500)}"
    )
