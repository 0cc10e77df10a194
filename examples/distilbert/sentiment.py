"""DistilBERT from Hugging Face, in two forms that `fuzz` can run. See README.md."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME).eval()


@torch.no_grad()
def embed(texts):
    """Sentence vectors, as an application might pool them: over the words, without the markers."""
    batch = tokenizer(
        texts, padding=True, truncation=True, return_special_tokens_mask=True, return_tensors="pt"
    )
    words = 1 - batch["special_tokens_mask"][..., None]
    states = model.distilbert(batch["input_ids"], batch["attention_mask"]).last_hidden_state
    return (states * words).sum(dim=1) / words.sum(dim=1)


if __name__ == "__main__":
    from pathlib import Path

    import numpy as np

    lines = Path(__file__).with_name("reviews.txt").read_text().splitlines()
    tokens = tokenizer(lines, padding="max_length", max_length=16, return_tensors="np")
    np.savez("tokens.npz", input_ids=tokens["input_ids"], y=np.arange(len(lines)) % 2)
