"""Each default mutator's share of the time on LeNet-5: python benchmarks/mutator_cost.py"""

import time

from common import DATA, campaign, header, mnist_digits, row, verdict

from fuzzer.engine.stages.mutation import BatchMutator

MODEL = DATA / "models/lenet/lenet5.keras"
mutate, spent = BatchMutator.children, []


def timed(*arguments):
    start = time.perf_counter()
    children = mutate(*arguments)
    spent.append(time.perf_counter() - start)
    return children


if __name__ == "__main__":
    BatchMutator.children = timed
    seeds = mnist_digits(100)
    stages = campaign(MODEL, seeds=seeds, executions=100, guidance=False).stages
    header("Mutator, used alone", "Microseconds per input", "Share of the campaign's time")
    shares = []
    for name in stages:
        spent.clear()
        summary = campaign(MODEL, seeds=seeds, time=3, guidance=False, mutators=name)
        shares.append(sum(spent) / summary.seconds)
        row(name, f"{1e6 * sum(spent) / summary.executions:.1f}", f"{shares[-1]:.1%}")
    print(f"\nTarget, none over 20%: {verdict(max(shares) <= 0.2)}")
