"""An objective from outside the package gets all that the built-in ones do."""

import numpy as np
import pytest
from models import uniform

import fuzzer
from fuzzer import InputError

torch = pytest.importorskip("torch")


class Inflation:
    """Neither model may score more than the tolerance above the first's score for the seed."""

    traits = fuzzer.Traits(
        options=("against", "tolerance"),
        required={"against": "the other model"},
        compares_outputs=True,
    )

    def __init__(self, context):
        self.context, self.models = context, [None, *context.others]
        self.runs = [fuzzer.Run(["output"], model=each) for each in self.models]
        self.has_gradients = all(each.has_gradients for each in (context.model, *context.others))

    def anchor(self, seeds, labels):
        scores = self.context.results(self.runs[0], seeds)["output"]
        return {"limit": scores[:, 0] + self.context.options.tolerance}

    def judge(self, first, second, facts):
        room = facts["limit"] - np.maximum(first["output"], second["output"])[:, 0]
        return fuzzer.Verdict(room < 0, room)

    def cotangents(self, results, goals):
        is_first = (results[0]["output"] >= results[1]["output"]).astype("f")
        return [{"output": -is_first}, {"output": is_first - 1}]

    def explain(self, row, results):
        *runs, facts = results
        over = zip(("first", "second"), runs, strict=True)
        return [fuzzer.Cause(name) for name, run in over if run["output"][0, 0] > facts["limit"][0]]

    def obligations(self, facts):
        return [fuzzer.Obligation(f"y <= {facts['limit'][0]}", each) for each in self.models]


def network(stretch):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.ReLU(), torch.nn.Linear(12, 1))
    model[2].weight.data *= 10 * stretch
    return model.eval()


SEEDS, MODELS = uniform(8, 6), {"first": network(1), "second": network(1.05)}


def scores(name, x):
    return MODELS[name](torch.from_numpy(x)).detach().numpy()[:, 0]


def campaign(tolerance, **options):
    options |= {"against": MODELS["second"], "tolerance": tolerance, "epsilon": 0.05}
    return fuzzer.run(MODELS["first"], objective=Inflation, seeds=SEEDS, range=(0, 1), **options)


def test_it_is_attacked_with_pgd_and_its_findings_are_real():
    summary = campaign(0.2, executions=5000)
    assert "gradient" in {each.stage for each in summary.findings}
    for finding in summary.findings:
        (row,) = finding.inputs.values()
        assert scores(finding.cause, row[None])[0] > scores("first", SEEDS)[finding.seed] + 0.2


def test_an_oracle_proves_exactly_the_seeds_that_neither_model_can_break():
    summary = campaign(0.2, oracle="branch", time=60)
    assert summary.seeds.proved and summary.seeds.broken and not summary.seeds.open
    corners = (np.indices([2] * 6).reshape(6, -1).T * 0.1 - 0.05).astype("f")
    for seed in set(range(len(SEEDS))) - {each.seed for each in summary.findings}:
        around, limit = (SEEDS[seed] + corners).clip(0, 1), scores("first", SEEDS)[seed] + 0.2
        assert all(scores(name, around).max() <= limit for name in MODELS)


def test_it_takes_only_the_options_that_it_declares():
    with pytest.raises(InputError, match="--target is not for --objective Inflation"):
        campaign(1.0, target=0)
    with pytest.raises(InputError, match="Inflation needs --against: the other model"):
        fuzzer.run(MODELS["first"], objective=Inflation, seeds=SEEDS)
