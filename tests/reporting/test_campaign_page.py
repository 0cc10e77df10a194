"""The page of a campaign, against what the campaign stored."""

import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from models import elementwise, mlp, predict, uniform
from pages import HOSTILE, read

import fuzzer
from corpus.history import History
from corpus.store import Store
from fuzzer.campaign.page import write_report
from mutators.domain import Domain, Feature, InputDomain, TableDomain, TextDomain, TokenDomain


@pytest.fixture
def summary(faulty):
    return fuzzer.run(**faulty, objective="nan", executions=4000, out="it's $HOME")


def restaged(summary, space, seed, rows, **fields):
    """The page of a campaign like this one, but with a finding for each of `rows`."""
    with Store(summary.directory) as store:
        meta = store.meta() | {"domain": Domain([space]).to_json(), "seeds": len(rows)}
    seeds = np.repeat(np.array([seed], space.dtype), len(rows), axis=0)
    findings = [
        replace(summary.findings[0], id=f"{n:012x}", seed=n, related={}, **fields)
        for n in range(len(rows))
    ]
    findings = [
        replace(each, inputs={space.name: np.array(row, space.dtype)})
        for each, row in zip(findings, rows, strict=True)
    ]
    with Store.create(Path("staged"), {space.name: seeds}, meta) as store:
        store.commit({"seeds_mutated": len(rows)}, findings=findings)
    return read(fuzzer.report("staged"))


def test_a_hub_models_commit_is_in_the_setup_and_not_in_the_headline(summary):
    name = "hf:owner/name@" + "c" * 40
    with Store(summary.directory) as store:
        meta = store.meta()
    meta["model"]["path"] = name
    with Store.create(Path("staged"), {"x": summary.findings[0].inputs["x"][None]}, meta) as store:
        store.commit({}, findings=[replace(summary.findings[0], seed=0)])
    page = read(fuzzer.report("staged"))
    assert page.texts("h1") == ["hf:owner/name gives NaN or infinity"] and name in page.text


def test_the_first_screen_says_what_broke_and_its_commands_replay(summary):
    page = read(fuzzer.report(summary.directory))
    assert page.texts("h1") == ["faulty.onnx gives NaN or infinity"]
    assert f"{summary.seeds.broken} broken" in page.texts(".overview")[0]
    assert summary.findings[0].details["repair"] in page.texts(".steps")[0]
    for finding in page.all(".finding"):
        _, verb, folder, name = shlex.split(finding.texts(".command")[0])
        assert (verb, fuzzer.reproduce(folder, name).reproduced) == ("reproduce", 1)
    assert page.all(".finding")


def test_the_outputs_before_and_after_are_the_runtimes_own():
    path, seeds = mlp()[0], uniform(3, 6)
    found = fuzzer.run(
        path, objective="misclassification", seeds=seeds, epsilon=0.5, executions=2000, out="out"
    )
    example = read(fuzzer.report("out")).all(".finding")[0]
    finding = next(each for each in found.findings if each.id in example.text)
    before, after = predict(path, np.stack([seeds[finding.seed], finding.inputs["x"]]))
    shown = {row[0]: list(map(float, row[1:])) for row in example.all("table")[-1].rows()[1:]}
    for cell in (before.argmax(), after.argmax()):
        assert shown[f"y[{cell}]"] == pytest.approx([before[cell], after[cell]], rel=1e-4)


def test_a_model_that_raises_is_given_no_outputs():
    def request(rows):
        if (rows > 0.9).any():
            raise ValueError(HOSTILE)
        return rows.sum(axis=1)

    fuzzer.run(request, seeds=uniform(2, 4) / 2, range=(0, 1), executions=300, out="out")
    page = read(fuzzer.report("out"))
    assert page.texts("h1") == ["The model raises an error"]
    assert HOSTILE in page.texts(".finding")[0] and "model\u2019s output" not in page.text


