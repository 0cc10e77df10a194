"""Campaigns written by released versions. These files are never regenerated."""

import shutil
from pathlib import Path

import pytest

import fuzzer
from corpus.schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_campaign_of_each_format_opens_whole(version):
    shutil.copytree(Path(__file__).parent / "stored" / f"v{version}", "copy")
    saved = fuzzer.status("copy/campaign")
    assert (saved.executions, saved.seeds.broken, saved.warnings) == (2000, 2, [])
    assert fuzzer.reproduce("copy/campaign").reproduced == len(saved.findings)
    resumed = fuzzer.resume("copy/campaign", executions=4000)
    assert resumed.executions == 4000 and resumed.corpus_size >= saved.corpus_size
    assert {finding.id for finding in saved.findings} <= {each.id for each in resumed.findings}
