"""Repairs of a model that gives NaN at full precision."""

from dataclasses import replace
from pathlib import Path

from fuzzer.repairs.probe import Probe
from fuzzer.repairs.results import require_suffix, result_of, with_cost, write
from fuzzer.repairs.retest import Outcome, Retest
from fuzzer.reporting.repair import Repair, Standing
from fuzzer.targets.opening import is_onnx

_GOAL = "no NaN, with the seeds' outputs as they are."


def repair_nans(retest: Retest, probe: Probe, out: Path | None, folder: Path) -> Repair:
    """Rewrite an ONNX file. Any other model gets only suggestions."""
    before = Standing(len(retest.findings))
    if not (isinstance(probe.original, Path) and is_onnx(probe.original)):
        return result_of(probe, _GOAL, Outcome(retest.findings), before)
    from fuzzer.repairs.nans.rewriting import Rewriter

    out, rewriter = require_suffix(out, ".onnx"), Rewriter(retest, probe, folder)
    result = result_of(probe, _GOAL, rewriter.run(), before)
    if not rewriter.path:
        return result
    write(rewriter.path, out)
    return replace(
        result,
        model=out,
        changes=rewriter.changes,
        before=with_cost(result.before, probe, probe.original),
        after=with_cost(result.after, probe, out),
    )
