"""Long work shows its progress, on standard error."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from campaigns import FUZZ

import fuzzer
from fuzzer.processes.phases import between_phases, each_in_phase, phase
from fuzzer.reporting import narrator
from fuzzer.reporting.narrator import Narrator


@pytest.fixture
def wait(capsys, monkeypatch):
    """Let seconds pass for a narrator, and give what it printed."""
    now, narrators = [-1e4], []  # Before any reading of the real clock.

    def wait(seconds):
        narrators[:] = narrators or [Narrator(lambda: now[0])]
        for _ in range(round(10 * seconds)):
            now[0] += 0.1
            narrators[0].tick()
        return capsys.readouterr().err

    return wait


def test_a_log_gets_a_line_within_two_seconds_of_each_phase_and_then_ever_fewer(wait):
    with phase("Loading"):
        assert wait(1) == ""
        assert wait(1).startswith("Loading: ")
        assert len(wait(600).splitlines()) == 7
        for _ in each_in_phase("Minimising", "a"):
            assert wait(2).startswith("Minimising: 0 s, 0 of 1\n")
    assert wait(1000) == ""


def test_a_phase_can_hide_those_inside_it(wait):
    with phase("Replaying", hides_inner=True), phase("Loading a draft"):
        assert wait(2).startswith("Replaying: ")


def test_a_terminal_gets_one_line_which_makes_way_for_other_output(wait, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with phase("Proving \x1b[2J", total=4) as proving:
        proving.advance()
        drawn = wait(2)
        assert "\n" not in drawn and " 25% |##        | Proving \\x1b[2J: 0 s, 1 of 4" in drawn
        with between_phases():
            assert wait(5) == "\r\x1b[K"


@pytest.mark.parametrize("verbose", [False, True])
def test_the_api_narrates_only_when_asked(verbose, monkeypatch):
    made = []
    monkeypatch.setattr(narrator, "Narrator", type("Noted", (Narrator,), {}))
    monkeypatch.setattr(Narrator, "tick", lambda self: None)
    monkeypatch.setattr(Narrator, "__init__", lambda self: made.append(self))
    seeds = np.ones((2, 3), "f")
    fuzzer.run(np.tanh, seeds=seeds, range=(0, 2), executions=20, verbose=verbose)
    assert len(made) == verbose


@pytest.mark.skipif(os.name != "posix", reason="It needs fork.")
@pytest.mark.parametrize("verb", ["run", "inspect"])
def test_a_native_call_that_holds_the_interpreter_does_not_silence_the_command(verb):
    # PyDLL keeps the interpreter's lock, and the call returns only once we have been told.
    Path("stuck.py").write_text(
        "import ctypes\n"
        "ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)\n"
        "raise SystemError\n"
    )
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([FUZZ, verb, "stuck.py:f", "--json"], text=True, **streams) as process:
        assert any(line.startswith("Loading stuck.py:f: ") for line in process.stderr)
        assert process.communicate("\n")[0].startswith('{"error": ')
