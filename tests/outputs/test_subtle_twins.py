"""Twins that are broken, or sound, in ways that a plain tolerance misjudges."""

import numpy as np
import pytest
from models import elementwise, onnx_file, uniform

import fuzzer
from fuzzer import InputError

X = np.random.default_rng(0).normal(size=(40, 8)).astype("f")
BOTH = pytest.mark.parametrize("objective", ["differential", "quantization"])


def verdict(model, twin, objective="quantization", seeds=X, **options):
    options |= {"objective": objective, "against": twin, "seeds": seeds, "executions": 300}
    return fuzzer.run(model, **options).verdict


def rare(x):
    return 1 / (1 + np.exp(7 - 0.5 * x[:, 0]))


@BOTH
def test_a_rare_events_probability_may_neither_vanish_nor_grow(objective):
    assert verdict(rare, lambda x: rare(x) * 1.0001, objective) == "pass"
    assert verdict(rare, lambda x: 10 * rare(x), objective) == "fail"
    assert verdict(rare, lambda x: 0 * rare(x), objective) != "pass"


@BOTH
@pytest.mark.parametrize(("offset", "spread"), [(-122.2, 0.06), (1.8e9, 86400)])
def test_an_offset_does_not_hide_what_varies_around_it(objective, offset, spread):
    def model(x):
        return offset + spread * x[:, 0].astype(float)

    assert verdict(model, lambda x: model(x).astype("f"), objective) == "pass"
    assert verdict(model, lambda x: offset - (model(x) - offset), objective) == "fail"


def test_a_small_object_may_not_be_erased():
    def segment(x):
        return {
            "score": 9 * x[:, 0, 0],
            "mask": np.pad(x[:, :5, :5] > 0.1, [(0, 0), *[(0, 27)] * 2]) * 1,
        }

    seeds = uniform(8, 32, 32)
    assert verdict(segment, segment, seeds=seeds) == "pass"
    assert (
        verdict(segment, lambda x: segment(x) | {"mask": 0 * segment(x)["mask"]}, seeds=seeds)
        == "fail"
    )


@pytest.mark.parametrize("seeds", [1, 2, 8, 40])
def test_an_embedding_with_dead_channels_survives_half_precision(seeds):
    weights = np.random.default_rng(1).normal(size=(8, 96)) * np.r_[[1e-8] * 3, [0.05] * 93]

    def embed(x):
        return {"embedding": (x @ weights).astype("f")}

    def twin(x):
        return {"embedding": embed(x)["embedding"].astype("float16")}

    assert verdict(embed, twin, seeds=X[:seeds]) == "pass"


def test_a_short_vector_of_unit_length_is_no_classifier():
    def embed(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    assert verdict(embed, lambda x: embed(x).round(2)) == "pass"


def test_a_conversion_may_not_drop_the_sigmoid():
    graph = "(float[N, 8] x) => (float[N, 8] y) {{ z = Add(x, x) y = {}(z) }}"
    model, twin = (onnx_file(f"{op}.onnx", graph.format(op)) for op in ("Sigmoid", "Identity"))
    assert verdict(model, twin) == "fail"


def test_a_twin_must_take_the_batches_that_its_original_takes():
    model = onnx_file("a.onnx", "(float[N, 8] x) => (float[N, 8] y) { y = Neg(x) }")
    baked = elementwise("z = Reshape(x, shape) y = Neg(z)", 8, shape=np.array([1, 8]))
    assert verdict(model, baked, "differential") == "fail"
    assert verdict(lambda x: -x, lambda x: -x[:1], "differential") == "fail"


def test_masks_and_imaginary_parts_are_compared():
    torch = pytest.importorskip("torch")

    def module(function):
        return type("Net", (torch.nn.Module,), {"forward": lambda _, x: {"value": function(x)}})()

    plain, masked = module(lambda x: 2 * x), module(lambda x: (2 * x).masked_fill(x > 1, -np.inf))
    assert verdict(masked, masked, "differential") == "pass"
    assert (
        verdict(plain, masked, "differential") == verdict(masked, plain, "differential") == "fail"
    )
    spectrum, mirrored = module(torch.fft.fft), module(lambda x: torch.fft.fft(x).conj() + 0)
    assert verdict(spectrum, spectrum, "differential") == "pass"
    assert verdict(spectrum, mirrored, "differential") == "fail"


def test_estimators_decide_in_their_own_classes():
    linear = pytest.importorskip("sklearn.linear_model")
    from sklearn.mixture import GaussianMixture

    codes = np.digitize(X[:, 0], [-0.5, 0.5])
    model, shifted, named = (
        linear.LogisticRegression().fit(X, labels)
        for labels in (codes, codes + 1, np.array(list("abc"))[codes])
    )
    assert verdict(named, model, "differential") == "pass"
    with pytest.raises(InputError, match="has the classes 0, 1, 2, and the model under test has 1"):
        verdict(shifted, model, "differential")
    mixture = GaussianMixture(3, covariance_type="spherical", random_state=0).fit(X.astype(float))
    assert (
        verdict(mixture, lambda x: mixture.predict_proba(np.asarray(x)), "differential") == "pass"
    )


def test_the_first_seed_may_have_no_entities():
    def entities(x):
        return [[{"start": float(row[1])}] if row[0] > X[0, 0] else [] for row in x]

    def moved(x):
        return [[{"start": each["start"] + 1} for each in row] for row in entities(x)]

    assert verdict(entities, entities, "differential") == "pass"
    assert verdict(entities, moved, "differential") == "fail"
