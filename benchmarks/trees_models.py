"""The larger ensembles for benchmarks/trees.py, trained once and kept in the temporary folder."""

import gzip
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from common import DATA, mnist_digits

KEPT = Path(tempfile.gettempdir()) / "modelfuzz-benchmark-trees"
SEVEN = ["sqft_living", "bedrooms", "sqft_lot", "condition", "grade", "sqft_above", "sqft_basement"]


def kept(name, train):
    if not (KEPT / name).exists():
        KEPT.mkdir(exist_ok=True)
        train().save_model(KEPT / name)
    return KEPT / name


def houses(name, columns, trees, depth):
    """A model of the prices on features f0, f1, ..., and a spec with the data's own limits."""
    table = pd.read_csv(DATA / "houses/kc_house_data.csv")
    rows = table[columns] if columns else table.drop(columns=["id", "date", "price"])
    options = {"max_depth": depth, "eta": 0.1, "nthread": 1}
    data = xgboost.DMatrix(rows.to_numpy(), table["price"])
    entries = [
        {"name": f"f{n}", "type": "int" if values.dtype.kind == "i" else "float"}
        | {"lower": values.min().item(), "upper": values.max().item()}
        for n, (_, values) in enumerate(rows.items())
    ]
    return kept(name, lambda: xgboost.train(options, data, trees)), {"input": entries}


def digits():
    """Ten classes, 50 rounds of depth 6, on 9,000 digits; and the digits that it has not seen."""
    pixels = np.round(mnist_digits(10_000).reshape(-1, 784) * 255)
    with gzip.open(DATA / "mnist/t10k-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    options = {"objective": "multi:softprob", "num_class": 10, "max_depth": 6, "nthread": 1}

    def train():
        return xgboost.train(options, xgboost.DMatrix(pixels[:9000], labels[:9000]), 50)

    entries = [{"name": f"f{n}", "type": "int", "lower": 0, "upper": 255} for n in range(784)]
    return kept("digits.ubj", train), {"input": entries}, pixels[9000:], labels[9000:]


def credit():
    """Made-up loans: 30 numbers, 10 of which have gaps, and 10 categories of 4 to 76 values.
    LightGBM's 300 trees of 31 leaves are constrained to rise in n0."""
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(20_000, 30))
    sizes = range(4, 80, 8)
    codes = np.stack([generator.integers(size, size=len(numbers)) for size in sizes], axis=1)
    effects = sum(generator.normal(0, 0.4, size)[codes[:, n]] for n, size in enumerate(sizes))
    score = numbers @ generator.normal(0, 0.3, 30) + numbers[:, 0] * (2 + np.sin(numbers[:, 1]))
    labels = score + effects + generator.logistic(size=len(score)) > 0
    numbers[:, 20:][generator.random((len(numbers), 10)) < 0.1] = np.nan
    entries = [
        {"name": f"n{n}", "type": "float", "lower": -5, "upper": 5, "missing": n >= 20}
        for n in range(30)
    ] + [{"name": f"c{n}", "values": list(range(size))} for n, size in enumerate(sizes)]
    options = {"objective": "binary", "monotone_constraints": [1] + [0] * 39, "verbose": -1}
    data = lightgbm.Dataset(
        np.hstack([numbers, codes]),
        labels,
        feature_name=[entry["name"] for entry in entries],
        categorical_feature=list(range(30, 40)),
    )
    path = kept("credit.txt", lambda: lightgbm.train(options | {"num_threads": 1}, data, 300))
    return path, {"input": entries}
