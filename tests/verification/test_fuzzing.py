"""A model that no oracle can read is searched: refuted if it can be, and never proved."""

import numpy as np
import pytest
from models import onnx_file
from verification.networks.nets import run

import fuzzer
from fuzzer.reporting.certification import certification_text
from fuzzer.reporting.verification.text import verification_text

WEIGHTS = np.random.default_rng(0).normal(size=(40, 3))


def table(**features):
    return {"input": [{"name": name, **entry} for name, entry in features.items()]}


UNIT = {"type": "float", "lower": 0, "upper": 1}
MIXED = table(
    a=UNIT,
    b=UNIT,
    n={"type": "int", "lower": 0, "upper": 1000},
    kind={"type": "category", "values": [2, 5, 9]},
    free={"type": "float"},
)


def peak(rows):
    gaps = abs(rows["a"] - 0.3) + abs(rows["n"] - 617) / 100 + abs(rows["free"] - 4) / 10
    return gaps + (rows["kind"] != 5)


def test_a_narrow_violation_of_a_function_is_found_within_its_condition():
    result = fuzzer.verify(peak, spec=MIXED, condition="a + b == 1", property="y > 0.002")
    found = result.counterexample.named_inputs
    assert (result.verdict, result.oracle, result.has_proof) == ("violated", "fuzz", False)
    assert (found["n"], found["kind"], found["a"] + found["b"]) == (617, 5, pytest.approx(1))
    assert result.counterexample.outputs == [pytest.approx(peak(found))]


def test_a_true_property_is_unknown_with_the_reason():
    result = fuzzer.verify(peak, spec=MIXED, property="y >= 0", timeout=0.1, ranges=True)
    assert (result.verdict, result.ranges) == ("unknown", None)
    text = verification_text(result)
    assert "nothing is proved. No built-in oracle can read" in text
    assert "covers" not in text


def test_two_copies_are_searched():
    result = fuzzer.verify(
        lambda rows: rows["a"] - 9 * np.maximum(rows["a"] - 0.95, 0) + rows["b"],
        spec=table(a=UNIT, b=UNIT),
        property="increasing(y, a)",
    )
    first, second = result.counterexample, result.counterexample.other
    assert (first.inputs[0] - second.inputs[0]) * (first.outputs[0] - second.outputs[0]) < 0
    assert first.inputs[1] == second.inputs[1]


def test_gradients_lead_through_signs_and_a_saturated_softmax():
    """Only about one corner in 10**20 has over 350 of the 400 signs right."""
    signs = np.random.default_rng(0).choice([-1, 1], (400, 1))
    graph = """(float[N, 400] x) => (float[N, 2] y) {
        s = Sign(x) z = Gemm(s, w, b) y = Softmax(z) }"""
    path = onnx_file(
        "signs.onnx", graph, w=np.c_[signs * 0, signs].astype("f"), b=np.float32([390, 0])
    )
    result = fuzzer.verify(path, range=(-1, 1), property="y[0] > y[1]", timeout=20, threads=1)
    assert result.verdict == "violated"
    assert run(path, [result.counterexample.inputs])[0, 1] >= 0.5


def probabilities(x):
    scores = np.exp(x @ WEIGHTS)
    return scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("norm", "dual"), [("inf", 1), (2, 2)])
def test_certify_gives_an_upper_bound_near_the_true_radius(norm, dual):
    x = np.random.default_rng(1).random((1, 40), "f")
    found = fuzzer.certify(probabilities, inputs=x, norm=norm, report="page.html")
    (result,), scores = found.results, (x @ WEIGHTS)[0]
    rivals = np.delete(np.arange(3), result.label)
    slopes = np.linalg.norm(WEIGHTS[:, rivals] - WEIGHTS[:, [result.label]], dual, axis=0)
    exact = ((scores[result.label] - scores[rivals]) / slopes).min()
    assert result.radius == 0
    assert exact * 0.999 <= result.upper <= exact * 1.5
    assert probabilities(result.counterexample["x"][None]).argmax() != result.label
    assert "No radius is proved" in certification_text(found)


def test_certify_reads_a_class_index_and_a_target():
    def index(x):
        return (x[:, 0] > 0.5).astype(int) + (x[:, 0] > 0.8)

    x = np.float32([[0.4, 0.2], [0.6, 0.1], [0.9, 0.3]])
    uppers = [
        each.upper for each in fuzzer.certify(index, inputs=x, target=2, range=(0, 1)).results
    ]
    assert uppers == [pytest.approx(0.4, 0.05), pytest.approx(0.2, 0.05), None]


def test_certify_without_an_attack_has_nothing_to_give():
    with pytest.raises(fuzzer.InputError, match="cannot be verified"):
        fuzzer.certify(probabilities, inputs=np.ones((1, 40), "f"), attack=False)
