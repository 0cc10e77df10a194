"""One small model in each runtime and form of output, sound or with a planted defect."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from models import onnx_file

SEEDS = np.random.default_rng(0).uniform(-1, 1, (24, 6)).astype("f")
DEFECTS = ("constant", "scaled", "shifted", "negated", "column lost", "NaN", "in batches")
# Each form's width, the scale of its columns, and the last operation.
FORMS = {
    "probabilities": (4, 1, "Softmax"),
    "logits": (4, 1, "Identity"),
    "lone logit": (1, 1, "Identity"),
    "lone probability": (1, 1, "Sigmoid"),
    "several labels": (3, 1, "Sigmoid"),
    "mixed units": (3, np.float32([1e5, 1, 1e-3]), "Identity"),
    "embedding": (96, 0.1, "Identity"),
}
NAMES = np.array(["ant", "bee", "cat", "dog"])


def weights(form):
    width, scale, _ = FORMS[form]
    return (np.random.default_rng(1).normal(size=(6, width)) * scale).astype("f")


def planted(defect, width):
    """The defect as a factor and an offset for each column, and a further offset in batches."""
    kept = np.arange(width) < width - 1
    factor = {"constant": 0, "scaled": 3, "negated": -1, "column lost": kept}.get(defect, 1)
    offset = {"constant": 0.25, "shifted": 5, "NaN": np.where(kept, 0, np.nan)}.get(defect, 0)
    in_batches = {"in batches": 5, "NaN in batches": np.nan}.get(defect, 0)
    return (np.broadcast_to(each, width).astype("f") for each in (factor, offset, in_batches))


def sabotaged(y, defect):
    factor, offset, in_batches = planted(defect, y.shape[1])
    return y * factor + offset + (in_batches if len(y) > 1 else 0)


def function(form, defect=None):
    def model(x):
        z = x @ weights(form)
        squashed = {"Softmax": np.exp(z.clip(max=50)), "Sigmoid": 1 / (1 + np.exp(-z.clip(-50)))}
        y = squashed.get(FORMS[form][2], z)
        return sabotaged(y / y.sum(1, keepdims=True) if "ies" in form else y, defect)

    return model


def onnx_model(form, defect=None, ending="y = Identity(planted)", outputs="float[N, ?] y", **more):
    factor, offset, in_batches = planted(defect, FORMS[form][0])
    graph = f"""(float[N, 6] x) => ({outputs}) {{
        z = MatMul(x, w)
        sound = {FORMS[form][2]}(z)
        rows = Shape<end=1>(x)
        several = Greater(rows, one)
        shift = Where(several, crowded, offset)
        scaled = Mul(sound, factor)
        planted = Add(scaled, shift)
        {ending if defect else ending.replace("planted", "sound")}
    }}"""
    constants = {"factor": factor, "offset": offset, "crowded": offset + in_batches}
    path = onnx_file(
        f"{defect}.onnx", graph, w=weights(form), one=np.array([1]), **constants, **more
    )
    model = onnx.load(path)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    onnx.save(model, path)
    return path


def torch_module(form, defect=None):
    import torch

    class Module(torch.nn.Module):
        def forward(self, x):
            z = x @ torch.tensor(weights(form))
            y = {"Softmax": z.softmax(1), "Sigmoid": z.sigmoid()}.get(FORMS[form][2], z)
            factor, offset, in_batches = map(torch.tensor, planted(defect, y.shape[1]))
            return y * factor + offset + (in_batches if len(x) > 1 else 0) if defect else y

    return Module()


def keras_model(form, defect=None):
    import keras

    factor, offset, in_batches = planted(defect, FORMS[form][0])
    activation = FORMS[form][2].lower().replace("identity", "linear")
    dense = keras.layers.Dense(FORMS[form][0], activation, use_bias=False)

    def plant(y):
        is_crowded = keras.ops.greater(keras.ops.shape(y)[0], 1)
        return y * factor + keras.ops.where(is_crowded, offset + in_batches, offset)

    last = [keras.layers.Lambda(plant, output_shape=lambda shape: shape)] if defect else []
    model = keras.Sequential([keras.Input((6,), name="x"), dense, *last])
    dense.set_weights([weights(form)])
    return model


def saved_model(form, defect=None):
    keras_model(form, defect).export(path := f"{defect}_saved", verbose=False)
    return path


def tflite_file(form, defect=None):
    import tensorflow as tf

    (path := Path(f"{defect}.tflite")).write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(saved_model(form, defect)).convert()
    )
    return path


def estimator(form, defect=None):
    from sklearn.base import BaseEstimator

    class Regressor(BaseEstimator):
        def fit(self, x):
            self.n_features_in_ = x.shape[1]
            return self

        def predict(self, x):
            return function(form, defect)(x)

    class Classifier(Regressor):
        classes_ = NAMES

        def predict_proba(self, x):
            return super().predict(x)

        def predict(self, x):
            return NAMES[self.predict_proba(x).argmax(axis=1)]

    return (Classifier if form == "probabilities" else Regressor)().fit(SEEDS)


def booster(library):
    """A booster has no last operation to spoil, so it is fitted to the spoilt answers."""

    def fitted(form, defect=None):
        x = np.random.default_rng(2).uniform(-1, 1, (300, 6)).astype("f")
        y, module = function(form, defect)(x).ravel(), __import__(library)
        if library == "xgboost":
            return module.train({"nthread": 1}, module.DMatrix(x, y), 8)
        return module.train({"verbose": -1, "num_threads": 1}, module.Dataset(x, y), 20)

    return fitted


def wrapped(present):
    """A function that gives the probabilities in one of the containers that users return."""

    def build(form, defect=None):
        return lambda x: present(function(form, defect)(x))

    return build


def labels(y):
    return NAMES[np.nan_to_num(y, nan=9).argmax(axis=1)]


def onnx_ending(ending, outputs, **constants):
    return lambda form, defect=None: onnx_model(form, defect, ending, outputs, **constants)


CONTAINERS = {
    "frame with labels": wrapped(lambda y: pd.DataFrame(y).assign(label=labels(y))),
    "pairs": wrapped(lambda y: list(zip(labels(y).tolist(), y[:, -1].tolist(), strict=True))),
    "records": wrapped(
        lambda y: [{"label": str(n), "scores": list(r)} for n, r in zip(labels(y), y, strict=True)]
    ),
    "object array": wrapped(
        lambda y: np.column_stack([labels(y).astype(object), y.astype(object)])
    ),
    "scores and index": wrapped(lambda y: (y, y.argmax(axis=1))),
    "ZipMap": onnx_ending(
        "y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2, 3]>(planted)",
        "seq(map(int64, float)) y",
    ),
    "sequence": onnx_ending("y = SplitToSequence<axis=1>(planted)", "seq(float[N, 1]) y"),
}
# A label keeps no trace of a defect that leaves the best class in front.
LABELS = {
    "strings": wrapped(lambda y: labels(y).tolist()),
    "class index": wrapped(lambda y: y.argmax(axis=1)),
    "ONNX class index": onnx_ending("y = ArgMax<axis=1, keepdims=0>(planted)", "int64[N] y"),
    "ONNX strings": onnx_ending(
        "best = ArgMax<axis=1, keepdims=0>(planted) y = Gather(names, best)",
        "string[N] y",
        names=NAMES.astype(object),
    ),
}
