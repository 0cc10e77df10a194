"""Default tolerances come from the reference alone, and leave out padding and a model's noise."""

import numpy as np
import pytest
from models import causes, elementwise, mlp, uniform

import fuzzer
from fuzzer.outputs.tolerance import default_tolerance

SEEDS = uniform(24, 6)
OPTIONS = {"seeds": SEEDS, "executions": 300, "threads": 1}
WEIGHTS = np.random.default_rng(0).normal(size=(6, 200))


def verdicts(model, twin, **options):
    return {
        fuzzer.run(model, objective=objective, against=twin, **OPTIONS | options).verdict
        for objective in ("differential", "quantization")
    }


def test_a_finding_shows_the_number_that_gives_its_margin():
    def model(x):
        return x[:, :2] * [1, 1000]

    options = OPTIONS | {"objective": "differential", "task": "regression"}
    finding, *_ = fuzzer.run(model, against=lambda x: model(x) + np.r_[1, 50], **options).findings
    own, other = (each["value"] for each in finding.details["answers"])
    assert [other - own, finding.margin] == pytest.approx([50, 50], rel=1e-4)


def test_each_channel_has_its_own_spread_which_outliers_do_not_widen():
    values = np.random.default_rng(0).normal(size=(50, 9, 3, 40)) * [[[1e3], [1], [1e-3]]]
    values[::10] *= 1e6
    found = default_tolerance(values.reshape(50, -1), (9, 3, 40), 1.0).absolute
    quartiles = np.quantile(values, [0.25, 0.75], axis=(0, 1, 3))
    assert found.shape == (1, 3, 1)
    assert found.ravel() == pytest.approx(quartiles[1] - quartiles[0], rel=0.15)


def test_a_twin_cannot_hide_behind_an_outlier_or_a_large_column():
    def prices(x):
        return np.where(x[:, :1] == SEEDS[0, 0], 1e9, 5e5 * x[:, :1])

    assert verdicts(prices, lambda x: prices(x) + 1e5) == {"fail"}
    scales, one = np.where(np.arange(200) == 7, 1e-3, 1e3), np.arange(200) == 7
    assert verdicts(lambda x: x @ WEIGHTS * scales, lambda x: x @ WEIGHTS * scales * ~one) == {
        "fail"
    }


def test_the_tolerance_is_the_same_for_any_twin_and_the_largest_difference_is_told():
    def result(shift):
        options = OPTIONS | {"objective": "quantization", "task": "regression"}
        summary = fuzzer.run(lambda x: x[:, 0], against=lambda x: x[:, 0] + shift, **options)
        assert summary.largest_differences == {"output": pytest.approx(shift, rel=1e-3)}
        return {each.details["tolerance"] for each in summary.findings}

    assert result(0.01) == set() and result(0.5) == result(50) != set()


def test_rounding_noise_in_a_wide_output_passes_but_a_drift_does_not():
    def twin(noise, gain=1.0):
        return lambda x: gain * (x - 0.5) @ WEIGHTS + noise * np.sin(1e4 * x @ WEIGHTS) ** 5

    def verdict(*damage):
        options = OPTIONS | {"objective": "quantization", "task": "regression"}
        return fuzzer.run(twin(0), against=twin(*damage), **options).verdict

    assert [verdict(0.25), verdict(2), verdict(0.25, 1.5)] == ["pass", "fail", "fail"]


def test_logits_that_are_only_guessed_are_also_compared_as_numbers():
    model, layers = mlp()
    assert verdicts(model, lambda x: 10 * layers(x)[-1]) == {"fail"}
    options = OPTIONS | {"objective": "differential", "task": "classification"}
    assert fuzzer.run(model, against=lambda x: 10 * layers(x)[-1], **options).verdict == "pass"


def test_a_dead_twin_is_no_repair():
    model, other = mlp(last="Softmax")[0], mlp("other.onnx", seed=3, last="Softmax")[0]
    summary = fuzzer.run(model, objective="differential", against=other, **OPTIONS)
    assert fuzzer.reproduce(summary.directory, against=model).verdict == "pass"
    dead = fuzzer.reproduce(summary.directory, against=lambda x: np.full((len(x), 3), 1 / 3))
    assert dead.verdict == "fail"


def test_a_label_that_rounding_decides_is_no_finding():
    def model(x, dtype="f"):
        z = (x.astype(dtype) @ WEIGHTS[:, :5].astype(dtype)).astype("f")
        return {"logits": z, "top two": np.argsort(-(x.astype(dtype) @ WEIGHTS[:, :5]))[:, :2]}

    def blurred(x):
        z = model(x)["logits"]
        return {"logits": z, "top two": np.argsort(-(z + 2e-5 * np.arange(5)))[:, :2]}

    options = OPTIONS | {"objective": "differential", "epsilon": 0.3, "executions": 20_000}
    assert fuzzer.run(model, against=blurred, **options).verdict == "pass"


@pytest.mark.parametrize("width", [2, 8])
def test_padded_positions_are_not_compared(width):
    ids = np.random.default_rng(0).integers(1, 99, (4, 8))
    ids[1:, 5:] = 0

    def model(spoilt=0, pooled=0):
        def call(input_ids, attention_mask):
            states = np.sin(input_ids[..., None] * np.arange(1, width + 1))
            mean = (states * attention_mask[..., None]).mean(1)
            mean[:, -1] += pooled * (attention_mask[:, -1] == 0)
            return {"states": states + spoilt * (1 - attention_mask)[..., None], "embedding": mean}

        return call

    seeds = {"input_ids": ids, "attention_mask": (ids > 0) * 1}
    assert verdicts(model(), model(spoilt=9), seeds=seeds) == {"pass"}
    # At a width of 8, the embedding has the length of the sequence by chance.
    assert verdicts(model(), model(pooled=9), seeds=seeds) == {"fail"}


def test_a_random_model_is_named_and_only_differences_beyond_its_noise_count():
    def noisy(shift):
        generator = np.random.default_rng(shift)
        return lambda x: x[:, 0] + shift + generator.normal(0, 0.1, len(x))

    summary = fuzzer.run(noisy(0), objective="differential", against=noisy(0), **OPTIONS)
    assert summary.verdict == "pass" and any("random" in each for each in summary.warnings)
    assert verdicts(noisy(0), noisy(3)) == verdicts(lambda x: x[:, 0], noisy(0)) == {"fail"}
    dropout = elementwise("d = Dropout(x, p, on) y = Softmax(d)", 6, p=0.3, on=np.array(True))
    assert not causes(fuzzer.run(dropout, objective="misclassification", **OPTIONS))
