"""all-MiniLM-L6-v2 beside its published int8 file, as it is and damaged."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import fuzzer

pytestmark = pytest.mark.slow
SENTENCES = [
    "I was charged twice for one order.",
    "Where is my parcel?",
    "The box came late, and the glass inside was broken.",
    "Please reset my password.",
    "Thanks!",
    "Can I change the address after I have paid?",
    "The app stops whenever I open a large picture.",
    "Do you ship to Norway?",
    "My card was refused, but the money has left my account.",
    "How long is the warranty?",
    "Nobody answers the phone.",
    "This is the best coffee that I have had in years.",
]


def download(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


@pytest.fixture(scope="module")
def options():
    vocabulary = json.loads(Path(download("tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    ids = np.zeros((len(SENTENCES), 16), np.int64)
    for row, sentence in zip(ids, SENTENCES, strict=True):
        tokens = ["[CLS]", *re.findall(r"\w+|\S", sentence.lower()), "[SEP]"]
        row[: len(tokens)] = [vocabulary.get(token, vocabulary["[UNK]"]) for token in tokens]
    seeds = {"input_ids": ids, "attention_mask": (ids > 0) * 1, "token_type_ids": 0 * ids}
    model = download("onnx/model.onnx")
    return {"model": model, "objective": "quantization", "seeds": seeds, "threads": 1}


def test_the_published_int8_file_passes(options):
    summary = fuzzer.run(against=download("onnx/model_quantized.onnx"), executions=1500, **options)
    assert (summary.verdict, summary.findings) == ("pass", [])
    assert summary.largest_differences["last_hidden_state"] > 0.1


@pytest.mark.parametrize("damage", ["a channel lost", "half as large again", "a bias", "a layer"])
def test_a_damaged_int8_file_fails(options, damage):
    model = onnx.load(download("onnx/model_quantized.onnx"))
    weights = {each.name: each for each in model.graph.initializer}
    last = "encoder.layer.5.output.LayerNorm"
    changes = {
        "a channel lost": {f"{last}.weight": lambda w: w * (np.arange(384) != 40)},
        "half as large again": {f"{last}.weight": lambda w: 1.5 * w},
        "a bias": {f"{last}.bias": lambda w: w + 0.15},
        "a layer": {"encoder.layer.2.output.LayerNorm.weight": lambda w: w[::-1] * 0.3},
    }
    for name, change in changes[damage].items():
        values = change(onnx.numpy_helper.to_array(weights[name])).astype("f")
        weights[name].CopyFrom(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, "damaged.onnx")
    summary = fuzzer.run(against="damaged.onnx", executions=50, **options)
    assert summary.verdict == "fail" and summary.unchanged_seeds["differing"] > 0
