"""The NaN objective from end to end, checked on ONNX Runtime itself."""

import csv

import numpy as np
import pytest
from models import causes, elementwise, onnx_file, outputs

import fuzzer

SEEDS = np.random.default_rng(0).uniform(0.4, 0.6, (3, 4)).astype("f")
CONSTANTS = {
    "zero": 0, "one": 1, "half": 0.5, "point": 0.37, "high": 0.9, "big": 100, "mask": -np.inf,
    "last": np.array([1]), "first": np.array([0]),
}  # fmt: skip


def fuzz(body, **options):
    path = elementwise(body, **CONSTANTS)
    return path, fuzzer.run(
        path, **{"seeds": SEEDS, "range": (0, 1), "executions": 60_000} | options
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Log(x)", "Log in y"),
        ("d = Sub(x, point) y = Div(one, d)", "Div in y"),
        ("d = Sub(high, x) y = Sqrt(d)", "Sqrt in y"),
        ("d = Sub(high, x) y = Pow(d, half)", "Pow in y"),
        ("d = Div(x, high) y = Acos(d)", "Acos in y"),
        ("z = Mul(x, big) e = Exp(z) y = Sub(e, e)", "Exp in e"),
        ("z = Mul(x, big) e = Exp(z) y = Tanh(e)", None),
        (
            "d = Sub(x, high) z = Mul(d, big) w = Mul(z, big) "
            "p = Sigmoid(w) q = Sub(one, p) y = Log(q)",
            "Log in y",
        ),
        ("c = Less(x, high) m = Where(c, mask, x) y = Softmax(m)", "Softmax in y"),
        ("c = Less(x, high) y = Where(c, x, mask)", None),
        ("c = Less(x, high) m = Where(c, x, mask) y = Mul(m, zero)", "Mul in y"),
        ("l = Log(x) c = Greater(x, zero) y = Where(c, l, zero)", None),
        (
            "d = Sub(x, half) l = Log(d) r = Relu(l) c = Greater(d, zero) y = Where(c, r, zero)",
            None,
        ),
        ("d = Sub(x, half) r = Sqrt(d) c = Equal(r, r) y = Where(c, r, zero)", None),
        ("d = Sub(x, half) r = Sqrt(d) c = IsNaN(r) y = Where(c, zero, r)", None),
        ("d = Sub(x, point) l = Log(d) c = Greater(x, zero) y = Where(c, l, zero)", "Log in l"),
        ("c = Less(x, high) m = Where(c, x, mask) y = ReduceMax(m, last)", "ReduceMax in y"),
        ("c = Less(x, high) f = Cast<to=1>(c) l = Log(f) y = Add(x, l)", None),
        (
            "d = Sub(x, half) l = Log(d) a = Greater(d, zero) b = Less(l, one) "
            "c = And(a, b) y = Where(c, x, zero)",
            None,
        ),
        ("a = Mul(x, big) b = Pow(a, big) y = Neg(b)", "Pow in b"),
    ],
)
def test_the_first_non_finite_operation_is_blamed(body, cause):
    path, summary = fuzz(body)
    assert causes(summary) == ({cause} if cause else set())
    for finding in summary.findings:
        assert not np.isfinite(outputs(path, finding)[0]).all()
        assert finding.details["repair"] and "operand" in finding.details


def test_a_swallowed_nan_is_said_as_such():
    path, summary = fuzz("d = Sub(high, x) r = Sqrt(d) c = Less(r, half) y = Where(c, one, zero)")
    assert causes(summary) == {"Sqrt in r, swallowed by Compare in c"}
    finding = summary.findings[0]
    assert finding.details["effect"] == "swallowed" and finding.details["operand"] < 0
    assert finding.inputs["x"].max() > 0.9 and np.isfinite(outputs(path, finding)[0]).all()


def test_a_seed_that_already_fails_is_reported_at_once():
    seeds = SEEDS.copy()
    seeds[1, 2] = 0
    finding = fuzz("y = Log(x)", seeds=seeds)[1].findings[0]
    assert (finding.seed, finding.parent, finding.executions, finding.change) == (1, None, 3, 0)
    assert (finding.details["operand"], finding.details["result"]) == (0, "-inf")


