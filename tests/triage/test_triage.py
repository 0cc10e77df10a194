import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from models import elementwise, found, mlp, predict, uniform

import fuzzer
from fuzzer.engine.coordinator import Coordinator


def test_minimizing_finds_the_fewest_features_and_keeps_the_original_and_a_margin():
    weights = np.full((40, 1), 0.01, "f")
    weights[[3, 17]] = 2
    model, seeds = (
        elementwise("z = Gemm(x, w, b) y = Sigmoid(z)", 40, w=weights, b=-3.0),
        uniform(3, 40) / 9 + 0.4,
    )
    summary = fuzzer.run(
        model,
        objective="misclassification",
        seeds=seeds,
        range=(0, 1),
        epsilon=0.35,
        executions=3000,
    )
    originals, numbers = found(summary, "original")
    result = fuzzer.minimize(summary.directory)
    after = fuzzer.status(summary.directory)
    rows = found(after)[0]
    assert [np.flatnonzero(row).tolist() for row in rows - seeds[numbers]] == [[3, 17]] * 3
    assert [each.features[1] for each in result.findings] == [2] * 3
    assert (found(after, "original")[0] == originals).all()
    assert (predict(model, seeds[numbers] + 0.985 * (rows - seeds[numbers])) > 0.5).all()
    assert (predict(model, seeds[numbers] + 0.9 * (rows - seeds[numbers])) < 0.5).all()
    assert fuzzer.reproduce(summary.directory).reproduced == 3


def test_minimizing_keeps_the_cause_of_a_nan(faulty):
    summary = fuzzer.run(**faulty, executions=20_000)
    result = fuzzer.minimize(summary.directory)
    assert all(each.features[1] <= 3 for each in result.findings if each.cause.startswith("Exp"))
    assert all(each.cause == each.cause_now for each in fuzzer.reproduce(summary.directory).replays)


def test_a_resumed_comparison_equals_one_that_ran_straight(monkeypatch):
    options = {
        "objective": "quantization",
        "against": "float16",
        "task": "classification",
        "seeds": uniform(6, 6),
        "epsilon": 0.5,
        "executions": 9000,
    }
    straight, search = fuzzer.run(mlp()[0], **options), Coordinator.search

    def killed(self, budget, observer, _):
        countdown = iter([False] * 6)
        search(self, budget, observer, lambda: next(countdown, True))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Coordinator, "search", killed)
        fuzzer.run("mlp.onnx", out="killed", **options)
    assert 0 < fuzzer.status("killed").executions < 9000
    assert (found(fuzzer.resume("killed"))[0] == found(straight)[0]).all()


@pytest.fixture
def campaign():
    Path("models").mkdir()
    model, other = mlp("models/a.onnx")[0], mlp("models/<b>'\".onnx", nudge=0.3)[0]
    seeds = uniform(30, 6)
    return fuzzer.run(
        model,
        objective="differential",
        against=other,
        task="classification",
        seeds=seeds,
        epsilon=0.1,
        executions=2000,
        out="run",
    )


def test_a_bundle_replays_with_nothing_else(campaign):
    fuzzer.export("run", bundle="b.zip", junit="j.xml", npz="f.npz")
    shutil.rmtree("run")
    shutil.rmtree("models")
    result = fuzzer.reproduce("b.zip")
    assert 0 < result.reproduced == len(campaign.findings) < 30 and result.same_model
    with zipfile.ZipFile("b.zip") as bundle:
        assert b"onnxruntime==" in bundle.read("requirements.txt")
        bundle.extractall("unpacked")
    assert fuzzer.minimize("unpacked").findings
    with pytest.raises(fuzzer.InputError, match="only findings"):
        fuzzer.resume("unpacked")
    (case,) = ElementTree.parse("j.xml").iter("testcase")
    assert case.get("name") == campaign.findings[0].cause and case.find("failure") is not None
    assert (np.load("f.npz")["x"] == found(campaign)[0]).all()


def test_the_exported_test_fails_until_the_model_is_repaired(campaign):
    Path("test_mine.py").write_text("# Not to be lost.")
    with pytest.raises(fuzzer.InputError, match="did not write it"):
        fuzzer.export("run", pytest="test_mine.py")
    fuzzer.export("run", pytest="test_found.py")
    shutil.rmtree("run")

    def outcome():
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_found.py"]
        quick = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            command, capture_output=True, text=True, env=quick
        ).stdout.splitlines()[-1]

    assert outcome().startswith(f"{len(campaign.findings)} failed")
    mlp("models/a.onnx", nudge=0.3)
    assert outcome().startswith(f"{len(campaign.findings)} passed")


def test_a_bundle_carries_previews_and_the_users_code_but_asks_for_trust():
    Path("own.py").write_text(
        "def model(x):\n    return x\n\ndef bright(x, y):\n    return y > 0.99\n"
    )
    summary = fuzzer.run(
        "own.py:model",
        objective="own.py:bright",
        seeds=uniform(2, 8, 8, 3) / 2,
        range=(0, 1),
        executions=500,
    )
    fuzzer.export(summary.directory, bundle="b.zip")
    Path("own.py").unlink()
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzzer.reproduce("b.zip")
    assert fuzzer.reproduce("b.zip", trust=True).reproduced == 2
    with zipfile.ZipFile("b.zip") as bundle:
        assert sum(name.endswith(".png") for name in bundle.namelist()) == 2
