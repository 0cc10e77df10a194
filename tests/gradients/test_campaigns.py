"""Derived gradients steer each objective, and never stand in for the runtime's own."""

import numpy as np
import onnx
import pytest
from gradients.test_onnx_rules import model_of
from onnx import TensorProto, helper

import fuzzer
from fuzzer.outputs.detection import APPEARS, CHANGES, VANISHES
from fuzzer.targets import Options
from fuzzer.targets.adapting import adapted
from fuzzer.targets.opening import open_target
from mutators.domain import Domain, InputDomain

WIDTH = 2000
SIGNS = np.random.default_rng(0).choice([-1, 1], (WIDTH, 3)).astype("f")
"""Only a step along nearly all of a column moves far, which no search finds by trial."""
ZEROS = np.zeros((1, WIDTH), "f")
node = helper.make_node


def saved(nodes, weights, outputs=("y",), row=ZEROS, name="model.onnx"):
    model = model_of(nodes, {"x": row}, weights, outputs)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, name)
    return name


def classifier(*first, **options):
    weights = {"w": SIGNS / WIDTH, "b": np.array([1.6, 0, -9], "f") / 2}
    return saved(
        [*first, node("Gemm", ["h" if first else "x", "w", "b"], ["y"])], weights, **options
    )


def stages(model, **options):
    options = {"seeds": ZEROS, "range": (-1, 1), "epsilon": 1, "executions": 400} | options
    return {finding.cause: finding.stage for finding in fuzzer.run(model, **options).findings}


def test_an_inner_tensor_is_driven_to_nan():
    nodes = [node("Gemm", ["x", "w", "b"], ["h"]), node("Log", ["h"], ["y"], "log")]
    model = saved(nodes, {"w": SIGNS[:, :1] / WIDTH, "b": np.array([0.9], "f")})
    assert stages(model) == {"Log in log": "gradient"}


def test_a_class_is_changed():
    assert stages(classifier(), objective="misclassification") == {"another class": "gradient"}


def test_levels_in_bytes_have_gradients_too():
    seeds = np.ones((1, WIDTH), np.uint8)
    model = classifier(node("Cast", ["x"], ["h"], to=TensorProto.FLOAT), row=seeds)
    found = stages(model, objective="misclassification", seeds=seeds, range=(0, 255))
    assert found == {"another class": "gradient"}


@pytest.mark.parametrize(
    ("way", "gains", "offsets"),
    [
        (VANISHES, [8, 0, 0], [5, -9, 0]),
        (APPEARS, [8, 0, 0], [-6, -9, 0]),
        (CHANGES, [0, 8, 0], [6, -1, 0]),
    ],
)
def test_a_detector_is_broken_in_each_way(way, gains, offsets):
    """It has four boxes that never move, of which the first can show one of two classes."""
    nodes = [
        node("MatMul", ["x", "w"], ["sum"]),
        node("Unsqueeze", ["sum", "last"], ["h"]),
        node("Mul", ["h", "gains"], ["moves"]),
        node("Add", ["moves", "offsets"], ["logits"]),
        node("Mul", ["h", "zero"], ["still"]),
        node("Add", ["still", "places"], ["boxes"]),
    ]
    weights = {
        "w": SIGNS[:, :1] / WIDTH,
        "last": np.array([2]),
        "gains": np.array([gains, *[[0, 0, 0]] * 3], "f"),
        "offsets": np.array([offsets, *[[-20, -20, 0]] * 3], "f"),
        "zero": np.float32(0),
        "places": np.array([[n, n, n + 1, n + 1] for n in range(4)], "f"),
    }
    model = saved(nodes, weights, ("logits", "boxes"))
    assert stages(model, objective="misclassification", task="detection") == {way: "gradient"}


def test_an_operation_without_a_rule_is_named_and_the_search_goes_on(capsys):
    nodes = [
        node("Reshape", ["x", "square"], ["m"]),
        node("Det", ["m"], ["d"], "volume"),
        node("Sqrt", ["d"], ["y"]),
    ]
    seeds = np.eye(2, dtype="f").reshape(1, 4)
    model = saved(nodes, {"square": np.array([-1, 2, 2])}, row=seeds)
    assert stages(model, seeds=seeds, verbose=True)
    assert "estimated for model.onnx, as Det in volume has no rule" in capsys.readouterr().out


def test_they_are_not_searched_for_nan():
    with pytest.raises(fuzzer.InputError, match=r"--gradients: .* has none in its runtime"):
        stages(classifier(), gradients=True)
    assert not fuzzer.inspect(classifier()).supports["run --gradients"]


def test_a_gradient_is_given_at_the_vectors_of_tokens(tmp_path):
    ids, table = np.array([[1, 2, 1], [0, 0, 2]]), np.arange(6, dtype="f").reshape(3, 2)
    nodes = [node("Gather", ["table", "x"], ["vectors"]), node("Mul", ["vectors"] * 2, ["y"])]
    target = open_target(tmp_path / saved(nodes, {"table": table}, row=ids), Options())
    model = adapted(target, {"x": ids}, "model", Domain([InputDomain("x", (3,), "int64", 0, 2)]))
    assert model.has_gradients_at(["vectors"])
    found = model.pullback_to({"x": ids}, {"y": np.ones((2, 3, 2), "f")}, ["vectors"])
    np.testing.assert_array_equal(found["vectors"], 2 * table[ids])
