"""Sign off whole pipelines on the census table, against the same boosters without a pipeline.

Each question is one call of `verify` on a saved model and a CSV. Times are CPU seconds on one
thread, without loading the model and the CSV, and with reading the model for the proof.
"""

import time
from pathlib import Path
from statistics import median

import catboost
import joblib
import lightgbm
import xgboost
from census import pipeline, table
from common import SCRATCH, header, row, run_parts, verdict
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import fuzzer
from fuzzer.proving.work import Work

FOLDER, ROUNDS = Path(SCRATCH.name), 3
LIMIT, RATIO = 2.0, 2.0
QUESTIONS = {
    "Monotone": {"property": "increasing(y, education_num)"},
    "Independent": {"property": "independent(class, sex)"},
    "Rule": {
        "condition": "age <= 21 && hours_per_week <= 20",
        "property": "y < 0.5",
        "ranges": True,
    },
}
BOOSTERS = {
    "XGBoost": lambda: xgboost.XGBClassifier(n_jobs=1, enable_categorical=True),
    "LightGBM": lambda: lightgbm.LGBMClassifier(n_jobs=1, verbose=-1),
    "Histogram boosting": lambda: HistGradientBoostingClassifier(random_state=0),
}


def decided(model, rows, questions=QUESTIONS):
    """Each question's verdict, and its median CPU seconds from the moment that all is loaded."""
    joblib.dump(model, FOLDER / "model.joblib")
    rows.to_csv(FOLDER / "rows.csv", index=False)
    return [timed(question) for question in questions.values()]


def timed(question):
    seconds, work = [], Work.result

    def result(*arguments):
        start = time.process_time()
        found = work(*arguments)
        seconds.append(time.process_time() - start)
        return found

    Work.result = result
    options = {"seeds": FOLDER / "rows.csv", "trust": True, "threads": 1, "timeout": 20}
    for _ in range(ROUNDS):
        found = fuzzer.verify(FOLDER / "model.joblib", **options, **question)
    Work.result = work
    return found.verdict, median(seconds)


def cells(results):
    return [f"{seconds:.2f} s, {answer}" for answer, seconds in results]


def is_in_time(results):
    return all(answer != "unknown" and seconds <= LIMIT for answer, seconds in results)


def boosters():
    rows, labels = table()
    categories = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    header("Model", *QUESTIONS, "Times the bare booster's", "In 2 s", "At most 2x")
    for name, make in BOOSTERS.items():
        whole = decided(pipeline(make(), is_sparse=name == "XGBoost").fit(rows, labels), rows)
        bare = decided(make().fit(categories, labels), rows)
        ratios = [own / other for (_, own), (_, other) in zip(whole, bare, strict=True)]
        shown = ", ".join(f"{ratio:.1f}" for ratio in ratios)
        met = verdict(is_in_time(whole)), verdict(max(ratios) <= RATIO)
        row(f"{name} in a pipeline", *cells(whole), shown, *met)
        row(f"{name} alone", *cells(bare), "", "", "")


def others():
    rows, labels = table()
    header("Model", *QUESTIONS, "In 2 s")
    logistic = pipeline(LogisticRegression(max_iter=500))
    boosted = pipeline(lightgbm.LGBMClassifier(n_jobs=1, verbose=-1))
    models = {
        "Logistic regression in a pipeline": logistic,
        "LightGBM, calibrated, with a cut-off of 0.3": FixedThresholdClassifier(
            CalibratedClassifierCV(boosted, ensemble=False, cv=2), threshold=0.3
        ),
        "LightGBM, calibrated on five folds": CalibratedClassifierCV(boosted),
        "MLP of 32 neurons in a pipeline": pipeline(
            MLPClassifier((32,), early_stopping=True, random_state=0)
        ),
    }
    for name, model in models.items():
        results = decided(model.fit(rows, labels), rows)
        row(name, *cells(results), verdict(is_in_time(results)))


def cat_boost():
    rows, labels = table()
    words = list(rows.select_dtypes(exclude="number"))
    rows = rows.fillna(dict.fromkeys(words, "Unknown"))
    model = catboost.CatBoostClassifier(
        100, cat_features=words, thread_count=1, verbose=0, allow_writing_files=False
    )
    header("Model", *QUESTIONS, "In 2 s")
    results = decided(model.fit(rows, labels), rows)
    row("CatBoost", *cells(results), verdict(is_in_time(results)))


if __name__ == "__main__":
    with threadpool_limits(1):
        run_parts(boosters, others, cat_boost)
