"""Reading large tensors through summaries, or in windows, changes no result."""

import numpy as np
import onnx
import pytest
from models import causes, mlp, onnx_file

import fuzzer
from fuzzer.engine.evaluator import BatchEvaluator
from fuzzer.graph.summaries import Summary
from fuzzer.objectives import summarising
from fuzzer.targets import windows

RNG = np.random.default_rng(0)
SEEDS = RNG.uniform(0.45, 0.55, (3, 2, 16)).astype("f")
WEIGHTS = RNG.normal(size=(16, 16)).astype("f")
FAULTS = {
    "tails": "s = Add(z, ten) y = Log(s)",
    "zero": "s = Add(z, ten) r = Relu(s) y = Div(x, r)",
    "hidden": "s = Add(z, ten) l = Sqrt(s) more = Greater(l, x) y = Cast<to=1>(more)",
    "masked": "low = Less(x, edge) s = Where(low, mask, z) p = Softmax(s) y = MatMul(p, w)",
}


def network(name):
    graph = f"(float[N, 2, 16] x) => (float[N, 2, 16] y) {{ z = MatMul(x, w) {FAULTS[name]} }}"
    return onnx_file("m.onnx", graph, w=WEIGHTS, ten=6, edge=0.3, mask=-np.inf)


def torch_network(name):
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Module):
        def forward(self, x):
            return torch.log(x @ torch.from_numpy(WEIGHTS) + 6)

    return Network()


@pytest.mark.parametrize(
    ("build", "name"), [*((network, name) for name in FAULTS), (torch_network, "tails")]
)
def test_distances_and_slopes_are_those_of_whole_tensors(build, name, monkeypatch):
    seen, start = [], BatchEvaluator.start
    batch = {"x": np.random.default_rng(1).random((6, 2, 16), "f")}

    def probe(evaluator, seeds):
        objective = evaluator.components.objective
        results = evaluator.components.harness.run(batch)
        verdict, names = objective.judge(*results), objective.runs[0].tensors
        (slopes,) = objective.cotangents(results, np.zeros(6, int))
        seen.append((any(map(Summary.named, names)), verdict, slopes))
        return start(evaluator, seeds)

    monkeypatch.setattr(BatchEvaluator, "start", probe)
    options = {"seeds": SEEDS, "range": (0, 1), "executions": 3}
    fuzzer.run(build(name), **options)
    monkeypatch.setattr(summarising, "_MANY_BYTES", 0)
    monkeypatch.setattr(summarising, "_LARGE_BYTES", 0)
    fuzzer.run(build(name), **options)
    (was_summarised, whole, whole_slopes), (is_summarised, verdict, slopes) = seen[0], seen[-1]
    assert is_summarised and not was_summarised and slopes
    np.testing.assert_array_equal(verdict.failed, whole.failed)
    np.testing.assert_allclose(verdict.distances, whole.distances, rtol=1e-6)
    for tensor, slope in whole_slopes.items():
        np.testing.assert_allclose(slopes.get(tensor, 0 * slope), slope, rtol=1e-6)


@pytest.mark.parametrize("name", ["tails", "hidden"])
def test_blame_is_the_same_in_windows(name, monkeypatch):
    options = {"seeds": SEEDS, "range": (0, 1), "executions": 2000, "max_findings": 1}
    whole = causes(fuzzer.run(network(name), **options))
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 130)
    assert whole and causes(fuzzer.run(network(name), **options)) == whole


def test_the_diverging_layer_is_found_in_windows(monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 100)
    model = onnx.load(path := mlp(widths=(6, 12, 12, 12, 12, 3))[0])
    broken = next(each for each in model.graph.initializer if each.name == "w2")
    values = onnx.numpy_helper.to_array(broken) * 1.2
    broken.CopyFrom(onnx.numpy_helper.from_array(values, "w2"))
    onnx.save(model, "broken.onnx")
    summary = fuzzer.run(
        path,
        objective="differential",
        against="broken.onnx",
        seeds=RNG.random((8, 6), "f"),
        task="regression",
        executions=8,
    )
    assert {each.details["layer"] for each in summary.findings} == {"z2"}
