"""NaNs inside library operations, loops and half precision, checked on the runtimes themselves."""

import copy
import re

import nan_bodies
import numpy as np
import pytest
from models import causes, elementwise, outputs

import fuzzer

torch = pytest.importorskip("torch")
nan_models = pytest.importorskip("nan_models")
functional = torch.nn.functional
CASES = nan_models.CASES
ORDINARY = np.random.default_rng(0).uniform(-1, 1, (4, 8)).astype("f")


def breaks(model, finding, options):
    """Whether PyTorch itself raises, or gives a NaN, a bad gradient or a wrong number."""
    row = torch.tensor(finding.inputs["x"][None], requires_grad=True)
    try:
        exact = model(row)
    except (ValueError, torch.linalg.LinAlgError):
        return True
    if options.get("gradients"):
        return not torch.autograd.grad(exact.sum(), row)[0].isfinite().all()
    if options.get("precision"):
        return not (copy.deepcopy(model).half()(row.half()) - exact).abs().max() < 0.05
    if finding.details["effect"] == "wrapped":
        return not torch.equal(
            exact, nan_models.Net(model.body, {"colour": lambda: model.colour}, True)(row)
        )
    return "batch" in finding.details or not exact.isfinite().all()


@pytest.mark.parametrize("name", CASES)
def test_a_known_fault_is_found_with_its_operation_and_repair(name):
    case, options = CASES[name], CASES[name].campaign(safe=False)
    finding, *_ = fuzzer.run(**options, executions=5000, max_findings=1).findings
    assert finding.parent is not None
    assert re.search(case.cause, finding.cause) and case.repair in finding.details["repair"]
    assert breaks(options["model"], finding, options)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_its_repaired_twin_is_quiet(name):
    assert not fuzzer.run(**CASES[name].campaign(safe=True), executions=3000).findings


def in_half(body, limit=300):
    model = nan_models.Net(lambda net, x, safe: body(x), {}, False)
    options = {"seeds": ORDINARY, "range": (-limit, limit), "executions": 1000}
    return fuzzer.run(model, precision="float16", **options)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: (x * x).sigmoid(),
        lambda x: 1 / (1 + x.exp()),
        lambda x: (x * x).clamp(max=6),
        lambda x: torch.where(x.abs() < 10, x * x, x),
        lambda x: x.masked_fill(torch.arange(8) > 4, -torch.inf).softmax(dim=1),
    ],
)
def test_an_overflow_that_leaves_the_answer_alone_is_no_finding(body):
    assert not in_half(body).findings


def test_an_overflow_inside_a_library_call_is_found_by_its_harm():
    summary = in_half(functional.normalize, limit=40_000)
    assert causes(summary) == {"Normalize in the model, silent overflow"}
    row = torch.tensor(summary.findings[0].inputs["x"][None])
    assert not functional.normalize(row.half()).any() and functional.normalize(row).any()


def test_a_model_that_is_written_in_half_is_judged_by_its_float32_copy():
    options = CASES["variance_in_half"].campaign(safe=False) | {"precision": None}
    summary = fuzzer.run(**options | {"model": options["model"].half()}, executions=500)
    assert causes(summary) == {"Pow in the model, silent overflow"}


def test_a_nan_that_marks_a_missing_value_is_no_finding():
    def body(net, x, safe):
        return torch.where((x > 0) | (torch.arange(8) == 0), x, torch.nan).nanmean(dim=1)

    model = nan_models.Net(body, {}, False)
    assert not fuzzer.run(model, seeds=ORDINARY, range=(-1, 1), executions=300).findings


@pytest.mark.slow
def test_an_exported_conditional_is_followed_and_never_proved():
    def body(net, x, safe):
        return torch.cond(x.sum() > 7, lambda v: (v - 0.9).sqrt(), lambda v: v + 1, (x,))

    program = torch.export.export(nan_models.Net(body, {}, False), (torch.tensor(ORDINARY[:1]),))
    summary = fuzzer.run(program, seeds=ORDINARY, range=(-1, 1), executions=2000, oracle="cert")
    assert causes(summary) == {"Sqrt in the model"} and not summary.proved


def test_a_mask_that_overflows_with_its_score_is_named():
    def attend(x, value):
        return (x + torch.full((8,), value, dtype=x.dtype)).softmax(dim=1)

    (finding, *_) = in_half(lambda x: attend(x, -65504), limit=20).findings
    assert finding.cause == "Add in the model" and "smaller mask" in finding.details["repair"]
    assert (finding.inputs["x"] < -15.9).all()
    assert not in_half(lambda x: attend(x, -1e4), limit=20).findings


@pytest.mark.parametrize("name", nan_bodies.ONNX_CASES)
def test_onnx_bodies_are_looked_into(name):
    options = {"seeds": nan_bodies.SEEDS, "range": (-3, 3), "executions": 5000, "max_findings": 1}
    path = nan_bodies.onnx_model(name, False, "broken.onnx")
    (finding, *_) = fuzzer.run(path, **options).findings
    assert finding.cause == nan_bodies.ONNX_CASES[name][0]
    assert name == "function" or finding.details["inner"] in ("Sqrt", "Log", "Div")
    assert not np.isfinite(outputs(path, finding)[0]).all()
    assert not fuzzer.run(nan_bodies.onnx_model(name, True, "sound.onnx"), **options).findings


def test_onnx_is_searched_in_bfloat16_whose_tensors_cannot_be_read():
    path = elementwise("z = Mul(x, two) y = Acos(z)", two=2)
    options = {"seeds": ORDINARY[:, :4] / 4, "range": (-1, 1), "executions": 300}
    assert causes(fuzzer.run(path, precision="bfloat16", **options)) == {"Acos in y"}


def test_a_branch_that_raises_where_it_is_not_taken_does_no_harm():
    path = elementwise(
        """top = ReduceMax<keepdims=0>(x) never = Greater(top, far)
        y = If(never) <
            then_branch = high () => (float[n, 4] a) { g = Gather(x, outside) a = Log(g) },
            else_branch = low () => (float[n, 4] b) { b = Identity(x) }>""",
        far=5.0,
        outside=np.array([99]),
    )
    summary = fuzzer.run(path, seeds=ORDINARY[:, :4], range=(-1, 1), executions=500)
    assert summary.executions == 500 and not summary.findings
