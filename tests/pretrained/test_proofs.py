"""The checks before a proof, on the published ONNX file of all-MiniLM-L6-v2."""

from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from models import load

from fuzzer.graph.forms import Contract
from fuzzer.targets.onnx import adapter
from fuzzer.verification.finite.plan import Plan
from fuzzer.verification.trace import Trace

pytestmark = pytest.mark.slow


def refusals(model, seeds):
    with np.errstate(all="ignore"):
        return Plan(Trace(model, seeds)).refusals


def test_its_rules_and_its_served_graph_pass_until_a_rule_is_wrong(monkeypatch):
    ids = np.random.default_rng(0).integers(1000, 9000, (2, 8))
    seeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    model = load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), **seeds)
    assert not refusals(model, seeds)

    def misread(*given, right=adapter.node_form):
        form = right(*given)
        return replace(form, scale=1.01) if isinstance(form, Contract) else form

    monkeypatch.setattr(adapter, "node_form", misread)
    wrong = [why for op, why in refusals(model, seeds).items() if op.kind == "linear"]
    assert len(wrong) == 48
    assert all("gives other values in its runtime" in why for why in wrong)
