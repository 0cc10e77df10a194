import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from models import onnx_file

from mutators.device import HOST, JaxDevice, TorchDevice

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("FUZZ_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FUZZ_DATA does not name the folder of reference models")
    return Path(folder)


@pytest.fixture(scope="session", params=["numpy", "jax", "torch"])
def device(request):
    if request.param == "jax":
        return JaxDevice(pytest.importorskip("jax").devices("cpu")[0])
    if request.param == "torch":
        return TorchDevice(pytest.importorskip("torch").device("cpu"))
    return HOST


@pytest.fixture
def faulty():
    """A small classifier whose hand-written softmax overflows in [0, 1], and its seeds."""
    generator = np.random.default_rng(0)
    path = onnx_file(
        "faulty.onnx",
        """(float[N, 12] x) => (float[N, 4] y) {
            logits = MatMul(x, weights)
            e = Exp(logits)
            total = ReduceSum(e, last)
            y = Div(e, total)
        }""",
        weights=generator.normal(0, 30, (12, 4)).astype("f"),
        last=np.array([1]),
    )
    np.save("seeds.npy", generator.uniform(0, 0.1, (5, 12)).astype("f"))
    return {"model": path, "seeds": Path("seeds.npy").resolve(), "range": (0, 1)}
