"""The pretrained models of `large.py`, their seeds, and their ONNX exports.

    python benchmarks/large_models.py FOLDER [MODEL ...]

`fuzz run benchmarks/large_models.py:resnet50` opens one of them in PyTorch.
"""

import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

SEEDS = 8
PRETRAINED = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "whisper_encoder": ("openai/whisper-tiny", "AutoModel"),
}
TEXT_MODELS = ("minilm", "distilbert")
SENTENCES = [
    "The film starts slowly, but its last hour is the best thing that I have seen this year.",
    "A dull script wastes a fine cast.",
    "The parcel arrived two days late, and the box was open.",
    "How do I reset the password of my account?",
    "Rain is expected in the north tomorrow, with sunshine further south.",
    "I would happily eat here again.",
    "The battery lasts for barely three hours, which is far less than promised.",
    "She plays the part with warmth and wit.",
]
MLP_LAYERS, MLP_WIDTH = 30, 2048


def __getattr__(name):
    if name not in PRETRAINED:
        raise AttributeError(name)
    return torch_model(name)


@cache
def torch_model(name):
    """The model with named inputs and one output: its logits, or else its last hidden state."""
    import torch
    import transformers

    repository, kind = PRETRAINED[name]
    loaded = getattr(transformers, kind).from_pretrained(repository)

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = loaded.encoder if name == "whisper_encoder" else loaded

    class Pictures(Wrapper):
        def forward(self, pixel_values):
            return self.model(pixel_values)[0]

    class Text(Wrapper):
        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    class Sound(Wrapper):
        def forward(self, input_features):
            return self.model(input_features)[0]

    wrapper = Text if name in TEXT_MODELS else Sound if name == "whisper_encoder" else Pictures
    return wrapper().eval()


def seeds(name):
    if name == "mlp":
        return {"x": np.random.default_rng(0).random((SEEDS, 64), np.float32)}
    import transformers

    repository = PRETRAINED[name][0]
    if name in TEXT_MODELS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        tokens = tokenizer(SENTENCES, padding="max_length", max_length=32, return_tensors="np")
        return {key: tokens[key].astype(np.int64) for key in ("input_ids", "attention_mask")}
    if name == "whisper_encoder":
        extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
        features = extractor(_chirps(), sampling_rate=16000, return_tensors="np")
        return {"input_features": features["input_features"]}
    return {"pixel_values": (_photographs() / 127.5 - 1).astype(np.float32)}


def _photographs():
    """Crops of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    corners = [(0, 0), (100, 140), (200, 280), (60, 400)]
    crops = [
        picture[top : top + 224, left : left + 224]
        for top, left in corners
        for picture in load_sample_images().images
    ]
    return np.stack(crops).transpose(0, 3, 1, 2).copy()


def _chirps():
    time, rng = np.arange(5 * 16000) / 16000, np.random.default_rng(0)
    tones = [np.sin(2 * np.pi * (150 + 40 * n + 30 * time) * time) for n in range(SEEDS)]
    return [0.3 * tone * np.sin(3 * time) ** 2 + rng.normal(0, 0.01, time.size) for tone in tones]


def _export_pretrained(name, rows, path):
    import torch

    model = torch_model(name)
    axes = {0: "batch", 1: "length"} if name in TEXT_MODELS else {0: "batch"}
    output = "last_hidden_state" if name in ("minilm", "whisper_encoder") else "logits"
    torch.onnx.export(
        model,
        tuple(torch.from_numpy(values[:2]) for values in rows.values()),
        path,
        input_names=list(rows),
        output_names=[output],
        dynamic_axes=dict.fromkeys(rows, axes)
        | {output: axes if name == "minilm" else {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def _export_mlp(path):
    """500 MB of random weights, and a softmax that is written by hand."""
    import onnx
    from onnx import helper

    rng, widths = np.random.default_rng(0), [64, *[MLP_WIDTH] * (MLP_LAYERS + 1), 10]
    weights, nodes, last = {"axis": np.array([1])}, [], "x"
    for n, shape in enumerate(pairwise(widths)):
        weights[f"W{n}"] = rng.standard_normal(shape, np.float32) * (2 / shape[0]) ** 0.5
        nodes.append(helper.make_node("MatMul", [last, f"W{n}"], [last := f"a{n}"]))
        if shape[1] == MLP_WIDTH:
            nodes.append(helper.make_node("Relu", [last], [last := f"h{n}"]))
    nodes += [
        helper.make_node("Exp", [last], ["e"]),
        helper.make_node("ReduceSum", ["e", "axis"], ["total"]),
        helper.make_node("Div", ["e", "total"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        for name, width in (("x", 64), ("y", 10))
    )
    tensors = [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "mlp", [x], [y], tensors)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, "protobuf")


def export(name, folder):
    """Write NAME.onnx and NAME.seeds.npz, unless they are there."""
    path, unfinished = folder / f"{name}.onnx", folder / f"{name}.part"
    if path.exists():
        return
    rows = seeds(name)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{name}.seeds.npz", **rows)
    if name == "mlp":
        _export_mlp(unfinished)
    else:
        _export_pretrained(name, rows, unfinished)
    unfinished.rename(path)


if __name__ == "__main__":
    for each in sys.argv[2:] or [*PRETRAINED, "mlp"]:
        export(each, Path(sys.argv[1]))
