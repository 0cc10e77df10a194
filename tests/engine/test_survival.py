"""Campaigns that are killed, run out of room, or meet a model that kills its process."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from campaigns import FUZZ, contents, fuzz, started, wait_for
from models import causes

import fuzzer
from corpus.store import Store
from fuzzer.graph import Graph, Op
from fuzzer.inputs import InputSpec
from fuzzer.targets import Traits
from mutators.device import HOST

RUN = "run faulty.onnx --seeds seeds.npy --range 0 1 --threads 1"
EVICTING = "--max-corpus 150 --executions 600000"
FATAL = """
import ctypes, os, sys, time
import numpy as np

def breaking(accident):
    def predict(x):
        if (x[:, 0] > 0.9).any():
            accident()
        with np.errstate(all="ignore"):
            return np.sqrt(0.95 - x[:, 1:])
    return predict

def hoard():
    kept = []
    while True:
        kept.append(np.ones(1 << 22))

segfault = breaking(lambda: ctypes.string_at(0))
exits = breaking(lambda: sys.exit(4))
hangs = breaking(lambda: time.sleep(1000))
hoards = breaking(hoard)
overreaches = breaking(lambda: np.ones(1 << 50))
sound = breaking(lambda: None)
kept = []

def crowded(x):
    return ctypes.string_at(0) if len(x) > 4 else x

def refuses(x):
    if len(x) > 1 and (x[:, 0] > 0.9).any():
        time.sleep(0.02)
    if (x[:, 0] > 0.9).any():
        raise ValueError
    return x

def leaks(x):
    kept.append(np.ones(1 << 19))
    return x
