"""What a GPU changes, on fake CUDA tensors."""

from dataclasses import replace

import numpy as np
import pytest

import fuzzer
from fuzzer.engine.worker import Worker
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.gpu_use import GpuUse

torch = pytest.importorskip("torch")
from fake_cuda import CudaTensor, fake_gpu  # noqa: E402

SEEDS = np.random.default_rng(0).random((4, 1, 6, 6), "f")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(GpuUse, "retreat", lambda *_: False)  # A misplaced tensor must fail.
    with fake_gpu(monkeypatch) as properties:
        yield properties


@pytest.fixture
def steps(monkeypatch):
    """The worker, the task, the result and the number of waits for the device."""
    seen, step = [], Worker.step

    def watched(self, task):
        before, result = CudaTensor.waits, step(self, task)
        seen.append((self, task, result, CudaTensor.waits - before))
        return result

    monkeypatch.setattr(Worker, "step", watched)
    return seen


def classifier(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3))


def fuzz(model, **options):
    return fuzzer.run(model, **{"seeds": SEEDS, "executions": 2000, "batch_size": 32} | options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": "coverage", "coverage": "logits"},
        {"objective": "quantization", "against": "bfloat16"},
        {"objective": "differential", "against": classifier(1)},
        {"objective": "metamorphic", "relation": "bounded"},
    ],
    ids=lambda options: options.get("objective", "nan"),
)
def test_a_mutation_step_waits_once_and_then_only_for_the_rows_that_it_keeps(gpu, steps, options):
    summary = fuzz(classifier(), guidance=False, executions=300, **options)
    assert summary.corpus_size > len(SEEDS) or summary.findings
    assert len(steps) > 5
    for _, _, result, waits in steps:
        assert waits == 1 + bool(len(result.candidates.origins)) + len(result.suspects)


def test_the_guided_stages_compare_twins_on_the_device(gpu):
    options = {"seeds": SEEDS[:1], "epsilon": 0.5, "executions": 200, "task": "classification"}
    summary = fuzz(classifier(), objective="quantization", against="bfloat16", **options)
    assert summary.stages["gradient"] and summary.stages["boundary"] and summary.findings
    for finding in summary.findings:
        x = torch.tensor(finding.inputs["x"]).reshape(1, -1)
        assert classifier()(x).argmax() != classifier().bfloat16()(x.bfloat16()).argmax()


def test_a_model_of_another_runtime_keeps_a_comparison_on_the_host(gpu):
    summary = fuzz(
        classifier(), objective="differential", against=lambda x: x[:, 0, 0, :3], max_findings=1
    )
    assert summary.findings


def test_the_rows_that_are_queried_are_those_furthest_from_their_parents(device):
    scores = np.float32([5, 9, 1, 7, 8, 3])
    wanted = np.array([True, False, True, True, True, False])
    rows = device.fetch(device.shortlist(device.put(scores), device.put(wanted), 3))
    assert sorted(rows) == ([0, 2, 3, 4] if device.is_host else [0, 3, 4])


def test_the_batch_is_fitted_to_the_memory(gpu, steps):
    sizes = []
    for memory in 1 << 20, 1 << 23, 80 << 30:
        gpu.total_memory = memory
        fuzz(classifier(), batch_size=None, executions=8)
        sizes.append(steps[-1][0]._components.batch_size)
    assert sizes == [128, 1024, 32768]


class Cramped(torch.nn.Module):
    most = 1 << 30

    def forward(self, x):
        if len(x) > self.most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return x.flatten(1)[:, :3]


@pytest.mark.parametrize("as_function", [False, True])
def test_a_lack_of_memory_is_no_finding_and_a_smaller_step_works(gpu, steps, as_function):
    module = Cramped()
    fuzz(
        (lambda x: module(torch.tensor(x))) if as_function else module,
        guidance=False,
        executions=1300,
    )
    worker, task, *_ = next(each for each in steps if each[1].inputs == 32)
    module.most = 16
    with pytest.raises(MemoryError, match="Tried to allocate") as caught:
        worker.step(task)
    assert caught.value.__context__ is None  # Its frames would hold the batch.
    result = worker.step(replace(task, inputs=16))
    assert result.executions == 16 and not result.suspects


def test_each_runtime_has_its_own_words_for_a_lack_of_memory():
    jax = pytest.importorskip("jax")
    for allocate in np.empty, torch.empty, lambda n: jax.numpy.zeros(n).block_until_ready():
        with pytest.raises(Exception) as caught:
            allocate((1 << 25, 1 << 25))
        assert shortage(caught.value)
    assert not shortage(RuntimeError("429 RESOURCE_EXHAUSTED: quota exceeded"))


def test_a_finding_records_its_device_and_a_replay_elsewhere_says_so(gpu):
    summary = fuzz(classifier(), objective="misclassification", epsilon=0.5, max_findings=1)
    assert summary.findings[0].environment.items() >= {"device": "gpu", "tf32": "conv"}.items()
    assert not fuzzer.reproduce(summary.directory, model=classifier()).differences
    again = fuzzer.reproduce(summary.directory, model=classifier(), device="cpu")
    assert again.reproduced and "device: was gpu, is cpu" in again.differences


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_an_error(faulty):
    for model, seeds in (classifier(), SEEDS), (np.sqrt, SEEDS), (faulty["model"], faulty["seeds"]):
        with pytest.raises(fuzzer.InputError, match=r"no GPU to use here\. Use --device cpu"):
            fuzz(model, seeds=seeds, device="gpu")
    with pytest.raises(fuzzer.InputError, match="no GPU to use here"):
        fuzzer.certify(classifier(), inputs=SEEDS, device="gpu")
