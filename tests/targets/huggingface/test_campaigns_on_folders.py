"""Campaigns on what transformers saved: what they find, what they trust, and how they reopen."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import onnx_file
from PIL import Image

import fuzzer
from fuzzer.engine.attacks.tokens import SequenceAttack

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def libraries():
    global tiny, torch
    import tiny_transformers as tiny
    import torch


def run(model, **options):
    return fuzzer.run(model, **{"seeds": tiny.TEXTS, "executions": 300, "threads": 1} | options)


def with_a_huge_unknown_token(folder):
    model = tiny.bert(folder)
    model.bert.embeddings.word_embeddings.weight.data[1] = 1e5
    model.save_pretrained(folder)


def test_a_nan_is_found_as_text_and_blamed_and_replays_from_a_bundle():
    with_a_huge_unknown_token("m")
    assert run("m").findings == []
    summary = run("m", precision="float16", out="m/run")
    assert summary.findings and all("embeddings" in each.cause for each in summary.findings)
    assert all("A weight is too large" in each.details["repair"] for each in summary.findings)
    Path("m/notes.md").write_text("Only the model's own files count.")
    assert fuzzer.resume("m/run", executions=400).warnings == []
    fuzzer.export("m/run", bundle="b.zip")
    shutil.rmtree("m")
    assert fuzzer.reproduce("b.zip").verdict == "fail"


def test_a_search_repeats_in_other_processes():
    with_a_huge_unknown_token("m")
    assert run("m", precision="float16", workers=2, max_findings=1, executions=2000).findings


def test_an_attack_runs_only_one_of_the_texts_that_tokenize_alike(monkeypatch):
    tiny.bert("m")
    tokenizer, distances, calls = tiny.tokenizer(), SequenceAttack.distances, []

    def noting(attack, points):
        texts = attack.space.present(attack.project(points)[0]["text"])
        calls.append(list(map(tuple, tokenizer(texts)["input_ids"])))
        return distances(attack, points)

    monkeypatch.setattr(SequenceAttack, "distances", noting)
    run("m", objective="quantization", against="bfloat16")
    assert sum(map(len, calls)) > 100 and all(len(set(call)) == len(call) for call in calls)


def test_a_checkpoint_takes_another_folders_processor_and_a_change_to_that_is_noticed():
    tiny.bert("base").save_pretrained("checkpoint")
    options = {"objective": "misclassification", "processor": "base", "out": "run"}
    summary = run("checkpoint", labels=[0, 1, 0, 1], **options)
    assert summary.accuracy["correct"] is not None
    Path("base/tokenizer_config.json").write_text("{}")
    with pytest.raises(fuzzer.InputError, match="has changed"):
        fuzzer.resume("run", executions=400)


@pytest.mark.parametrize("twin", ["int8", "bfloat16"])
@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_a_twin_differs_and_is_made_again_on_resuming(kind, twin):
    getattr(tiny, kind)("m")
    options = {"min_margin": 0, "length": 6, "task": "generation"}
    first = run("m", objective="quantization", against=twin, executions=60, out="run", **options)
    assert first.executions == 60 and fuzzer.resume("run", executions=80).executions == 80
    if kind == "gpt2":
        assert max(first.largest_differences.values()) > 0


def test_an_export_that_names_no_pooling_is_pooled_as_its_original():
    tiny.embedder("original", "cls_token", "Normalize")
    shutil.copytree("original", "bare"), shutil.copytree("original", "mean")
    Path("bare/modules.json").unlink()
    Path("mean/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    options = {"objective": "differential", "executions": 60}
    assert not run("original", against="bare", **options).findings
    assert run("original", against="mean", **options).findings


def test_each_compared_model_has_its_own_processor():
    (_, processor), _ = tiny.vit("small"), tiny.vit("large", side=24)
    shutil.copytree("small", "same"), shutil.copytree("small", "other")
    settings = Path("other/preprocessor_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": [0.9] * 3}))
    Image.effect_noise((40, 30), 80).save("a.png")
    options = {"objective": "differential", "seeds": "a.png", "epsilon": 8 / 255, "min_margin": 0}
    assert run("small", against="same", **options).findings == []
    assert run("small", against="large", **options).executions == 300
    findings = run("small", against="other", out="run", **options).findings
    fuzzer.export("run", npz="found.npz")
    seed = processor(Image.open("a.png").convert("RGB"), do_rescale=False, do_normalize=False)
    with np.load("found.npz") as found:
        assert findings and not (found["x"] % 1).any()
        assert abs(found["x"] - seed.pixel_values[0]).max() <= 8


def test_a_file_is_refused_by_the_input_that_no_processor_gives():
    tiny.bert("m")
    onnx_file(
        "m.onnx",
        "(int64[N, T] input_ids, float[N, T] speaker) => (float[N, T] y) { y = Exp(speaker) }",
    )
    with pytest.raises(fuzzer.InputError, match="takes 'speaker', and its processor gives only"):
        run("m.onnx", processor="m")


def test_pickled_weights_need_trust():
    torch.save(tiny.bert("m").state_dict(), "m/pytorch_model.bin")
    Path("m/model.safetensors").unlink()
    with pytest.raises(fuzzer.InputError, match=r"pickles.*--trust"):
        run("m")
    assert run("m", trust=True, out="run").needs_trust
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzzer.resume("run", executions=400)


def test_a_models_own_code_runs_only_with_trust(monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "c"))
    monkeypatch.syspath_prepend(tmp_path / "c")
    tiny.bert("m")
    Path("m/own.py").write_text(
        "import pathlib\nfrom transformers import BertForSequenceClassification\n"
        "pathlib.Path('ran').touch()\n"
        "class OwnForSequenceClassification(BertForSequenceClassification): ...\n"
    )
    own = {"AutoModelForSequenceClassification": "own.OwnForSequenceClassification"}
    config = json.loads(Path("m/config.json").read_text())
    config |= {"architectures": ["OwnForSequenceClassification"], "auto_map": own}
    Path("m/config.json").write_text(json.dumps(config))
    with pytest.raises(fuzzer.InputError, match=r"Python files.*--trust"):
        run("m")
    assert not Path("ran").exists()
    assert run("m", trust=True).executions == 300 and Path("ran").exists()


def test_a_head_that_was_not_saved_is_refused():
    tiny.bert("m", "BertModel")
    config = Path("m/config.json")
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    with pytest.raises(fuzzer.InputError, match="no weights for classifier"):
        run("m")
