"""Load a model with all its valid inputs, from a spec, a range or the limits of seeds."""

from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import Entry, InputSpec
from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.drawn import draw_seeds
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.spec import SpecSource, apply_spec
from fuzzer.loading.preparation import prepare
from fuzzer.properties.region import Region
from fuzzer.targets import Target
from fuzzer.targets.model import Model

_LARGEST = {"float": float(np.finfo(np.float32).max), "int": 2.0**53}


def load(
    target: Target,
    name: str,
    spec: SpecSource | None,
    limits: Limits,
    scaling: Scaling | None = None,
) -> tuple[Model, Region]:
    inputs = apply_spec(target.inputs, spec)
    # The rows on which the model is first tried stay small, whatever limits are left out.
    seeds = draw_seeds(
        [_completed(each, is_wide=False) for each in inputs], limits, 0, scaling or Scaling()
    )
    seeds = replace(seeds, inputs=[_completed(each, is_wide=True) for each in inputs])
    domain = build_domain(seeds, limits)
    region = Region.of(domain)
    return Model(target, seeds.rows, name, domain, on_host=True), region


def load_around(
    target: Target, name: str, seeds: Any, spec: SpecSource | None, limits: Limits, scaling: Scaling
) -> tuple[Model, Region]:
    """Load a model whose seeds give every limit that the spec and the range leave out."""
    limits = replace(limits, must_vary=False)
    ready = prepare(
        target,
        name,
        seeds=seeds,
        labels=None,
        spec=spec,
        scaling=scaling,
        limits=limits,
        on_host=True,
    )
    return ready.model, Region.of(ready.domain)


def is_unbounded(region: Region) -> np.ndarray:
    largest = np.where(region.whole, _LARGEST["int"], _LARGEST["float"])
    return (region.low <= -largest) | (region.high >= largest)


def _completed(spec: InputSpec, is_wide: bool) -> InputSpec:
    """Fill in a spec, so that nothing is left for the drawn rows to decide as real seeds would."""
    if spec.features:
        return replace(spec, features=tuple(_limited(each, is_wide) for each in spec.features))
    whole = "float" if np.dtype(spec.dtype).kind == "f" else "int"
    entry = spec.entry or Entry(spec.name)
    return replace(spec, entry=_limited(replace(entry, type=entry.type or whole), is_wide))


def _limited(entry: Entry, is_wide: bool) -> Entry:
    kind = entry.type or ("category" if entry.codes else "float")
    if kind == "category" and not (entry.values or entry.codes):
        if entry.lower is None or entry.upper is None:
            raise InputError(f'{entry.name!r} is a category. List its "values" in --spec.')
        kind = "int"
    entry = replace(entry, type=kind, frozen=False)
    if kind not in _LARGEST:
        return entry
    low, high = entry.lower, entry.upper
    if low is None:
        low = -_LARGEST[kind] if is_wide else float(np.min(high or 0)) - 1
    if high is None:
        high = _LARGEST[kind] if is_wide else float(np.max(low)) + 1
    return replace(entry, lower=low, upper=high)
