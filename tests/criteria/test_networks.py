import numpy as np
import pytest
from models import mlp, uniform

import fuzzer

torch = pytest.importorskip("torch")
nn = torch.nn


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(1, 5, 3), nn.BatchNorm2d(5), nn.ReLU(True)
        self.lstm, self.dense, self.out = (
            nn.LSTM(5, 7, batch_first=True),
            nn.Linear(7, 4),
            nn.Linear(4, 3),
        )

    def parts(self, x):
        image = self.act(self.norm(self.conv(x)))
        states = self.lstm(image.flatten(2).transpose(1, 2))[0]
        before = self.dense(states[:, -1])
        return image, states, before * torch.sigmoid(before)

    def forward(self, x):
        return torch.sigmoid(self.out(self.parts(x)[-1]))


def test_channels_states_and_composite_activations_are_neurons():
    torch.manual_seed(0)
    model, inputs = Mixed().eval(), uniform(20, 1, 8, 8)
    with torch.no_grad():
        image, states, last = model.parts(torch.tensor(inputs))
    means = [image.mean((2, 3)), states.mean(1), last]
    result = fuzzer.coverage(model, inputs=inputs, criterion="neuron", threshold=0.05)
    dead = [np.flatnonzero((each <= 0.05).all(0)).tolist() for each in means]
    assert [(layer.neurons, layer.dead) for layer in result.layers] == list(
        zip([5, 7, 4], dead, strict=True)
    )
    per_unit = fuzzer.coverage(model, inputs=inputs, criterion="neuron", per_unit=True)
    assert per_unit.criteria["neuron"].covered == sum(
        (t > 0).any(0).sum() for t in (image, states, last)
    )


def network():
    torch.manual_seed(0)
    layers = (
        nn.Flatten(),
        nn.Linear(64, 16),
        nn.ReLU(),
        nn.Linear(16, 12),
        nn.ReLU(),
        nn.Linear(12, 3),
    )
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"criterion": "neuron", "scaled": True, "threshold": 0.75}, {}),
        ({"criterion": "tknc"}, {"constraint": "natural"}),
        ({"criterion": "kmnc", "sections": 5, "profile": uniform(50, 8, 8, seed=2)}, {}),
        ({"criterion": "nbc", "profile": uniform(50, 8, 8, seed=2)}, {}),
        ({"criterion": "ss"}, {}),
        ({"criterion": "vv"}, {}),
    ],
)
def test_generated_inputs_raise_the_criterion_when_measured_afresh(options, extra):
    model, seeds, options = network(), uniform(2, 8, 8), dict(options)
    name = options.pop("criterion")
    summary = fuzzer.run(
        model, objective="coverage", coverage=name, seeds=seeds, executions=2500, **options, **extra
    )
    assert fuzzer.export(summary.directory, npz="tests.npz") == summary.corpus_size
    before, after = (
        fuzzer.coverage(model, inputs=rows, criterion=name, **options).criteria[name].covered
        for rows in (seeds, "tests.npz")
    )
    assert before == summary.coverage["by_seeds"] < summary.coverage["covered"] <= after + 1
    assert not summary.findings and ("policy" in summary.stages) == (name not in ("ss", "vv"))
    if name == "ss":
        assert after > 100
    assert (
        fuzzer.resume(summary.directory, model=model, executions=2600).coverage["covered"]
        >= summary.coverage["covered"]
    )


def test_generation_needs_no_gradient_and_a_criterion_guides_other_objectives(faulty):
    options = {"seeds": uniform(1, 6), "range": (0, 1), "coverage": "tknc", "executions": 3000}
    model, layers = mlp()
    summary = fuzzer.run(model, objective="coverage", **options)
    assert summary.coverage["covered"] >= len(set(layers(uniform(20_000, 6))[0].argmax(axis=1)))
    assert (
        fuzzer.run(model, objective="misclassification", epsilon=1, **options).coverage["covered"]
        > 1
    )


@pytest.mark.parametrize("twin", ["float16", "bfloat16", "autocast", "int8"])
def test_a_module_has_twins_and_is_left_as_it_was(twin):
    model = network()
    options = {
        "seeds": uniform(4, 8, 8),
        "epsilon": 1,
        "executions": 1500,
        "task": "classification",
    }
    summary = fuzzer.run(model, objective="quantization", against=twin, **options)
    assert summary.findings and model[1].weight.dtype == torch.float32
    assert fuzzer.reproduce(summary.directory, model=model).reproduced == len(summary.findings)
