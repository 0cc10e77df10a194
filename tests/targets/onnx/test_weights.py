"""Large files are read without their weights, and give what the runtime gives for the whole."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import causes, load, onnx_file

import fuzzer
from fuzzer.errors import InputError
from fuzzer.targets.onnx import weights

RNG = np.random.default_rng(0)
ROWS = RNG.uniform(0.4, 0.6, (4, 128)).astype("f")
RAW, LISTED, CONSTANT = RNG.normal(0, 0.1, (3, 128, 128)).astype("f")


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(weights, "LARGE_FILE", 1)


@pytest.fixture
def path():
    """A weight in each of the three ways in which exporters store one."""
    body = "a = MatMul(x, raw) b = MatMul(a, listed) c = MatMul(b, constant) d = Add(c, one)"
    path = onnx_file(
        "m.onnx", f"(float[N, 128] x) => (float[N, 128] y) {{ {body} y = Log(d) }}", raw=RAW, one=4
    )
    model, helper = onnx.load(path), onnx.helper
    model.graph.initializer.append(helper.make_tensor("listed", 1, LISTED.shape, LISTED.ravel()))
    value = onnx.numpy_helper.from_array(CONSTANT)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["constant"], value=value))
    onnx.save(model, path)
    return path


def test_the_graph_holds_no_large_weight(path):
    apart = weights.load_apart(path)
    assert apart.model.ByteSize() < 1000
    for name, values in {"raw": RAW, "listed": LISTED, "constant": CONSTANT, "one": 4}.items():
        np.testing.assert_array_equal(apart.array(apart.named[name]), values)


def test_every_session_agrees_with_the_runtime_after_the_file_is_overwritten(path):
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": ROWS})
    model = load(path, x=ROWS)
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.predict({"x": ROWS})["y"], expected)
    for as_written in False, True:
        found = model.run({"x": ROWS}, ["a", "y"], as_written)
        np.testing.assert_allclose(found["a"], ROWS @ RAW, atol=1e-5)
        np.testing.assert_allclose(found["y"], expected, atol=1e-5)
    assert model.info["constant"].span == (CONSTANT.min(), CONSTANT.max())
    assert model.info["b"].shape == (1, 128)


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}])
def test_a_fault_is_found_and_blamed(path, options):
    summary = fuzzer.run(
        path, seeds=ROWS, range=(-9, 9), executions=2000, max_findings=1, **options
    )
    assert causes(summary) == {"Log in y"}


def test_a_proof_reads_the_weights():
    path = onnx_file("m.onnx", "(float[N, 128] x) => (float[N, 128] y) { y = MatMul(x, w) }", w=RAW)
    most = RAW[:, 0].clip(min=0).sum()
    verdicts = [
        fuzzer.verify(path, range=(0, 1), property=f"y0 < {most * share}").verdict
        for share in (1.01, 0.99)
    ]
    assert verdicts == ["holds", "violated"]


def test_weights_both_inside_and_beside_the_file(path):
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": ROWS})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    np.testing.assert_array_equal(load(path, x=ROWS).predict({"x": ROWS})["y"], expected)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_refused(path, kept):
    content = path.read_bytes()
    Path("cut.onnx").write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(InputError, match="not a readable ONNX model: it is cut short"):
        fuzzer.inspect("cut.onnx")


def test_a_computed_weight_is_surveyed_without_being_fetched(monkeypatch):
    monkeypatch.setattr("fuzzer.targets.runner._LARGE_CONSTANT", 1)
    graph = "(float[N, 128] x) => (float[N, 128] y) { v = Neg(w) y = MatMul(x, v) }"
    info = load(onnx_file("m.onnx", graph, w=RAW), x=ROWS).info["v"]
    assert (info.shape, info.span) == (RAW.shape, (-RAW.max(), -RAW.min()))


def test_a_fixed_batch_of_one_is_still_served():
    path = onnx_file("m.onnx", "(float[1, 128] x) => (float[1, 128] y) { y = MatMul(x, w) }", w=RAW)
    model = load(path, x=ROWS)
    assert model.batched
    np.testing.assert_allclose(model.predict({"x": ROWS[:1]})["y"], ROWS[:1] @ RAW, atol=1e-5)


@pytest.mark.parametrize(("is_external", "fits"), [(False, True), (True, True), (True, False)])
def test_an_int8_twin_is_made_of_weights_on_disk_and_kept_whole(is_external, fits, monkeypatch):
    monkeypatch.setattr("fuzzer.targets.onnx.int8._LARGEST_FILE", 10**9 * fits)
    path = onnx_file("m.onnx", "(float[N, 128] x) => (float[N, 128] y) { y = MatMul(x, w) }", w=RAW)
    onnx.save(onnx.load(path), path, save_as_external_data=is_external)
    options = {"objective": "quantization", "against": "int8", "task": "regression"}
    summary = fuzzer.run(path, seeds=ROWS, executions=4, **options)
    assert 0 < summary.largest_differences["y"] < 0.1
    assert len([*summary.directory.rglob("int8*.*")]) == 2 - fits
    moved = summary.directory.rename("moved")
    assert fuzzer.resume(moved, executions=8).executions == 8
