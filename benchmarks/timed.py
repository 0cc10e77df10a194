"""`fuzz check` beside TChecker: python benchmarks/timed.py TCK_REACH EXAMPLES [ROUNDS]

TCK_REACH is TChecker's `tck-reach` program, and EXAMPLES the folder of its model generators. Each
model is translated edge for edge, and both tools search all of it.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from common import DATA, SCRATCH, header, median_ratio, row, side_by_side, verdict

MODELS = [
    ("fischer", 9),
    ("csmacd", 10),
    ("fddi", 12),
    ("critical-region", 4),
    ("dining-philosophers", 7),
    ("train_gate", 5),
]
FOLDER = Path(SCRATCH.name)
FUZZ = [sys.executable, "-c", "from fuzzer.cli import main; main()", "check", "--json"]


def as_xta(text):
    """TChecker's format, with synchronisations between two processes only."""
    declared, channels = defaultdict(list), defaultdict(list)
    for kind, fields, listed in re.findall(r"^(\w+):([^{\s]+)\s*(?:\{(.*)\})?", text, re.M):
        words = [word.strip() for word in listed.split(":")]
        declared[kind].append((fields.split(":"), dict(zip(words[::2], words[1::2], strict=False))))
    lines = [f"clock {name};" for (_, name), _ in declared["clock"]]
    for (size, low, high, start, name), _ in declared["int"]:
        value = f"[{size}] = {{{', '.join([start] * int(size))}}}" if size != "1" else f" = {start}"
        lines.append(f"int[{low}, {high}] {name}{value};")
    for number, ((sender, receiver), _) in enumerate(declared["sync"]):
        lines.append(f"chan sync{number};")
        channels[sender].append(f"sync sync{number}!;")
        channels[receiver].append(f"sync sync{number}?;")
    processes = [name for (name,), _ in declared["process"]]
    for process in processes:
        places = {name: marks for (owner, name), marks in declared["location"] if owner == process}
        states = ", ".join(
            f"{name} {{{marks.get('invariant', '')}}}" for name, marks in places.items()
        )
        flags = [
            f"{word} {name};"
            for mark, word in (("committed", "commit"), ("urgent", "urgent"), ("initial", "init"))
            for name, marks in places.items()
            if mark in marks
        ]
        edges = [
            f"{source} -> {target} {{ guard {marks.get('provided', 'true')}; {sync} "
            f"assign {marks.get('do', 'true').replace(';', ',')}; }}"
            for (owner, source, target, event), marks in declared["edge"]
            if owner == process
            for sync in channels.get(f"{process}@{event}", [""])
        ]
        lines.append(f"process {process}() {{ state {states}; {' '.join(flags)}")
        lines.append("trans " + ",\n".join(edges) + "; }")
    return "\n".join([*lines, f"system {', '.join(processes)};"])


def measured(*command):
    """The output, the CPU seconds and the peak MB of a whole process."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def ours(path):
    output, *costs = measured(*FUZZ, path.with_suffix(".xta"), "--query", "A[] true")
    return json.loads(output)["results"][0]["states"], *costs


def theirs(path):
    # A child's peak memory starts at its parent's, which would hide TChecker's small start-up.
    shell = ["sh", "-c", '"$@"; true', "sh"]
    output, seconds, _ = measured(*shell, sys.argv[1], "-a", "covreach", path)
    figures = dict(re.findall(r"(\w+) (\S+)", output))
    return int(figures["STORED_STATES"]), seconds, int(figures["MEMORY_MAX_RSS"]) / 1024


def generated(family, size):
    script = Path(sys.argv[2], f"{family}.sh")
    path = FOLDER / f"{family}-{size}.tck"
    path.write_text(subprocess.check_output(["bash", script, str(size)], text=True))
    path.with_suffix(".xta").write_text(as_xta(path.read_text()))
    return path


def compare(path, rounds, start_up):
    results = side_by_side(rounds, ours=lambda _: ours(path), theirs=lambda _: theirs(path))
    zones, seconds, peaks = zip(
        *(zip(*runs, strict=True) for runs in results.values()), strict=True
    )
    speed_up = median_ratio(seconds[1], seconds[0])
    memory = [median(peak) - base for peak, base in zip(peaks, start_up, strict=True)]
    row(
        path.stem,
        " / ".join(f"{counts[0]:,}" for counts in zones),
        " / ".join(f"{median(times):.2f}" for times in seconds),
        f"{speed_up:.1f}x",
        " / ".join(f"{used:.0f}" for used in memory),
        verdict(speed_up >= 2 and memory[0] <= memory[1]),
    )


def main():
    rounds = int(sys.argv[3]) if len(sys.argv) > 3 else 3
    tiny = generated("fischer", 2)
    ours(tiny)  # fills the cache
    start_up = ours(tiny)[2], theirs(tiny)[2]
    print(f"Start-up: {start_up[0]:.0f} MB, and {start_up[1]:.0f} MB for TChecker")
    header("Model", "Zones, ours / TChecker", "CPU s", "Speed-up", "MB beyond start-up", "Target")
    for family, size in MODELS:
        compare(generated(family, size), rounds, start_up)
    header("Small model, with its stored queries", "CPU s", "Under 2 s")
    for name in ("ticktac/fischer.xml", "utap/train-gate.xml", "gear/project.xml"):
        seconds = median(measured(*FUZZ, DATA / "timed" / name)[1] for _ in range(rounds))
        row(name, f"{seconds:.2f}", verdict(seconds < 2))


if __name__ == "__main__":
    main()