@pytest.mark.parametrize(("oracle", "verdict"), [((), "Nothing found"), ("cert", "Proved")])
def test_only_a_proof_is_called_one(oracle, verdict):
    model = elementwise("y = Exp(x)")
    fuzzer.run(model, objective="nan", seeds=uniform(2, 4), oracle=oracle, executions=500, out="o")
    page = read(fuzzer.report("o"))
    assert page.texts(".badge") == [verdict]
    assert ("fuzz resume o" in page.text) == (not oracle)


def test_one_changed_pixel_shows_in_a_reduced_picture(summary):
    space = InputDomain("x", (3, 600, 400), "uint8", 0, 255, image="channels first")
    seed = np.zeros(space.shape) + np.array([200, 100, 0])[:, None, None]
    row = seed.copy()
    row[1, 599, 0] -= 1
    page = restaged(summary, space, seed, [row])
    assert abs(page.picture("Seed") - [200, 100, 0, 255]).max() < 4
    difference = page.picture("Difference")
    assert np.argwhere(difference[..., 3]).tolist() == [[len(difference) - 1, 0]]
    assert difference[-1, 0, 2] > difference[-1, 0, 0]
    assert "1 of 720,000 values changed" in page.text


def test_a_table_shows_its_changed_cells_and_names_stay_text(summary):
    features = Feature("gap"), Feature(HOSTILE, labels=("a", HOSTILE)), Feature("n\u202e", True)
    space = TableDomain("x", (3,), "float32", 0, 9, features=features)
    details = {"layer": HOSTILE, "repair": HOSTILE, HOSTILE: [HOSTILE]}
    page = restaged(
        summary, space, [np.nan, 0, 2], [[np.nan, 1, 5]], cause=HOSTILE, details=details
    )
    assert page.all(".finding")[0].rows()[1:] == [
        ["n\\u202e", "2", "5", "+3"],
        [HOSTILE, "'a'", repr(HOSTILE), ""],
        ["gap", "missing", "missing", ""],
    ]
    assert page.texts("h3")[0].startswith(HOSTILE) and HOSTILE in page.texts("dt")


def test_text_and_tokens_are_shown_as_a_diff(summary):
    seed, row = ([*map(ord, text.ljust(20, "\0"))] for text in ("a good film", "a <b>good flim"))
    page = restaged(summary, TextDomain("x", (20,), "uint32", 32, 126), seed, [row])
    example = page.all(".finding")[0]
    assert example.texts(".text") == ["a good film", "a <b>good flim"]
    assert (example.texts("del"), example.texts("ins")) == (["film"], ["<b>", "flim"])
    shutil.rmtree("staged")
    page = restaged(summary, TokenDomain("x", (4,), "int64", 1, 99), [5, 6, 7, 0], [[5, 42, 6, 7]])
    assert page.all(".finding")[0].texts("ins") == ["42"]


def test_a_long_signal_keeps_its_peak(summary):
    row = np.zeros(16_000)
    row[12_345] = 0.5
    page = restaged(summary, InputDomain("x", row.shape, "float32", -1, 1), 0 * row, [row])
    example = page.all(".finding")[0]
    assert example.all(".input")[0].rows()[1:] == [["x[12345]", "0.0", "0.5", "+0.5"]]
    flat, peaked, _ = (path.attributes["d"] for path in example.all("path"))
    assert flat != peaked and len(peaked) < 5000


def test_ten_thousand_findings_give_a_small_page_that_counts_the_rest(summary):
    space = InputDomain("x", (8, 8), "float32", 0, 1, image="channels last")
    details = {"kind": "hang", "message": "gives no answer in 10 s"}
    page = restaged(summary, space, uniform(8, 8), uniform(10_000, 8, 8), details=details)
    assert Path("staged/report.html").stat().st_size < 60_000
    shown = len(page.all(".finding")) + len(page.all("details")[0].rows()) - 1
    assert f"Not shown: {10_000 - shown:,} findings" in page.text
    assert page.texts("h1") == ["faulty.onnx hangs"]
    assert "It gives no answer in 10 s." in page.texts(".cause")[0]


