"""Work out what each output means. The model is asked first, and its values are the last resort."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np

from fuzzer.errors import InputError
from fuzzer.outputs.evidence import Evidence
from fuzzer.outputs.heads import Pick, Picked, Scores, Values
from fuzzer.outputs.padding import Padding
from fuzzer.targets import CLASS_INDEX, MULTILABEL, ONE_HOT, REGRESSION
from fuzzer.targets.accuracy import are_two_sided
from fuzzer.targets.model import Model
from fuzzer.targets.texts import encode_texts
from mutators.device import Batch, flat

CLASSES, BINARY, NUMBERS = "classes", "binary", "numbers"
_SAYS_CLASSES = re.compile("logit|class|prob|decision")
_SAYS_NUMBERS = re.compile("embed|feature|hidden|state|regress|value|price|box|coord|recon|loss")
_MOST_LABELS, _FEW_COLUMNS, _FEW_SEEDS = 256, 32, 8


@dataclass(frozen=True)
class Interpreter:
    """Makes heads of one model's outputs."""

    model: Model
    sample: Batch
    """The `evidence_tensors` for some seeds, in NumPy."""
    task: str | None = None
    threshold: float | None = None
    """The user's `--decision-threshold`, which overrules the model's own decision."""
    labels: np.ndarray | None = None
    paddings: Mapping[str, Padding | None] = field(default_factory=dict)
    doubts_logits: bool = False
    """Whether a wrong guess at classes would fail a sound model, as a twin's near-ties do."""

    @cached_property
    def outputs(self) -> dict[str, Evidence]:
        return {name: Evidence.of(self.model, name, self.sample) for name in self.model.outputs}

    @cached_property
    def scored(self) -> list[Evidence]:
        """The outputs that may be scores: the floats, or whole numbers if there are none."""
        numbers = [each for each in self.outputs.values() if self.model.is_number(each.name)]
        return [each for each in numbers if each.is_float] or numbers

    def kinds(self, classifies: bool = False) -> list[str]:
        """Decide what each of the `scored` holds.

        `classifies` is set if the question says that there are classes.
        """
        return [self._kind(each, classifies or self.threshold is not None) for each in self.scored]

    def heads(self, kinds: Sequence[str]) -> list[Scores | Values]:
        """Make a head of each output, except those that only say what some scores decide."""
        heads = [self.head(each, kind) for each, kind in zip(self.scored, kinds, strict=True)]
        heads = self.with_picks(heads)
        taken = {tensor for head in heads for tensor in head.tensors}
        taken.update(self.model.target.traits.decisions.values())
        others = (each for name, each in self.outputs.items() if name not in taken)
        return [*heads, *(self.head(each, NUMBERS) for each in others)]

    def head(self, output: Evidence, kind: str) -> Scores | Values:
        device, traits, name = self.model.device, self.model.target.traits, output.name
        padding = self.paddings.get(name)
        if traits.score_form == CLASS_INDEX and self.task != REGRESSION:
            return self.picked(output, len(traits.classes), Pick(name))
        if kind == NUMBERS:
            return Values(
                name,
                device,
                output.shape,
                are_whole=not output.is_float,
                is_text=name in traits.texts,
                padding=padding,
                are_probabilities=(output.is_squashed and output.are_shares) or output.sums_to_one,
                is_guess=self._is_doubted(output),
            )
        has_labels = MULTILABEL in (self.task, traits.task) or not output.sums_to_one
        is_binary = output.width == 1 or (kind == BINARY and (output.is_sigmoid or has_labels))
        is_declared = self.task or traits.task or self.labels is not None
        return Scores(
            name,
            device,
            output.width,
            is_binary,
            output.are_shares,
            output.logits if output.are_shares else None,
            traits.classes,
            self._threshold(output, is_binary),
            is_guess=not (is_declared or output.logits or output.sums_to_one),
            has_margins=traits.score_form != ONE_HOT,
            padding=padding,
        )

    def picked(self, output: Evidence, classes: int, pick: Pick) -> Picked:
        names, device = self.model.target.traits.classes, self.model.device
        return Picked(
            output.name, device, classes, False, False, None, names, pick=pick, has_margins=False
        )

    def with_picks(self, heads: Sequence[Scores | Values]) -> list[Scores | Values]:
        """Scores learn which other output holds the model's own decision."""
        decisions = self.model.target.traits.decisions
        scores = [head for head in heads if type(head) is Scores]

        def completed(head: Scores) -> Scores:
            if head.name in decisions:
                return replace(head, pick=Pick(decisions[head.name]))
            is_alone = len(scores) == 1 and head.shape[0] == 1
            picks = (self._label_for(head, each) for each in self.outputs.values() if is_alone)
            return replace(head, pick=next(filter(None, picks), None))

        if self.threshold is not None:
            return list(heads)
        return [completed(head) if type(head) is Scores else head for head in heads]

    def pick_among(self, output: Evidence, classes: Sequence[object]) -> Pick | None:
        """Give the output as one of these classes, if it could name them."""
        if output.name in self.model.target.traits.texts:
            codes = encode_texts(list(map(str, classes)))
        elif output.width == 1 and all(isinstance(each, int | float) for each in classes):
            codes = np.array(classes, output.values.dtype)[:, None]
        else:
            return None
        return Pick(output.name, codes) if codes.shape[1] == output.width else None

    def _label_for(self, head: Scores, output: Evidence) -> Pick | None:
        """Declared classes settle it. A bare integer has to follow the scores on every seed."""
        if output.is_float or not (
            pick := self.pick_among(output, head.classes or range(head.shape[1]))
        ):
            return None
        assert pick.codes is not None
        scores = self.outputs[head.name].values
        best = (scores[:, 0] > head.cut) * 1 if head.is_binary else scores.argmax(axis=1)
        if head.classes:
            return pick if np.isin(output.values[:, 0], pick.codes[:, 0]).all() else None
        return pick if np.array_equal(pick.codes[best], output.values) else None

    def _threshold(self, output: Evidence, is_binary: bool) -> float | None:
        threshold = self.model.target.traits.threshold if self.threshold is None else self.threshold
        if threshold is None or not (is_binary or (output.width == 2 and output.are_shares)):
            return None
        if output.are_shares and not 0 <= threshold <= 1:
            raise InputError(
                f"--decision-threshold {threshold:g} is out of reach: {output.name} of "
                f"{self.model.name} is a probability. Give a number from 0 to 1."
            )
        return threshold

    def _is_doubted(self, output: Evidence) -> bool:
        trusting = replace(self, doubts_logits=False)
        return self.doubts_logits and trusting._kind(output, False) != self._kind(output, False)

    def _kind(self, output: Evidence, classifies: bool) -> str:
        task, labels = self.task, self.labels
        is_vector = sum(length > 1 for length in output.shape) <= 1
        if task == REGRESSION or not output.is_float or output.is_complex or not is_vector:
            return NUMBERS
        is_only = len(self.scored) == 1
        if MULTILABEL in (task, self.model.target.traits.task) and is_only:
            return BINARY
        says = _label_kind(labels, output.width) if labels is not None and is_only else None
        decisions = CLASSES if output.width > 1 and not output.is_sigmoid else BINARY
        if says and not (says == NUMBERS and task):
            return says
        if output.sums_to_one and output.width > 1:
            return CLASSES
        if self.threshold is not None and (output.width == 1 or output.are_shares):
            return BINARY
        task = task or self.model.target.traits.task
        if task and (is_only or task == REGRESSION):
            return NUMBERS if task == REGRESSION else decisions
        if output.logits or output.are_shares:
            is_known = output.logits or (output.width == 1 and "loss" not in output.name.lower())
            return decisions if is_known and output.width <= _MOST_LABELS else NUMBERS
        name = f"{output.name} {output.last_layer}".lower()
        if _SAYS_CLASSES.search(name):
            return decisions
        if output.width == 1 or _SAYS_NUMBERS.search(name):
            return NUMBERS
        if classifies or task:
            return CLASSES
        is_clear = not self.doubts_logits or _have_clear_winners(output.values)
        return CLASSES if is_clear and _look_like_logits(output.values) else NUMBERS


