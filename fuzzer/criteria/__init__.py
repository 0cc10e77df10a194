"""From activations to the vectors whose novelty keeps an input in the corpus."""

from collections.abc import Sequence
from typing import Protocol

from mutators.device import Array, Batch


class Coverage(Protocol):
    @property
    def tensors(self) -> Sequence[str]:
        """The names of the outputs, layers or tensors that it reads."""

    def vectors(self, tensors: Batch) -> Array:
        """One vector per row, always of the same length."""
