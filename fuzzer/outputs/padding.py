"""The positions of an output that belong to an input's padding, and so mean nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fuzzer.targets import as_given
from fuzzer.targets.model import Model
from mutators.device import Array, Batch, flat, namespace
from mutators.domain import Domain, InputDomain, TextDomain, TokenDomain

_MASK = "attention_mask"


@dataclass(frozen=True)
class Padding:
    source: str
    """The input that shows it, as a run gives it back."""
    pad: int
    shape: tuple[int, ...]
    """Of one row of the output."""
    axes: tuple[int, ...]
    """Those of `shape` that run along the sequence."""

    def tokens(self, tensors: Batch) -> Array:
        """Give the token at each position, or -1 at padding."""
        xp, given = namespace(tensors[self.source]), flat(tensors[self.source])
        return xp.where(given == self.pad, -1, xp.astype(given, xp.int32))

    def filled(self, values: Array, tensors: Batch, filler: float) -> Array:
        """Give the flat `values`, with `filler` at each padded position."""
        xp, is_padding = namespace(values), flat(tensors[self.source]) == self.pad
        values = values.reshape(len(values), *self.shape)
        for axis in self.axes:
            lengths = [-1 if each == axis else 1 for each in range(len(self.shape))]
            values = xp.where(is_padding.reshape(len(values), *lengths), filler, values)
        return flat(values)


def padded_input(domain: Domain) -> InputDomain | None:
    """Give the first sequence of tokens, or else an attention mask."""
    tokens = (s for s in domain.inputs if isinstance(s, TokenDomain))
    masks = (s for s in domain.inputs if s.name == _MASK and len(s.shape) == 1)
    return next((s for s in (*tokens, *masks) if not isinstance(s, TextDomain)), None)


def padding_of(space: InputDomain, shape: tuple[int, ...], axes: Sequence[int]) -> Padding | None:
    """Give the padding of an output of this `shape`, or None if no axis runs along the sequence."""
    if not axes or any(shape[axis : axis + 1] != (space.size,) for axis in axes):
        return None
    return Padding(as_given(space.name), getattr(space, "pad", 0), shape, tuple(axes))


def sequence_axes(model: Model, space: InputDomain) -> dict[str, list[int]]:
    """Give, for each output, the axes that shrink with the input.

    An embedding may have the sequence's length by chance, so the shape alone decides only if the
    model takes no other length.
    """
    shapes = {name: model.row_shape(name) for name in model.outputs}
    axes = {n: np.flatnonzero(np.equal(s, space.size)).tolist() for n, s in shapes.items()}
    if not any(axes.values()):
        return axes
    shorter = {n: v[:, :-1] if v.shape[1:2] == (space.size,) else v for n, v in model.row.items()}
    with suppress(Exception):  # Whatever the model, or the pairing of its inputs, makes of that.
        found = model.predict(shorter)
        ends = {n: found[n].shape[found[n].ndim - len(s) :] for n, s in shapes.items()}
        return {n: [a for a in own if ends[n][a] != space.size] for n, own in axes.items()}
    return {n: [a for a in own if a < len(shapes[n]) - 1] for n, own in axes.items()}
