"""A false proof that gets past every check is refuted on the runtime, and called a fault."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from models import elementwise, onnx_file, predict
from typer.testing import CliRunner
from verification.soundness.test_random_models import plant

import fuzzer
from fuzzer.cli import app
from fuzzer.reporting.text import summary_text
from fuzzer.reporting.verification.text import verification_text

SIGNS = np.random.default_rng(0).choice([-1, 1], 64).astype("f")
ZEROS = np.zeros((2, 64), "f")


@pytest.fixture
def misread(monkeypatch, unguarded):
    """The second score is read as 1 too low, which shows at one corner in 2**64."""
    unguarded()
    plant(monkeypatch, "Gemm", lambda form: replace(form, bias=form.bias - [0, 1]))
    return lambda tail="y = Identity(z)": elementwise(
        f"z = Gemm(x, w, b) {tail}",
        64,
        w=np.c_[SIGNS * 0, SIGNS],
        b=np.float32([63.5, 0]),
        minus=np.float32([[1], [-1]]),
    )


@pytest.mark.parametrize("oracle", ["cert", "branch"])
@pytest.mark.parametrize("claim", ["y[1] <= 63.5", "y[1] < y[0]"])
def test_verify(misread, oracle, claim):
    path = misread()
    result = fuzzer.verify(path, range=(-1, 1), property=claim, oracle=oracle, extremes=True)
    assert (result.verdict, result.fault, result.extremes) == ("violated", True, None)
    assert predict(path, np.float32([result.counterexample.inputs]))[0, 1] > 63.5
    assert "a fault in modelfuzz" in verification_text(result)


def test_certify(misread):
    np.save("inputs.npy", ZEROS)
    done = CliRunner().invoke(
        app, ["certify", str(misread()), "--inputs", "inputs.npy", "--no-attack", "--json"]
    )
    result = json.loads(done.stdout)
    assert (done.exit_code, result["fault"]) == (70, True)
    assert all(
        each["radius"] == 0 and 63.5 / 64 < each["upper"] < 1.01 for each in result["results"]
    )


def test_a_campaign(misread):
    options = {"range": (-1, 1), "epsilon": 1, "oracle": "cert", "executions": 8, "threads": 1}
    summary = fuzzer.run(misread(), objective="misclassification", seeds=ZEROS, **options)
    assert (summary.proved, summary.findings[0].stage) == ([], "cert")
    assert "a fault in modelfuzz" in summary_text(summary)


def test_a_proof_of_finiteness(monkeypatch, unguarded):
    unguarded()
    plant(monkeypatch, "ReduceSum", lambda form: replace(form, how="mean"))
    path = elementwise(
        "s = ReduceSum(x, last) d = Sub(most, s) y = Log(d)", 64, last=np.array([1]), most=63.9
    )
    summary = fuzzer.run(path, seeds=ZEROS, range=(0, 1), oracle="cert", executions=8, threads=1)
    assert (summary.proved, summary.findings[0].stage) == ([], "cert")
    assert "a fault in modelfuzz" in summary.warnings[0]


class Yes:
    def decide(self, model, region, claim, seconds):
        return fuzzer.Answer("holds")


def test_false_extremes():
    path = elementwise("y = ReduceSum(x, last)", last=np.array([1]))
    result = fuzzer.verify(path, range=(0, 1), extremes=True, oracle=Yes())
    assert (result.verdict, result.fault, result.extremes) == ("unknown", True, None)


def test_false_ranges():
    class Once:
        def decide(self, model, region, claim, seconds):
            is_first, self.has_answered = not hasattr(self, "has_answered"), True
            return fuzzer.Answer("violated", np.ones(4)) if is_first else fuzzer.Answer("holds")

    path = elementwise("y = ReduceSum(x, last)", last=np.array([1]))
    result = fuzzer.verify(
        path, range=(0, 1), property="0.01 < y < 3.99", ranges=True, oracle=Once()
    )
    assert (result.verdict, result.fault, result.ranges) == ("violated", True, None)


def test_an_oracle_that_agrees_to_everything():
    path = elementwise("y = ReduceSum(x, last)", last=np.array([1]))
    true, false = (
        fuzzer.verify(path, range=(0, 1), property=f"y <= {top}", oracle=Yes()) for top in (4, 3.99)
    )
    assert (true.verdict, true.fault, false.verdict, false.fault) == (
        "holds",
        False,
        "violated",
        True,
    )


def test_a_proof_names_its_shape_and_runtime():
    graph = (
        "(float[N, L] x) => (float[N, 1] y) { s = ReduceSum(x, last) d = Sub(most, s) y = Log(d) }"
    )
    path = onnx_file("free.onnx", graph, last=np.array([1]), most=5.0)
    summary = fuzzer.run(
        path, seeds=ZEROS[:, :4], range=(0, 1), oracle="cert", executions=50, threads=1
    )
    covers = {
        "shapes": {"x": [4]},
        "free_axes": {"x": [0]},
        "versions": {"onnxruntime": onnxruntime.__version__},
        "device": "cpu",
    }
    assert (summary.proved, summary.to_json()["covers"]) == ([0, 1], covers)
    assert "x [4] and no other size, in onnxruntime 1." in summary_text(summary)
    path = elementwise("y = Relu(x)")
    verified = fuzzer.verify(path, range=(0, 1), property="y[0] < 2")
    for result in verified, fuzzer.certify(path, inputs=np.float32([[1, 0, 0, 0]])):
        assert result.to_json()["covers"] == covers | {"free_axes": {}}
    assert "The proof covers one input at a time, of shape x [4]," in verification_text(verified)


def test_the_search_finds_where_the_runtimes_sigmoid_passes_one():
    body = "s = Sigmoid(x) d = Sub(one, s) e = Add(d, eps) y = Log(e)"
    path = elementwise(body, 1, one=1.0, eps=1e-7)
    floats = np.arange(*np.float32([15, 19]).view("i"), dtype="i").view("f")[:, None]
    can_fail = np.isnan(onnxruntime.InferenceSession(path).run(None, {"x": floats})).any()
    summary = fuzzer.run(
        path, seeds=np.float32([[0.5]]), range=(-20, 20), executions=20_000, threads=1
    )
    assert [each.operation for each in fuzzer.inspect(path).risky] == ["Log"]
    assert bool(summary.findings) == can_fail
