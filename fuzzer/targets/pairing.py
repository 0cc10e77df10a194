"""Give one model's inputs to another, whose names, layouts or features may differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.inputs import InputSpec, are_numbered, identifier, plain, shape_text
from mutators.device import Array, Batch, namespace
from mutators.domain import Domain, InputDomain, TableDomain
from mutators.domain.tensor import LAST

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Converts rows from one shape to another, by moving axes and then reshaping."""

    before: Shape
    after: Shape
    axes: Shape = ()
    """The new order of the axes that are longer than 1; empty if they keep theirs."""

    @classmethod
    def between(cls, given: Shape, wanted: Sequence[int | None]) -> "Layout | None":
        """Find a sure layout: axes of length 1, a flat row, or channels on one end."""
        long, size = tuple(length for length in given if length != 1), prod(given)
        orders = [(), *cls.channel_moves(len(long))]
        for axes in orders:
            lengths = [long[axis] for axis in axes] or list(long)
            for candidate in ([list(given)] if not axes else []) + [lengths]:
                if shape := _filled(candidate, wanted):
                    return cls(given, shape, axes)
        others = [length for length in wanted if length != 1]
        is_flat = min(len(long), len(others)) <= 1 and max(len(long), len(others)) <= 2
        known = tuple(length or 0 for length in wanted)
        return cls(given, known) if is_flat and prod(known) == size else None

    @staticmethod
    def channel_moves(rank: int) -> list[Shape]:
        last = rank - 1
        return [(last, *range(last)), (*range(1, rank), 0)] if rank > 1 else []

    @property
    def sources(self) -> dict[int, int]:
        """For each axis of `after` that is one of `before`, its place there."""
        if self.before == self.after and not self.axes:
            return {axis: axis for axis in range(len(self.before))}
        before, after = ([n for n, each in enumerate(s) if each != 1] for s in self._ends)
        before = [before[axis] for axis in self.axes] or before
        is_kept = [self.before[n] for n in before] == [self.after[n] for n in after]
        return dict(zip(after, before, strict=True)) if is_kept else {}

    def resized(self, before: Shape) -> "Layout":
        """Give the same conversion for rows whose axes have other lengths."""
        if before == self.before:
            return self
        sources = self.sources
        after = tuple(before[sources[n]] if n in sources else m for n, m in enumerate(self.after))
        order = [source for source in sources.values() if before[source] != 1]
        return Layout(before, after, tuple(map(sorted(order).index, order)) if self.axes else ())

    @property
    def _ends(self) -> tuple[Shape, Shape]:
        return self.before, self.after

    def forward(self, rows: Array) -> Array:
        if self.axes:
            rows = _permuted(rows.reshape(len(rows), *self._long), self.axes)
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
        return rows.reshape(len(rows), *self.after)

    def back(self, rows: Array) -> Array:
        if self.axes:
            rows = rows.reshape(len(rows), *(self._long[axis] for axis in self.axes))
            rows = _permuted(rows, np.argsort(self.axes).tolist())
        return rows.reshape(len(rows), *self.before)

    @property
    def _long(self) -> Shape:
        return tuple(length for length in self.before if length != 1)


def _permuted(rows: Array, axes: Sequence[int]) -> Array:
    return namespace(rows).permute_dims(rows, (0, *(axis + 1 for axis in axes)))


def _filled(lengths: Sequence[int], wanted: Sequence[int | None]) -> Shape | None:
    """`wanted` with its open lengths taken from `lengths`, if the two agree."""
    places = [n for n, each in enumerate(wanted) if each != 1 or len(wanted) == len(lengths)]
    if len(places) != len(lengths):
        return None
    shape = dict(zip(places, lengths, strict=True))
    agrees = all(wanted[place] in (None, length) for place, length in shape.items())
    return tuple(shape.get(place, 1) for place in range(len(wanted))) if agrees else None


@dataclass(frozen=True)
class _Link:
    space: InputDomain
    spec: InputSpec
    layout: Layout
    column: int | None = None
    """The one column of a table that the input takes, if it is named after it."""

    def forward(self, rows: Array) -> Array:
        if self.column is not None:
            rows = rows.reshape(len(rows), -1)[:, [self.column]]
            if np.dtype(self.spec.dtype).kind != "f" and np.isnan(rows).any():
                raise ValueError(f"the input {self.spec.name!r} takes integers, and so has no gaps")
        elif self.is_recoded:
            from fuzzer.inputs.tables import table_seeds

            rows = table_seeds(self.space.present(rows), [self.spec], False, "The seeds")[0][
                self.spec.name
            ]
        xp, dtype = namespace(rows), self.spec.dtype
        return xp.astype(self.layout_of(rows).forward(rows), getattr(xp, dtype, dtype), copy=False)

    def layout_of(self, rows: Array) -> Layout:
        return self.layout if self.is_recoded else self.layout.resized(tuple(rows.shape[1:]))

    @property
    def is_recoded(self) -> bool:
        """Whether the other model orders its features, or codes its categories, in another way."""
        if self.column is not None or not _has_names(self.space, self.spec):
            return self.column is not None
        own = [(plain(each.name), each.labels) for each in getattr(self.space, "features", ())]
        return own != [(plain(each.name), each.codes) for each in self.spec.features]


