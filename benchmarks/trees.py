"""Proofs about tree ensembles, beside Veritas and plain Z3, in CPU seconds on one thread.

pip install dtai-veritas
"""

import csv
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import trees_models
from common import DATA, header, row, side_by_side, verdict
from trees_peers import Veritas, plain_z3

from fuzzer import verify
from fuzzer.inputs.domain import Limits
from fuzzer.loading.region import load
from fuzzer.loading.source import Source
from fuzzer.oracles.choice import choose_oracles
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.targets import Options
from fuzzer.verification.running import names_of

HOUSES = DATA / "houses"
SPEC, SMALL = HOUSES / "input_output.json", HOUSES / "deep_saucer_100_3.json"
ROUNDS, LIMIT = 3, 10
FUZZ = Path(sys.executable).with_name("fuzz")


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


class Ours:
    """As for the peers, reading the model is not timed. Replaying a counterexample is."""

    def __init__(self, path, spec):
        target = Source.of(path).open(Options("cpu", 1))
        self.model, self.region = load(target, path.name, spec, Limits())
        self.names = names_of(self.model, self.region.domain)
        self.oracles = choose_oracles(None, self.model)
        self.oracles.prepare(self.model, self.region)

    def question(self, text, condition=None, region=None):
        (claim,) = parse_claims(text, self.names, condition)
        region = (region or self.region).doubled(claim.varied)
        return lambda: self.oracles.decide(self.model, region, claim, LIMIT).verdict

    def box(self, condition):
        region = self.region.narrowed(parse_condition(condition, self.names))[0]
        return region.low, region.high


@dataclass
class Pair:
    ours: object
    theirs: object


def limit_pairs(path, spec, queries):
    ours, theirs = Ours(path, spec), Veritas(path)
    for condition, text in queries:
        _, relation, limit = text.split()
        asked = *ours.box(condition), relation, float(limit), LIMIT
        yield Pair(ours.question(text, condition), lambda asked=asked: theirs.limit(*asked))


def digit_pairs():
    path, spec, pixels, labels = trees_models.digits()
    ours, theirs = Ours(path, spec), Veritas(path)
    for digit, label in zip(pixels[:25], labels.tolist(), strict=False):
        theirs.prepare_class(label)
        for radius in (1, 2, 4, 8):
            box = ours.region.within(digit - radius, digit + radius)
            yield Pair(
                ours.question(f"class == {label}", region=box),
                lambda box=box, label=label: theirs.keeps_class(box.low, box.high, label, LIMIT),
            )


def compare(title, pairs):
    """A query that Veritas leaves open counts for the time until it ran out of that or memory."""
    totals, open_, both = [0, 0], [0, 0], [0, 0]
    for count, pair in enumerate(pairs, 1):
        first = timed(pair.ours), timed(pair.theirs)
        again = range(ROUNDS - 1 if first[0][1] + first[1][1] < 1 else 0)
        runs = [first, *((timed(pair.ours), timed(pair.theirs)) for _ in again)]
        verdicts = [each[0] for each in first]
        assert "unknown" in verdicts or verdicts[0] == verdicts[1], (title, count)
        for side in range(2):
            seconds = median(run[side][1] for run in runs)
            totals[side] += seconds
            both[side] += seconds * ("unknown" not in verdicts)
            open_[side] += verdicts[side] == "unknown"
    ratio = totals[1] / totals[0]
    cells = (f"{seconds:.2f} s, {left} open" for seconds, left in zip(totals, open_, strict=True))
    row(title, count, *cells, f"{ratio:.1f}x", f"{both[1] / both[0]:.1f}x", verdict(ratio >= 2))


def against_veritas(queries):
    header("Models", "Queries", "modelfuzz", "Veritas", "Ratio", "Where both decide", "2x")
    boxes = [each for each in queries if "==" not in each["condition"]]
    compare(
        "queries.csv, without related features",
        (
            pair
            for name in dict.fromkeys(each["model"] for each in boxes)
            for pair in limit_pairs(
                HOUSES / name,
                SPEC,
                [(each["condition"], each["property"]) for each in boxes if each["model"] == name],
            )
        ),
    )
    for title, model, (area, grade) in (
        ("1,000 trees of depth 8", ("deep.ubj", trees_models.SEVEN, 1000, 8), ("f0", "f4")),
        ("All 18 features, 100 trees of depth 6", ("wide.ubj", None, 100, 6), ("f2", "f8")),
    ):
        conditions = f"{area} >= 7000 && {grade} >= 12", f"{area} >= 7000", None
        limits = "y >= 500000", "y >= 250000", "y > 50000", "y < 7500000", "y < 10000000"
        asked = [(condition, text) for condition in conditions for text in limits]
        compare(title, limit_pairs(*trees_models.houses(*model), asked))
    compare("784 pixels, 500 trees, radii 1 to 8", digit_pairs())


def command_seconds(*words):
    before = os.times()
    subprocess.run([FUZZ, "verify", *words], capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def targets(queries):
    header("Work", "Measured", "Target")
    right = sum(
        verify(
            HOUSES / each["model"],
            spec=SPEC,
            condition=each["condition"],
            property=each["property"],
        ).verdict
        == each["expected"]
        for each in queries
    )
    row("Verdicts in queries.csv", f"{right} of {len(queries)}", verdict(right == len(queries)))

    ours, condition = Ours(SMALL, SPEC), "f0 >= 7000 && f4 >= 12"
    proof = ours.question("y >= 500000", condition)
    runs = side_by_side(
        ROUNDS,
        ours=lambda _: timed(proof),
        z3=lambda _: timed(plain_z3, SMALL, *ours.box(condition), 500_000),
    )
    assert {answer for each in runs.values() for answer, _ in each} == {"holds"}
    own, plain = (median(seconds for _, seconds in each) for each in runs.values())
    row("The proof with f4 >= 12", f"{own:.4f} s", f"0.1 s: {verdict(own < 0.1)}")
    row("Plain Z3", f"{plain:.2f} s, {plain / own:,.0f}x", f"100x: {verdict(plain > 100 * own)}")

    config = {"config": HOUSES / "config.json", "threads": 1}
    ranges = median(timed(verify, SMALL, **config)[1] for _ in range(ROUNDS))
    row(
        "The ranges for config.json, with loading", f"{ranges:.2f} s", f"2 s: {verdict(ranges < 2)}"
    )
    asked = "--spec", SPEC, "--condition", condition, "--property", "y >= 500000"
    for title, words in (("that proof", asked), ("config.json", ("--config", config["config"]))):
        whole = median(command_seconds(SMALL, *words, "--threads", "1") for _ in range(ROUNDS))
        row(f"The whole command, for {title}", f"{whole:.2f} s", f"2 s: {verdict(whole < 2)}")

    credit = Ours(*trees_models.credit())
    for text in ("increasing(y, n0)", "increasing(y, n1)", "independent(class, c9)"):
        runs = [timed(credit.question(text)) for _ in range(ROUNDS)]
        seconds = median(each for _, each in runs)
        row(f"{text}, 40 features, 10 categorical", f"{runs[0][0]} in {seconds:.3f} s", "")


if __name__ == "__main__":
    lines = (HOUSES / "queries.csv").read_text().splitlines()
    on_trees = [each for each in csv.DictReader(lines) if not each["model"].endswith(".keras")]
    targets(on_trees)
    against_veritas(on_trees)
