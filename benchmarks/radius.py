"""Certified radii and their CPU time, beside auto_LiRPA's CROWN and alpha-CROWN.

auto_LiRPA runs if it can be imported. Otherwise its recorded radii and seconds stand in.
"""

import json
import resource
import subprocess
import sys
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import pandas as pd
from common import DATA, SCRATCH, header, row, verdict

import fuzzer

FOLDER = DATA / "radius"
METHODS = {"CROWN": ("linear", 0.99, 3), "alpha-CROWN": ("optimized", 1.0, 1)}
TOLERANCE = 2e-3


def ours(model, method, norm, attack):
    """The time is that of a whole call, with loading and lowering."""
    start = time.process_time()
    options = {"method": method, "norm": norm, "attack": attack, "threads": 1}
    found = fuzzer.certify(FOLDER / model, inputs=FOLDER / "images.npz", **options)
    return np.array([each.radius for each in found.results]), time.process_time() - start


def torch_twin(path):
    import torch
    from torch import nn

    graph = onnx.load(path).graph
    weights = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
    layers = []
    for node in graph.node:
        given = {each.name: each.ints for each in node.attribute}
        if node.op_type in ("Conv", "Gemm"):
            kernel, bias = (weights[name] for name in node.input[1:])
            sizes = kernel.shape[1], kernel.shape[0]
            layer = nn.Linear(*sizes)
            if node.op_type == "Conv":
                layer = nn.Conv2d(*sizes, kernel.shape[2], given["strides"][0], given["pads"][0])
            layer.load_state_dict({"weight": kernel, "bias": bias})
        elif node.op_type == "MaxPool":
            layer = nn.MaxPool2d(given["kernel_shape"][0])
        else:
            layer = {"Relu": nn.ReLU, "Sigmoid": nn.Sigmoid, "Flatten": nn.Flatten}[node.op_type]()
        layers.append(layer)
    return nn.Sequential(*layers).eval()


def auto_lirpa(model, method, norm):
    import torch

    data, first = np.load(FOLDER / "images.npz"), {"inf": 0.03, "2": 0.3, "1": 3.0}[norm]
    images = torch.tensor(data["x"])
    return bisected(torch_twin(FOLDER / model), images, data["y"], method, norm, first)


def bisected(module, images, labels, method, norm, first, options=None):
    """Bisection to our tolerance, timed without loading. alpha-CROWN starts from CROWN's radius."""
    import torch
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    bounded = BoundedModule(module, images[:1], options)

    def radius(image, label, method, low, high):
        rows = (torch.eye(10)[label] - torch.eye(10))[torch.arange(10) != label][None]

        def is_proved(size):
            ball = BoundedTensor(image[None], PerturbationLpNorm(norm=float(norm), eps=size))
            with torch.set_grad_enabled(method != "CROWN"):
                found = bounded.compute_bounds((ball,), C=rows, method=method, bound_upper=False)
            return found[0].min() > 0

        step = high / low if low else 2
        while is_proved(high):
            low, high = high, high * step
        while high > low * (1 + TOLERANCE):
            middle = (low + high) / 2
            low, high = (middle, high) if is_proved(middle) else (low, middle)
        return (
            low
            if method == "alpha-CROWN" or not tuned
            else radius(image, label, "alpha-CROWN", low, 1.1 * low)
        )

    tuned, start = method != "CROWN", time.process_time()
    radii = [radius(x, int(y), "CROWN", 0, first) for x, y in zip(images, labels, strict=True)]
    return np.array(radii), time.process_time() - start


def resnet(count=3):
    """In a process of its own, for its peak memory."""
    folder = DATA / "models/mlperf_tiny"
    images, inputs = np.load(folder / "cifar10_test.npz"), Path(SCRATCH.name, "inputs.npz")
    np.savez(inputs, x=images["x"][:count].astype("f"), y=images["y"][:count])
    options = "--inputs", inputs, "--range", "0", "255", "--threads", "1", "--json"
    program = sys.executable, "-c", "from fuzzer.cli import main; main()"
    output = subprocess.check_output(
        [*program, "certify", folder / "pretrainedResnet.h5", *options]
    )
    usage, results = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(output)["results"]
    peak, radius = usage.ru_maxrss / 2**20, median(each["radius"] for each in results)
    header("MLPerf ResNet images", "Median radius of 255", "CPU s with start-up", "Peak GB", "")
    row(count, f"{radius:.3f}", f"{usage.ru_utime:.1f}", f"{peak:.1f}", verdict(peak <= 4))


def main():
    resnet()
    recorded = pd.read_csv(FOLDER / "auto_lirpa.csv", dtype={"norm": str})
    is_live = find_spec("auto_LiRPA") is not None
    print(f"auto_LiRPA's seconds are {'measured now' if is_live else 'from another run'}.")
    ours("mlp.onnx", "linear", "inf", True)  # Loads the compiled kernels.
    header("Network", "Method", "Norm", "Radius / theirs", "Their s", "Faster", "With attack", "")
    for (name, model, norm), theirs in recorded.groupby(["method", "model", "norm"]):
        method, share, rounds = METHODS[name]
        best, times = theirs.radius.to_numpy(), []
        for _ in range(rounds):
            peer = auto_lirpa(model, name, norm) if is_live else (best, theirs.cpu_seconds.sum())
            (radii, alone), (_, both) = (ours(model, method, norm, on) for on in (False, True))
            best = np.maximum(best, peer[0])
            times.append((peer[1], peer[1] / alone, peer[1] / both))
        seconds, faster, with_attack = map(median, zip(*times, strict=True))
        ratio = radii.mean() / best.mean()
        speeds = f"{seconds:.2f}", f"{faster:.1f}x", f"{with_attack:.1f}x"
        row(model, method, norm, f"{ratio:.3f}", *speeds, verdict(ratio >= share and faster >= 2))


if __name__ == "__main__":
    main()
