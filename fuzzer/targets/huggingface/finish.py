"""What turns a network's arrays into the outputs of its task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuzzer.graph import Op
from fuzzer.targets import GIVEN_TOKENS
from fuzzer.targets.huggingface.text import TextProcessor
from mutators.device import Batch

Described = tuple[Sequence[Op], dict[str, str]]
"""A finish's own operations, and the tensor of each of the task's outputs."""

_ANSWERS = (("logits", "pred_boxes"), ("logits",), ("start_logits", "end_logits"))
_CACHES = ("present", "past_key_values")


class Finish:
    """Keeps the network's answer, and leaves out its caches and hidden states."""

    reads: tuple[str, ...] = ()
    """The tensors from which `outputs` are computed."""

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        """Describe it, from the tensors of the network's `outputs` and of the `given` input."""
        usual = [name for name in outputs if not name.startswith(_CACHES)]
        names = next((each for each in _ANSWERS if outputs.keys() >= set(each)), usual)
        return (), {name: outputs[name] for name in names}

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
    """Scores at each position, with the tokens that they are for."""

    def __init__(self, processor: TextProcessor) -> None:
        self._processor = processor

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        kept = super().describe(outputs, given)[1]
        op = Op("tokenize", "processor", (given,), (GIVEN_TOKENS,))
        return [op], kept | {GIVEN_TOKENS: GIVEN_TOKENS}

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        return {GIVEN_TOKENS: self._processor.given}
