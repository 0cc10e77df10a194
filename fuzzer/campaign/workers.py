"""Start the workers that a campaign asks for. Each one opens the campaign as `resume` does."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from corpus.store import Store
from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.stored import open_store
from fuzzer.engine.components import Components
from fuzzer.engine.executors import Executor
from fuzzer.engine.worker import InProcess
from fuzzer.errors import InputError
from fuzzer.processes.machine import cores
from fuzzer.processes.scratch import Scratch
from fuzzer.reporting.archives import pack

if TYPE_CHECKING:
    from fuzzer.engine.pool import Link

_VISIBLE = "CUDA_VISIBLE_DEVICES"
Openers = list[Callable[[], "Link"]]


@contextmanager
def executor_for(
    components: Components, store: Store, overrides: Overrides, say: Callable[[str], None]
) -> Iterator[Executor]:
    if not overrides.execution.has_pool:
        yield InProcess(components)
        return
    from fuzzer.engine.pool import Pool

    threads, on_gpu = (
        components.settings.threads,
        components.model.target.environment["device"] == "gpu",
    )
    with ExitStack() as stack:
        if overrides.execution.ray:
            openers = stack.enter_context(_on_cluster(store, overrides, threads or 1, on_gpu))
        else:
            openers = _on_this_machine(store, overrides, threads, on_gpu)
        where = f" on {overrides.execution.ray}" if overrides.execution.ray else ""
        say(f"Workers:  {len(openers)}{where}")
        pool = stack.enter_context(closing(Pool(openers, say)))
        pool.wait_until_ready()
        yield pool


def _on_this_machine(
    store: Store, overrides: Overrides, threads: int | None, on_gpu: bool
) -> Openers:
    from fuzzer.processes.child import Child

    count = overrides.execution.workers or 1
    places: list[dict[str, str]] = [{}] * count
    if on_gpu:
        if len(gpus := _gpus()) < count:
            raise InputError(
                f"--workers {count}: each needs a GPU of its own, and there are {len(gpus)}. "
                f"Continue with: fuzz resume {shlex.quote(str(store.name))} "
                f"--workers {max(len(gpus), 1)}"
            )
        places = [{_VISIBLE: gpu} for gpu in gpus[:count]]
    build = _build(store.directory.resolve(), overrides, threads or max(1, cores() // count))
    return [partial(Child, build, overrides.execution.limits, place) for place in places]


@contextmanager
def _on_cluster(
    store: Store, overrides: Overrides, threads: int, on_gpu: bool
) -> Iterator[Openers]:
    from fuzzer.campaign.bundle import write_for_workers
    from fuzzer.engine.cluster import joined

    execution = overrides.execution
    with Scratch() as scratch:
        write_for_workers(store, folder := scratch / "campaign")
        archive = pack(folder, scratch / "campaign.zip").read_bytes()
    with joined(str(execution.ray), threads, on_gpu) as cluster:
        room = cluster.room(execution.workers)
        if not (count := execution.workers or room) or count > room:
            raise InputError(
                f"The cluster at {execution.ray} has room for {room} workers, each with "
                f"{threads} CPUs{' and a GPU' if on_gpu else ''}. Add nodes, or lower --workers."
            )
        shipped = cluster.shipped(_build(archive, replace(overrides, imports=()), threads))
        yield [partial(cluster.link, shipped, execution.limits)] * count


def _build(campaign: Path | bytes, overrides: Overrides, threads: int) -> bytes:
    from fuzzer.engine.pool import Replica
    from fuzzer.processes.child import packed

    return packed(partial(Replica, partial(_components, campaign, overrides, threads)))


def _components(campaign: Path | bytes, overrides: Overrides, threads: int) -> Components:
    """Open the campaign in a worker, from a folder or from the bytes of a zip file."""
    from threadpoolctl import threadpool_limits

    if isinstance(campaign, bytes):  # A worker's temporary files end with it.
        (archive := Path(tempfile.mkdtemp(), "campaign.zip")).write_bytes(campaign)
        shutil.unpack_archive(archive, campaign := archive.with_suffix(""))
    with open_store(campaign) as store:
        stored = StoredCampaign(store, overrides)
        stored.settings = replace(stored.settings, threads=threads)
        components = stored.assemble().components
    threadpool_limits(threads, "blas")
    return components


def _gpus() -> list[str]:
    if _VISIBLE in os.environ:
        return list(filter(None, os.environ[_VISIBLE].split(",")))
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.split()
