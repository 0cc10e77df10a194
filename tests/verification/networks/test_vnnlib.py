import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from models import elementwise, onnx_file
from verification.networks.nets import mlp

from fuzzer import InputError, verify
from fuzzer.properties.evaluation import evaluate_claim
from fuzzer.properties.vnnlib import read_vnnlib

DECLARED = "(declare-const X_0 Real) (declare-const X_1 Real)\n(declare-const Y_0 Real)\n"
BOX = "(assert (<= -1 X_0 1)) (assert (>= X_1 -2)) (assert (>= X_1 (- 3))) (assert (< X_1 2e0))\n"
TEXT = f"""; two boxes (and two ways to fail
{DECLARED}{BOX}
(assert (or (and (<= X_0 -.5)) (and (>= X_0 0.25) (<= X_0 0.75))))
(assert (or (>= (* 2 Y_0) (+ X_1 1)) (not (> (- Y_0 (/ X_0 4)) -1))))  ; a comment
(check-sat)
"""


def read(content):
    Path("p.vnnlib").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_vnnlib(Path("p.vnnlib"))


@pytest.mark.parametrize(
    "content",
    [TEXT, gzip.compress(TEXT.encode(), mtime=0), "\ufeff" + TEXT.replace("\n", "\r\n").lower()],
)
def test_meaning(content):
    found, (a, b, y) = read(content), np.random.default_rng(0).uniform(-2.5, 2.5, (3, 2000))
    inside = (abs(a) <= 1) & (abs(b) <= 2) & ((a <= -0.5) | ((a >= 0.25) & (a <= 0.75)))
    unsafe = inside & ((2 * y >= b + 1) | (y - a / 4 <= -1))
    in_box = ((found.low <= np.c_[a, b]) & (np.c_[a, b] <= found.high)).all(axis=1)
    assert (in_box & ~evaluate_claim(found.claim, np.c_[a, b], y[:, None]).holds == unsafe).all()
    np.testing.assert_allclose([found.low, found.high], [[-1, -2], [0.75, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DECLARED + BOX + "(assert (<= Y_0 1)", "line 4: a bracket is never closed"),
        (DECLARED + BOX + "(assert (<= Y_1 1))", "line 4: 'Y_1' is no number or declared name"),
        (DECLARED + BOX + "(assert (<= Y_0 0,5))", "'0,5' is no number"),
        (DECLARED + BOX + "(assert (xor (<= Y_0 1)))", "this is no formula"),
        (DECLARED + BOX, "asserts nothing of the outputs"),
        (DECLARED + "(assert (<= X_0 Y_0 1))", "leaves X_0 unbounded"),
        ("(declare-const X_1 Real)", "does not declare X_0"),
        ("(declare-const X_0 Int)", "X_0 cannot be declared"),
        ("(" * 500, "nest"),
        ("", "does not declare X_0"),
        (gzip.compress(TEXT.encode(), mtime=0)[:40], "cannot be read"),
    ],
)
def test_errors(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_acas_xu(data):
    with (data / "acasxu/expected.csv").open() as file:
        instances = list(csv.DictReader(file))
    for instance in [*instances[:180:25], instances[180], instances[183]]:
        model, vnnlib = (data / "acasxu" / instance[key] for key in ("onnx", "vnnlib"))
        assert verify(model, vnnlib=vnnlib, oracle="branch").verdict == instance["expected"]


@pytest.mark.parametrize(
    ("more", "verdict"),
    [("", "violated"), ("(assert (>= X_0 7))", "holds"), ("(assert (>= Y_0 99))", "holds")],
)
def test_verdicts(more, verdict):
    read(TEXT + more)
    assert verify(mlp(0, [2, 4, 1]), vnnlib="p.vnnlib").verdict == verdict


def version_2(inputs, outputs, rest, dtype="float32"):
    tensors = f"(declare-input X {dtype} {inputs}) (declare-output Y {dtype} {outputs})"
    return f"(vnnlib-version <2.0>)\n(declare-network f {tensors})\n{rest}"


def limits(names, low, high):
    return "".join(f"(assert (>= {name} {low})) (assert (<= {name} {high}))\n" for name in names)


def test_version_2_means_the_same():
    body = TEXT.replace(DECLARED, "").replace("X_0", "X[0,0]").replace("X_1", "X [0, 1]")
    new, old = read(version_2("[1, 2]", "[]", body.replace("Y_0", "Y"), "Real")), read(TEXT)
    assert new.claim == old.claim
    np.testing.assert_array_equal([new.low, new.high], [old.low, old.high])


def test_a_number_has_the_type_of_its_variable():
    found = read(version_2("[1]", "[1]", limits(["X[0]"], 0.1, 0.7) + "(assert (> Y[0] 0.1))"))
    assert [*found.low, *found.high] == np.float32([0.1, 0.7]).tolist()
    assert evaluate_claim(found.claim, found.low[None], np.float32([[0.1]])).holds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            version_2("[1,2]", "[1,1]", "(assert (<= X[0,0] 1))\n(assert (<= X[0,2] 1))"),
            "line 4: X.0,2. is no",
        ),
        (version_2("[1,2]", "[1,1]", "(assert (<= X[1] 1))"), "an index for each axis"),
        (version_2("[1,2]", "[1,1]", "(assert (<= x[0,0] 1))"), "no number or declared name"),
        (version_2("[1,2]", "[1,1]", "(assert (<= Y[0,0] 1))"), r"leaves X\[0,0\] unbounded"),
        (
            version_2("[2]", "[1]", "(declare-network g (isomorphic-to f))"),
            "g is a further network",
        ),
        (version_2("[2]", '[1]) (declare-hidden H real [1] "h"', ""), "hidden nodes"),
        (version_2("[2]", "[1]", "").replace("2.0", "3.0"), "version <3.0> is not read"),
        (version_2("[2]", "[1]", limits(["X[0]", "X[1]", "Y[0]"], 0, 1), "int32"), "has float32"),
    ],
)
def test_errors_of_version_2(content, message):
    Path("p.vnnlib").write_text(content)
    with pytest.raises(InputError, match=message):
        verify(mlp(0, [2, 4, 1]), vnnlib="p.vnnlib")


