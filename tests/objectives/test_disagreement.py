import numpy as np
import onnx
import pytest
from models import causes, elementwise, found, mlp, onnx_file, predict, uniform

import fuzzer
from fuzzer.cli import app

SEEDS = uniform(10, 6)
OPTIONS = {"seeds": SEEDS, "range": (0, 1), "epsilon": 0.5, "executions": 15_000}


def test_quantization_ranks_by_the_originals_confidence_and_goes_past_the_boundary():
    (model, layers), (twin, _) = mlp(last="Softmax"), mlp("twin.onnx", last="Softmax", nudge=0.02)
    summary = fuzzer.run(model, objective="quantization", against=twin, **OPTIONS)
    rows, _ = found(summary)
    logits, said = layers(rows)[-1], predict(twin, rows).argmax(axis=1)
    margins = logits.max(axis=1) - logits[np.arange(len(rows)), said]
    np.testing.assert_allclose([f.margin for f in summary.findings], margins, atol=1e-4)
    assert (np.diff(margins) <= 1e-5).all() and margins.min() > 0

    samples = uniform(200_000, 6, seed=5)
    own, theirs = layers(samples)[-1], mlp("logits.onnx", nudge=0.02)[1](samples)[-1]
    assert margins[0] > 0.8 * (own.max(axis=1) - own[np.arange(len(own)), theirs.argmax(1)]).max()
    differing = (predict(model, SEEDS).argmax(1) != predict(twin, SEEDS).argmax(1)).sum()
    assert summary.unchanged_seeds == {"seeds": 10, "differing": differing}
    assert not fuzzer.run(
        model, objective="quantization", against=twin, min_margin=5, **OPTIONS
    ).findings


def test_a_twin_without_its_softmax_fails_and_is_told_why(capsys):
    (model, _), (twin, _) = mlp(last="Softmax"), mlp("twin.onnx")
    np.save("seeds.npy", SEEDS)
    words = f"run {model} --objective quantization --against {twin} --seeds seeds.npy"
    with pytest.raises(SystemExit) as ended:
        app([*words.split(), "--executions", "200"])
    assert ended.value.code == 1
    assert "twin.onnx gives logits instead, so it cannot replace" in capsys.readouterr().out


def test_the_layer_where_they_part_is_named():
    model, _ = mlp(widths=(6, 12, 11, 10, 3))
    damaged = onnx.load(model)
    weights = next(each for each in damaged.graph.initializer if each.name == "w1")
    weights.CopyFrom(
        onnx.numpy_helper.from_array(np.round(onnx.numpy_helper.to_array(weights) * 4) / 4, "w1")
    )
    onnx.save(damaged, "damaged.onnx")
    summary = fuzzer.run(model, objective="quantization", against="damaged.onnx", **OPTIONS)
    layers = [f.details["layer"] for f in summary.findings]
    assert "z1" in layers and not {"z0", "h1"} & set(layers)


@pytest.mark.parametrize("prefix", ["h", "renamed"])
def test_a_late_layer_of_a_deep_network_is_named(prefix):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0].astype("f")

    def chain(name, h, late):
        steps = (f"{h}{n + 1} = MatMul({h}{n}, {'late' if n == 90 else 'w'})" for n in range(100))
        body = f"{h}0 = Identity(x) {' '.join(steps)} y = Softmax({h}100)"
        return onnx_file(
            name, f"(float[N, 6] x) => (float[N, 6] y) {{ {body} }}", w=turn, late=late
        )

    model, twin = chain("a.onnx", "h", turn), chain("b.onnx", prefix, np.round(turn * 8) / 8)
    summary = fuzzer.run(model, objective="quantization", against=twin, **OPTIONS)
    assert {finding.details["layer"] for finding in summary.findings} == {"h91"}


@pytest.mark.parametrize("twin", ["float16", "bfloat16", "int8"])
def test_a_twin_is_built_and_built_again_for_a_replay(twin):
    model, _ = mlp(last="Softmax")
    summary = fuzzer.run(model, objective="quantization", against=twin, **OPTIONS)
    assert causes(summary) == {f"another class: {twin}"}
    assert fuzzer.reproduce(summary.directory).reproduced == len(summary.findings)
    assert fuzzer.resume(summary.directory, executions=16_000).executions == 16_000


def test_an_overflow_in_the_twin_is_a_finding():
    model = elementwise("z = Mul(x, big) s = Mul(z, z) y = Div(s, big)", 6, big=300.0)
    options = OPTIONS | {"seeds": SEEDS * 0.8, "task": "regression", "tolerance": 10}
    summary = fuzzer.run(model, objective="quantization", against="float16", **options)
    assert causes(summary) == {"overflow: float16"}
    assert ((found(summary)[0].max(axis=1) * 300) ** 2 > 65000).all()


def test_reduced_precision_says_that_float32_does_not_fail():
    model = elementwise("z = Mul(x, scale) y = Exp(z)", 6, scale=12.0)
    options = {"seeds": SEEDS * 0.5, "range": (0, 1), "executions": 5000}
    assert not fuzzer.run(model, **options).findings
    summary = fuzzer.run(model, precision="float16", **options)
    details = summary.findings[0].details
    assert (details["precision"], details["float32_fails_too"]) == ("float16, emulated", False)
    assert (np.exp(12 * found(summary)[0].max(axis=1)) > 65000).all()
    assert fuzzer.reproduce(summary.directory).reproduced == len(summary.findings)
    with pytest.raises(fuzzer.InputError, match="Only Keras, PyTorch and ONNX"):
        fuzzer.run(lambda x: x, precision="float16", **options)


