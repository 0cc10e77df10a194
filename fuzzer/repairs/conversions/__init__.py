"""Repairs of a conversion: a better recipe, and then the fewest layers in float32."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.outputs.measures import OVERTURNED_LEAD
from fuzzer.processes.phases import phase
from fuzzer.repairs.conversions.choice import converter_for
from fuzzer.repairs.conversions.refinement import Refinement
from fuzzer.repairs.probe import Probe, answer_of, relative_error
from fuzzer.repairs.results import require_suffix, result_of, with_cost, write
from fuzzer.repairs.retest import Retest, worst_margin
from fuzzer.reporting.repair import Repair, Standing

_USUAL_GOAL = 1.0  # In logits.
_UNSEEN_MEASURED = 64


def repair_conversion(
    retest: Retest, probe: Probe, out: Path | None, folder: Path, max_float: float
) -> Repair:
    twin = retest.record.against[0].twin if retest.record.against else None
    converter = converter_for(probe, twin, folder)
    out, goal = require_suffix(out, converter.suffix), _settle_the_goal(retest)
    refinement = Refinement(retest, probe, converter, folder, max_float)
    before = Standing(len(retest.findings), worst_margin(retest.findings))
    result = result_of(probe, goal, refinement.run(), before)
    write(refinement.path, out)
    unseen, source = refinement.unseen[:_UNSEEN_MEASURED], retest.campaign.twin_source
    is_another_runtime = converter.suffix == ".tflite"

    def measured(standing: Standing, candidate: Any, model: Any) -> Standing:
        with phase("Measuring what was gained and paid", hides_inner=True):
            return with_cost(_on_unseen(standing, retest, probe, candidate, unseen), probe, model)

    return replace(
        result,
        model=out,
        changes=list(refinement.changes),
        remaining=[cause.replace(refinement.path.name, out.name) for cause in result.remaining],
        original=None if is_another_runtime else with_cost(Standing(), probe, probe.original),
        before=measured(before, None, source and source.load(trust=True)),
        after=measured(result.after, refinement.model, refinement.model),
        float_share=refinement.float_share,
        unseen_seeds=len(unseen),
        layers=refinement.layers,
        trials=refinement.trials,
    )


def _settle_the_goal(retest: Retest) -> str:
    """Give classes a margin to meet, if they have none, and say what the goal is."""
    record, note = retest.record, ""
    if not record.against:
        return f"no NaN and no harmful overflow in {record.settings.precision}."
    if retest.min_margin is None and any(OVERTURNED_LEAD in n for n in record.largest_differences):
        worst = worst_margin([each for each in retest.findings if "tolerance" not in each.details])
        retest.min_margin = float(f"{min(_USUAL_GOAL, (worst or 2) / 2):.2g}")
        note = " The campaign set none, and --min-margin chooses another."
    if retest.min_margin is not None:
        return f"no answer overturned by a margin of {retest.min_margin:g} or more.{note}"
    tolerance = record.settings.objective_options.tolerance
    which = "that the campaign took by default" if tolerance is None else f"of {tolerance:g}"
    return f"no difference beyond the tolerance {which}."


def _on_unseen(
    standing: Standing, retest: Retest, probe: Probe, candidate: Any, unseen: Sequence[int]
) -> Standing:
    """Compare a candidate, or for None the campaign's own twin, with the original."""
    if not unseen:
        return standing
    replayer, rows = retest.judge_of(candidate, None).replayer, probe.seed_rows(len(unseen), unseen)
    agreeing = [not replayer.causes(row, place) for row, place in zip(rows, unseen, strict=True)]
    both = probe.model, replayer.harness.models[-1]
    error = relative_error(*([answer_of(model, row) for row in rows] for model in both))
    return replace(standing, agreement=sum(agreeing) / len(rows), error=error)
