import re

import nan_bodies
import numpy as np
import pytest

import fuzzer

keras = pytest.importorskip("keras")
OPTIONS = {"seeds": nan_bodies.SEEDS, "range": (-3, 3), "executions": 5000, "max_findings": 1}
CASES = [
    n if n == "scan" else pytest.param(n, marks=pytest.mark.slow) for n in nan_bodies.KERAS_CASES
]


@pytest.mark.parametrize("name", CASES)
def test_loops_branches_and_matrices_are_looked_into(name):
    model = nan_bodies.keras_model(name, safe=False)
    seeds = nan_bodies.SEEDS.copy()
    if name == "branch" and keras.backend.backend() == "torch":
        # PyTorch shows only the branch that the first seed takes.
        seeds[0] = 1.5 * np.sign(nan_bodies.WEIGHTS[:, 0])
    finding, *_ = fuzzer.run(model, **OPTIONS | {"seeds": seeds}).findings
    assert re.search(nan_bodies.KERAS_CASES[name][0], finding.cause)
    if "message" in finding.details:
        assert "File" not in finding.details["message"]
        assert finding.details["source"].startswith("nan_bodies.py:")
    else:
        assert "inside this operation" not in finding.details["repair"]
        (row,) = finding.inputs.values()
        assert not np.isfinite(model.predict_on_batch(row[None])).all()


@pytest.mark.slow
def test_a_silent_overflow_under_a_mixed_policy_is_found():
    class Norm(keras.layers.Layer):
        def call(self, x):
            return x * keras.ops.rsqrt(keras.ops.mean(x * x, axis=1, keepdims=True) + 1e-3)

    model = keras.Sequential([keras.Input((32,)), Norm(dtype="mixed_float16", name="norm")])
    finding, *_ = fuzzer.run(model, **OPTIONS | {"range": (-300, 300)}).findings
    assert finding.cause.endswith("in norm, silent overflow")
    assert not model.predict_on_batch(next(iter(finding.inputs.values()))[None]).any()
