"""Build the domain from the seeds and the user's options."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from fuzzer.errors import InputError, unknown_name
from mutators.domain import Domain, InputDomain

T = TypeVar("T")
Range = tuple[float, float]
PerInput: TypeAlias = T | Mapping[str | None, T] | None
"""One value, or values by input name; the key None serves the inputs that are not named."""

NORMS = ("inf", "2", "1")
_EXACT_IN_FLOAT64 = 2**53


def build_domain(
    seeds: Mapping[str, np.ndarray],
    origin: str,
    *,
    ranges: PerInput[Range],
    epsilon: PerInput[float],
    norm: str,
    mutate: Sequence[str],
    freeze: Sequence[str],
) -> Domain:
    if norm not in NORMS:
        raise unknown_name("norm", norm, NORMS)
    named_ranges, named_epsilons = _by_name(ranges), _by_name(epsilon)
    for name in (*mutate, *freeze, *named_ranges, *named_epsilons):
        if name is not None and name not in seeds:
            raise unknown_name("input", name, seeds)
    if both := set(mutate) & set(freeze):
        raise InputError(f"{both.pop()!r} is given to both --mutate and --freeze. Choose one.")
    has_floats = any(rows.dtype.kind == "f" for rows in seeds.values())
    varies_floats = any(
        rows.dtype.kind == "f" and name not in freeze for name, rows in seeds.items()
    )

    spaces = []
    for name, rows in seeds.items():
        is_integer = rows.dtype.kind != "f"
        frozen = name in freeze or (is_integer and has_floats and name not in mutate)
        # An unnamed range or epsilon is in the floats' units, and would make no sense for a label.
        takes_unnamed = not frozen and not (is_integer and varies_floats)
        low, high = _range(name, rows, _pick(named_ranges, name, takes_unnamed), origin)
        radius = _pick(named_epsilons, name, takes_unnamed)
        if radius is not None and not 0 <= radius < math.inf:
            raise InputError(f"--epsilon {radius} is not a distance. Give a number from 0 up.")
        if is_integer and not frozen and max(-low, high) > _EXACT_IN_FLOAT64:
            raise InputError(f"{name!r} has integers beyond 2**53. Narrow --range, or --freeze it.")
        spaces.append(
            InputDomain(name, rows.shape[1:], rows.dtype.name, low, high, frozen, radius, norm)
        )
    domain = Domain(spaces)
    if not domain.mutable:
        reasons = "; ".join(f"{space.name!r} {_why_fixed(space)}" for space in spaces)
        raise InputError(f"Nothing can vary: {reasons}. Use --range, --epsilon or --mutate.")
    return domain


def _by_name(option: PerInput[T]) -> Mapping[str | None, T]:
    if option is None:
        return {}
    return option if isinstance(option, Mapping) else {None: option}


def _pick(values: Mapping[str | None, T], name: str, takes_unnamed: bool) -> T | None:
    return values.get(name, values.get(None) if takes_unnamed else None)


def _range(name: str, rows: np.ndarray, given: Range | None, origin: str) -> Range:
    least, greatest = rows.min(), rows.max()
    if given is None:
        return float(least), float(greatest)
    low, high = map(float, given)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise InputError(
            f"--range {low:g} {high:g} is not a range. Give two finite numbers, low first."
        )
    # NumPy compares in the seeds' dtype, so a float32 0.1 lies inside a range that ends at 0.1.
    with np.errstate(over="ignore"):
        inside = low <= least and greatest <= high
    if not inside:
        raise InputError(
            f"{origin}: {name!r} runs from {least:g} to {greatest:g}, outside --range {low:g} "
            f"{high:g}. Widen the range, or scale the seeds as the model expects."
        )
    lowest, highest = _dtype_range(rows.dtype)
    return max(min(low, float(least)), lowest), min(max(high, float(greatest)), highest)


def _dtype_range(dtype: np.dtype) -> Range:
    if dtype.kind == "b":
        return 0.0, 1.0
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)


def _why_fixed(space: InputDomain) -> str:
    if space.frozen:
        return "is frozen"
    if space.bounds[0] == space.bounds[1]:
        return f"has only the value {space.bounds[0]:g}"
    return f"cannot move within epsilon {space.epsilon:g}"
