"""The attacks against AutoAttack and PGD-10, and an ONNX file against its module.

    python benchmarks/attacks.py mnist FAST_ADVERSARIAL [AUTO_ATTACK] [--rounds 3]
    python benchmarks/attacks.py resnet FOLDER
    python benchmarks/attacks.py detr PICTURE ...

The first takes clones of locuslab/fast_adversarial and fra31/auto-attack. FOLDER is where
`large_models.py` has put its exports.
"""

import argparse
import sys
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import (
    SCRATCH,
    campaign,
    header,
    mnist_digits,
    mnist_labels,
    row,
    seconds_to_break,
    timed,
    use_cpu_time,
)

DIGITS, BROKEN_BY_AUTOATTACK, MNIST_EPSILON = 200, 34, 0.3
EPSILON = 2 / 255
DETR_SIZE = 640, 480


def exported(module, example, outputs):
    path = Path(SCRATCH.name, "model.onnx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            torch.from_numpy(example),
            path,
            input_names=["x"],
            output_names=outputs,
            dynamic_axes={"x": {0: "batch"}},
            dynamo=False,
        )
    return path


def attacked(model, seeds, **options):
    return campaign(model, objective="misclassification", seeds=seeds, **options)


def broken(summary):
    return len({finding.seed for finding in summary.findings})


def executions_to_break(summary, count):
    first = {}
    for finding in sorted(summary.findings, key=lambda finding: finding.executions):
        first.setdefault(finding.seed, finding.executions)
    return [*first.values(), *[float("inf")] * count][count - 1]


def report(name, summaries, wanted):
    row(
        name,
        ", ".join(str(broken(each)) for each in summaries),
        f"{median(executions_to_break(each, wanted) for each in summaries):,.0f}",
        f"{median(seconds_to_break(each, wanted) for each in summaries):.1f}",
        f"{median(each.seconds for each in summaries):.1f}",
    )


def columns(wanted):
    header("Attack", "Broken", f"Executions to {wanted}", f"Seconds to {wanted}", "Seconds in all")


def autoattack(model, digits, labels):
    from autoattack import AutoAttack

    passes = []

    def counted(x):
        passes.append(len(x) * (1 + x.requires_grad))
        return model(x)

    attack = AutoAttack(counted, eps=MNIST_EPSILON, seed=0, verbose=False, device="cpu")
    attack.attacks_to_run = ["apgd-ce", "apgd-t", "square"]
    x, y = torch.from_numpy(digits), torch.from_numpy(labels)
    found, seconds = timed(lambda: attack.run_standard_evaluation(x, y, bs=DIGITS))
    count = int((model(found).argmax(1) != y).sum())
    row("AutoAttack", count, f"{sum(passes):,} in all", "", f"{seconds:.1f}")


def mnist(paths, rounds):
    sys.path += [str(paths[0] / "MNIST"), *map(str, paths[1:])]
    from mnist_net import mnist_net

    model = mnist_net().eval()
    model.load_state_dict(torch.load(paths[0] / "MNIST/models/fgsm.pth", map_location="cpu"))
    digits, labels = mnist_digits(DIGITS).transpose(0, 3, 1, 2).copy(), mnist_labels(DIGITS)
    options = {"labels": labels, "epsilon": MNIST_EPSILON, "range": (0, 1), "executions": 250_000}
    columns(BROKEN_BY_AUTOATTACK)
    for name, subject in ("Module", model), ("ONNX", exported(model, digits[:2], ["logits"])):
        summaries = [attacked(subject, digits, seed=n, **options) for n in range(rounds)]
        report(name, summaries, BROKEN_BY_AUTOATTACK)
    if paths[1:]:
        autoattack(model, digits, labels)


def resnet(paths, rounds):
    import large_models

    seeds = dict(np.load(paths[0] / "resnet50.seeds.npz"))
    options = {"epsilon": 2 * EPSILON, "range": (-1, 1), "executions": 100}
    subjects = {"Module": large_models.torch_model("resnet50"), "ONNX": paths[0] / "resnet50.onnx"}
    columns(large_models.SEEDS)
    for name, subject in subjects.items():
        summaries = [attacked(subject, seeds, seed=n, **options) for n in range(rounds)]
        report(name, summaries, large_models.SEEDS)


class Detr(torch.nn.Module):
    """Takes pictures from 0 to 1."""

    def __init__(self):
        from fuzzer.targets import Options
        from fuzzer.targets.huggingface.folder import Folder, downloaded
        from fuzzer.targets.huggingface.network import load_model

        super().__init__()
        folder = Folder.of(downloaded(Path("hf:facebook/detr-resnet-50"), trust=False))
        self.model = load_model(folder, Options())
        self.mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        self.deviation = torch.tensor([0.229, 0.224, 0.225])[:, None, None]

    def forward(self, x):
        found = self.model((x - self.mean) / self.deviation)
        return {"logits": found.logits, "boxes": found.pred_boxes}


def pgd10(model, pictures):
    """Raise the cross-entropy of each query's own class, in ten steps of a quarter of epsilon."""
    from fuzzer.outputs.detection import APPEARS, CHANGES, VANISHES, Matches, find_detections

    def attack():
        x = seeds = torch.from_numpy(pictures)
        classes = None
        for _ in range(10):
            logits = model(x := x.detach().requires_grad_())["logits"].flatten(0, 1)
            classes = logits.argmax(1) if classes is None else classes
            (slope,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, classes), x)
            x = (x + EPSILON / 4 * slope.sign()).clamp(seeds - EPSILON, seeds + EPSILON).clamp(0, 1)
        return x.detach()

    found, seconds = timed(attack)
    with torch.no_grad():
        outputs = (model(each) for each in (torch.from_numpy(pictures), found))
        before, after = ({name: v.numpy() for name, v in each.items()} for each in outputs)
    head = find_detections({name: v.shape[1:] for name, v in before.items()}, before, "DETR")
    gaps = [
        Matches(way).gap(head.read(before), head.read(after), None).excess
        for way in (VANISHES, APPEARS, CHANGES)
    ]
    row("PGD-10", (np.max(gaps, axis=0) > 0).sum(), 20 * len(pictures), "", f"{seconds:.1f}")


def detr(paths, rounds):
    from PIL import Image

    levels = np.stack([Image.open(path).convert("RGB").resize(DETR_SIZE) for path in paths])
    pictures = np.ascontiguousarray(levels.transpose(0, 3, 1, 2) / 255, np.float32)
    model = Detr().eval().requires_grad_(False)
    options = {"task": "detection", "epsilon": EPSILON, "range": (0, 1)}
    options["executions"] = 20 * len(paths)
    columns(len(paths))
    for name, subject in (
        ("Module", model),
        ("ONNX", exported(model, pictures, ["logits", "boxes"])),
    ):
        summaries = [attacked(subject, pictures, seed=n, **options) for n in range(rounds)]
        report(name, summaries, len(paths))
    pgd10(model, pictures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mnist, resnet, detr)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    use_cpu_time()
    parts[arguments.part](arguments.paths, arguments.rounds)
