"""Compare a campaign's rate on a scikit-learn pipeline with the bare pipeline's, in processor time.

FUZZ_CENSUS=adult.csv python benchmarks/pipeline_campaigns.py [CASE ...]
"""

import statistics
import sys
import tempfile
import time
import warnings
from unittest.mock import patch

import numpy as np
from census import pipeline, table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import fuzzer
from fuzzer.objectives.harness import Harness

BATCH, SEEDS, EXECUTIONS, REPEATS = 16_384, 32, 1_000_000, 3


def check_age(rows):
    if (rows.age < 18).any():
        raise ValueError("an applicant is under age")
    return rows


def check_schooling(rows):
    if (rows.education_num > rows.age).any():
        raise ValueError("an applicant was at school before birth")
    return rows


def checked(check):
    return make_pipeline(FunctionTransformer(check), pipeline(LogisticRegression(max_iter=300)))


# Each has a model and, if rows are to raise, the column and the value that half of the seeds get.
CASES = {
    "logistic": (lambda: pipeline(LogisticRegression(max_iter=300)), None),
    "histogram": (lambda: pipeline(HistGradientBoostingClassifier()), None),
    "xgboost": (lambda: pipeline(XGBClassifier(n_jobs=1)), None),
    "raises-on-nan": (
        lambda: pipeline(LogisticRegression(max_iter=300)),
        ("capital_gain", -50_000),
    ),
    "raises-on-a-value": (lambda: checked(check_age), ("age", -50)),
    "raises-on-two-columns": (lambda: checked(check_schooling), ("age", -50)),
}


def bare_rate(model, rows):
    batch, seconds = rows.sample(BATCH, random_state=0), []
    for _ in range(7):
        start = time.process_time()
        model.predict_proba(batch)
        seconds.append(time.process_time() - start)
    return BATCH / statistics.median(seconds)


def any_seed(corpus, count, generator):
    """Choose parents so that about half of the rows raise. The default one would avoid them."""
    return generator.integers(corpus.seed_count, size=count)


def campaign(model, seeds, **options):
    """Give the rate of the whole call, and the share of the rows that failed."""
    judge, failed = Harness.judge, []

    def counting(harness, results):
        verdict = judge(harness, results)
        failed.append(verdict.failed)
        return verdict

    with tempfile.TemporaryDirectory() as out, patch.object(Harness, "judge", counting):
        start = time.process_time()
        summary = fuzzer.run(model, seeds=seeds, threads=1, out=out, **options)
        return summary.executions / (time.process_time() - start), np.concatenate(failed).mean()


def measure(name, rows, labels):
    build, spoilt = CASES[name]
    model, seeds = build().fit(rows, labels), rows.sample(SEEDS, random_state=0)
    if spoilt:
        seeds.loc[seeds.index[: SEEDS // 2], spoilt[0]] = spoilt[1]
    options = {"executions": 2000 if "two-columns" in name else EXECUTIONS}
    options |= {"scheduler": any_seed} if spoilt else {}
    runs = [
        (bare_rate(model, rows), *campaign(model, seeds, seed=n, **options)) for n in range(REPEATS)
    ]
    bare, rate, failed = np.median(runs, axis=0)
    share = statistics.median(rate / bare for bare, rate, _ in runs)
    print(f"| {name} | {bare:,.0f} | {rate:,.0f} | {share:.1%} | {failed:.0%} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        rows, labels = table()
        adults = rows.age >= 18
        print("| Case | Bare rows/s | Executions/s | Of bare | Failing |\n|---|---|---|---|---|")
        for name in sys.argv[1:] or CASES:
            measure(name, rows[adults], labels[adults])
