"""No part of a proof goes on once its time is up. The clock is a fake one, moved by the work."""

import time

import numpy as np
import pytest
from models import onnx_file

import fuzzer
from fuzzer.targets.model import Model
from fuzzer.verification.networks import bounds
from fuzzer.verification.networks.search import load_kernels

WIDTH = 400


@pytest.fixture
def clock(monkeypatch):
    """Each pass of a tile through the network takes 0.01 s, and so does each row that is run."""
    load_kernels()
    now, substitute, attempt = [0.0], bounds.substitute, Model.attempt

    def slow_substitute(*arguments):
        chosen, tuning = arguments[5:7]
        now[0] += 0.01 * len(chosen) * (1 + 2 * tuning[0])
        substitute(*arguments)

    def slow_attempt(model, batch, *arguments):
        now[0] += 0.01 * len(batch["x"])
        return attempt(model, batch, *arguments)

    monkeypatch.setattr(bounds, "substitute", slow_substitute)
    monkeypatch.setattr(bounds, "_WORK_PER_CALL", 1)
    monkeypatch.setattr(Model, "attempt", slow_attempt)
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: now[0])
    return now


@pytest.fixture
def network():
    generator = np.random.default_rng(0)
    shapes = {"a": (30, WIDTH), "b": (WIDTH, WIDTH), "c": (WIDTH, 20 * WIDTH)}
    return onnx_file(
        "wide.onnx",
        f"""(float[N, 30] x) => (float[N, {20 * WIDTH}] y) {{
            p = MatMul(x, a)
            q = Relu(p)
            r = MatMul(q, b)
            s = Relu(r)
            y = MatMul(s, c)
        }}""",
        **{name: generator.normal(0, 0.1, shape).astype("f") for name, shape in shapes.items()},
    )


@pytest.mark.parametrize(
    "options",
    [
        {"property": "y[7] < 12"},
        {"property": "y[7] < 12", "oracle": "smt"},
        {"property": "y[7] < -50", "ranges": True},
        {"extremes": True},
    ],
)
@pytest.mark.parametrize("timeout", [0.4, 3])
def test_verify_ends_in_time(clock, network, options, timeout):
    result = fuzzer.verify(network, range=(-1, 1), timeout=timeout, threads=1, **options)
    assert result.verdict != "holds"
    assert result.seconds <= 1.1 * timeout + 0.32  # Two calls of the fewest rows that are sampled.


def test_only_the_outputs_that_a_property_reads_are_bounded(clock, network):
    result = fuzzer.verify(network, range=(-1, 1), property="y[7] < 1e6", threads=1)
    assert result.verdict == "holds" and result.seconds < 2


def test_certify_keeps_the_radius_that_it_had_when_the_time_ran_out(clock, network):
    inputs = np.random.default_rng(0).random((1, 30), "f")
    result = fuzzer.certify(network, inputs=inputs, method="complete", timeout=40, threads=1)
    assert 36 <= result.seconds <= 44 and result.results[0].radius > 0
