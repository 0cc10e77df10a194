"""`--mutate weights`: a loss that training would break fails, and its stable form does not."""

import numpy as np
import pytest
from models import causes, onnx_file, predict, uniform

import fuzzer
from fuzzer.errors import InputError

SEEDS = uniform(4, 6)
UNSAFE, STABLE = "p = Softmax(z) y = Log(p)", "y = LogSoftmax(z)"


def parameters():
    generator = np.random.default_rng(0)
    shapes = {"w0": (6, 8), "b0": (8,), "w1": (8, 3), "b1": (3,)}
    return {name: generator.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}


def network(loss, name="model.onnx", **changed):
    body = f"h = Gemm(x, w0, b0) a = Relu(h) z = Gemm(a, w1, b1) {loss}"
    graph = f"(float[N, 6] x) => (float[N, 3] y) {{ {body} }}"
    return onnx_file(name, graph, **parameters() | changed)


def run(model, out="campaign", **options):
    defaults = {"seeds": SEEDS, "mutate": "weights", "executions": 1000, "out": out}
    return fuzzer.run(model, **defaults | options)


def test_a_finding_fails_in_a_file_whose_weights_have_really_grown():
    assert run(network(UNSAFE), "as it is", mutate=()).verdict == "pass"
    summary = run("model.onnx")
    assert causes(summary) == {"Log in y"}
    for finding in summary.findings:
        grown = parameters()
        for change in finding.details["weights"]:
            w, b = {"h": ("w0", "b0"), "z": ("w1", "b1")}[change["layer"]]
            offsets = np.resize(change["offsets"], len(grown[b]))
            grown |= {w: grown[w] * change["gain"], b: grown[b] * change["gain"] + offsets}
        path = network(UNSAFE, "grown.onnx", **{n: v.astype("f") for n, v in grown.items()})
        assert np.isinf(predict(path, finding.inputs["x"][None])).any()


def test_the_stable_form_is_quiet_and_repairs_the_findings():
    assert (
        run(stable := network(STABLE, "stable.onnx"), "stable", executions=5000).verdict == "pass"
    )
    found = run(network(UNSAFE), freeze="x")
    assert fuzzer.reproduce("campaign").reproduced == len(found.findings) == 4
    assert fuzzer.reproduce("campaign", model=stable).verdict == "pass"
    assert fuzzer.resume("campaign", executions=1200).executions == 1200
    assert run("model.onnx", "next", seeds="campaign", mutate=(), executions=100).findings


def test_what_has_no_weights_to_search_is_refused():
    with pytest.raises(InputError, match="shows no layer"):
        run(lambda x: x)
    with pytest.raises(InputError, match="for --objective nan"):
        run(network(STABLE), objective="misclassification")


def test_a_module_grows_in_batches_on_any_axis_and_is_not_changed():
    torch = pytest.importorskip("torch")

    class Loss(torch.nn.Module):
        def __init__(self, is_stable):
            super().__init__()
            self.is_stable, self.steps = is_stable, torch.nn.Linear(2, 4)
            self.scores = torch.nn.Parameter(torch.zeros(4, 3))

        def forward(self, x):
            z = self.steps(x.reshape(-1, 3, 2).transpose(0, 1)).mean(0) @ self.scores
            return z.log_softmax(1) if self.is_stable else z.softmax(1).log()

    model = Loss(False)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    summary = run(model)
    assert causes(summary) == {"Log in the model"}
    assert all("scores" in [c["layer"] for c in f.details["weights"]] for f in summary.findings)
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())
    assert run(Loss(True), "stable").verdict == "pass"


@pytest.mark.slow
def test_a_keras_layer_grows_before_its_activation():
    import keras

    x = keras.Input((6,), name="x")
    shares = keras.layers.Dense(3, activation="softmax", name="shares")(x)
    summary = run(keras.Model(x, keras.ops.log(shares)), executions=300)
    assert {c["layer"] for each in summary.findings for c in each.details["weights"]} == {"shares"}
    bounded = keras.Model(x, keras.ops.log(1.001 - shares))
    assert run(bounded, "bounded").verdict == "pass"
