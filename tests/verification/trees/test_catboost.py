"""CatBoost, against trying every input on the library itself."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fuzzer
from fuzzer.inputs.domain import Limits
from fuzzer.loading.region import load
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target
from fuzzer.verification.trees.loading import load_ensemble

pytestmark = pytest.mark.slow

VALUES = {
    "home": ["FREE", "OWN", "RENT", "SHARED", "?"],
    "income": [*range(-2, 6), np.nan],
    "sex": ["F", "M"],
    "region": [3, 10, 11, 40],
    "age": range(4),
}
CATEGORIES = ["home", "sex", "region"]
EVERY_ROW = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
SPEC = {
    "input": [
        *({"name": name, "type": "category", "values": VALUES[name]} for name in CATEGORIES),
        {"name": "income", "type": "int", "lower": -2, "upper": 5, "missing": True},
        {"name": "age", "type": "int", "lower": 0, "upper": 3},
    ]
}
COUNTERS = ["Buckets", "BinarizedTargetMeanValue", "Counter", "Borders:TargetBorderCount=2"]
# Each has what it learns (a number of classes, or 0 for a number), and its options.
KINDS = {
    "binary": (2, {}),
    "gaps-above": (2, {"nan_mode": "Max", "one_hot_max_size": 4}),
    "classes": (3, {"grow_policy": "Lossguide", "max_leaves": 9}),
    "one-against-all": (3, {"loss_function": "MultiClassOneVsAll"}),
    "counters": (0, {"simple_ctr": COUNTERS, "combinations_ctr": COUNTERS}),
    "poisson": (0, {"loss_function": "Poisson", "grow_policy": "Depthwise"}),
}


def training(classes):
    rows = EVERY_ROW.query("home != '?'").sample(1500, replace=True, random_state=0)
    y = (rows.home == "OWN") * (rows.region > 10) * 3 + (rows.sex == "M") * (rows.home < "P")
    y += rows.income.fillna(9) / 4 * (rows.region % 2) + (rows.age > 1) * (rows.home == "RENT") * 2
    y += np.random.default_rng(0).random(len(y))
    return rows, pd.qcut(y, classes, ["no", "yes", "ask"][:classes]).astype(str) if classes else y


def unfitted(classes, **options):
    import catboost

    kind = catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return kind(iterations=25, depth=4, learning_rate=0.2, max_ctr_complexity=4, **quiet, **options)


@cache
def fitted(kind):
    classes, options = KINDS[kind]
    return unfitted(classes, cat_features=CATEGORIES, **options).fit(*training(classes))


def verify(model, property, **options):
    return fuzzer.verify(model, spec=SPEC, property=property, threads=1, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_the_trees_that_are_read_give_every_output(kind, tmp_path):
    model = fitted(kind)
    model.save_model(tmp_path / "model.cbm")
    target = open_target(tmp_path / "model.cbm", Options("cpu", 1))
    read = load_ensemble(*load(target, "model", SPEC, Limits()))
    codes = {name: EVERY_ROW[name].map(VALUES[name].index) for name in ("home", "sex")}
    ours = read.link.outputs(read.margins(EVERY_ROW.assign(**codes).to_numpy(float)))
    theirs = getattr(model, "predict_proba", model.predict)(EVERY_ROW)
    np.testing.assert_allclose(ours, theirs.reshape(ours.shape), rtol=1e-12)


def test_verdicts_are_those_of_brute_force(tmp_path):
    model = fitted("binary").copy()
    model.set_probability_threshold(0.3)
    model.save_model(path := tmp_path / "model.json", "json")
    table = EVERY_ROW.assign(y=model.predict_proba(EVERY_ROW)[:, 1], said=model.predict(EVERY_ROW))
    least = float(table.query("home == 'RENT' and region == 40").y.min())
    condition = 'home == "RENT" && region == 40'
    assert verify(path, f"y >= {least - 1e-12!r}", condition=condition).verdict == "holds"
    assert verify(path, f"y > {least + 1e-12!r}", condition=condition).verdict == "violated"
    verdicts = set()
    for home, age in itertools.product(["OWN", "RENT", "?"], [0, 3]):
        rows = table.query("home == @home and age == @age and region == 11 and income >= 1")
        is_fair = rows.groupby("income").said.nunique().max() == 1
        condition = f'home == "{home}" && age == {age} && region == 11 && income >= 1'
        found = verify(model, "independent(class, sex)", condition=condition)
        assert (found.verdict, found.fault) == ("holds" if is_fair else "violated", False)
        verdicts.add(found.verdict)
    assert len(verdicts) == 2


def test_a_campaign_takes_its_categories_from_the_seeds(tmp_path):
    model = fitted("binary")
    model.save_model(tmp_path / "model.cbm")
    seeds = EVERY_ROW[model.predict(EVERY_ROW) == "no"].sample(40, random_state=0)
    seeds[seeds.columns[::-1]].to_csv(tmp_path / "seeds.csv", index=False)
    campaign = fuzzer.run(
        tmp_path / "model.cbm",
        seeds=tmp_path / "seeds.csv",
        objective="property",
        property='class == "no"',
        executions=1000,
        threads=1,
        out=tmp_path / "run",
    )
    assert campaign.findings
    for finding in campaign.findings:
        row = dict(zip(VALUES, finding.inputs["x"].ravel(), strict=True))
        for name in ("home", "sex"):
            row[name] = sorted(set(seeds[name]))[int(row[name])]
        assert model.predict(pd.DataFrame([row]).astype({"region": int})) == "yes"


def test_it_may_end_a_pipeline():
    steps = make_column_transformer((OneHotEncoder(), ["sex"]), (StandardScaler(), ["income"]))
    model = make_pipeline(steps, unfitted(0)).fit(*training(0))
    most = float(model.predict(EVERY_ROW).max())
    assert verify(model, f"y <= {most + 1e-9!r}").verdict == "holds"
    assert verify(model, f"y < {most - 1e-9!r}").verdict == "violated"


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    fitted("binary").save_model(path := tmp_path / "model.cbm")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(fuzzer.InputError, match="not a whole CatBoost model"):
        fuzzer.inspect(path)
