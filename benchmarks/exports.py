"""Tree ensembles against their ONNX exports, in CPU seconds on one thread.

It needs FUZZ_CENSUS (see census.py), and the extras `trees`, `sklearn`, `catboost` and `test`.
"""

import time
from pathlib import Path
from statistics import median

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import skl2onnx
import xgboost
from census import table
from common import SCRATCH, campaign, header, row, run_parts, verdict
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

TREES, SEEDS, ROUNDS = 300, 100, 3
EXPORT = Path(SCRATCH.name) / "export.onnx"


def exported_models():
    """Each model, its export, and rows that it takes."""
    frame, labels = (each[:10_000] for each in table())
    words = [name for name in frame if frame[name].dtype.kind not in "if"]
    frame = frame.fillna("unknown")
    rows = pd.get_dummies(frame).to_numpy("f")
    types = [("X", FloatTensorType([None, rows.shape[1]]))]
    model = xgboost.XGBClassifier(n_estimators=TREES, n_jobs=1).fit(rows, labels)
    yield "XGBoost", model, onnxmltools.convert_xgboost(model, initial_types=types), rows
    model = lightgbm.LGBMClassifier(n_estimators=TREES, n_jobs=1, verbose=-1).fit(rows, labels)
    yield "LightGBM", model, onnxmltools.convert_lightgbm(model, initial_types=types), rows
    model = ensemble.HistGradientBoostingClassifier(max_iter=TREES, early_stopping=False)
    yield "Histogram boosting", model, skl2onnx.to_onnx(model.fit(rows, labels), rows[:1]), rows
    model = ensemble.RandomForestClassifier(TREES, max_depth=8, random_state=0).fit(rows, labels)
    yield "Random forest", model, skl2onnx.to_onnx(model, rows[:1]), rows
    model = catboost.CatBoostClassifier(TREES, thread_count=1, verbose=0, allow_writing_files=False)
    model.fit(rows, labels).save_model(EXPORT, "onnx")
    yield "CatBoost", model, onnx.load(EXPORT), rows
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), words), remainder=StandardScaler()
    )
    model = make_pipeline(steps, ensemble.GradientBoostingClassifier(n_estimators=TREES))
    kinds = {True: data_types.StringTensorType, False: data_types.FloatTensorType}
    types = [(name, kinds[name in words]([None, 1])) for name in frame]
    export = skl2onnx.convert_sklearn(model.fit(frame, labels), initial_types=types)
    yield "Pipeline with strings", model, export, frame


def attribute(export, name):
    return next(each for node in export.graph.node for each in node.attribute if each.name == name)


def with_a_moved_split(export):
    """Send the first tree's rows another way, but only at its last split on the first column."""
    export = onnx.ModelProto.FromString(export.SerializeToString())
    modes, trees = attribute(export, "nodes_modes").strings, attribute(export, "nodes_treeids").ints
    splits = [n for n, mode in enumerate(modes) if mode != b"LEAF" and trees[n] == TREES // 2]
    attribute(export, "nodes_values").floats[splits[-1]] += 1
    return export


def decided(model, export, rows):
    """What a whole campaign says of every input within the table's limits, and its seconds."""
    onnx.save(export, EXPORT)
    ends = [int(np.argmax(s * np.asarray(rows)[:, n])) for n in _numbers(rows) for s in (1, -1)]
    chosen = np.unique([*ends, *range(SEEDS)])
    seeds = rows.iloc[chosen] if isinstance(rows, pd.DataFrame) else rows[chosen]
    options = {"objective": "differential", "against": EXPORT, "oracle": "branch", "epsilon": 1e9}
    start = time.process_time()
    summary = campaign(model, seeds=seeds, time=60, max_findings=1, **options)
    is_proved = summary.seeds.proved == len(seeds)
    answer = "refuted" if summary.findings else "proved" if is_proved else "undecided"
    return answer, time.process_time() - start


def _numbers(rows):
    is_frame = isinstance(rows, pd.DataFrame)
    return [n for n in range(rows.shape[1]) if not is_frame or rows.dtypes.iloc[n].kind in "if"]


def proofs():
    header(f"{TREES} trees", "Its export", "Seconds", "With one split moved", "Seconds", "In 10 s")
    for name, model, export, rows in exported_models():
        cells = []
        for each in (export, with_a_moved_split(export)):
            answers, seconds = zip(
                *(decided(model, each, rows) for _ in range(ROUNDS)), strict=True
            )
            cells += [" or ".join(sorted(set(answers))), round(median(seconds), 1)]
        row(name, *cells, verdict(max(cells[1::2]) <= 10 and "undecided" not in str(cells)))


def search():
    """Histogram boosting splits in float64, and its export rounds each threshold to float32."""
    x = np.random.default_rng(0).uniform(0, 10, (500, 3))
    model = ensemble.HistGradientBoostingRegressor(max_iter=4, max_depth=3, learning_rate=0.7)
    model.fit(x, 10 * (x[:, 0] > 4) + 5 * (x[:, 1] > 6) + x[:, 2])
    seeds = np.random.default_rng(1).uniform(0, 10, (32, 3)).astype("f")
    export = skl2onnx.to_onnx(model, seeds[:1])
    exact = np.concatenate([tree.nodes["num_threshold"] for (tree,) in model._predictors])
    attribute(export, "nodes_values").floats[:] = exact.astype("f")
    onnx.save(export, EXPORT)
    options = {"objective": "differential", "against": EXPORT, "seeds": seeds, "executions": 5000}
    runs = (campaign(model, seed=seed, max_findings=1, **options) for seed in range(20))
    counts = [min((f.executions for f in each.findings), default=np.inf) for each in runs]
    header("A rounded threshold", "Median executions", "Most", "In 5,000")
    row("By search alone, 20 runs", median(counts), max(counts), verdict(max(counts) <= 5000))


if __name__ == "__main__":
    with threadpool_limits(1):
        run_parts(proofs, search)
