"""Build the domain from the seeds, the spec and the user's options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs import InputSpec, is_label, plain
from fuzzer.inputs.channels import plain_numbers
from fuzzer.inputs.nearness import constrained, with_categories_kept, with_default_epsilon
from fuzzer.inputs.scaling import Range
from fuzzer.inputs.seeds import Seeds
from fuzzer.inputs.spaces import table_space, tensor_space, token_space
from fuzzer.inputs.structure import with_found_structure
from fuzzer.inputs.texts import Wording, with_wording
from fuzzer.inputs.unseen import with_unseen
from mutators.domain import DerivedDomain, Domain, InputDomain, TableDomain, TextDomain, TokenDomain
from mutators.domain.weights import WEIGHTS

T = TypeVar("T")
PerInput: TypeAlias = T | Mapping[str | None, T] | None
"""One value, or values by name; the key None serves the inputs that are not named."""

Radius: TypeAlias = float | Sequence[float]
"""One, or one per channel."""

NORMS = ("inf", "2", "1")
_OF_TOKENS = ("token_type_ids", "segment_ids", "position_ids")


@dataclass(frozen=True)
class Limits:
    """The options that shape the domain. Names are of inputs, or of a table's features.

    The range and the epsilon apply before the seeds are standardised.
    """

    range: PerInput[Range] = None
    epsilon: PerInput[Radius] = None
    norm: str = "inf"
    mutate: Sequence[str] = ()
    freeze: Sequence[str] = ()
    constraint: str | None = None
    size: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The least and the greatest length of some axes."""
    fixed_size: bool = False
    """Whether all other axes keep the seeds' lengths."""
    stay_near: bool = False
    """Whether an input that is given no epsilon gets a small one."""
    keep_categories: bool = False
    tries_unseen: bool = False
    """Whether a model that is given categories as they are also gets some that it never saw."""
    wording: Wording = "free"
    must_vary: bool = True
    is_norm_given: bool = False

    def needs_epsilon(self, space: InputDomain) -> bool:
        """Say whether an input gets a default one. Two models should agree on any text."""
        return self.stay_near and not (isinstance(space, TextDomain) and self.wording == "extreme")

    def suit(self, space: InputDomain) -> bool:
        """Say whether a domain that was built for another objective serves this one as it is."""
        if isinstance(space, TextDomain) and space.keeps_meaning != (
            self.wording == "same meaning"
        ):
            return False
        if isinstance(space, TableDomain) and space.unseen and not self.tries_unseen:
            return False
        return space.epsilon is not None or not self.needs_epsilon(space)

    def range_of(self, *names: str) -> Range | None:
        ranges = by_plain_name(self.range)
        return next((ranges[key] for key in (*map(plain, names), None) if key in ranges), None)


def norm_key(norm: str | float) -> str:
    """A key that is the same however one norm is written: 2, 2.0 and L2."""
    return str(norm).lower().removeprefix("l").removesuffix(".0").replace("infinity", "inf")


def whole_sizes(given: Any) -> dict[str, list[int]]:
    """Check what `--size` was given."""
    if not isinstance(given, Mapping):
        raise InputError(f"size={given!r} is not valid. Write size={{AXIS: (LOW, HIGH)}}.")
    for axis, ends in given.items():
        is_pair = np.shape(ends) == (2,) and np.asarray(ends).dtype.kind in "iuf"
        if not (is_pair and 1 <= ends[0] <= ends[1] < np.inf and not np.mod(ends, 1).any()):
            raise InputError(f"--size {axis} needs two whole numbers from 1 up, low first.")
    return {axis: list(map(int, ends)) for axis, ends in given.items()}


def by_plain_name(option: PerInput[T]) -> dict[str | None, T]:
    values = {} if option is None else option if isinstance(option, Mapping) else {None: option}
    return {name and plain(name): value for name, value in values.items()}


