"""The whole step on another library's arrays, through a target that stands in for its model."""

import numpy as np
import pytest

import fuzzer
from fuzzer.graph import Graph, Op
from fuzzer.inputs import InputSpec
from fuzzer.targets import Traits

WEIGHTS = np.random.default_rng(0).normal(0, 1.2, (256, 3)).astype("f")


class ExpOfLinear:
    def __init__(self, device):
        self.device, self.traits = device, Traits()
        self.inputs = [InputSpec("x", "float32", (256,))]
        self.environment = {"runtime": "test", "device": "cpu"}

    def describe(self, row):
        ops = (
            Op("linear", "dense", ("x",), ("z",)),
            Op("exp", "exp", ("z",), ("y",)),
            Op("sinh", "out of reach", ("x",), ("s",)),
        )
        return Graph(ops, {"x": "x"}, {"y": "y", "s": "s"})

    def run(self, batch, names, as_written=True):
        x = self.device.put(batch["x"]) if isinstance(batch["x"], np.ndarray) else batch["x"]
        z = x @ self.device.put(WEIGHTS)
        with np.errstate(over="ignore"):
            tensors = {"x": x, "z": z, "y": self.device.xp.exp(z), "s": self.device.xp.sinh(x)}
        return {name: tensors[name] for name in names}

    def predict(self, row):
        return {
            name: self.device.fetch(values) for name, values in self.run(row, ("y", "s")).items()
        }

    def pullback(self, batch, slopes):
        return {"x": slopes["z"] @ self.device.put(WEIGHTS.T) + slopes["x"]}


def test_a_campaign_finds_the_fault_and_keeps_its_batches_on_the_device(device, monkeypatch):
    fetched, fetch = [], type(device).fetch
    monkeypatch.setattr(
        type(device), "fetch", lambda self, a: fetched.append(a.nbytes) or fetch(self, a)
    )
    monkeypatch.setattr("fuzzer.api.source.open_target", lambda *_: ExpOfLinear(device))
    summary = fuzzer.run(
        object(),
        seeds=np.zeros((2, 256)),
        epsilon=0.9,
        range=(0, 1),
        executions=40_000,
        batch_size=1024,
    )
    assert summary.seeds.broken == 2 and all(summary.stages.values())
    assert all((finding.inputs["x"] @ WEIGHTS).max() > 88.7 for finding in summary.findings)
    assert device.is_host or max(fetched) <= 1024 * 256 * 4 / 4


class Linear(ExpOfLinear):
    def describe(self, row):
        return Graph((Op("linear", "dense", ("x",), ("z",)),), {"x": "x"}, {"logits": "z"})

    def pullback(self, batch, slopes):
        return {"x": slopes["z"] @ self.device.put(WEIGHTS.T)}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_outputs_are_compared_on_the_device(device, task, monkeypatch):
    monkeypatch.setattr("fuzzer.api.source.open_target", lambda *_: Linear(device))
    seeds = np.random.default_rng(1).random((2, 256), dtype="f")
    options = {"seeds": seeds, "epsilon": 0.2, "mutators": ["noise"], "batch_size": 16}
    summary = fuzzer.run(
        object(), objective="misclassification", task=task, executions=60, **options
    )
    assert summary.seeds.broken == 2
    for finding in summary.findings:
        before, after = seeds[finding.seed] @ WEIGHTS, finding.inputs["x"] @ WEIGHTS
        assert before.argmax() != after.argmax() or task == "regression"
        assert abs(after - before).max() >= 0.999 * finding.margin / 2
