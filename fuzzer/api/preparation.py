"""From what the user gave to a model, its seeds and their domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fuzzer.inputs import InputSpec
from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.drawn import draw_seeds
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, Seeds, load_seeds
from fuzzer.inputs.spec import SpecSource, apply_spec
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.model import Model
from mutators.device import Batch
from mutators.domain import Domain


@dataclass(frozen=True)
class Prepared:
    model: Model
    seeds: Seeds
    domain: Domain


def prepare(
    target: Target,
    name: str,
    *,
    seeds: Any,
    labels: Any,
    spec: SpecSource | None,
    scaling: Scaling,
    limits: Limits,
    seed: int = 0,
    on_host: bool = False,
) -> Prepared:
    inputs = apply_spec(target.inputs, spec)
    if seeds is None:
        loaded = draw_seeds(inputs, limits, seed, scaling)
    else:
        loaded = load_seeds(seeds, labels, _expectations(target, inputs), scaling)
    domain = build_domain(loaded, limits)
    rows = domain.with_derived(loaded.rows)
    loaded = replace(loaded, rows={space.name: rows[space.name] for space in domain.inputs})
    return Prepared(Model(target, loaded.rows, name, domain, on_host=on_host), loaded, domain)


def load_like(ready: Prepared, source: Any, scaling: Scaling) -> Batch:
    """More inputs for the same model, which need not lie in the seeds' range."""
    wanted = replace(_expectations(ready.model.target, ready.seeds.inputs), parameters=None)
    return ready.domain.with_derived(load_seeds(source, None, wanted, scaling).rows)


def _expectations(target: Target, inputs: Sequence[InputSpec]) -> Expectations:
    traits, takes_objects = target.traits, isinstance(target, TakesObjects)
    parameters = None if target.inputs else traits.parameters
    return Expectations(
        inputs, takes_objects, traits.channels_first, traits.takes_frames, parameters
    )
