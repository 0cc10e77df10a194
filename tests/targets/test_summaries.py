"""A summary is the same whether the runtime computes it or not, in whichever opset."""

import numpy as np
import pytest
from models import load, onnx_file

from fuzzer.graph.summaries import EXTREMES, LEAST_SIZE, UNMASKED, Summary

ROWS = np.random.default_rng(0).normal(size=(6, 3, 40)).astype("f")
ODD = ROWS.copy()
ODD[0, 0], ODD[1, 1, 7], ODD[2, 2, 0], ODD[3, 0, 39], ODD[4, 1] = (
    -np.inf,
    np.nan,
    np.nan,
    np.inf,
    np.inf,
)
WANTED = {
    EXTREMES: np.stack([ODD.min(axis=2), ODD.max(axis=2)], axis=2),
    LEAST_SIZE: abs(ODD).min(axis=2, keepdims=True),
    UNMASKED: (-np.inf != ODD).sum(axis=2, keepdims=True),
}


@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_onnx(opset, batch):
    body = "inner = Neg(x) same = Neg(inner) y = Tanh(same)"
    graph = f"(float[{batch}, 3, 40] x) => (float[{batch}, 3, 40] y) {{ {body} }}"
    model = load(onnx_file("m.onnx", graph, opset), x=ROWS)
    for kind, wanted in WANTED.items():
        summary = Summary(kind, "same")
        assert model.target.summarises(summary) == (opset >= 11)
        found = model.run({"x": ODD}, [summary.name], as_written=True)
        np.testing.assert_array_equal(found[summary.name], wanted)
    assert model.batched
