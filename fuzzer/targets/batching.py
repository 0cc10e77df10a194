"""Models whose batch axis is fixed at several rows, or absent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fuzzer.graph import Graph, gradient_source
from fuzzer.graph.summaries import summarised
from fuzzer.inputs import InputSpec
from fuzzer.targets import Target
from mutators.device import Batch, flat, namespace, row_count, take_rows


def batch_specs(whole: Sequence[InputSpec]) -> list[InputSpec]:
    """Take the batch axis off each input's declared shape, if it seems to have one."""
    firsts = {spec.shape[:1] for spec in whole}
    is_shared = len(firsts) == 1 and any(len(spec.shape) > 1 for spec in whole)
    return [
        replace(spec, shape=spec.shape[1:], batch=spec.shape[0])
        if spec.shape
        and (is_shared or spec.shape[0] is None or (spec.shape[0] == 1 < len(spec.shape)))
        else replace(spec, batch=0)
        for spec in whole
    ]


def batched(target: Target, row: Batch) -> Any:
    """Wrap `target` so that it takes rows. It may still refuse more than one."""
    given = (s for s in target.inputs if s.name in row)  # An estimator takes a table by any name.
    bare = {s.name for s in given if s.batch == 0 or row[s.name].ndim - 1 > len(s.shape)}
    size = max((spec.batch or 1 for spec in target.inputs), default=1)
    return _NoBatch(target, bare) if bare else FixedBatch(target, size) if size > 1 else target


def joined_rows(parts: Sequence[Batch]) -> Batch:
    """Join batches. Rows of unequal size repeat their elements, so no new value appears."""
    joined = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if len({each.shape[1:] for each in arrays}) > 1:
            arrays = [flat(each) for each in arrays]
            columns = np.arange(max(each.shape[1] for each in arrays))
            arrays = [
                a[:, columns % a.shape[1]]
                if a.shape[1]
                else np.zeros((len(a), len(columns)), a.dtype)
                for a in arrays
            ]
        joined[name] = namespace(arrays[0]).concat(arrays)
    return joined


class _Wrapper:
    def __init__(self, target: Any) -> None:
        self._target = target

    def describe(self, row: Batch) -> Graph:
        self._graph: Graph = self._target.describe(self._native(row))
        return self._graph

    def predict(self, row: Batch) -> Batch:
        return self._target.predict(self._native(row))

    def _native(self, batch: Batch) -> Batch:
        raise NotImplementedError


class _NoBatch(_Wrapper):
    def __init__(self, target: Target, bare: set[str]) -> None:
        super().__init__(target)
        self._bare = bare

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._target.run(self._native(batch), names, as_written)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        gradients = self._target.pullback(self._native(batch), cotangents)
        return {name: values.reshape(batch[name].shape) for name, values in gradients.items()}

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._target.pullback_to(self._native(batch), cotangents, tensors)

    def _native(self, batch: Batch) -> Batch:
        return {
            n: rows.reshape(rows.shape[1:]) if n in self._bare else rows
            for n, rows in batch.items()
        }


class FixedBatch(_Wrapper):
    """Runs full batches, filling the last with copies."""

    def __init__(self, target: Target, size: int) -> None:
        super().__init__(target)
        self._size = size

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        results = [
            self._target.run(self._native(p), names, as_written) for p in self._pieces(batch)
        ]
        sources = {name: gradient_source(name) or summarised(name) for name in results[0]}
        varying = [name for name, source in sources.items() if source in self._graph.varying]
        return results[0] | self._joined(results, varying, row_count(batch))

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return self._pulled(self._target.pullback, batch, cotangents)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._pulled(partial(self._target.pullback_to, tensors=tensors), batch, cotangents)

    def _pulled(self, pull: Callable[..., Batch], batch: Batch, cotangents: Batch) -> Batch:
        pieces = zip(self._pieces(batch), self._pieces(cotangents), strict=True)
        results = [pull(*map(self._native, piece)) for piece in pieces]
        return self._joined(results, list(results[0]), row_count(batch))

    def _pieces(self, batch: Batch) -> list[Batch]:
        starts = range(0, row_count(batch), self._size)
        return [take_rows(batch, slice(start, start + self._size)) for start in starts]

    def _native(self, batch: Batch) -> Batch:
        rows = row_count(batch)
        return batch if rows == self._size else take_rows(batch, np.arange(self._size) % rows)

    def _joined(self, results: list[Batch], names: list[str], rows: int) -> Batch:
        """Join the results of several calls.

        A tensor with its batch on another axis is left whole, and so is run row by row.
        """
        return {
            name: namespace(results[0][name]).concat([result[name] for result in results])[:rows]
            for name in names
            if results[0][name].shape[:1] == (self._size,)
        }


def single_rows(inputs: Sequence[InputSpec], sample: Batch) -> Iterator[Batch]:
    """Yield one row at a time, in the shape that `inputs` declare."""
    batches = {spec.name: spec.batch for spec in inputs}
    for row in range(row_count(sample)):
        yield {
            name: rows[row]
            if batches.get(name) == 0
            else np.repeat(rows[row : row + 1], batches.get(name) or 1, axis=0)
            for name, rows in sample.items()
        }
