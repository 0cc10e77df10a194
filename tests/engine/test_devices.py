"""The whole step on another library's arrays, through a target that stands in for its model."""

import numpy as np
import pytest

import fuzzer
from fuzzer.engine.worker import Worker
from fuzzer.graph import Graph, Op
from fuzzer.inputs import InputSpec
from fuzzer.targets import Traits

MUTATORS = ["noise", "splice"]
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


def watch_steps(monkeypatch, device):
    """For each step: its task, its result, and the bytes of each transfer to the host."""
    steps, sizes, step = [], [], Worker.step

    def counted(name):
        def fetch(self, given):
            start, found = len(sizes), original(self, given)
            sizes[start:] = [sum(a.nbytes for a in (found if name == "fetch_all" else [found]))]
            return found

        original = getattr(type(device), name)
        monkeypatch.setattr(type(device), name, fetch)

    def watched(self, task):
        sizes.clear()
        steps.append((task, result := step(self, task), list(sizes)))
        return result

    counted("fetch")
    counted("fetch_all")
    monkeypatch.setattr(Worker, "step", watched)
    return steps


def test_a_campaign_finds_the_fault_and_keeps_its_batches_on_the_device(device, monkeypatch):
    steps = watch_steps(monkeypatch, device)
    monkeypatch.setattr("fuzzer.loading.source.open_target", lambda *_: ExpOfLinear(device))
    summary = fuzzer.run(
        object(),
        seeds=np.zeros((2, 256)),
        epsilon=0.9,
        range=(0, 1),
        executions=20_000,
        mutators=MUTATORS,
        batch_size=1024,
    )
    assert summary.seeds.broken == 2 and all(summary.stages.values())
    assert all((finding.inputs["x"] @ WEIGHTS).max() > 88.7 for finding in summary.findings)
    full = [each for each in steps if each[0].stage in MUTATORS and each[0].inputs == 1024]
    assert len(full) > 3
    for _, result, sizes in full if not device.is_host else ():
        assert len(sizes) == 1 + bool(len(result.candidates.origins)) + len(result.suspects)
        assert sizes[0] < 32 * 1024  # Of a batch of a megabyte.


class Linear(ExpOfLinear):
    def describe(self, row):
        return Graph((Op("linear", "dense", ("x",), ("z",)),), {"x": "x"}, {"logits": "z"})

    def pullback(self, batch, slopes):
        return {"x": slopes["z"] @ self.device.put(WEIGHTS.T)}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_outputs_are_compared_on_the_device(device, task, monkeypatch):
    monkeypatch.setattr("fuzzer.loading.source.open_target", lambda *_: Linear(device))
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
