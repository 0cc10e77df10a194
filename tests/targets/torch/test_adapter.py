import numpy as np
import pytest
from models import causes, load

import fuzzer

torch = pytest.importorskip("torch")
nn = torch.nn
SEEDS = np.random.default_rng(0).uniform(0.4, 0.6, (2, 6)).astype("f")


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def module_of(function):
    return nn.Sequential(nn.Dropout(0.5), Apply(function))


def fuzz(model, **options):
    return fuzzer.run(
        model,
        **{"seeds": SEEDS, "range": (0, 1), "executions": 12_000, "batch_size": 256} | options,
    )


def in_place(x):
    y = x - 0.1
    y.sqrt_()
    y *= 2
    return y


FAULTS = [
    (lambda x: torch.log(torch.softmax(200 * x, 1)), "Log in 1"),
    (lambda x: torch.log_softmax(200 * x, 1), None),
    (lambda x: (1 - torch.sigmoid(400 * (x - 0.9))).log(), "Log in 1"),
    (lambda x: x / x.norm(dim=1, keepdim=True), "Div in 1"),
    (lambda x: x / x.norm(dim=1, keepdim=True).clamp(min=1e-6), None),
    (lambda x: (0.9 - x) ** 0.5, "Pow in 1"),
    (lambda x: x.masked_fill(x < 0.1, -torch.inf).softmax(1), "Softmax in 1"),
    (lambda x: x.masked_fill(x < 0.1, -torch.inf), None),
    (lambda x: torch.where(x > 0.5, torch.log(x - 0.5), 0), None),
    (lambda x: torch.nan_to_num(torch.log(x - 0.5)), None),
    (in_place, "Sqrt in 1"),
]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(("function", "cause"), FAULTS)
def test_modules_and_exports_are_looked_into(function, cause, exported):
    module = model = module_of(function)
    if exported:
        model = torch.export.export(module.eval(), (torch.tensor(SEEDS[:1]),))
    summary = fuzz(model)
    assert causes(summary) == ({cause} if cause else set())
    assert module.training != exported and "forward" not in vars(module[1])
    for finding in summary.findings:
        assert not module.eval()(torch.tensor(*finding.inputs.values())[None]).isfinite().all()


@pytest.mark.parametrize(("batch", "flat"), [(1, False), (1, True), (3, False), (None, False)])
def test_an_export_takes_any_number_of_rows_and_has_gradients(batch, flat):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(6, 4), nn.ReLU(inplace=True), Apply(lambda x: x.view(1, 4) if flat else x)
    )
    dynamic = None if batch else [{0: torch.export.Dim("n")}]
    torch.export.save(
        torch.export.export(module, (torch.zeros(batch or 2, 6),), dynamic_shapes=dynamic), "m.pt2"
    )
    rows = np.random.default_rng(0).normal(size=(5, 6)).astype("f")
    model = load("m.pt2", input_1=rows)
    x = torch.tensor(rows, requires_grad=True)
    before_relu = module[0](x)
    found = model.run({"input_1": rows}, ["0", "output"])
    assert model.batched != flat
    np.testing.assert_allclose(found["0"], before_relu.detach(), atol=1e-6)
    np.testing.assert_allclose(found["output"], before_relu.relu().detach(), atol=1e-6)
    slopes = model.pullback({"input_1": rows}, {"output": np.ones((5, 4), "f")})
    np.testing.assert_allclose(
        slopes["input_1"], torch.autograd.grad(before_relu.relu().sum(), x)[0], atol=1e-6
    )


def test_an_export_is_a_pickle():
    torch.export.save(torch.export.export(Apply(torch.log), (torch.ones(1, 6),)), "m.pt2")
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzz("m.pt2")
    directory = fuzz("m.pt2", trust=True).directory
    assert fuzzer.reproduce(directory, trust=True).reproduced == 2


def test_non_finite_gradients_and_no_trace_on_the_weights():
    module = nn.Sequential(nn.Linear(6, 3, bias=False), Apply(lambda x: (x * x).sum(1).sqrt()))
    assert causes(fuzz(module, gradients=True)) == {"gradient of Sqrt in 1"}
    assert module[0].weight.grad is None


def test_a_module_in_memory_is_passed_again_and_recognised():
    module = nn.Sequential(nn.Linear(6, 3), Apply(torch.log))
    directory = fuzz(module).directory
    with pytest.raises(fuzzer.InputError, match="in memory only"):
        fuzzer.resume(directory)
    assert fuzzer.resume(directory, model=module, executions=13_000).executions == 13_000
    with pytest.raises(fuzzer.InputError, match="has changed"):
        fuzzer.resume(directory, model=nn.Sequential(nn.Linear(6, 3), Apply(torch.log)))


def test_a_mask_follows_its_tokens():
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(50, 4)

        def forward(self, input_ids, attention_mask):
            weights = attention_mask[..., None]
            return {"mean": (self.table(input_ids) * weights).sum(1) / weights.sum(1)}

    ids = np.array([[7, 49, 3, 0, 0], [5, 1, 0, 0, 0]])
    seeds = {"input_ids": ids, "attention_mask": (ids != 0).astype(int)}
    summary = fuzz(Pooled(), seeds=seeds, range=None)
    assert causes(summary) == {"Div in the model"}
    assert not any(values.any() for values in summary.findings[0].inputs.values())


def test_the_device_path_runs_on_torch_tensors(monkeypatch):
    monkeypatch.setattr("fuzzer.targets.torch.adapter.find_gpu", lambda: torch.device("cpu"))
    summary = fuzz(module_of(lambda x: torch.sqrt(5.5 - x.sum(1))), device="gpu")
    assert summary.seeds.broken == 2 and summary.findings[0].environment["device"] == "gpu"


def test_an_overflow_behind_a_normalisation_is_sought_in_float16():
    torch.manual_seed(0)
    wide = torch.nn.Linear(300, 8, bias=False)
    with torch.no_grad():
        wide.weight.copy_(230 * torch.randn(8, 300).sign())
    model = torch.nn.Sequential(wide, torch.nn.LayerNorm(8), torch.nn.Linear(8, 2)).eval()
    seeds = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 300)).astype("f")
    summary = fuzzer.run(model, seeds=seeds, range=(-1, 1), precision="float16", executions=5000)
    assert summary.seeds.broken == 2
    for finding in summary.findings:
        assert model.half()(torch.tensor(finding.inputs["x"]).half()).isnan().all()
