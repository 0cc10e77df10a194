"""`fuzz repair` beside NNCF and onnxconverter-common, which must be installed.

    python benchmarks/repair.py [faults] [boxes] [minilm] [resnet50] [float16]

MODELS names the folder of `large_models.py`'s exports, and SENTENCES SST-2's dev.tsv.
"""

import csv
import os
import tempfile
import time
from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from common import DATA, SCRATCH, campaign, header, row, run_parts, verdict

import fuzzer

FOLDER = Path(SCRATCH.name)
SESSIONS = {}


def faults():
    header("Fault", "Change", "Proved", "Seconds", "Within 10 s")
    for case in csv.DictReader((DATA / "faults/cases.csv").read_text().splitlines()):
        if case["faulty_op"]:
            found = campaign(
                DATA / f"faults/{case['name']}.onnx",
                seeds=DATA / f"faults/{case['name']}.seeds.npy",
                range=(float(case["low"]), float(case["high"])),
                epsilon=float(case["epsilon"]) if case["epsilon"] else None,
                executions=100_000,
            )
            result, seconds = repaired(found)
            met = verdict(result.repaired and seconds < 10)
            row(case["name"], result.changes[0].change, result.proved, f"{seconds:.1f}", met)


def timed(function):
    """In processor time, as NNCF's sessions take every core."""
    start = time.process_time()
    return function(), time.process_time() - start


def repaired(found, **options):
    out = Path(tempfile.mkdtemp(dir=FOLDER), "repaired.onnx")
    return timed(lambda: fuzzer.repair(found.directory, out=out, **options))


def boxes():
    """A detector's head, which joins boxes in pixels and scores."""
    import torch

    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.boxes, self.scores = torch.nn.Conv2d(1, 4, 4, 4), torch.nn.Conv2d(1, 3, 4, 4)
            self.scores.weight.data[0] += 0.6
            self.scores.bias.data[:] = -5

        def forward(self, x):
            boxes, scores = (each(x).flatten(2).sigmoid() for each in (self.boxes, self.scores))
            return torch.cat([640 * boxes, scores], dim=1)

    torch.manual_seed(0)
    pictures = np.random.default_rng(0).uniform(0, 0.3, (216, 1, 16, 16)).astype("f")
    for n, picture in enumerate(pictures):
        picture[0, n // 4 % 4 * 4 :, n % 4 * 4 :][:4, :4] += 0.65
    path, example = FOLDER / "boxes.onnx", (torch.tensor(pictures),)
    torch.onnx.export(
        Head(), example, path, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )

    def agreement(own, other):
        return ((own[:, 4:] > 0.5) == (other[:, 4:] > 0.5)).all(axis=(1, 2)).mean()

    options = {"task": "detection", "range": (0, 1), "executions": 5000}
    beside_nncf(path, {"x": pictures}, agreement, options)


def minilm():
    from transformers import AutoTokenizer

    lines = [each.split("\t")[0] for each in Path(os.environ["SENTENCES"]).read_text().splitlines()]
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    rows = tokenizer(lines[1:217], padding="max_length", truncation=True, max_length=24)
    rows = {name: np.array(rows[name]) for name in ("input_ids", "attention_mask")}

    def agreement(own, other):
        own, other = own.mean(axis=1), other.mean(axis=1)
        sizes = np.linalg.norm(own, axis=1) * np.linalg.norm(other, axis=1)
        return ((own * other).sum(axis=1) / sizes).mean()

    options = {"task": "embedding", "executions": 1000, "fixed_size": True}
    beside_nncf(Path(os.environ["MODELS"], "minilm.onnx"), rows, agreement, options, True)


def resnet50():
    from PIL import Image

    small = np.load(DATA / "models/mlperf_tiny/cifar10_test.npz")["x"][:116]
    pictures = np.array([Image.fromarray(each).resize((224, 224)) for each in small], "f") / 255
    scaled = (pictures - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])

    def agreement(own, other):
        return (own.argmax(axis=1) == other.argmax(axis=1)).mean()

    rows = {"pixel_values": np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))}
    options = {"executions": 160, "fixed_size": True}
    beside_nncf(Path(os.environ["MODELS"], "resnet50.onnx"), rows, agreement, options)