class Pairing:
    """Translates batches of a domain for a model that was not the one it was made for."""

    def __init__(self, domain: Domain, specs: Sequence[InputSpec], name: str) -> None:
        self._links = [_link(spec, domain, len(specs), name) for spec in specs]
        if len({(link.space.name, link.column) for link in self._links}) < len(specs):
            raise InputError(f"{name} has more inputs than the seeds give. {_WRAP}")

    def forward(self, batch: Batch) -> Batch:
        return {k.spec.name: k.forward(batch[k.space.name]) for k in self._links}

    def back(self, gradients: Batch, batch: Batch) -> Batch:
        links = (k for k in self._links if k.spec.name in gradients and not k.is_recoded)
        return {
            k.space.name: k.layout_of(batch[k.space.name]).back(gradients[k.spec.name])
            for k in links
        }

    def source_axes(self, name: str) -> dict[int, tuple[str, int]]:
        """Give the domain's input and axis behind each axis of one of the model's inputs."""
        link = next(each for each in self._links if each.spec.name == name)
        if link.column is not None:
            return {}
        sources, extra = link.layout.sources, len(link.layout.after) - len(link.spec.shape)
        return {axis - extra: (link.space.name, source) for axis, source in sources.items()}


_WRAP = "Call it from a function that takes the seeds as they are, and name that as FILE.py:NAME."


def _has_names(space: InputDomain, spec: InputSpec) -> bool:
    return isinstance(space, TableDomain) and not are_numbered(spec.features)


def _column_link(spec: InputSpec, domain: Domain) -> _Link | None:
    """Link an input to the column of numbers that it is named after."""
    for space in domain.inputs:
        for column, feature in enumerate(getattr(space, "features", ())):
            is_named = plain(spec.name) in (plain(feature.name), identifier(feature.name))
            is_held = not feature.labels and (feature.whole or np.dtype(spec.dtype).kind == "f")
            if is_named and is_held and (layout := Layout.between((1,), spec.shape)):
                return _Link(space, spec, layout, column)
    return None


def _link(spec: InputSpec, domain: Domain, count: int, name: str) -> _Link:
    named = [space for space in domain.inputs if plain(space.name) == plain(spec.name)]
    if count > 1 and not named and (link := _column_link(spec, domain)):
        return link
    links = []
    for space in named or domain.inputs:
        shape, own = space.shape, spec
        if isinstance(space, TableDomain) and _has_names(space, spec):
            # Categories that a spec coded for the model keep the spec's codes.
            codes = {each.name: each.labels for each in space.features}
            coded = (replace(f, codes=f.codes or codes.get(f.name, ())) for f in spec.features)
            shape, own = (len(spec.features),), replace(spec, features=tuple(coded))
        holds_values = np.dtype(spec.dtype).kind == "f" or np.all(space.whole)
        # What looks like a fixed batch may be the first axis of a model that has no batch.
        layout = Layout.between(shape, spec.shape) or Layout.between(
            shape, (spec.batch or 1, *spec.shape)
        )
        if holds_values and layout:
            links.append(_Link(space, own, layout))
    if len(links) > 1 and count > 1:
        links = [link for link in links if link.space.dtype == spec.dtype]
    if len(links) != 1:
        given = ", ".join(f"{s.name} {s.dtype}{shape_text(s.shape)}" for s in domain.inputs)
        how_many = "several" if links else "none"
        raise InputError(f"{name} takes {spec}, which fits {how_many} of: {given}. {_WRAP}")
    return links[0]


class Translated:
    """A runner that takes the domain's batches."""

    def __init__(self, runner: Any, pairing: Pairing) -> None:
        self._runner, self._forward, self._back = runner, pairing.forward, pairing.back

    def describe(self, row: Batch) -> Graph:
        return self._runner.describe(self._forward(row))

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._runner.run(self._forward(batch), names, as_written)

    def predict(self, row: Batch) -> Batch:
        return self._runner.predict(self._forward(row))

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        return self._back(self._runner.pullback(self._forward(batch), cotangents), batch)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._runner.pullback_to(self._forward(batch), cotangents, tensors)


def channels_first(space: InputDomain) -> InputSpec:
    shape = space.shape
    if space.image == LAST and len(shape) == 3:
        shape = (shape[-1], *shape[:-1])
    return InputSpec(space.name, space.dtype, shape)
