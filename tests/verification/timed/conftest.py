from pathlib import Path

import pytest

import fuzzer


@pytest.fixture
def ask():
    """The answers to queries about a model that is given as .xta text."""

    def answers(text, *queries, **options):
        Path("model.xta").write_text(text)
        return fuzzer.check("model.xta", query=queries, **options).results

    return answers