def test_a_running_campaign_is_read_with_its_history(summary):
    history = History.of(None)
    for second, closest in enumerate([np.nan, 5, 0, np.inf, 1e-9], 1):
        counts = dict.fromkeys(["executions", "corpus_size", "findings", "broken"], 100 * second)
        history = history.extended(seconds=second, covered=np.nan, closest=closest, **counts)
    payoff = {"noise": {"executions": 7, "admitted": 5, "findings": 3}}
    with Store(summary.directory, write=True) as store:
        store.commit({"payoff": payoff}, {"history": history.table})
        page = read(fuzzer.report(summary.directory))
    assert "Unfinished" in page.texts(".badge")
    titles = [chart.texts("b")[0] for chart in page.all(".chart")]
    assert titles == ["Seeds broken", "Distance to failing", "Corpus", "Rate"]
    assert page.all(".bars")[0].rows()[1] == ["noise", "3", "", "5", "", "7", ""]
    assert "Unfinished" not in read(fuzzer.report(summary.directory)).text


def test_a_bundle_is_shown_with_its_own_seeds(summary):
    fuzzer.export(summary.directory, bundle="found.zip")
    whole, excerpt = read(fuzzer.report(summary.directory)), read(fuzzer.report("found.zip"))
    assert excerpt.texts(".input") == whole.texts(".input") != []
    assert "fuzz reproduce found.zip" in excerpt.texts(".command") and Path("found.html").exists()


def test_a_sweep_and_a_baseline_have_their_tables():
    def brightest_column(pictures):
        return pictures.sum(axis=1).reshape(len(pictures), -1)

    seeds = uniform(30, 8, 8)
    asked = {"objective": "metamorphic", "task": "classification", "relation": "rotate", "sweep": 3}
    sweep = fuzzer.run(brightest_column, seeds=seeds, **asked, out="first").sweep
    rows = read(fuzzer.report("first")).all(".heat")[0].rows()[2:]
    assert [row[0] for row in rows] == sweep["steps"]
    shares = [100 * sum(failures) / 30 for failures in sweep["failures"]]
    assert [float(row[1][:-1]) for row in rows] == pytest.approx(shares, abs=0.06)
    fuzzer.run(brightest_column, seeds=seeds, **asked, baseline="first", out="second")
    assert "No worse than the baseline" in read(fuzzer.report("second")).texts(".badge")


def test_the_command_needs_neither_the_model_nor_a_runtime():
    shutil.copytree(Path(__file__).parents[1] / "stored/v1/campaign", "old")
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['onnxruntime', 'onnx', 'tensorflow']));"
        "from fuzzer.cli import main; main()"
    )
    line = [sys.executable, "-c", code, "report", "old", "--out", "old.html", "--json"]
    assert subprocess.check_output(line, text=True).strip() == '{"file": "old.html"}'
    assert ["age", "50", "0", "-50"] in read("old.html").rows()


def test_only_an_earlier_page_is_replaced(summary):
    Path("notes.html").write_text("<p>Mine</p>")
    for name in ("notes.html", "faulty.onnx", ".", "missing/page.html"):
        with pytest.raises(fuzzer.InputError, match="--out"):
            fuzzer.report(summary.directory, out=name)
    assert Path("notes.html").read_text() == "<p>Mine</p>"


def test_a_failure_at_a_campaigns_end_only_warns_and_keeps_the_old_page(summary, monkeypatch):
    def full_disk(path, *_):
        path.touch()
        raise OSError(28, "No space left on device")

    old = fuzzer.report(summary.directory).read_bytes()
    names = set(summary.directory.iterdir())
    monkeypatch.setattr(Path, "write_text", full_disk)
    with Store(summary.directory) as store, pytest.warns(match="No space left"):
        assert write_report(store) is None
    assert (summary.directory / "report.html").read_bytes() == old
    assert set(summary.directory.iterdir()) == names
