"""The page of `fuzz certify`."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from fuzzer.reporting.certification import Certificate, Certification, advice, outward
from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.charts import Axis, Chart, Line
from fuzzer.reporting.pages.figures import percent
from fuzzer.reporting.pages.inputs import input_views
from fuzzer.reporting.wording import norm_name
from mutators.device import Batch
from mutators.domain import Domain

_MOST_BRACKETS = 50
_MOST_COUNTEREXAMPLES = 4
_POINTS = 600
_SHARE_IN_VIEW = 0.95
"""One far counterexample would squeeze all other inputs into a corner."""


def certification_page(result: Certification, domain: Domain, rows: Batch, labelled: bool) -> str:
    done = sorted((each for each in result.results if not each.skipped), key=lambda c: c.radius)
    wrong = [each for each in result.results if each.skipped == "misclassified"]
    broken = sorted((c for c in done if c.counterexample), key=lambda each: each.upper or 0)
    shown = done[:_MOST_BRACKETS]
    examples = []
    for each in broken[:_MOST_COUNTEREXAMPLES]:
        own = {name: values[each.index, ...] for name, values in rows.items()}
        versions = {"Input": own, "Counterexample": own | (each.counterexample or {})}
        examples.append((each, input_views(domain, versions)))
    return render(
        "certification",
        result=result,
        norm=norm_name(result.norm),
        done=done,
        wrong=wrong,
        median=median(each.radius for each in done) if done else None,
        advice=list(advice(result)),
        chart=_accuracy(done, wrong, labelled) if done else None,
        shown=shown,
        axis=_radii(shown) if shown else None,
        examples=examples,
        outward=outward,
    )


def _radii(results: Sequence[Certificate]) -> Axis:
    ends = [each.upper or each.radius for each in results]
    return Axis.linear(0, np.quantile(ends, _SHARE_IN_VIEW, method="higher"))


def _accuracy(done: Sequence[Certificate], wrong: Sequence[Certificate], labelled: bool) -> Chart:
    """Chart certified accuracy. A misclassified input counts against both lines throughout."""
    x, total = _radii(done), len(done) + len(wrong)
    epsilons = np.linspace(0, x.high, _POINTS)
    radii = np.sort([each.radius for each in done])
    # Each point stands for the stretch up to the next, so it takes that one's count.
    proved = len(done) - np.searchsorted(radii, np.append(epsilons[1:], x.high))
    lines = [Line("Proved safe", epsilons, proved / total, "good", stepped=True)]
    if uppers := sorted(each.upper for each in done if each.upper):
        unbroken = len(done) - np.searchsorted(uppers, epsilons, side="right")
        lines.insert(0, Line("No counterexample found", epsilons, unbroken / total, "bad", True))
    title = "Certified accuracy" if labelled else "Share of inputs that keep their class"
    note = "The true share lies between the lines." if uppers else ""
    return Chart(f"{title} against epsilon", x, Axis.linear(0, 1, percent), lines, note)
