"""Verdicts come from the call that a user makes, alone or in a batch."""

import numpy as np
import pytest
from models import causes, elementwise, found, uniform

import fuzzer

torch = pytest.importorskip("torch")
SEEDS = 0.3 + 0.6 * uniform(6, 4)
OPTIONS = {"seeds": SEEDS, "range": (0, 1), "executions": 600, "threads": 1}


class Module(torch.nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.call, self.layers = forward, torch.nn.ModuleDict(layers)

    def forward(self, x):
        return self.call(x, **self.layers)


def test_a_miscompiled_module_differs_from_its_eager_self():
    def negating(graph, examples):
        is_fused = sum(node.op.startswith("call") for node in graph.graph.nodes) > 1
        return (lambda *given: [1 - each for each in graph(*given)]) if is_fused else graph

    eager = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Softmax(1)).eval()
    options = OPTIONS | {"objective": "differential"}
    summary = fuzzer.run(eager, against=torch.compile(eager, backend=negating), **options)
    assert summary.unchanged_seeds == {"seeds": 6, "differing": 6}
    sound = torch.compile(eager, backend="eager")
    assert fuzzer.run(eager, against=sound, **options).verdict == "pass"


def test_a_nan_on_the_inference_fast_path_is_found_and_blamed():
    def encode(x, encoder):
        return encoder(x[..., None].repeat(1, 1, 4), src_key_padding_mask=x < 0.25)[:, 0]

    model = Module(encode, encoder=torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))
    summary = fuzzer.run(model, **OPTIONS)
    assert causes(summary) == {"TransformerEncoderLayer in layers.encoder, only as served"}
    with torch.no_grad():
        assert model.eval()(torch.tensor(found(summary)[0])).isnan().all()


def test_a_networks_exception_is_a_finding_that_replays():
    def factor(x):
        return torch.linalg.cholesky(torch.diag_embed(x - 0.1))

    summary = fuzzer.run(model := Module(factor), **OPTIONS)
    assert summary.findings and (found(summary)[0].min(axis=1) <= 0.1).all()
    assert "identity" in summary.findings[0].details["repair"]
    assert fuzzer.reproduce(summary.directory, model=model).reproduced == len(summary.findings)
    body = "s = Mul(x, k) i = Cast<to=7>(s) [lookup] y = Gather(table, i)"
    table = elementwise(body, k=10.5, table=np.ones(10, "f"))
    summary = fuzzer.run(table, objective="differential", against=table, epsilon=1, **OPTIONS)
    assert {cause.split(" in ")[1] for cause in causes(summary)} == {"Gather (lookup)"}


@pytest.mark.parametrize("isolate", [False, True])
def test_what_fails_only_in_a_batch_is_saved_with_it(isolate):
    def model(x):
        if len(x) >= 8 and (x[4:, 0] < 0.1).any():
            raise ValueError
        return x

    summary = fuzzer.run(model, isolate=isolate, **OPTIONS)
    assert summary.findings and all("only in a batch" in cause for cause in causes(summary))
    fuzzer.export(summary.directory, npz="found.npz")
    saved = np.load("found.npz")
    for finding in summary.findings:
        model(finding.inputs["x"][None])
        with pytest.raises(ValueError):
            model(saved["batch:x"][saved["batch:id"] == finding.id])
    assert fuzzer.reproduce(summary.directory, model=model).reproduced == len(summary.findings)
    assert fuzzer.reproduce(summary.directory, model=lambda x: 2 * x).verdict == "pass"


def test_an_export_that_declares_a_free_batch_must_take_two_rows():
    model = elementwise("y = Reshape(x, shape)", shape=np.array([1, 4]))
    options = OPTIONS | {"objective": "metamorphic", "relation": "batch"}
    summary = fuzzer.run(model, **options)
    assert summary.seeds.broken == 6 and summary.findings[0].details["batch"]["rows"] == 4
    assert fuzzer.run(model, **OPTIONS).verdict == "pass"


@pytest.mark.parametrize("noise", ["dropout", "gumbel_softmax"])
def test_a_module_that_samples_gives_every_input_the_same_noise(noise):
    model = Module(lambda x: getattr(torch.nn.functional, noise)(x.repeat(1, 4)).softmax(1))
    options = OPTIONS | {"objective": "misclassification", "executions": 150}
    summary = fuzzer.run(model, epsilon=1e-6, **options)
    assert summary.verdict == "pass" and "same noise" in summary.warnings[-1]
    summary = fuzzer.run(model, epsilon=1, **options)
    assert 0 < fuzzer.reproduce(summary.directory, model=model).reproduced == len(summary.findings)
