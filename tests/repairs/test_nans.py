"""A rewritten model is finite where the original was not, and the same where it was."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import elementwise, onnx_file, outputs
from typer.testing import CliRunner

import fuzzer
from fuzzer.cli import app
from fuzzer.repairs.suggestions import changed_line

SEEDS = np.random.default_rng(0).uniform(0.02, 0.06, (4, 4)).astype("f")
CONSTANTS = {"big": 200.0, "one": 1.0, "tiny": 1e-9, "two": 2.0, "last": np.array([1])}
EXP = "z = Mul(x, big)\n e = Exp(z)\n"
SIGMOID = "z = Mul(x, big)\n p = Sigmoid(z)\n"
FAULTS = {
    "is now a Softmax": EXP + "s = ReduceSum(e, last)\n y = Div(e, s)",
    "maximum first": EXP + "s = ReduceSum(e, last)\n t = Add(s, tiny)\n y = Div(e, t)",
    "LogSoftmax": "z = Mul(x, big)\n p = Softmax(z)\n y = Log(p)",
    "ReduceLogSumExp": EXP + "s = ReduceSum(e, last)\n y = Log(s)",
    "a Softplus": EXP + "s = Add(one, e)\n y = Log(s)",
    "-softplus(-x)": SIGMOID + "y = Log(p)",
    "-softplus(x)": SIGMOID + "q = Sub(one, p)\n y = Log(q)",
    "a Sigmoid": EXP + "s = Add(e, one)\n y = Div(e, s)",
    "denominator is kept": "r = Relu(x)\n n = ReduceL2(r, last)\n y = Div(r, n)",
    "size of its denominator": "d = Sub(x, one)\n y = Div(x, d)",
    "at least 0": "y = Sqrt(x)",
    "at most 1": "z = Mul(x, two)\n y = Acos(z)",
}


def campaign(body, seeds=SEEDS, **options):
    model = elementwise(body, **{name: v for name, v in CONSTANTS.items() if name in body})
    options = {"range": (-1, 1), "executions": 3000, "out": "campaign"} | options
    return model, fuzzer.run(model, seeds=seeds, **options)


def run(path, rows):
    return onnxruntime.InferenceSession(path).run(None, {"x": rows})[0]


@pytest.mark.parametrize("change", FAULTS)
def test_each_fault_gets_its_own_rewrite(change):
    model, summary = campaign(FAULTS[change])
    original = model.read_bytes()
    result = fuzzer.repair("campaign", out="fixed.onnx")
    assert result.repaired and change in result.changes[0].change
    assert model.read_bytes() == original
    assert all(np.isfinite(outputs("fixed.onnx", each)[0]).all() for each in summary.findings)
    assert np.allclose(run("fixed.onnx", SEEDS), run(model, SEEDS), 2e-3, 1e-5)
    corners = np.random.default_rng(1).choice([-1, -0.5, 0, 0.5, 1], (5000, 4)).astype("f")
    assert np.isfinite(run("fixed.onnx", corners)).all()


def test_a_variance_is_taken_of_the_deviations():
    body = """q = Mul(x, x)\n a = ReduceMean(q, last)\n m = ReduceMean(x, last)
        b = Pow(m, two)\n v = Sub(a, b)\n y = Sqrt(v)"""
    seeds = 1000 + 1000 * SEEDS
    campaign(body, seeds, range=(1000, 1100))
    assert fuzzer.repair("campaign", out="fixed.onnx").proved
    assert np.allclose(run("fixed.onnx", seeds)[:, 0], seeds.astype(float).std(axis=1), 1e-4)


def test_a_fault_that_the_first_one_hid_is_repaired_too():
    campaign("r = Sqrt(x)\n y = Log(r)", max_findings=1)
    result = fuzzer.repair("campaign", out="fixed.onnx")
    assert result.proved and {each.operation for each in result.changes} == {"r", "y"}


def test_a_guard_that_would_change_the_seeds_outputs_is_not_made():
    campaign("z = Mul(x, big)\n y = Exp(z)", np.full((2, 4), 0.42, "f"))
    result = fuzzer.repair("campaign", out="fixed.onnx")
    assert result.verdict == "fail" and not result.changes and not Path("fixed.onnx").exists()


def test_a_search_that_time_cuts_short_confirms_nothing():
    campaign("y = Sqrt(x)", precision="float16", executions=None, time=0.4)
    result = fuzzer.repair("campaign", out="fixed.onnx", time=0.01)
    assert result.verdict == "undecided" and not result.repaired and "--time" in result.doubts[0]


def test_only_its_own_earlier_output_is_replaced():
    model, _ = campaign("y = Sqrt(x)")
    Path("mine.onnx").write_bytes(model.read_bytes())
    for out, why in (model, "campaign's own"), ("mine.onnx", "did not write"), ("a.pt", r"\.onnx"):
        with pytest.raises(fuzzer.InputError, match=why):
            fuzzer.repair("campaign", out=out)
    assert Path("mine.onnx").read_bytes() == model.read_bytes()
    for _ in range(2):
        arguments = ["repair", "campaign", "--out", "fixed.onnx", "--report", "r.html", "--json"]
        done = CliRunner().invoke(app, arguments)
        facts = json.loads(done.stdout)
        assert done.exit_code == 0 and facts["model"] == "fixed.onnx" and facts["repaired"]
    assert facts["before"]["findings"] == len(SEEDS) and facts["after"]["findings"] == 0
    assert "its operand is kept at least 0" in Path("r.html").read_text()


def test_a_campaign_with_nothing_to_repair_is_refused():
    campaign("y = Relu(x)")
    with pytest.raises(fuzzer.InputError, match="no finding"):
        fuzzer.repair("campaign", out="fixed.onnx")


def test_source_code_gets_a_line_that_works_and_is_not_edited():
    pytest.importorskip("torch")
    code = "import torch\nclass M(torch.nn.Module):\n def forward(self, x):\n  {}\nmodel = M()\n"
    Path("net.py").write_text(faulty := code.format("return torch.log((200 * x).softmax(dim=1))"))
    options = {"seeds": SEEDS, "range": (-1, 1), "executions": 1000}
    result = fuzzer.repair(fuzzer.run("net.py:model", **options).directory, trust=True)
    assert result.verdict == "fail" and not result.model and Path("net.py").read_text() == faulty
    Path("fixed.py").write_text(code.format(result.suggestions[0].changed_line))
    assert fuzzer.run("fixed.py:model", **options).verdict == "pass"


@pytest.mark.parametrize(
    ("line", "operation", "expected"),
    [
        ("é = x.sqrt()  # a", "Sqrt", "é = jnp.clip(x, 1e-12, None).sqrt()  # a"),
        ("return x / norm(x)", "Div", "return x / jnp.clip(norm(x), 1e-12, None)"),
        ("y = jnp.log(jax.nn.sigmoid(z))", "Log", "y = jax.nn.log_sigmoid(z)"),
        ("y = jnp.log(a) + jnp.log(b)", "Log", None),
        ("y = f(jnp.log(a),", "Log", None),
    ],
)
def test_a_line_is_changed_only_where_it_is_clear_how(line, operation, expected):
    assert changed_line(line, operation, "jnp") == expected


def test_the_fresh_search_keeps_the_campaigns_sizes():
    graph = """(float[N, time] x) => (float[N, ?] y) {
        r = Sqrt(x)\n n = Shape<start = 1>(x)\n f = Cast<to = 1>(n)
        d = Sub(f, two)\n y = Mod<fmod = 1>(r, d)
    }"""
    model, options = onnx_file("model.onnx", graph, two=2), {"seeds": SEEDS, "executions": 1000}
    for is_fixed in True, False:
        summary = fuzzer.run(model, range=(-1, 1), fixed_size=is_fixed, **options)
        assert fuzzer.repair(summary.directory, out="fixed.onnx").repaired == is_fixed
