"""A model's output, read as what it means: decisions, numbers or detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log, prod
from typing import Any, Protocol

import numpy as np

from fuzzer.errors import InputError
from fuzzer.outputs.padding import Padding
from fuzzer.targets.pairing import Layout
from mutators.device import Array, Batch, Device, flat

CERTAIN = 1e6
"""The lead, in logits, of a class that is a label and not a prediction."""
UNWATCHED = "(unwatched)"
"""Among a run's tensors if its outputs were served apart, and the inner ones do not fit them."""
_LEAST_PROBABILITY, _LEAST_COMPLEMENT = 1e-30, 1e-8
_LEAST_LOGIT = -1e30


class Head(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def tensors(self) -> tuple[str, ...]: ...

    @property
    def meaning(self) -> str:
        """In words, such as "10 classes"."""

    def read(self, tensors: Batch) -> Array:
        """Read the output in a form that is the same for every model of the task."""

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        """Carry a slope in what `read` gives back to the tensors."""


@dataclass(frozen=True, eq=False)
class Scores:
    """Read as logits of (row, decision, class). A yes-or-no output is two classes.

    The class that the model itself picks always leads.
    """

    name: str
    device: Device
    width: int
    is_binary: bool
    """Whether each column is a decision of its own."""
    are_probabilities: bool
    logits: str | None = None
    """The tensor before the softmax or the sigmoid, which does not saturate."""
    classes: Sequence[Any] = ()
    threshold: float | None = None
    """Above which a score means yes, if that is not 0.5 for a probability and 0 for a logit."""
    pick: "Pick | None" = None
    """The output in which the model gives its own decision."""
    is_guess: bool = False
    """Whether only its name or its values say that these are scores."""
    has_margins: bool = True
    """False if it tells only which class is picked."""
    padding: Padding | None = None
    order: tuple[int, ...] = ()
    """Its classes in the order of the model under test, if they have another."""

    @property
    def tensors(self) -> tuple[str, ...]:
        others = self.logits, getattr(self.pick, "name", ""), getattr(self.padding, "source", "")
        return (self.name, *filter(None, others))

    @property
    def shape(self) -> tuple[int, int]:
        return (self.width, 2) if self.is_binary else (1, self.width)

    @property
    def cut(self) -> float:
        """The value above which a column, or the second of two, means yes."""
        return 0.5 * self.are_probabilities if self.threshold is None else self.threshold

    @property
    def meaning(self) -> str:
        what = f"{self.width} classes"
        if self.is_binary:
            what = "yes or no" if self.width == 1 else f"{self.width} labels, each yes or no"
        if self.has_margins:
            what += f", as {'probabilities' if self.are_probabilities else 'logits'}"
        if self.threshold is not None:
            what += f", cut at {self.threshold:g}"
        return f"{what}, decided by {self.pick.name}" if self.pick else what

    def read(self, tensors: Batch) -> Array:
        xp, given = self.device.xp, self.device.cast(flat(tensors[self.name]), "float32")
        if self.padding and not self.is_binary:
            given = self.padding.filled(given, tensors, -np.inf)
        logits = xp.clip(self._logits(given, tensors), _LEAST_LOGIT, -_LEAST_LOGIT)
        if self.padding:
            logits = self.padding.filled(logits, tensors, _LEAST_LOGIT)
        logits = xp.stack([0 * logits, logits], axis=-1) if self.is_binary else logits[:, None]
        if self.threshold is not None:
            logits = logits - self.device.put(np.array([0, self.cut_in_logits], "f"))
        if self.are_probabilities or self.pick:
            logits = self._led_by(self._choice(given, tensors), logits)
        return logits[..., list(self.order)] if self.order else logits

    @property
    def cut_in_logits(self) -> float:
        if not self.are_probabilities:
            return self.cut
        return log(max(self.cut, _LEAST_PROBABILITY) / max(1 - self.cut, _LEAST_COMPLEMENT))

    def _logits(self, given: Array, tensors: Batch) -> Array:
        xp = self.device.xp
        if self.logits and UNWATCHED not in tensors:
            return self.device.cast(flat(tensors[self.logits]), "float32")
        if not self.are_probabilities:
            return given
        logits = xp.log(xp.clip(given, _LEAST_PROBABILITY, None))
        if self.is_binary:
            return logits - xp.log(xp.clip(1 - given, _LEAST_COMPLEMENT, None))
        return logits

    def _choice(self, given: Array, tensors: Batch) -> Array:
        """Give the class of each decision as the user sees it.

        Rounded probabilities can tie where the logits do not.
        """
        if self.pick:
            return self.pick.positions(tensors, self.device)
        if self.is_binary:
            is_yes = self.padding.filled(given, tensors, 0.0) if self.padding else given
            return self.device.cast(is_yes > self.cut, "int32")
        if self.threshold is not None:
            return self.device.cast(given[:, 1:] > self.threshold, "int32")
        return self.device.xp.argmax(given, axis=1)[:, None]

    def _led_by(self, choice: Array, logits: Array) -> Array:
        """Raise a class that is picked against the scores, so that it leads by as much as it
        lagged."""
        xp, top = self.device.xp, self.device.xp.max(logits, axis=-1, keepdims=True)
        overruled = self.one_hot(choice) & ~self.one_hot(xp.argmax(logits, axis=-1))
        lag = xp.clip(top - logits, None, CERTAIN) if self.pick else 0.0
        return xp.where(overruled, top + lag + 1e-6 * (1 + abs(top)), logits)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        slope = slope[..., np.argsort(self.order).tolist()] if self.order else slope
        slope = slope[..., 1] - slope[..., 0] if self.is_binary else slope
        slope = slope.reshape(tensors[self.name].shape) / (1 + self.is_binary)
        if self.logits:
            return {self.logits: slope.reshape(tensors[self.logits].shape)}
        if self.are_probabilities:
            slope = slope / self.device.xp.clip(tensors[self.name], 1e-12, None)
        return {self.name: slope}

    def one_hot(self, classes: Array) -> Array:
        return classes[..., None] == self.device.put(np.arange(self.shape[1]))

    def class_name(self, number: int) -> Any:
        return self.classes[number] if len(self.classes) == self.shape[1] else number


@dataclass(frozen=True, eq=False)
class Pick:
    """An output that holds the class of each decision."""

    name: str
    codes: np.ndarray | None = None
    """A row for each class, as the output writes it, unless it writes the class's position."""

    def positions(self, tensors: Batch, device: Device) -> Array:
        """Give the class by row and decision, or -1 for a value that is no class."""
        values = flat(tensors[self.name])
        if self.codes is None:
            return values
        matches = device.xp.all(values[:, None] == device.put(self.codes), axis=-1)
        positions = device.xp.argmax(device.cast(matches, "int32"), axis=1)
        return device.xp.where(device.row_any(matches), positions, -1)[:, None]


class Picked(Scores):
    """A class with no scores. Its `pick` is the output itself, and `width` counts the classes."""

    def read(self, tensors: Batch) -> Array:
        assert self.pick
        is_picked = self.one_hot(self.pick.positions(tensors, self.device))
        logits = self.device.cast(is_picked, "float32") * CERTAIN
        return logits[..., list(self.order)] if self.order else logits

    @property
    def meaning(self) -> str:
        return f"one of {self.width} classes"

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        return {}


@dataclass(frozen=True)
class Values:
    """Read as a flat row of numbers, with NaN at padded positions."""

    name: str
    device: Device
    shape: tuple[int, ...]
    are_whole: bool = False
    layout: Layout | None = None
    """To the order in which the model under test gives them."""
    is_text: bool = False
    """Whether they are the codes of characters."""
    padding: Padding | None = None
    are_probabilities: bool = False
    is_guess: bool = False
    """Whether they might be a weak classifier's logits."""

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name, self.padding.source) if self.padding else (self.name,)

    @property
    def meaning(self) -> str:
        if self.is_text:
            return "text"
        size, kind = prod(self.shape), "whole number" if self.are_whole else "number"
        what = f"a {kind}" if size == 1 else f"{size:,} {kind}s"
        return f"{what}, less those of the padding" if self.padding else what

    def read(self, tensors: Batch) -> Array:
        values = real_parts(tensors[self.name], self.device.xp)
        if flat(values).shape[1] != prod(self.shape):
            raise InputError(
                f"The output {self.name} changes its size with the input, so its numbers cannot be "
                "compared. If it holds detections, add --task detection."
            )
        values = self.layout.forward(values) if self.layout else values
        values = self.device.cast(flat(values), "float64" if self.device.is_host else "float32")
        return self.padding.filled(values, tensors, np.nan) if self.padding else values

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        slope = self.device.cast(self.layout.back(slope) if self.layout else slope, "float32")
        if self.are_whole or _is_complex(tensors[self.name]):
            return {}
        return {self.name: slope.reshape(tensors[self.name].shape)}