def test_each_cause_of_one_seed_is_its_own_finding():
    summary = fuzz("a = Log(x) d = Sub(high, x) b = Sqrt(d) y = Add(a, b)")[1]
    assert causes(summary) == {"Log in a", "Sqrt in b"} and len(summary.findings) == 6


def test_findings_stay_in_the_ball_around_their_own_seed():
    body = "d = Sub(x, point) y = Log(d)"
    summary = fuzz(body, epsilon=0.05)[1]
    reachable = set(np.flatnonzero(SEEDS.min(axis=1) - 0.05 < 0.37))
    assert {finding.seed for finding in summary.findings} == reachable != {0, 1, 2}
    for finding in summary.findings:
        assert np.abs(finding.inputs["x"].astype(float) - SEEDS[finding.seed]).max() <= 0.05


def test_the_edge_of_the_ball_is_reached():
    assert fuzz("y = Log(x)", seeds=np.full((1, 4), 0.3, "f"), epsilon=0.3)[1].findings


def test_a_softmax_shifted_by_the_wrong_maximum_is_not_taken_for_a_stable_one():
    body = """r = Reshape(x, pairs) a = Mul(r, big) z = Add(a, a)
        m = ReduceMax(z, both) s = Sub(z, m)
        e = Exp(s) t = ReduceSum(e, inner) p = Div(e, t) y = Flatten(p)"""
    axes = {"pairs": np.array([-1, 2, 2]), "both": np.array([1, 2]), "inner": np.array([2])}
    summary = fuzzer.run(
        elementwise(body, big=100, **axes), seeds=SEEDS, range=(0, 1), executions=30_000
    )
    assert causes(summary) == {"Div in p"}


def test_overflow_in_plain_arithmetic_is_found():
    summary = fuzz("a = Mul(x, x) b = Mul(a, a) y = Mul(b, b)", range=(0, 1e5))[1]
    assert causes(summary) == {"Mul in y"}


def test_an_overflowing_sum_of_products_blames_no_single_operand():
    graph = "(float[N, 4] x) => (float[N, 1] y) { y = MatMul(x, w) }"
    path = onnx_file("m.onnx", graph, w=np.full((4, 1), 1e38, "f"))
    (finding,) = fuzzer.run(path, seeds=SEEDS[:1], range=(0, 1), max_findings=1).findings
    assert finding.details["result"] == "inf" and "operand" not in finding.details


def test_an_integer_beside_a_float_is_frozen_unless_named():
    path = onnx_file(
        "m.onnx",
        "(float[N, 4] x, int64[N, 1] k) => (float[N, 4] y) { f = Cast<to=1>(k) y = Div(x, f) }",
    )
    options = {"seeds": {"x": SEEDS, "k": [[3], [4], [5]]}, "executions": 30_000}
    assert not fuzzer.run(path, **options).findings
    assert causes(fuzzer.run(path, mutate="k", range={"k": (0, 9)}, **options)) == {"Div in y"}


def test_the_body_of_a_branch_is_blamed_as_a_whole():
    summary = fuzz(
        """top = ReduceMax<keepdims=0>(x) yes = Less(top, big)
        y = If(yes) <then_branch = a () => (float[N, 4] l) { l = Log(x) },
                     else_branch = b () => (float[N, 4] n) { n = Neg(x) }>"""
    )[1]
    assert causes(summary) == {"If in y"}


@pytest.mark.slow
def test_the_reference_faults(data):
    with (data / "faults/cases.csv").open() as file:
        cases = list(csv.DictReader(file))
    for case in cases:
        path = data / "faults" / f"{case['name']}.onnx"
        summary = fuzzer.run(
            path,
            seeds=path.with_suffix(".seeds.npy"),
            range=(float(case["low"]), float(case["high"])),
            epsilon=float(case["epsilon"]) if case["epsilon"] else None,
            executions=100_000,
        )
        named = {finding.details["operation"] for finding in summary.findings}
        assert named == set(filter(None, [case["faulty_op"]])), case["name"]
        assert all(not np.isfinite(outputs(path, f)[0]).all() for f in summary.findings)
