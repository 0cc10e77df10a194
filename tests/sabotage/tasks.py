"""A small model of each task that has its own measure, sound or with a planted defect."""

import numpy as np

VOCABULARY, LENGTH, CLASSES = 300, 10, 5
_RANDOM = np.random.default_rng(3)
TABLE, UNEMBEDDING = _RANDOM.normal(size=(2, VOCABULARY, 16)).astype("f")
PROJECTION = _RANDOM.normal(size=(6, 48)).astype("f")
KERNEL = 6 * _RANDOM.normal(size=(3, CLASSES)).astype("f")

VECTORS = _RANDOM.uniform(-1, 1, (12, 6)).astype("f")
PICTURES = _RANDOM.random((6, 3, 16, 24), "f")
_MASK = np.arange(LENGTH) < _RANDOM.integers(4, LENGTH + 1, (12, 1))
PROMPTS = {
    "input_ids": _RANDOM.integers(1, VOCABULARY, _MASK.shape) * _MASK,
    "attention_mask": _MASK * 1,
}


def spoilt(scores, defect):
    """Scores or vectors along the last axis, with a defect. `rounded` is a sound conversion."""
    width = scores.shape[-1]
    return {
        None: lambda: scores,
        "rounded": lambda: scores.astype("e").astype("f"),
        "constant": lambda: 0 * scores + np.linspace(0, 1, width, dtype="f"),
        "negated": lambda: -scores,
        "rolled": lambda: np.roll(scores, 1, axis=-1),
        "half lost": lambda: scores * (np.arange(width) % 2).astype("f"),
        "NaN": lambda: np.where(np.arange(width), scores, np.nan),
        "in batches": lambda: scores[..., :: 1 if len(scores) == 1 else -1],
    }[defect]()


def embedder(defect=None):
    return lambda x: spoilt(np.tanh(x @ PROJECTION), defect)


def next_token_scores(tokens):
    vectors = TABLE[tokens % VOCABULARY]
    return (vectors + 0.5 * vectors.cumsum(1) / np.arange(1, tokens.shape[1] + 1)[:, None]).astype(
        "f"
    ) @ UNEMBEDDING.T


def language_model(defect=None):
    return lambda input_ids, attention_mask: {
        "logits": spoilt(next_token_scores(input_ids), defect)
    }


def generator(defect=None):
    def generate(input_ids, attention_mask):
        last = input_ids[np.arange(len(input_ids)), attention_mask.sum(1) - 1]
        written, leads = [last], []
        for _ in range(6):
            scores = spoilt(TABLE[(7 * written[-1] + 1) % VOCABULARY] @ UNEMBEDDING.T, defect)
            written.append(scores.argmax(1))
            leads.append(np.diff(np.sort(scores)[:, -2:])[:, 0])
        return {"generated": np.stack(written[1:], 1), "leads": np.stack(leads, 1)}

    return generate


def writer(defect=None):
    """The generator as a function that returns only strings, and long ones."""

    def write(input_ids, attention_mask):
        rows = generator(defect)(input_ids, attention_mask)["generated"]
        return ["As you wish. " * 6 + " ".join(f"w{token}" for token in row) for row in rows]

    return write


def segmenter(defect=None):
    def segment(x):
        scores = spoilt((np.moveaxis(x, 1, -1) - 0.5) @ KERNEL, defect)
        return np.moveaxis(scores, -1, 1)

    return segment


DEFECTS = ("constant", "negated", "rolled", "half lost", "NaN", "in batches")
TASKS = {
    "embedding": (embedder, "embedding", VECTORS),
    "tokens": (language_model, "tokens", PROMPTS),
    "generation": (generator, "generation", PROMPTS),
    "strings": (writer, "generation", PROMPTS),
    "segmentation": (segmenter, "segmentation", PICTURES),
}
