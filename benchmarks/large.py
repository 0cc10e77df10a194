"""Large models beside their bare runtimes: memory, start-up, mutation rate and budget.

    python benchmarks/large.py FOLDER [ROW ...] [--time 60] [--only run,inspect] [--cpu-time]

FOLDER keeps the exports of `large_models.py`. A row is a model and a runtime, such as `vit.onnx` or
`vit.torch`, or else `segmentation`. Each figure comes from a new process. On a busy machine,
`--cpu-time` takes start-up and rates from the processor's clock, in place of the wall's.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import large_models
import numpy as np
import psutil

ROWS = [
    *(f"{name}.{runtime}" for name in large_models.PRETRAINED for runtime in ("onnx", "torch")),
    "mlp.onnx",
    "segmentation",
]
BARE_SECONDS = 5
SIDE, CLASSES = 512, 21


class Process(NamedTuple):
    seconds: float
    megabytes: float
    """Its peak resident memory."""
    report: dict


def measured(role, *arguments):
    """Run one of this file's roles in a new process."""
    command = [sys.executable, __file__, "--role", role.__name__, json.dumps(arguments)]
    started = time.time()
    environment = os.environ | {"STARTED": str(started)}
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{printed}")
    report = json.loads(printed.splitlines()[-1])
    return Process(time.time() - started, usage.ru_maxrss / 1024, report)


def clock():
    """The seconds since this role was started."""
    if "CPU_TIME" in os.environ:  # The command's supervisor forks, which resets that clock.
        parent = psutil.Process().parent()
        is_forked = "--role" in parent.cmdline()
        return time.process_time() + (sum(parent.cpu_times()[:2]) if is_forked else 0)
    return time.time() - float(os.environ["STARTED"])


def bare(model, seeds, batch, seconds):
    """The role of a user's own program, which loads the model and calls it."""
    rows = {name: np.resize(v, (batch, *v.shape[1:])) for name, v in np.load(seeds).items()}
    if model.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)

        def call():
            session.run(None, rows)
    else:
        import torch

        torch.set_num_threads(1)
        module = large_models.torch_model(model.rpartition(":")[2])

        @torch.no_grad()
        def call():
            module(**{name: torch.from_numpy(values) for name, values in rows.items()})

    loaded, times = clock(), []
    while len(times) < 2 or sum(times) < seconds:
        start = clock()
        call()
        times.append(clock() - start)
    return {"loaded": loaded, "rate": batch / np.median(times[1:])}


def fuzz(*arguments):
    """The role of the command, with a note of when each step of its search ran."""
    from fuzzer.cli import main
    from fuzzer.cli.output import Exit
    from fuzzer.engine.tasks import SEED_STAGE
    from fuzzer.engine.worker import Worker

    steps, step = [], Worker.step

    def noted(worker, task):
        start, result = clock(), step(worker, task)
        if task.stage != SEED_STAGE:
            is_mutation = task.stage in worker._components.mutators
            steps.append([start, is_mutation, result.executions, task.seeds.tolist()])
        report["batch"] = worker._components.batch_size
        return result

    report, Worker.step, sys.argv = {"steps": steps}, noted, ["fuzz", *arguments]
    try:
        main()
    except SystemExit as end:
        if end.code in (Exit.BAD_INPUT, Exit.FAULT):
            raise
    return report


def searched(model, seeds, seconds, *options):
    with TemporaryDirectory() as folder:
        common = ["--seeds", seeds, "--threads", "1", "--out", folder, "--time", str(seconds)]
        return measured(fuzz, "run", model, *common, *options)


def mutation_rate(steps):
    """Count each mutation step up to the next step, so that the coordinator's share is in it."""
    spans = [
        (executions, after[0] - start)
        for (start, is_mutation, executions, _), after in pairwise(steps)
        if is_mutation
    ]
    return sum(count for count, _ in spans) / (sum(seconds for _, seconds in spans) or np.nan)


def show(name, measure, ours, theirs, target, is_met):
    cells = name, measure, ours, theirs, target, "met" if is_met else "MISSED"
    print("| " + " | ".join(cells) + " |", flush=True)


def show_memory(name, measure, ours, theirs):
    ratio = ours.megabytes / theirs
    shown = f"{ours.megabytes:,.0f} MB, {ratio:.2f}x"
    show(name, f"memory of {measure}", shown, f"{theirs:,.0f} MB", "2x", ratio <= 2)


