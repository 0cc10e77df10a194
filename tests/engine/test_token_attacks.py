import re

import numpy as np
import pytest
from models import found, onnx_file

import fuzzer

# Of 20,000 tokens, only one outweighs the lead that class 0 has.
NEEDLE = 12_345
TABLE = np.random.default_rng(0).uniform(0, 0.1, (20_000, 2)).astype("f") + np.float32([1, 0])
TABLE[NEEDLE] = 0, 9


def in_onnx():
    graph = "e = Gather(t, x) y = ReduceSum<keepdims = 0>(e, a)"
    return onnx_file(
        "m.onnx", f"(int64[N, 6] x) => (float[N, 2] y) {{ {graph} }}", t=TABLE, a=np.array([1])
    )


def in_torch():
    torch = pytest.importorskip("torch")

    class Bag(torch.nn.Embedding):
        def forward(self, x):
            return super().forward(x).sum(dim=1)

    return Bag.from_pretrained(torch.tensor(TABLE))


def in_keras():
    keras = pytest.importorskip("keras")
    ids = keras.Input((6,), dtype="int64", name="x")
    vectors = keras.layers.Embedding(*TABLE.shape, weights=[TABLE])(ids)
    return keras.Model(ids, keras.ops.sum(vectors, axis=1))


def in_jax():
    jax = pytest.importorskip("jax")
    return jax.jit(lambda x: jax.numpy.asarray(TABLE)[x].sum(axis=1))


@pytest.mark.parametrize(
    "make",
    [in_onnx, *(pytest.param(f, marks=pytest.mark.slow) for f in (in_torch, in_keras, in_jax))],
)
def test_gradients_find_the_one_token_that_flips(make):
    spec = {"input": [{"name": "x", "type": "tokens", "vocabulary": 20_000, "protected": [7]}]}
    seeds = np.array([[7, 5, 6, 8, 0, 0], [7, 50, 60, 80, 90, 0]])
    options = {"objective": "misclassification", "task": "classification", "executions": 300}
    summary = fuzzer.run(make(), seeds=seeds, spec=spec, epsilon=1, **options)
    rows, numbers = found(summary)
    assert sorted(numbers) == [0, 1] and {f.stage for f in summary.findings} == {"hotflip"}
    assert (rows == NEEDLE).any(axis=1).all() and (rows[:, 0] == 7).all()


def sentiment(texts):
    worth = {"wonderful": 3, "moving": 2, "clever": 1, "dull": -0.5, "not": -7}
    scores = [sum(worth.get(word, 0) for word in text.lower().split()) for text in texts]
    return np.column_stack([np.zeros(len(texts)), scores])


FILLER = "about several people who travel through winter mountains toward their distant village"
REVIEW = f"a wonderful story {FILLER} , moving and clever , though sometimes dull"
OPTIONS = {"objective": "misclassification", "task": "classification"}


def test_typos_fall_on_the_words_that_matter():
    (finding,) = fuzzer.run(sentiment, seeds=[REVIEW], epsilon=3, executions=80, **OPTIONS).findings
    text = finding.details["input"]
    assert FILLER in text and sentiment([text])[0, 1] < 0
    assert "[-wonderful" in finding.details["input_diff"]
    assert not fuzzer.run(sentiment, seeds=[REVIEW], epsilon=2, executions=300, **OPTIONS).findings


@pytest.mark.parametrize("seed", ["not wonderful", "now wonderful"])
def test_no_negation_is_added_or_removed(seed):
    seen = set()

    def noting(texts):
        seen.update(texts)
        return sentiment(texts)

    fuzzer.run(noting, seeds=[seed], epsilon=3, executions=600, **OPTIONS)
    assert len(seen) > 50
    assert {"not" in re.findall(r"\w+", text.lower()) for text in seen} == {"not" in seed}


@pytest.mark.parametrize(
    "breaks", [lambda t: not t.strip(), lambda t: len(t) > 1500, lambda t: not t.isascii()]
)
def test_extreme_texts_are_tried_for_nan(breaks):
    def model(texts):
        return np.array([np.nan if breaks(text) else 1.0 for text in texts])

    (finding,) = fuzzer.run(model, seeds=["a plain text"], executions=1000).findings
    assert breaks(finding.details["input"])


def test_two_models_are_compared_on_any_text():
    def length(texts):
        return np.array([[len(text) / 100] for text in texts])

    def in_bytes(texts):
        return np.array([[len(text.encode()) / 100] for text in texts])

    summary = fuzzer.run(
        length, against=in_bytes, objective="differential", seeds=["plain", "words"], executions=400
    )
    assert summary.findings and not any(f.details["input"].isascii() for f in summary.findings)


@pytest.mark.parametrize(
    ("relation", "normalised"),
    [
        ("case", str.lower),
        ("punctuation", lambda text: text.replace(",", "").rstrip(".")),
        ("spacing", lambda text: " ".join(text.split())),
        ("unicode", lambda text: text.replace("\xa0", " ")),
        ("typo:2", lambda text: text[0]),
    ],
)
def test_a_relation_of_text_fails_only_the_model_that_minds_it(relation, normalised):
    def findings(read):
        def model(texts):
            return np.array([[0, 3.0 if read(t) == read("Fine, thanks") else -3.0] for t in texts])

        options = {"relation": relation, "task": "classification", "executions": 5}
        return fuzzer.run(
            model, objective="metamorphic", seeds=["Fine, thanks"], **options
        ).findings

    assert findings(str)[0].details["partner_diff"]
    assert not [each for each in findings(normalised) if each.parent is None]
