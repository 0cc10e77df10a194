"""Make the wide pass's data and models: python benchmarks/wide_models.py FOLDER

Four tasks on made-up data, each in a small size and with about ten times the seeds and weights.
A model's `rival` has the same design and other weights.
"""

import json
import string
import sys
from pathlib import Path

import numpy as np

SIZES = {
    "small": {"seeds": 50, "width": 8, "features": 8, "trees": 30, "stations": 4},
    "large": {"seeds": 500, "width": 28, "features": 80, "trees": 300, "stations": 6},
}
SIDE, CLASSES, STEPS, SENSORS, WINDOW = 20, 6, 24, 5, 12
LETTERS = list(" " + string.ascii_lowercase)
EPOCHS, BATCH = 5, 32
FEW = 4
"""The inputs that `certify` gets, and the findings that `minimize` does."""

RING = """
const int N = %d;
typedef int[0, N - 1] id_t;
int[0, N] inside;
int[-1, N - 1] owner = -1;
process Station(const id_t me) {
    clock x;
    state Idle, Asking { x <= 3 }, Waiting, Sending { x <= 7 }, Resting { x <= 2 };
    init Idle;
    trans
        Idle -> Asking { guard owner == -1; assign x = 0; },
        Asking -> Waiting { assign owner = me, x = 0; },
        Waiting -> Idle { guard x > 3 && owner != me; },
        Waiting -> Sending { guard x > 3 && owner == me; assign inside++, x = 0; },
        Sending -> Resting { guard x >= 5; assign inside--, owner = -1, x = 0; },
        Resting -> Idle { };
}
system Station;
"""
FUNCTIONS = """
from pathlib import Path

import {library} as xp
import numpy as np

SAVED = dict(np.load(Path(__file__).with_name("weights.npz")))


def _network(x, first, second):
    hidden = xp.tanh((x.reshape(len(x), -1) - 0.5) @ first)
    return hidden @ second


def pictures(x):
    return _network(x, SAVED["first"], SAVED["second"])


def pictures_rival(x):
    return _network(x, SAVED["first"].round(2), SAVED["second"].round(1))


def signals(x):
    energy = xp.maximum(x @ SAVED["mixing"], 0).mean(axis=1)
    return xp.log(energy).mean(axis=1)
"""
JITTED = """

import jax

pictures, pictures_rival, signals = map(jax.jit, (pictures, pictures_rival, signals))
"""
REPLY = """

def text(prompts):
    return [" ".join(sorted(prompt.split(), key=len)[:6])[:32] for prompt in prompts]
"""
OBJECTIVE = """
def jumps(inputs, outputs, seed_outputs):
    return 0.2 - abs(outputs - seed_outputs).reshape(len(outputs), -1).max(axis=1)
"""


def stripes(count, generator):
    """Noisy coloured stripes, whose class is their direction."""
    labels = generator.integers(CLASSES, size=count)
    angle = (labels + generator.normal(0, 0.15, count))[:, None, None] * np.pi / CLASSES
    down, across = np.mgrid[:SIDE, :SIDE]
    phase = generator.uniform(0, 1.5, (count, 1, 1))
    wave = np.sin(0.9 * (down * np.cos(angle) + across * np.sin(angle)) + phase)[..., None]
    colour = generator.uniform(0.03, 0.2, (count, 1, 1, 3))
    pixels = 0.5 + wave * colour + generator.normal(0, 0.08, (count, SIDE, SIDE, 3))
    return pixels.clip(0, 1).astype(np.float32), labels


def loans(count, features, generator):
    import pandas as pd

    numbers = generator.lognormal(0, 0.5, (count, features)).round(3)
    numbers[:, 1::4] = (numbers[:, 1::4] * 10).round()
    frame = pd.DataFrame(numbers, columns=[f"m{column}" for column in range(features)])
    risk = np.log(numbers + 0.1) @ (1 / np.arange(1, features + 1)) + numbers[:, 2] * numbers[:, 3]
    risk += generator.normal(0, 0.4, count)
    return frame, (risk > np.median(risk)).astype(int)


