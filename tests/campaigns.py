"""Run the installed command, and compare what campaigns hold."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

import fuzzer

FUZZ = str(Path(sys.executable).with_name("fuzz"))


def fuzz(line, code, cwd=None):
    done = subprocess.run(
        [FUZZ, *line.split()], capture_output=True, text=True, cwd=cwd, timeout=120
    )
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail) if "--json" in line else done


def started(line):
    command = [FUZZ, *line.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def wait_for(condition):
    """A campaign that does not exist yet meets no condition."""
    for _ in range(3000):
        with suppress(fuzzer.InputError):
            if result := condition():
                return result
        time.sleep(0.02)
    pytest.fail("It never happened.")


def contents(directory):
    """Everything in a campaign that does not depend on the clock."""
    queries = [
        "SELECT * FROM entries",
        "SELECT * FROM state WHERE key != 'history' ORDER BY key",
        "SELECT id, seed, cause, executions, parent, inputs FROM findings ORDER BY id",
    ]
    with closing(sqlite3.connect(directory / "campaign.sqlite")) as db:
        return [db.execute(query).fetchall() for query in queries]