def require_threshold(threshold: float | None) -> None:
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError(f"--decision-threshold {threshold} is not valid. Give a number, as 0.3.")


def require_use_of_threshold(threshold: float | None, heads: Sequence[object], model: str) -> None:
    if threshold is not None and all(getattr(h, "threshold", None) is None for h in heads):
        raise InputError(
            "--decision-threshold is for a lone score, or the probability of the second of two "
            f"classes, and {model} gives neither. "
            "Remove it, or add --task multilabel if each column is a decision of its own."
        )


def _label_kind(labels: np.ndarray, width: int) -> str | None:
    labels = flat(labels)
    if labels.dtype.kind not in "fiub":
        return CLASSES if width > 1 else BINARY
    is_binary = np.isin(labels, (0, 1)).all() or (width == 1 and are_two_sided(labels))
    if labels.shape[1] == width:
        is_one_hot = width > 1 and (labels.sum(axis=1) == 1).all()
        return NUMBERS if not is_binary else CLASSES if is_one_hot else BINARY
    return CLASSES if labels.shape[1] == 1 else None


def _have_clear_winners(values: np.ndarray) -> bool:
    """Say whether the best column leads as a trained classifier's does, and further than the best
    of a few measurements does by chance. Among many columns, the next best is always near."""
    if values.shape[1] > _FEW_COLUMNS:
        return True
    second, top = np.sort(values, axis=1)[:, -2:].T
    if len(values) >= _FEW_SEEDS and len(np.unique(values.argmax(axis=1))) == 1:
        return False
    if values.shape[1] == 2:  # Trained logits mirror each other, and so have a steady sum.
        return bool(np.std(top + second) < np.median(top - second) / 2)
    beyond_chance = 1.25 * (3 / values.shape[1]) ** 0.4  # In standard deviations of a row.
    return bool(np.median(top - second) > max(1.0, beyond_chance * np.std(values, axis=1).mean()))


def _look_like_logits(values: np.ndarray) -> bool:
    """Guess from the values. An embedding has unit length, or is wide with no clear winner.
    Measurements keep their order."""
    if np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.01):
        return False
    if values.shape[1] > _FEW_COLUMNS:
        return bool(np.median(values.max(axis=1) - np.median(values, axis=1)) > 4)
    keeps_order = len(values) >= _FEW_SEEDS and len(np.unique(values.argmax(axis=1))) == 1
    return not (keeps_order and values.min() > 0) and bool(np.median(abs(values)) < 100)
