"""An ONNX file that takes strings, as an exported pipeline does, run as a model of one table."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph import Graph, Op
from fuzzer.inputs import Entry, InputSpec
from fuzzer.targets import Traits
from fuzzer.targets.batching import batched
from fuzzer.targets.columns import Columns, words
from fuzzer.targets.onnx.lineage import Lineage
from mutators.device import HOST, Batch
from mutators.domain import Domain

STRING = "object"
"""The dtype of an input of strings."""
_ROWS = "(rows)"
_GAPS = ("", "nan", "None")
"""How exporters write the category of a missing value. A string tensor has no NaN."""


class OnnxTable:
    device = HOST

    def __init__(self, inner: Any) -> None:
        """`inner` is the `OnnxTarget`, whose inputs become the table's columns."""
        self.inner, self.environment, self.model = inner, inner.environment, inner.model
        specs: Sequence[InputSpec] = inner.inputs
        ends = np.cumsum([0, *(prod(_shape(spec)) for spec in specs)])
        self._places = {
            spec.name: np.arange(start, end).reshape(_shape(spec))
            for spec, start, end in zip(specs, ends, ends[1:], strict=False)
        }
        keys: dict[int, list[str]] = {column: [] for column in range(ends[-1])}
        for turn in Lineage(inner.model, {n: p[None] for n, p in self._places.items()}).turns:
            keys[turn.column] += (each for each in turn.values if isinstance(each, str))
        self._gaps = [next((gap for gap in _GAPS if gap in own), "") for own in keys.values()]
        features = tuple(
            _feature(spec, n, place, keys[place], len(specs) == 1)
            for spec in specs
            for n, place in enumerate(self._places[spec.name].ravel().tolist())
        )
        self.inputs = [
            InputSpec("x", "float64", (len(features),), features=features, takes_missing=True)
        ]
        self.traits: Traits = replace(inner.traits, may_be_trees=True)

    def use_domain(self, domain: Domain) -> None:
        self._columns = Columns(self.inputs[0].features, domain)

    def feed(self, batch: Batch) -> Batch:
        """Give each of the file's inputs its columns."""
        numbers, features, fed = self._columns.numbers(batch), self._columns.features, {}
        for spec in self.inner.inputs:
            places = self._places[spec.name]
            if spec.dtype == STRING:
                columns = [words(features[n], numbers[:, n], self._gaps[n]) for n in places.flat]
                fed[spec.name] = np.stack(columns, axis=1).reshape(-1, *places.shape)
            elif np.dtype(spec.dtype).kind != "f" and np.isnan(numbers[:, places]).any():
                raise ValueError(f"the input {spec.name!r} takes integers, and so has no gaps")
            else:
                fed[spec.name] = np.ascontiguousarray(numbers[:, places], spec.dtype)
        return fed

    def tap(self, fed: Batch, name: str) -> np.ndarray:
        return self.inner.tap(fed, name)

    def describe(self, row: Batch) -> Graph:
        self._native = batched(self.inner, self.feed(row))
        graph = self._native.describe(self.feed(row))
        split = Op("columns", "columns", (_ROWS,), tuple(graph.inputs.values()))
        return replace(graph, ops=(split, *graph.ops), inputs={self._columns.space.name: _ROWS})

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        inner = tuple(name for name in names if name != _ROWS)
        found = self._native.run(self.feed(batch), inner, as_written)
        return found | ({_ROWS: batch[self._columns.space.name]} if _ROWS in names else {})

    def predict(self, row: Batch) -> Batch:
        return self._native.predict(self.feed(row))


def _shape(spec: InputSpec) -> tuple[int, ...]:
    return tuple(length or 1 for length in spec.shape)


def _feature(spec: InputSpec, number: int, place: int, keys: list[str], is_alone: bool) -> Entry:
    """An input of one column gives it its name. The columns of a wider one are numbered."""
    name = f"f{place}" if is_alone else f"{spec.name}_{number}"
    name = spec.name if prod(_shape(spec)) == 1 else name
    if spec.dtype == STRING:
        codes = (key for key in dict.fromkeys(keys) if key not in (*_GAPS, "missing_value"))
        return Entry(name, "category", codes=tuple(codes))
    return Entry(name, {"b": "bool", "i": "int", "u": "int"}.get(np.dtype(spec.dtype).kind))
