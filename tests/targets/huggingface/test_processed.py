"""A model with its processor answers as transformers does, and has the same gradients."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Scaling
from fuzzer.loading.preparation import prepare
from fuzzer.loading.processors import with_processor
from fuzzer.loading.source import Source
from fuzzer.targets import GENERATED, GIVEN_TOKENS, LEADS, Options
from mutators.device import take_rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def libraries():
    global tiny, torch
    import tiny_transformers as tiny
    import torch


def opened(name, seeds, processor=None, **options):
    source = with_processor(Source.of(name), processor, seeds, Scaling())
    target = source.open(Options("cpu", 1, **options))
    ready = prepare(
        target, source.name, seeds=seeds, labels=None, spec=None, scaling=Scaling(), limits=Limits()
    )
    assert ready.model.batched and not ready.model.mixes_rows
    return ready.model, ready.seeds.rows, ready.model.run(ready.seeds.rows, ready.model.outputs)


def alone(model, text, **keywords):
    return model(tiny.tokenizer()(text, return_tensors="pt").input_ids, **keywords)


def close(found, expected, share=1e-4):
    expected = expected.detach().numpy() if torch.is_tensor(expected) else np.asarray(expected)
    assert abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, atol=share * abs(expected).max())


def test_a_classifier_reads_each_text_as_it_would_alone():
    native = tiny.bert("m", id2label={0: "sad", 1: "glad"})
    texts = [*tiny.TEXTS, "x " * 200]
    model, _, found = opened("m", texts)
    assert (model.target.traits.task, model.target.traits.classes) == (
        "classification",
        ("sad", "glad"),
    )
    close(found["logits"], torch.cat([alone(native, t).logits for t in [*tiny.TEXTS, "x " * 46]]))


POOLS = {
    "mean_tokens": lambda states: states.mean(0),
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0).values,
    "lasttoken": lambda states: states[-1],
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean_tokens": lambda states: (
        sum((n + 1) * s for n, s in enumerate(states)) / sum(range(len(states) + 1))
    ),
}


@pytest.mark.parametrize("mode", POOLS)
def test_an_embedder_keeps_its_pooling_and_gradients_pass_it(mode):
    from safetensors.torch import save_file

    native, dense = tiny.embedder("m", mode, "Dense", "Normalize"), torch.nn.Linear(16, 5)
    Path("m/2_Dense").mkdir()
    save_file(
        {f"linear.{k}": v for k, v in dense.state_dict().items()}, "m/2_Dense/model.safetensors"
    )
    model, rows, found = opened("m", tiny.TEXTS)
    words = native.embeddings.word_embeddings(
        torch.tensor(tiny.tokenizer()(tiny.TEXTS[0]).input_ids)
    )
    words.retain_grad()
    pooled = dense(POOLS[mode](native(inputs_embeds=words[None]).last_hidden_state[0])).tanh()
    close(found["embedding"][0], expected := pooled / pooled.norm())
    expected[1].backward()
    tensor = model.graph.resolve("embeddings.word_embeddings")
    slopes = model.pullback_to(rows, {"embedding": np.eye(5, dtype="f")[[1] * 4]}, [tensor])
    close(slopes[tensor][0, : len(words)], words.grad)


@pytest.mark.parametrize("kind", ["causal", "BertForTokenClassification"])
def test_scores_by_token_say_which_positions_are_padding(kind):
    native = tiny.gpt2("m") if kind == "causal" else tiny.bert("m", kind)
    model, _, found = opened("m", tiny.TEXTS)
    assert model.target.traits.task == "tokens"
    for text, given, scores in zip(tiny.TEXTS, found[GIVEN_TOKENS], found["logits"], strict=True):
        assert given[given >= 0].tolist() == tiny.tokenizer()(text).input_ids
        close(scores[given >= 0], alone(native, text).logits[0])


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_generation_gives_the_tokens_of_generate_and_their_leads(kind):
    native = getattr(tiny, kind)("m")
    _, _, found = opened("m", tiny.TEXTS, task="generation", length=5)
    for text, tokens, leads in zip(tiny.TEXTS, found[GENERATED], found[LEADS], strict=True):
        steps = alone(
            native.generate,
            text,
            max_new_tokens=5,
            output_scores=True,
            return_dict_in_generate=True,
        )
        best = torch.cat(steps.scores).topk(2)
        assert tokens[tokens >= 0].tolist() == best.indices[:, 0].tolist()
        close(leads[tokens >= 0], -best.values.diff()[:, 0])


@pytest.mark.parametrize(
    ("head", "task", "shape"),
    [
        (lambda states: states, "embedding", (4, 16)),
        (lambda states: states[:, 0, :3], None, (4, 3)),
        (lambda states: states[..., :3], None, (4, 24, 3)),
    ],
)
def test_a_module_with_another_head_than_its_processors_model_keeps_its_own(head, task, shape):
    class Tuned(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = tiny.bert("base", "BertForMaskedLM").bert

        def forward(self, input_ids, attention_mask):
            return head(self.encoder(input_ids, attention_mask).last_hidden_state)

    model, _, found = opened(Tuned(), tiny.TEXTS, "base")
    assert (model.target.traits.task, found[model.outputs[0]].shape[::2]) == (task, shape[::2])


def pictures():
    Path("pictures").mkdir()
    for number, shape in enumerate([(30, 50, 3), (41, 33), (20, 20, 4)]):
        levels = np.random.default_rng(number).integers(256, size=shape, dtype=np.uint8)
        Image.fromarray(levels).save(f"pictures/{number}.png")
    return [Image.open(file).convert("RGB") for file in sorted(Path("pictures").iterdir())]


def test_pictures_are_8_bit_levels_that_give_the_processors_own_values():
    native, processor = tiny.vit("m")
    values = processor(pictures(), return_tensors="pt").pixel_values.requires_grad_()
    model, rows, found = opened("m", "pictures")
    assert rows["pixels"].shape == (3, 3, 16, 16) and not (rows["pixels"] % 1).any()
    close(found["logits"], expected := native(values).logits)
    expected[:, 0].sum().backward()
    slopes = model.pullback(rows, {"logits": np.eye(3, dtype="f")[[0] * 3]})["pixels"]
    close(slopes, values.grad / 255 / torch.tensor(processor.image_std)[:, None, None])


def test_a_transcript_is_the_processors_and_its_leads_have_slopes_in_the_waveform():
    native, processor = tiny.wav2vec2("m")
    Path("clips").mkdir()
    for count in (4000, 9000):
        soundfile.write(
            f"clips/{count}.wav", np.random.default_rng(0).normal(0, 0.1, count), 16_000
        )
    model, rows, found = opened("m", "clips")
    values = processor(
        soundfile.read("clips/4000.wav")[0], sampling_rate=16_000, return_tensors="pt"
    )
    (expected,), tokens = (
        processor.batch_decode(native(**values).logits.argmax(-1)),
        found[GENERATED][0],
    )
    assert len(expected) > 5 and model.target.traits.decode(tokens[tokens >= 0]) == expected
    slope = model.pullback(rows, {LEADS: np.eye(tokens.size, dtype="f")[[2, 2]]})["sound"]
    step = 1e-4 * slope / np.linalg.norm(slope[0])
    ends = [model.run({"sound": rows["sound"] + s}, [LEADS])[LEADS][0, 2] for s in (step, -step)]
    close((slope * step)[0].sum(), (ends[0] - ends[1]) / 2, 0.05)


def test_the_log_mel_that_gives_gradients_is_whispers():
    from transformers import WhisperFeatureExtractor

    from fuzzer.targets.huggingface.sound import _log_mel

    native, samples = WhisperFeatureExtractor(), torch.randn(2, 9000) / 10
    expected = native(list(samples.numpy()), sampling_rate=16_000).input_features
    close(_log_mel(native, samples).numpy(), expected)


def test_an_export_takes_text_and_pictures_through_the_processor_beside_it():
    native, tokens = tiny.bert("m"), tiny.tokenizer()(tiny.TEXTS, padding=True, return_tensors="pt")
    names, axes = ["input_ids", "attention_mask"], {0: "rows", 1: "tokens"}
    Path("m/onnx").mkdir()
    torch.onnx.export(
        native,
        tuple(tokens[name] for name in names),
        "m/onnx/model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes=dict.fromkeys(names, axes),
        dynamo=False,
    )
    model, rows, found = opened("m/onnx/model.onnx", tiny.TEXTS)
    close(found["logits"], native(**tokens).logits)
    close(model.predict(take_rows(rows, [2]))["logits"], found["logits"][2:3])
    arrays = {name: tokens[name].numpy() for name in names}
    assert opened("m/onnx/model.onnx", arrays)[1].keys() == arrays.keys()

    native, processor = tiny.vit("v")
    values = processor(pictures(), return_tensors="pt").pixel_values
    torch.onnx.export(native, values[:1], "vit.onnx", dynamo=False)
    source = with_processor(Source.of("vit.onnx"), "v", "pictures", Scaling())
    target = source.open(Options("cpu", 1))
    ready = prepare(
        target, "v", seeds="pictures", labels=None, spec=None, scaling=Scaling(), limits=Limits()
    )
    (found,) = ready.model.run(ready.seeds.rows, ready.model.outputs).values()
    close(found, native(values).logits)
