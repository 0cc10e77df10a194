"""What no rule has read, and what no run can show, is refused by name."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import elementwise, onnx_file, uniform
from onnxruntime.transformers.float16 import convert_float_to_float16
from verification.finite.proofs import proof
from verification.networks.nets import lowered
from verification.soundness.judging import Subject, onnx_runtime

import fuzzer
from fuzzer import InputError
from fuzzer.graph.forms import Attributes, Unsupported
from fuzzer.targets.onnx import adapter
from fuzzer.targets.onnx import forms as onnx_forms
from fuzzer.targets.onnx import served as onnx_served
from fuzzer.verification.finite import elementwise as interval_rules

X = uniform(2, 4)


def assert_both_refuse(model, message):
    with pytest.raises(InputError, match=message):
        lowered(model, X)
    with pytest.raises(InputError, match=message):
        raise InputError(proof(model, -1, 1, count=16).reason)


def test_attributes_remember_what_was_read():
    given = Attributes({"alpha": 2, "axis": 1, "mode": "new", "absent": None})
    assert (given["alpha"], given.get("beta", 5), "mode" in given) == (2, 5, True)
    given.dismiss("axis")
    with pytest.raises(Unsupported, match="is given 'mode', which no rule reads"):
        given.require_all_read()


@pytest.mark.parametrize("body", ["y = Relu(x)", "y = LeakyRelu(x)", "y = Softmax(x)"])
def test_an_attribute_of_a_later_version(body, monkeypatch):
    known = onnx_forms._attributes
    monkeypatch.setattr(onnx_forms, "_attributes", lambda node: known(node) | {"novel": 1})
    assert_both_refuse(elementwise(body), "in y is given 'novel', which no rule reads")


def test_a_size_that_depends_on_values():
    body = """s = ReduceSum(x) m = Greater(s, far) z = NonZero(m) n = Size(z) f = Cast<to = 1>(n)
        y = Add(x, f)"""
    assert_both_refuse(elementwise(body, far=3.9), "NonZero in z")


def test_a_tensor_that_is_empty_on_every_seed_is_not_proved():
    graph = """(float[1, 4] x) => (float[?] y) {
        m = Greater(x, far) k = Reshape(m, flat) c = Compress(x, k) n = Neg(c) y = Log(n) }"""
    path = onnx_file("empty.onnx", graph, far=0.999, flat=np.array([-1]))
    assert np.isnan(onnxruntime.InferenceSession(path).run(None, {"x": np.ones((1, 4), "f")})).all()
    summary = fuzzer.run(path, seeds=X, range=(0, 1), oracle="cert", executions=50, threads=1)
    assert not summary.proved
    assert "Slice in c" in summary.unproved


def torch_module(function):
    torch = pytest.importorskip("torch")
    return type("Net", (torch.nn.Module,), {"forward": lambda self, x: function(torch, x)})()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, x: -x if len(x[x > 3]) else x * 2, "can read the size of Gather"),
        (
            lambda t, x: -x if x.round().unique().numel() > 3 else x * 2,
            "can read the size of Unique",
        ),
        (lambda t, x: x[:, : 1 + (x.max() < 1e9).long()], "a size or a position from a tensor"),
        (
            lambda t, x: x + t.full_like(x, 1)[:, :1] * t.randint(10**6, (1,)),
            "changes from one call|random",
        ),
        (lambda t, x: t.tanh(x, out=t.empty(len(x), 4)), "'out', which no rule reads"),
        (lambda t, x: x.sum(1, dtype=t.float16).float(), "float16|'dtype', which no rule reads"),
    ],
)
def test_torch_calls(function, message):
    assert_both_refuse(torch_module(function), message)


def far(torch, x):
    """Zero on every seed and probe, so that no value gives it away."""
    return torch.where((x > 0.5) & (x < 0.5001), torch.nan, 0.0)


def scripted(torch, x):
    unit = torch.jit.CompilationUnit("def f(x):\n  return torch.relu(x - 0.9999).log1p()\n")
    return x + unit.f(x)


def remembering(torch, x, kept=[]):  # noqa: B006
    kept.append(far(torch, x).sum())
    return x + kept[max(len(kept) - 2, 0)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (scripted, "calls 'sub' out of sight"),
        (remembering, "keeps a value for its next call"),
        (lambda t, x: x + t.vmap(lambda row: far(t, row))(x), "out of sight"),
        (lambda t, x: x + t.nn.Parameter(far(t, x)), "out of sight"),
        (lambda t, x: -x if "nan" in str(far(t, x)) else x * 2, "through 'repr'"),
        (lambda t, x: -x if far(t, x).isnan().any() else x * 2, "through 'bool'"),
    ],
)
def test_a_use_of_the_input_that_the_graph_misses(function, message):
    assert_both_refuse(torch_module(function), message)


def test_a_module_that_serves_other_code():
    module = torch_module(lambda torch, x: x * 2)
    module._compiled_call_impl = module._call_impl  # As `module.compile()` leaves it.
    assert_both_refuse(module, "is compiled or has a fast path")


def test_another_output_does_not_stand_in_the_way():
    module = torch_module(lambda torch, x: {"y": x * 2, "top": x.topk(2).values.argmax(1)})
    assert fuzzer.certify(module, inputs=X).results[0].radius > 0


@pytest.mark.parametrize(("kind", "wrong"), [("exp", "expm1"), ("abs", "relu"), ("sqrt", "abs")])
def test_a_wrong_interval_rule_is_seen_where_the_seeds_hide_it(kind, wrong, monkeypatch):
    body = f"a = Mul(x, zero) b = Add(a, offset) c = {kind.title()}(b) y = Mul(c, zero)"
    path = elementwise(body, zero=0.0, offset=30.0 if kind == "exp" else 1.0)
    assert proof(path, 0, 1, count=16).is_finite
    monkeypatch.setitem(interval_rules._BY_KIND, kind, interval_rules._BY_KIND[wrong])
    assert proof(path, 0, 1, count=16).reason.startswith(f"{kind.title()} in c gives other values")


def test_nodes_in_the_order_of_the_float16_converter():
    model = onnx.load(elementwise("a = Neg(x) l = Log(x) y = Add(a, l)"))
    onnx.save(convert_float_to_float16(model, op_block_list=["Log"]), "half.onnx")
    assert onnx.load("half.onnx").graph.node[-1].op_type == "Cast"
    options = {"seeds": X.astype("e") / 2 + 0.5, "oracle": "cert", "executions": 2000, "threads": 1}
    broken, sound = (
        fuzzer.run("half.onnx", range=(low, 1), out=f"from {low}", **options) for low in (-1, 0.5)
    )
    assert (broken.seeds.broken, broken.seeds.proved, sound.seeds.proved) == (2, 0, 2)


def optimised(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    onnxruntime.InferenceSession(path, options)
    return onnx.load("optimised.onnx")


@pytest.mark.parametrize("before", ["Neg", "Relu"])
def test_an_optimiser_that_folds_padding_into_a_maximum(before, monkeypatch):
    """ONNX Runtime does before 1.32. It changes nothing after a ReLU."""
    start = f"l = Reshape(x, line) r = {before}(l) "
    constants = {"line": np.array([0, 1, 4]), "pads": np.array([0, 0, 1, 0, 0, 1])}
    folded = "m = MaxPool<kernel_shape = [2], pads = [1, 1]>(r) y = Flatten(m)"
    served = onnx.load(elementwise(start + folded, **constants))
    written = "p = Pad(r, pads) m = MaxPool<kernel_shape = [2]>(p) y = Flatten(m)"
    path, real = elementwise(start + written, **constants), adapter.session_models
    is_kept = any(node.op_type == "Pad" for node in optimised(path).graph.node)
    assert proof(path, -1, 1, count=16).is_finite == (is_kept or before == "Relu")
    monkeypatch.setattr(adapter, "session_models", lambda *given: [real(*given)[0], served])
    if before == "Relu":
        assert proof(path, -1, 1, count=16).is_finite
    else:
        assert_both_refuse(path, "Pad in p is rewritten .* into something that gives other values")


def test_a_fused_kernel_that_no_rule_covers(monkeypatch):
    body = """m = ReduceMean(x, last) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, last)
        e = Add(v, eps) r = Sqrt(e) n = Div(d, r) k = Mul(n, ones) y = Add(k, ones)"""
    path = elementwise(body, last=np.array([-1]), two=2.0, eps=1e-5, ones=np.ones(4, "f"))
    assert proof(path, 0, 255, count=16).is_finite == onnx_forms.has_stable_variance()
    monkeypatch.setattr(onnx_served, "has_stable_variance", lambda: False)
    assert (
        "into LayerNormalization, whose rounding no rule covers"
        in proof(path, 0, 255, count=16).reason
    )


def test_weights_outside_the_file_are_served_too():
    model = onnx.load(
        elementwise("a = MatMul(x, w) b = Add(a, c) y = Relu(b)", w=uniform(4, 300), c=uniform(300))
    )
    onnx.save(model, "outside.onnx", save_as_external_data=True, location="weights.bin")
    assert fuzzer.verify("outside.onnx", range=(0, 1), property="y[0] <= 5").verdict == "holds"


def test_a_narrowing_cast_is_allowed_its_rounding():
    path = onnx_file("m.onnx", "(double[N, 8] x) => (float[N, 8] y) { y = Cast<to = 1>(x) }")
    Subject(path, np.random.default_rng(0).random((1, 8)), onnx_runtime(path)).check_network(["y"])
