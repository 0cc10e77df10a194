"""The Python API leaves its caller's process as it found it."""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuzzer

SETTINGS = """
import logging, os, sys
import faiss, joblib, onnxruntime.quantization, scipy.linalg

def settings():
    root = logging.getLogger()
    return {
        "environment": dict(os.environ),
        "logging": (root.level, root.handlers[:], root.manager.disable),
        "path": sys.path[:],
        "main": set(globals()) - {"before", "after", "small"},
        "modules": ("shapes" in sys.modules, sys.modules.get("sklearn", "absent") is None),
        "threads": faiss.omp_get_max_threads(),
    }

logging.disable(logging.DEBUG)
del os.environ["ORT_DISABLE_TELEMETRY"]
import fuzzer
before = settings()
small = {"seeds": "seeds.npy", "executions": 300}
fuzzer.run("faulty.onnx", objective="quantization", against="int8", **small)
fuzzer.run("twice.pkl", imports=["code/shapes.py"], trust=True, **small)
after = settings()
assert after == before, [key for key in before if before[key] != after[key]]
"""
ALLOCATOR = """
import psutil, numpy as np
from fuzzer.engine.memory import HeapReserve

def kept_megabytes():
    blocks = [np.ones(20 << 20, np.uint8) for _ in range(8)]
    del blocks
    return (psutil.Process().memory_info().rss - start) >> 20

start = psutil.Process().memory_info().rss
reserve = HeapReserve()
assert kept_megabytes() > 150
del reserve
assert kept_megabytes() < 64
"""


def test_environment_logging_and_modules_are_restored(faulty, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # For the script's own import.
    Path("code").mkdir()
    Path("code/shapes.py").write_text("def twice(x):\n    return 2 * x")
    Path("twice.pkl").write_bytes(b"c__main__\ntwice\n.")
    subprocess.run([sys.executable, "-c", SETTINGS], check=True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is reserved")
def test_freed_memory_is_kept_only_while_a_worker_lives():
    subprocess.run([sys.executable, "-c", ALLOCATOR], check=True)


def test_a_module_and_the_threads_of_pytorch_are_restored():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    weights = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    threads, members = torch.get_num_threads(), [set(vars(each)) for each in module.modules()]
    fuzzer.run(module, seeds=np.eye(3, dtype="f"), threads=threads + 1, executions=200)
    assert torch.get_num_threads() == threads
    assert all(each.training for each in module.modules())
    assert [set(vars(each)) for each in module.modules()] == members
    assert all(torch.equal(weights[name], each) for name, each in module.state_dict().items())
    assert all(each.grad is None for each in module.parameters())
