import numpy as np
import pytest

import fuzzer

SEARCH = {"seeds": np.zeros((1, 40), "f"), "range": (-1, 1), "executions": 4000}
WEIGHTS = np.float32([[2.3], [-2.3]] * 20)


class Growth:
    def describe(self, row):
        ops = (
            fuzzer.Op("linear", "rate", ("x",), ("rate",)),
            fuzzer.Op("exp", "growth", ("rate",), ("size",)),
        )
        return fuzzer.Graph(ops, {"x": "x"}, {"y": "size"})

    def run(self, batch, names):
        with np.errstate(over="ignore"):
            return {"rate": batch["x"] @ WEIGHTS, "size": np.exp(batch["x"] @ WEIGHTS)}


class Steered(Growth):
    def pullback(self, batch, slopes):
        size = self.run(batch, ())["size"]
        at_rate = slopes.get("rate", 0) + (slopes["size"] * size if "size" in slopes else 0)
        return {"x": at_rate @ WEIGHTS.T}


@pytest.mark.parametrize("adapter", [Growth(), Steered])
def test_an_adapter_is_guided_blamed_and_replayed(adapter):
    summary = fuzzer.run(adapter, **SEARCH)
    (finding,) = summary.findings
    assert finding.cause == "Exp in growth" and finding.inputs["x"] @ WEIGHTS > 88.7
    assert ("gradient" in summary.stages) == (adapter is Steered)
    assert fuzzer.reproduce(summary.directory, model=adapter).reproduced == 1


def test_an_adapter_is_inspected_and_never_proved():
    found = fuzzer.inspect(Growth(), seeds=SEARCH["seeds"])
    assert [each.layer for each in found.risky] == ["growth"] and not found.oracles


@pytest.mark.parametrize(
    ("method", "message"), [("run", "gave no 'rate'"), ("describe", "must give a fuzzer.Graph")]
)
def test_a_faulty_adapter_is_named(method, message):
    faulty = type("Faulty", (Growth,), {method: lambda *given: {}})
    with pytest.raises(fuzzer.InputError, match=f"Faulty.{method} {message}"):
        fuzzer.run(faulty, **SEARCH)
