"""Every verb and objective in every runtime, small and ten times larger, beside its floor.

    python benchmarks/wide.py                    the plan below
    python benchmarks/wide.py onnx nan verify    those of its runtimes and jobs
    python benchmarks/wide.py --all onnx         every job that applies, not only the planned ones

Figures are CPU seconds. The floor is what the runtime alone needs to start, load the model,
run as many rows and replay each finding.
"""

import argparse
import hashlib
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
from common import SCRATCH, header, row
from wide_jobs import (
    JOBS,
    OBJECTIVES,
    ON_CAMPAIGNS,
    TITLES,
    applies,
    campaign_call,
    model_call,
    seeds_of,
    stored_call,
    task_of,
)
from wide_models import FEW, SIZES, WINDOW
from wide_runtimes import RUNTIMES

import fuzzer

# A covering design: each job is in some runtime, and each runtime has several. A verb that needs
# a campaign gets one of the runtime's first objective.
PLAN = {
    "keras": "nan quantization certify",
    "keras-jax": "misclassification generate",
    "keras-torch": "metamorphic text",
    "savedmodel": "differential coverage",
    "onnx": "misclassification nan quantization text reproduce minimize export report verify",
    "tflite": "quantization property generate resume inspect",
    "torch": "nan misclassification reproduce",
    "jax": "nan own",
    "function": "misclassification text status merge check",
    "sklearn": "misclassification inspect",
    "xgboost": "metamorphic minimize verify",
    "lightgbm": "differential property resume",
}
MAKER = Path(__file__).with_name("wide_models.py")
CACHE = Path(tempfile.gettempdir(), f"modelfuzz-wide-{os.getuid()}")
MODELS = CACHE / hashlib.sha256(MAKER.read_bytes()).hexdigest()[:12]
COMPILING = ("certify", "verify", "check")
BARE_BATCH, BARE_SECONDS = 256, 0.1
_numbers = count()


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def cost(function):
    start = cpu_seconds()
    return function(), cpu_seconds() - start


def per_call(forward, batch):
    forward(batch)
    calls, start = 0, cpu_seconds()
    while (elapsed := cpu_seconds() - start) < BARE_SECONDS:
        forward(batch)
        calls += 1
    return elapsed / calls


def new_path():
    return Path(SCRATCH.name, str(next(_numbers)))


def through_api(call):
    return getattr(fuzzer, call.verb)(*call.arguments, **call.options)


def through_command(call):
    command = [Path(sys.executable).with_name("fuzz"), *call.words()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(done.stderr.strip().splitlines()[-1])


WAYS = {"command": through_command, "api": through_api}


class Bench:
    """One runtime on the models of one size, whose folder is the working directory."""

    def __init__(self, name, size):
        self.runtime, self.size = RUNTIMES[name], size
        self.first_objective = PLAN[name].split()[0]
        self.bare, self.campaign = cache(self._bare), cache(self._campaign)

    def _bare(self, task):
        """Seconds to load the model and call it once; for a row of a batch; for a row alone."""
        batch = self._batch(task)

        def load():
            forward = self.runtime.load(self.runtime.file.format(task))
            forward(batch)
            return forward

        forward, loading = cost(load)
        return loading, per_call(forward, batch) / BARE_BATCH, per_call(forward, batch[:1])

    def _batch(self, task):
        rows = np.arange(BARE_BATCH) % SIZES[self.size]["seeds"]
        if task == "table":
            import pandas as pd

            return pd.read_csv(seeds_of(task)).drop(columns="y").iloc[rows]
        if task != "text":
            return np.load(seeds_of(task))["x"][rows]
        if self.runtime.is_network:
            return np.ones((BARE_BATCH, WINDOW), np.int32)
        return np.array(Path(seeds_of(task)).read_text().splitlines())[rows].tolist()

    def start_up(self):
        """Seconds from the start of this process to a runtime that is ready to load a model."""
        task = task_of(self.first_objective, self.runtime)
        self.runtime.load(self.runtime.file.format(task))(self._batch(task))
        ready = cpu_seconds()
        return ready - self.bare(task)[0]

    def _campaign(self, **options):
        call = campaign_call(self.first_objective, self.runtime, new_path())
        call.options.update(options)
        return through_api(call)

    def call(self, job):
        if job in OBJECTIVES:
            return campaign_call(job, self.runtime, new_path())
        if job not in ON_CAMPAIGNS:
            return model_call(job, self.runtime, SIZES[self.size]["seeds"])
        summary = self.campaign(max_findings=FEW) if job == "minimize" else self.campaign()
        campaigns = [shutil.copytree(summary.directory, new_path())]
        campaigns += [self.campaign(seed=1).directory] if job == "merge" else []
        task = task_of(self.first_objective, self.runtime)
        return stored_call(job, self.runtime, campaigns, new_path(), task, len(summary.findings))

    def measure(self, job, ways, start_up):
        """The cells of a row: the floor, each way, and the command's ratio to the floor."""
        seconds = {}
        if job in COMPILING and self.size == "small":
            through_api(self.call(job))  # Kernels are compiled once for each installation.
        for way in ways:
            call = self.call(job)
            seconds[way] = cost(partial(WAYS[way], call))[1]
        floor = start_up + self._least(call) if call.task else python_start_up()
        cells = [f"{seconds[way]:.2f}" if way in seconds else "" for way in WAYS]
        ratio = f"{seconds['command'] / floor:.1f}x" if "command" in seconds else ""
        return [f"{floor:.2f}", *cells, ratio]

    def _least(self, call):
        loading, per_row, alone = self.bare(call.task)
        made = fuzzer.status(call.options["out"]).findings if call.verb == "run" else ()
        models = 1 + ("against" in call.options)
        return per_row * call.rows + models * (loading + alone * (call.replays + len(made)))


@cache
def python_start_up():
    return cost(lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True))[1]


