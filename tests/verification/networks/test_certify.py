import csv
import json
from math import inf

import numpy as np
import pytest
from models import elementwise, onnx_file
from typer.testing import CliRunner
from verification.networks.nets import mlp, run

import fuzzer
from fuzzer.cli import app

WEIGHTS = np.float32([[1, -2, 0.5], [3, 1, -1], [0, 2, 1], [-1, 0.5, 2]])
INPUTS = np.random.default_rng(0).random((5, 4), "f")


@pytest.fixture
def linear():
    return onnx_file("m.onnx", "(float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.mark.parametrize(("norm", "dual"), [(inf, 1), (2, 2), (1, inf)])
@pytest.mark.parametrize("target", [None, 1])
def test_a_linear_model_has_its_exact_radius(linear, norm, dual, target):
    results = fuzzer.certify(linear, inputs=INPUTS, norm=norm, target=target).results
    for x, result in zip(INPUTS, results, strict=True):
        if result.label == target:
            assert result.skipped == "its class is the target"
            continue
        rivals = [c for c in range(3) if c != result.label and target in (None, c)]
        normals = WEIGHTS[:, [result.label]] - WEIGHTS[:, rivals]
        exact = (x @ normals / np.linalg.norm(normals, dual, axis=0)).min()
        assert 0.99 * exact < result.radius < exact <= result.upper < 1.03 * exact
        point = result.counterexample["x"]
        assert run(linear, point).argmax() != result.label
        assert np.linalg.norm(point - x, norm) == pytest.approx(result.upper)


@pytest.mark.parametrize("method", ["optimized", "complete"])
def test_no_method_can_improve_on_a_linear_model(linear, method):
    (result,) = fuzzer.certify(linear, inputs=INPUTS[:1], method=method, attack=False).results
    (exact,) = fuzzer.certify(linear, inputs=INPUTS[:1]).results
    assert 0.99 * exact.radius < result.radius < exact.upper


def test_clipping_can_make_the_whole_range_safe(linear):
    inputs = np.float32([[0, 0, 1, 1]])
    ranges = {"x": (0, 1)}
    free, clipped = (
        fuzzer.certify(linear, inputs=inputs, range=r).results[0] for r in (None, ranges)
    )
    assert free.radius < clipped.radius
    assert 0 <= clipped.counterexample["x"].min() <= clipped.counterexample["x"].max() <= 1
    (whole,) = fuzzer.certify(linear, inputs=inputs * 0 + 0.95, range=(0.9, 1), target=1).results
    assert (whole.radius, whole.upper) == (pytest.approx(0.05, 1e-3), None)


def test_each_method_is_tighter_and_the_last_closes_the_bracket():
    path, methods = mlp(5, [4, 10, 10, 10, 3]), ("linear", "optimized", "complete")
    linear, optimized, complete = (
        fuzzer.certify(path, inputs=INPUTS[:1], method=method).results[0] for method in methods
    )
    assert linear.radius < optimized.radius < complete.radius
    assert complete.radius < complete.upper <= 1.011 * complete.radius


@pytest.mark.parametrize("last", ["Sigmoid({})", "Identity({})"])
def test_a_single_output_is_two_classes(last):
    path = mlp(1, [4, 6, 1], last=last)
    for result in fuzzer.certify(path, inputs=INPUTS * 4 - 2).results:
        score = run(path, result.counterexample["x"])[0, 0]
        assert (score > 0.5 * last.startswith("Sigmoid")) != result.label
        assert 0 < result.radius < result.upper


def test_the_command(linear):
    labels = run(linear, INPUTS).argmax(axis=1)
    labels[1] = (labels[1] + 1) % 3
    np.savez("inputs.npz", x=INPUTS, y=labels)

    def certify(*options):
        return CliRunner().invoke(app, ["certify", str(linear), "--inputs", "inputs.npz", *options])

    results = json.loads(certify("--json", "--verbose").stdout)["results"]
    assert [each["label"] for each in results] == labels.tolist()
    assert [each["skipped"] for each in results] == [None, "misclassified", None, None, None]
    assert results[1]["radius"] == 0 < results[0]["radius"] < results[0]["upper"]
    text = certify("--verbose", "--range", "0", "1", "--norm", "L2")
    assert text.exit_code == 0
    assert all(part in text.stdout for part in ("misclassified as", "margin in [", "4 of 5"))
    for options in ("--target", "3"), ("--norm", "3"), ("--method", "x"), ("--range", "0", "0.1"):
        assert certify(*options).exit_code == 2


@pytest.mark.parametrize("model", ["mlp.onnx", "sigmoid.onnx", "cnn.onnx", "maxpool.onnx"])
def test_radii_match_auto_lirpa(data, model):
    with (data / "radius/auto_lirpa.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if (r["model"], r["method"]) == (model, "CROWN")]
    for norm in {row["norm"] for row in rows}:
        found = fuzzer.certify(
            data / "radius" / model, inputs=data / "radius/images.npz", norm=norm
        )
        theirs = [float(row["radius"]) for row in rows if row["norm"] == norm]
        ratios = np.divide([each.radius for each in found.results], theirs)
        assert 0.99 < ratios.min() <= ratios.max() < (inf if model == "maxpool.onnx" else 1.02)


def test_a_probability_that_is_no_sigmoid_is_refused():
    model = elementwise(
        "z = MatMul(x, w) y = Clip(z, lo, hi)", 2, w=np.ones((2, 1), "f"), lo=0.0, hi=1.0
    )
    with pytest.raises(fuzzer.InputError, match="no sigmoid"):
        fuzzer.certify(model, inputs=np.array([[0.3, 0.4]], "f"))
