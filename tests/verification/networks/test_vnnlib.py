import csv
import gzip
from pathlib import Path

import numpy as np
import pytest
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
