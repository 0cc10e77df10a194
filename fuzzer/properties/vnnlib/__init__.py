"""VNN-LIB files, 1.0 and 2.0: assertions over inputs and outputs that describe counterexamples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.cases import EVERYWHERE, Box, Case
from fuzzer.properties.formula import (
    TRUE,
    Claim,
    Formula,
    Input,
    Output,
    all_of,
    any_of,
    conjuncts,
    negated,
    reads_outputs,
)
from fuzzer.properties.vnnlib.declarations import Tensor
from fuzzer.properties.vnnlib.reader import Conjunction, Reader
from fuzzer.properties.vnnlib.syntax import Text


@dataclass(frozen=True, eq=False)
class VnnLib:
    path: Path
    low: np.ndarray
    high: np.ndarray
    """A box around every input that the file allows. The claims do not repeat these limits."""
    outputs: int
    tensors: Sequence[Tensor]
    """Those that a file of version 2 declares, with those of a second copy of the network."""
    varied: tuple[int, ...]
    """All the inputs, if there is such a copy."""
    shared: Formula
    union: Sequence[Conjunction]
    """A counterexample meets `shared`, and one of these."""

    @cached_property
    def cases(self) -> list[Case]:
        """A claim for each box. If all hold, the assertions are what VNN-LIB calls `unsat`."""
        boxes: dict[bytes, tuple[Box, list[Formula]]] = {}
        for box, rest in self.union:
            boxes.setdefault(b"".join(map(np.ndarray.tobytes, box)), (box, []))[1].append(rest)
        claim = cache(self._claim)
        cases = [Case(claim(any_of(rests)), box) for box, rests in boxes.values()]
        return cases or [Case(Claim(TRUE))]

    @cached_property
    def claim(self) -> Claim:
        """All the cases as one claim, which is slow to build if they have millions of limits."""
        return self._claim(any_of(each.formula for each in self.union))

    def _claim(self, own: Formula) -> Claim:
        parts = [(part, reads_outputs(part)) for part in conjuncts(all_of([self.shared, own]))]
        condition = all_of(part for part, reads in parts if not reads)
        unsafe = all_of(part for part, reads in parts if reads)
        return Claim(negated(unsafe), condition, self.varied)


def read_vnnlib(path: Path) -> VnnLib:
    """Read a VNN-LIB file, which may be gzipped."""
    reader = Reader(Text(path))
    declared, copies = reader.declared, len(reader.declared.networks) or 1
    inputs, outputs = declared.count(Input), declared.count(Output)
    *others, union = sorted(reader.unions, key=len) or [[Conjunction(EVERYWHERE, TRUE)]]
    formulas = (any_of(each.formula for each in other) for other in others)
    shared = Conjunction.of([reader.shared.box], [reader.shared.rest, *formulas])
    union = [each for each in union if not each.is_impossible]
    box = Box.intersection([shared.box, Box.hull([each.box for each in union])])
    low, high = box.ends(inputs)
    if shared.is_impossible or box.is_empty or not union:
        union = []
    elif (unbounded := np.flatnonzero(np.isinf(low) | np.isinf(high))).size:
        name = declared.name_of(unbounded[0])
        raise InputError(f"{path} leaves {name} unbounded. Assert a lower and an upper limit.")
    elif not any(reads_outputs(each.rest) for each in (shared, *union)):
        raise InputError(f"{path} asserts nothing of the outputs. Is it cut short?")
    low, high = low.reshape(copies, -1).min(axis=0), high.reshape(copies, -1).max(axis=0)
    tensors, varied = list(declared.tensors.values()), tuple(range(len(low) * (copies - 1)))
    asserted = shared.formula if varied else shared.rest
    return VnnLib(path, low, high, outputs // copies, tensors, varied, asserted, union)
