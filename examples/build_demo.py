"""Train the bundled models and pick their seeds: python examples/build_demo.py [NAME...]

The digits are the UCI "Optical Recognition of Handwritten Digits" set (Alpaydin and Kaynak,
CC BY 4.0), and the patients are from "Least Angle Regression" (Efron, Hastie, Johnstone and
Tibshirani), both as scikit-learn ships them. The text is this project's licence.
"""

import json
import re
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import onnx.parser
import tensorflow as tf
from keras import layers, ops
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor

from fuzzer.demo import FOLDER

TRAINING = 1500
WINDOW = 16
FROM_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images / 16).astype("float32"), DIGITS.target


def trained_logits(widths, rate, epochs):
    image = keras.Input((8, 8), name="image")
    hidden = layers.Flatten(name="flatten")(image)
    for number, width in enumerate(widths, 1):
        hidden = layers.Dense(width, activation="relu", name=f"hidden{number}")(hidden)
    logits = layers.Dense(10, name="logits")(hidden)
    trainer = keras.Model(image, logits)
    trainer.compile(keras.optimizers.Adam(rate), FROM_LOGITS, steps_per_execution=16)
    trainer.fit(IMAGES[:TRAINING], LABELS[:TRAINING], epochs=epochs, verbose=0)
    accuracy = (trainer(IMAGES).numpy().argmax(axis=1) == LABELS)[TRAINING:].mean()
    print(f"Held-out accuracy with {widths}: {accuracy:.1%}")
    return image, logits


def save_onnx(name, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main {graph}')
    arrays = (onnx.numpy_helper.from_array(np.float32(v), key) for key, v in weights.items())
    model.graph.initializer.extend(arrays)
    onnx.save(model, FOLDER / name)


def overflowing():
    image, logits = trained_logits((64, 64, 64), 0.01, 200)
    # The fault: a softmax that does not subtract the largest logit first.
    exponentials = ops.exp(logits)
    probabilities = exponentials / ops.sum(exponentials, axis=1, keepdims=True)
    model = keras.Model(image, {"probabilities": probabilities}, name="digits")
    predicted = model.predict(IMAGES, verbose=0)["probabilities"]
    assert np.isfinite(predicted).all(), "No real digit may fail: the search has to find the NaN."
    first_of_each = np.unique(LABELS[TRAINING:], return_index=True)[1]
    model.save(FOLDER / "digits.keras")
    np.save(FOLDER / "digits.seeds.npy", IMAGES[TRAINING:][first_of_each])


def classifiers():
    image, logits = trained_logits((64, 32), 0.003, 30)
    keras.Model(image, layers.Softmax(name="probabilities")(logits)).save(
        FOLDER / "classifier.keras"
    )
    converter = tf.lite.TFLiteConverter.from_keras_model(
        keras.Model(*trained_logits((24,), 0.01, 30))
    )
    (FOLDER / "narrow.tflite").write_bytes(converter.convert())
    linear = LogisticRegression(max_iter=500).fit(
        IMAGES[:TRAINING].reshape(-1, 64), LABELS[:TRAINING]
    )
    graph = "(float[N, 64] pixels) => (float[N, 10] logits) { logits = Gemm(pixels, w, b) }"
    save_onnx("linear.onnx", graph, w=linear.coef_.T, b=linear.intercept_)


def diabetes():
    patients, progress = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    patients = patients[["age", "bmi", "bp", "s3", "s5"]].rename(columns={"s3": "hdl", "s5": "ltg"})
    mean, std = patients.mean().to_numpy(), patients.std().to_numpy()
    network = MLPRegressor(
        hidden_layer_sizes=(16,), alpha=0.3, solver="lbfgs", max_iter=2000, random_state=0
    )
    network.fit((patients.to_numpy() - mean) / std, progress / 100)
    (first, second), (bias, last) = network.coefs_, network.intercepts_
    graph = """(float[N, 5] patient) => (float[N, 1] y) {
        before = Gemm(patient, w1, b1)
        hidden = Relu(before)
        y = Gemm(hidden, w2, b2)
    }"""
    w1, b1 = first / std[:, None], bias - mean / std @ first
    save_onnx("diabetes.onnx", graph, w1=w1, b1=b1, w2=100 * second, b2=100 * last)
    patients.nlargest(30, "bmi").sort_index()[:20].to_csv(FOLDER / "diabetes.csv", index=False)


def language():
    licence = (Path(__file__).parents[1] / "LICENSE").read_text().lower()
    text = " ".join(re.findall("[a-z]+", licence))
    vocabulary = sorted(set(text))
    tokens = np.array([vocabulary.index(character) for character in text])
    windows = np.lib.stride_tricks.sliding_window_view(tokens, WINDOW + 1)
    prompt = keras.Input((WINDOW,), dtype="int32", name="characters")
    embedded = layers.Embedding(len(vocabulary), 16)(prompt)
    states, last, _ = layers.LSTM(96, return_sequences=True, return_state=True, unroll=True)(
        embedded
    )
    scores = layers.Dense(len(vocabulary), name="logits")
    trainer = keras.Model(prompt, scores(states))
    trainer.compile(keras.optimizers.Adam(0.01), FROM_LOGITS)
    trainer.fit(windows[:, :-1], windows[:, 1:], batch_size=64, epochs=12, verbose=0)
    keras.Model(prompt, scores(last)).save(FOLDER / "licence.keras")
    (FOLDER / "licence.vocabulary.json").write_text(json.dumps(vocabulary) + "\n")
    prompts = [
        "you may",
        "the work",
        "a copy of",
        "source form",
        "each contributor",
        "the notice file",
    ]
    (FOLDER / "licence.prompts.txt").write_text("\n".join(prompts) + "\n")


if __name__ == "__main__":
    for build in (overflowing, classifiers, diabetes, language):
        if build.__name__ in sys.argv[1:] or not sys.argv[1:]:
            keras.utils.set_random_seed(0)
            build()
