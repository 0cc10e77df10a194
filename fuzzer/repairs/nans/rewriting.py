"""Rewrite an ONNX model at the nodes that are blamed, until no search blames another."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from corpus.schema import Finding
from fuzzer.repairs.files import load_onnx, save_onnx
from fuzzer.repairs.nans.editing import Editor
from fuzzer.repairs.nans.guards import guard
from fuzzer.repairs.nans.stable_forms import STABLE_FORMS
from fuzzer.repairs.probe import Probe
from fuzzer.repairs.retest import Outcome, Retest
from fuzzer.reporting.repair import Change
from fuzzer.targets.agreement import are_close
from mutators.device import Batch

_SEEDS_KEPT = 64
_ROUNDING = 1e-4  # Of an output's largest value.
_LOST_DIGITS = 0.02  # The unstable form may have lost this much already.
_MOST_ROUNDS = 200


class Rewriter:
    def __init__(self, retest: Retest, probe: Probe, folder: Path) -> None:
        self._retest, self._probe = retest, probe
        self._paths = (folder / f"rewritten-{number}.onnx" for number in count())
        self._model = load_onnx(probe.original)
        self._feeds = probe.feeds(probe.seed_rows(_SEEDS_KEPT))
        self._answers = probe.answers(probe.original, self._feeds)
        self._tried: set[tuple[str, str]] = set()
        self.path: Path | None = None
        """The model as it has been rewritten so far."""
        self.changes: list[Change] = []

    def run(self) -> Outcome:
        outcome = Outcome(self._retest.findings)
        for _ in range(_MOST_ROUNDS):
            if not self._rewrite_all(outcome.failures):
                break
            outcome = self._retest.test(self.path)
        return outcome

    def _rewrite_all(self, failures: Sequence[Finding]) -> bool:
        """Make one change for each blamed node. False if there is none to make."""
        blamed = (each.details.get("layer") for each in failures if "operation" in each.details)
        return sum(map(self._rewrite, dict.fromkeys(filter(None, blamed)))) > 0

    def _rewrite(self, blamed: str) -> bool:
        for editor, words, room in self._options(blamed):
            if (blamed, words) in self._tried:
                continue
            self._tried.add((blamed, words))
            save_onnx(model := editor.finished(), path := next(self._paths))
            if self._keeps_the_seeds_outputs(path, room):
                if self.path:
                    self.path.unlink()
                self._model, self.path = model, path
                self.changes.append(Change(blamed, words))
                return True
            path.unlink()
        return False

    def _options(self, blamed: str) -> Iterator[tuple[Editor, str, float]]:
        """Yield each edit, with how far it may move the seeds' outputs. Stable forms come first."""
        if (editor := Editor(self._model, blamed)).blamed is None:
            return
        for form in STABLE_FORMS:
            if words := next(filter(None, (form(editor, root) for root in editor.nodes)), None):
                yield editor, words, _LOST_DIGITS
                editor = Editor(self._model, blamed)
        if words := guard(
            editor, editor.blamed, self._retest.record.settings.precision == "float16"
        ):
            yield editor, words, _ROUNDING

    def _keeps_the_seeds_outputs(self, path: Path, room: float) -> bool:
        """A seed that failed has no answer to keep."""
        answers = self._probe.answers(path, self._feeds)
        pairs = zip(self._answers, answers, strict=True)
        return all(new and are_close(old, new, room) for old, new in pairs if _is_finite(old))


def _is_finite(answer: Batch) -> bool:
    return bool(answer) and all(np.isfinite(values).all() for values in answer.values())
