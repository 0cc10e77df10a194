"""Faults that show only at another size than the seeds'."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import causes, onnx_file, outputs, uniform

import fuzzer
from fuzzer.errors import InputError

SEEDS = uniform(6, 2, 12)
SIGNAL = "(float[N, 2, time] x) => (float[N, 2] y)"
LAST = np.array([2])


def variance(name="variance.onnx", correction=1.0):
    """Over the frames that a window of 5 leaves, so the shortest input has one."""
    body = """
        h = Conv(x, w)
        mean = ReduceMean(h, last)
        d = Sub(h, mean)
        squares = ReduceSumSquare<keepdims = 0>(d, last)
        shape = Shape<start = 2>(h)
        count = Cast<to = 1>(shape)
        degrees = Sub(count, correction)
        y = Div(squares, degrees)
    """
    weights = uniform(2, 2, 5)
    return onnx_file(name, f"{SIGNAL} {{ {body} }}", w=weights, last=LAST, correction=correction)


def mean(name="mean.onnx", signature=SIGNAL):
    return onnx_file(name, signature + "{ y = ReduceMean<keepdims = 0>(x, last) }", last=LAST)


def traced_mean():
    body = "{ total = ReduceSum<keepdims = 0>(x, last) y = Div(total, length) }"
    return onnx_file("traced.onnx", SIGNAL + body, last=LAST, length=12.0)


def run(model, out="campaign", **options):
    return fuzzer.run(model, **{"seeds": SEEDS, "executions": 300, "out": out} | options)


def compare(model, against, **options):
    return run(model, objective="differential", against=against, task="regression", **options)


def test_a_nan_at_the_smallest_size_that_runs_is_found_and_its_twin_is_quiet(capsys):
    summary = run(path := variance(), verbose=True)
    assert causes(summary) == {"Div in y"}
    assert "no model takes less than 5" in capsys.readouterr().out
    assert summary.to_json()["findings"][0]["shapes"] == {"x": [2, 5]}
    assert all(np.isnan(outputs(path, each)[0]).all() for each in summary.findings)
    twin = run(variance("twin.onnx", 0.0), "twin")
    assert twin.verdict == "pass" and {"time": 24} in twin.sizes["tried"]


def test_the_options_set_or_fix_the_sizes():
    assert run(variance(), "fixed", fixed_size=True).verdict == "pass"
    narrow = run(variance(), "narrow", size={"x:2": (6, 9)})
    assert narrow.verdict == "pass" and {s["time"] for s in narrow.sizes["tried"]} == {6, 7, 8}
    only = run(variance(), "only", size={"time": (5, 5)})
    assert only.seeds.broken == 6 and only.findings[0].inputs["x"].shape == (2, 5)


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ({"frames": (1, 4)}, "no axis for --size 'frames'.*time"),
        ({"time": (4, 1)}, "low first"),
        ({"time": (0, 4)}, "from 1 up"),
        ({"time": (1, 10**10)}, "Give less"),
    ],
)
def test_a_bad_size_is_refused(size, words):
    with pytest.raises(InputError, match=words):
        run(variance(), size=size)


def test_a_length_that_tracing_baked_in_is_found_where_either_model_declares_the_axis():
    def original(x):
        return x.mean(axis=2)

    summary = compare(original, traced_mean())
    assert summary.findings and all(each.size for each in summary.findings)
    assert compare(original, mean(), out="sound").verdict == "pass"


def test_a_size_is_a_finding_if_one_model_refuses_it_and_no_input_if_both_do():
    def pairs(x):
        return x.reshape(len(x), 2, x.shape[2] // 2, 2).mean(axis=(2, 3))

    one = compare(mean(), pairs)
    assert {each.details["effect"] for each in one.findings} == {"exception"}
    assert all(each.size["time"] % 2 for each in one.findings)
    both = compare(pairs, pairs, out="both", size={"x:2": (1, 24)})
    assert both.verdict == "pass" and {"x:2": 11} in both.sizes["refused"]
    fixed = mean("fixed.onnx", SIGNAL.replace("time", "12"))
    assert causes(compare(mean(), fixed, out="fixed")) == {"undeclared size in the other model"}


def test_an_output_of_another_shape_is_a_finding():
    whole = onnx_file("whole.onnx", "(float[N, 2, T] x) => (float[N, 2, T] y) { y = Relu(x) }")
    summary = compare(whole, lambda x: x[:, :, :12])
    assert causes(summary) == {"another shape in the other model"}
    assert all(each.size["T"] > 12 for each in summary.findings)


def test_axes_of_one_name_vary_together():
    graph = """(float[N, T] a, float[N, T] b, float[N, U] c) => (float[N, T] y, float[N, U] z) {
        y = Add(a, b) z = Relu(c)
    }"""
    summary = run(onnx_file("two.onnx", graph), seeds={n: uniform(3, 4) for n in "abc"})
    assert summary.sizes["axes"] == {"T": [1, 8], "U": [1, 8]} and not summary.sizes["refused"]


def test_tokens_are_padded_up_to_their_greatest_length_and_keep_their_markers():
    seen = []

    def model(input_ids, attention_mask):
        seen.append((input_ids, attention_mask))
        return np.full(len(input_ids), np.nan if input_ids.shape[1] == 40 else 0.0)

    ids = np.array([[1, 7, 8, 9, 5, 2], [1, 6, 2, 0, 0, 0]])
    entry = {"name": "input_ids", "type": "tokens", "protected": [1, 2], "max_length": 40}
    seeds = {"input_ids": ids, "attention_mask": (ids > 0) * 1}
    summary = run(model, seeds=seeds, spec={"input": [entry | {"min_length": 2}]}, executions=900)
    assert summary.findings[0].shapes == {"input_ids": [40], "attention_mask": [40]}
    assert {ids.shape[1] for ids, _ in seen} >= {2, 5, 40}
    for ids, mask in seen:
        assert (mask == (ids > 0)).all() and (ids[:, 0] == 1).all()
        assert (ids[np.arange(len(ids)), mask.sum(axis=1) - 1] == 2).all()


def test_a_fault_that_needs_a_size_and_values_is_searched_for_and_minimised():
    body = "{ total = ReduceSum<keepdims = 0>(x, last) room = Sub(most, total) y = Sqrt(room) }"
    path = onnx_file("sum.onnx", SIGNAL + body, last=LAST, most=21.0)
    summary = run(path, range=(0, 1), executions=5000)
    assert causes(summary) == {"Sqrt in y"} and all(each.change for each in summary.findings)
    assert all(np.less_equal(*each.features[::-1]) for each in fuzzer.minimize("campaign").findings)
    for finding in fuzzer.status("campaign").findings:
        assert finding.size == {"time": 24} and np.isnan(outputs(path, finding)[0]).any()


def test_findings_keep_their_shapes_through_every_verb():
    def original(x):
        return x.mean(axis=2)

    Path("original.py").write_text("def mean(x):\n    return x.mean(axis=2)\n")
    first = compare("original.py:mean", traced_mean(), out="a", executions=100)
    compare("original.py:mean", "traced.onnx", out="b", seed=1, size={"time": (1, 24)})
    merged = fuzzer.merge("both", "a", "b")
    resumed = fuzzer.resume("both", executions=900, trust=True)
    assert {each.id for each in first.findings} <= {each.id for each in merged.findings}
    assert not resumed.sizes["untried"] and "time 11" in resumed.report.read_text()
    fuzzer.export("both", npz="found.npz", bundle="found.zip")
    with np.load("found.npz") as arrays:
        shapes = [rows.shape[1:] for key in arrays if key.endswith("x") for rows in [arrays[key]]]
        assert sum(len(arrays[key]) for key in arrays if key.endswith("id")) == 6
    assert set(shapes) == {each.inputs["x"].shape for each in resumed.findings}
    assert fuzzer.reproduce("found.zip", trust=True).reproduced == 6
    assert fuzzer.reproduce("found.zip", against=mean(), trust=True).verdict == "pass"
    assert compare(original, "traced.onnx", seeds="a", out="next").verdict == "fail"


def test_a_proof_at_the_seeds_size_does_not_end_the_search_of_the_others():
    summary = run(variance(), oracle="cert", range=(0, 1))
    assert causes(summary) == {"Div in y"}


def test_a_resumed_campaign_tries_what_an_unbroken_one_does():
    whole = run(variance("twin.onnx", 0.0), "whole", executions=2000, batch_size=8)
    run("twin.onnx", "parts", executions=20, batch_size=8)
    assert fuzzer.status("parts").sizes["untried"]
    assert fuzzer.resume("parts", executions=2000).sizes == whole.sizes


@pytest.mark.slow
def test_a_crash_at_another_size_is_a_finding_of_the_command():
    Path("fragile.py").write_text(
        "import os\n\ndef model(x):\n    return x.sum(axis=2) if x.shape[2] != 24 else os.abort()\n"
    )
    np.save("seeds.npy", SEEDS[:1])
    command = "run fragile.py:model --seeds seeds.npy --size x:2 12 24 --executions 200 --json"
    program = Path(sys.executable).with_name("fuzz")
    done = subprocess.run([program, *command.split()], capture_output=True, env=os.environ)
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["shapes"] == {"x": [2, 24]} and finding["effect"] == "fatal"


@pytest.mark.slow
def test_workers_search_other_sizes():
    assert causes(run(variance(), workers=2, executions=2000)) == {"Div in y"}


@pytest.mark.slow
def test_an_export_keeps_to_its_declared_sizes_and_a_sound_pooling_network_passes():
    torch = pytest.importorskip("torch")
    nn, x = torch.nn, torch.from_numpy(SEEDS)
    net = nn.Sequential(nn.Conv1d(2, 3, 1), nn.MaxPool1d(3), nn.AdaptiveAvgPool1d(1)).eval()
    lengths = {0: torch.export.Dim("n"), 2: 3 * torch.export.Dim("thirds", min=2, max=6)}
    program = torch.export.export(nn.Conv1d(2, 3, 1), (x,), dynamic_shapes=(lengths,))
    assert {n for s in run(program).sizes["tried"] for n in s.values()} == {6, 9, 15, 18}
    axes = {"x": {0: "n", 2: "time"}}
    torch.onnx.export(net, (x,), "net.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
    assert compare(net, "net.onnx", out="pool").verdict == "pass"


@pytest.mark.slow
def test_keras_and_its_conversions_are_searched_at_other_lengths():
    import keras
    import tensorflow as tf

    frames = keras.layers.Conv1D(3, 3)(signal := keras.Input((None, 2), name="x"))
    spread = keras.ops.sum((frames - keras.ops.mean(frames, 1, keepdims=True)) ** 2, axis=1)
    degrees = keras.ops.sum(keras.ops.ones_like(frames), axis=1) - 1
    model = keras.Model(signal, spread / degrees)
    model.export("saved", verbose=False)
    Path("m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("saved").convert())
    for number, each in enumerate((model, "saved", "m.tflite")):
        summary = run(each, f"campaign{number}", seeds=SEEDS.swapaxes(1, 2), executions=200)
        assert summary.findings and all(f.shapes == {"x": [3, 2]} for f in summary.findings)
