import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import elementwise, load
from scipy import special

from fuzzer.graph.risks import Risks
from fuzzer.graph.rounding import error_of
from fuzzer.graph.softmax import logits

CONSTANTS = {"one": 1, "eps": 1e-6, "lost": 1e-9, "half": 0.5, "two": 2, "last": np.array([1])}
CONSTANTS["minus"] = -1
ONES = np.ones((2, 4), "f")
SHIFTED = "m = ReduceMax(x, last) s = Sub(x, m) e = Exp(s) t = ReduceSum(e, last)"


def analyse(body):
    model = load(elementwise(body, **CONSTANTS), x=ONES)
    return model, Risks(model.graph, model.info, gradients=False)


@pytest.mark.parametrize(
    ("body", "risky"),
    [
        ("y = Log(x)", ["log"]),
        ("s = Mul(x, x) y = Sqrt(s)", []),
        ("s = Mul(x, x) y = Log(s)", ["log"]),
        ("s = Abs(x) t = Add(s, eps) y = Log(t)", []),
        ("p = Sigmoid(x) q = Sub(one, p) r = Add(q, eps) y = Log(r)", ["log"]),
        ("p = Sigmoid(x) q = Sub(one, p) r = Add(q, half) y = Log(r)", []),
        ("s = Abs(x) t = Sum(one, lost, s, minus) y = Log(t)", ["log"]),
        ("s = Abs(x) t = Add(s, eps) c = CumSum<exclusive = 1>(t, last) y = Log(c)", ["log"]),
        ("c = Clip(x, minus, one) y = Acos(c)", []),
        ("p = Sigmoid(x) q = Sub(p, lost) r = Sub(one, q) y = Log(r)", ["log"]),
        ("t = Tanh(x) y = Acos(t)", ["acos"]),
        ("y = Div(x, two)", []),
        ("y = Pow(x, two)", []),
        ("y = Pow(x, half)", ["pow"]),
        ("y = Softmax(x)", []),
        (f"{SHIFTED} y = Div(e, t)", []),
        (f"{SHIFTED} l = Log(t) y = Sub(s, l)", []),
        ("e = Exp(x) t = ReduceSum(e, last) y = Div(e, t)", ["exp", "div"]),
    ],
)
def test_only_operations_that_can_fail_are_risky(body, risky):
    assert [risk.op.kind for risk in analyse(body)[1].risky] == risky


STEPS = [
    "Relu({0})", "Abs({0})", "Neg({0})", "Sigmoid({0})", "Tanh({0})", "Exp({0})", "Sqrt({0})",
    "Log({0})", "Mul({0}, {0})", "Add({0}, eps)", "Sub(one, {0})", "Mul({0}, {1})", "Div({0}, {1})",
    "Sub({0}, {1})", "Max({0}, half)", "Clip({0}, eps, two)", "Softmax({0})", "Pow({0}, two)",
    "ReduceSum({0}, last)", "ReduceMean({0}, last)", "Reciprocal({0})",
]  # fmt: skip


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6))
def test_bounds_hold_on_the_real_runtime(steps):
    names = ["x", "x", *(f"t{number}" for number in range(len(steps)))]
    body = " ".join(
        f"{names[i + 2]} = {step.format(names[i + 1], names[i])}" for i, step in enumerate(steps)
    )
    model, risks = analyse(f"{body} y = Identity({names[-1]})")
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(500, 4)) * 10 ** generator.uniform(-3, 2, (500, 1))
    tensors = model.run({"x": inputs.astype("f")}, [t for t in model.graph.tensors if t in names])
    sound = np.all([np.isfinite(values).all(axis=1) for values in tensors.values()], axis=0)
    for name, values in tensors.items():
        low, high = risks.bounds[name]
        normal = np.where(abs(values) < np.finfo("f").tiny, 0, values)[sound]
        assert ((low <= normal) & (normal <= high)).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("z = Neg(x) y = Softmax(z)", ["z"]),
        ("z = Neg(x) y = Sigmoid(z)", ["z"]),
        ("z = Neg(x) e = Exp(z) t = ReduceSum(e, last) y = Div(e, t)", ["z"]),
        (f"{SHIFTED} y = Div(e, t)", ["x"]),
        ("z = Softmax(x) y = Neg(z)", ["y"]),
    ],
)
def test_logits_are_found_before_any_final_softmax(body, expected):
    assert logits(analyse(body)[0].graph) == expected


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("Sigmoid", special.expit),
        ("Tanh", np.tanh),
        ("Atan", np.arctan),
        ("Exp", np.exp),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_the_runtimes_functions_keep_to_their_allowance(name, exact):
    x = np.linspace(-80, 80, 2**20, dtype="f").reshape(-1, 4)
    (y,) = onnxruntime.InferenceSession(elementwise(f"y = {name}(x)")).run(None, {"x": x})
    error = error_of(name.lower(), 2.0**-24, 2.0**-126)
    low, high = error.around(*[exact(x.astype(float))] * 2)
    assert ((low <= y) & (y <= high)).all()
