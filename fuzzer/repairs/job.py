"""Decide what kind of repair a campaign needs, carry it out, and say how it went."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.outputs.measures import OVERTURNED_LEAD
from fuzzer.repairs.conversions.choice import converter_for, precision_of
from fuzzer.repairs.conversions.refinement import Refinement
from fuzzer.repairs.nans.suggestions import suggestions
from fuzzer.repairs.probe import Probe, relative_error
from fuzzer.repairs.retest import Outcome, Retest, worst_margin
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.repair import LayerSensitivity, Repair, Standing, Trial
from fuzzer.targets import Options
from fuzzer.targets.opening import is_onnx

_USUAL_GOAL = 1.0  # In logits.
_UNSEEN_MEASURED = 64
_LIBRARIES = {"torch": "torch", "keras": "keras.ops", "python": "jnp"}


class RepairJob:
    def __init__(self, retest: Retest, trust: bool, out: Path | None, folder: Path) -> None:
        self._retest, self._out, self._folder = retest, out, folder
        record, self._findings = retest.campaign.record, retest.findings
        if record.settings.objective not in ("nan", "quantization") or len(record.against) > 1:
            raise InputError(
                f"{retest.store.name} cannot be repaired. `fuzz repair` takes a campaign of "
                "--objective nan, or of --objective quantization with one twin."
            )
        if not self._findings:
            raise InputError(f"{retest.store.name} has no finding, so there is nothing to repair.")
        replayer = retest.judge_of(None).replayer
        self._twin, exact = replayer.harness.models[-1], replayer.in_float32 or replayer
        options = Options("cpu", record.settings.threads, trust=trust)
        original = retest.campaign.model.source.load(trust)
        self._probe = Probe(original, exact.model, retest.store.seeds(), options)

    def run(self, min_margin: float | None, max_float: float) -> Repair:
        settings = self._retest.settings
        is_precisions_fault = settings.precision and not any(
            each.details.get("float32_fails_too") for each in self._findings
        )
        if self._retest.campaign.record.against or is_precisions_fault:
            return self._convert(min_margin, max_float)
        if min_margin is not None:
            raise InputError("--min-margin is for conversions, and these findings are NaNs.")
        return self._rewrite()

    def _rewrite(self) -> Repair:
        probe, outcome, changes, path = self._probe, Outcome(self._findings), [], None
        if isinstance(probe.original, Path) and is_onnx(probe.original):
            from fuzzer.repairs.nans.rewriting import Rewriter

            self._require_out(".onnx")
            rewriter = Rewriter(self._retest, probe, self._folder)
            outcome, changes, path = rewriter.run(), rewriter.changes, rewriter.path
        before, after = Standing(len(self._findings)), Standing(len(outcome.failures))
        if path:
            before, after = self._cost(before, probe.original), self._cost(after, path)
        library = _LIBRARIES.get(probe.target.environment["runtime"], "")
        return replace(
            self._result("no NaN, with the seeds' outputs as they are", outcome, path),
            changes=changes,
            before=before,
            after=after,
            suggestions=suggestions(outcome.failures, library),
        )

    def _convert(self, min_margin: float | None, max_float: float) -> Repair:
        retest, probe, record = self._retest, self._probe, self._retest.campaign.record
        made = record.against[0].twin if record.against else None
        converter = converter_for(probe, made or precision_of(self._twin))
        self._require_out(converter.suffix)
        goal = self._set_the_goal(min_margin)
        refinement = Refinement(retest, probe, converter, self._folder, max_float)
        outcome, candidates = refinement.run(), refinement.candidates
        unseen, kept = refinement.unseen[:_UNSEEN_MEASURED], refinement.plan.kept
        before = Standing(len(self._findings), worst_margin(self._findings))
        after = Standing(len(outcome.failures), outcome.margin)
        source = retest.campaign.twin_source
        old = source and source.load(trust=True)
        weights, arithmetic = candidates.shares(kept)
        return replace(
            self._result(goal, outcome, refinement.path),
            changes=list(refinement.changes),
            original=self._cost(Standing(), probe.original),
            before=self._cost(self._on_unseen(before, None, unseen), old),
            after=self._cost(self._on_unseen(after, refinement.model, unseen), refinement.model),
            float_share={"weights": weights, "arithmetic": arithmetic},
            unseen_seeds=len(unseen),
            layers=[
                LayerSensitivity(
                    each.name,
                    each.kind,
                    candidates.sensitivity.get(each.name),
                    candidates.share([each.name]),
                    each.name in kept,
                )
                for each in converter.layers
            ],
            trials=[
                Trial(candidates.share(plan.kept), error, tested.margin, not tested.failures)
                for plan, error, tested in refinement.trials
            ],
        )

    def _set_the_goal(self, given: float | None) -> str:
        """Put the goal in the settings that candidates are tested under, and say what it is."""
        retest, record = self._retest, self._retest.campaign.record
        asked = retest.settings.objective_options
        if not record.against:
            if given is not None:
                raise InputError("--min-margin is for twins, and these findings are NaNs.")
            retest.settings = replace(retest.settings, precision=None)
            return f"no NaN in {record.settings.precision}"
        has_classes = any(OVERTURNED_LEAD in name for name in record.largest_differences)
        goal, why = (asked.min_margin, ", as in the campaign") if given is None else (given, "")
        if goal is None and has_classes:
            decided = [each for each in self._findings if "tolerance" not in each.details]
            worst = worst_margin(decided) or 2 * _USUAL_GOAL
            goal = float(f"{min(_USUAL_GOAL, worst / 2):.2g}")
            why = ". The campaign set none, so give --min-margin to choose another"
        retest.settings = replace(
            retest.settings, objective_options=replace(asked, min_margin=goal)
        )
        if goal is not None:
            return f"no answer overturned by a margin of {goal:g} or more{why}."
        own = f"of {asked.tolerance:g}" if asked.tolerance else "that the campaign took by default"
        return f"no difference beyond the tolerance {own}."

    def _on_unseen(self, standing: Standing, candidate: Any, unseen: Sequence[int]) -> Standing:
        """Compare a candidate, or else the campaign's own twin, with the original."""
        if not unseen:
            return standing
        retest, rows = self._retest, self._probe.seed_rows(len(unseen), unseen)
        asked = replace(retest.settings.objective_options, min_margin=None)
        settings = replace(retest.campaign.settings, objective_options=asked)
        if candidate is not None:
            settings = replace(settings, precision=None)
        replayer = retest.judge_of(candidate, settings).replayer
        agreeing = [
            not replayer.causes(row, place) for row, place in zip(rows, unseen, strict=True)
        ]
        twin = replayer.harness.models[-1]
        error = relative_error(
            *([model.predict(row) for row in rows] for model in (self._probe.model, twin))
        )
        return replace(standing, agreement=sum(agreeing) / len(rows), error=error)

    def _cost(self, standing: Standing, model: Any) -> Standing:
        """Measure a model's file and its speed. An emulated one has neither."""
        if model is None:
            return standing
        size = model.stat().st_size if isinstance(model, Path) and model.is_file() else None
        (feed,) = self._probe.feeds(self._probe.seed_rows(1))
        return replace(standing, bytes=size, seconds=self._probe.latency(model, feed))

    def _require_out(self, suffix: str) -> None:
        if not self._out or self._out.suffix.lower() != suffix:
            raise InputError(f"This repair writes a {suffix} file. Give --out repaired{suffix}.")

    def _result(self, goal: str, outcome: Outcome, path: Path | None) -> Repair:
        if path and self._out:
            with drafted(self._out) as draft:
                shutil.copyfile(path, draft)
        return Repair(
            name=self._probe.model.name,
            model=path and self._out,
            goal=goal,
            changes=[],
            before=Standing(),
            after=Standing(),
            remaining=[_as_written(each.cause, path, self._out) for each in outcome.failures],
            executions=outcome.executions,
            proved=outcome.proved,
            doubts=outcome.doubts,
        )


def _as_written(cause: str, draft: Path | None, out: Path | None) -> str:
    """Name the twin in a cause by the file that it was written to."""
    return cause.replace(draft.name, out.name) if draft and out else cause