def build_domain(seeds: Seeds, limits: Limits) -> Domain:
    ranges = by_plain_name(limits.range)
    epsilons: dict[str | None, Any] = by_plain_name(limits.epsilon)
    mutate, freeze = set(map(plain, limits.mutate)), set(map(plain, limits.freeze))
    _check(seeds.inputs, limits, ranges, epsilons)
    specs = with_found_structure(seeds, mutate | freeze)
    annotations = {plain(spec.name) for spec in specs if _is_annotation(spec, specs)}
    floats = {
        plain(spec.name) for spec in specs if np.dtype(spec.dtype).kind == "f" and not _source(spec)
    } - annotations

    spaces: dict[str, InputDomain] = {}
    unbounded = set()
    for spec in (spec for spec in specs if not _source(spec)):
        name, entry = plain(spec.name), spec.entry
        described = bool(entry or spec.features)
        is_beside = name in annotations or (name not in floats and bool(floats))
        is_kept = is_beside and not described and name not in mutate
        frozen = name in freeze or is_kept or bool(entry and entry.frozen and name not in mutate)
        # An unnamed range or epsilon is in the floats' units, and would make no sense for a label.
        takes_unnamed = not frozen and (name in floats or not floats - freeze)
        given = ranges.get(name, ranges.get(None) if takes_unnamed else None)
        epsilon = epsilons.get(name, epsilons.get(None) if takes_unnamed else None)
        if epsilon is None:
            unbounded.add(spec.name)
        epsilon = None if epsilon is None or np.all(np.isinf(epsilon)) else _as_given(epsilon)
        common = {"frozen": frozen, "epsilon": epsilon, "norm": limits.norm}
        if spec.features:
            features = tuple(
                replace(f, frozen=False) if plain(f.name) in mutate else f for f in spec.features
            )
            by_feature = {key: value for key, value in (ranges | {None: given}).items() if value}
            table = table_space(
                replace(spec, features=features), seeds, by_feature, freeze, **common
            )
            spaces[spec.name] = with_unseen(table, features) if limits.tries_unseen else table
        elif entry and entry.type in ("tokens", "text"):
            if epsilon is not None and (np.size(epsilon) > 1 or epsilon % 1):
                raise InputError(
                    f"{spec.name!r} holds tokens, so --epsilon counts edits. Give a whole number."
                )
            spaces[spec.name] = replace(token_space(spec, seeds, given, **common), epsilon=epsilon)
        else:
            spaces[spec.name] = tensor_space(spec, seeds, given, **common)
        spaces[spec.name] = _in_model_units(spaces[spec.name])
    if limits.constraint:
        spaces = {s.name: s for s in constrained(list(spaces.values()), limits.constraint)}
    for name, space in spaces.items():
        if limits.keep_categories:
            space = with_categories_kept(space, mutate)
        if limits.needs_epsilon(space) and name in unbounded and space.varies:
            space = with_default_epsilon(space, seeds.rows[name], seeds.are_pictures)
        if isinstance(space, TextDomain):
            has_limit = any(s.name == name and s.entry and s.entry.max_length for s in specs)
            space = with_wording(space, seeds.rows[name], limits.wording, has_limit)
        spaces[name] = _with_feature_radii(space, epsilons)
    domain = Domain([spaces.get(spec.name) or _derived_space(spec, spaces) for spec in specs])
    if limits.must_vary and not (domain.mutable or WEIGHTS in mutate):
        reasons = "; ".join(f"{space.name!r} {_why_fixed(space)}" for space in spaces.values())
        raise InputError(f"Nothing can vary: {reasons}. Use --range, --epsilon or --mutate.")
    return domain


