"""The usual repairs are proved, and their near misses are not."""

import csv
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from models import elementwise, onnx_file
from verification.finite.proofs import points, prepared, proof

from fuzzer.graph.risks import Risks
from fuzzer.properties.region import Region
from fuzzer.verification.finite import FinitenessProver

CONSTANTS = {
    "zero": 0.0, "one": 1.0, "two": 2.0, "eps": 1e-6, "lost": 1e-9, "nearly": 1 - 1e-6, "big": 1e37,
    "last": np.array([-1]), "second": np.array([1]), "square": np.array([-1, 2, 2]),
    "rows": np.array([-1, 4]), "ones": np.ones(4, "f"), "mask": np.float32([0, -np.inf, 0, 0]),
    "shut": np.full(4, -np.inf, "f"), "denormal": 1e-40,
}  # fmt: skip
SHIFT = "m = ReduceMax(x, last) d = Sub(x, m) "
SOFTMAX = "e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)"
CENTRE = "m = ReduceMean(x, last) d = Sub(x, m) "
PROVED = {
    "shifted softmax": SHIFT + SOFTMAX,
    "temperature": "m = ReduceMax(x, last) c = Sub(x, m) d = Div(c, two) " + SOFTMAX,
    "log-sum-exp": SHIFT + "e = Exp(d) s = ReduceSum(e, last) l = Log(s) y = Add(l, m)",
    "epsilon in a log": "p = Softmax(x) q = Add(p, eps) y = Log(q)",
    "partly masked": "d = Add(x, mask) y = Softmax(d)",
    "epsilon in a divisor": "a = Abs(x) b = Add(a, eps) y = Div(x, b)",
    "x * x": "a = Mul(x, x) s = ReduceSum(a, last) y = Sqrt(s)",
    "variance": CENTRE + "a = Pow(d, two) v = ReduceMean(a, last) y = Sqrt(v)",
    "written layer norm": CENTRE
    + "a = Mul(d, d) v = ReduceMean(a, last) w = Add(v, eps) r = Sqrt(w) y = Div(d, r)",
    "clipped odds": "p = Sigmoid(x) c = Clip(p, eps, nearly) q = Sub(one, c) y = Log(q)",
    "clipped arc": "n = Neg(one) c = Clip(x, n, one) y = Acos(c)",
    "inner guard": "c = Greater(x, eps) s = Where(c, x, one) y = Log(s)",
    "outer guard": "c = Less(x, zero) r = Sqrt(x) y = Where(c, zero, r)",
    "softplus": "s = Softplus(x) t = Add(s, eps) y = Log(t)",
    "attention": "q = Reshape(x, square) s = MatMul(q, q) p = Softmax(s) "
    "a = MatMul(p, q) y = Reshape(a, rows)",
    "float16": "h = Cast<to = 10>(x) r = Reshape(h, square) f = Flatten(r) y = Cast<to = 1>(f)",
}
BROKEN = {
    "plain softmax": "d = Identity(x) " + SOFTMAX,
    "shift by the mean": CENTRE + SOFTMAX,
    "negative temperature": "m = ReduceMax(x, last) c = Sub(x, m) d = Neg(c) " + SOFTMAX,
    "maximum along another axis": "r = Reshape(x, square) m = ReduceMax(r, second) d = Sub(r, m) "
    "e = Exp(d) s = ReduceSum(e, last) p = Div(e, s) y = Reshape(p, rows)",
    "log of a softmax": "p = Softmax(x) y = Log(p)",
    "fully masked": "d = Add(x, shut) y = Softmax(d)",
    "epsilon rounded away": "p = Tanh(x) c = Clip(p, zero, one) a = Add(one, lost) "
    "q = Sub(a, c) y = Log(q)",
    "denormal epsilon": "a = Abs(x) b = Add(a, denormal) y = Div(one, b)",
    "underflowing square": "c = Greater(x, zero) s = Where(c, x, one) a = Mul(s, s) y = Log(a)",
    "guard the wrong way": "c = Less(x, eps) s = Where(c, x, one) y = Log(s)",
    "overflow": "y = Mul(x, big)",
    "overflow inside a mean": "c = Clip(x, zero, two) a = Mul(c, big) b = Concat<axis = 1>"
    "(a, a, a, a, a, a, a, a) y = ReduceMean(b, last)",
    "overflow in float16": "a = Mul(x, x) h = Cast<to = 10>(a) y = Cast<to = 1>(h)",
}
UNSEEN = {
    "swallowed": "l = Log(x) c = Greater(l, zero) y = Cast<to = 1>(c)",
    "overflow that ends well": "e = Exp(x) a = Add(e, one) y = Reciprocal(a)",
    "random": "r = RandomUniformLike(x) y = Add(x, r)",
    "unlisted noise": "i = Multinomial(row) f = Cast<to = 1>(i) y = Add(x, f)",
    "unknown": "y = Tan(x)",
}


