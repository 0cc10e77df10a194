"""What the user has to be told about two models' outputs, beyond the findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from fuzzer.objectives.comparison import Pair
from fuzzer.objectives.reading import Reading
from fuzzer.outputs.heads import Head, Scores
from fuzzer.targets import FURTHER, GIVEN_TOKENS

_DISTINCT_ANSWERS, _DIGITS = 8, 4


def extra_outputs(name: str, reading: Reading, heads: Sequence[Head | None]) -> Iterator[str]:
    """Name the outputs of another model that none of its paired `heads` reads."""
    read = {FURTHER, GIVEN_TOKENS, *(tensor for head in heads if head for tensor in head.tensors)}
    for output in (each for each in reading.model.outputs if each not in read):
        yield f"{output}: only {name} has it, so it is not compared"


def other_forms(
    name: str, heads: Sequence[Head], theirs: Sequence[Head | None], is_twin: bool
) -> Iterator[str]:
    """Say where one model gives logits and the other probabilities."""
    outcome = (
        "so it cannot replace its original" if is_twin else "which are converted to compare them"
    )
    for one, other in zip(heads, theirs, strict=True):
        if not (isinstance(one, Scores) and isinstance(other, Scores) and other.has_margins):
            continue
        if one.are_probabilities != other.are_probabilities:
            form = "probabilities" if other.are_probabilities else "logits"
            yield f"{other.name}: {name} gives {form} instead, {outcome}"


def constant_outputs(pairs: Sequence[Pair], readings: Sequence[Reading]) -> Iterator[str]:
    """Name the outputs in which another model cannot be told from one that is dead."""
    samples, fetch = [dict(each.sample) for each in readings], readings[0].model.device.fetch
    for pair in (each for each in pairs if not each.first.run):
        own, theirs = fetch(pair.first.read(samples)), fetch(pair.second.read(samples))
        if (theirs == theirs[0]).all() and _count_distinct(own) >= _DISTINCT_ANSWERS:
            yield f"{pair.first.head.name}, in which {pair.second.name} gives every seed the same"


def _count_distinct(rows: np.ndarray) -> int:
    return len(np.unique(rows.round(_DIGITS), axis=0))
