"""Check and time everything that concerns a GPU: python benchmarks/gpu.py [RUNTIME]... [--small]

Each runtime (torch, jax, tensorflow) gets a process of its own. With --small, PyTorch's and JAX's
CPU devices stand in for the GPU: the checks count, but the rates say nothing. The exit code is 1
if a check fails, whatever becomes of the speed targets.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
from common import DATA, SCRATCH, calls_per_second, header, mnist_digits, rate, row, verdict
from resnet import keras_resnet, torch_resnet

import fuzzer
from fuzzer.engine.worker import Worker
from fuzzer.targets.model import Model
from mutators.device import JaxDevice, TorchDevice

LENET = DATA / "models/lenet/lenet5.keras"
CLASSIFIER = DATA / "tensorfuzz/classifier.keras"
CLASSIFIER_SEEDS = np.load(DATA / "tensorfuzz/classifier.seeds.npz")["x"]
SECONDS = 60
TOO_LARGE = 1 << 15  # ResNet-18's first layer alone then takes 105 GB.


@dataclass
class Step:
    inputs: int
    is_mutation: bool
    executions: int = 0
    """0 if it ran out of memory."""
    allowed: int = 1
    """Transfers: one, and another each for the admitted and the failed rows."""
    transfers: int = 0
    waits: int = 0
    """As CUDA's debug mode counts them."""
    ended: float = 0.0


