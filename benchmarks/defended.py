"""alpha,beta-CROWN's MNIST CNN-A-Adv at epsilon 0.3: 200 digits to prove, and 20 to break.

FOLDER is a clone of Verified-Intelligence/alpha-beta-CROWN. Each digit is one call of `verify`, on
one thread.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from common import SCRATCH, header, mnist_digits, mnist_labels, row

from fuzzer import verify
from fuzzer.verification.networks.search import load_kernels

EPSILON = 0.3
HARD = "exp_configs/bab_attack/attack_idx/mnist_cnn_a_adv/mip_unsafe_idx.txt"


def exported(folder):
    import torch
    from torch import nn

    convolutions = nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()
    dense = nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)
    module, path = nn.Sequential(*convolutions, *dense), Path(SCRATCH.name, "cnn_a_adv.onnx")
    module.load_state_dict(torch.load(folder / "models/sdp/mnist_cnn_a_adv.model", "cpu"))
    torch.onnx.export(module.eval(), (torch.zeros(1, 1, 28, 28),), path, dynamo=False)
    return path


def robustness(digit, label):
    ends = (np.clip(digit.ravel() + step, 0, 1).tolist() for step in (-EPSILON, EPSILON))
    lines = [f"(declare-const {v}_{n} Real)" for v, k in (("X", 784), ("Y", 10)) for n in range(k)]
    for n, (low, high) in enumerate(zip(*ends, strict=True)):
        lines += [f"(assert (>= X_{n} {low}))", f"(assert (<= X_{n} {high}))"]
    rivals = " ".join(f"(>= Y_{n} Y_{label})" for n in range(10) if n != label)
    (path := Path(SCRATCH.name, "digit.vnnlib")).write_text(
        "\n".join(lines) + f"(assert (or {rivals}))"
    )
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("digits", choices=("hard", "sdp"))
    parser.add_argument("--count", type=int, help="take only the first digits")
    parser.add_argument("--timeout", type=float, default=30, help="CPU seconds for each digit")
    options = parser.parse_args()
    folder = options.folder / "complete_verifier"
    if options.digits == "hard":
        chosen = np.loadtxt(folder / HARD, int)
        digits, labels = mnist_digits(None)[chosen], mnist_labels(None)[chosen]
    else:
        digits, labels = (np.load(folder / f"datasets/sdp/mnist/{v}_sdp.npy") for v in "Xy")
    model, verdicts = exported(folder), Counter()
    load_kernels()
    time.monotonic = time.process_time  # So the limit is in CPU time, however busy the machine is.
    first = time.process_time()
    for digit, label in list(zip(digits, labels, strict=True))[: options.count]:
        start, vnnlib = time.process_time(), robustness(digit, label)
        found = verify(model, vnnlib=vnnlib, oracle="branch", timeout=options.timeout, threads=1)
        verdicts[found.verdict] += 1
        print(found.verdict, f"{time.process_time() - start:.1f}", file=sys.stderr, flush=True)
    header("Digits", "Proved", "Broken", "Open", "CPU s")
    counts = (verdicts[each] for each in ("holds", "violated", "unknown"))
    row(verdicts.total(), *counts, f"{time.process_time() - first:.0f}")


if __name__ == "__main__":
    main()
