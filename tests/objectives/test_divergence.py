"""A conversion is blamed on the layer that loses a column, however small that column is."""

import numpy as np
import pytest
from models import onnx_file

import fuzzer

RANDOM = np.random.default_rng(0)
SEEDS = RANDOM.uniform(0.2, 1, (16, 6)).astype("f")
HIDDEN = "z = MatMul(x, first)\n h = Tanh(z)\n"
JOINED = "b = MatMul(h, boxes)\n l = MatMul(h, scores)\n s = Sigmoid(l)\n y = Concat<axis=1>(b, s)"
MIXED = "mixed = MatMul(h, both)\n y = Identity(mixed)"


@pytest.mark.parametrize(("body", "blamed"), [(JOINED, "y"), (MIXED, "mixed")])
def test_one_scale_for_two_units_is_blamed_where_it_is_applied(body, blamed):
    first, boxes, scores = (RANDOM.uniform(0.1, 0.3, (6, n)).astype("f") for n in (6, 2, 2))
    model = onnx_file(
        "model.onnx",
        f"(float[N, 6] x) => (float[N, 4] y) {{ {HIDDEN} {body} }}",
        first=first,
        boxes=900 * boxes,
        scores=scores,
        both=np.hstack([900 * boxes, scores]),
    )
    summary = fuzzer.run(
        model, objective="quantization", against="int8", seeds=SEEDS, executions=64
    )
    assert summary.seeds.broken == len(SEEDS)
    assert {finding.details["layer"] for finding in summary.findings} == {blamed}
    assert all(finding.details["layer_error"] > 0.9 for finding in summary.findings)
