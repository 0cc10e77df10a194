"""How a library turns the sums of its trees, the margins, into outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fuzzer.verification.trees.picks import Pick

_CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda m: m,
    "step": lambda m: (m > 0) * 1.0,
    "sigmoid": lambda m: 1 / (1 + np.exp(-m)),
    "exp": np.exp,
    "expm1": np.expm1,
    "softplus": lambda m: np.logaddexp(0, m),
    "square": lambda m: m * abs(m),
}
_RANGES = {"sigmoid": (0, 1), "exp": (0, np.inf), "expm1": (-1, np.inf), "softplus": (0, np.inf)}
ROUNDINGS = 8
"""The relative error that is allowed to a library's curves, in units of its dtype's epsilon."""


@dataclass(frozen=True)
class Link:
    kind: str = "identity"
    """A rising curve that each margin goes through alone, or softmax or argmax over them all."""
    divisor: float = 1.0
    """Of the margins, before that. A forest's is its number of trees."""
    pair: bool = False
    """Whether one margin gives the two outputs 1 - p and p."""
    pick: Pick | None = None
    """What gives one more output, after those that this makes."""
    labels: tuple[float, ...] = ()
    """Or else that output is the best class's, among these. Its model gives it before the rest."""

    @property
    def is_curve(self) -> bool:
        return self.kind in _CURVES

    @property
    def decides(self) -> bool:
        """Whether the last output is a class, and no score."""
        return bool(self.pick or self.labels)

    def class_weights(self, width: int) -> np.ndarray:
        """For each class: the weights of the margins in its score."""
        return np.array([[0.0], [1.0]]) if self.pair else np.eye(width)

    def source(self, output: int) -> tuple[Any, int]:
        """The margin behind an output, and 1 if they rise together or else -1."""
        return (0, 2 * output - 1) if self.pair else (output, 1)

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        if self.kind == "argmax":
            return margins.argmax(axis=1, keepdims=True) * 1.0
        if self.kind == "softmax":
            shares = np.exp((margins - margins.max(axis=1, keepdims=True)) / self.divisor)
            return shares / shares.sum(axis=1, keepdims=True)
        return self.curve(np.hstack([-margins, margins]) if self.pair else margins)

    def all_outputs(self, margins: np.ndarray) -> np.ndarray:
        """The outputs, and then the pick or the label if there is one."""
        scores = self.outputs(margins)
        if self.labels:
            return np.column_stack([scores, np.take(self.labels, scores.argmax(axis=1))])
        return (
            np.column_stack([scores, self.pick.positions(margins, scores)]) if self.pick else scores
        )

    def curve(self, margins: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return _CURVES[self.kind](margins / self.divisor)

    def envelope(self, margins: np.ndarray, side: int, dtype: str) -> np.ndarray:
        """The most (`side` 1) or the least (-1) that the library's own curve may give."""
        exact, limits = self.curve(margins), np.finfo(dtype)
        if self.kind in ("identity", "step"):
            return exact
        size = 1 if self.pair else np.minimum(abs(exact), float(limits.max))
        error = ROUNDINGS * float(limits.eps) * size + float(limits.tiny)
        return np.clip(exact + side * error, *_RANGES.get(self.kind, (-np.inf, np.inf)))


class Scorer(Protocol):
    """A model whose outputs are a link of its margins, such as an `Ensemble`."""

    @property
    def link(self) -> Link: ...
    @property
    def dtype(self) -> str: ...
    @property
    def span(self) -> np.ndarray: ...
    @property
    def error(self) -> np.ndarray: ...
    @property
    def is_exact(self) -> bool: ...
    @property
    def output_count(self) -> int: ...
