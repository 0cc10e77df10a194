from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import mlp, onnx_file, uniform

import fuzzer
from fuzzer.criteria.mcdc import Link, Paired
from fuzzer.options.criteria import PAIRED, CoverageOptions


@pytest.fixture
def paper():
    """Hidden neurons a = x0, b = x1 and c = x0 - x1, and the output a - 2b + c - 1."""
    return onnx_file(
        "paper.onnx",
        "(float[N, 2] x) => (float[N, 1] y) { z = MatMul(x, w) h = Relu(z) y = Gemm(h, v, b) }",
        w=np.array([[1, 0, 1], [0, 1, -1]], "f"),
        v=np.array([[1], [-2], [1]], "f"),
        b=-1.0,
    )


def counts(result):
    return {name: (count.covered, count.total) for name, count in result.criteria.items()}


def test_the_neuron_criteria_on_paper(paper):
    # The inputs give (a, b, c) = (1, 0, 2) and (5, 0, 5). The ranges are 0-4, 0-2 and 0-2.
    inputs, profile = np.array([[1.0, -1], [5, 0]]), np.array([[0.0, 0], [4, 2]])
    result = fuzzer.coverage(paper, inputs=inputs, profile=profile, sections=4)
    assert counts(result) == {
        "neuron": (2, 3),
        "kmnc": (3, 12),
        "nbc": (2, 6),
        "snac": (2, 3),
        "tknc": (1, 3),
    }
    assert [(layer.dead, layer.always_on) for layer in result.layers] == [([1], [0, 2])]
    assert counts(fuzzer.coverage(paper, inputs=inputs, threshold=5, top=2)) == {
        "neuron": (0, 3),
        "tknc": (2, 3),
    }
    scaled = fuzzer.coverage(
        paper, inputs=inputs[:1], criterion="neuron", scaled=True, threshold=0.75
    )
    assert counts(scaled) == {"neuron": (1, 3)}


@pytest.mark.parametrize(
    ("pair", "covered"),
    [
        ([[2, -0.1], [2, 1.5]], {"ss": 1}),  # Only b flips, and y goes from 3.1 to -1.5.
        ([[2, -0.1], [2, 0.9]], {"sv": 1}),  # y goes from 3.1 to 0.3.
        ([[2, 0.4], [2, 1.1]], {"vs": 1}),  # b more than doubles, and y goes from 1.8 to -0.3.
        ([[2, 0.4], [2, 0.9]], {"vv": 1}),
        ([[2, 0.98], [2, 1.02]], {"ds": 3}),  # y goes from 0.06 to -0.06.
        ([[2, 0.92], [2, 0.98]], {"dv": 3}),
        ([[2, 1], [-1, -0.5]], {}),
    ],
)
def test_mcdc_on_paper(paper, pair, covered):
    result = fuzzer.coverage(paper, inputs=np.array(pair, "f"), criterion="mcdc")
    assert counts(result) == {name: (covered.get(name, 0), 3) for name in PAIRED}


def by_all_pairs(name, lower, upper, rules):
    def changes(a, b):
        if rules.value_change:
            return abs(a - b) >= rules.value_change
        return np.maximum(abs(a), abs(b)) >= 2 * np.minimum(abs(a), abs(b))

    hit = np.zeros((lower.shape[1], upper.shape[1]), bool)
    for i, j in combinations(range(len(lower)), 2):
        flips, turns = (lower[i] > 0) != (lower[j] > 0), (upper[i] > 0) != (upper[j] > 0)
        condition = {
            "s": flips & (flips.sum() == 1),
            "v": changes(lower[i], lower[j]) & (not flips.any()),
            "d": ~flips & (not flips.any()) & (abs(lower[i] - lower[j]).max() <= rules.distance),
        }[name[0]]
        hit |= np.outer(
            condition, turns if name[1] == "s" else ~turns & changes(upper[i], upper[j])
        )
    return hit.ravel()


@given(
    st.sampled_from(PAIRED),
    st.integers(1, 60),
    st.integers(1, 5),
    st.sampled_from([None, 1.5]),
    st.integers(0, 999),
)
def test_mcdc_agrees_with_comparing_all_pairs(name, rows, width, amount, seed):
    generator, rules = (
        np.random.default_rng(seed),
        CoverageOptions(value_change=amount, distance=0.2),
    )
    lower = generator.normal(1, 0.6, (rows, width)).astype("f")
    upper = (lower @ generator.normal(size=(width, 12)) + generator.normal(size=12)).astype("f")
    values, links = np.hstack([lower, upper]), [Link(slice(0, width), slice(width, width + 12), 1)]
    criterion, again = Paired(name, links, rules), Paired(name, links, rules)
    useful = criterion.gains(values, values[:1]) > 0
    criterion.add(values)
    again.add(values[useful], values[:1])
    assert (criterion.hit == by_all_pairs(name, lower, upper, rules)).all()
    assert (again.hit == criterion.hit).all()


def test_clusters_agree_with_a_plain_greedy_count():
    (model, layers), inputs = mlp(), uniform(300, 6)
    kept = []
    for vector in layers(inputs)[-1]:
        kept += [vector] * all(np.linalg.norm(vector - other) > 1 for other in kept)
    assert counts(fuzzer.coverage(model, inputs=inputs, criterion="ann", radius=1)) == {
        "ann": (len(kept), 300)
    }


def test_a_selection_keeps_the_coverage():
    model, inputs = mlp(widths=(6, 30, 20, 3))[0], uniform(2000, 6)
    options = {"criterion": ["neuron", "tknc"], "threshold": 2.0}
    result = fuzzer.coverage(model, inputs=inputs, select=100, out="few.npz", **options)
    assert len(result.selected.indices) < 30
    assert counts(fuzzer.coverage(model, inputs="few.npz", **options)) == counts(result)
    with pytest.raises(fuzzer.InputError, match="exists"):
        fuzzer.coverage(model, inputs=inputs, select=1, out="few.npz")


def test_a_comparison_points_at_the_neuron_and_the_input_that_changed(paper):
    other = onnx_file(
        "other.onnx",
        "(float[N, 2] x) => (float[N, 1] y) { z = MatMul(x, w) h = Relu(z) y = MatMul(h, v) }",
        w=np.array([[1, 0, 1], [0, 3, -1]], "f"),
        v=np.ones((3, 1), "f"),
    )
    changes = fuzzer.coverage(
        paper, inputs=np.array([[1.0, -1], [1, 4], [5, 1]]), compare=other
    ).compare
    assert [each.neuron for each in changes.neurons] == [1]
    assert [each.index for each in changes.inputs] == [1, 2]
    with pytest.raises(fuzzer.InputError, match="not of one architecture"):
        fuzzer.coverage(paper, inputs=uniform(2, 2), compare=mlp(widths=(2, 5, 1))[0])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"criterion": "kmnc"}, "--profile"),
        ({"criterion": "x"}, "no criterion"),
        ({"top": 0}, "--top 0"),
    ],
)
def test_bad_options_are_refused_by_name(paper, options, complaint):
    with pytest.raises(fuzzer.InputError, match=complaint):
        fuzzer.coverage(paper, inputs=uniform(2, 2), **options)
