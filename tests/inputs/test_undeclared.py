"""Which of the seeds' arrays reach a function or a module that declares no inputs."""

import numpy as np
import pytest
from models import causes, uniform

import fuzzer

X, Y = uniform(4, 3), np.int32([0, 1, 1, 0])
IDS = np.array([[5, 6, 7, 0], [8, 9, 0, 0], [3, 4, 5, 6], [7, 2, 0, 0]])


@pytest.mark.parametrize("names", [("features", "labels"), ("x", "y"), ("X", "Label")])
def test_labels_reach_a_forward_that_computes_its_loss_only_then(names):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def forward(self, features, labels=None):
            logits = features[:, :2] * 200
            if labels is None:
                return logits
            return logits, -logits.softmax(dim=1).log().gather(1, labels[:, None])

    seeds = dict(zip(names, (X / 100, Y), strict=True))
    summary = fuzzer.run(Model(), seeds=seeds, range=(0, 1), max_findings=1, executions=5000)
    assert causes(summary) == {"Log in the model"}
    assert summary.findings[0].inputs["labels"] == Y[summary.findings[0].seed]


def test_a_lone_loss_is_not_scored_as_a_prediction():
    def loss(rows, labels):
        return rows.sum(axis=1) - labels

    seeds = {"x": X, "y": Y}
    assert fuzzer.run(loss, seeds=seeds, executions=10).accuracy is None
    assert fuzzer.run(lambda rows: loss(rows, 0), seeds=seeds, executions=10).accuracy


def test_a_loss_is_compared_only_with_a_model_that_has_one():
    def model(rows, labels=None, weight=1):
        return {"logits": rows} | ({} if labels is None else {"loss": weight * (labels + 2.0)})

    options = {"objective": "differential", "seeds": {"x": X, "y": Y}, "executions": 100}
    assert not fuzzer.run(model, against=lambda rows: model(rows), **options).findings
    other = fuzzer.run(model, against=lambda rows, labels: model(rows, labels, -1), **options)
    assert other.findings
    spec = {"input": [{"name": "x", "shape": [3]}]}
    described = fuzzer.inspect(model, seeds=options["seeds"], spec=spec)
    assert [port.name for port in described.inputs] == ["rows", "labels"]


def test_labels_and_segments_beside_tokens_stay_as_they_are():
    def model(ids, token_type_ids, labels):
        seen.append((ids, token_type_ids, labels))
        return np.ones(len(ids))

    seen, segments = [], np.array([[0, 0, 1, 1]] * 4)
    seeds = {"ids": IDS, "token_type_ids": segments, "labels": Y * 0 + [2, 5, 5, 2]}
    fuzzer.run(model, seeds=seeds, executions=300)
    ids, types, labels = map(np.concatenate, zip(*seen, strict=True))
    assert len(np.unique(ids, axis=0)) > 20 and (types == segments[0]).all()
    assert set(labels) == {2, 5}


def test_a_float_target_is_not_changed_and_a_model_without_one_is_not_given_it():
    seeds = {"x": X, "y": np.float32([3, 4, 5, 6])}
    summary = fuzzer.run(
        lambda x, y: np.where(y == 3, np.nan, 0), seeds=seeds, scale=2, range=(0, 2), executions=200
    )
    assert [each.seed for each in summary.findings] == [0]
    assert [port.name for port in fuzzer.inspect(lambda rows: rows, seeds=seeds).inputs] == ["x"]


@pytest.mark.parametrize(
    "entry", [{"type": "tokens", "vocabulary": 50}, {"shape": [4], "upper": 49}, {"upper": 49}]
)
def test_a_spec_that_names_one_input_keeps_the_others(entry):
    def model(ids, extra, mask=None):
        seen.append((ids, extra, mask))
        return np.ones(len(ids))

    seen, seeds = [], {"ids": IDS, "extra": X, "mask": IDS.clip(0, 1), "row_number": np.arange(4)}
    spec = {"input": [{"name": "ids"} | entry]}
    fuzzer.run(model, seeds=seeds, spec=spec, executions=1500, fixed_size=True)
    ids, extra, mask = map(np.concatenate, zip(*seen, strict=True))
    assert ids.dtype == IDS.dtype and 9 < ids.max() < 50 and (mask == (ids != 0)).all()
    assert len(np.unique(extra, axis=0)) > 20
