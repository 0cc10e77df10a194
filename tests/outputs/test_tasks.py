"""Embeddings, tokens, generated text and segmentation maps, through whole campaigns."""

from itertools import count

import numpy as np
import pytest
from models import onnx_file
from sabotage import tasks
from sabotage.tasks import PICTURES, PROMPTS, VECTORS
from scipy.special import rel_entr, softmax

import fuzzer
from fuzzer.reporting.text import summary_text

_NUMBERS = count()


def run(model, twin, seeds, objective="quantization", executions=150, **options):
    options |= {"against": [twin]} if twin else {}
    out = f"run{next(_NUMBERS)}"
    return fuzzer.run(
        model, objective=objective, seeds=seeds, executions=executions, out=out, **options
    )


def causes(summary):
    return {finding.cause.split(":")[0] for finding in summary.findings}


def test_the_seeds_loss_of_cosine_is_told_beside_the_worst_found():
    model = tasks.embedder()

    def twin(x):
        return model(x) + 0.1 * np.sin(9 * x @ tasks.PROJECTION)

    one, other = model(VECTORS), twin(VECTORS)
    losses = 1 - (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    summary = run(model, twin, VECTORS, task="embedding", executions=600)
    name = "loss of cosine in output"
    wanted = np.quantile(losses, [0.5, 0.9, 1], method="inverted_cdf")
    assert list(summary.seed_differences[name].values()) == pytest.approx([12, *wanted], rel=0.05)
    assert summary.verdict == "pass" and summary.largest_differences[name] > losses.max()
    assert name in summary_text(summary) and name in summary.report.read_text("utf-8")
    assert (
        run(model, twin, VECTORS, task="embedding", tolerance=losses.min().item()).verdict == "fail"
    )
    assert run(model, twin, VECTORS, "differential", task="embedding").verdict == "fail"


def test_a_dead_embedder_earns_no_pass_where_all_vectors_are_alike():
    def model(x):
        return 5 + tasks.embedder()(x)

    assert run(model, lambda x: 5 + 0 * model(x), VECTORS, task="embedding").verdict == "undecided"


@pytest.mark.parametrize("task", ["tokens", "embedding"])
def test_padded_positions_are_left_out(task):
    model = tasks.language_model()

    def twin(input_ids, attention_mask):
        logits = model(input_ids, attention_mask)["logits"]
        return {"logits": np.where(attention_mask[..., None], logits, -9 * logits)}

    assert run(model, twin, PROMPTS, "differential", task=task).verdict == "pass"


def test_logits_along_tokens_are_compared_by_class_and_divergence_unasked():
    model = tasks.language_model()

    def scaled(factor, shift=0):
        return lambda **inputs: {"logits": factor * model(**inputs)["logits"] + shift}

    assert run(model, scaled(1, 7), PROMPTS).verdict == "pass"
    summary, logits = run(model, scaled(0.5), PROMPTS), model(**PROMPTS)["logits"]
    each = rel_entr(softmax(logits, -1), softmax(logits / 2, -1)).sum(-1)
    worst = each[PROMPTS["attention_mask"] > 0].max()
    assert causes(summary) == {"other odds"}
    assert summary.seed_differences["KL divergence in logits"]["worst"] == float(f"{worst:.2g}")


def test_an_edit_that_only_shifts_the_tokens_changes_no_tag():
    def tagger(input_ids, attention_mask):
        return {"logits": 3 * tasks.TABLE[input_ids % tasks.VOCABULARY]}

    def by_position(input_ids, attention_mask):
        return tagger(0 * input_ids + np.arange(tasks.LENGTH), attention_mask)

    assert run(tagger, None, PROMPTS, "misclassification", 400).verdict == "pass"
    assert causes(run(by_position, None, PROMPTS, "misclassification", 400)) == {"another token"}


def test_generated_text_fails_only_where_it_first_departs_at_a_sure_token():
    def writer(*tokens, leads=(3, 0.2, 4, 2)):
        return lambda x: {
            "generated": np.tile(tokens, (len(x), 1)),
            "leads": np.float32(leads + 0 * x[:, :1]),
        }

    model = writer(5, 6, 7, 8)
    unsure = run(model, writer(5, 9, 9, 9), VECTORS, task="generation")
    assert unsure.verdict == "pass"
    assert unsure.largest_differences["overturned lead in generated"] == pytest.approx(0.2)
    sure = run(model, writer(5, 6, 7, -1), VECTORS, task="generation", tolerance=9).findings[0]
    assert (sure.margin, sure.details["position"]) == (2, 3)
    hesitant = run(model, writer(5, 6, 7, 8, leads=(3, 0.2, 0.5, 2)), VECTORS, task="generation")
    assert causes(hesitant) == {"other odds"}
    assert hesitant.findings[0].margin == pytest.approx(
        rel_entr(softmax([4, 0]), softmax([0.5, 0])).sum(), rel=1e-4
    )


def test_a_twin_that_clamps_its_overflows_has_them_named():
    import torch

    class Clamping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = torch.nn.Linear(6, 48, bias=False)
            self.wide.weight.data = torch.tensor(tasks.PROJECTION.T * 2e4)

        def forward(self, x):
            wide = self.wide(9 * x)
            most = torch.finfo(wide.dtype).max
            return wide.clamp(-most, most) / 1e4

    summary = run(Clamping(), "float16", VECTORS, executions=12, task="embedding", tolerance=0.01)
    assert {tuple(each.details["overflows"]) for each in summary.findings} == {("Linear in wide",)}


def test_long_strings_show_where_they_depart():
    def says(ending):
        return lambda x: ["It was a long day. " * 9 + ending] * len(x)

    details = run(says("Good night"), says("Good luck"), VECTORS, task="generation").findings[0]
    assert [each["value"] for each in details.details["answers"]] == ["'night'", "'luck'"]
    assert run(says("Good night"), says("Good luck"), VECTORS).verdict == "fail"


@pytest.mark.parametrize(
    "present",
    [
        lambda y: softmax(y, 1),
        lambda y: np.moveaxis(y, 1, -1),
        lambda y: y.argmax(1),
    ],
)
def test_a_map_is_the_same_in_any_form(present):
    model = tasks.segmenter()
    options = {"task": "segmentation", "executions": 40}
    assert run(model, lambda x: present(model(x)), PICTURES, **options).verdict == "pass"
    summary = run(model, lambda x: present(model(x[:, ::-1])), PICTURES, **options)
    scores = np.sort(model(PICTURES), axis=1)
    is_sure = scores[:, -1] - scores[:, -2] > 1
    changed = is_sure & (model(PICTURES).argmax(1) != model(PICTURES[:, ::-1]).argmax(1))
    worst = (changed.sum((1, 2)) / is_sure.sum((1, 2))).max()
    found = summary.seed_differences["share of changed pixels in output"]["worst"]
    assert found == float(f"{worst:.2g}")


def test_a_small_object_may_not_vanish():
    def mask(height):
        logits = np.full((1, 64, 64), -5, "f")
        logits[0, :5, :5] = height
        return lambda x: logits + 0 * x[:, :1, :1, :1]

    summary = run(mask(5), mask(-5), PICTURES, task="segmentation", executions=20)
    assert causes(summary) == {"a class vanishes"}


def segmenter_file(name, kernel, scale=1):
    graph = """(float[N, 3, H, W] x) => (float[N, 5, H, W] y) {
        z = Conv(x, k)
        shares = Softmax<axis=1>(z)
        y = %s
    }""" % ("Identity(shares)" if scale == 1 else "Mul(shares, scale)")
    return onnx_file(name, graph, k=kernel.T[..., None, None], scale=np.float32(scale))


def test_a_softmax_over_pixels_is_a_segmenter_at_every_size():
    model = segmenter_file("model.onnx", tasks.KERNEL)
    sound = run(model, "float16", PICTURES, executions=600)
    assert sound.verdict == "pass" and "share of changed pixels in y" in sound.largest_differences
    tripled = segmenter_file("tripled.onnx", tasks.KERNEL, 3)
    assert causes(run(model, tripled, PICTURES, executions=20)) == {"another magnitude"}


def test_a_task_that_the_outputs_cannot_have_is_refused():
    with pytest.raises(fuzzer.InputError, match=r"segmentation needs .* gives output \[48\]"):
        run(tasks.embedder(), tasks.embedder(), VECTORS, task="segmentation")


@pytest.mark.parametrize("width", [3, 6])
def test_a_few_measurements_are_not_taken_for_classes_in_a_twin(width):
    weights, seeds = tasks.PROJECTION[:, :width], np.tile(VECTORS, (3, 1)) * np.c_[1:37] / 20

    def twin(x):
        return (x @ weights * 16).round() / 16

    assert run(lambda x: x @ weights, twin, seeds, executions=2000).verdict == "pass"
    assert run(lambda x: x @ weights, lambda x: -twin(x), seeds).verdict == "fail"


def test_a_score_that_a_string_quotes_may_move():
    def model(x):
        scores = 1 / (1 + np.exp(-x[:, 0]))
        return [{"score": s, "note": f"{'yes' if s > 0.5 else 'no'} ({s:.1%})"} for s in scores]

    seeds = np.linspace(-3, 3, 12, dtype="f")[:, None]
    assert run(model, None, seeds, "misclassification", epsilon=0.1).verdict == "pass"
    assert run(model, None, seeds, "misclassification", 600, epsilon=0.5).seeds.broken == 2
