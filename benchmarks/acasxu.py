"""ACAS Xu through the Python API on one thread, and beside nnenum on a seeded sample.

nnenum runs if it can be imported, in a process of its own with one worker.
"""

import argparse
import subprocess
import sys
import time
from importlib.util import find_spec

import pandas as pd
from common import DATA, header, row, verdict

from fuzzer import verify

FOLDER = DATA / "acasxu"
LIMIT = 116
NNENUM = """
import sys, time
from nnenum import nnenum
model, vnnlib, limit = sys.argv[1:]
sys.argv[1:] = [model, vnnlib, limit, "/dev/stderr", "1", "control"]
start = time.process_time()
nnenum.main()
print(time.process_time() - start)
"""


def ours(instance):
    start = time.process_time()
    model, vnnlib = FOLDER / instance.onnx, FOLDER / instance.vnnlib
    found = verify(model, vnnlib=vnnlib, timeout=LIMIT, threads=1)
    return found.verdict, time.process_time() - start


def nnenum(instance):
    """Its CPU time, without its imports."""
    arguments = FOLDER / instance.onnx, FOLDER / instance.vnnlib, str(LIMIT)
    done = subprocess.run(
        [sys.executable, "-c", NNENUM, *arguments], capture_output=True, text=True, check=True
    )
    return done.stderr.split()[-1], float(done.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=186, help="how many instances nnenum gets")
    count = parser.parse_args().sample
    instances = pd.read_csv(FOLDER / "expected.csv")
    ours(instances.iloc[0])  # Loads the compiled kernels.
    instances[["verdict", "seconds"]] = [ours(each) for each in instances.itertuples()]
    right, seconds = (instances.verdict == instances.expected).sum(), instances.seconds
    header("Instances", "Right", "Total CPU s", "Median", "Slowest", "")
    is_met = right == len(instances) and seconds.sum() <= 140
    times = (f"{each:.2f}" for each in (seconds.sum(), seconds.median(), seconds.max()))
    row(len(instances), right, *times, verdict(is_met))
    if not count or find_spec("nnenum") is None:
        return
    sample = instances.sample(count, random_state=0)
    sample[["theirs", "their_seconds"]] = [nnenum(each) for each in sample.itertuples()]
    total, theirs = sample.seconds.sum(), sample.their_seconds.sum()
    header("Sample", "nnenum right", "nnenum CPU s", "Ours", "Faster", "")
    times = f"{theirs:.1f}", f"{total:.2f}", f"{theirs / total:.0f}x"
    row(count, (sample.theirs == sample.expected).sum(), *times, verdict(theirs >= 2 * total))


if __name__ == "__main__":
    main()