@pytest.mark.parametrize("name", PROVED)
def test_a_repair_is_proved(name):
    result = proof(elementwise(PROVED[name], **CONSTANTS), -1000, 1000)
    assert result.is_finite, result.reason


@pytest.mark.parametrize("name", BROKEN)
def test_a_model_that_fails_is_not_proved(name):
    path = elementwise(BROKEN[name], **CONSTANTS)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": points(-1000, 1000, (4,))})
    assert not np.isfinite(y).all()
    assert not proof(path, -1000, 1000).is_finite


@pytest.mark.parametrize("name", UNSEEN)
def test_finite_outputs_are_not_enough(name):
    path = elementwise(UNSEEN[name], row=np.zeros((1, 10**5), "f"), **CONSTANTS)
    assert not proof(path, -1000, 1000, count=16).is_finite


def test_the_runtimes_layer_norm_does_not_cancel():
    result = proof(elementwise("y = LayerNormalization(x, ones)", **CONSTANTS), 9999.99, 10000.01)
    assert result.is_finite or "1.22" <= onnxruntime.__version__ < "1.32"


def test_only_the_operation_that_can_fail_is_left():
    path = elementwise("a = Add(x, two) l = Log(a) s = Sqrt(x) y = Add(l, s)", **CONSTANTS)
    result = proof(path, -1, 1)
    assert {op.kind for op in result.safe} == {"add", "log"}
    assert result.reason == "Sqrt in s may fail: its operand is bounded only by -1 and 1"


def test_regions_gradients_and_missing_values():
    seeds = np.float32([[0.5] * 4, [0.05] * 4])
    model, batch, domain = prepared(elementwise("y = Log(x)"), seeds, 0, 1, epsilon=0.1)
    prover, region = FinitenessProver(model, batch), Region.of(domain)
    risks = Risks(model.graph, model.info, gradients=False)
    far, near = (region.around({"x": seeds[[row]]}) for row in (0, 1))
    assert [prover.over(r, risks).is_finite for r in (region, far, near)] == [False, True, False]
    assert not prover.over(replace(far, missing=np.arange(4) == 2), risks).safe
    assert not prover.over(far, Risks(model.graph, model.info, gradients=True)).safe


def test_a_loop_is_not_proved():
    graph = """(float[N, 4] x) => (float[N, 4] y) {
        y = Loop(turns, go, x) <body = turn (int64 i, bool on, float[N, 4] h)
            => (bool again, float[N, 4] out) { again = Identity(on) out = Relu(h) }>
    }"""
    path = onnx_file("loop.onnx", graph, turns=np.array(2), go=np.array(True))
    assert proof(path, 0, 1).reason.startswith("Loop in y")


def test_of_the_reference_faults_only_the_repaired_twins_are_proved(data):
    with (data / "faults/cases.csv").open() as file:
        cases = list(csv.DictReader(file))
    for case in cases:
        seeds = np.load(data / f"faults/{case['name']}.seeds.npy")
        box = float(case["low"]), float(case["high"])
        result = proof(data / f"faults/{case['name']}.onnx", *box, seeds.shape[1:], seeds.dtype, 32)
        assert result.is_finite == (not case["faulty_op"]), case["name"]
        assert case["faulty_op"] not in {op.title for op in result.safe}


def test_an_opaque_model_is_not_proved():
    result = proof(lambda x: np.tanh(x), 0, 1)
    assert (result.safe, result.is_finite) == (frozenset(), False)
