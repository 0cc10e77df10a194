import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from campaigns import contents
from models import causes, elementwise

import fuzzer
from corpus.store import Store
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.worker import Worker
from fuzzer.targets.onnx.adapter import OnnxTarget


@pytest.mark.parametrize(
    "options", [{}, {"index": "flann"}, {"scheduler": "recent"}, {"coverage": "none"}]
)
def test_the_same_seed_and_executions_give_the_same_campaign(faulty, options):
    first, second, other = (
        fuzzer.run(**faulty, **options, executions=50_001, seed=s) for s in (1, 1, 2)
    )
    assert first.executions == 50_001 and first.findings
    assert contents(first.directory) == contents(second.directory) != contents(other.directory)
    assert {f.id for f in first.findings} & {f.id for f in other.findings}


@pytest.mark.parametrize("norm", [2, 2.0, "L2"])
def test_a_norm_is_written_as_for_certify(norm):
    options = {"seeds": np.full((1, 4), 0.5), "range": (0, 1), "executions": 100}
    summary = fuzzer.run(np.tanh, norm=norm, epsilon=0.1, **options)
    with Store(summary.directory) as store:
        assert store.meta()["domain"][0]["norm"] == "2"


@pytest.mark.parametrize("steps", [0, 1, 2, 17])
def test_a_resumed_campaign_equals_one_that_ran_straight(faulty, steps, monkeypatch):
    straight = fuzzer.run(**faulty, executions=150_000)
    search = Coordinator.search

    def stop_early(self, budget, observer, _):
        countdown = iter([False] * steps)
        search(self, budget, observer, lambda: next(countdown, True))

    with monkeypatch.context() as patch:
        patch.setattr(Coordinator, "search", stop_early)
        stopped = fuzzer.run(**faulty, executions=150_000)
    assert stopped.executions < 150_000 == fuzzer.resume(stopped.directory).executions
    assert contents(stopped.directory) == contents(straight.directory)


def test_steps_are_plain_data_and_leave_no_trace_in_the_worker(faulty, monkeypatch):
    straight = fuzzer.run(**faulty, executions=40_000)
    step = Worker.step

    def remote(self, task):
        step(self, task)
        return pickle.loads(pickle.dumps(step(self, pickle.loads(pickle.dumps(task)))))

    monkeypatch.setattr(Worker, "step", remote)
    assert contents(fuzzer.run(**faulty, executions=40_000).directory) == contents(
        straight.directory
    )


def test_executions_are_the_rows_that_the_runtime_saw(monkeypatch):
    rows, run, pullback = [], onnxruntime.InferenceSession.run, OnnxTarget.pullback_to

    def counting(self, names, batch):
        # The batches that are run again as served, by another session, are not counted.
        is_as_written = not self.get_session_options().graph_optimization_level.value
        rows.append(len(batch["x"]) * is_as_written)
        return run(self, names, batch)

    def counting_gradients(self, batch, *arguments):
        rows.append(len(batch["x"]))
        return pullback(self, batch, *arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counting)
    monkeypatch.setattr(OnnxTarget, "pullback_to", counting_gradients)
    path = elementwise("y = Exp(x)")
    fuzzer.run(path, seeds=np.eye(4), executions=4)
    start_up = sum(rows) - 4
    rows.clear()
    assert fuzzer.run(path, seeds=np.eye(4), executions=33_333).executions == sum(rows) - start_up


def test_entries_are_valid_new_and_descend_from_their_seed(faulty):
    summary = fuzzer.run(**faulty, epsilon=0.2, threshold=9, guidance=False, executions=30_000)
    with Store(summary.directory) as store:
        seeds, batches = store.seeds()["x"], list(store.entries())
    owners = np.concatenate([batch.seeds for batch in batches])
    vectors = np.concatenate([batch.vectors for batch in batches])
    assert len(owners) == summary.corpus_size > 50
    for batch in batches[1:]:
        assert (owners[batch.parents] == batch.seeds).all()
        assert (
            np.abs(batch.inputs["x"] - seeds[batch.seeds]).max() <= 0.2
            and batch.inputs["x"].min() >= 0
        )
    gaps = [np.linalg.norm(vectors[:i] - vectors[i], axis=1).min() for i in range(5, len(vectors))]
    assert np.mean(np.array(gaps) > 9) > 0.97