def measure_runtime(name, jobs, sizes, ways):
    """In a process of its own, so that no other runtime is imported."""
    warnings.simplefilter("ignore")
    benches = [Bench(name, size) for size in sizes]
    os.chdir(MODELS / sizes[0])
    start_up = benches[0].start_up()
    for verb in fuzzer.__all__:
        getattr(fuzzer, verb)
    for job in jobs:
        cells = []
        for bench in benches:
            os.chdir(MODELS / bench.size)
            try:
                cells += bench.measure(job, ways, start_up)
            except Exception as error:
                cells += [f"FAILED: {type(error).__name__}: {error}", "", "", ""]
        row(RUNTIMES[name].title, f"`{TITLES.get(job, job)}`", *cells)


def environment(name):
    """One thread, and bytecode that is cached, as that of an installed program is."""
    settings = {"OMP_NUM_THREADS": "1", "PJRT_NPROC": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return os.environ | settings | {"KERAS_BACKEND": RUNTIMES[name].backend}


def make_models():
    if not MODELS.exists():
        CACHE.mkdir(mode=0o700, exist_ok=True)
        draft = tempfile.mkdtemp(dir=CACHE)
        made = subprocess.run(
            [sys.executable, MAKER, draft], env=environment("keras"), capture_output=True, text=True
        )
        if made.returncode:
            sys.exit(made.stderr)
        Path(draft).rename(MODELS)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"{' '.join(RUNTIMES)}\n{' '.join(JOBS)}")
    parser.add_argument("--all", action="store_true", help="the full product, not the plan")
    parser.add_argument("--size", choices=SIZES, help="only this size")
    parser.add_argument("--way", choices=WAYS, help="only this way")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - {*RUNTIMES, *JOBS}:
        parser.error(f"no such runtime or job: {', '.join(unknown)}")
    sizes, ways = [given.size] if given.size else [*SIZES], [given.way] if given.way else [*WAYS]

    def chosen(known):
        return [name for name in known if name in given.names] or known

    def jobs_of(name):
        offered = JOBS if given.all else PLAN[name].split()
        return [job for job in chosen(JOBS) if job in offered and applies(job, RUNTIMES[name])]

    if given.inside:
        return measure_runtime(given.inside, jobs_of(given.inside), sizes, ways)
    make_models()
    columns = [(f"{size.title()}: floor", "command", "API", "command / floor") for size in sizes]
    header("Runtime", "Job", *(title for titles in columns for title in titles))
    for name in filter(jobs_of, chosen(RUNTIMES)):
        command = [sys.executable, __file__, *sys.argv[1:], "--inside", name]
        done = subprocess.run(command, env=environment(name), stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    return None


if __name__ == "__main__":
    main()