def beside_nncf(path, rows, agreement, options, is_transformer=False):
    """Both get 16 seeds. The other rows are unseen, and a third search judges both results."""
    import nncf

    seeds, unseen = ({n: v[part] for n, v in rows.items()} for part in (slice(16), slice(16, None)))
    search = {"objective": "quantization", "seeds": seeds, **options}

    singles = [{name: values[n : n + 1] for name, values in seeds.items()} for n in range(16)]

    def key(feed):
        return b"".join(values.tobytes() for values in feed.values())

    expected = {key(feed): answers(path, feed) for feed in singles}

    def validate(model, feeds):
        feeds = list(feeds)
        batch = {name: np.concatenate([feed[name] for feed in feeds]) for name in rows}
        own = np.concatenate([expected[key(feed)] for feed in feeds])
        return float(agreement(own, answers(model, batch)))

    def quantize():
        feeds = nncf.Dataset(singles)
        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        return nncf.quantize_with_accuracy_control(
            onnx.load(path), feeds, feeds, validate, max_drop=0.01, model_type=kind
        )

    peer, peers_seconds = timed(quantize)
    onnx.save(peer, peers := FOLDER / "nncf.onnx")
    goal = worst(campaign(path, against=peers, **search)) / 2 or None
    limit = {"tolerance" if options.get("task") == "embedding" else "min_margin": goal}
    found = campaign(path, against="int8", **search, **limit)
    ours, seconds = repaired(found) if found.findings else (None, 0)
    ours = ours.model if ours else next(found.directory.glob("int8-*.onnx"))
    header(path.stem, "Weights in float", "Agreement", "Worst margin", "Seconds", "MB")
    for name, model, spent in ("NNCF", peers, peers_seconds), ("modelfuzz", ours, seconds):
        margin = worst(campaign(path, against=model, seed=99, **search))
        agreed = agreement(answers(path, unseen), answers(model, unseen))
        share, size = float_share(model, onnx.TensorProto.FLOAT), model.stat().st_size / 1e6
        row(name, f"{share:.1%}", f"{agreed:.4f}", f"{margin:.3g}", f"{spent:.1f}", f"{size:.1f}")


def worst(summary):
    sizes = summary.largest_differences
    named = [size for name, size in sizes.items() if "lead" in name or "cosine" in name]
    return max(named or [each.margin for each in summary.findings], default=0)


def answers(model, batch):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = model if isinstance(model, Path) else model.SerializeToString()
    if model not in SESSIONS:
        SESSIONS[model] = onnxruntime.InferenceSession(model, options)
    session = SESSIONS[model] if isinstance(model, Path) else SESSIONS.pop(model)
    count = len(next(iter(batch.values())))
    singles = ({name: rows[n : n + 1] for name, rows in batch.items()} for n in range(count))
    return np.concatenate([session.run(None, each)[0] for each in singles])


def float_share(path, dtype):
    """The share of the matrices' and kernels' weights that a model uses in that dtype."""
    graph = onnx.load(path).graph
    quantized = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    weights = [each for each in graph.initializer if len(each.dims) > 1]
    kept = [each for each in weights if each.data_type == dtype and each.name not in quantized]
    return sum(prod(each.dims) for each in kept) / sum(prod(each.dims) for each in weights)


def float16():
    """Flan-T5's encoder, whose feed-forward layers overflow."""
    import torch
    from large_models import SENTENCES
    from onnxconverter_common.float16 import convert_float_to_float16
    from transformers import AutoTokenizer, T5EncoderModel

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = T5EncoderModel.from_pretrained("google/flan-t5-small")

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask)[0]

    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    seeds = dict(tokenizer(SENTENCES, padding=True, return_tensors="np"))
    path, example = FOLDER / "t5.onnx", tuple(map(torch.tensor, seeds.values()))
    free = {name: {0: "batch"} for name in seeds}
    torch.onnx.export(
        Encoder().eval(), example, path, input_names=list(seeds), dynamic_axes=free, dynamo=False
    )
    peer = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    types = {each.name: each.type.tensor_type.elem_type for each in peer.graph.value_info}
    for cast in (node for node in peer.graph.node if node.op_type == "Cast"):
        # It leaves the model's own casts as they were, and so writes a file that does not load.
        cast.attribute[0].i = types.get(cast.output[0], cast.attribute[0].i)
    onnx.save(peer, peers := FOLDER / "half.onnx")
    ours, seconds = repaired(campaign(path, seeds=seeds, precision="float16", executions=400))
    header("flan-t5-small's encoder", "Weights in float16", "Seeds broken", "Seconds")
    for name, model, spent in (
        ("onnxconverter-common", peers, 0),
        ("modelfuzz", ours.model, seconds),
    ):
        found = campaign(path, objective="quantization", against=model, seeds=seeds, executions=400)
        share = float_share(model, onnx.TensorProto.FLOAT16)
        row(name, f"{share:.1%}", f"{found.seeds.broken} of {found.seeds.total}", f"{spent:.1f}")


if __name__ == "__main__":
    run_parts(faults, boxes, minilm, resnet50, float16)