@dataclass(frozen=True)
class Probabilities:
    """A classifier's scores as numbers, whether the model gives logits or probabilities."""

    scores: Scores

    @property
    def name(self) -> str:
        return self.scores.name

    @property
    def tensors(self) -> tuple[str, ...]:
        return self.scores.tensors

    @property
    def meaning(self) -> str:
        return "probabilities"

    def read(self, tensors: Batch) -> Array:
        return flat(softmax(self._plain.read(tensors), self.scores.device.xp))

    @property
    def _plain(self) -> Scores:
        """The scores as they are, whatever is decided from them."""
        is_picked = isinstance(self.scores, Picked)
        return self.scores if is_picked else replace(self.scores, pick=None, threshold=None)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        xp = self.scores.device.xp
        shares = softmax(self._plain.read(tensors), xp)
        slope = self.scores.device.cast(slope.reshape(shares.shape), "float32") * shares
        return self.scores.cotangents(
            slope - shares * xp.sum(slope, axis=-1, keepdims=True), tensors
        )


def real_parts(values: Array, xp: Any) -> Array:
    """Give complex numbers as pairs along a last axis, and any others as they are."""
    return xp.stack([values.real, values.imag], axis=-1) if _is_complex(values) else values


def _is_complex(values: Array) -> bool:
    is_numpy = isinstance(values.dtype, np.dtype)
    return values.dtype.kind == "c" if is_numpy else values.dtype.is_complex


def softmax(logits: Array, xp: Any) -> Array:
    weights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)
