"""Find the outputs that hold a model's embeddings, tokens, generated text or segmentation map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isclose, prod

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import shape_text
from fuzzer.outputs.embedding import Embedding
from fuzzer.outputs.evidence import logits_of
from fuzzer.outputs.generation import Generated
from fuzzer.outputs.limits import TaskHead
from fuzzer.outputs.padding import Padding, padding_of
from fuzzer.outputs.segmentation import FIRST, LABELS, LAST, MASK, Segments
from fuzzer.outputs.tokens import BestTokens, TokenOdds, Wording
from fuzzer.targets import (
    EMBEDDING,
    GENERATED,
    GENERATION,
    GIVEN_TOKENS,
    LEADS,
    SEGMENTATION,
    TOKENS,
)
from fuzzer.targets.model import Model
from fuzzer.targets.texts import decode_text
from mutators.device import Batch
from mutators.domain import InputDomain

NEEDS = {
    EMBEDDING: "a vector of floats, or one for each position",
    TOKENS: "scores of [positions, classes], or of [classes] for the next token alone",
    GENERATION: "strings, or the token ids that it wrote",
    SEGMENTATION: "scores of [classes, height, width] or [height, width, classes], or a map",
}
"""The tasks that have heads of their own, and the output that each takes."""
_SHORTEST_SIDE = 8
_MOST_CLASSES = 1024


@dataclass(frozen=True)
class TaskReader:
    """Makes the heads of one model for a task."""

    model: Model
    sample: Batch
    """Its outputs for some seeds, in NumPy."""
    padded: InputDomain | None
    """The input that shows the padding, if there is one."""

    def heads(self, task: str) -> list[TaskHead]:
        find = {
            EMBEDDING: self._embeddings,
            TOKENS: self._tokens,
            GENERATION: self._generated,
            SEGMENTATION: self._segments,
        }
        if heads := list(find[task]()):
            return heads
        model = self.model
        given = ", ".join(f"{name} {shape_text(model.row_shape(name))}" for name in model.outputs)
        raise InputError(
            f"The task {task} needs {NEEDS[task]}, and {model.name} gives {given}. Check --task."
        )

    def evident_task(self) -> str | None:
        """Give the task that the graph shows: logits along a sequence of whole numbers, or a
        softmax over each pixel of a picture."""
        model, floats = self.model, self._floats
        if not floats:
            return None
        name, shape = next(iter(floats.items()))
        inputs = [(rows.dtype.kind, rows.shape[1:]) for rows in model.row.values()]
        is_along_tokens = any(kind in "iu" and own == shape[:1] for kind, own in inputs)
        if len(shape) == 2 and is_along_tokens and "logit" in name.lower():
            return TOKENS
        if len(floats) > 1 or len(shape) != 3 or not logits_of(model, name):
            return None
        head = next(self._segments(), None)
        if not (head and head.are_probabilities and head.layout in (FIRST, LAST)):
            return None
        return SEGMENTATION if self._fits_a_picture(head.size) else None

    @property
    def _floats(self) -> dict[str, tuple[int, ...]]:
        names = (name for name in self.model.outputs if self.model.is_number(name))
        return {n: self.model.row_shape(n) for n in names if self.sample[n].dtype.kind == "f"}

    def _padding(self, name: str) -> Padding | None:
        """Give the padding of an output of [positions, width]."""
        shape = self.model.row_shape(name)
        if len(shape) != 2:
            return None
        if GIVEN_TOKENS in self.sample and self.model.row_shape(GIVEN_TOKENS) == shape[:1]:
            return Padding(GIVEN_TOKENS, -1, shape, (0,))
        return padding_of(self.padded, shape, (0,)) if self.padded else None

    def _embeddings(self) -> Iterator[TaskHead]:
        for name, shape in self._floats.items():
            if prod(shape) < 2:
                continue
            padding = self._padding(name)
            is_sequence = len(shape) == 2 and shape[1] > 1 and (shape[0] > 1 or bool(padding))
            width = shape[1] if is_sequence else prod(shape)
            yield Embedding(name, self.model.device, width, is_sequence, padding)

    def _tokens(self) -> Iterator[TaskHead]:
        fitting = [n for n, s in self._floats.items() if len(s) in (1, 2) and s[-1] > 1]
        traits = self.model.target.traits
        for name in [each for each in fitting if "logit" in each.lower()] or fitting[:1]:
            width = self._floats[name][-1]
            wording = Wording(traits.decode, traits.classes if len(traits.classes) == width else ())
            are_shares = _have_one_sum(self.sample[name].reshape(-1, width), 1, total=1)
            for kind in (BestTokens, TokenOdds):
                yield kind(name, self.model.device, width, are_shares, self._padding(name), wording)

    def _generated(self) -> Iterator[TaskHead]:
        model, traits = self.model, self.model.target.traits
        names = [name for name in model.outputs if name != GIVEN_TOKENS]
        whole = [n for n in names if self.sample[n].dtype.kind in "iu" and n not in traits.texts]
        written = [n for n in whole if n == GENERATED or prod(model.row_shape(n)) > 1]
        leads = (n for n in self._floats if n in (LEADS, "leads"))
        if written and (lead_output := next(leads, None)):
            name = GENERATED if GENERATED in written else written[0]
            if model.row_shape(lead_output) == model.row_shape(name):
                yield Generated(name, model.device, Wording(traits.decode), False, lead_output)
                return
        texts = [name for name in names if name in traits.texts]
        for name in texts or written:
            wording = Wording(_characters if texts else traits.decode)
            yield Generated(name, model.device, wording, bool(texts))

    def _segments(self) -> Iterator[Segments]:
        for name in filter(self.model.is_number, self.model.outputs):
            shape = self.model.row_shape(name)
            is_plane = len(shape) == 2 and (
                min(shape) >= _SHORTEST_SIDE or self._fits_a_picture(shape)
            )
            if is_plane or len(shape) > 2:
                yield self._map(name, self.sample[name][0].reshape(shape))

    def _map(self, name: str, values: np.ndarray) -> Segments:
        """Read an output by one seed's `values`."""
        device, classes, shape = self.model.device, self.model.target.traits.classes, values.shape
        whole = tuple(length for length in shape if length > 1)
        if values.dtype.kind != "f" or (len(whole) == 2 and not (values % 1).any()):
            width = min(_MOST_CLASSES, max(2, len(classes), int(self.sample[name].max()) + 1))
            return Segments(name, device, LABELS, width, whole, False, classes)
        is_volume = any(rows.shape[1:] == shape for rows in self.model.row.values())
        axis = self._class_axis(values)
        has_classes = len(shape) > 2 and shape[axis] > 1
        # Scores with one sum are probabilities, even if they have lost their scale.
        is_softmax = has_classes and _have_one_sum(values, axis)
        are_shares = bool(values.min() >= 0 and values.max() <= 1)
        if not is_softmax and (
            are_shares or not has_classes or (is_volume and min(shape) >= _SHORTEST_SIDE)
        ):
            return Segments(name, device, MASK, 2, whole, are_shares)
        layout, size = (FIRST, shape[1:]) if axis == 0 else (LAST, shape[:-1])
        size = tuple(length for length in size if length > 1)
        return Segments(name, device, layout, shape[axis], size, is_softmax, classes)

    def _class_axis(self, values: np.ndarray) -> int:
        """Take the end that has a softmax, or else the one whose removal leaves the picture's
        proportions, or else the shorter."""
        shape = values.shape
        evidence = {
            axis: (_have_one_sum(values, axis, 1), self._fits_a_picture(size), -shape[axis])
            for axis, size in ((0, shape[1:]), (-1, shape[:-1]))
        }
        return max(evidence, key=evidence.__getitem__)

    def _fits_a_picture(self, size: tuple[int, ...]) -> bool:
        """Say whether a map has the proportions of an input, with or without its channels."""
        for shape in (rows.shape[1:] for rows in self.model.row.values()):
            for own in (shape, shape[1:], shape[:-1]):
                scales = np.divide(size, own) if len(own) == len(size) > 1 else ()
                if len(scales) and isclose(min(scales), max(scales), rel_tol=0.1):
                    return True
        return False


def _characters(codes: Sequence[int]) -> str:
    return decode_text(np.array(codes))


def _have_one_sum(values: np.ndarray, axis: int, total: float | None = None) -> bool:
    """Say whether values that are never negative have the same sum everywhere along an axis."""
    if values.min() < 0:
        return False
    sums = values.sum(axis=axis)
    total = total or float(sums.mean())
    return bool(total > 0 and np.allclose(sums, total, rtol=0.1))
