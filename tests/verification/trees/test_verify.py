"""`verify` as users call it."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import AdaBoostRegressor
from sklearn.tree import DecisionTreeRegressor

from fuzzer import InputError, verify
from fuzzer.oracles import Answer
from fuzzer.verification.trees import branch, loading

FUZZ = str(Path(sys.executable).with_name("fuzz"))
UNIT = {"input": [{"name": "f0", "type": "float", "lower": 0, "upper": 1}]}
ONLY_EXTREMES = {"property": None, "extremes": True}


def step_model(kind):
    """Rises from 0 to 1 near 0.1."""
    x = np.repeat([[0.05], [0.1], [0.2]], 30, axis=0)
    return kind.fit(x, x[:, 0] > 0.07)


@pytest.mark.parametrize("model", ["deep_saucer_100_3.json", "xgb_100_6.json", "xgb_500_6.ubj"])
def test_the_reference_queries(houses, model):
    booster = xgboost.Booster(model_file=houses / model)
    queries = csv.DictReader((houses / "queries.csv").read_text().splitlines())
    for query in (each for each in queries if each["model"] == model):
        asked = {key: query[key] for key in ("condition", "property")}
        result = verify(booster, spec=houses / "input_output.json", threads=1, **asked)
        assert result.verdict == query["expected"]
        if found := result.counterexample:
            values = found.named_inputs | {"y": booster.inplace_predict(np.array([found.inputs]))}
            assert eval(query["condition"].replace("&&", "and") or "True", values)
            assert not eval(query["property"], values)


def test_the_reference_extremes(houses):
    options = {"spec": houses / "input_output.json", "extremes": True, "threads": 1}
    ends = verify(houses / "deep_saucer_100_3.json", **options).extremes["y"]
    assert (ends.minimum.value, ends.maximum.value) == pytest.approx((-12789.59, 7307377.07), abs=2)
    assert ends.minimum.bound <= ends.minimum.value and ends.maximum.bound >= ends.maximum.value
    related = verify(houses / "xgb_100_6.json", condition="f0 >= 7000\nf0 == f5 + f6", **options)
    assert related.extremes["y"].minimum.value == pytest.approx(158806.58, abs=2)


def test_the_command_runs_a_deep_saucer_config(houses):
    line = [FUZZ, "verify", houses / "deep_saucer_100_3.json", "--config", houses / "config.json"]
    done = subprocess.run([*line, "--json"], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    facts = json.loads(done.stdout, parse_constant=pytest.fail)
    assert facts["verdict"] == "violated"
    assert facts["counterexample"]["inputs"][0] >= 7000
    assert facts["counterexample"]["outputs"][0] < 500_000
    assert all(box["f4"][1] < 12 and box["f0"][0] >= 7000 for box in facts["ranges"])
    added = f"f0 >= 7000 && {facts['suggestions'][0]['condition']}"
    done = subprocess.run([*line, "--condition", added], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:5]) == (0, "Holds")


@pytest.mark.parametrize("oracle", ["branch", "smt"])
@pytest.mark.parametrize(
    "kind",
    [
        xgboost.XGBRegressor(n_estimators=1, learning_rate=1, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=1, learning_rate=1, n_jobs=1, verbose=-1),
        DecisionTreeRegressor(),
    ],
)
def test_a_split_is_where_the_library_has_it_to_the_last_bit(kind, oracle):
    model, low, high = step_model(kind), 0.05, 0.2
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if model.predict([[middle]])[0] > 0.5 else (middle, high)
    for limit, verdict in ((low, "holds"), (high, "violated")):
        asked = {"condition": f"f0 <= {limit!r}", "property": "y < 0.5", "oracle": oracle}
        assert verify(model, spec=UNIT, **asked).verdict == verdict


@pytest.mark.parametrize("oracle", ["branch", "smt"])
def test_more_categories_than_fit_in_a_word(oracle):
    codes = np.arange(3000)[:, None] % 150
    options = {"verbose": -1, "min_data_per_group": 5, "cat_smooth": 1, "num_threads": 1}
    data = lightgbm.Dataset(codes, np.sin(codes[:, 0] * 7.0), categorical_feature=[0])
    model = lightgbm.train(options | {"num_leaves": 6}, data, 4)
    outputs = model.predict(np.arange(150)[:, None])
    spec = {"input": [{"name": "f0", "type": "category", "lower": 0, "upper": 149}]}
    asked = {"spec": spec, "condition": "f0 > 60", "oracle": oracle}
    assert verify(model, property=f"y <= {outputs[61:].max()}", **asked).verdict == "holds"
    found = verify(model, property=f"y < {outputs[61:].max()}", **asked).counterexample
    assert outputs[found.inputs[0]] == outputs[61:].max()


def test_a_two_copy_counterexample_has_both_rows(subjects):
    context = subjects("xgboost")
    result = verify(context.model, spec=context.spec, property="y < 99\nindependent(y, colour)")
    first, second = result.counterexample, result.counterexample.other
    assert first.named_inputs["colour"] != second.named_inputs["colour"]
    assert np.array_equal(first.inputs[:3], second.inputs[:3], equal_nan=True)
    assert first.outputs != second.outputs
    assert len(result.to_json()["counterexample"]["other"]) == 4


def test_a_one_hot_group_has_one_member_set():
    rows = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 1, 0]], float)
    model = DecisionTreeRegressor().fit(rows, [1, 2, 3, -5, 9])
    spec = {"input": [{"name": f"city_{name}", "one_hot": "city"} for name in "abc"]}
    for oracle in ("branch", "smt"):
        assert verify(model, spec=spec, property="1 <= y <= 3", oracle=oracle).verdict == "holds"
    assert verify(model, spec=spec, property="city == 'b' => y == 2").verdict == "holds"
    found = verify(model, spec=spec, property="independent(y, city)").counterexample
    assert sum(found.inputs) == sum(found.other.inputs) == 1
    with pytest.raises(InputError, match=r"independent\(OUTPUT, city\)"):
        verify(model, spec=spec, property="independent(y, city_a)")


@pytest.mark.parametrize("condition", ["a > 3", "a > 0 && a < 1", "2 * a == 2 * b + 1", "y > 99"])
def test_a_condition_that_nothing_satisfies_is_no_proof(subjects, condition):
    context = subjects("tree")
    result = verify(context.model, spec=context.spec, condition=condition, property="y > 1000")
    assert (result.verdict, result.vacuous) == ("unknown", True)


def test_what_branch_cannot_express_goes_to_smt(subjects, monkeypatch):
    monkeypatch.setattr(branch, "_MOST_LOOSE_TRIES", 1)
    context = subjects("forest")
    most = context.outputs.prod(axis=1).max()
    asked = {"spec": context.spec, "property": f"y[0] * y[1] <= {most + 0.01}"}
    assert "cannot express" in verify(context.model, oracle="branch", **asked).reason
    result = verify(context.model, **asked)
    assert (result.verdict, result.oracle) == ("holds", "smt")


def test_a_timeout_is_unknown_and_its_bounds_are_sound(houses):
    asked = {"spec": houses / "input_output.json", "timeout": 0.2, "threads": 1}
    result = verify(houses / "xgb_500_6.ubj", property="y > -170000", **asked)
    assert (result.verdict, result.reason) == ("unknown", "the time ran out")
    least = verify(houses / "xgb_500_6.ubj", extremes=True, **asked).extremes["y"].minimum
    assert not least.exact
    assert least.bound <= -162_720 <= least.value + 1


@pytest.mark.parametrize("answer", [Answer("unsat"), "holds", None])
def test_a_users_oracle_must_give_a_verdict(answer):
    class Vague:
        def decide(self, model, region, claim, seconds):
            return answer

    with pytest.raises(InputError, match="holds, violated, unknown"):
        verify(lambda rows: rows["f0"], spec=UNIT, property="y < 2", oracle=Vague())


def test_a_users_oracle_is_believed_only_when_it_replays():
    class Guess:
        def decide(self, model, region, claim, seconds):
            return Answer("violated", np.array([0.9]))

    asked = {"model": lambda rows: rows["f0"] * 2, "spec": UNIT, "oracle": Guess()}
    assert verify(property="y < 1", **asked).counterexample.outputs == [1.8]
    assert verify(property="y < 2", **asked).verdict == "unknown"


def test_trees_that_were_misread_are_refused(monkeypatch):
    def misread(target, region, read=loading._read):
        ensemble = read(target, region)
        ensemble.nodes.threshold[:] = np.nextafter(ensemble.nodes.threshold, 1)
        return ensemble

    monkeypatch.setattr(loading, "_read", misread)
    result = verify(step_model(DecisionTreeRegressor()), spec=UNIT, property="y < 2", timeout=0.05)
    assert result.verdict == "unknown"
    assert "its library's outputs" in result.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": step_model(AdaBoostRegressor()), **ONLY_EXTREMES}, "AdaBoostRegressor"),
        ({"model": lambda rows: rows["f0"], **ONLY_EXTREMES}, "objective property"),
        ({"spec": None}, "--spec"),
        ({"property": None}, "--property"),
        ({"oracle": "magic"}, "branch, smt"),
        ({"timeout": 0}, "--timeout"),
        ({"vnnlib": "a.vnnlib"}, "whole question"),
        ({"spec": {"input": [{"name": "f0", "type": "category"}]}}, "values"),
    ],
)
def test_bad_input_names_its_remedy(options, message):
    model = step_model(DecisionTreeRegressor())
    with pytest.raises(InputError, match=message):
        verify(**{"model": model, "spec": UNIT, "property": "y < 2"} | options)


def test_a_config_names_what_it_ignores_and_refuses_what_is_wrong(tmp_path):
    folder, model = tmp_path / "sub", step_model(DecisionTreeRegressor())
    folder.mkdir()
    (folder / "spec.json").write_text(json.dumps({"input": [{"name": "f0", "type": "float"}]}))
    (folder / "property.txt").write_text("(f0 >= 1) => (y >= 0.5)\n")
    config = {"data_list_path": "./spec.json", "prop_path": "property.txt", "vol_ratio": 10}
    (folder / "config.json").write_text(json.dumps(config))
    result = verify(model, config=folder / "config.json")
    assert result.verdict == "holds"
    assert "ignored vol_ratio" in result.notes[0]
    for wrong, message in (({"cond_pth": "x"}, "cond_path"), ({"system_timeout": "1"}, "number")):
        (folder / "config.json").write_text(json.dumps(config | wrong))
        with pytest.raises(InputError, match=message):
            verify(model, config=folder / "config.json")


def test_vnnlib_on_trees():
    head = "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (>= Y_0 0.5))"
    for high, verdict in ((0.06, "holds"), (0.3, "violated"), (-1, "holds")):
        Path("p.vnnlib").write_text(f"{head} (assert (>= X_0 0)) (assert (<= X_0 {high}))")
        assert verify(step_model(DecisionTreeRegressor()), vnnlib="p.vnnlib").verdict == verdict


@pytest.mark.parametrize("condition", [None, "f1 > 0.2 || f1 < -0.9"])
def test_smt_finds_floats_beside_lightgbms_tiny_thresholds(condition):
    """Between -1e-35 and 1e-35, Z3 passes each strict limit by less than a float's step."""
    x = np.random.default_rng(1).integers(-2, 3, (300, 3)) / 2
    options = {"n_estimators": 8, "min_child_samples": 2, "n_jobs": 1, "verbose": -1}
    model = lightgbm.LGBMRegressor(**options).fit(x, x[:, 1] + (x[:, 0] == 0) + x[:, 2] ** 2)
    top = model.booster_.predict(x).max()
    asked = {"condition": condition, "property": f"y < {top}", "oracle": "smt"}
    assert verify(model, range=(-1, 1), **asked).verdict == "violated"
