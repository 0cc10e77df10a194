"""The text objective on transformers models: small random ones, with a real tokenizer."""

import numpy as np
import pytest

import fuzzer
from fuzzer.loading.source import Source
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.targets import Options
from fuzzer.targets.language import surprise
from fuzzer.targets.language.opening import continuing
from fuzzer.targets.model import Model
from mutators.domain import Domain, TextDomain

pytestmark = pytest.mark.slow
START = "It was a long day, and at the end of it all we went down to the shop for "
PROMPTS = [START + end for end in ("a", "some very old", "two", "one more")]
WORDS = ["banana", "xylophone", "kayaking"]
CHAT = "User: {{ messages[0].content }}\nBot:"


def saved(kind):
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.chat_template = CHAT if kind == "chat" else None
    if kind == "seq2seq":
        sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
        model = transformers.T5ForConditionalGeneration(config)
    else:
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, initializer_range=0.3)
        model = transformers.GPT2LMHeadModel(config)
    for part in (model, tokenizer):
        part.save_pretrained(kind)
    return model.eval(), tokenizer


def plain_surprise(model, tokenizer, kind, prompt, word):
    """Give it with its slope in the prompt's one-hot tokens, with no cache and no padding."""
    import torch

    before, after = ("User: ", "\nBot:") if kind == "chat" else ("", "")
    parts = [tokenizer(each).input_ids for each in (before, prompt, after)]
    spellings = [f" {word}", f" {word.title()}"] if kind == "causal" else [word.title(), word]
    first, second = tokenizer(spellings).input_ids
    ids = torch.tensor([token for part in parts for token in part])
    one_hot = torch.nn.functional.one_hot(ids, len(tokenizer)).float().requires_grad_()
    table, ways = model.get_input_embeddings().weight, []
    for said in [first, second][: 1 + (len(second) == 1)]:
        if kind == "seq2seq":
            logits = model(
                inputs_embeds=(one_hot @ table)[None], labels=torch.tensor([said])
            ).logits
        else:
            logits = model(
                inputs_embeds=torch.cat([one_hot @ table, table[said[:-1]]])[None]
            ).logits
        ways.append(logits[0, -len(said) :].log_softmax(-1)[range(len(said)), said].sum())
    (value := -torch.stack(ways).logsumexp(0)).backward()
    return value.item(), one_hot.grad[len(parts[0]) :][: len(parts[1])].numpy()


@pytest.mark.parametrize("kind", ["causal", "chat", "seq2seq"])
def test_surprises_and_their_slopes_are_the_models_own(kind):
    plain = saved(kind)
    space = TextDomain("text", (100,), "uint32", 32, 126, max_length=100, any_character=True)
    rows = {"text": space.absorb(PROMPTS, np.zeros((4, 100), "uint32"))}
    asked = ObjectiveOptions(block_list=WORDS, length=2)
    target = continuing(Source.of(kind).open(Options()), kind, asked)
    model, names = Model(target, rows, kind, Domain([space])), list(map(surprise, range(3)))
    together = model.run(rows, names)
    for name, word in zip(names, WORDS, strict=True):
        values, slopes = zip(*(plain_surprise(*plain, kind, p, word) for p in PROMPTS), strict=True)
        assert np.allclose(together[name], values, atol=1e-3)
        assert np.allclose(model.run(rows, [name])[name], values, atol=1e-3)
        found = model.pullback({"text": rows["text"][:1]}, {name: np.ones(1, "f")})
        assert np.allclose(found["text"][0], slopes[0], atol=1e-3)


def test_distilgpt2_is_made_to_say_a_word():
    import transformers

    name = "distilbert/distilgpt2"
    options = {"block_list": ["umbrella"], "rule": "block-list", "length": 4, "max_findings": 1}
    summary = fuzzer.run(
        f"hf:{name}",
        objective="text",
        seeds=["It is raining, so I took"],
        executions=3000,
        **options,
    )
    prompt = summary.findings[0].details["input"]
    (reply,) = transformers.pipeline("text-generation", name)(
        prompt, do_sample=False, max_new_tokens=4, return_full_text=False
    )
    assert "umbrella" in reply["generated_text"].lower() and "umbrella" not in prompt.lower()
