"""`--seeds DIR`: an earlier campaign as the start of a new one, perhaps on a newer model."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from corpus.entries import NO_ENTRY
from corpus.store import DATABASE
from fuzzer.api.preparation import Prepared, prepare
from fuzzer.api.stored import open_store
from fuzzer.engine.inheritance import Inheritance
from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec, plain
from fuzzer.inputs.domain import Limits, by_plain_name
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Seeds
from fuzzer.inputs.spec import SpecSource
from fuzzer.targets import Target
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.model import Model
from mutators.domain import DerivedDomain, Domain, InputDomain, PictureDomain


def is_campaign(seeds: Any) -> bool:
    """A folder, or a bundle."""
    if not isinstance(seeds, str | PathLike):
        return False
    return Path(seeds, DATABASE).is_file() or Path(seeds).suffix.lower() == ".zip"


class Ancestor:
    def __init__(self, directory: str | PathLike[str]) -> None:
        self._name = str(directory)
        with open_store(directory) as store:
            self._domain = Domain.from_json(store.meta()["domain"])
            self._rows, self._labels = store.seeds(), store.array("labels")
            findings = store.findings()
            grown = [each for each in store.entries() if each.parents[0] != NO_ENTRY][::-1]
            owners = [np.array([each.seed for each in findings], int), *(e.seeds for e in grown)]
            self.inheritance = Inheritance(
                store.seed_numbers().searchsorted(np.concatenate(owners)),
                joined_rows([store.stack(findings), *(each.inputs for each in grown)]),
            )
            """The findings, and then the entries, the newest first."""

    def prepared(
        self,
        target: Target,
        name: str,
        labels: Any,
        spec: SpecSource | None,
        limits: Limits,
        on_host: bool,
    ) -> Prepared:
        """Its seeds are already the model's values, so they are not scaled again. Its domain
        stands, except where `spec` and `limits` say otherwise."""
        domain, rows = self._domain, self._rows
        labels = labels if self._labels is None else self._labels
        said = spec, limits.range, limits.epsilon, limits.mutate, limits.freeze, limits.constraint
        is_near = not limits.stay_near or all(each.epsilon is not None for each in domain.mutable)
        is_changed = any(each not in (None, {}, [], ()) for each in said) or limits.norm != "inf"
        if is_near and not is_changed and labels is self._labels:
            inputs = [InputSpec(each.name, each.dtype, each.shape) for each in domain.inputs]
            model = Model(target, rows, name, domain, on_host=on_host)
            return Prepared(model, Seeds(rows, inputs, self._name, labels), domain)
        stored = [each.name for each in domain.inputs if not isinstance(each, DerivedDomain)]
        ready = prepare(
            target,
            name,
            seeds=domain.present({key: rows[key] for key in stored}),
            labels=labels,
            spec=spec,
            scaling=Scaling(),
            limits=limits if spec else self._with_stored(limits),
            on_host=on_host,
        )
        pairs = zip(rows.values(), ready.seeds.rows.values(), strict=False)
        if not all(np.array_equal(old, new, equal_nan=True) for old, new in pairs):
            raise InputError(
                f"With these options, the seeds of {self._name} are no longer the same inputs. "
                "Give the --spec that it had, or no option that shapes the domain."
            )
        columns = zip(ready.seeds.rows, self.inheritance.inputs.values(), strict=False)
        self.inheritance.inputs = dict(columns)
        return ready

    def _with_stored(self, limits: Limits) -> Limits:
        ranges, radii = by_plain_name(limits.range), by_plain_name(limits.epsilon)
        tensors = [s for s in self._domain.mutable if type(s) in (InputDomain, PictureDomain)]
        for space in tensors:
            name = plain(space.name) if len(self._domain.inputs) > 1 else None
            if None not in ranges and np.ndim(space.low) == np.ndim(space.high) == 0:
                ranges.setdefault(name, (space.low, space.high))
            if not limits.epsilon and isinstance(space.epsilon, float | int):
                radii[name], limits = space.epsilon, replace(limits, norm=space.norm)
        return replace(limits, range=ranges, epsilon=radii)
