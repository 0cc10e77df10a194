"""Small files for the names that the manual leaves to its reader, such as model.onnx."""

import json
import shutil
from pathlib import Path

import numpy as np
from manual.pages import ROOT
from models import onnx_file
from PIL import Image

import fuzzer
from fuzzer.demo import FOLDER

DIGITS = np.load(FOLDER / "digits.seeds.npy")
HOUSE = {"area": (30, 400), "rooms": (1, 8), "grade": (1, 10)}
HOUSES = np.random.default_rng(0).integers(*np.transpose([*HOUSE.values()]), (40, 3), endpoint=True)
PER_UNIT = np.float32([[1000], [5000], [30_000]])


def copy_of(source):
    return lambda path: (shutil.copytree if source.is_dir() else shutil.copy)(source, path)


def text(content):
    return lambda path: path.write_text(content)


def unclear_digits(path):
    """Blends of two digits, on which a short search makes any model change its answer."""
    shares = np.linspace(0, 1, 16, dtype="f")[:, None, None]
    np.savez(path, x=shares * DIGITS[1] + (1 - shares) * DIGITS[0])


def stuttering_model(path):
    """Always prefers its last character."""
    import keras

    scores = keras.layers.Dense(27, bias_initializer=keras.initializers.Constant([*range(27)]))
    layers = [keras.layers.Embedding(27, 4), keras.layers.LSTM(4), scores]
    keras.Sequential([keras.Input((16,), dtype="int32"), *layers]).save(path)


def digit_network(path):
    """Scores each digit by its likeness to one example of it."""
    graph = """(float[N, 8, 8] image) => (float[N, 10] logits) {
        pixels = Flatten(image)
        hidden = Gemm(pixels, examples, sizes)
        active = Relu(hidden)
        logits = MatMul(active, same)
    }"""
    examples = DIGITS.reshape(10, 64).T
    onnx_file(
        path, graph, examples=examples, sizes=-(examples**2).sum(0) / 2, same=np.eye(10, dtype="f")
    )


def photo_network(path):
    graph = """(float[N, 3, 8, 8] photo) => (float[N, 3, 1, 1] y) {
        mean = GlobalAveragePool(photo)
        y = Log(mean)
    }"""
    onnx_file(path, graph)


def speaker_network(path):
    """The variance of the frames that a window of 5 leaves."""
    graph = """(float[N, 4, time] x) => (float[N, 4] y) {
        frames = Conv(x, window)
        mean = ReduceMean(frames, last)
        moves = Sub(frames, mean)
        squares = ReduceSumSquare<keepdims = 0>(moves, last)
        length = Shape<start = 2>(frames)
        count = Cast<to = 1>(length)
        degrees = Sub(count, one)
        y = Div(squares, degrees)
    }"""
    onnx_file(path, graph, window=np.ones((4, 4, 5), "f"), last=np.array([2]), one=1)


def unsafe_loss(path):
    graph = """(float[N, 4, 20] x) => (float[N, 3] y) {
        row = Flatten(x)
        z = MatMul(row, w)
        shares = Softmax(z)
        y = Log(shares)
    }"""
    onnx_file(path, graph, w=np.random.default_rng(0).normal(0, 0.3, (80, 3)).astype("f"))


def photos(path):
    path.mkdir()
    for name, colour in (("a.png", "white"), ("b.png", "black")):
        Image.new("RGB", (12, 10), colour).save(path / name)


def price_network(path):
    onnx_file(path, "(float[N, 3] x) => (float[N, 1] y) { y = MatMul(x, w) }", w=PER_UNIT)


def incomes():
    import pandas as pd

    return pd.DataFrame({"income": [120.5, 900, 5200, 8000], "home": ["RENT", "OWN"] * 2})


def income_pipeline(path):
    import joblib
    from sklearn.compose import ColumnTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    parts = [("n", FunctionTransformer(np.log1p), ["income"]), ("c", OneHotEncoder(), ["home"])]
    model = make_pipeline(ColumnTransformer(parts), LogisticRegression())
    joblib.dump(model.fit(incomes(), [0, 0, 1, 1]), path)


