"""Temporary folders: those of a killed process go, and no others."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fuzzer
from fuzzer.processes.scratch import Scratch

HOLDER = """
import sys
from pathlib import Path
from fuzzer.processes import Limits, child, scratch
child._PRELOADED = ()
held = scratch.Scratch(), scratch.Scratch(Path()), child.Child(child.packed(dict), Limits())
print("ready", flush=True)
sys.stdin.read()
"""


def test_the_next_command_removes_what_a_killed_one_left(monkeypatch):
    home = tempfile.TemporaryDirectory()  # A socket needs a short path.
    monkeypatch.setenv("TMPDIR", home.name)
    monkeypatch.setattr(tempfile, "tempdir", home.name)
    (mine := Path(home.name, "modelfuzz-checkout")).mkdir()

    def left_after_a_command():
        with pytest.raises(fuzzer.InputError):
            fuzzer.status("nothing")
        Scratch(Path()).close()
        return {*Path(home.name).iterdir(), *Path().iterdir()}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        home,
        Scratch() as own,
        subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        assert len(left_after_a_command() - {mine, own.parent}) >= 3
        holder.kill()
        holder.wait()
        assert left_after_a_command() == {mine, own.parent}
