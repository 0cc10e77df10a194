"""What turns a network's arrays into the outputs of its task."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzer.graph import Op
from fuzzer.targets import GIVEN_TOKENS
from fuzzer.targets.huggingface.text import TextProcessor
from mutators.device import Batch

Described = tuple[Sequence[Op], dict[str, str]]
"""A finish's own operations, and the tensor of each of the task's outputs."""

_ANSWERS = (("logits", "pred_boxes"), ("logits",), ("start_logits", "end_logits"))
_NEVER = -1e4  # As a logit.
_CACHES = ("present", "past_key_values")


def answers(outputs: Collection[str]) -> Sequence[str]:
    """Leave out a network's caches, and its hidden states if it has a head."""
    usual = [name for name in outputs if not name.startswith(_CACHES)]
    return next((each for each in _ANSWERS if set(outputs) >= set(each)), usual)


class Finish:
    """Keeps the network's answers as they are."""

    reads: tuple[str, ...] = ()
    """The tensors from which `outputs` are computed."""

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        """Describe it, from the tensors of the network's `outputs` and of the `given` input."""
        return (), {name: outputs[name] for name in answers(outputs)}

    def example(self, feed: Batch) -> Batch:
        """Give inputs like those that are `prepared`, with no call of the network."""
        return feed

    def prepared(self, network: Any, feed: Batch, rows: np.ndarray) -> Batch:
        """Complete the inputs of the call that is watched."""
        return feed

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        """Compute the tensors of its own operations, for the rows that were last `prepared`."""
        return {}

    def back(self, cotangents: Batch, found: Batch, feed: Batch) -> Batch:
        """Carry cotangents from its own tensors to the network's."""
        return {}


class PerToken(Finish):
    """Scores at each position, padded alike in any batch, with the tokens that they are for.

    A text with more tokens than there are positions gives its first ones and its last.
    """

    def __init__(self, processor: TextProcessor, names: Sequence[str] = ()) -> None:
        """`names` are the outputs that have positions, if not all do."""
        self._processor, self._names = processor, names

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        kept = super().describe(outputs, given)[1]
        padded = {name: f"{name} by token" for name in self._names or kept}
        self._sources = {own: kept[name] for name, own in padded.items()}
        self.reads = tuple(self._sources.values())
        ops = [Op("slice", "padding", (source,), (own,)) for own, source in self._sources.items()]
        ops.append(Op("process", "processor", (given,), (GIVEN_TOKENS,)))
        return ops, kept | padded | {GIVEN_TOKENS: GIVEN_TOKENS}

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        padded = {own: self._padded(found[source]) for own, source in self._sources.items()}
        return padded | {GIVEN_TOKENS: self._padded(self._processor.given + 1) - 1}

    def back(self, cotangents: Batch, found: Batch, feed: Batch) -> Batch:
        slopes = {}
        for own in cotangents.keys() & self._sources.keys():
            slope = slopes[self._sources[own]] = np.zeros(found[self._sources[own]].shape, "f")
            for row, places in enumerate(self._places()):
                slope[row, places] = cotangents[own][row, : len(places)]
        return slopes

    def _padded(self, values: np.ndarray) -> np.ndarray:
        # Zeros take no memory until they are written, and a vocabulary is wide.
        padded = np.zeros((len(values), self._processor.positions, *values.shape[2:]), values.dtype)
        if values.ndim == 2 and values.dtype.kind == "f":  # The positions are the classes.
            padded[:] = _NEVER
        for row, places in enumerate(self._places()):
            padded[row, : len(places)] = values[row, places]
        return padded

    def _places(self) -> Iterator[np.ndarray]:
        for count in (self._processor.given >= 0).sum(axis=1):
            yield np.append(np.arange(min(count, self._processor.positions) - 1), count - 1)