"""


@pytest.fixture
def fatal():
    Path("fatal.py").write_text(FATAL)
    np.save("seeds.npy", np.array([[0.1, 0.1], [0.5, 0.5]], "f"))
    return "--seeds seeds.npy --range 0 1 --out out --json"


@pytest.mark.slow
def test_a_campaign_that_is_killed_again_and_again_equals_one_that_ran_straight(faulty):
    straight = fuzzer.run(**faulty, threads=1, max_corpus=150, executions=600_000)
    line, executions = f"{RUN} {EVICTING} --out out", 0
    for delay in (0.0, 0.05, 0.15):
        process = started(line)
        wait_for(lambda: fuzzer.status("out").executions > executions)  # noqa: B023
        time.sleep(delay)
        process.kill()
        process.wait()
        line, executions = "resume out", fuzzer.status("out").executions
        if executions == 600_000:
            break
    fuzzer.resume("out")
    assert contents(Path("out")) == contents(straight.directory)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_stops_as_cleanly_as_ctrl_c(faulty, send):
    process = started(f"{RUN} --time forever --out out --json")
    wait_for(lambda: fuzzer.status("out").findings)
    send(process.pid, signal.SIGTERM)
    printed = json.loads(process.communicate()[0])
    assert process.returncode == 1 and printed["executions"] == fuzzer.status("out").executions
    assert Path("out/report.html").exists() and not Path("out/campaign.sqlite-wal").exists()


@pytest.mark.slow
def test_nothing_outlives_a_killed_command(faulty):
    process = started(f"{RUN} --time forever --workers 2 --out out")
    wait_for(lambda: fuzzer.status("out").executions)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    assert len(family) >= 3 and fuzzer.resume("out", time=0.01, workers=1).executions


@pytest.mark.parametrize(
    ("name", "cause", "options"),
    [
        ("segfault", "crash (SIGSEGV)", ""),
        pytest.param("segfault", "crash (SIGSEGV)", "--workers 2", marks=pytest.mark.slow),
        ("exits", "crash (exit code 4)", ""),
        pytest.param("hangs", "hang", "--timeout 0.3", marks=pytest.mark.slow),
        pytest.param("hoards", "out of memory", "--max-memory 300MB", marks=pytest.mark.slow),
        pytest.param("overreaches", "out of memory", "", marks=pytest.mark.slow),
    ],
)
def test_an_input_that_kills_the_model_is_a_finding(fatal, name, cause, options):
    result = fuzz(f"run fatal.py:{name} {fatal} {options} --executions 300", 1)
    assert result["executions"] == 300
    findings = fuzzer.status("out").findings
    killers = [each.inputs["x"][0] > 0.9 for each in findings]
    assert [each.cause == cause for each in findings] == killers and set(killers) == {True, False}
    if "--max-memory" in options:  # A child of this process has PyTorch, which may be larger.
        replays = fuzz("reproduce out --trust --json", 1)["replays"]
    else:
        replays = map(vars, fuzzer.reproduce("out", trust=True).replays)
    assert [each["cause_now"] for each in replays] == [each.cause for each in findings]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "said"), [("crowded", "SIGSEGV"), ("leaks", "many calls")])
def test_a_death_that_no_input_explains_is_no_pass(fatal, name, said):
    executions = {"crowded": 60, "leaks": 12_000}[name]
    result = fuzz(f"run fatal.py:{name} {fatal} --max-memory 400MB --executions {executions}", 3)
    assert not result["findings"] and result["executions"] == executions
    assert said in result["unexplained"][0] and "At times" in Path("out/report.html").read_text()


def test_many_quick_exceptions_in_one_batch_are_no_hang(fatal):
    np.save("seeds.npy", np.float32([[n % 10 > 0, n / 40] for n in range(31)]))
    line = "run fatal.py:refuses --seeds seeds.npy --timeout 0.3 --executions 31"
    done = subprocess.run([FUZZ, *line.split()], capture_output=True, text=True)
    assert "27 findings" in done.stdout and "no answer" not in done.stdout + done.stderr


def test_a_crash_of_the_other_model_is_named_so(fatal):
    options = {"objective": "differential", "against": "fatal.py:segfault", "isolate": True}
    summary = fuzzer.run(
        "fatal.py:sound", seeds=[[0.85, 0]], range=(0, 0.94), epsilon=0.1, max_findings=1, **options
    )
    assert causes(summary) == {"crash (SIGSEGV) in the other model"}


def test_a_seed_that_crashes_is_a_finding_and_a_repaired_model_passes(fatal):
    np.save("seeds.npy", np.array([[1, 0.1], [0.5, 0.5]], "f"))
    first, *_ = fuzz(f"run fatal.py:segfault {fatal} --executions 100", 1)["findings"]
    assert (first["seed"], first["change"]) == (0, 0) and "string_at" in first["message"]
    repaired = fuzzer.reproduce("out", first["id"], model=lambda x: x)
    assert (repaired.total, repaired.reproduced) == (1, 0)


def test_a_model_that_crashes_on_every_seed_is_refused(fatal):
    np.save("seeds.npy", np.ones((2, 2), "f"))
    error = fuzz(f"run fatal.py:segfault {fatal}", 2)["error"]
    assert "first seeds" in error and "SIGSEGV" in error


def test_a_function_in_memory_can_be_isolated():
    def predict(x):
        if (x > 0.9).any():
            os._exit(3)
        return x

    options = {"seeds": np.zeros((1, 2)), "range": (0, 1), "max_findings": 1}
    assert causes(fuzzer.run(predict, **options, isolate=True)) == {"crash (exit code 3)"}


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}])
def test_isolation_changes_no_result(faulty, options):
    here, apart = (
        fuzzer.run(**faulty, **options, executions=30_000, isolate=each) for each in (False, True)
    )
    assert here.findings and contents(here.directory) == contents(apart.directory)


@pytest.mark.slow
def test_a_disk_that_fills_leaves_a_store_that_resumes(faulty):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    line = f"{RUN} --threshold 0 --executions 60000 --out out".split()
    done = subprocess.run([FUZZ, *line], capture_output=True, text=True, preexec_fn=small_disk)
    assert done.returncode == 2 and "disk" in done.stderr and "Traceback" not in done.stderr
    straight = fuzzer.run(**faulty, threads=1, threshold=0, executions=60_000)
    assert contents(fuzzer.resume("out").directory) == contents(straight.directory)


@pytest.mark.slow
def test_the_store_stays_under_its_limit(faulty):
    summary = fuzzer.run(**faulty, threshold=0, max_disk="1.1MB", executions=1_500_000)
    assert summary.corpus_size > 500
    assert (summary.directory / "campaign.sqlite").stat().st_size <= 1_100_000


def test_eviction_keeps_the_seeds_the_findings_and_the_closest_entries(faulty):
    small = fuzzer.run(**faulty, epsilon=0.45, max_corpus=100, executions=400_000)
    with Store(small.directory) as store:
        batches, state = list(store.entries()), store.state()
    ids = np.concatenate([each.ids for each in batches])
    assert ids[:5].tolist() == list(range(5)) and len(ids) == small.corpus_size <= 105
    assert ids[-1] > 2 * len(ids) and len(state["picks"]) == len(ids)
    assert {each.parent for each in small.findings} <= set(ids.tolist())
    assert fuzzer.reproduce(small.directory).reproduced == len(small.findings) > 0


@pytest.mark.parametrize("damage", ["page", "record"])
def test_a_damaged_store_is_named_and_left_as_it_is(faulty, damage):
    path = fuzzer.run(**faulty, threshold=0, executions=5000).directory / "campaign.sqlite"
    if damage == "page":
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2**15 * 2**14)
            file.write(b"\xff" * 2**14)
    else:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE meta SET value = '{' WHERE key = 'domain'")
    before = path.read_bytes()
    with pytest.raises(fuzzer.InputError, match="damaged"):
        fuzzer.resume(path.parent, executions=6000)
    assert path.read_bytes() == before


@pytest.mark.parametrize("size", ["lots", "12", "-1GB", "8 GBs"])
def test_a_size_that_is_none_is_refused(faulty, size):
    with pytest.raises(fuzzer.InputError, match="--max-memory"):
        fuzzer.run(**faulty, max_memory=size)


def test_a_slow_first_gradient_is_no_hang_in_isolation():
    class SlowToDifferentiate:
        traits, inputs = Traits(), (InputSpec("x", "float32", (2,)),)
        environment, device, delay = {"runtime": "test", "device": "cpu"}, HOST, 0.5

        def describe(self, row):
            return Graph((Op("log", "log", ("x",), ("y",)),), {"x": "x"}, {"y": "y"})

        def run(self, batch, names, as_written=True):
            with np.errstate(all="ignore"):
                tensors = {"x": batch["x"], "y": np.log(batch["x"])}
            return {name: tensors[name] for name in names}

        def predict(self, row):
            return self.run(row, ("y",))

        def pullback(self, batch, slopes):
            time.sleep(self.delay)
            self.delay = 0
            return {"x": slopes.get("x", 0) + slopes.get("y", 0) / batch["x"]}

    options = {"seeds": np.full((1, 2), 0.5, "f"), "range": (0.1, 1), "executions": 600}
    here, apart = (
        fuzzer.run(SlowToDifferentiate(), **options, isolate=each) for each in (False, True)
    )
    assert contents(here.directory) == contents(apart.directory)
