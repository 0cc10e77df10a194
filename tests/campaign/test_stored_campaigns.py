"""Campaigns written by released versions. These files are never regenerated."""

import shutil
from pathlib import Path

import pytest

import fuzzer
from corpus.schema import FORMAT_VERSION
from fuzzer.campaign.stored import open_store


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_campaign_of_each_format_opens_whole(version):
    shutil.copytree(Path(__file__).parents[1] / "stored" / f"v{version}", "copy")
    saved = fuzzer.status("copy/campaign")
    assert (saved.executions, saved.seeds.broken, saved.warnings) == (2000, 2, [])
    assert fuzzer.reproduce("copy/campaign").reproduced == len(saved.findings)
    resumed = fuzzer.resume("copy/campaign", executions=4000)
    assert resumed.executions == 4000 and resumed.corpus_size >= saved.corpus_size
    assert {finding.id for finding in saved.findings} <= {each.id for each in resumed.findings}


def test_a_corpus_whose_coverage_has_changed_is_measured_again_and_loses_nothing():
    def g(x):
        if (x[:, 1] < 0.05).any():
            raise ValueError("low")
        return x * 2

    def h(x):
        return g(x) + 0.002 * (x > 0.9)

    def contents():
        with open_store("copy") as store:
            inputs = [row.tobytes() for each in store.entries() for row in each.inputs.get("x", ())]
            return inputs, store.meta()["coverage_width"]

    shutil.copytree(Path(__file__).parents[1] / "stored" / "v1" / "functions", "copy")
    (inputs, width), replays = contents(), fuzzer.reproduce("copy", model=g, against=h)
    assert replays.same_model and replays.reproduced == replays.total == 20
    resumed = fuzzer.resume("copy", model=g, against=h, executions=3000)
    assert {each.id for each in replays.replays} <= {each.id for each in resumed.findings}
    assert contents()[0][: len(inputs)] == inputs and contents()[1] != width