@pytest.mark.parametrize(("gap", "verdict"), [(1.9, "violated"), (2.1, "holds")])
def test_two_copies_of_a_network(gap, verdict):
    copy = "(declare-network g (equal-to f) (declare-input A real [1]) (declare-output B real [1]))"
    boxes = limits(["X[0]"], 0, 0.5) + limits(["A[0]"], 0.5, 1)
    asserted = f"(assert (>= (- B[0] Y[0]) {gap})) (assert (<= (- Y[0] B[0]) 5))"
    read(version_2("[1]", "[1]", copy + boxes + asserted, "real"))
    path = elementwise("y = Add(x, x)", 1)
    assert verify(path, vnnlib="p.vnnlib", result_file="result").verdict == verdict
    lines = Path("result").read_text().splitlines()
    if verdict == "holds":
        assert lines == ["unsat"]
        return
    assert lines[:2] + lines[3::2] == [
        "sat",
        "X real [1]",
        "Y real [1]",
        "A real [1]",
        "B real [1]",
    ]
    x, y, a, b = map(float, lines[2::2])
    assert (y, b) == pytest.approx((2 * x, 2 * a))
    assert b - y >= gap


def test_the_result_file_replaces_only_a_result():
    read(TEXT)
    model = mlp(0, [2, 4, 1])
    for _ in range(2):
        found = verify(model, vnnlib="p.vnnlib", result_file="result").counterexample
    word, assignment = Path("result").read_text().split("\n", 1)
    pairs = re.fullmatch(r"\(\(X_0 (.*)\)\n \(X_1 (.*)\)\n \(Y_0 (.*)\)\)\n", assignment)
    assert (word, list(map(float, pairs.groups()))) == ("sat", found.inputs + found.outputs)
    with pytest.raises(InputError, match="is no result file"):
        verify(model, vnnlib="p.vnnlib", result_file="p.vnnlib")


@pytest.mark.parametrize("batch", ["3", "N"])
@pytest.mark.parametrize(("limit", "verdict"), [(5.9, "violated"), (6.1, "holds")])
def test_inputs_that_fill_the_batch_axis(batch, limit, verdict):
    path = onnx_file("m.onnx", f"(float[{batch}, 2] x) => (float[1, 1] y) {{ y = ReduceSum(x) }}")
    names = [f"X_{n}" for n in range(6)]
    declared = "".join(f"(declare-const {name} Real)" for name in [*names, "Y_0"])
    read(declared + limits(names, 0, 1) + f"(assert (>= Y_0 {limit}))")
    assert verify(path, vnnlib="p.vnnlib").verdict == verdict


@pytest.mark.parametrize("model", [lambda: elementwise("y = Neg(x)", 1), lambda: np.negative])
def test_one_box_in_many_is_violated(model):
    ways = [f"(and (>= X_0 {n}) (<= X_0 {n}.5) (>= Y_0 {(n != 77) - n}))" for n in range(100)]
    found = read(
        f"(declare-const X_0 Real) (declare-const Y_0 Real) (assert (or {' '.join(ways)}))"
    )
    assert len(found.cases) == 100
    assert verify(model(), vnnlib="p.vnnlib").counterexample.inputs == [77]
