"""What turns a user's input into a network's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec
from fuzzer.options.objective import DEFAULT_LENGTH
from mutators.device import Batch
from mutators.domain import InputDomain


class Processor:
    spec: InputSpec
    """The one input that the search changes."""
    tokenizer: Any = None
    """For the text that the model reads or writes."""
    runs_alone = False
    """Whether each row needs a call of its own, as padding would change its answer."""
    tokens_to_write = DEFAULT_LENGTH
    """How many a model generates, unless `--length` says."""

    def __init__(self, declared: Sequence[InputSpec], name: str) -> None:
        """`declared` are the network's inputs, if its file lists them."""
        self._declared, self._name = declared, name

    def use_space(self, space: InputDomain) -> None:
        self.space = space

    def encode(self, rows: np.ndarray, is_watched: bool = False) -> Batch:
        """Give the network's inputs. If it `is_watched`, all batches must take the same path."""
        raise NotImplementedError

    def widest(self, row: np.ndarray) -> Batch:
        """Encode a row at the size at which the network is described."""
        return self.encode(row, is_watched=True)

    def back(self, rows: np.ndarray, gradients: Batch) -> np.ndarray | None:
        """Carry gradients from the network's inputs to the rows, if those are numbers."""
        return None

    def _as_declared(self, arrays: Batch) -> Batch:
        """Give a file the arrays that it lists, under its names and in its types."""
        if not self._declared:
            return arrays
        fed = {}
        for spec in self._declared:
            # A converter may decorate a name, as in serving_default_input_ids:0.
            names = [name for name in arrays if name in spec.name]
            if not names and len(self._declared) == 1:
                names = list(arrays)[:1]
            if not names or spec.name.startswith("decoder_"):
                raise InputError(
                    f"{self._name} takes {spec.name!r}, and its processor gives only "
                    f"{', '.join(arrays)}. Use the model that it was exported from, or call it "
                    "from a function named as FILE.py:NAME."
                )
            fed[spec.name] = np.asarray(arrays[max(names, key=len)], spec.dtype)
        return fed