def price_trees(path):
    import pandas as pd
    from xgboost import XGBRegressor

    noise = np.random.default_rng(0).normal(0, 100_000, len(HOUSES))
    model = XGBRegressor(n_estimators=10, max_depth=3, n_jobs=1)
    model.fit(pd.DataFrame(HOUSES, columns=[*HOUSE]), HOUSES @ PER_UNIT[:, 0] + noise)
    model.save_model(path)


def campaign(seed):
    def run(path):
        model = supply("model.keras")
        fuzzer.run(model, seeds=DIGITS, range=(0, 1), executions=1000, seed=seed, out=path)

    return run


def nan_campaign(path):
    model, seeds = supply("loss.onnx"), supply("clips.npy")
    fuzzer.run(model, seeds=seeds, range=(-100, 100), executions=1000, out=path)


def int8_campaign(path):
    model, seeds = supply("model.onnx"), supply("test.npz")
    fuzzer.run(
        model, objective="quantization", against="int8", seeds=seeds, executions=600, out=path
    )


SPEC = [{"name": name, "type": "int", "lower": a, "upper": b} for name, (a, b) in HOUSE.items()]
VNNLIB = "".join(
    f"(declare-const X_{n} Real) (assert (>= X_{n} 0)) (assert (<= X_{n} 1))\n" for n in range(3)
)
MAKERS = {
    "examples": copy_of(ROOT / "examples"),
    "handler.xta": copy_of(ROOT / "examples/mrm/1_hazard.xta"),
    # Digits. model.keras has a softmax that overflows.
    "model.keras": copy_of(FOLDER / "digits.keras"),
    "retrained.keras": copy_of(FOLDER / "digits.keras"),
    "repaired.keras": copy_of(FOLDER / "classifier.keras"),
    "lenet5.keras": copy_of(FOLDER / "classifier.keras"),
    "model.tflite": copy_of(FOLDER / "narrow.tflite"),
    "int8.tflite": copy_of(FOLDER / "narrow.tflite"),
    "reconverted.tflite": copy_of(FOLDER / "narrow.tflite"),
    "model.onnx": digit_network,
    "seeds.npy": copy_of(FOLDER / "digits.seeds.npy"),
    "test.npz": unclear_digits,
    "train.npz": unclear_digits,
    "digits.npz": lambda path: np.savez(path, x=DIGITS[:2], y=[0, 1]),
    "runs/first": campaign(0),
    "runs/second": campaign(1),
    "runs/nan": nan_campaign,
    "runs/converted": int8_campaign,
    "resnet.onnx": photo_network,
    "photos": photos,
    # Signals.
    "speaker.onnx": speaker_network,
    "loss.onnx": unsafe_loss,
    "clips.npy": lambda path: np.save(path, np.random.default_rng(0).random((8, 4, 20), "f")),
    # Houses.
    "model.json": price_trees,
    "prices.onnx": price_network,
    "network.onnx": price_network,
    "model.py": text("def predict(houses):\n    return 1500 * houses['area']\n"),
    "rows.csv": text("\n".join(",".join(map(str, row)) for row in [HOUSE, *HOUSES])),
    "spec.json": text(json.dumps({"input": SPEC})),
    "property.vnnlib": text(VNNLIB + "(declare-const Y_0 Real) (assert (>= Y_0 35000))"),
    "incomes.joblib": income_pipeline,
    "incomes.xlsx": lambda path: incomes().to_excel(path, index=False),
    # Text.
    "lines.txt": text("one line\nand another\n"),
    "prompts.txt": copy_of(FOLDER / "licence.prompts.txt"),
    "characters.json": copy_of(FOLDER / "licence.vocabulary.json"),
    "lstm.keras": stuttering_model,
    "chat.py": text("def reply(prompts):\n    return [each[::-1] for each in prompts]\n"),
    "sentiment.py": text(
        "def score(texts):\n    return [[0, 3.0 if 'line' in t.split() else -3.0] for t in texts]\n"
    ),
    "words.txt": text("eht\n"),
}


def supply(word):
    """Make the file that a word of a command names, if it is a stand-in and is not there yet."""
    for name, make in MAKERS.items():
        if f"{word}/".startswith((f"{name}/", f"{name}:")) and not Path(name).exists():
            make(Path(name))
    return word
