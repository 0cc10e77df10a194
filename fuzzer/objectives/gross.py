"""Scores that keep their class may still be ten times too large, or be no scores at all.

So on the unchanged seeds, two models' scores are also compared as numbers, with a wide tolerance.
"""

from dataclasses import dataclass, replace

import numpy as np

from fuzzer.objectives.comparison import as_numbers
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.outputs.embedding import Embedding
from fuzzer.outputs.heads import Head, Probabilities, Scores
from fuzzer.outputs.segmentation import LABELS, Segments
from mutators.device import Array, Batch, flat

ANOTHER_MAGNITUDE = "another magnitude"
GROSS, GROSS_FOR_TWINS = 0.1, 0.45
"""Shares of the scores' spread."""
_CLEARLY_CLOSER = 0.5


def scores_as_numbers(
    first: Head,
    second: Head,
    samples: tuple[Batch, Batch],
    options: ObjectiveOptions,
    are_twins: bool,
) -> list[Head] | None:
    """Give both as heads of numbers. None if the user has asked about classes alone, or if the two
    cannot be put on one scale."""
    if options.task or not (type(first) is Scores and type(second) is Scores):
        return None
    are_both_probabilities = first.are_probabilities and second.are_probabilities
    # Exports of one linear model write two classes' raw scores in different ways.
    has_one_scale = are_both_probabilities or first.width == second.width
    if not (first.has_margins and second.has_margins and has_one_scale):
        return None
    is_guess = first.is_guess and not second.logits
    # A conversion has to stand in for its original, so it may not drop a softmax or add one.
    has_other_form = are_twins and first.are_probabilities != second.are_probabilities
    if is_guess or (
        first.width == second.width
        and (has_other_form or _mimics_probabilities(first, second, samples))
    ):
        return as_numbers([first, replace(second, are_probabilities=first.are_probabilities)])
    if options.min_margin:
        return None
    if are_both_probabilities:
        return as_numbers([first, second])
    return [Probabilities(first), Probabilities(second)]


@dataclass(frozen=True)
class Magnitude:
    """The length of an embedding or of a map of scores, which the task's own measure ignores."""

    head: Embedding | Segments

    meaning = "its length"

    @property
    def name(self) -> str:
        return self.head.name

    @property
    def tensors(self) -> tuple[str, ...]:
        return self.head.tensors

    def read(self, tensors: Batch) -> Array:
        head, xp = self.head, self.head.device.xp
        values = head.read(tensors) if isinstance(head, Embedding) else flat(tensors[head.name])
        return xp.sqrt(xp.einsum("rn,rn->r", values, values))[:, None]

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        return {}


def magnitudes(
    first: Head, second: Head, options: ObjectiveOptions, are_twins: bool
) -> list[Head] | None:
    """Give both as their lengths. None if the user has named the task, or they need not agree."""
    if options.task:
        return None
    if isinstance(first, Embedding) and isinstance(second, Embedding):
        return [Magnitude(first), Magnitude(second)]
    if not (isinstance(first, Segments) and isinstance(second, Segments)):
        return None
    has_one_form = are_twins or first.are_probabilities == second.are_probabilities
    if not has_one_form or first.width != second.width or LABELS in (first.layout, second.layout):
        return None
    return [Magnitude(first), Magnitude(second)]


def _mimics_probabilities(first: Scores, second: Scores, samples: tuple[Batch, Batch]) -> bool:
    """Say whether values that pass for logits are in truth the first's probabilities, out of
    scale."""
    if second.are_probabilities or not first.are_probabilities:
        return False
    shares, values = (
        flat(head.device.fetch(sample[head.name])).astype(float)
        for head, sample in zip((first, second), samples, strict=True)
    )
    shares = shares.clip(1e-7, 1 - 1e-7)
    logits = np.log(shares / (1 - shares) if first.is_binary else shares)

    def misfit(wanted: np.ndarray) -> float:
        """Give what a straight line leaves unexplained."""
        axis = None if first.is_binary else 1
        x, y = (each - each.mean(axis=axis, keepdims=True) for each in (wanted, values))
        return float(np.linalg.norm(y - x * (x * y).sum() / max((x * x).sum(), 1e-30)))

    return misfit(shares) < _CLEARLY_CLOSER * misfit(logits)
