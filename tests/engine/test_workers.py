import os
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from secrets import token_hex

import numpy as np
import psutil
import pytest
from campaigns import started, wait_for
from models import elementwise, outputs

import fuzzer
from corpus.store import Store
from fuzzer.engine.worker import Worker

MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
RAY_START = "start --block --num-cpus=1 --disable-usage-stats --object-store-memory=100000000"
# A second node would otherwise swap the loopback address for the machine's own.
RAY_ON_LOOPBACK = """
from ray._private import services
from ray.scripts.scripts import main
services.get_node_ip_address = lambda *_: "127.0.0.1"
main()
"""
MARKING = """
import os
from pathlib import Path
import numpy as np
from beside import LIMIT

def predict(x):
    Path({marks!r}, str(os.getpid())).write_text(__file__)
    with np.errstate(all="ignore"):
        return np.log(LIMIT - x)
"""


def test_two_workers_spend_the_budget_exactly_and_on_every_seed(faulty):
    seeds = np.random.default_rng(0).uniform(0, 0.1, (300, 12)).astype("f")
    options = faulty | {"seeds": seeds, "batch_size": 128, "threshold": 20}
    summary = fuzzer.run(**options, workers=2, executions=50_001)
    assert (summary.executions, summary.unmutated_seeds) == (50_001, 0)
    assert summary.seeds.broken > 30
    assert not any(np.isfinite(outputs(faulty["model"], f)[0]).all() for f in summary.findings[:20])
    with Store(summary.directory) as store:
        batches = list(store.entries())
    ids = np.concatenate([each.ids for each in batches])
    assert ids.tolist() == list(range(summary.corpus_size))
    assert fuzzer.resume(summary.directory, executions=60_000, workers=1).executions == 60_000


def test_workers_admit_no_near_copies_of_each_other_through_evictions(faulty):
    options = {"threshold": 10, "guidance": False, "epsilon": 0.3, "max_corpus": 20}
    summary = fuzzer.run(**faulty, **options, workers=3, executions=100_000)
    with Store(summary.directory) as store:
        batches = list(store.entries())
    vectors = np.concatenate([each.vectors for each in batches])
    gaps = [np.linalg.norm(vectors[:i] - vectors[i], axis=1).min() for i in range(5, len(vectors))]
    assert min(gaps) > 10 and batches[-1].ids[-1] >= len(vectors) > 10


def test_a_workers_error_reaches_the_user():
    def faulty_mutator(parents, draws):
        raise KeyError("no such input")

    with pytest.raises(RuntimeError, match="no such input"):
        fuzzer.run(elementwise("y = Relu(x)"), seeds=np.eye(4), mutators=faulty_mutator, workers=2)


def test_a_step_that_outgrows_the_gpu_is_tried_smaller(faulty, monkeypatch):
    step, sizes = Worker.step, []

    def cramped(self, task):
        self._components.model.target.environment["device"] = "gpu"
        if task.goals is None and task.inputs > 500:
            sizes.append(task.inputs)
            raise MemoryError("CUDA out of memory")
        return step(self, task)

    monkeypatch.setattr(Worker, "step", cramped)
    assert fuzzer.run(**faulty, executions=40_000).executions == 40_000
    assert sizes == [4096, 2048, 1024, 512]


def survives_a_lost_worker(where):
    """It returns the files from which the workers ran the model."""
    (marks := Path("marks").resolve()).mkdir()
    Path("beside.py").write_text("LIMIT = 0.99")
    Path("marking.py").write_text(MARKING.format(marks=str(marks)))
    np.save("seeds.npy", np.zeros((3, 4), "f"))
    line = f"run marking.py:predict --seeds seeds.npy --range 0 1 --time forever --out out {where}"
    process = started(line)
    try:
        wait_for(lambda: fuzzer.status("out").findings)
        own = {each.pid for each in psutil.Process(process.pid).children()}
        first = {int(each.name) for each in marks.iterdir()} - own
        assert len(first) == 2
        victim = psutil.Process(min(first))
        (victim.parent().parent() if "--ray" in where else victim).kill()
        wait_for(lambda: len(list(marks.iterdir())) == 4)
        then = fuzzer.status("out").executions
        wait_for(lambda: fuzzer.status("out").executions > then)
    finally:
        process.terminate()
    assert "A worker was lost" in process.communicate()[0] and process.returncode == 1
    assert fuzzer.reproduce("out", trust=True).reproduced == 3
    return {(marks / str(pid)).read_text() for pid in first}


def test_a_lost_worker_is_replaced():
    survives_a_lost_worker("--workers 2")


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes on the loopback address, with one CPU each."""
    if not find_spec("ray"):
        pytest.skip("Ray is not installed")
    home = Path(tempfile.mkdtemp())  # Ray's sockets need a short path.
    # Without this file, Ray's head asks the cloud providers' metadata servers where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    variables = {"HOME": str(home), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token_hex()}
    for name, value in (variables | {MANY_MACHINES: "0", "PYTHONUNBUFFERED": "1"}).items():
        monkeypatch.setenv(name, value)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    nodes = []

    def start(options, **variables):
        log = home / f"{len(nodes)}.log"
        command = [sys.executable, "-c", RAY_ON_LOOPBACK, *f"{RAY_START} {options}".split()]
        with log.open("w") as file:
            streams = {"stdout": file, "stderr": file}
            nodes.append(psutil.Popen(command, cwd=home, env=os.environ | variables, **streams))
        wait_for(lambda: "runtime started" in log.read_text() or nodes[-1].poll())
        assert nodes[-1].poll() is None, log.read_text()

    try:
        start(f"--head --port={port} --include-dashboard=false --temp-dir={home}")
        start(f"--address=127.0.0.1:{port}", **{MANY_MACHINES: "1"})
        yield f"127.0.0.1:{port}"
    finally:
        running = [node for node in nodes if node.poll() is None]
        for process in [each for node in running for each in (node, *node.children(True))]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(home, ignore_errors=True)


@pytest.mark.slow
def test_a_cluster_gets_the_model_and_replaces_a_lost_worker(cluster):
    files = survives_a_lost_worker(f"--ray {cluster}")
    assert not any(Path(each).is_relative_to(Path.cwd()) or each == "marking.py" for each in files)
