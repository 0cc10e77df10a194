"""The pages of `coverage`, `certify`, `verify` and `check`."""

import re
from pathlib import Path

import numpy as np
import pytest
from models import mlp, predict, uniform
from pages import HOSTILE, read
from xgboost import DMatrix, train

import fuzzer

LAMP = """
clock x;
process Lamp() {
    state off { x <= 3 }, warm { x <= 8 }, on;
    init off;
    trans off -> warm { guard x >= 3; }, warm -> on { guard x >= 8; };
}
system Lamp;
"""


def test_a_heat_map_shows_which_neurons_are_dead_and_which_differ():
    (path, layers), rows = mlp(widths=(6, 100, 3)), uniform(40, 6)
    other, other_layers = mlp("other.onnx", (6, 100, 3), nudge=0.01)
    fuzzer.coverage(path, inputs=rows, compare=other, select=3, report="page.html")
    page, shares = read("page.html"), (layers(rows)[0] > 0).mean(axis=0)
    squares = page.picture("Activity").reshape(-1, 4)
    is_red, opacity = squares[:100, 0] > squares[:100, 2], squares[:100, 3]
    assert is_red.any() and (is_red == (shares == 0)).all() and not squares[100:, 3].any()
    assert np.corrcoef(opacity[~is_red], shares[~is_red])[0, 1] > 0.98
    differs = (np.maximum(layers(rows)[0], 0) != np.maximum(other_layers(rows)[0], 0)).any(axis=0)
    assert ((page.picture("Difference").reshape(-1, 4)[:100, 3] > 0) == differs).all()


def test_coverage_with_no_layers_has_a_page():
    result = fuzzer.coverage(mlp()[0], inputs=uniform(9, 6), criterion="ann", report="page.html")
    assert f"form {result.criteria['ann'].covered} cluster" in read("page.html").texts("h1")[0]


def test_certified_accuracy_counts_misclassified_inputs_against_it():
    path, rows = mlp()[0], uniform(8, 6)
    labels = predict(path, rows).argmax(axis=1)
    labels[:2] = (labels[:2] + 1) % 3
    result = fuzzer.certify(path, inputs=rows, labels=labels, report="page.html")
    page = read("page.html")
    assert all(line.attributes["d"].startswith("M0 25h") for line in page.all("path")[:2])
    brackets = page.all(".brackets")[0].rows()[1:]
    by_radius = sorted(result.results[2:], key=lambda each: each.radius)
    assert [int(row[0]) for row in brackets] == [each.index for each in by_radius]
    assert all(float(row[2]) <= c.radius for row, c in zip(brackets, by_radius, strict=True))
    fuzzer.certify(path, inputs=rows[:2], labels=labels[:2], report="page.html")
    assert read("page.html").texts("h1") == ["No input of mlp.onnx was certified"]


def test_a_violating_range_is_drawn_where_it_lies():
    rows = np.array([[a, b] for a in range(101) for b in range(2)], float)
    labelled = DMatrix(rows, (rows[:, 0] >= 60) & (rows[:, 1] == 1))
    tree = train({"eta": 1, "nthread": 1}, labelled, 1)
    features = [
        {"name": "age", "type": "int", "lower": 0, "upper": 100},
        {"name": "kind", "values": ["plain", HOSTILE]},
    ]
    asked = {"spec": {"input": features}, "report": "page.html", "threads": 1}
    fuzzer.verify(tree, property="y < 0.5", ranges=True, extremes=True, **asked)
    (box,) = (page := read("page.html")).all(".pairs")
    assert [row[:2] for row in box.rows()] == [["age", "60 to 100"], ["kind", HOSTILE]]
    assert box.all("i")[0].attributes["style"] == "--start:60.0%;--end:100.0%"
    assert page.texts(".badge") == ["Violated"] and "age <= 59" in page.texts(".command")
    for question, verdict in [
        ({"property": "y < 0.5", "condition": "age <= 59"}, "Holds"),
        ({"property": "y < 0.5", "condition": "age > 200"}, "Unknown"),
        ({"property": "decreasing(y, age)"}, "Violated"),
        ({"extremes": True}, "Measured"),
    ]:
        fuzzer.verify(tree, **question, **asked)
        assert read("page.html").texts(".badge") == [verdict]


def test_a_trace_is_a_timeline_in_proportion():
    Path("lamp.xta").write_text(LAMP)
    fuzzer.check("lamp.xta", query=["A[] not Lamp.on", "E<> Lamp.off"], report="page.html")
    page = read("page.html")
    assert page.texts("h1") == ["lamp.xta violates 1 of 2 queries"]
    stays = page.all(".lane")[0].all("i")
    starts = [float(re.match(r"left:([\d.]+)", stay.attributes["style"])[1]) for stay in stays]
    assert [stay.text for stay in stays] == ["off", "warm", "on"]
    assert np.array(starts) / starts[-1] == pytest.approx([0, 3 / 8, 1], abs=1e-3)
    steps = page.all(".trace")[0].rows()[1:]
    assert [row[:2] for row in steps] == [["0", "off"], ["3", "warm"], ["8", "on"]]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("coverage", {"inputs": "x.npy"}),
        ("certify", {"inputs": "x.npy"}),
        ("verify", {"range": (0, 1), "property": "y > 0"}),
        ("check", {}),
    ],
)
def test_a_bad_path_is_refused_before_the_work(verb, options):
    with pytest.raises(fuzzer.InputError, match=r"cannot be written.*--report"):
        getattr(fuzzer, verb)("no model", **options, report="missing/page.html")
