"""On random models, both provers give bounds, and the runtime stays within them.

A refusal fails these tests. FUZZ_SWEEP=30 runs thirty times as many models.
"""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from verification.soundness import onnx_models
from verification.soundness.judging import SWEEP

from fuzzer import InputError
from fuzzer.graph import forms
from fuzzer.targets.onnx import adapter
from fuzzer.verification.networks.lowering import lower

WITH_WINDOWS = "Conv", "AveragePool", "MaxPool"
WITH_OPTIONS = "GRU", "LSTM", "Pow", "Softmax", "gate", "Resize", "ConvTranspose"


@pytest.mark.parametrize("step", onnx_models.STEPS)
def test_onnx(step):
    first = list(onnx_models.STEPS).index(step)  # So that the heads take turns.
    for seed in islice(count(first), SWEEP * (8 if step in WITH_WINDOWS else 1)):
        onnx_models.random_model(seed, step).check_both()


def test_torch():
    pytest.importorskip("torch")
    from verification.soundness import torch_models

    steps = [*torch_models.STEPS, *list(torch_models.STEPS)[:3]] * SWEEP
    for seed, step in enumerate(steps):
        torch_models.random_model(seed, step).check_both()


@pytest.mark.parametrize("step", onnx_models.CURVED)
def test_curves_and_products_in_onnx(step):
    first = list(onnx_models.CURVED).index(step)
    for seed in islice(count(first), SWEEP * (3 if step in WITH_OPTIONS else 1)):
        onnx_models.random_model(seed, step, depth=2).check_network(["body", "head"])


@pytest.mark.parametrize("seed", range(2 * SWEEP))
def test_curves_and_products_in_torch(seed):
    pytest.importorskip("torch")
    from verification.soundness import torch_models

    for step in torch_models.CURVED:
        torch_models.random_model(seed, step, depth=1).check_network(["body", "head"])
    for kind in "LSTM", "GRU", "RNN":
        torch_models.recurrent_model(seed, kind).check_network(["body"])


def with_window(**changes):
    def plant(form):
        own = {
            key: tuple(map(change, getattr(form.window, key))) for key, change in changes.items()
        }
        return replace(form, window=replace(form.window, **own))

    return plant


def without_fill(form):
    return replace(form, apply=lambda operands: [np.maximum(form.apply(operands)[0], 0)])


PLANTED = {
    "a mean leaves out its padding": ("AveragePool", lambda form: replace(form, shares=1.0)),
    "a pool is not dilated": ("MaxPool", with_window(dilations=lambda _: 1)),
    "a pool's stride is short": ("AveragePool", with_window(strides=lambda _: 1)),
    "padding is at the wrong end": ("Conv", with_window(before=lambda _: 0)),
    "a kernel is flipped": ("Conv", lambda form: replace(form, kernel=form.kernel[..., ::-1])),
    "a bias is lost": ("Conv", lambda form: replace(form, bias=0.0)),
    "alpha is not read": ("Gemm", lambda form: replace(form, scale=1.0)),
    "epsilon is not read": ("BatchNormalization", lambda form: replace(form, epsilon=1e-5)),
    "a slope is the default": ("LeakyRelu", lambda form: forms.Leaky(0.01)),
    "a clip has no top": ("Clip", lambda form: replace(form, high=np.inf)),
    "a mean is a sum": ("ReduceMean", lambda form: replace(form, how="sum")),
    "a maximum is a mean": ("GlobalMaxPool", lambda form: replace(form, how="mean")),
    "padding is always zero": ("Pad", without_fill),
    "tanh is a sigmoid": ("Tanh", lambda form: forms.Elementwise("sigmoid")),
    "abs is relu": ("Abs", lambda form: forms.Elementwise("relu")),
}


def plant(monkeypatch, kind, change):
    def node_form(op, node, *rest, right=adapter.node_form):
        return change(right(op, node, *rest)) if node.op_type == kind else right(op, node, *rest)

    monkeypatch.setattr(adapter, "node_form", node_form)


@pytest.mark.parametrize("error", PLANTED)
def test_a_planted_error_is_caught_by_the_random_models_and_refused(error, monkeypatch, unguarded):
    kind, change = PLANTED[error]
    plant(monkeypatch, kind, change)
    with monkeypatch.context() as patch:
        unguarded(patch)
        subjects = (onnx_models.random_model(seed, kind, depth=1) for seed in range(40))
        subject = next(each for each in subjects if is_caught(each.check_network, ["body"]))
        assert is_caught(subject.check_intervals)
    with pytest.raises(InputError, match=r"\w+ in t\d_0 gives other values in its runtime"):
        lower(subject.model, subject.seeds, ["head"])
    assert "gives other values in its runtime" in subject.check_intervals()[1]


def is_caught(check, *arguments):
    try:
        check(*arguments)
    except AssertionError:
        return True
    return False
