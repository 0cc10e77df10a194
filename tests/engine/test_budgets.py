"""Budgets hold on slow models. The clock is a fake one, which only the model moves."""

import math
import time

import numpy as np
import pytest
from campaigns import contents

import fuzzer
from corpus.store import Store
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.worker import Worker


class Slow:
    def __init__(self, monkeypatch):
        self.now, self.began, self.tasks = 0.0, math.nan, []
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)
        search, step = Coordinator.search, Worker.step

        def noted_search(*arguments):
            self.began = self.now
            return search(*arguments)

        def noted_step(worker, task):
            self.tasks.append(task)
            return step(worker, task)

        monkeypatch.setattr(Coordinator, "search", noted_search)
        monkeypatch.setattr(Worker, "step", noted_step)

    def model(self, function, per_row, per_call=0.0):
        def model(x):
            self.now += per_call + per_row * len(x)
            return function(x)

        return model


@pytest.fixture
def slow(monkeypatch):
    return Slow(monkeypatch)


def seeds(count, width=20):
    return np.random.default_rng(0).uniform(0.3, 0.7, (count, width)).astype("f")


def sturdy(x):
    return np.stack([x.sum(axis=1) + 100, x[:, 0], x[:, 1]], axis=1)


def brittle(x):
    return np.stack([x[:, 0] - x[:, 1], x[:, 1] - x[:, 0], x[:, 2] - 9], axis=1)


ROBUSTNESS = {"objective": "misclassification", "epsilon": 0.3, "range": (0, 1)}


@pytest.mark.parametrize("function", [sturdy, brittle])
@pytest.mark.parametrize(
    ("per_row", "seconds", "count"), [(0.5, 5, 8), (0.1, 60, 8), (0.1, 30, 900)]
)
def test_search_replay_and_minimising_end_in_time(slow, function, per_row, seconds, count):
    summary = fuzzer.run(
        slow.model(function, per_row), seeds=seeds(count), time=seconds, **ROBUSTNESS
    )
    assert seconds <= summary.seconds and slow.now - slow.began <= 1.1 * seconds + per_row
    assert slow.began <= 0.15 * seconds + 64 * per_row
    assert summary.verdict != "pass" or (function, seconds) == (sturdy, 60)


@pytest.mark.parametrize(("seconds", "verdict"), [(30, "undecided"), (200, "pass")])
def test_a_very_long_text_waits_for_a_time_that_has_room_for_it(slow, seconds, verdict):
    lengths = []

    def model(texts):
        lengths.extend(map(len, texts))
        slow.now += 0.01 * sum(max(len(text), 8) for text in texts)
        return np.ones((len(texts), 2), "f")

    summary = fuzzer.run(model, seeds=["one line", "two more"], time=seconds)
    assert slow.now - slow.began <= 1.1 * seconds and summary.verdict == verdict
    assert (max(lengths) == 2048) == (verdict == "pass")
    assert any("very long text" in each for each in summary.doubts) == (verdict != "pass")


def test_time_still_holds_beside_a_count_of_executions(slow):
    model = slow.model(sturdy, 0.1)
    fuzzer.run(model, seeds=seeds(8), time=20, executions=10**6, **ROBUSTNESS)
    assert 20 <= slow.now - slow.began <= 22


def test_every_seed_has_a_short_turn_before_any_has_a_long_one(slow):
    summary = fuzzer.run(slow.model(sturdy, 0.1), seeds=seeds(24), time=60, **ROBUSTNESS)
    mutated, attacked = set(), []
    for task in slow.tasks[1:]:
        if task.goals is None and task.stage != "seed":
            mutated |= set(task.seeds)
        elif task.goals is not None:
            assert len(mutated) == 24
            attacked += task.seeds.tolist()
    assert sorted(attacked[:24]) == list(range(24)) and summary.verdict == "pass"


def test_a_model_that_is_slow_by_the_call_gets_large_batches(slow):
    model = slow.model(sturdy, 0, per_call=0.5)
    summary = fuzzer.run(model, seeds=seeds(8), range=(0, 1), time=40, batch_size=4096)
    assert summary.executions > 10_000 and slow.now - slow.began <= 44


def test_a_resume_replays_the_suspects_that_the_time_left_out(slow):
    model = slow.model(lambda x: np.where(x > 0.25, np.nan, x), 0.001, per_call=0.1)
    first = fuzzer.run(model, seeds=seeds(64), range=(0, 1), time=5)
    assert slow.now - slow.began <= 5.5 + 0.1 and 0 < len(first.findings) < 64
    done = fuzzer.resume(first.directory, model=model, time=60)
    assert [each.parent for each in done.findings] == [None] * 64


def test_a_count_of_executions_gives_the_same_campaign_at_any_speed(slow):
    options = {"seeds": seeds(300), "executions": 500, **ROBUSTNESS}
    runs = [fuzzer.run(slow.model(brittle, cost), **options) for cost in (1e-6, 2)]
    assert contents(runs[0].directory) == contents(runs[1].directory)
    with Store(runs[0].directory) as store:
        assert store.meta()["calibration"]["sampled seeds"] == 128