def test_a_faithful_conversion_is_clean_though_it_rounds_differently():
    model, layers = mlp(last="Softmax")
    summary = fuzzer.run(
        model, objective="differential", against=lambda x: layers(x.astype(float))[-1], **OPTIONS
    )
    assert not summary.findings and summary.unchanged_seeds["differing"] == 0


def test_the_odd_one_out_is_named():
    models = [mlp("a.onnx")[0], mlp("b.onnx", last="Softmax")[0], mlp("odd.onnx", nudge=0.3)[0]]
    summary = fuzzer.run(models[0], objective="differential", against=models[1:], **OPTIONS)
    assert causes(summary) == {
        "another class: odd.onnx is the odd one out",
        "another value: a.onnx and odd.onnx",
    }
    assert not fuzzer.reproduce(summary.directory, against=[None, models[0]]).reproduced


def test_layouts_and_outputs_are_paired_and_the_tolerance_comes_from_the_seeds():
    first = onnx_file(
        "first.onnx",
        """(float[N, 8, 10, 3] image) => (float[N, 8, 10, 3] twice, float[N, 8, 10, 3] square) {
            twice = Add(image, image) square = Mul(image, image) }""",
    )
    graph = """(float[N, 3, 8, 10] x) => (float[N, 3, 8, 10] a, float[N, 3, 8, 10] b) {
        c = Min(x, top) a = Mul(c, c) b = Add(x, x) }"""
    options = {
        "objective": "differential",
        "seeds": 0.9 * uniform(3, 8, 10, 3),
        "range": (0, 1),
        "epsilon": 0.1,
        "executions": 3000,
    }
    assert not fuzzer.run(first, against=onnx_file("same.onnx", graph, top=1.0), **options).findings
    summary = fuzzer.run(first, against=onnx_file("clipped.onnx", graph, top=0.95), **options)
    assert causes(summary) == {"another value in square: first.onnx and clipped.onnx"}
    assert (found(summary)[0].max(axis=(1, 2, 3)) > 0.95).all()


def test_a_model_that_is_wrong_everywhere_does_not_set_its_own_tolerance():
    options = OPTIONS | {"objective": "differential", "executions": 100}
    summary = fuzzer.run(lambda x: 10 * x.sum(1), against=lambda x: 10 * x.sum(1) + 9, **options)
    assert summary.seeds.broken == summary.unchanged_seeds["differing"] == 10


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("(float[N, 7] x) => (float[N, 7] y) { y = Neg(x) }", "fits none"),
        ("(float[N, 6] x) => (float[N, 6] y) { y = Neg(x) }", "cannot be paired"),
    ],
)
def test_what_cannot_be_paired_is_refused(graph, complaint):
    with pytest.raises(fuzzer.InputError, match=complaint):
        fuzzer.run(
            mlp()[0], objective="differential", against=onnx_file("o.onnx", graph), **OPTIONS
        )


def detector(form):
    """One box, whose score, class and presence of a second each follow one feature."""

    def detect(x):
        count = len(x)
        boxes = np.tile([[10.0, 10, 20, 30], [50, 50, 54, 54], *[[0, 0, 1, 1]] * 8], (count, 1, 1))
        scores, classes = np.zeros((2, count, 10))
        scores[:, 0], scores[:, 1], classes[:, 0] = x[:, 0], x[:, 1], x[:, 2] > 0.5
        table = scores[..., None] * (classes[..., None] == np.arange(3))
        centred = np.concatenate(
            [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1
        )
        return {
            "separate": {"boxes": boxes, "labels": classes.astype(int), "scores": scores},
            "table": {"pred_boxes": centred, "scores": table},
            "packed": np.dstack([boxes, scores, classes]),
            "yolo": np.dstack([centred, table]).swapaxes(1, 2),
        }[form]

    return detect


@pytest.mark.parametrize("form", ["separate", "table", "packed", "yolo"])
def test_detections_vanish_appear_and_change_class(form):
    seeds = np.array([[0.6, 0.0, 0.0], [1.0, 0.2, 0.0], [1.0, 0.0, 0.4], [1.0, 0.0, 0.0]])
    options = {
        "task": "detection",
        "seeds": seeds,
        "range": (0, 1),
        "epsilon": 0.4,
        "executions": 1500,
    }
    summary = fuzzer.run(detector(form), objective="misclassification", **options)
    assert {(f.seed, f.cause.removeprefix("a detection ")) for f in summary.findings} == {
        (0, "vanishes"),
        (1, "appears"),
        (2, "changes class"),
    }
    assert not fuzzer.run(
        detector(form), objective="differential", against=detector("packed"), **options
    ).findings


def test_a_regressor_of_small_values_is_no_classifier():
    from sklearn.linear_model import Ridge

    first, second = (Ridge().fit(SEEDS, SEEDS[:, 0] * scale + 0.1) for scale in (0.3, 0.05))
    summary = fuzzer.run(
        first, objective="differential", against=second, **OPTIONS | {"executions": 100}
    )
    assert causes(summary) == {"another value: Ridge #1 and Ridge #2"}