def _check(
    specs: Sequence[InputSpec],
    limits: Limits,
    ranges: Mapping[str | None, Range],
    epsilons: Mapping[str | None, Radius],
) -> None:
    if limits.norm not in NORMS:
        raise unknown_name("norm", limits.norm, NORMS)
    everything = [spec.name for spec in specs] + [f.name for spec in specs for f in spec.features]
    for name in filter(None, (*limits.mutate, *limits.freeze, *ranges, *epsilons)):
        is_weights = name in limits.mutate and plain(name) == WEIGHTS
        if plain(name) not in map(plain, everything) and not is_weights:
            raise unknown_name("input", name, everything)
    if both := set(limits.mutate) & set(limits.freeze):
        raise InputError(f"{both.pop()!r} is given to both --mutate and --freeze. Choose one.")
    for radius in epsilons.values():
        if not (np.size(radius) and np.all(np.greater_equal(radius, 0))):
            raise InputError(f"--epsilon {radius} is not a distance. Give a number from 0 up.")


def _is_annotation(spec: InputSpec, specs: Sequence[InputSpec]) -> bool:
    """Whether it only says something of another input: a label, or the segment of each token."""
    name = plain(spec.name)
    # A model that declares floats called `y` may well mean a second operand.
    if name == "y" and "float" in spec.dtype and not (spec.entry and spec.entry.frozen):
        return False
    return is_label(spec, specs) or (len(specs) > 1 and name in _OF_TOKENS)


def _as_given(epsilon: Radius) -> Any:
    numbers = np.ravel(epsilon).tolist()
    return tuple(numbers) if len(numbers) > 1 else numbers[0]


def _in_model_units(space: InputDomain) -> InputDomain:
    """Convert a space's epsilon from the user's units to the model's."""
    if space.epsilon is None or (space.std == 1 and not isinstance(space.epsilon, tuple)):
        return space
    radii = np.divide(space.epsilon, np.abs(space.std))
    if np.isinf(radii).any():
        if space.norm != "inf":
            raise InputError("Only --norm inf takes an --epsilon of inf for some channels.")
        radii = np.where(np.isinf(radii), np.subtract(space.high, space.low), radii)
    return replace(space, epsilon=plain_numbers(radii))


def _with_feature_radii(space: InputDomain, epsilons: Mapping[str | None, Radius]) -> InputDomain:
    names = [plain(each.name) for each in getattr(space, "features", ())]
    if epsilons.keys().isdisjoint(set(names) - {plain(space.name)}):
        return space
    if space.norm != "inf":
        raise InputError("Only --norm inf has an --epsilon for each feature. Remove one of them.")
    widths = np.subtract(space.bounds[1], space.bounds[0], dtype=float)
    radii = np.broadcast_to(space.radius, space.size)
    if any(np.size(epsilons.get(name, 0)) > 1 for name in names):
        raise InputError("A feature has one --epsilon. Give one number after its name.")
    given = [
        np.ravel(epsilons[name])[0] / unit if name in epsilons else radius
        for name, radius, unit in zip(
            names, radii, np.broadcast_to(np.abs(space.std), space.size), strict=True
        )
    ]
    return replace(space, epsilon=tuple(np.minimum(given, widths).tolist()))


def _source(spec: InputSpec) -> str | None:
    return spec.entry.derived_from if spec.entry else None


def _derived_space(spec: InputSpec, spaces: Mapping[str, InputDomain]) -> DerivedDomain:
    entry = spec.entry
    assert entry and entry.derived_from
    if entry.derived_from not in spaces:
        raise unknown_name("input to derive from", entry.derived_from, spaces)
    source = spaces[entry.derived_from]
    pad = source.pad if isinstance(source, TokenDomain) else entry.pad or 0
    shape = (1,) * len(spec.shape) if entry.rule == "length" else source.shape
    return DerivedDomain(
        spec.name, shape, spec.dtype, 0, source.size, source=source.name, rule=entry.rule, pad=pad
    )


def _why_fixed(space: InputDomain) -> str:
    if space.frozen or not np.any(getattr(space, "free", True)):
        return "is frozen"
    if space.epsilon is not None and space.span[0] < space.span[1]:
        return f"cannot move within epsilon {np.max(space.radius):g}"
    return "has no room between its limits"
