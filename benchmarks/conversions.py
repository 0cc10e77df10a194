"""What a search finds in converted language models, beside as many ordinary prompts.

    python benchmarks/conversions.py SENTENCES.tsv [--executions 872] [--rows distilgpt2:int8 ...]

SENTENCES.tsv has a column `text`, as SST-2's development set does. The search starts from the
first 12. The figures count executions, so they do not depend on the machine's load.
"""

import argparse
import csv
from itertools import product

from common import campaign, header, row, verdict

MODELS = {
    "distilgpt2": "hf:distilbert/distilgpt2",
    "SmolLM2": "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
}
ROWS = [*map(":".join, product(MODELS, ("bfloat16", "int8"))), "flan-t5"]
LEAD, DIVERGENCE = "overturned lead in logits", "KL divergence in logits"
SEEDS = 12


def margins(name, twin, sentences, executions):
    options = {"objective": "quantization", "against": twin, "executions": executions}
    ordinary, found = (
        campaign(MODELS[name], seeds=sentences[:count], **options) for count in (executions, SEEDS)
    )
    before, after = ordinary.largest_differences, found.largest_differences
    ratio = after[LEAD] / before[LEAD]
    figures = (f"{each[key]:.2f}" for key in (LEAD, DIVERGENCE) for each in (before, after))
    row(name, twin, *figures, found.verdict, f"{ratio:.1f}x, {verdict(ratio >= 2)}")


def overflows(sentences):
    prompts = [f"Translate to German: {each}" for each in sentences[:1]]
    options = {"objective": "nan", "precision": "float16", "executions": 1}
    summary = campaign("hf:google/flan-t5-small", seeds=prompts, **options)
    layers = [name for each in summary.findings for name in each.details.get("overflows", ())]
    print(f"\nflan-t5-small in float16 overflows in {layers}: {verdict(layers)}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("sentences", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("--executions", type=int, default=872)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    asked = parser.parse_args()
    table = csv.DictReader(asked.sentences, delimiter="\t", quoting=csv.QUOTE_NONE)
    sentences = [each["text"].strip() for each in table]
    titles = (f"{what}, {how}" for what in ("Margin", "KL") for how in ("ordinary", "found"))
    header("Model", "Twin", *titles, "Verdict", "Twice the margin")
    for name in (each for each in asked.rows if ":" in each):
        margins(*name.split(":"), sentences, min(asked.executions, len(sentences)))
    if "flan-t5" in asked.rows:
        overflows(sentences)


if __name__ == "__main__":
    main()
