"""Refuse an input or a batch that is too large to hold, before anything is allocated for it."""

from collections.abc import Sequence
from math import prod

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec, shape_text

MOST_IN_AN_INPUT = 1 << 27
"""In numbers. That is a volume of 512 cubed, or a fixed batch of 128 pictures of 512 squared."""
MOST_IN_A_BATCH = 1 << 30


def require_holdable(inputs: Sequence[InputSpec], declarer: str) -> None:
    """Refuse an input that is declared too large. A fixed batch counts, and an open length is 1."""
    for spec in inputs:
        shape = (spec.batch, *spec.shape) if spec.batch else spec.shape
        if (size := prod(length or 1 for length in shape)) > MOST_IN_AN_INPUT:
            raise InputError(
                f"{declarer} declares the input {spec.name!r} as {shape_text(shape)}, which is "
                f"{size:,} numbers, and the limit is {MOST_IN_AN_INPUT:,}. "
                "Declare a smaller shape, or leave its lengths open."
            )


def require_holdable_batch(rows: int, row_size: int) -> None:
    if rows * row_size > MOST_IN_A_BATCH:
        raise InputError(
            f"--batch-size {rows} makes a batch of {rows * row_size:,} numbers, and the limit is "
            f"{MOST_IN_A_BATCH:,}. Give at most {MOST_IN_A_BATCH // row_size}, or leave it out."
        )
