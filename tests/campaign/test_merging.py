"""Campaigns that are made from others: by `merge`, and by `seeds=DIR`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from campaigns import contents, fuzz
from models import elementwise, onnx_file, outputs

import fuzzer
from corpus.store import Store
from fuzzer.campaign.stored import open_store
from fuzzer.engine.coordinator import Coordinator


def entries(directory):
    with Store(Path(directory)) as store:
        return store.seeds(), list(store.entries())


def test_a_merge_has_every_finding_and_resumes(faulty):
    seeds = np.load(faulty["seeds"])
    first, second = (
        fuzzer.run(**faulty | {"seeds": rows}, executions=15_000, seed=seed, out=f"part{seed}")
        for seed, rows in enumerate((seeds[:4], seeds[:1:-1]))
    )
    before = contents(first.directory)
    merged = fuzz("merge both part0 part1 --json", 0)
    assert (merged["executions"], merged["seeds"]["total"]) == (30_000, 5)
    assert {f["id"] for f in merged["findings"]} == {f.id for f in first.findings + second.findings}
    assert first.corpus_size <= merged["corpus_size"] * 1.5 and contents(first.directory) == before
    shutil.rmtree("part0")
    centres = entries("both")[0]["x"]
    for finding in fuzzer.status("both").findings:
        change = np.linalg.norm(finding.inputs["x"] - centres[finding.seed])
        assert change == pytest.approx(finding.change, rel=1e-4)
    assert fuzzer.reproduce("both").reproduced == len(merged["findings"])
    assert fuzzer.resume("both", executions=32_000).executions == 32_000


@pytest.mark.parametrize("options", [{}, {"coverage": "kmnc"}, {"coverage": "none"}])
def test_a_copy_adds_nothing_to_a_merge(faulty, options):
    weights = np.random.default_rng(0).normal(0, 1, (12, 12)).astype("f")
    body = "h = MatMul(x, w) r = Relu(h) s = MatMul(r, w) d = Sub(top, s) y = Log(d)"
    faulty["model"] = elementwise(body, 12, w=weights, top=9)
    one = fuzzer.run(**faulty, **options, executions=20_000, out="one")
    shutil.copytree("one", "copy")
    alone, both = fuzzer.merge("alone", "one"), fuzzer.merge("both", "one", "copy")
    assert 5 < alone.corpus_size == both.corpus_size <= one.corpus_size
    assert (both.executions, both.stages) == (one.executions, one.stages)
    assert len(both.findings) == len(one.findings) and both.coverage == one.coverage
    assert fuzzer.resume("both").coverage == one.coverage


def test_a_search_is_counted_once_however_it_reaches_a_merge(faulty):
    for name, seed, executions in (
        ("a", 0, 500),
        ("again", 0, 500),
        ("longer", 0, 800),
        ("b", 1, 300),
    ):
        fuzzer.run(**faulty, seed=seed, executions=executions, out=name)

    def merged(*names):
        summary = fuzzer.merge("+".join(names), *names)
        assert 0 <= summary.executions - sum(summary.stages.values()) <= 10  # The seeds.
        return summary.executions, len(summary.warnings)

    assert merged("a", "again") == (500, 1) and merged("a", "longer") == (800, 1)
    assert merged("a", "b") == (800, 0) and merged("a+b", "b") == (800, 1)
    fuzzer.resume("a+b", executions=1000)
    assert merged("longer", "a+b") == (1300, 1) and merged("longer+a+b", "a+b") == (1300, 1)


def test_a_merge_of_a_campaign_that_was_cut_short_is_no_pass():
    options = {"seeds": np.ones((2, 4), "f"), "range": (0, 1), "executions": 300}
    for seed in (0, 1):
        fuzzer.run(elementwise("y = Abs(x)"), **options, seed=seed, out=f"run{seed}")
    assert fuzzer.merge("whole", "run0", "run1").verdict == "pass"
    with Store(Path("run1"), write=True) as store:
        store.commit({"ended_by": "signal"})
    assert fuzzer.merge("cut", "run0", "run1").verdict == "undecided"


def test_a_merge_leaves_the_users_models_where_they_are(faulty):
    fuzzer.run(**faulty, executions=100, out=".")
    Path("new").mkdir()
    Path("new/faulty.onnx").write_text("Another version.")
    assert not fuzzer.merge("new", ".").warnings
    assert Path("new/faulty.onnx").read_text() == "Another version."


def test_campaigns_that_differ_are_not_merged(faulty):
    fuzzer.run(**faulty, executions=100, out="one")
    fuzzer.run(**faulty, epsilon=0.1, executions=100, out="near")
    fuzzer.run(**faulty | {"model": elementwise("y = Log(x)", 12)}, executions=100, out="other")
    for name, what in (("near", "domain"), ("other", "model")):
        with pytest.raises(fuzzer.InputError, match=f"another {what}"):
            fuzzer.merge("both", "one", name)
    with pytest.raises(fuzzer.InputError, match="already holds"):
        fuzzer.merge("near", "one")
    assert not Path("both").exists()


def needle(name, scale):
    """It fails only near one corner of each seed's ball."""
    body = "t = ReduceSum(x, last) d = Sub(limit, t) r = Sqrt(d) y = Mul(r, scale)"
    graph = f"(float[N, 40] x) => (float[N, 1] y) {{ {body} }}"
    return onnx_file(name, graph, last=np.array([1]), limit=27.7, scale=scale)


