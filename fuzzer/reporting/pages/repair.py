"""The page of `fuzz repair`."""

from collections.abc import Sequence

import numpy as np

from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.charts import Axis, Chart, Line
from fuzzer.reporting.pages.figures import percent
from fuzzer.reporting.repair import Repair, Trial, trade_table, verdict_lines

_MOST_LAYERS = 60


def repair_page(result: Repair) -> str:
    layers = [each for each in result.layers if each.kept or each.error]
    layers.sort(key=lambda each: (-(each.error or 0), -each.share))
    shown = [each for place, each in enumerate(layers) if each.kept or place < _MOST_LAYERS]
    return render(
        "repair",
        result=result,
        verdict=list(verdict_lines(result)),
        trade=trade_table(result) if result.model else [],
        charts=_charts(result.trials) if result.trials[1:] else [],
        layers=shown,
        largest=max((min(each.error or 0, 1) for each in shown), default=0) or 1,
    )


def _charts(trials: Sequence[Trial]) -> list[Chart]:
    """Chart what keeping more in float32 has bought."""
    shares = np.array([each.float_share for each in trials])
    across = Axis.linear(0, shares.max() or 0.01, percent)
    errors = np.minimum([each.error for each in trials], 1)
    note = "Each corner is a conversion that was tested."
    up = Axis.linear(0, errors.max(), percent)
    title = "against the share in float32"
    charts = [Chart(f"Relative error {title}", across, up, [Line("", shares, errors)], note)]
    margins = np.array([np.nan if each.margin is None else each.margin for each in trials])
    if np.isfinite(margins).sum() > 1:
        up, line = Axis.linear(0, np.nanmax(margins)), Line("", shares, margins, "bad")
        note = "A search ends at its first finding."
        charts.append(Chart(f"Margin found {title}", across, up, [line], note))
    return charts