def test_the_corpus_stays_under_its_limit(faulty):
    summary = fuzzer.run(**faulty, threshold=0, max_corpus=200, executions=50_000)
    assert 150 <= summary.corpus_size - 5 <= 200


def test_coverage_alone_climbs_where_blind_mutation_does_not():
    path = elementwise(
        "t = ReduceSum(x) d = Sub(limit, t) y = Sqrt(d)".replace("(x)", "(x, last)"),
        50,
        limit=44,
        last=np.array([1]),
    )
    options = {
        "seeds": np.full((1, 50), 0.5),
        "range": (0, 1),
        "guidance": False,
        "mutators": "noise",
    }
    assert not fuzzer.run(path, **options, coverage="none", executions=300_000).findings
    assert fuzzer.run(path, **options, coverage="t", executions=300_000).findings


def test_identical_seeds_get_a_finding_each():
    summary = fuzzer.run(
        elementwise("y = Log(x)"), seeds=np.zeros((3, 4)), range=(0, 1), executions=100
    )
    assert len({finding.id for finding in summary.findings}) == summary.seeds.broken == 3


@pytest.mark.parametrize("executions", [5, 10, 11, 100])
def test_a_small_budget_is_spent_exactly_and_on_every_seed(faulty, executions):
    summary = fuzzer.run(**faulty, epsilon=0.01, executions=executions)
    assert summary.executions == executions
    assert summary.unmutated_seeds == (5 if executions == 5 else 0)


class Asymmetric:
    runs = (fuzzer.Run(["y"]), fuzzer.Run(["y"], transform=lambda batch: {"x": -batch["x"]}))

    def judge(self, plain, mirrored):
        gaps = np.abs(plain["y"] - mirrored["y"]).sum(axis=1)
        return fuzzer.Verdict(failed=gaps > 3.9, distances=3.9 - gaps)


def test_parts_can_be_the_users_own_objects():
    def upward(parents, draws):
        return {"x": parents["x"] + 0.1 * draws.uniform(*parents["x"].shape)}

    def newest(corpus, count, generator):
        return np.full(count, len(corpus) - 1)

    objective = Asymmetric()
    options = {"objective": objective, "mutators": upward, "scheduler": newest}
    summary = fuzzer.run(
        elementwise("y = Relu(x)"),
        seeds=np.zeros((1, 4)),
        range=(0, 1),
        executions=20_000,
        **options,
    )
    assert causes(summary) == {"Asymmetric"} and summary.findings[0].inputs["x"].sum() > 3.9
    with pytest.raises(fuzzer.InputError, match="Pass it again"):
        fuzzer.reproduce(summary.directory)
    assert fuzzer.reproduce(summary.directory, parts=[objective]).reproduced == 1


def test_a_file_named_by_a_stored_campaign_needs_trust(faulty):
    Path("own.py").write_text("def halve(parents, draws):\n    return {'x': parents['x'] / 2}\n")
    summary = fuzzer.run(**faulty, mutators="own.py:halve", executions=1000)
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzzer.resume(summary.directory, executions=2000)
    assert fuzzer.resume(summary.directory, executions=2000, trust=True).executions == 2000


def test_a_nan_from_a_mutator_is_not_blamed_on_the_model(faulty):
    with pytest.raises(fuzzer.InputError, match="mutator"):
        fuzzer.run(
            **faulty,
            mutators=lambda parents, draws: {"x": parents["x"] * np.nan},
            executions=50_000,
        )
