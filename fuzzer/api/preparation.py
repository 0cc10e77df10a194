"""From what the user gave to a model, its seeds and their domain."""

from dataclasses import dataclass, replace
from typing import Any

from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.drawn import draw_seeds
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, Seeds, load_seeds
from fuzzer.inputs.spec import SpecSource, apply_spec, read_spec
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.model import Model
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
) -> Prepared:
    inputs = target.inputs if spec is None else apply_spec(target.inputs, *read_spec(spec))
    if seeds is None:
        loaded = draw_seeds(inputs, limits, seed)
    else:
        traits, takes_objects = target.traits, isinstance(target, TakesObjects)
        wanted = Expectations(inputs, takes_objects, traits.channels_first, traits.takes_frames)
        loaded = load_seeds(seeds, labels, wanted, scaling)
    domain = build_domain(loaded, limits)
    rows = domain.with_derived(loaded.rows)
    loaded = replace(loaded, rows={space.name: rows[space.name] for space in domain.inputs})
    return Prepared(Model(target, loaded.rows, name, domain), loaded, domain)
