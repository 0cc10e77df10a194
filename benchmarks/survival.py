"""Kills, a long run and a large resume: python benchmarks/survival.py [kills] [soak] [resuming]"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from common import DATA, SCRATCH, campaign, header, row, run_parts, timed, verdict

import fuzzer
from corpus.entries import Entries
from corpus.store import Store, StoreError

FUZZ = str(Path(sys.executable).with_name("fuzz"))
KILLS, MOST_KILLS_EACH = 100, 8
SOAK_MINUTES = float(os.environ.get("SOAK_MINUTES", 30))
CLASSIFIER = DATA / "tensorfuzz/classifier.keras"
CLASSIFIER_SEEDS = DATA / "tensorfuzz/classifier.seeds.npz"
SOFTMAX = f"{DATA}/faults/softmax_overflow"
MLP = f"{DATA}/radius/mlp.onnx --seeds {DATA}/radius/images.npz --range 0 1"
KILLED = {
    "nan": f"{SOFTMAX}.onnx --seeds {SOFTMAX}.seeds.npy --range 0 1 --executions 300000",
    "nan, with evictions": f"{MLP} --max-corpus 200 --executions 300000",
    "misclassification": f"{MLP} --objective misclassification --epsilon 0.03 --executions 150000",
    "float16": f"{MLP} --objective quantization --against float16 --executions 60000",
    "a criterion": f"{MLP} --objective coverage --coverage kmnc --executions 100000",
}


def started(line):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen([FUZZ, *line.split()], **quiet)


def contents(folder):
    """Each entry and finding, but for the clock."""
    with Store(folder) as store:
        entries = [
            (
                each.stage,
                each.ids,
                each.parents,
                each.vectors,
                each.distances,
                *each.inputs.values(),
            )
            for each in store.entries()
        ]
        findings = [
            (each.id, each.executions, each.parent, repr(each.details), *each.inputs.values())
            for each in store.findings()
        ]
        return [[np.asarray(cell).tobytes() for cell in each] for each in entries + findings]


def killed_until_done(line, folder, seconds, generator):
    """A kill may come at any moment: while it starts, searches, saves or minimises."""
    for kills in range(MOST_KILLS_EACH + 1):
        exists = (folder / "campaign.sqlite").exists()
        process = started(f"resume {folder}" if exists else f"{line} --out {folder}")
        try:
            assert process.wait(
                generator.uniform(0, seconds) if kills < MOST_KILLS_EACH else None
            ) in (0, 1)
            break
        except psutil.TimeoutExpired:
            process.kill()
            process.wait()
    return kills


def kills():
    generator, straight = random.Random(0), {}
    totals = {name: [0, 0, 0] for name in KILLED}
    for name in cycle(KILLED):
        line, folder = f"run {KILLED[name]} --threads 1", Path(tempfile.mkdtemp(dir=SCRATCH.name))
        if name not in straight:
            _, seconds = timed(started(f"{line} --out {folder}/straight").wait)
            straight[name] = contents(folder / "straight"), seconds
        expected, seconds = straight[name]
        count = killed_until_done(line, folder / "killed", 0.7 * seconds, generator)
        totals[name] = np.add(totals[name], [count, 1, contents(folder / "killed") == expected])
        shutil.rmtree(folder)
        if sum(each[0] for each in totals.values()) >= KILLS:
            break
    header("Campaign", "Kills", "Campaigns", "Equal to one that ran straight")
    for name, counts in totals.items():
        row(name, *counts)
    print(f"\nTarget, all equal: {verdict(all(n == same for _, n, same in totals.values()))}")


def soak():
    """The corpus is small enough to be full within a few minutes."""
    folder = Path(SCRATCH.name, "soak")
    options = f"--seeds {CLASSIFIER_SEEDS} --threads 1 --max-corpus 10000 --time {SOAK_MINUTES}m"
    process, samples = started(f"run {CLASSIFIER} {options} --out {folder}"), []
    while process.poll() is None:
        time.sleep(SOAK_MINUTES / 6)
        try:
            with Store(folder) as store:
                meta = store.meta()
            (worker,) = process.children()
            memory = process.memory_info().rss + worker.memory_info().rss
            disk = sum(file.stat().st_size for file in folder.iterdir())
            counts = meta["seconds"], meta["executions"], meta["corpus_size"]
            if meta["seconds"] < 60 * SOAK_MINUTES:
                samples.append((*counts, sum(worker.cpu_times()[:2]), memory / 1e6, disk / 1e6))
        except (StoreError, ValueError, psutil.Error):  # It has not begun, or has ended.
            continue
    header("Minutes", "Executions/s", "Per CPU second", "Corpus", "Memory, MB", "Disk, MB")
    rates = []
    for part in np.array_split(np.array(samples), 6):
        seconds, executions, sizes, cpu, memory, disk = part.T
        rates.append([np.ptp(executions) / np.ptp(clock) for clock in (seconds, cpu)])
        row(
            f"{seconds[0] / 60:.0f} to {seconds[-1] / 60:.0f}",
            *(f"{each:,.0f}" for each in rates[-1]),
            *(f"{min(each):,.0f} to {max(each):,.0f}" for each in (sizes, memory, disk)),
        )
    worst = np.min(rates, axis=0) / rates[0]
    print(f"\n{fuzzer.status(folder).executions:,} executions.")
    print(f"Target, 80% of the first rate: {worst[0]:.0%}, {verdict(worst[0] >= 0.8)}")
    print(f"By CPU time: {worst[1]:.0%}")


def one_per_step(folder):
    """As after days, when a step admits one entry at most. That is the slowest to load."""
    with Store(folder, write=True) as store:
        grown = [each for each in store.entries() if each.stage != "seed"]
        store.commit({}, evicted=np.concatenate([each.ids for each in grown]).tolist())
        singles = (each.only(slice(n, n + 1)) for each in grown for n in range(len(each)))
        steps = (Entries(**vars(each) | {"step": int(each.ids[0])}) for each in singles)
        store.commit({}, entries=steps)


def resuming():
    header("Entries", "Admitted", "Seconds for the whole command")
    filled = campaign(CLASSIFIER, seeds=CLASSIFIER_SEEDS, threshold=0, executions=100_000)
    while (missing := 100_000 - filled.corpus_size) > 0:
        filled = fuzzer.resume(filled.directory, executions=filled.executions + missing)
    for how in ("in batches", "one per step"):
        if how == "one per step":
            one_per_step(filled.directory)
        line = f"resume {filled.directory} --executions {filled.executions + 1}"
        seconds = median(timed(started(line).wait)[1] for _ in range(3))
        assert fuzzer.status(filled.directory).executions == filled.executions + 1
        row(f"{filled.corpus_size:,}", how, f"{seconds:.1f}: {verdict(seconds < 10)}")


if __name__ == "__main__":
    run_parts(kills, resuming, soak)
