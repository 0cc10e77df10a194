"""A campaign that has not earned a pass says why, and every output of it agrees."""

import os
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from models import uniform

import fuzzer
from fuzzer.reporting.text import summary_text

SEEDS = uniform(8, 3)


def scores(x):
    return x / x.sum(axis=1, keepdims=True)


def slow(x):
    time.sleep(0.02 * (x[0].tolist() not in SEEDS.tolist()))
    return x


def stopping_after(rows):
    seen = []

    def model(x):
        seen.append(len(x))
        if sum(seen) > rows >= sum(seen[:-1]):
            os.kill(os.getpid(), signal.SIGTERM)
        return x

    return model


WRONG = {"objective": "misclassification", "labels": (SEEDS.argmax(1) + 1) % 3}


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (scores, WRONG, "Most seeds (8 of 8) were wrong"),
        (stopping_after(500), {"time": 60}, "A signal stopped"),
        (stopping_after(500), {"executions": 10**6}, "A signal stopped"),
        (slow, {"time": 0.05, "batch_size": 8}, "The time allowed only|before it mutated"),
        (stopping_after(500), {"time": "forever"}, None),
        (scores, {"executions": 20}, None),
    ],
)
def test_the_summary_junit_the_page_and_reproduce_agree(model, options, reason):
    summary = fuzzer.run(model, seeds=SEEDS, **options, out="run")
    fuzzer.export("run", junit="j.xml")
    verdict, page = "undecided" if reason else "pass", Path("run/report.html").read_text()
    assert summary.verdict == fuzzer.status("run").verdict == verdict
    assert fuzzer.reproduce("run", model=model).verdict == verdict
    assert len(ElementTree.parse("j.xml").findall(".//error")) == bool(reason)
    assert ("No answer" in page, "Nothing found" in page) == (bool(reason), not reason)
    assert any(each in summary_text(summary) for each in (reason or "0 findings").split("|"))


def test_a_campaign_that_was_cut_short_passes_once_it_is_finished():
    model = stopping_after(500)
    assert fuzzer.run(model, seeds=SEEDS, executions=2000, out="run").verdict == "undecided"
    assert fuzzer.resume("run", model=model).verdict == "pass"
