import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from models import elementwise, mlp, predict, uniform
from scipy.stats import binom
from typer.testing import CliRunner

import fuzzer
from corpus.store import Store
from fuzzer.cli import app
from fuzzer.reporting.baseline import rules
from fuzzer.reporting.baseline.standing import Standing

SEEDS = uniform(100, 6)
NEARBY = {"seeds": SEEDS, "range": (0, 1), "epsilon": 0.05}
ATTACK = NEARBY | {"objective": "misclassification"}


def failures(summary):
    return {(each.kind, each.cause) for each in summary.baseline.failures}


def junit_counts(directory):
    fuzzer.export(directory, junit="junit.xml")
    suite = ElementTree.parse("junit.xml").getroot()[0]
    return int(suite.get("failures")), int(suite.get("errors"))


def test_the_command_passes_one_model_and_fails_a_damaged_one():
    sound, damaged = mlp()[0], mlp("damaged.onnx", seed=3)[0]
    np.savez("seeds.npz", x=SEEDS, y=predict(sound, SEEDS).argmax(axis=1))

    def run(model, out, more):
        options = "--objective misclassification --seeds seeds.npz --range 0 1 --epsilon 0.1"
        return CliRunner().invoke(app, f"run {model.name} {options} --out {out} {more}")

    assert run(sound, "release", "--executions 8000").exit_code == 1
    again = run(sound, "again", "--baseline release --seed 1 --json")
    facts = json.loads(again.stdout)
    assert (again.exit_code, facts["baseline"]["verdict"], facts["executions"]) == (0, "pass", 8000)
    assert facts["findings"] and junit_counts("again") == (0, 0)
    with Store(Path("again")) as store:
        assert store.meta()["baseline"] == facts["baseline"]

    worse = run(damaged, "worse", "--baseline release")
    assert "WORSE  Seeds failing as they are" in worse.stdout and worse.exit_code == 1
    assert junit_counts("worse") == (1, 0)

    assert run(sound, "short", "--baseline release --executions 300").exit_code == 3
    assert junit_counts("short") == (0, 1)
    shutil.rmtree("release")
    assert CliRunner().invoke(app, "resume short --executions 8000").exit_code == 0
    assert "Passed" in CliRunner().invoke(app, "status short").stdout


def test_seeds_are_paired_by_content_and_campaigns_cut_to_equal_length():
    model = mlp()[0]
    first = fuzzer.run(model, **ATTACK, executions=3000, out="release")
    shuffled = ATTACK | {"seeds": SEEDS[:4:-1]}
    later = fuzzer.run(model, **shuffled, executions=12_000, baseline="release", seed=1)
    share = later.baseline.differences[0]
    assert (later.baseline.verdict, later.baseline.seeds, share.executions) == ("pass", 95, 3000)
    assert share.before == len({each.seed for each in first.findings if each.seed > 4}) > 0
    assert share.now == len({each.seed for each in later.findings if each.executions <= 3000})


def test_one_nan_in_a_new_place_fails_beside_a_known_one():
    seeds = {"seeds": uniform(1, 4) / 4 + 0.5, "range": (0, 1), "executions": 3000}
    known = "a = Sub(x, low) y = Log(a)"
    fuzzer.run(elementwise(known, low=0.2), **seeds, out="release")
    assert fuzzer.run(elementwise(known, low=0.2), **seeds, baseline="release", seed=1).findings
    both = "a = Sub(x, low) b = Log(a) c = Sub(high, x) d = Sqrt(c) y = Add(b, d)"
    later = fuzzer.run(elementwise(both, low=0.2, high=0.9), **seeds, baseline="release")
    assert any(kind == "new cause" and "Sqrt" in cause for kind, cause in failures(later))


