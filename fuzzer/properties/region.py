"""The inputs that a proof covers, as flat arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.formula import (
    FALSE,
    Compare,
    Formula,
    Input,
    Missing,
    Sum,
    all_of,
    any_of,
    compare,
    conjuncts,
)
from mutators.device import Batch
from mutators.domain import DerivedDomain, Domain, InputDomain, TableDomain, TokenDomain


@dataclass(frozen=True, eq=False)
class Ball:
    columns: np.ndarray
    centre: np.ndarray
    radius: float
    norm: int
    """1 or 2. A ball of the maximum norm is a box, and so is part of the region's limits."""

    def contains(self, rows: np.ndarray) -> np.ndarray:
        steps = np.nan_to_num(rows[:, self.columns] - self.centre)
        return np.linalg.norm(steps, self.norm, axis=1) <= self.radius


@dataclass(frozen=True, eq=False)
class Region:
    """A box over all of a model's inputs, flattened in order, and what else makes a row valid.

    Rows are float64, and are cast to the model's dtypes as they are given to it.
    """

    domain: Domain
    low: np.ndarray
    high: np.ndarray
    """Both ends belong to it. A column with `low > high` has no number, but may have a gap."""
    whole: np.ndarray
    missing: np.ndarray
    """Per column: whether it may also be NaN."""
    choices: Mapping[int, np.ndarray] = field(default_factory=dict)
    """The sorted values of each category. The box limits them further."""
    groups: tuple[np.ndarray, ...] = ()
    """One-hot groups of columns."""
    balls: tuple[Ball, ...] = ()
    varied: tuple[int, ...] = ()
    """For a two-copy claim: the columns whose second values follow the model's own inputs."""

    @classmethod
    def of(cls, domain: Domain) -> "Region":
        """Every valid input. With no seed to stay near, nothing is frozen and there is no ball."""
        columns, groups = [], []
        choices: dict[int, np.ndarray] = {}
        for space, start in _starts(domain):
            if isinstance(space, TokenDomain | DerivedDomain):
                raise InputError(f"{space.name!r} holds tokens, which no proof covers. Fuzz it.")
            features = space.features if isinstance(space, TableDomain) else ()
            missing = [feature.missing for feature in features] or False
            ends = _per_element(space, space.low), _per_element(space, space.high)
            columns.append(np.broadcast_arrays(*ends, space.whole, missing))
            choices |= {
                start + n: np.unique(f.choices) * 1.0 for n, f in enumerate(features) if f.choices
            }
            for group in dict.fromkeys(feature.group for feature in features if feature.group):
                groups.append(start + np.flatnonzero([f.group == group for f in features]))
        low, high, whole, gaps = map(np.concatenate, zip(*columns, strict=True))
        return cls(domain, low, high, whole, gaps, choices, tuple(groups)).within(low, high)

    def around(self, seed: Batch) -> "Region":
        """What a campaign may reach from one seed, which is a batch of one row."""
        centre = self.rows(seed)[0]
        low, high, missing, balls = self.low.copy(), self.high.copy(), self.missing.copy(), []
        for space, start in _starts(self.domain):
            own = np.arange(start, start + space.size)
            table = space if isinstance(space, TableDomain) else None
            free = table.free if table else np.full(space.size, not space.frozen)
            fixed, gaps = own[~free], np.isnan(centre)
            if table and table.keeps_gaps:
                fixed, missing[own] = own[~free | gaps[own]], False
            missing[fixed] = gaps[fixed]
            low[fixed] = np.where(gaps[fixed], np.inf, centre[fixed])
            high[fixed] = np.where(gaps[fixed], -np.inf, centre[fixed])
            if space.epsilon is not None:
                near = own[free & ~gaps[own] & (table.is_number if table else True)]
                radii = np.broadcast_to(space.radius, space.size)[near - start]
                low[near] = np.maximum(low[near], centre[near] - radii)
                high[near] = np.minimum(high[near], centre[near] + radii)
                if space.norm != "inf":
                    # A ball with a radius per channel lies inside the one with the largest.
                    largest = float(np.max(space.radius))
                    balls.append(Ball(near, centre[near], largest, int(space.norm)))
        return replace(self, low=low, high=high, missing=missing, balls=tuple(balls)).within(
            low, high
        )

    def within(self, low: np.ndarray, high: np.ndarray) -> "Region":
        low, high = np.maximum(self.low, low), np.minimum(self.high, high)
        low, high = np.where(self.whole, (np.ceil(low), np.floor(high)), (low, high)) + 0.0
        for column, values in self.choices.items():
            left = values[(values >= low[column]) & (values <= high[column])]
            low[column], high[column] = left.min(initial=np.inf), left.max(initial=-np.inf)
        return replace(self, low=low, high=high)

    def narrowed(self, formula: Formula) -> tuple["Region", Formula]:
        """Move the conjuncts that bound one input into the box. The rest are given back, or
        `FALSE` if the box is then empty."""
        low, high, missing, rest = self.low.copy(), self.high.copy(), self.missing.copy(), []
        for part in conjuncts(formula):
            if isinstance(part, Missing) and not part.expected:
                missing[part.index] = False
            elif isinstance(part, Missing):
                low[part.index], high[part.index] = np.inf, -np.inf
            elif bound := as_interval(part):
                column, least, most = bound
                low[column], high[column] = max(low[column], least), min(high[column], most)
                missing[column] = False
            else:
                rest.append(part)
        is_same = len(rest) == len(conjuncts(formula))
        region = self if is_same else replace(self.within(low, high), missing=missing)
        return region, FALSE if region.is_empty else all_of(rest)

    def doubled(self, varied: tuple[int, ...]) -> "Region":
        """The region of a two-copy claim, with a second column for each varied feature.

        The outputs are doubled too, so evaluation, Z3, ranges and replay need no second form.
        """
        if not varied:
            return self
        size = len(self.low)
        order = np.array([*range(size), *varied])
        second = np.arange(size)
        second[list(varied)] = size + np.arange(len(varied))
        return Region(
            self.domain,
            self.low[order],
            self.high[order],
            self.whole[order],
            self.missing[order],
            {n: self.choices[column] for n, column in enumerate(order) if column in self.choices},
            (*self.groups, *(second[g] for g in self.groups if np.isin(g, varied).any())),
            (*self.balls, *(replace(ball, columns=second[ball.columns]) for ball in self.balls)),
            varied,
        )

    @property
    def is_empty(self) -> bool:
        return bool(((self.low > self.high) & ~self.missing).any())

    @cached_property
    def rules(self) -> Formula:
        """What the choices and the one-hot groups ask beyond a box of numbers and whole numbers."""
        rules = [compare(Sum.of(*map(Input, group.tolist())), "==", 1) for group in self.groups]
        for column, values in self.choices.items():
            if not (self.whole[column] and (np.diff(values) == 1).all()):
                options = [compare(Input(column), "==", each) for each in values.tolist()]
                if self.missing[column]:
                    options.append(Missing(column))
                rules.append(any_of(options))
        return all_of(rules)

    def contains(self, rows: np.ndarray) -> np.ndarray:
        valid = (rows >= self.low) & (rows <= self.high) & ((rows == np.floor(rows)) | ~self.whole)
        for column, values in self.choices.items():
            valid[:, column] &= np.isin(rows[:, column], values)
        inside = (valid | (np.isnan(rows) & self.missing)).all(axis=1)
        for group in self.groups:
            inside &= rows[:, group].sum(axis=1) == 1
        for ball in self.balls:
            inside &= ball.contains(rows)
        return inside

    def rows(self, batch: Batch) -> np.ndarray:
        parts = (np.asarray(batch[space.name], np.float64) for space in self.domain.inputs)
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    def copies(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows as the model takes them: once, or twice for a two-copy claim."""
        if not self.varied:
            return [rows]
        first, changes = np.split(rows, [-len(self.varied)], axis=1)
        second = first.copy()
        second[:, list(self.varied)] = changes
        return [first, second]

    def batch(self, rows: np.ndarray) -> Batch:
        return {
            space.name: np.ascontiguousarray(
                rows[:, start : start + space.size], space.dtype
            ).reshape(len(rows), *space.shape)
            for space, start in _starts(self.domain)
        }


def as_interval(formula: Formula) -> tuple[int, float, float] | None:
    """The column and the closed interval of floats, if the formula says no more than that."""
    if not isinstance(formula, Compare) or formula.relation == "!=" or len(formula.sum.terms) > 1:
        return None
    factor, weight = formula.sum.terms[0]
    if not isinstance(factor, Input):
        return None
    end = float(-formula.sum.constant / weight)
    if formula.relation == "==":
        return factor.index, end, end
    if formula.relation == "<":
        end = float(np.nextafter(end, -np.inf if weight > 0 else np.inf))
    return (factor.index, -np.inf, end) if weight > 0 else (factor.index, end, np.inf)


def _starts(domain: Domain) -> Iterator[tuple[InputDomain, int]]:
    start = 0
    for space in domain.inputs:
        yield space, start
        start += space.size


def _per_element(space: InputDomain, end: float | tuple[float, ...]) -> np.ndarray:
    # Not `bounds`, which are rounded inward: a limit of 0.1 covers what 0.1 is cast to.
    return np.broadcast_to(space.per_element(end), space.size)
