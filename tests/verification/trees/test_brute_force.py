"""Both oracles against trying every input on the library itself."""

import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fuzzer.inputs.domain import Limits
from fuzzer.loading.region import load
from fuzzer.oracles import ask
from fuzzer.oracles.choice import choose_oracles
from fuzzer.oracles.inquiry import Inquiry
from fuzzer.properties.evaluation import evaluate, evaluate_claim
from fuzzer.properties.formula import Output, Sum
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.properties.region import Ball
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.running import names_of

# FUZZ_EXAMPLES=25 makes a thorough run.
few = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 4)),
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
CONDITIONS = st.lists(
    st.sampled_from(
        [
            *("a >= 0", "a < 2", "b == 3", "b in (0, 4)", "a != 1", "c <= 0", "!(c > 0)"),
            *("missing(c) || a > 1", "a + b <= 3", "a == b - 1", "2 * c > a", "a * b >= 2"),
            *("b % 2 == 1", "a / (b + 1) < 0.4", "{colour}", "!({colour})", "missing(c)"),
            *("a < 0 || b > 2 || c == 1", "!(a >= 0 && c >= 1)"),
        ]
    ),
    max_size=2,
).map("\n".join)


class Setting:
    def __init__(self, context):
        self.context = context
        target = open_target(context.model, Options("cpu", 1))
        self.model, self.region = load(target, "model", context.spec, Limits())
        self.names = names_of(self.model, self.region.domain)
        self.oracles = {name: choose_oracles(name, self.model) for name in ("branch", "smt")}
        is_named = self.names.features[3].labels
        self.colour = 'colour in ("red", "grey")' if is_named else "colour in (0, 3)"

    def holds(self, claim):
        rows, outputs = self.context.rows, self.context.outputs
        if claim.varied:
            others = np.nan_to_num(np.delete(rows, claim.varied, axis=1), nan=9)
            first, second = np.nonzero((others[:, None] == others).all(axis=2))
            rows = np.hstack([rows[first], rows[second][:, claim.varied]])
            outputs = np.hstack([outputs[first], outputs[second]])
        return evaluate_claim(claim, rows, outputs).holds.all()

    def check(self, text, condition, oracle):
        (claim,) = parse_claims(text, self.names, condition.format(colour=self.colour))
        region = self.region.doubled(claim.varied)
        answer = ask(self.oracles[oracle], self.model, region, claim, 20)
        if "cannot express" not in answer.reason:
            assert answer.verdict == ("holds" if self.holds(claim) else "violated"), answer.reason

    def outputs(self, condition):
        formula = parse_condition(condition.format(colour=self.colour), self.names)
        return formula, self.context.outputs[evaluate(formula, self.context.rows).holds]


@pytest.fixture(scope="session")
def setting(context):
    return Setting(context)


@few
@given(condition=CONDITIONS, data=st.data())
def test_limits_at_the_very_extremes(setting, condition, data):
    """They are off by one float at most, so only the library's own rounding can settle them."""
    outputs = setting.outputs(condition)[1]
    output = data.draw(st.integers(0, outputs.shape[1] - 1))
    low, high = outputs[:, output].min(initial=9), outputs[:, output].max(initial=-9)
    for text in (f">= {low}", f"> {low}", f"<= {high}", f"< {high}"):
        setting.check(f"y[{output}] {text}", condition, "branch")
    text = data.draw(st.sampled_from([f">= {low}", f"< {high}", f"<= {high}"]))
    setting.check(f"y[{output}] {text}", condition, "smt")


@few
@given(
    condition=CONDITIONS,
    oracle=st.sampled_from(["branch", "branch", "smt"]),
    text=st.sampled_from(
        [
            *("class == 1", "class != 0", "b > 2 => class == 0", "y[0] <= y[{last}]"),
            *("y[0] + y[{last}] < 1", "y[0] >= a - 4", "y[0] > 0.3 || y[{last}] < 0.2"),
            *("y[0] * y[0] < 4", "y[{last}] != 0.5", "y[0] >= 0", "y[{last}] <= 1"),
            *("increasing(y[{last}], a)", "decreasing(y[0], b)", "increasing(y[0], c)"),
            *("independent(y[0], colour)", "independent(class, c)", "increasing(class, a)"),
            *("independent(y[0], a, b)", "a == 3 && b == 0 => independent(class, colour)"),
        ]
    ),
)
def test_properties_of_every_form(setting, condition, oracle, text):
    setting.check(text.format(last=len(setting.names.outputs) - 1), condition, oracle)


@settings(few, max_examples=max(few.max_examples // 3, 2))
@given(condition=CONDITIONS, sign=st.sampled_from([1, -1]))
def test_extremes(setting, condition, sign):
    formula, outputs = setting.outputs(condition)
    inquiry = Inquiry(setting.model, setting.region, choose_oracles(None, setting.model))
    found = inquiry.minimum(formula, Sum.of(Output(0)).times(sign), Deadline(20))
    least = (sign * outputs[:, 0]).min(initial=np.inf)
    assert found.exact
    assert found.bound <= least
    assert found.bound == pytest.approx(least, abs=1e-3)


@pytest.mark.parametrize("oracle", ["branch", "smt"])
@pytest.mark.parametrize("norm", [1, 2])
def test_a_ball_around_a_seed(subjects, oracle, norm):
    setting = Setting(subjects("xgboost"))
    ball = Ball(np.arange(3), np.array([2.0, 1, 0]), 2.0, norm)
    region = replace(setting.region, balls=(ball,))
    least = setting.context.outputs[ball.contains(setting.context.rows)].min()
    assert least > setting.context.outputs.min()
    for relation, verdict in ((">=", "holds"), (">", "violated")):
        (claim,) = parse_claims(f"y {relation} {least}", setting.names)
        assert ask(setting.oracles[oracle], setting.model, region, claim, 20).verdict == verdict
