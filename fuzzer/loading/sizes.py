"""Choose the few sizes at which a campaign is searched, beside the seeds' own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, zip_longest
from math import lcm

from fuzzer.errors import InputError, ModelError, unknown_name
from fuzzer.inputs import InputSpec, plain
from fuzzer.inputs.resizing import Resizer
from fuzzer.inputs.sizes import Axis, Size, Sizes, label
from fuzzer.loading.axes import AxisGroup, axis_groups
from fuzzer.processes.phases import phase
from fuzzer.targets.model import Model
from fuzzer.targets.sizes import answer_of
from mutators.device import Batch
from mutators.domain import Domain

_MOST_SIZES = 24
_SHORT_RANGE = 10  # Every length in it is tried.
_LEAST_HIGH = 4
_MOST_NUMBERS = 1 << 28  # In one input.


@dataclass(frozen=True)
class SizeRequest:
    given: Mapping[str, Sequence[int]]
    """The least and the greatest length, by the name of an axis."""
    varies_free_axes: bool
    inputs: Sequence[InputSpec] = ()
    """With what the spec says of them."""
    twins: Sequence[Model] = ()
    """The conversions that the campaign made itself, whose fixed shapes are no fault."""


class SizePlanner:
    def __init__(
        self, models: Sequence[Model], domain: Domain, seeds: Batch, request: SizeRequest
    ) -> None:
        self._models, self._domain, self._request = models, domain, request
        groups = [each for each in axis_groups(domain, models) if each.length]
        given = {id(_named(name, groups)): ends for name, ends in request.given.items()}
        self._axes: list[Axis] = []
        self._steps: dict[str, int] = {}
        self._kept: list[str] = []
        for group in groups:
            name = next(each for each in group.names if each not in self._steps)
            if ends := given.get(id(group)) or self._default_ends(group):
                _require_possible(name, group, ends[1], request.twins)
                low, high, pads_left = *ends, group.pads_left(seeds)
                self._axes.append(Axis(name, group.places, group.length, low, low, high, pads_left))
                self._steps[name] = lcm(*(each.step for each in group.free))
            elif group.is_free:
                self._kept.append(name)

    def for_the_seeds(self) -> Resizer | None:
        """Give what brings the seeds to the nearest size that was asked for, if they need it."""
        nearest = {a.name: min(max(a.usual, a.low), a.high) for a in self._axes}
        size = {a.name: nearest[a.name] for a in self._axes if nearest[a.name] != a.usual}
        return Resizer(self._domain, self._axes, size) if size else None

    @phase("Finding the sizes that the model takes")
    def plan(self) -> Sizes:
        """Find the smallest sizes that run. All the others are left for the search to try."""
        axes, ladders = [], []
        for axis in (each for each in self._axes if each.low < each.high):
            for_any, for_all = self._smallest(axis)
            axes.append(axis := replace(axis, low=for_any))
            lengths = _lengths(axis, for_all, self._steps[axis.name])
            ladders.append([{axis.name: length} for length in lengths])
        in_turn = chain.from_iterable(zip_longest(_together(axes), *ladders))
        planned = {label(size): size for size in in_turn if size}
        return Sizes(axes, list(planned.values())[:_MOST_SIZES], self._kept)

    def _default_ends(self, group: AxisGroup) -> tuple[int, int] | None:
        request, usual = self._request, group.length
        is_open = group.is_free and not set(request.twins).intersection(group.fixed_by)
        if not (request.varies_free_axes and is_open and any(s.varies for s in group.spaces)):
            return None
        names = {space.name for space in group.tokens}
        entries = (spec.entry for spec in request.inputs if spec.name in names and spec.entry)
        high = min(
            (entry.max_length for entry in entries if entry.max_length),
            default=max(2 * usual, _LEAST_HIGH),
        )
        high = min([high, *(each.high for each in group.free if each.high)])
        low = max([1, *(each.low for each in group.free), *(s.min_length for s in group.tokens)])
        return min(low, usual), max(high, usual)

    def _smallest(self, axis: Axis) -> tuple[int, int]:
        """Give the least length that some model takes, and the least that all do."""

        @cache
        def takes(model: Model, length: int) -> bool:
            row = Resizer(self._domain, [axis], {axis.name: length})(self._models[0].row)
            return not isinstance(answer_of(model, row), ModelError)

        step = self._steps[axis.name]
        for_any = _least(axis, step, lambda n: any(takes(model, n) for model in self._models))
        return for_any, _least(axis, step, lambda n: all(takes(m, n) for m in self._models))


def _least(axis: Axis, step: int, runs: Callable[[int], bool]) -> int:
    """Climb from the floor, where a run is cheap, and then bisect.

    Powers of two and halves of the seeds' length also suit a model that takes only multiples.
    """
    lengths = range(axis.floor + (axis.usual - axis.floor) % step, axis.usual + 1, step)
    bits = range(axis.usual.bit_length())
    rungs = {lengths[0], *(1 << n for n in bits), *(axis.usual >> n for n in bits)}
    below, above = -1, len(lengths) - 1
    for rung in sorted(lengths.index(each) for each in rungs if each in lengths)[:-1]:
        if runs(lengths[rung]):
            above = rung
            break
        below = rung
    while above - below > 1:
        middle = (below + above) // 2
        below, above = (below, middle) if runs(lengths[middle]) else (middle, above)
    return lengths[above]


def _lengths(axis: Axis, least_for_all: int, step: int) -> list[int]:
    """Give the lengths to try along one axis, the most telling first.

    A neighbour of the seeds' length shows what tracing has baked in. The ends show empty
    reductions and short tables, and the rest has both odd lengths and multiples.
    """
    usual, low, high = axis.usual, axis.low, axis.high
    wanted = [usual - step, low, min(2 * usual, high), usual + step, least_for_all, high]
    wanted += [low + step, usual // 2, low + 2 * step, 3 * usual // 2]
    wanted += [(usual << n) + 1 for n in range(2, (high // usual).bit_length())]
    wanted += range(low, high + 1) if high - low <= _SHORT_RANGE else ()
    wanted = [length - (length - usual) % step for length in wanted]
    return [each for each in dict.fromkeys(wanted) if low <= each <= high and each != usual]


def _together(axes: Sequence[Axis]) -> Iterator[Size]:
    """Give sizes that change every axis, as a model may need some of them to be equal."""
    rules: list[Callable[[Axis], int]] = [
        lambda axis: axis.usual - 1,
        lambda axis: axis.low,
        lambda axis: axis.usual // 2,
        lambda axis: 2 * axis.usual if len(axes) < 3 else 5 * axis.usual // 4,
    ]
    for rule in rules if len(axes) > 1 else ():
        lengths = ((axis, min(max(rule(axis), axis.floor), axis.high)) for axis in axes)
        yield {axis.name: length for axis, length in lengths if length != axis.usual}


def _named(name: str, groups: Sequence[AxisGroup]) -> AxisGroup:
    found = [group for group in groups if name in group.names]
    found = found or [group for group in groups if plain(name) in map(plain, group.names)]
    if not found:
        raise unknown_name("axis for --size", name, [n for each in groups for n in each.names])
    if len(found) > 1:
        places = " or ".join(group.names[-1] for group in found)
        raise InputError(f"--size {name}: several axes have that name. Write {places}.")
    return found[0]


def _require_possible(name: str, group: AxisGroup, high: int, twins: Sequence[Model]) -> None:
    if twin := next((each for each in twins if each in group.fixed_by), None):
        raise InputError(
            f"--size {name}: the {twin.name} twin is made for the seeds' shapes. "
            "Convert the model yourself, and name that file in --against."
        )
    if max(space.size for space in group.spaces) // group.length * high > _MOST_NUMBERS:
        raise InputError(
            f"With {name} at {high:,}, an input has more than {_MOST_NUMBERS:,} numbers. "
            f"Give less, as in --size {name} 1 {group.length}."
        )
