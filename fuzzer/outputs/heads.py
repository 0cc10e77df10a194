"""A model's output, read as what it means: decisions, numbers or detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np

from fuzzer.errors import InputError
from fuzzer.targets.pairing import Layout
from mutators.device import Array, Batch, Device, flat

CERTAIN = 1e6
"""The lead, in logits, of a class that is a label and not a prediction."""
_LEAST_PROBABILITY = 1e-30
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
        """In a form that is the same for every model of the task."""

    def slopes(self, slope: Array, tensors: Batch) -> Batch:
        """From a slope in what `read` gives, those in the tensors."""


@dataclass(frozen=True)
class Scores:
    """Read as logits of (row, decision, class). A yes-or-no output is two classes."""

    name: str
    device: Device
    width: int
    is_binary: bool
    """Whether each column is a decision of its own."""
    are_probabilities: bool
    logits: str | None = None
    """The tensor before the softmax or the sigmoid, which does not saturate."""
    classes: Sequence[Any] = ()

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name, self.logits) if self.logits else (self.name,)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.width, 2) if self.is_binary else (1, self.width)

    @property
    def meaning(self) -> str:
        what = f"{self.width} classes"
        if self.is_binary:
            what = "yes or no" if self.width == 1 else f"{self.width} labels, each yes or no"
        return f"{what}, as {'probabilities' if self.are_probabilities else 'logits'}"

    def read(self, tensors: Batch) -> Array:
        xp, given = self.device.xp, self.device.cast(flat(tensors[self.name]), "float32")
        logits = given
        if self.logits:
            logits = self.device.cast(flat(tensors[self.logits]), "float32")
        elif self.are_probabilities:
            logits = xp.log(xp.clip(given, _LEAST_PROBABILITY, None))
            if self.is_binary:
                logits = logits - xp.log(xp.clip(1 - given, 1e-8, None))
        is_broken = self.device.row_any(~(given < np.inf))[:, None]
        logits = xp.where(is_broken, np.nan, xp.clip(logits, _LEAST_LOGIT, -_LEAST_LOGIT))
        if self.is_binary:
            logits, choice = xp.stack([xp.zeros_like(logits), logits], axis=-1), given > 0.5
        else:
            logits, choice = logits[:, None], xp.argmax(given, axis=1)[:, None]
        if not self.are_probabilities:
            return logits
        # Rounded probabilities can tie where the logits do not. The user sees the probabilities.
        top = xp.max(logits, axis=-1, keepdims=True)
        is_choice = self.one_hot(self.device.cast(choice, "int32"))
        overruled = is_choice & ~self.one_hot(xp.argmax(logits, axis=-1))
        return xp.where(overruled, top + 1e-6 * (1 + abs(top)), logits)

    def slopes(self, slope: Array, tensors: Batch) -> Batch:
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


@dataclass(frozen=True)
class Values:
    """Read as a flat row of numbers."""

    name: str
    device: Device
    shape: tuple[int, ...]
    are_whole: bool = False
    layout: Layout | None = None
    """To the order in which the model under test gives them."""

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def meaning(self) -> str:
        size, kind = prod(self.shape), "whole number" if self.are_whole else "number"
        return f"a {kind}" if size == 1 else f"{size:,} {kind}s"

    def read(self, tensors: Batch) -> Array:
        if flat(tensors[self.name]).shape[1] != prod(self.shape):
            raise InputError(
                f"The output {self.name} changes its size with the input, so its numbers cannot be "
                "compared. If it holds detections, add --task detection."
            )
        values = self.layout.forward(tensors[self.name]) if self.layout else tensors[self.name]
        return self.device.cast(flat(values), "float64" if self.device.is_host else "float32")

    def slopes(self, slope: Array, tensors: Batch) -> Batch:
        slope = self.device.cast(self.layout.back(slope) if self.layout else slope, "float32")
        return {} if self.are_whole else {self.name: slope.reshape(tensors[self.name].shape)}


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
        return flat(softmax(self.scores.read(tensors), self.scores.device.xp))

    def slopes(self, slope: Array, tensors: Batch) -> Batch:
        xp = self.scores.device.xp
        shares = softmax(self.scores.read(tensors), xp)
        slope = self.scores.device.cast(slope.reshape(shares.shape), "float32") * shares
        return self.scores.slopes(slope - shares * xp.sum(slope, axis=-1, keepdims=True), tensors)


def softmax(logits: Array, xp: Any) -> Array:
    weights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)
