"""Faults at other sizes and in grown weights: python benchmarks/sizes.py [PART ...]

The parts are faults, weights, cost and large. That one needs MODELS, the folder into which
large_models.py has exported resnet50.
"""

import os
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import torch
from common import (
    DATA,
    SCRATCH,
    campaign,
    header,
    median_ratio,
    rate,
    row,
    run_parts,
    side_by_side,
    verdict,
)
from torch import nn
from torch.nn.functional import interpolate

BUDGET, ROUNDS = 5000, 3
CLIPS = np.random.default_rng(0).normal(size=(16, 4, 20)).astype("f").clip(-3, 3)
KINDS = {  # The objective, the fault and its repair, each after a convolution with a window of 5.
    "`std` of one frame": ("nan", lambda h: h.std(2), lambda h: h.std(2, correction=0)),
    "A traced length": ("differential", lambda h: h.sum(2) / len(h[0, 0]), lambda h: h.mean(2)),
    "A traced reshape": (
        "differential",
        lambda h: h.reshape(-1, 6, int(h.shape[2])).mean(2),
        lambda h: h.reshape(-1, 6, h.shape[2]).mean(2),
    ),
    "A traced branch": (
        "differential",
        lambda h: h.mean(2) if h.shape[2] <= 32 else h[:, :, ::2].mean(2),
        lambda h: h[:, :, ::2].mean(2),
    ),
    "A traced output size": (
        "differential",
        lambda h: interpolate(h, size=2 * int(h.shape[2])),
        lambda h: interpolate(h, scale_factor=2),
    ),
}


class Network(nn.Module):
    def __init__(self, ending):
        super().__init__()
        torch.manual_seed(0)
        self.frames, self.ending = nn.Conv1d(4, 6, 5), ending

    def forward(self, x):
        return self.ending(self.frames(x))


def exported(network):
    path, axes = Path(SCRATCH.name, "model.onnx"), {"x": {0: "n", 2: "time"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.from_numpy(CLIPS),)
        torch.onnx.export(
            network, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    return path


def search(objective, ending, **options):
    path = exported(network := Network(ending).eval())
    models = {"model": path} if objective == "nan" else {"model": network, "against": path}
    return campaign(**models, objective=objective, seeds=CLIPS, executions=BUDGET, **options)


def first(summary):
    return min((finding.executions for finding in summary.findings), default=np.inf)


def faults():
    header("Fault", "Executions to find it", "At time", "With `--fixed-size`", "Its repair")
    is_met = True
    for name, (objective, fault, repair) in KINDS.items():
        found, twin = search(objective, fault), search(objective, repair)
        fixed = search(objective, fault, fixed_size=True)
        size = found.findings[0].size["time"] if found.findings else ""
        row(name, first(found), size, fixed.verdict, twin.verdict)
        is_met &= bool(found.findings) and twin.verdict == "pass"
    print(f"\nTarget, each in {BUDGET:,} executions and no repair failing: {verdict(is_met)}")


def weights():
    header("Loss", "Executions to find it", "Weights as they are", "Its stable form")
    losses = {
        "`log(softmax(z))`": (lambda z: z.softmax(1).log(), lambda z: z.log_softmax(1)),
        "`log(1 - sigmoid(z))`": (
            lambda z: (1 - z.sigmoid()).log(),
            lambda z: nn.functional.logsigmoid(-z),
        ),
        "`log(1 + exp(z))`": (lambda z: (1 + z.exp()).log(), nn.functional.softplus),
    }
    for name, (unsafe, stable) in losses.items():
        options = {"seeds": CLIPS, "executions": BUDGET}
        runs = [
            campaign(Network(unsafe), mutate="weights", seed=n, **options) for n in range(ROUNDS)
        ]
        quiet = campaign(Network(stable), mutate="weights", **options)
        row(
            name,
            median(map(first, runs)),
            campaign(Network(unsafe), **options).verdict,
            quiet.verdict,
        )
    path = DATA / "tensorfuzz/unsafe_loss.keras"
    options = {"seeds": path.with_suffix(".seeds.npz"), "executions": BUDGET, "max_findings": 1}
    found = campaign(path, mutate="weights", epsilon=0, **options)
    row("TensorFuzz's, with its inputs frozen", first(found), "", "")


def rate_with_sizes(name, path, seeds, seconds):
    def runner(fixed_size):
        return lambda n: campaign(path, seeds=seeds, time=seconds, seed=n, fixed_size=fixed_size)

    runs = side_by_side(ROUNDS, free=runner(False), fixed=runner(True))
    sizes, ratio = runs["free"][0].sizes, median_ratio(*(map(rate, each) for each in runs.values()))
    planned = sum(len(sizes[key]) for key in ("tried", "refused", "unread", "untried"))
    header("Model", "Time", "Sizes tried", "Rate, against `--fixed-size`")
    row(name, f"{seconds} s", f"{len(sizes['tried'])} of {planned}", f"{ratio:.2f}")


def cost():
    rate_with_sizes("One convolution", exported(Network(lambda h: h.mean(2))), CLIPS, 3)


def large():
    folder, path = Path(os.environ["MODELS"]), Path(SCRATCH.name, "resnet50.onnx")
    model = onnx.load(folder / path.name)
    height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param, width.dim_param = "height", "width"
    del model.graph.value_info[:]
    onnx.save(model, path)
    rate_with_sizes("ResNet-50", path, folder / "resnet50.seeds.npz", 30)


if __name__ == "__main__":
    run_parts(faults, weights, cost, *[large] * ("MODELS" in os.environ))