def write_data(folder, size, generator):
    count = size["seeds"]
    pictures, labels = stripes(count, generator)
    np.savez(folder / "pictures.npz", x=pictures, y=labels)
    np.savez(folder / "few.npz", x=pictures[:FEW], y=labels[:FEW])
    signals = generator.normal(0, 0.4, (count, STEPS, SENSORS)).clip(-1, 1)
    np.savez(folder / "signals.npz", x=signals.astype(np.float32))
    words = ["".join(generator.choice(LETTERS[1:], generator.integers(2, 7))) for _ in range(300)]
    prompts = (" ".join(generator.choice(words, 4))[:WINDOW].strip() for _ in range(count))
    (folder / "text.txt").write_text("\n".join(prompts))
    (folder / "letters.json").write_text(json.dumps(LETTERS))
    (folder / "objective.py").write_text(OBJECTIVE)
    (folder / "ring.xta").write_text(RING % size["stations"])


def write_functions(folder, size, training, generator):
    pictures, labels = training
    centred = pictures.reshape(len(pictures), -1) - 0.5
    first = centred[: size["trees"]].T / 8
    second = np.linalg.lstsq(np.tanh(centred @ first), 6 * np.eye(CLASSES)[labels], rcond=0.01)[0]
    weights = {
        "first": first,
        "second": second,
        "mixing": generator.normal(size=(SENSORS, size["trees"])),
    }
    np.savez(folder / "weights.npz", **{n: w.astype(np.float32) for n, w in weights.items()})
    (folder / "plain.py").write_text(FUNCTIONS.format(library="numpy") + REPLY)
    (folder / "jitted.py").write_text(FUNCTIONS.format(library="jax.numpy") + JITTED)


def write_trees(folder, size, generator):
    import joblib
    import lightgbm
    import xgboost
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    frame, labels = loans(2_000 + size["seeds"], size["features"], generator)
    frame[2_000:].assign(y=labels[2_000:]).to_csv(folder / "table.csv", index=False)
    limits = [{"name": name, "type": "float", "lower": 0, "upper": 60} for name in frame]
    (folder / "table.json").write_text(json.dumps({"input": limits}))
    for seed, stem in enumerate(("table", "table_rival")):
        rows = frame[seed:2_000:2], labels[seed:2_000:2]
        shared = {"n_estimators": size["trees"], "max_depth": 5, "n_jobs": 1, "random_state": seed}
        xgboost.XGBClassifier(**shared).fit(*rows).save_model(folder / f"{stem}.ubj")
        boosted = lightgbm.LGBMClassifier(**shared, verbose=-1).fit(*rows)
        boosted.booster_.save_model(folder / f"{stem}.lgb")
        forest = make_pipeline(StandardScaler(), ExtraTreesClassifier(**shared))
        joblib.dump(forest.fit(*rows), folder / f"{stem}.joblib")


def keras_models(width, unrolled):
    """A residual separable CNN, an attention block that ends in a logarithm, and a GRU."""
    import keras
    from keras import layers, ops

    picture = keras.Input((SIDE, SIDE, 3), name="x")
    stem = layers.Conv2D(width, 3, strides=2)(layers.Rescaling(4, -2)(picture))
    stem = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(stem))
    block = layers.SeparableConv2D(width, 3, padding="same", activation="relu")(stem)
    deep = layers.Conv2D(2 * width, 3, strides=2, activation="relu")(stem + block)
    classes = layers.Dense(CLASSES, activation="softmax")(layers.GlobalAveragePooling2D()(deep))

    signal = keras.Input((STEPS, SENSORS), name="x")
    steps = layers.Dense(2 * width)(signal)
    steps = layers.LayerNormalization()(steps + layers.MultiHeadAttention(2, width)(steps, steps))
    energy = layers.GlobalAveragePooling1D()(layers.Dense(4, activation="relu")(steps))

    prompt = keras.Input((WINDOW,), dtype="int32", name="x")
    state = layers.GRU(3 * width, unroll=unrolled)(layers.Embedding(len(LETTERS), width)(prompt))
    return {
        "pictures": keras.Model(picture, classes),
        "signals": keras.Model(signal, layers.Dense(1)(ops.log(energy))),
        "text": keras.Model(prompt, layers.Dense(len(LETTERS))(state)),
    }


