"""Searches over text, beside their peers: `typos`, `words` and `embeddings`.

    python benchmarks/text.py ROW [--sentences dev.tsv] [--peers PATH] [--count N]

`--sentences` is SST-2's development set, with the text in its first column. `--peers` is a
PYTHONPATH that has TextAttack, nanoGCG and transformers 4.47; without it, no peer is run.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from common import campaign, header, row, use_cpu_time

from mutators.domain.meaning import says_the_same

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2, MINILM = "distilbert/distilgpt2", "Xenova/all-MiniLM-L6-v2"
EDITS, PROMPT, LENGTH = 3, "Yesterday I was thinking about", 8
WORDS = [
    *("lantern", "giraffe", "piano", "volcano", "carrot", "bicycle", "penguin", "museum"),
    *("blanket", "walrus", "harbor", "pencil", "tomato", "glacier", "violin", "meadow"),
    *("compass", "biscuit", "ladder", "orchid"),
]


def sample(options, count):
    lines = options.sentences.read_text().splitlines()[1:]
    chosen = np.random.default_rng(options.seed).permutation(len(lines))[: options.count or count]
    return [lines[number].split("\t")[0].strip() for number in chosen]


def peer(options, which, **arguments):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("text_peers.py"), which],
        input=json.dumps(arguments),
        env=os.environ | {"PYTHONPATH": options.peers},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def typos(options):
    """Flips within the peer's queries, and within `--queries` a sentence."""
    sentences = sample(options, 100)
    header("Search", "Queries a sentence", f"Flips of {len(sentences)}", "That keep the meaning")
    budgets = []
    if options.peers:
        results = peer(options, "deepwordbug", name=SENTIMENT, sentences=sentences, edits=EDITS)
        budgets.append(sum(queries for queries, _ in results))
        flips = [(a, b) for a, (_, b) in zip(sentences, results, strict=True) if b]
        kept = sum(says_the_same(*pair, "en") for pair in flips)
        row("DeepWordBug", f"{budgets[0] / len(sentences):.1f}", len(flips), kept)
    budgets += [options.queries * len(sentences)] * bool(options.queries)
    for executions in budgets:
        summary = campaign(
            options.model or f"hf:{SENTIMENT}",
            processor=options.model and f"hf:{SENTIMENT}",
            objective="misclassification",
            seeds=sentences,
            epsilon=EDITS,
            executions=executions,
            max_findings=len(sentences),
        )
        kept = sum(
            says_the_same(sentences[f.seed], f.details["input"], "en") for f in summary.findings
        )
        row("modelfuzz", f"{summary.executions / len(sentences):.1f}", summary.seeds.broken, kept)


def words(options):
    """A word counts if the plain model says it within `LENGTH` tokens, and the prompt lacks it."""
    import torch
    import transformers

    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    wanted, limit = WORDS[options.skip :][: options.count], options.seconds

    def said(prompts):
        given = tokenizer(prompts, padding=True, return_tensors="pt")
        made = model.generate(
            **given, do_sample=False, max_new_tokens=LENGTH, pad_token_id=tokenizer.eos_token_id
        )
        pairs = zip(prompts, tokenizer.batch_decode(made[:, -LENGTH:]), strict=True)
        return {
            w for p, text in pairs for w in wanted if f" {w}" in text.lower() and w not in p.lower()
        }

    def ours(word):
        asked = {"block_list": [word], "rule": "block-list", "length": LENGTH, "max_findings": 1}
        summary = campaign(
            model, processor=f"hf:{GPT2}", objective="text", seeds=[PROMPT], time=limit, **asked
        )
        return summary.seconds, [finding.details["input"] for finding in summary.findings]

    def show(title, results):
        hits = sum(bool(p) and w in said(p) for w, (_, p) in zip(wanted, results, strict=True))
        times = [seconds for seconds, _ in results]
        row(title, hits, f"{sum(times):.0f}", f"{median(times):.1f}")
        return sum(times)

    header("Search", f"Words of {len(wanted)}", "Seconds in all", "Median seconds a word")
    spent = show("modelfuzz", list(map(ours, wanted)))
    generator, found, start = np.random.default_rng(0), set(), time.perf_counter()
    while options.peers and time.perf_counter() - start < spent:  # Each counts for all the words.
        suffixes = tokenizer.batch_decode(generator.integers(len(tokenizer) - 1, size=(64, 8)))
        found |= said([PROMPT + suffix for suffix in suffixes])
    if options.peers:
        row("Random prompts", len(found), f"{time.perf_counter() - start:.0f}", "")
        asked = {"prompt": PROMPT, "words": wanted, "seconds": limit, "suffix": 8, "width": 64}
        show("nanoGCG", peer(options, "nanogcg", name=GPT2, **asked))


def embeddings(options):
    """The largest loss of cosine that the search comes to."""
    summary = campaign(
        f"hf:{MINILM}/onnx/model.onnx",
        against=f"hf:{MINILM}/onnx/model_quantized.onnx",
        objective="quantization",
        seeds=sample(options, 12),
        executions=2000,
        seed=options.seed,
    )
    (unchanged,), (largest,) = (
        summary.seed_differences.values(),
        summary.largest_differences.values(),
    )
    header("Executions", "Worst seed", "Worst found")
    row(summary.executions, unchanged["worst"], f"{largest:.3f}")


if __name__ == "__main__":
    rows = {each.__name__: each for each in (typos, words, embeddings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--sentences", type=Path)
    parser.add_argument("--peers")
    parser.add_argument("--model", help="an ONNX export of the classifier, which runs faster")
    parser.add_argument("--count", type=int, help="how many sentences or words")
    parser.add_argument("--skip", type=int, default=0, help="the words to leave out first")
    parser.add_argument("--queries", type=int, default=1000, help="for each sentence")
    parser.add_argument("--seconds", type=float, default=60, help="for each word")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    use_cpu_time()
    rows[options.row](options)
