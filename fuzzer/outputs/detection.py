"""Object detectors: find their boxes among their outputs, and match two sets of boxes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.gradients.layers import sigmoid, softmax
from fuzzer.gradients.moves import padded
from fuzzer.gradients.tape import Value, pulled
from fuzzer.inputs import shape_text
from fuzzer.outputs.measures import Gap
from mutators.device import Array, Batch

CONFIDENT, ABSENT, OVERLAP = 0.5, 0.25, 0.5
"""Between the two scores lies a band in which a detection may flicker without a finding."""
VANISHES, APPEARS, CHANGES = (
    "a detection vanishes",
    "a detection appears",
    "a detection changes class",
)
_KEPT, _WATCHED = 256, 32
_SCORE, _CLASS = 4, 5
_TIE = 1e-3  # Between detections that are equally far from failing, the less sure goes first.
_OVERLAP_WEIGHT = 8.0  # In logits of a score.
_FORMS = (
    "boxes [N, 4] with scores [N] and classes [N]; boxes [N, 4] with class scores [N, C]; "
    "[N, 6] of corners, score and class; or YOLO's [N, 5 + C] or [4 + C, N]"
)


@dataclass(frozen=True)
class Detections:
    """Read as (row, detection, 6): two corners, the score and the class, best first."""

    form: str
    tensors: tuple[str, ...]
    columns: int = 0
    """Of the tensor that holds the scores, if it has several for each box."""
    are_corners: bool = True

    @property
    def name(self) -> str:
        return ", ".join(self.tensors)

    @property
    def meaning(self) -> str:
        boxes = "corners" if self.are_corners else "centre and size"
        return f"detections ({self.form}; boxes by {boxes})"

    def read(self, tensors: Batch) -> Array:
        boxes, scores, classes = self.parts(tensors)
        if not self.are_corners:
            centres, halves = boxes[..., :2], boxes[..., 2:] / 2
            boxes = np.concatenate([centres - halves, centres + halves], axis=-1)
        table = np.concatenate([boxes, scores[..., None], classes[..., None]], axis=-1)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :_KEPT, None]
        table = np.take_along_axis(table, best, axis=1)
        return padded(table, ((0, 0), (0, _KEPT - table.shape[1]), (0, 0))).astype(np.float32)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        def read(*floats: Value) -> Value:
            return self.read(tensors | dict(zip(names, floats, strict=True)))

        names = [name for name in self.tensors if tensors[name].dtype.kind == "f"]
        return dict(zip(names, pulled(read, [tensors[name] for name in names], slope), strict=True))

    def parts(self, tensors: Batch) -> tuple[Value, Value, Value]:
        """Give each box, its score and its class."""
        first, *rest = (tensors[name].astype(np.float32, copy=False) for name in self.tensors)
        rows = len(first)
        if self.form == "channels first":
            first = first.reshape(rows, self.columns, -1).swapaxes(1, 2)
        width = 4 if rest else self.columns
        table = first.reshape(rows, first[0].size // width, width)
        if self.form == "separate":
            scores, *classes = (each.reshape(table.shape[:2]) for each in rest)
            return table, scores, classes[0] if classes else np.zeros_like(scores)
        if self.form == "packed":
            return table[..., :4], table[..., _SCORE], table[..., _CLASS]
        scores = rest[0].reshape(*table.shape[:2], self.columns) if rest else table[..., 4:]
        if self.form == "objectness":
            scores = scores[..., :1] * scores[..., 1:]
        elif self.form == "logits":
            scores = sigmoid(scores)
        elif self.form.startswith("softmax"):
            scores = softmax(scores) if "logits" in self.form else scores
            scores = scores * (np.arange(self.columns) != self._background)
        return table[..., :4], scores.max(axis=-1), np.argmax(scores, axis=-1)

    @property
    def _background(self) -> int:
        return self.columns - 1 if "last" in self.form else 0


def find_detections(shapes: Mapping[str, tuple[int, ...]], sample: Batch, model: str) -> Detections:
    """Recognise boxes, scores and classes among a model's outputs.

    `shapes` are those of one row's outputs.
    """
    head = _separate(shapes, sample) or _in_one_tensor(shapes, sample)
    if head is None:
        given = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
        raise InputError(
            f"The outputs of {model} ({given}) are in no known form of detections: {_FORMS}. "
            "Return one of these from a function, and name that as FILE.py:NAME."
        )
    boxes, scores, _ = head.parts(sample)
    boxes = boxes[scores >= min(ABSENT, scores.max(initial=0) / 2)]
    is_yolo = head.form in ("objectness", "channels first")
    return replace(head, are_corners=not is_yolo and bool((boxes[:, 2:] >= boxes[:, :2]).all()))


def _separate(shapes: Mapping[str, tuple[int, ...]], sample: Batch) -> Detections | None:
    candidates = [name for name, shape in shapes.items() if shape[-1:] == (4,)]
    candidates = [name for name in candidates if "box" in name.lower()] or candidates
    if len(candidates) != 1:
        return None
    (boxes,) = candidates
    count = sample[boxes][0].size // 4
    each = [n for n in shapes if sample[n][0].size == count and "num" not in n.lower()]
    classes = [n for n in each if (sample[n] % 1 == 0).all() and "score" not in n.lower()]
    if scores := [name for name in each if name not in classes and _are_shares(sample[name])]:
        return Detections("separate", (boxes, scores[0], *classes[:1]))
    tables = (
        n for n, s in shapes.items() if n != boxes and s and sample[n][0].size == count * s[-1]
    )
    if (name := next(tables, None)) is None:
        return None
    table = sample[name].reshape(-1, shapes[name][-1])
    are_shares = _are_shares(table)
    shares = table if are_shares else softmax(table)
    form = "class scores" if are_shares else "logits"
    # Most boxes hold nothing, so a class for that wins most of them.
    for place, column in (("first", 0), ("last", -1)):
        if np.allclose(shares.sum(axis=1), 1, atol=0.01) and np.median(shares[:, column]) > 0.5:
            form = f"softmax of {form}, background {place}"
    return Detections(form, (boxes, name), table.shape[1])


def _in_one_tensor(shapes: Mapping[str, tuple[int, ...]], sample: Batch) -> Detections | None:
    for name, shape in shapes.items():
        values = sample[name]
        if len(shape) < 2:
            continue
        if shape[-1] >= 6 and _are_shares((table := values.reshape(-1, shape[-1]))[:, _SCORE]):
            if shape[-1] == 6 and (table[:, _CLASS] % 1 == 0).all():
                return Detections("packed", (name,), 6)
            if shape[-1] <= shape[-2] and _are_shares(table[:, _SCORE:]):
                return Detections("objectness", (name,), shape[-1])
        if 4 < shape[-2] < shape[-1] and _are_shares(values.reshape(-1, *shape[-2:])[:, 4:]):
            return Detections("channels first", (name,), shape[-2])
    return None


def _are_shares(values: np.ndarray) -> bool:
    return not ((values < 0) | (values > 1)).any()


@dataclass(frozen=True)
class Matches:
    """A confident detection in one reading has no match in the other, in one of three ways."""

    way: str
    min_margin: float = 0.0
    is_first_fixed: bool = False
    """Whether the first is a seed's, whose unsure detections no search can make confident."""
    takes_stand_in = True

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        excess, confident = self._excess(first, second)
        return Gap(excess.max(axis=1), np.where(excess > 0, confident[..., _SCORE], 0).max(axis=1))

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        """Give the slopes of all that stands between the closest detection and failing.

        The distance itself is the worst of these alone, and is flat where a score saturates.
        """
        excess, own = self._excess(first, second)
        rows, others = np.arange(len(own)), first if self.way == APPEARS else second
        scores = own[..., _SCORE]
        chosen = np.where(scores > 0, excess - _TIE * scores, -np.inf).argmax(axis=1)
        target = own[rows, chosen, None]
        overlaps = _overlaps(target, others)[:, 0] >= OVERLAP
        is_seen, is_same = others[..., _SCORE] >= ABSENT, others[..., _CLASS] == target[..., _CLASS]
        lowered = overlaps & is_seen & (is_same | (self.way != CHANGES))
        raised = overlaps & ~is_seen & ~is_same & (self.way == CHANGES)
        raised &= raised.cumsum(axis=1) == 1
        is_weak = target[:, 0, _SCORE] <= max(CONFIDENT, self.min_margin) + _TIE

        def obstacles(own: Value, others: Value) -> Value:
            target = own[rows, chosen, None]
            total = _logits(others) * (lowered * 1.0 - raised)
            if self.way != CHANGES:
                total = total + _OVERLAP_WEIGHT * _overlaps(target, others)[:, 0] * lowered
            return total.sum(axis=1) - _logits(target)[:, 0] * is_weak

        way = -1 if self.way == APPEARS else 1
        one, other = pulled(obstacles, (first, second)[::way], np.ones(len(rows)))[::way]
        return one, other

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        excess, confident = self._excess(first, second)
        found = confident[0, excess[0].argmax()]
        others = (first if self.way == APPEARS else second)[0]
        overlapping = others[_overlaps(found[None, None], others[None])[0, 0] >= OVERLAP]
        answers = [_answer(found), _answer(overlapping[0]) if len(overlapping) else {"box": None}]
        return {"answers": answers[::-1] if self.way == APPEARS else answers}

    def _excess(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, others = (second, first) if self.way == APPEARS else (first, second)
        own = own[:, :_WATCHED]
        holds = np.minimum(_overlaps(own, others) - OVERLAP, others[:, None, :, _SCORE] - ABSENT)
        same = own[:, :, None, _CLASS] == others[:, None, :, _CLASS]
        # A match may have been cut from a list that is full of good scores.
        unseen = others[:, -1:, _SCORE] - ABSENT
        by_same, by_other = (
            np.maximum(holds.max(axis=2, where=mask, initial=-1), unseen) for mask in (same, ~same)
        )
        way = by_other if self.way == CHANGES else -by_other
        confidence = own[..., _SCORE] - max(CONFIDENT, self.min_margin)
        if self.is_first_fixed and self.way != APPEARS:
            confidence = np.where(confidence > 0, confidence, -np.inf)
        return np.minimum(np.minimum(confidence, -by_same), way) - 1e-4, own


def _logits(detections: Value) -> Value:
    scores = detections[..., _SCORE]
    return np.log(scores + 1e-12) - np.log(np.maximum(1 - scores, 0) + 1e-6)


def _overlaps(own: Value, others: Value) -> Value:
    """Intersection over union, of each with each."""
    own, others = own[:, :, None], others[:, None]
    shared: Any = 1
    for axis in (0, 1):
        ends = np.minimum(own[..., axis + 2], others[..., axis + 2])
        shared = shared * np.maximum(ends - np.maximum(own[..., axis], others[..., axis]), 0)
    areas = sum((b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1]) for b in (own, others))
    return shared / np.maximum(areas - shared, 1e-20)


def _answer(detection: np.ndarray) -> dict[str, Any]:
    return {
        "class": int(detection[_CLASS]),
        "probability": round(float(detection[_SCORE]), 6),
        "box": [round(corner, 4) for corner in detection[:4].tolist()],
    }