def write_keras(folder, size, training):
    import keras
    import tensorflow as tf

    def convert(stem, path, calibration=None):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / f"{stem}.saved"))
        if calibration is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([row[None]] for row in calibration)
        (folder / path).write_bytes(converter.convert())

    def save(model, stem):
        model.export(folder / f"{stem}.saved", verbose=False)
        convert(stem, f"{stem}.tflite")
        model.save(folder / f"{stem}.keras")

    keras.utils.set_random_seed(0)
    models = keras_models(size["width"], unrolled=True)  # LiteRT has no kernels for Keras's loops.
    classifier = models["pictures"]
    classifier.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    for stem, epochs in (("pictures_rival", EPOCHS - 1), ("pictures", 1)):
        classifier.fit(*training, batch_size=BATCH, epochs=epochs, verbose=0)
        save(classifier, stem)
    convert("pictures", "pictures_int8.tflite", training[0][:50])
    save(models["signals"], "signals")
    save(models["text"], "text")
    keras_models(size["width"], unrolled=False)["text"].save(folder / "text.keras")


def torch_models(width):
    """The same three designs."""
    import torch
    from torch import nn

    class Pictures(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2), nn.BatchNorm2d(width), nn.ReLU())
            depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
            self.block = nn.Sequential(depthwise, nn.Conv2d(width, width, 1), nn.ReLU())
            self.deep = nn.Sequential(nn.Conv2d(width, 2 * width, 3, 2), nn.ReLU())
            self.head = nn.Linear(2 * width, CLASSES)

        def forward(self, x):
            stem = self.stem(4 * x.permute(0, 3, 1, 2) - 2)
            return self.head(self.deep(stem + self.block(stem)).mean((2, 3)))

    class Signals(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Linear(SENSORS, 2 * width), nn.LayerNorm(2 * width)
            self.attend = nn.MultiheadAttention(2 * width, 2, batch_first=True)
            self.bands, self.head = nn.Linear(2 * width, 4), nn.Linear(4, 1)

        def forward(self, x):
            steps = self.embed(x)
            steps = self.norm(steps + self.attend(steps, steps, steps)[0])
            return self.head(torch.log(self.bands(steps).relu().mean(1)))

    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(len(LETTERS), width)
            self.cell = nn.GRU(width, 3 * width, batch_first=True)
            self.head = nn.Linear(3 * width, len(LETTERS))

        def forward(self, x):
            return self.head(self.cell(self.embed(x))[0][:, -1])

    return Pictures(), Signals(), Text()


def write_torch(folder, size, training):
    import torch

    def save(module, stem, sample):
        module.eval()
        program = torch.export.export(
            module, (sample,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
        )
        torch.export.save(program, folder / f"{stem}.pt2")
        axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(module, (sample,), folder / f"{stem}.onnx", dynamo=False, **axes)

    torch.manual_seed(0)
    classifier, signals, text = torch_models(size["width"])
    pictures, labels = map(torch.tensor, training)
    optimiser = torch.optim.Adam(classifier.parameters(), 0.01)
    for stem, epochs in (("pictures_rival", EPOCHS - 1), ("pictures", 1)):
        classifier.train()
        for rows in torch.arange(len(labels)).repeat(epochs).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(classifier(pictures[rows]), labels[rows]).backward()
            optimiser.step()
        save(classifier, stem, pictures[:4].clone())
    save(signals, "signals", torch.randn(4, STEPS, SENSORS))
    save(text, "text", torch.zeros(4, WINDOW, dtype=torch.int64))


def make(root):
    for name, size in SIZES.items():
        folder, generator = root / name, np.random.default_rng(0)
        folder.mkdir(parents=True, exist_ok=True)
        training = stripes(640, generator)
        write_data(folder, size, generator)
        write_functions(folder, size, training, generator)
        write_trees(folder, size, generator)
        write_torch(folder, size, training)
        write_keras(folder, size, training)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