class Bench:
    def __init__(self, runtime, small):
        self.runtime, self.small, self.failed = runtime, small, []
        self.library = import_module(runtime)
        self.effort = {"time": SECONDS}
        if small:
            self.effort = {"executions": 600, "batch_size": 32, "mutators": ["noise", "rotate"]}
            cpu = self.library.device("cpu") if runtime == "torch" else self.library.devices()[0]
            import_module(f"fuzzer.targets.{runtime}.adapter").find_gpu = lambda: cpu

    def check(self, name, passed, details):
        row(name, "passed" if passed else "FAILED", details)
        if not passed:
            self.failed.append(name)

    def target(self, met):
        return "not judged" if self.small else verdict(met)

    def campaign(self, model, **options):
        return fuzzer.run(model, device="gpu", out=tempfile.mkdtemp(dir=SCRATCH.name), **options)

    def resnet(self):
        side = 32 if self.small else 224
        seeds = np.random.default_rng(0).random((16, side, side, 3), np.float32)
        if self.runtime == "torch":
            return torch_resnet(), seeds.transpose(0, 3, 1, 2).copy()
        return keras_resnet(side), seeds

    @contextmanager
    def watching(self):
        """The steps of the campaigns that run meanwhile."""
        steps, step = [], Worker.step
        kind, name = (TorchDevice, "fetch") if self.runtime == "torch" else (JaxDevice, "fetch_all")
        fetch, count = getattr(kind, name), [0]

        def counted(device, arrays):
            count[0] += 1
            return fetch(device, arrays)

        def watched(worker, task):
            steps.append(seen := Step(task.inputs, task.goals is None and task.quota > 0))
            with warnings.catch_warnings(record=True, action="always") as said:
                before, result = count[0], step(worker, task)
            seen.waits = sum("synchroniz" in str(each.message) for each in said)
            seen.transfers, seen.executions = count[0] - before, result.executions
            seen.allowed += bool(len(result.candidates.origins)) + len(result.suspects)
            seen.ended = time.perf_counter()
            return result

        with patch.object(Worker, "step", watched), patch.object(kind, name, counted):
            yield steps

    def bare_rate(self, model, seeds, batch_size):
        """At the batch size that suits it best, on inputs that are already on the device."""
        if not callable(model):
            model = import_module("keras").saving.load_model(model, compile=False)
        place, library = (
            import_module(f"fuzzer.targets.{self.runtime}.adapter").find_gpu(),
            self.library,
        )

        def at(size):
            batch = np.resize(seeds, (size, *seeds.shape[1:]))
            if self.runtime == "torch":
                batch, placed = library.tensor(batch, device=place), model.to(place)
                call = library.no_grad()(lambda: placed(batch)[0, 0].item())
            else:
                batch = library.device_put(batch, place)

                def call():
                    forward(*weights, batch)[0].block_until_ready()

            return size * calls_per_second(call, 0.2 if self.small else 3)

        if self.runtime == "jax":
            kept = model.trainable_variables, model.non_trainable_variables
            weights = [[each.value for each in variables] for variables in kept]
            forward = library.jit(model.stateless_call)
        return max(map(at, [batch_size] if self.small else [batch_size >> n for n in (4, 2, 0)]))

    def rates(self):
        header("Model", "Batch", "Inputs/s", "In the second half", "Of the bare model", "Target")
        for name, model, seeds, least in (
            ("ResNet-18", *self.resnet(), None),
            ("LeNet-5", LENET, mnist_digits(100), None),
            ("TensorFuzz classifier", CLASSIFIER, CLASSIFIER_SEEDS, 5e6),
        ):
            with self.watching() as steps:
                summary = self.campaign(model, seeds=seeds, **self.effort)
            late = [each for each in steps if each.ended > (steps[0].ended + steps[-1].ended) / 2]
            start = steps[-len(late) - 1].ended
            steady = sum(each.executions for each in late) / (late[-1].ended - start)
            size = max(each.inputs for each in steps if each.is_mutation and each.executions)
            share = rate(summary) / self.bare_rate(model, seeds, size)
            met = self.target(rate(summary) >= least if least else share >= 0.8)
            wanted = f"{least:,.0f}/s" if least else "80%"
            figures = (f"{each:,.0f}" for each in (size, rate(summary), steady))
            row(name, *figures, f"{share:.0%}", f"{wanted}: {met}")

    def transfers(self):
        asks_cuda = self.runtime == "torch" and not self.small
        with self.watching() as steps, ExitStack() as undo:
            if asks_cuda:
                undo.enter_context(warnings.catch_warnings(action="ignore"))
                self.library.cuda.set_sync_debug_mode("warn")
                undo.callback(self.library.cuda.set_sync_debug_mode, "default")
            effort = self.effort if self.small else {"executions": 5_000_000}
            self.campaign(CLASSIFIER, seeds=CLASSIFIER_SEEDS, **effort)
        steps = [each for each in steps if each.is_mutation]
        passed = all(1 <= max(each.transfers, each.waits) <= each.allowed for each in steps)
        details = f"{np.mean([each.transfers for each in steps]):.2f} per batch, with kept rows"
        if asks_cuda:
            details += f"; CUDA saw {np.mean([each.waits for each in steps]):.2f} waits"
        self.check("One transfer per batch", bool(steps) and passed, details)

    def out_of_memory(self):
        """A real shortage on a GPU; with --small, a real failed allocation above 8 rows."""
        run, (model, seeds) = Model._run, self.resnet()
        options = {"batch_size": TOO_LARGE, "executions": 3 * TOO_LARGE}

        def cramped(model, batch, *rest, **named):
            if len(next(iter(batch.values()))) > 8:
                model.device.fetch(model.device.xp.zeros((1 << 25, 1 << 25)))
            return run(model, batch, *rest, **named)

        with self.watching() as steps, ExitStack() as undo:
            if self.small:
                model, seeds, options = CLASSIFIER, CLASSIFIER_SEEDS, self.effort
                undo.enter_context(patch.object(Model, "_run", cramped))
            summary = self.campaign(model, seeds=seeds[:4], **options)
        lost = [each.inputs for each in steps if not each.executions]
        passed = lost and not summary.findings and summary.executions == options["executions"]
        self.check("A smaller batch after out-of-memory", bool(passed), f"too large: {lost}")

    def replay_on_the_cpu(self):
        options = {"seeds": mnist_digits(2 if self.small else 100), "epsilon": 0.3}
        effort = {"executions": 40, "batch_size": 16} if self.small else {"time": 20}
        summary = self.campaign(LENET, objective="misclassification", **options, **effort)
        here, there = (fuzzer.reproduce(summary.directory, device=d) for d in ("gpu", "cpu"))
        environment = summary.findings[0].environment if summary.findings else {}
        recorded = f"gpu: {environment.get('gpu')}, tf32: {environment.get('tf32')}"
        self.check("A finding records its device", "gpu" in environment, recorded)
        passed = here.reproduced == here.total > 0 and not here.differences
        self.check("Findings replay on their device", passed, f"{here.reproduced} of {here.total}")
        passed = "device: was gpu, is cpu" in there.differences
        self.check("A replay on the CPU says so", passed, f"{there.reproduced} of {there.total}")

    def refusal(self):
        command = "from fuzzer.cli import main; main()"
        done = subprocess.run(
            [sys.executable, "-c", command, "run", LENET, "--device", "gpu", "--range", "0", "1"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"},
            cwd=SCRATCH.name,
            capture_output=True,
            text=True,
        )
        passed = done.returncode == 2 and "no GPU" in done.stderr
        self.check("--device gpu without one", passed, " ".join(done.stderr.split())[-90:])

    def certify(self):
        """The bounds alone, since the attack is the same on both. The CPU uses all its cores."""
        if self.runtime == "jax" and find_spec("torch"):  # It would be asked first.
            import_module("fuzzer.targets.torch.adapter").find_gpu = lambda: None
        images = np.load(DATA / "radius/images.npz")["x"][: 1 if self.small else None]
        header("certify", "CPU seconds", "GPU seconds", "Again", "Speed-up", "Target", "Radii")
        for name in ["cnn.onnx"] if self.small else ["cnn.onnx", "maxpool.onnx"]:
            cpu, gpu, again = (
                fuzzer.certify(DATA / "radius" / name, inputs=images, attack=False, device=each)
                for each in ("cpu", "gpu", "gpu")
            )
            radii = ([each.radius for each in found.results] for found in (cpu, gpu))
            agree, ratio = np.allclose(*radii, rtol=0.01), cpu.seconds / gpu.seconds
            if not agree:
                self.failed.append(name)
            times = (f"{each.seconds:.2f}" for each in (cpu, gpu, again))
            met = f"10x: {self.target(ratio >= 10)}"
            row(name, *times, f"{ratio:.2f}x", met, "agree" if agree else "DIFFER")

    def model_only(self):
        """TensorFlow and ONNX Runtime take NumPy's batches, and run only the model on the GPU."""
        header("Model", "Inputs/s")
        images = np.load(DATA / "radius/images.npz")["x"]
        for model, seeds in (LENET, mnist_digits(100)), (DATA / "radius/cnn.onnx", images):
            try:
                row(model.name, f"{rate(self.campaign(model, seeds=seeds, time=10)):,.0f}")
            except fuzzer.InputError as error:
                row(model.name, f"not run: {error}")

    def run(self):
        print(f"\n## {self.runtime} {self.library.__version__}", flush=True)
        if self.runtime == "tensorflow":
            return self.model_only()
        self.rates()
        self.certify()
        header("Check", "Result", "Details")
        for check in self.transfers, self.replay_on_the_cpu, self.refusal, self.out_of_memory:
            check()
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", metavar="torch|jax|tensorflow")
    parser.add_argument("--small", action="store_true")
    given = parser.parse_args()
    runtimes = given.runtimes or ["torch", "jax", *([] if given.small else ["tensorflow"])]
    if len(runtimes) > 1:  # Keras has one backend per process.
        command = [sys.executable, __file__, *(["--small"] if given.small else [])]
        return max(subprocess.run([*command, name]).returncode for name in runtimes)
    os.environ["KERAS_BACKEND"] = runtimes[0]
    bench = Bench(runtimes[0], given.small)
    try:
        bench.run()
    except fuzzer.InputError as error:
        sys.exit(str(error))
    return int(bool(bench.failed))


if __name__ == "__main__":
    sys.exit(main())
