"""The installed command, as scripts and CI jobs see it."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from campaigns import FUZZ, fuzz
from models import elementwise, onnx_file

RUN = "run faulty.onnx --objective nan --seeds seeds.npy --range 0 1 --out out"


@pytest.fixture
def campaign(faulty):
    return fuzz(f"{RUN} --executions 30000 --json", 1)


def test_run_status_and_resume_print_the_same_facts(campaign):
    assert campaign["executions"] == 30_000
    assert campaign["seeds"] == {"total": 5, "broken": 5, "proved": 0, "open": 0}
    assert campaign["findings"][0].keys() >= {"id", "seed", "cause", "executions", "seconds"}
    assert fuzz("status out --json", 0) == campaign == fuzz("resume out --json", 1)
    assert fuzz("resume out --executions 40000 --json", 1)["executions"] == 40_000


def test_the_summary_names_the_cause_and_ends_with_the_command_that_reproduces(faulty):
    printed = fuzz(f"{RUN} --executions 30000", 1).stdout
    assert "x float32[12]: 0 to 1" in printed and "Exp gives inf for the operand" in printed
    command = printed.splitlines()[-1].strip().removeprefix("fuzz ")
    assert re.search(r"(\d+) of \1 findings reproduced", fuzz(command, 1).stdout)


def test_exported_inputs_break_the_model(campaign):
    fuzz("export out --npz found.npz", 0)
    found = np.load("found.npz")
    assert found["seed"].tolist() == [finding["seed"] for finding in campaign["findings"]]
    session = onnxruntime.InferenceSession("faulty.onnx")
    assert not any(np.isfinite(session.run(None, {"x": x[None]})[0]).all() for x in found["x"])


def test_a_campaign_works_after_it_moves_alone_or_with_its_model(campaign):
    total, first = len(campaign["findings"]), campaign["findings"][0]["id"]
    shutil.move("out", "far/away")
    assert fuzz("reproduce away --json", 1, cwd="far")["reproduced"] == total
    shutil.move("faulty.onnx", "far")
    assert fuzz(f"reproduce far/away {first[:6]} --json", 1)["total"] == 1
    shutil.move("far/faulty.onnx", "renamed.onnx")
    assert "--model" in fuzz("resume far/away", 2).stderr
    fuzz("resume far/away --model renamed.onnx --executions 31000", 1)
    fuzz("reproduce far/away", 1)


def test_a_changed_model_is_noticed(campaign):
    onnx_file("faulty.onnx", "(float[N, 12] x) => (float[N, 12] y) { y = Softmax(x) }")
    assert "has changed" in fuzz("status out", 0).stdout
    assert "has changed" in fuzz("resume out --time 1", 2).stderr
    assert "has changed" in fuzz("reproduce out", 0).stdout


def test_a_finding_that_vanishes_on_the_same_model_is_undecided(campaign):
    import sqlite3

    with sqlite3.connect("out/campaign.sqlite") as db:
        db.execute("UPDATE findings SET inputs = zeroblob(length(inputs))")
        db.execute("""UPDATE findings SET environment = '{"threads": "9"}'""")
    assert "threads: was 9" in fuzz("reproduce out", 3).stdout


def test_exit_codes_without_a_finding():
    elementwise("y = Relu(x)")
    np.save("seeds.npy", np.eye(4))
    fuzz("run model.onnx --seeds seeds.npy --executions 6", 3)
    fuzz(
        "run model.onnx --seeds seeds.npy --range x -1e3 1e3 --epsilon=.5 --executions 500 --out a",
        0,
    )
    fuzz("export a --npz none.npz", 0)
    assert np.load("none.npz")["x"].shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("faulty.onnx>missing.onnx", "missing.onnx: no such"),
        ("faulty.onnx>cut.onnx", "cut.onnx is not a readable"),
        ("faulty.onnx>empty.onnx", "empty.onnx is not a readable"),
        ("faulty.onnx>cut.keras", "cut.keras is cut short"),
        ("seeds.npy>cut.npy", "cut.npy cannot be read"),
        ("seeds.npy>wide.npy", "wide.npy has shape"),
        ("0 1>0.05 1", "outside its range"),
        ("0 1>1 0", "not a range"),
        ("0 1>0", "LOW HIGH"),
        ("0 1>0 1 --epsilon 0", "Nothing can vary"),
        ("0 1>0 1 --mutate z", "no input 'z'"),
        ("0 1>0 1 --coverage z", "no layer or output 'z'"),
        ("0 1>0 1 --time soon", "not a duration"),
        ("0 1>0 1 --gradients", "--gradients"),
        ("nan>nun", "no objective 'nun'"),
        ("--out out>--out seeds.npy/out", "cannot be written"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(faulty, change, message):
    for name, source in [
        ("cut.onnx", "faulty.onnx"),
        ("cut.keras", "faulty.onnx"),
        ("cut.npy", "seeds.npy"),
    ]:
        Path(name).write_bytes(Path(source).read_bytes()[:200])
    Path("empty.onnx").touch()
    np.save("wide.npy", np.zeros((2, 13)))
    before = set(Path().iterdir())
    printed = fuzz(RUN.replace(*change.split(">")), 2).stderr.splitlines()
    (line,) = (each for each in printed if not re.fullmatch(r".*: \d+ s", each))  # Not progress.
    assert message in line and set(Path().iterdir()) == before


def test_run_never_overwrites_a_campaign(campaign):
    assert "fuzz resume out" in fuzz(RUN, 2).stderr
    assert fuzz("status out --json", 0) == campaign


def start(faulty):
    line = [FUZZ, *RUN.split(), "--time", "forever"]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
    announced = next(line for line in process.stdout if line.startswith("Found"))
    return process, announced.split()[1].rstrip(":")


def test_a_printed_finding_survives_kill_9_and_the_campaign_goes_on(faulty):
    process, printed = start(faulty)
    process.kill()
    process.wait()
    saved = fuzz("status out --json", 0)
    assert printed in [finding["id"] for finding in saved["findings"]]
    total = saved["executions"] + 5000
    assert fuzz(f"resume out --executions {total} --json", 1)["executions"] == total


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_running_campaign_can_be_read_and_stops_cleanly(faulty, number):
    process, _ = start(faulty)
    try:
        assert fuzz("status out --json", 0)["findings"]
        assert "in use" in fuzz("resume out", 2).stderr
    finally:
        process.send_signal(number)
    assert process.communicate(timeout=60)[0].endswith("fuzz reproduce out\n")
    assert process.returncode == 1


@pytest.mark.parametrize(("model", "needs_sklearn"), [("trees.json", False), ("own.py:f", True)])
def test_scikit_learn_is_imported_only_for_the_users_own_code(model, needs_sklearn):
    rows = np.random.default_rng(0).random((20, 3))
    pytest.importorskip("xgboost").XGBRegressor().fit(rows, rows[:, 0]).save_model("trees.json")
    np.save("rows.npy", rows)
    Path("own.py").write_text(
        "import xgboost\nf = xgboost.XGBRegressor()\nf.load_model('trees.json')"
    )
    line = [sys.executable, "-X", "importtime", FUZZ, "inspect", model, "--seeds", "rows.npy"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert ("sklearn.base" in done.stderr) == needs_sklearn


@pytest.mark.slow
def test_scipy_signal_still_works_after_keras_was_spared_it():
    script = """
import sys
from fuzzer.targets.tensorflow.startup import start_tensorflow
start_tensorflow("keras")
assert "scipy.signal" not in sys.modules
from scipy.signal import convolve
assert convolve([1, 2], [1, 1]).tolist() == [1, 3, 2]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_the_runtime_that_is_needed_is_imported(faulty):
    script = """
import sys, fuzzer.cli
for verb in fuzzer.cli.VERBS:
    fuzzer.cli.app([verb, "--help"], standalone_mode=False)
assert "numpy" not in sys.modules
fuzzer.run("faulty.onnx", seeds="seeds.npy", executions=100)
assert not {"tensorflow", "keras", "jax", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_bundle_has_the_modules_that_its_model_imports():
    Path("code").mkdir()
    Path("code/limits.py").write_text("TOP = 0.5")
    Path("code/own.py").write_text("from limits import TOP\npredict = lambda x: (TOP - x) ** 0.5")
    np.save("seeds.npy", np.zeros((1, 2)))
    fuzz("run code/own.py:predict --seeds seeds.npy --range 0 1 --executions 200 --out out", 1)
    fuzz("export out --bundle found.zip", 0)
    shutil.rmtree("code")
    assert fuzz("reproduce found.zip --trust --json", 1)["reproduced"] == 1
