"""`--device auto` never breaks a model that works on the CPU."""

import numpy as np
import pytest

import fuzzer
from fuzzer.campaign.stored import open_store
from fuzzer.record import Record

torch = pytest.importorskip("torch")
from fake_cuda import fake_gpu  # noqa: E402

SEEDS = np.random.default_rng(0).random((4, 3), "f")
OFFSET = torch.tensor([0.5, 0.4, 0.3])


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    with fake_gpu(monkeypatch):
        yield


class Root(torch.nn.Module):
    """NaN where the inputs sum to more than 2.9. `before` changes them first."""

    def __init__(self, before=lambda self, x: x):
        super().__init__()
        self.before, self.gain = before, torch.nn.Parameter(torch.ones(3))
        self.plain = {"scales": [torch.ones(3)]}

    def forward(self, x):
        return torch.sqrt(2.9 - (self.before(self, x) * self.gain).sum(1, keepdim=True))


def search(model, **options):
    """The summary, and where its findings were made."""
    summary = fuzzer.run(model, seeds=SEEDS, range=(0, 1), executions=600, **options)
    assert {finding.cause for finding in summary.findings} == {"Sqrt in the model"}
    return summary, summary.findings[-1].environment["device"]


def notices(summary):
    return " ".join(line for line in summary.warnings if "GPU" in line)


def test_plain_attributes_move_with_the_weights_and_the_callers_module_stays():
    model = Root(lambda self, x: x * self.plain["scales"][0])
    summary, device = search(model)
    assert device == "gpu" and not notices(summary)
    assert model.gain.device.type == model.plain["scales"][0].device.type == "cpu"


def test_an_exported_program_is_not_moved_in_place():
    class Weightless(torch.nn.Module):
        def forward(self, x):
            return torch.sqrt(2.9 - (x * torch.ones(3)).sum(1, keepdim=True))

    for module in Root(), Weightless():
        program = torch.export.export(module, (torch.zeros(1, 3),))
        before = str(program.graph)
        fuzzer.run(program, seeds=SEEDS, executions=8)
        assert str(program.graph) == before
        assert all(each.device.type == "cpu" for each in program.state_dict.values())


def test_a_model_that_fails_on_the_gpu_leaves_it_unless_the_user_insists():
    model = Root(lambda _, x: x + OFFSET - OFFSET)
    summary, device = search(model)
    assert device == "cpu" and "The CPU is used" in notices(summary)
    assert "same device" in notices(summary)
    with pytest.raises(fuzzer.InputError, match=r"same device.*Use --device cpu"):
        search(model, device="gpu")
    assert "The CPU is used" in fuzzer.coverage(model, inputs=SEEDS, criterion="ann").warnings[0]


def test_a_model_that_answers_otherwise_on_the_gpu_leaves_it():
    summary, device = search(Root(lambda _, x: x * (0.5 if x.is_cuda else 1)))
    assert device == "cpu" and "other answers" in notices(summary)


def test_a_model_that_works_only_on_the_gpu_stays_there():
    summary, device = search(Root(lambda _, x: x * torch.ones(3, device=torch.device("cuda", 0))))
    assert device == "gpu" and not notices(summary)


def test_a_fault_of_the_gpu_in_the_midst_of_a_search_is_no_finding():
    def fails_later(_, x):
        if x.is_cuda and len(x) > len(SEEDS):
            raise RuntimeError("CUDA error: device-side assert triggered")
        return x

    summary, device = search(Root(fails_later))
    assert device == "cpu" and "device-side assert" in notices(summary)


def test_a_part_that_needs_numpy_leaves_only_the_model_on_the_gpu():
    def shift(batch, draws):
        return {name: np.asarray(rows) + np.float32(0.2) for name, rows in batch.items()}

    summary, device = search(Root(), mutators=[shift], guidance=False)
    assert device == "gpu" and "Only the model runs on the GPU" in notices(summary)


def test_an_int8_twin_stays_on_the_cpu():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2))
    with pytest.warns((DeprecationWarning, UserWarning)):
        kernels = torch.ao.quantization.quantize_dynamic(model)
    for twin in "int8", kernels:
        options = {"against": twin, "tolerance": 0.0003, "executions": 40}
        summary = fuzzer.run(model, seeds=SEEDS, objective="quantization", **options)
        with open_store(summary.directory) as store:
            record = Record.of(store)
        devices = [each.environment["device"] for each in (record.model, *record.against)]
        assert devices == ["gpu", "cpu"] and summary.findings and not notices(summary)
