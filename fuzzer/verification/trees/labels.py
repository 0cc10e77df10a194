"""An ONNX classifier gives its label before its scores, and the proofs have a class after them."""

from dataclasses import replace
from typing import overload

import numpy as np

from fuzzer.properties.formula import (
    Compare,
    Factor,
    Formula,
    Operation,
    Output,
    Sum,
    with_atoms,
)
from fuzzer.verification.trees.links import Scorer


def in_own_order(outputs: np.ndarray, read: Scorer) -> np.ndarray:
    """Reorder the model's outputs, for one copy or two."""
    if not read.link.labels or outputs.shape[-1] % read.output_count:
        return outputs
    return np.roll(outputs.reshape(-1, read.output_count), -1, axis=1).reshape(outputs.shape)


@overload
def renumbered(part: Sum, read: Scorer) -> Sum: ...
@overload
def renumbered(part: Formula, read: Scorer) -> Formula: ...
def renumbered(part: Sum | Formula, read: Scorer) -> Sum | Formula:
    """Say of the reordered outputs what `part` says of the model's."""
    if not read.link.labels:
        return part
    count = read.output_count

    def moved(factor: Factor) -> Factor:
        if isinstance(factor, Operation):
            return Operation(factor.symbol, summed(factor.left), summed(factor.right))
        if isinstance(factor, Output):
            return Output(factor.index // count * count + (factor.index - 1) % count)
        return factor

    def summed(each: Sum) -> Sum:
        return replace(each, terms=tuple((moved(factor), weight) for factor, weight in each.terms))

    if isinstance(part, Sum):
        return summed(part)
    return with_atoms(
        part, lambda a: replace(a, sum=summed(a.sum)) if isinstance(a, Compare) else a
    )