def model_rows(name, folder, seconds, parts):
    stem, runtime = name.split(".")
    if not (folder / f"{stem}.onnx").exists():  # Apart, as a child's peak starts at its parent's.
        subprocess.run([sys.executable, large_models.__file__, folder, stem], check=True)
    seeds = str(folder / f"{stem}.seeds.npz")
    model = str(folder / name) if runtime == "onnx" else f"{large_models.__file__}:{stem}"
    if "run" in parts:
        ours = searched(model, seeds, seconds, "--objective", "nan")
        steps, batch = ours.report["steps"], ours.report["batch"]
        theirs = measured(bare, model, seeds, batch, min(BARE_SECONDS, seconds / 4))
        show_memory(name, f"`run`, batch {batch}", ours, theirs.megabytes)
        load = theirs.report["loaded"]
        first = steps[0][0] if steps else np.inf
        show(name, "first mutant", f"{first:.1f} s", f"{load:.1f} s", "+3 s", first <= load + 3)
        rate, bare_rate = mutation_rate(steps), theirs.report["rate"]
        shown = f"{rate:,.1f}/s, {rate / bare_rate:.0%}"
        show(name, "mutation rate", shown, f"{bare_rate:,.1f}/s", "85%", rate >= 0.85 * bare_rate)
        limit, mutated = 1.25 * seconds + load, len({seed for step in steps for seed in step[-1]})
        shown = f"{ours.seconds:.1f} s, {mutated} of {large_models.SEEDS} seeds mutated"
        is_met = ours.seconds <= limit and mutated == large_models.SEEDS
        show(name, "whole command", shown, "", f"{limit:.1f} s", is_met)
    if "inspect" in parts:
        ours = measured(fuzz, "inspect", model, "--seeds", seeds)
        show_memory(name, "`inspect`", ours, measured(bare, model, seeds, 1, 0).megabytes)
    if "compare" in parts:
        other = str(folder / f"{stem}.onnx")
        options = "--objective", "differential", "--against", other
        ours = searched(model, seeds, seconds / 4, *options)
        peaks = {m: measured(bare, m, seeds, ours.report["batch"], 0) for m in {model, other}}
        both = peaks[model].megabytes + peaks[other].megabytes
        show_memory(name, "a comparison with the ONNX file", ours, both)


def segmentation_row(seconds):
    """A map of 21 classes at 512 by 512 pixels, against its float16 twin, with 16 seeds."""
    import onnx
    from onnx import helper

    rng = np.random.default_rng(0)
    kernel = rng.normal(0, 2, (CLASSES, 3, 1, 1)).astype(np.float32)
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", channels, SIDE, SIDE])
        for name, channels in (("x", 3), ("y", CLASSES))
    )
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["y"], axis=1),
    ]
    weights = [onnx.numpy_helper.from_array(kernel, "kernel")]
    graph, opsets = (
        helper.make_graph(nodes, "map", [x], [y], weights),
        [helper.make_opsetid("", 17)],
    )
    with TemporaryDirectory() as folder:
        model, seeds = f"{folder}/map.onnx", f"{folder}/seeds.npy"
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), model)
        np.save(seeds, rng.random((16, 3, SIDE, SIDE), np.float32))
        ours = searched(
            model, seeds, seconds, "--objective", "quantization", "--against", "float16"
        )
    shown = f"{ours.megabytes:,.0f} MB"
    show("segmentation", "memory against float16", shown, "", "1,500 MB", ours.megabytes <= 1500)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--time", type=float, default=60, help="each search's budget in seconds")
    parser.add_argument("--only", default="run,inspect,compare")
    parser.add_argument("--cpu-time", action="store_true")
    given = parser.parse_args()
    if given.cpu_time:
        os.environ["CPU_TIME"] = "1"
    given.folder.mkdir(exist_ok=True)
    print("| Model | Measure | modelfuzz | Bare | Target | |\n" + "| --- " * 6 + "|")
    for name in given.rows or ROWS:
        if name == "segmentation":
            segmentation_row(given.time)
        else:
            model_rows(name, given.folder, given.time, given.only.split(","))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--role"]:
        print("\n" + json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))), flush=True)
    else:
        main()
