"""Load a model's seeds, and build their domain."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fuzzer.errors import InputError, ModelError
from fuzzer.inputs import InputSpec, parameter_names
from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.drawn import draw_seeds
from fuzzer.inputs.resizing import Resizer
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, Seeds, load_seeds
from fuzzer.inputs.spec import SpecSource, apply_spec
from fuzzer.inputs.texts import fitted
from fuzzer.inputs.unseen import with_listed_categories
from fuzzer.loading.source import Source
from fuzzer.processes.phases import phase
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.model import Model
from mutators.device import Batch
from mutators.domain import Domain


@dataclass(frozen=True)
class Prepared:
    model: Model
    seeds: Seeds
    domain: Domain


@phase("Reading the seeds")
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
    withheld: Collection[str] = (),
) -> Prepared:
    """Load the seeds and build their domain. The labels never go to `withheld` parameters."""
    inputs = apply_spec(target.inputs, spec)
    limits = replace(limits, tries_unseen=limits.tries_unseen and isinstance(target, TakesObjects))
    if limits.tries_unseen:
        inputs = list(map(with_listed_categories, inputs))
    if seeds is None:
        return _probed(target, name, draw_seeds(inputs, limits, seed, scaling), limits, on_host)
    wanted = replace(
        _expectations(target, inputs), withheld=withheld, takes_unseen=limits.tries_unseen
    )
    loaded = load_seeds(seeds, labels, wanted, scaling)
    try:
        return _probed(target, name, loaded, limits, on_host)
    except InputError as error:
        has_dates = any(f.type == "date" for each in loaded.inputs for f in each.features)
        if has_dates and isinstance(error.__cause__, ModelError):  # It may parse them itself.
            with suppress(InputError):
                loaded = load_seeds(seeds, labels, replace(wanted, takes_dates=False), scaling)
                return _probed(target, name, loaded, limits, on_host)
        raise


def _probed(target: Target, name: str, loaded: Seeds, limits: Limits, on_host: bool) -> Prepared:
    domain = build_domain(loaded, limits)
    rows = domain.with_derived(loaded.rows)
    loaded = replace(
        loaded, rows={space.name: fitted(space, rows[space.name]) for space in domain.inputs}
    )
    with phase(f"Probing {name}"):
        return Prepared(Model(target, loaded.rows, name, domain, on_host=on_host), loaded, domain)


def resized(ready: Prepared, resize: Resizer, on_host: bool) -> Prepared:
    """Prepare the same model for seeds of another size."""
    model, seeds = ready.model, replace(ready.seeds, rows=resize(ready.seeds.rows))
    model = Model(model.target, seeds.rows, model.name, resize.domain, on_host=on_host)
    return Prepared(model, seeds, resize.domain)


def spare_parameters(source: Source, others: Sequence[Source | None] = ()) -> set[str]:
    """Name a function's or module's optional parameters, unless all the `others` have them too.

    Given its labels, a model adds a loss to its outputs. That is no answer to be compared, unless
    the other models compute it as well.
    """
    shared = [set(_parameters(other)) for other in others] or [set()]
    return set(_parameters(source, only_optional=True)) - set.intersection(*shared)


def _parameters(source: Source | None, only_optional: bool = False) -> tuple[str, ...]:
    model = source and source.load()
    model = getattr(model, "_orig_mod", model)  # Inside torch.compile.
    function = getattr(model, "forward", model)
    return parameter_names(function, only_optional=only_optional) if callable(function) else ()


def load_like(ready: Prepared, source: Any, scaling: Scaling) -> Batch:
    """Load more inputs for the same model, which need not lie in the seeds' range."""
    wanted = replace(_expectations(ready.model.target, ready.seeds.inputs), parameters=None)
    return ready.domain.with_derived(load_seeds(source, None, wanted, scaling).rows)


def _expectations(target: Target, inputs: Sequence[InputSpec]) -> Expectations:
    traits, takes_objects = target.traits, isinstance(target, TakesObjects)
    parameters = None if target.inputs else traits.parameters
    return Expectations(
        inputs, takes_objects, traits.channels_first, traits.takes_frames, parameters
    )