def test_a_corpus_seeds_a_newer_model_around_the_same_centres():
    seeds = 0.5 + np.random.default_rng(0).uniform(-0.001, 0.001, (3, 40)).astype("f")
    old = fuzzer.run(
        needle("v1.onnx", 1), seeds=seeds, range=(0, 1), epsilon=0.2, executions=50_000
    )
    newer = needle("v2.onnx", 2)
    new = fuzzer.run(newer, seeds=old.directory, executions=20)
    assert {f.id for f in new.findings} == {f.id for f in old.findings} and new.seeds.broken == 3
    assert all(np.isnan(outputs(newer, finding)[0]).all() for finding in new.findings)
    fuzzer.resume(new.directory, executions=30_000)
    centres, batches = entries(new.directory)
    assert (centres["x"] == seeds).all() and not (new.directory / "inherited.npz").exists()
    assert sum(len(each) for each in batches if each.stage == "inherited") > old.corpus_size / 2
    assert max(abs(b.inputs["x"] - seeds[b.seeds]).max() for b in batches[1:]) <= 0.2 + 1e-6
    narrower = fuzzer.run(newer, seeds=old.directory, epsilon=0.1, scale=0.5, executions=5000)
    centres, batches = entries(narrower.directory)
    assert (centres["x"] == seeds).all() and not narrower.findings
    assert 0.09 < max(abs(b.inputs["x"] - seeds[b.seeds]).max() for b in batches[1:]) <= 0.1 + 1e-6


def test_an_ancestors_question_is_not_dropped_silently(faulty):
    old = fuzzer.run(**faulty, objective="misclassification", executions=20).directory
    with pytest.raises(fuzzer.InputError, match="searched with --objective misclassification"):
        fuzzer.run(faulty["model"], seeds=old, executions=20)
    assert fuzzer.run(faulty["model"], seeds=old, objective="nan", executions=20).objective == "nan"


def test_an_inheritance_survives_a_stop(faulty, monkeypatch):
    old = fuzzer.run(**faulty, executions=30_000).directory
    options = {"seeds": old, "batch_size": 32, "executions": 5000}
    straight, search = fuzzer.run(faulty["model"], **options), Coordinator.search

    def stop_early(self, budget, observer, _):
        search(self, budget, observer, lambda: self._step >= 3)

    with monkeypatch.context() as patch:
        patch.setattr(Coordinator, "search", stop_early)
        patch.setattr("fuzzer.campaign.lifecycle.minimize_first_findings", lambda *_: None)
        stopped = fuzzer.run(faulty["model"], **options)
    shutil.rmtree(old)
    assert contents(fuzzer.resume(stopped.directory).directory) == contents(straight.directory)


@pytest.mark.parametrize("options", [{}, {"freeze": "colour"}])
def test_a_table_is_inherited_with_its_categories(options):
    rows = pd.DataFrame({"size": [1.0, 2.0, 3.0], "colour": ["red", "blue", "red"]})

    def predict(frame):
        return np.where((frame["colour"] == "blue") & (frame["size"] > 2.9), np.nan, frame["size"])

    old = fuzzer.run(predict, seeds=rows, executions=6000)
    new = fuzzer.run(predict, seeds=old.directory, executions=9, **options)
    assert old.seeds.broken == 3 and new.seeds.broken == (1 if options else 3)


def test_an_option_replaces_only_its_own_part_of_an_inherited_domain():
    path = onnx_file(
        "two.onnx", "(float[N, 3] a, float[N, 3] b) => (float[N, 3] y) { y = Add(a, b) }"
    )
    seeds = {name: np.eye(3, dtype="f") for name in "ab"}
    options = {"range": (0, 2), "epsilon": 0.5, "norm": 2, "freeze": "b", "labels": [0, 1, 2]}
    old = fuzzer.run(path, seeds=seeds, **options, executions=100).directory

    def shape(**changes):
        summary = fuzzer.run(path, seeds=old, **changes, executions=10)
        with Store(summary.directory) as store:
            a, b = store.meta()["domain"]
        return a["high"], a["epsilon"], a["norm"], b["frozen"], summary.accuracy["correct"]

    assert shape() == shape(**options) == (2, 0.5, "2", True, 1)
    assert shape(epsilon=0.1) == (2, 0.1, "2", True, 1)
    assert shape(norm="inf", labels=[1, 2, 0]) == (2, 0.5, "inf", True, 0)


def test_two_rules_of_one_name_are_not_merged(faulty):
    for folder, limit in (("a", 0.5), ("b", 0.6)):
        Path(folder).mkdir()
        Path(folder, "own.py").write_text(f"def rule(x, y):\n    return x[:, 0] > {limit}\n")
        fuzzer.run(**faulty, objective=f"{folder}/own.py:rule", executions=50, out=f"{folder}/run")
    with pytest.raises(fuzzer.InputError, match="another --objective"):
        fuzzer.merge("both", "a/run", "b/run")


def test_a_merge_does_not_vouch_for_proofs_that_were_never_attacked():
    model, options = elementwise("y = Exp(x)"), {"range": (0, 1), "oracle": "cert"}
    for seed, name in enumerate(("old", "new")):
        seeds = np.full((1, 4), seed / 2, "f")
        assert fuzzer.run(model, seeds=seeds, seed=seed, out=name, **options).proved == [0]
    with open_store("old", write=True) as store:
        store.commit({"covers": None})
    assert fuzzer.merge("both", "old", "new").proved == [1]
    assert fuzzer.resume("both", executions=1000).proved == [0, 1]