@pytest.mark.slow
def test_a_renamed_twin_passes_and_a_coarser_one_fails():
    options = NEARBY | {"objective": "quantization", "task": "classification", "epsilon": 0.5}
    twin = mlp("twin.onnx", nudge=0.01)[0]
    fuzzer.run(mlp()[0], against=twin, **options, executions=24_000, out="release")
    options |= {"baseline": "release", "seed": 1}
    same = fuzzer.run(mlp("v2.onnx")[0], against=shutil.copy(twin, "v2-twin.onnx"), **options)
    assert same.baseline.verdict == "pass"
    assert {each.kind for each in same.baseline.differences} == {"share", "margin"}
    coarse = {"against": mlp("coarse.onnx", nudge=0.05)[0], **options}
    worse = ("margin", "another class: coarse.onnx")
    assert worse in failures(fuzzer.run("mlp.onnx", **coarse, out="coarse"))
    assert worse in failures(fuzzer.resume("coarse", executions=36_000))


def test_a_new_version_is_held_to_the_tolerance_of_its_baseline():
    options = NEARBY | {"objective": "quantization", "task": "regression", "executions": 500}
    fuzzer.run(lambda x: x.sum(1), against=lambda x: x.sum(1), **options, out="release")
    options |= {"model": lambda x: 100 * x.sum(1), "against": lambda x: 100 * x.sum(1) + 1}
    assert fuzzer.run(**options).verdict == "pass"
    assert fuzzer.run(**options, baseline="release").verdict == "fail"


def test_drawn_seeds_are_drawn_again_and_an_exception_may_move():
    body = "def model(x):\n    assert (x < 0.99).all()\n    return x\n"
    options = {"spec": {"input": [{"name": "x", "shape": [3]}]}, "range": (0, 1)}
    Path("model.py").write_text(body)
    fuzzer.run("model.py:model", **options, executions=500, out="release")
    Path("model.py").write_text("\n" + body)
    later = fuzzer.run("model.py:model", **options, baseline="release", seed=7)
    assert later.findings and later.baseline.verdict == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objective": "nan"}, "--objective: misclassification there, and nan here"),
        ({"epsilon": 0.1}, "epsilon for x: 0.05 there, and 0.1 here"),
        ({"range": (0, 2)}, "range for x"),
        ({"seeds": SEEDS[:50]}, "50 of its 100"),
        ({"labels": np.zeros(100, int)}, "labels"),
        ({"guidance": False}, "--guidance"),
        ({"baseline": "nowhere"}, "--baseline: nowhere holds no campaign"),
        ({"baseline": "damaged"}, "damaged"),
        ({"baseline": "bundle.zip"}, "only findings"),
    ],
)
def test_a_baseline_that_cannot_be_compared_is_refused_before_the_search(change, message):
    fuzzer.run(mlp()[0], **ATTACK, executions=300, out="release")
    fuzzer.export("release", bundle="bundle.zip")
    Path("damaged").mkdir()
    Path("damaged/campaign.sqlite").write_bytes(Path("release/campaign.sqlite").read_bytes()[:999])
    with pytest.raises(fuzzer.InputError, match=message):
        fuzzer.run("mlp.onnx", **ATTACK | {"baseline": "release", "out": "new"} | change)
    assert not Path("new").exists()


def standing(**firsts):
    return Standing(64_000, False, firsts, {}, [], [])


def test_a_rare_new_answer_is_luck_and_a_common_one_is_not():
    now = standing(rare=[(1, 900), (2, 500)], common=[(seed, 900) for seed in range(12)])
    found = rules.new_causes(standing(), now, 64_000, 100, faults=())
    assert {each.cause: each.failed for each in found} == {"rare": False, "common": True}


def test_breaking_every_seed_much_sooner_is_worse():
    slow, fast = (standing(cause=[(n, pace * (n + 5)) for n in range(50)]) for pace in (1000, 50))
    assert any(each.failed for each in rules.shares(slow, fast, 64_000, 50))
    assert not any(each.failed for each in rules.shares(fast, slow, 64_000, 50))


def test_a_few_seeds_fail_a_model_that_gets_most_of_them_wrong():
    for wrong, fails in (([0, 1], False), ([0, 1, 2], True)):
        found = rules.shares(standing(), replace(standing(), wrong=wrong), 64_000, 5)
        assert any(each.failed for each in found) == fails


@pytest.mark.parametrize(("hits", "tries"), [(0, 0), (9, 9), (30, 40), (6200, 10_000)])
def test_the_tail_is_binomial(hits, tries):
    assert rules._tail(hits, tries, 0.6) == pytest.approx(binom.sf(hits - 1, tries, 0.6))
